"""The training loop, with its validation, warnings, checkpoints and choice of weights. It knows no run folder.

It may import `run.config`, `code`, `constraints`, `data`, `evaluation`, `inspection`, `networks`, `policy` and
`training`.
"""
