"""From estimates to a verdict: diagnose the assumptions, widen the intervals, and decide.

It may import `evaluation.estimators`, `evaluation.nuisance`, `evaluation.sample`, `data`, `inspection` and `policy`.
"""
