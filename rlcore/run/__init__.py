"""One experiment: its config, loop, checkpoints, curves and folder."""
