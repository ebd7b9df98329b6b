"""Simulated worlds whose true values can be computed, and the demo that is built on one.

It may import `data` and `run`.
"""
