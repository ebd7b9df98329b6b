"""The verdict on a run, a rule or the folds' policies, alone or against another run.

It may import `run.config`, `run.fit`, `run.folder`, `constraints`, `data`, `evaluation`, `inspection`, `policy` and
`training`.
"""
