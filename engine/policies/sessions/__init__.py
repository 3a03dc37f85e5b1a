"""Ranking policies for the session environments."""
