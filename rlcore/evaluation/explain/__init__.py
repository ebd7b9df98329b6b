"""What a policy does: how it differs from the logs, which features drive it, and a tree that imitates it.

It may import `evaluation.estimators`, `evaluation.sample`, `evaluation.verdict`, `data` and `policy`.
"""
