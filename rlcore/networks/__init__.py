"""Bodies that read states, heads that give outputs a meaning, the Q-network that joins them, and its regularizer.

It may import `code` and `functional`.
"""
