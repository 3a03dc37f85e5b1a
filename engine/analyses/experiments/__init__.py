"""`experiment`: the read-out of an A/B test.

Log ─resolve_schema→ ExperimentSchema ─accumulate_users→ moments by arm and day ─compare_arms→ decision → Result
"""
