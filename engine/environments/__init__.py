"""Simulated environments, whose true values are known."""
