"""The verdict on a run, a rule or the folds' policies, alone or against another; and the monitor of a live run.

It may import `run.config`, `run.fit`, `run.folder`, `constraints`, `data`, `evaluation`, `inspection`, `monitoring`,
`policy` and `training`.
"""
