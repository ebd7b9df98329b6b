"""What is taken off a rarely logged action, in standard errors of an action that was logged as often as the others.

A log ratio says how much likelier than a uniform choice an action is to be logged.
"""

import math

from torch import Tensor

_LEAST_LOG_RATIO = -7.0
_LOCAL_PESSIMISM = 15.0


def _relative_error(log_ratio: Tensor) -> Tensor:
    """An action's standard error grows as 1 / sqrt(its logging probability)."""
    return (log_ratio.clamp(min=_LEAST_LOG_RATIO) * -0.5).exp()


def limit_of_support(log_ratio_anywhere: Tensor, max_weight: float | None) -> Tensor:
    """The relative error past which an action is rarer here, beside elsewhere, than any propensity accounts for."""
    return (math.sqrt(max_weight or 2) * _relative_error(log_ratio_anywhere)).clamp(min=2)


def standard_errors_off(log_ratio: Tensor, limit: Tensor) -> Tensor:
    """Uniform logs get none. Past the `limit` a value is borrowed from other states, whose bias dwarfs its noise."""
    error = _relative_error(log_ratio)
    return (error - math.sqrt(2)).relu().add((error - limit).relu(), alpha=_LOCAL_PESSIMISM)
