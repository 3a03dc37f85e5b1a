"""Off-policy estimators, their confidence intervals and their overlap diagnostics."""
