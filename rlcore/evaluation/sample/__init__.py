"""The held-out episodes as flat arrays, with their censoring, their covariates and a policy's probabilities.

It may import `data`, `functional`, `inspection` and `policy`.
"""
