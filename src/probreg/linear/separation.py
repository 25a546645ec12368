"""The finite estimates with which predictive distributions replace the limits of separated coefficients.

At the limit, an outcome that some rows never had is impossible in rows like them. The finite estimates expect about
half of such an event in those rows. Near the limit, the rows' negative log-likelihood is that expected number.

Gelman, Jakulin, Pittau and Su (2008), A weakly informative default prior distribution for logistic and other regression
models. Annals of Applied Statistics 2.
"""

import math

import numpy as np

from probreg._core.families.family import Kernel
from probreg._core.glm.pass_source import PassSource
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._typing import BoolArray, FloatArray
from probreg.families import Family
from probreg.families.links import apply_link, invert_link
from probreg.families.null_shrinkage import PRIOR_EVENT_COUNT

REFIT_TOLERANCE = 1e-4
# The standard deviation of the change in a log or a logit over a column's range. A normal tail falls faster.
_PRIOR_DEVIATION, _PROBIT_PRIOR_DEVIATION = 2.5, 1.4
_ALIASED_FACTOR = 1e12
_MAX_NEWTON_STEPS, _LOG_LOSS_TOLERANCE = 50, 1e-6


def compute_prior_precisions(
    family: Family, ranges: FloatArray, *, is_separated: BoolArray, is_aliased: BoolArray, direction_count: int
) -> FloatArray:
    """Return each coefficient's prior precision in the refit. `ranges` are the centered columns' largest magnitudes.

    The separated coefficients diverge along `direction_count` directions. A separated base level makes the slopes of
    all other levels infinite, and they share one prior.
    """
    deviation = _PROBIT_PRIOR_DEVIATION if family.link == "probit" else _PRIOR_DEVIATION
    fraction = min(max(direction_count, 1) / max(int(np.count_nonzero(is_separated)), 1), 1.0)
    # A collinear column would replace a separated one.
    factors = np.where(is_aliased, _ALIASED_FACTOR, is_separated * (fraction / deviation**2))
    return factors * np.square(np.minimum(ranges, 1e140))


def estimate_finite_intercepts(
    team: ThreadTeam, source: PassSource, kernel: Kernel, start: FloatArray, *, event_loss: float, row_count: float
) -> FloatArray | None:
    """Return `start` with the first intercept at which rows without any event expect `PRIOR_EVENT_COUNT` of them.

    The model has no features. `event_loss` is what each expected event adds to the loss of `source`.
    """
    intercepts, target = start.copy(), event_loss * PRIOR_EVENT_COUNT * min(row_count, 1)
    for _ in range(_MAX_NEWTON_STEPS):
        sums = source.run(team, kernel, "gradient", intercepts, constant=True)
        loss, gradient = float(sums[0]), float(sums[source.total_count])
        if not (0 < loss < math.inf and gradient):
            return None
        if abs(error := math.log(target / loss)) < _LOG_LOSS_TOLERANCE:
            return intercepts
        # Under a link with a boundary, a longer step toward it would leave the valid means.
        intercepts[0] += max(error, -0.9) * loss / gradient
    return None


def compute_class_logits(class_sums: FloatArray) -> FloatArray:
    """Return the logits against the last class, given each class's weight. One without rows counts as half a row."""
    with np.errstate(divide="ignore", invalid="ignore"):
        totals = class_sums.sum(axis=-1, keepdims=True)
        logs = np.log(np.where(class_sums > 0, class_sums / totals, PRIOR_EVENT_COUNT / np.maximum(totals, 1)))
        return np.asarray(logs - logs[..., -1:])


def replace_limits(
    family: Family, predictors: FloatArray, finite_predictors: FloatArray, units: FloatArray | float = 1.0
) -> FloatArray:
    """Return the predictors, with the finite ones in the rows where they differ by more than their `units`."""
    if family.link not in family.unconstrained_links:
        return finite_predictors
    is_separated = np.abs(predictors - finite_predictors) > units
    if family.n_predictors > 1:
        is_separated |= is_separated.any(axis=-1, keepdims=True)
    return np.where(is_separated, finite_predictors, predictors)


def move_off_boundary(family: Family, predictors: FloatArray, margin: FloatArray | float) -> FloatArray:
    """Return the predictors whose means are at least `margin` from the ends of their range. Invalid ones stay."""
    means, (low, high) = invert_link(family.link, predictors), family.mean_range
    interior = np.clip(means, low + margin, high - margin)
    is_moved = (interior != means) & (low <= means) & (means <= high)
    return np.where(is_moved, apply_link(family.link, interior), predictors)
