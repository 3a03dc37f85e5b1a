"""Intervals, accumulators, power analysis, the verdict rule and other statistics that have no domain."""
