"""Off-policy evaluation: estimators, intervals, the verdict and the report."""
