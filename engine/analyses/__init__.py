"""Analyses of users' logs."""
