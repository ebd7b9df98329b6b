"""Importance weights and the off-policy estimators, as functions of arrays. Nothing is fitted here.

It may import `evaluation.sample`, `data` and `inspection`.
"""
