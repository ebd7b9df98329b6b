"""The codec: feature columns as a float32 matrix and actions as indices, fitted on the training split.

It may import `data.reading` and `functional`.
"""
