"""The parts of `rlcore init`. Each settles some keys of the config, or asks.

It may import `data`.
"""
