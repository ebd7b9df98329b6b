"""Lists of one entry, as d3rlpy keeps its actions and rewards, and Vowpal Wabbit its contexts."""

import numpy as np
import pyarrow as pa

from rlcore.data import values


def are_one_element_lists(column: pa.Array) -> bool:
    """Whether it holds lists, none with more than one entry."""
    return pa.types.is_list(column.type) and bool((values.entries(column)[0] <= 1).all())


def unwrapped(column: pa.Array) -> pa.Array:
    """The entry of each list that has just one, and otherwise null."""
    lengths, flat = values.entries(column)
    return flat.take(pa.array(np.cumsum(lengths) - 1, mask=lengths != 1))
