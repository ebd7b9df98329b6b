"""The cross-fitted models that the estimators need: of values, of state visits, and of the logging policy.

It may import `evaluation.estimators`, `evaluation.sample`, `data`, `functional`, `networks` and `training`.
"""
