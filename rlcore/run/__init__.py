"""The entry points `train`, `sweep`, `Experiment` and `load_policy`, which join the subpackages.

It may import `data`, `evaluation`, `networks`, `policy` and `training`.
"""
