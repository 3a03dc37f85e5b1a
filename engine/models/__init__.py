"""Supervised models of logged data: feature encoding, leakage checks, rewards and propensities."""
