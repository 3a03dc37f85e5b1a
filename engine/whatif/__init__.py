"""Sweeps, comparisons and sensitivity, written once for every study."""
