"""Calibration: fitting the session model to a log by maximum likelihood."""
