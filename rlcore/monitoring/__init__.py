"""A live policy, checked on its own logs: its server, its inputs, what its actions do, and its limits.

It may import `data`, `evaluation`, `inspection` and `policy`.
"""
