"""The CRPS of a univariate mixture: the mean CRPS of its components, minus a term that does not depend on the outcome.

That term is the integral, over all x, of the variance among the components of P(Y <= x). Small counts have a direct
sum instead.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from probreg._core.distributions.count_mixtures import sum_count_crps
from probreg._typing import BoolArray, FloatArray, IndexArray
from probreg.distributions.base import Distribution
from probreg.distributions.normal import Normal
from probreg.distributions.numerics.quadrature import integrate_adaptively
from probreg.distributions.numerics.special import ComplexArray
from probreg.distributions.parameters import broadcast_shapes
from probreg.distributions.poisson import Poisson
from probreg.distributions.tweedie import Tweedie
from probreg.distributions.vectorized import evaluate_in_blocks

_BLOCK_ROW_COUNT, _SUMMED_BLOCK_ROW_COUNT = 256, 4096
# Tail probabilities of the breakpoints. The first is for power tails, which distributions with atoms resolve less far.
_BREAKPOINT_LEVELS = np.array([1e-60, 1e-6, 0.03])[:, None]
_MIN_ATOM_LEVEL = 1e-11
# Breakpoints of the frequency, in units of 1 / the mixture's standard deviation.
_FREQUENCY_BREAKPOINTS = np.arcsinh([0, 2.5, 8, 100, 1e5, 1e10])[:, None]
# Components that are narrower than the mixture by more than this factor give an oscillating Fourier integral.
_MAX_SEPARATION = 40
# The quadrature's error estimate is pessimistic for these smooth integrands, so its tolerance is multiplied by this.
_SCALE_FACTOR = 10
# Below this power, the Tweedie CDF has a step for each claim, and its characteristic function has narrow peaks.
_STEPPED_POWER = 1.07


def compute_mixture_crps(mixture: Any, x: FloatArray) -> FloatArray:
    """Return the CRPS. Several outcomes for each row share the mixture's cached `compute_crps_reduction`."""
    if broadcast_shapes([x.shape, mixture.shape]) == mixture.shape and _has_recursion(mixture):
        crps = evaluate_in_blocks(mixture, _sum_over_counts, x, _SUMMED_BLOCK_ROW_COUNT)
        is_missing = np.isnan(crps)
        if not is_missing.any():
            return crps
        if not is_missing.all():
            rows = mixture._select_rows(crps.shape, is_missing)
            crps[is_missing] = compute_mixture_crps(rows, np.broadcast_to(x, crps.shape)[is_missing])
            return crps
    average = _average_component_crps(mixture, x)
    return np.where(np.isinf(average), np.inf, average - np.nan_to_num(mixture._crps_reduction))[()]


def _average_component_crps(mixture: Any, x: FloatArray) -> FloatArray:
    return mixture._average_components(component._evaluate_function("crps", x) for component in mixture.components)


def _has_recursion(mixture: Any) -> bool:
    with np.errstate(all="ignore"):
        return all(component._get_panjer_parameters() is not None for component in mixture.components)


def compute_crps_reduction(mixture: Any) -> FloatArray:
    """Return the mean CRPS of the components minus that of the mixture."""
    components, first = mixture.components, mixture.components[0]
    if isinstance(first, Normal):
        return _compute_normal_reduction(mixture)
    if isinstance(first, Tweedie) and all(
        ((component.power == 1) & (component.dispersion == first.dispersion)).all() for component in components
    ):
        counts = [Poisson.unchecked(mu=component.mu / component.dispersion) for component in components]
        return first.dispersion * compute_crps_reduction(mixture._replace_components(counts))
    if not _has_recursion(mixture):
        return _integrate_rows(mixture._flatten_rows(mixture.shape)).reshape(mixture.shape)
    # Any outcome gives the same difference, and a central one the smallest terms.
    center = np.asarray(np.rint(mixture.mean()))
    total = np.array(evaluate_in_blocks(mixture, _sum_over_counts, center, _SUMMED_BLOCK_ROW_COUNT))
    if not np.isnan(total).all():
        total[...] = _average_component_crps(mixture, center) - total
    if (is_large := np.isnan(total)).any():
        total[is_large] = _integrate_rows(mixture._select_rows(total.shape, is_large))
    return total


def _sum_over_counts(rows: Any, x: FloatArray) -> FloatArray:
    """Return the CRPS where the counts are small enough to be summed one by one, and elsewhere NaN."""
    parameters = np.empty((4, len(rows.components), *rows.shape))
    for index, component in enumerate(rows.components):
        for array, values in zip(
            parameters, (rows.weights[..., index], *component._get_panjer_parameters()), strict=True
        ):
            array[index] = values
    outcomes = np.full(rows.shape, x, dtype=float).ravel()
    return sum_count_crps(parameters.reshape(4, len(rows.components), -1), outcomes).reshape(rows.shape)


def _integrate_rows(rows: Any) -> FloatArray:
    return evaluate_in_blocks(rows, _integrate_block, max_row_count=_BLOCK_ROW_COUNT)


def _compute_normal_reduction(mixture: Any) -> FloatArray:
    total = np.zeros(mixture.shape)
    for (i, a), (j, b) in itertools.combinations(enumerate(mixture.components), 2):
        scale = np.hypot(a.scale, b.scale)
        distance = Normal.unchecked(loc=a.loc, scale=scale).crps(b.loc) + (scale - a.scale - b.scale) / np.sqrt(np.pi)
        total += mixture.weights[..., i] * mixture.weights[..., j] * distance
    return total


def _compute_component_variance(rows: Any, values: Sequence[FloatArray | ComplexArray]) -> FloatArray:
    mean = rows._average_components(values)
    return rows._average_components(((difference := value - mean) * difference.conj()).real for value in values)


def _find_fourier_rows(rows: Any) -> BoolArray:
    """Return the rows whose characteristic functions are known, and smoother than their cdfs."""
    components = rows.components
    if not (isinstance(components[0], Tweedie) or components[0]._has_closed_form_pgf()):
        return np.zeros(len(rows), dtype=bool)
    narrowest, width = np.min([component.std() for component in components], axis=0), rows.std()
    if rows.discrete:
        return (width > 0) & (width < _MAX_SEPARATION * np.maximum(narrowest, 1 / np.pi))
    powers = np.min([np.broadcast_to(component.power, len(rows)) for component in components], axis=0)
    return (powers >= _STEPPED_POWER) & (width < _MAX_SEPARATION * narrowest)


def _integrate_block(rows: Any, _: FloatArray) -> FloatArray:
    total, is_fourier = np.empty(len(rows)), _find_fourier_rows(rows)
    for mask, integrate in ((is_fourier, _integrate_over_frequencies), (~is_fourier, _integrate_over_outcomes)):
        if mask.any():
            total[mask] = integrate(rows[mask])
    return total


def _integrate_over_frequencies(rows: Any) -> FloatArray:
    """Integrate the variance of the characteristic functions, which by Parseval's identity gives the same value."""
    width = rows.std()

    def evaluate_integrand(indices: IndexArray, u: FloatArray) -> FloatArray:
        selection, t = rows[indices], np.sinh(u) / width[indices]
        if rows.discrete:
            w = np.expm1(1j * t)
            logs, divisor = [component._compute_log_pgf(w) for component in selection.components], -2 * w.real
        else:
            logs, divisor = [component._compute_log_characteristic(t) for component in selection.components], t * t
        variance = _compute_component_variance(selection, [np.exp(log) for log in logs])
        return variance * np.cosh(u) / (np.pi * width[indices] * divisor)

    end = np.arcsinh(np.pi * width) if rows.discrete else np.full(len(width), np.inf)
    return integrate_adaptively(
        evaluate_integrand, np.minimum(_FREQUENCY_BREAKPOINTS, end), _SCALE_FACTOR * _estimate_crps(rows, width)
    )


def _estimate_crps(rows: Distribution, width: FloatArray) -> FloatArray:
    """Return the order of the smallest CRPS of non-negative outcomes, which may be 0 most of the time."""
    mean = rows.mean()
    return np.minimum(width, mean * (mean / width) ** 2)


def _integrate_over_outcomes(rows: Any) -> FloatArray:
    components, is_discrete = rows.components, rows.discrete
    levels = np.maximum(_BREAKPOINT_LEVELS, _MIN_ATOM_LEVEL if rows._has_atoms() else 0)
    lower = np.min([component._evaluate_function("ppf", levels) for component in components], axis=0)
    upper = np.max([component._evaluate_function("isf", levels) for component in components], axis=0)
    breakpoints = np.clip(np.vstack([lower, upper[::-1]]), -1e300, 1e300)
    low, high = breakpoints[len(levels) - 1 : len(levels) + 1]
    # Outcomes are integrated on an arcsinh scale, which compresses the tails and resolves mass near 0.
    is_positive = breakpoints[0] >= 0
    center = np.where(is_positive, 0, low / 2 + high / 2)
    unit = np.where(is_positive, np.maximum(low, 1e-4 * high), high - low)
    unit = np.where(unit > 0, unit, np.maximum(1e-4 * (breakpoints[-1] - breakpoints[0]), 1e-300))

    def evaluate_variance(indices: IndexArray, x: FloatArray) -> FloatArray:
        selection = rows[indices]
        # An upper tail keeps its relative accuracy far out, and a lower tail matters only if it is unbounded.
        tails = [component._evaluate_function("sf", x) for component in selection.components]
        if not is_positive.all() and (is_low := x < low[indices]).any():
            elements = selection._select_rows(x.shape, is_low)
            for tail, component in zip(tails, elements.components, strict=True):
                tail[is_low] = component._evaluate_function("cdf", x[is_low])
        return _compute_component_variance(selection, tails)

    def evaluate_integrand(indices: IndexArray, u: FloatArray) -> FloatArray:
        return evaluate_variance(indices, center[indices] + unit[indices] * np.sinh(u)) * unit[indices] * np.cosh(u)

    def interpolate_variance(indices: IndexArray, x: FloatArray) -> FloatArray:
        counts = np.floor(x)
        below, above = (evaluate_variance(indices, count) for count in (counts, counts + 1))
        return below + (x - counts) * (above - below)

    # The CRPS exceeds this, since both tails exceed the last level over most of the central range.
    scale = levels[-1] * np.minimum(high - low, unit)
    if is_discrete:
        # Linear interpolation has the same integral as the steps, and is nearly smooth where the counts are large.
        breakpoints[0], breakpoints[-1] = breakpoints[0] - 1, breakpoints[-1] + 1
        return integrate_adaptively(interpolate_variance, breakpoints, scale, has_unit_steps=True)
    return integrate_adaptively(evaluate_integrand, np.arcsinh((breakpoints - center) / unit), scale)
