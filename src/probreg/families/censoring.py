"""The likelihood of censored and truncated outcomes, for any family that has one output and a cdf."""

import dataclasses
import functools
import math

import numpy as np

from probreg._core.families.censoring import CensoredKernel, TailKernel, has_compiled_tails
from probreg._core.families.family import Kernel
from probreg._core.families.family_arrays import FamilyRows
from probreg._runtime.tasks import map_row_spans
from probreg._runtime.threads import limit_task_threads
from probreg._typing import FloatArray
from probreg.distributions.base import Distribution
from probreg.families.distributional import Distributional

# The inverse of each link is the cdf of the standard distribution.
_LINK_BY_STANDARD_DISTRIBUTION = {"normal": "probit", "logistic": "logit", "extreme_value": "cloglog"}
# The step of a finite difference, in standard errors of one observation. It balances truncation and rounding errors.
_RELATIVE_STEP = 2e-4
# The limit on that standard error in a predictor without units, which is infinite at a boundary.
_MAX_STANDARD_ERROR = 10.0
# Finite differences amplify the cancellation in the probability of an interval that is narrower than this fraction of
# both the standard deviation and its distance from 0. The midpoint rule is accurate there.
_MIN_RELATIVE_WIDTH = 1e-3


def compute_log_probability(distribution: Distribution, lower: FloatArray, upper: FloatArray) -> FloatArray:
    """Return log P(lower < Y <= upper), from the tail in which the difference does not cancel."""
    evaluate, has_upper = distribution._evaluate_function, upper < math.inf
    if not has_upper.any():
        return evaluate("logsf", lower)
    if not (lower > -math.inf).any():
        return evaluate("logcdf", upper)
    # A distribution returns at once for an infinite argument, so each row costs at most three evaluations.
    log_below = evaluate("logcdf", np.where(has_upper, lower, math.inf))
    is_upper_tail = log_below > -math.log(2)
    log_total = np.where(
        is_upper_tail,
        evaluate("logsf", np.where(is_upper_tail, lower, math.inf)),
        evaluate("logcdf", np.where(is_upper_tail, math.inf, upper)),
    )
    log_excluded = np.where(is_upper_tail, evaluate("logsf", np.where(is_upper_tail, upper, math.inf)), log_below)
    with np.errstate(divide="ignore", invalid="ignore"):
        difference = log_total + np.log(-np.expm1(np.minimum(log_excluded - log_total, 0)))
    return np.where(log_total == -math.inf, -math.inf, difference)


def _integrate_density(
    distribution: Distribution, lower: FloatArray, upper: FloatArray, point_count: int
) -> FloatArray:
    """As `compute_log_probability`. The rows repeat `point_count` times, and all copies use the same formula."""
    with np.errstate(invalid="ignore"):
        width = upper - lower
        is_narrow = (width > 0) & (width < _MIN_RELATIVE_WIDTH * np.abs(lower))
    if not is_narrow.any():
        return compute_log_probability(distribution, lower, upper)
    is_narrow &= np.tile((width < _MIN_RELATIVE_WIDTH * distribution.std())[: len(width) // point_count], point_count)
    result = compute_log_probability(
        distribution, np.where(is_narrow, -math.inf, lower), np.where(is_narrow, math.inf, upper)
    )
    rows = np.flatnonzero(is_narrow)
    log_density = distribution[rows]._evaluate_function("log_score", lower[rows] + width[rows] / 2)
    result[rows] = log_density + np.log(width[rows])
    return result


@functools.cache
def _build_stencil(predictor_count: int, has_pairs: bool) -> FloatArray:
    """Return points x 1 x predictors: 0, a step in each predictor and then in each pair, and the opposite steps."""
    units, (first, second) = np.eye(predictor_count), np.tril_indices(predictor_count * has_pairs, -1)
    steps = np.concatenate([units, units[first] + units[second]])
    return np.concatenate([np.zeros((1, predictor_count)), steps, -steps])[:, None]


@dataclasses.dataclass(frozen=True)
class _IntervalCallbacks:
    """Differentiates the log probability of an interval by central differences of the family's distribution."""

    family: Distributional
    kernel: Kernel

    def evaluate_rows(
        self, columns: FloatArray, predictors: FloatArray, order: int, is_diagonal: bool
    ) -> tuple[FloatArray, FloatArray | None, FloatArray | None]:
        """`columns` holds the two bounds, a valid response, and the exposure or trials if there are any."""
        size = columns[:, 3] if columns.shape[1] > 3 else None
        if order == 0:
            return self._compute_losses(columns, predictors[None], size)[0], None, None
        count = predictors.shape[1]
        steps = self._choose_steps(columns[:, 2], predictors, size)
        directions = _build_stencil(count, order == 2 and not is_diagonal)
        losses = self._compute_losses(columns, predictors + directions * steps, size)
        loss, (forward, backward) = losses[0], losses[1:].reshape(2, -1, len(predictors))
        score = (backward - forward)[:count].T / (2 * steps)
        if order == 1:
            return loss, score, None
        curvatures = ((forward - loss) + (backward - loss)).T
        diagonal = curvatures[:, :count] / steps**2
        if is_diagonal:
            return loss, score, diagonal
        information, indices = np.empty((len(loss), count * (count + 1) // 2)), np.arange(count)
        information[:, indices * (indices + 3) // 2] = diagonal
        first, second = np.tril_indices(count, -1)
        mixed = curvatures[:, count:] - curvatures[:, first] - curvatures[:, second]
        information[:, first * (first + 1) // 2 + second] = mixed / (2 * steps[:, first] * steps[:, second])
        return loss, score, information

    def _choose_steps(self, y: FloatArray, predictors: FloatArray, size: FloatArray | None) -> FloatArray:
        information = FamilyRows(None, self.kernel, y, None, size).derivatives(predictors, True, True)[2]
        standard_errors = 1 / np.sqrt(information)
        first_unit_free = int(self.family.link in ("identity", "inverse", "sqrt"))
        standard_errors[:, first_unit_free:] = np.fmin(standard_errors[:, first_unit_free:], _MAX_STANDARD_ERROR)
        # These steps are exact in floating point.
        return np.maximum((predictors + _RELATIVE_STEP * standard_errors) - predictors, np.spacing(np.abs(predictors)))

    def _compute_losses(self, columns: FloatArray, points: FloatArray, size: FloatArray | None) -> FloatArray:
        """Return the loss, points x rows, at predictors of the shape points x rows x predictors."""
        lower, upper = np.concatenate([columns[:, :2].T] * len(points), axis=1)
        predictors = points.reshape(len(lower), -1)
        if not np.isfinite(predictors).all():
            return np.full(points.shape[:2], np.nan)
        try:
            distribution = self.family.distribution(predictors, None if size is None else np.tile(size, len(points)))
        except ValueError:
            # The link gives an invalid mean. As in a compiled kernel, NaN makes the solver shorten its step.
            return np.full(points.shape[:2], np.nan)
        with limit_task_threads(1):
            if self.family.is_discrete or self.family.is_categorical:
                return -compute_log_probability(distribution, lower, upper).reshape(points.shape[:2])
            return -_integrate_density(distribution, lower, upper, len(points)).reshape(points.shape[:2])


def create_censored_kernel(family: Distributional, base: Kernel, *, is_truncated: bool, has_size: bool) -> Kernel:
    """Return the kernel of `family` for the responses of `build_kernel_response`. `base` is that of exact outcomes."""
    if family.standard_distribution is not None:
        link = _LINK_BY_STANDARD_DISTRIBUTION[family.standard_distribution]
        interval = Kernel("interval", link, 2, 2, distributional=True)
    elif has_compiled_tails(base):
        interval = TailKernel(base)
    else:
        callbacks = _IntervalCallbacks(family, family.kernel(empirical=False))
        interval = Kernel("python", "identity", family.n_predictors, 3 + has_size, callbacks=callbacks)
    return CensoredKernel(base, interval, is_truncated)


def build_kernel_response(
    family: Distributional, y: FloatArray, bounds: FloatArray, n_threads: int | None
) -> FloatArray:
    """Return y followed by its bounds, which are on the scale of the family's interval kernel."""
    response = np.empty((len(y), 1 + bounds.shape[1]), order="F")

    def write_span(rows: slice) -> None:
        response[rows, 0], response[rows, 1:] = y[rows], _convert_bounds(family, bounds[rows])

    map_row_spans(write_span, len(y), n_threads)
    return response


def _convert_bounds(family: Distributional, bounds: FloatArray) -> FloatArray:
    if family.standard_distribution is not None and family.has_log_response:
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(bounds, 0))
    if family.is_categorical and has_compiled_tails(family.kernel()):
        # The index of the last class that is at most the bound.
        indices = np.searchsorted(compute_class_values(family), bounds, side="right") - 1
        return np.where(np.isfinite(bounds), indices, bounds)
    return bounds


def compute_class_values(family: Distributional) -> FloatArray:
    """Return the classes on the scale of their distribution: their labels if those are numbers, or their indices."""
    distribution = family.distribution(np.zeros((1, family.n_predictors)))
    return distribution._read_outcome(np.array(family.get_classes())[:, None]).ravel()
