"""The off-policy study: the estimators' accuracy and power on simulated logs."""
