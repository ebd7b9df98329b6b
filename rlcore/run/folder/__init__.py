"""The run folder, and what is recorded in it: checkpoints, TensorBoard's curves and the report.

It may import `run.config`, `run.fit`, `data`, `evaluation` and `policy`.
"""
