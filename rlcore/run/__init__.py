"""The entry points `train`, `sweep`, `Experiment` and `load_policy`, which join the subpackages.

It may import `code`, `data`, `evaluation`, `networks`, `policy` and `training`.
"""
