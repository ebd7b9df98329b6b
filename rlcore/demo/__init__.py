"""Simulated worlds whose true values can be computed, and the demo built on one."""
