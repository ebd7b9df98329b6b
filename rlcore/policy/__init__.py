"""Encoder, network and choice of action as one object: what is judged is what ships.

It may import `code`, `data`, `functional` and `networks`.
"""
