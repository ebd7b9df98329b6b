"""The default Q-network: a weighted average of small networks that differ in how strongly they are penalised.

`network.py` is the function that hooks and policies call. `regularizer.py` adds its terms to the objective, and refits
the mixing weights from what `held_out.py` measures, by `stacking.py`. docs/learning.md has the equations.

It may import `functional`.
"""
