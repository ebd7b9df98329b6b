"""From scores to 95% intervals."""

import numpy as np
from scipy.special import ndtri, stdtrit

from rlcore.evaluation.arrays import Floats
from rlcore.evaluation.result import Estimate
from rlcore.evaluation.scores import Scores
from rlcore.evaluation.thresholds import ROUNDING


def interval(scores: Scores, error_factor: float = 1.0, comparisons: int = 1) -> Estimate:
    """Wilson's (1927) interval for any skewed mean: the variance is taken at each end, not at the estimate.

    A sample's own variance knows only what was drawn, and no click in 60 rows would give 0 +- 0.
    With several `comparisons`, that many intervals all hold at once 95% of the time (Bonferroni).
    """
    level = 1 - 0.025 / comparisons
    up, down = _room_for_rare_outcomes(scores, z=round(float(ndtri(level)), 2))
    critical = stdtrit(max(scores.size - 1, 1), level)
    normal = critical * error_factor * scores.standard_error
    margin = np.hypot(normal, up + down)
    centre = scores.mean + up - down
    wilson = Estimate(scores.mean, float(centre - margin), float(centre + margin))
    # After a lucky draw of a rare outcome, Wilson's near end misses too often.
    least_margin = max(normal, ROUNDING * abs(scores.mean))
    return wilson.holding(scores.mean - least_margin, scores.mean + least_margin)


def _room_for_rare_outcomes(scores: Scores, z: float) -> tuple[float, float]:
    """(2z^2 + 1) / 6n times the third moment over the second (Hall, 1992), from above and from below.

    The moments are those of any row's weight times any row's residual, so a heavy row that happened to draw nothing
    still counts for what it might have drawn.
    """
    weights_up, weights_down = _cubes_over_squares(scores.weights)
    residuals_up, residuals_down = _cubes_over_squares(scores.residuals - scores.residuals.mean())
    factor = (2 * z**2 + 1) / (6 * len(scores.values))
    up = weights_up * residuals_up + weights_down * residuals_down
    return factor * up, factor * (weights_up * residuals_down + weights_down * residuals_up)


def _cubes_over_squares(values: Floats) -> tuple[float, float]:
    """The positive values' part, and the negative ones'."""
    largest = np.abs(values).max() or 1.0
    scaled = values / largest  # so that no cube overflows
    squares = scaled * scaled
    factor = largest / (squares.sum() or 1)
    return factor * (squares @ scaled.clip(min=0)), -factor * (squares @ scaled.clip(max=0))
