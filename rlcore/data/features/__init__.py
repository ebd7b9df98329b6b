"""Columns to a float32 matrix, by an encoder fitted on the training split."""
