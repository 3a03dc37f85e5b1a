"""Policies and controllers, and their training."""
