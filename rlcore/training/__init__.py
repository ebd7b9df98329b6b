"""The base trainer, its objective, and the mechanics that it owns: optimizer steps, target copies and workers.

It may import `data`, `functional` and `networks`.
"""
