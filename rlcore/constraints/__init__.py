"""Caps and budgets as a constrained MDP: solving for the Lagrange multipliers, calibrating them, and their curves.

The multipliers are applied in `policy/prices.py`, which is all that serving needs, and the verdict checks the limits in
`evaluation/verdict/limits.py`.

It may import `data`, `evaluation`, `functional` and `policy`.
"""
