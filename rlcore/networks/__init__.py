"""Bodies that read states, heads that give outputs a meaning, and the Q-network that joins them."""
