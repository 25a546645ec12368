"""The confidence level of a value at risk or an expected shortfall."""

import numpy as np
from numpy.typing import ArrayLike

from probreg._validation import as_number


def reject_tail_probabilities(levels: ArrayLike) -> None:
    """Raise for a level below 0.5, which is almost surely a tail probability. NaN is accepted."""
    array = np.asarray(levels)
    if (is_low := array < 0.5).any():
        level = array[is_low].flat[0]
        raise ValueError(
            f"level={level:g} is below 0.5, so it looks like a tail probability. Pass the confidence level, "
            f'level={1 - level:.10g}, and select the side of the losses with tail="lower" or tail="upper".'
        )


def as_risk_level(level: object) -> float:
    """Return a confidence level in [0.5, 1)."""
    value = as_number("level", level, 0, 1, closed="neither")
    reject_tail_probabilities(value)
    return value
