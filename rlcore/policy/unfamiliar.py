"""Labels that a policy never saw. A few are normal; a column full of them was spelt or stored another way."""

import logging
import re

import numpy as np
import pyarrow as pa

from rlcore.data import values
from rlcore.data.features.encoder import Encoder
from rlcore.data.features.kinds import Label, Matrix
from rlcore.errors import listing

logger = logging.getLogger(__name__)

_FEWEST_ROWS = 50


def count_unknown(encoder: Encoder, encoded: Matrix) -> np.ndarray:
    """For each label input, the rows that fell in the bucket of rare and unseen labels."""
    return (encoded[:, encoder.layout.numbers :] == 0).sum(0)


def warn_of_unknown(encoder: Encoder, counts: np.ndarray, rows: int) -> None:
    labels = encoder.indexed_features
    for label, first in zip(labels, np.cumsum([0, *(label.width for label in labels)]), strict=False):
        count = counts[first]  # a list goes by its first entry
        if label.labels and rows >= _FEWEST_ROWS and count > rows / 2:
            logger.warning(
                "Feature %r has a label that the policy does not know in %.0f%% of the rows. It knows %s.",
                label.name, 100 * count / rows, listing(label.labels, 3),
            )  # fmt: skip


def warn_of_lost_zeros(encoder: Encoder, types: dict[str, pa.DataType]) -> None:
    for label in (feature for feature in encoder.features if isinstance(feature, Label)):
        codes = (text for text in label.labels if re.fullmatch(r"0\d+", text))
        if values.is_number(types[label.path[0]]) and label.stored_as == "text" and (code := next(codes, None)):
            logger.warning("Feature %r holds numbers, but was trained on text such as %r.", label.name, code)
