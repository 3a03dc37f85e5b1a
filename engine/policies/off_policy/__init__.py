"""Policies that are trained and selected on a log."""
