"""From a data config to a store: sort the rows, cut them into episodes, split, encode and write them.

It may import `data.features`, `data.reading` and `data.store`.
"""
