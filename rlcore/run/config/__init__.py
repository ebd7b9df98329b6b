"""The whole config: parsing it, the defaults that follow from the logs or a saved run, and what a resume may change.

It may import `code`, `data`, `evaluation`, `networks`, `policy` and `training`.
"""
