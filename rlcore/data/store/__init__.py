"""Prepared logs in memory-mapped arrays, their cache, and the batches of transitions that are drawn from them.

It may import `data.features` and `functional`.
"""
