"""Elementary and special functions in forms that do not cancel."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from probreg._core.distributions.special import exp, expm1, log, log1p
from probreg._typing import FloatArray

type ComplexArray = NDArray[np.complexfloating]

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def compute_log_complement(log_probability: FloatArray) -> FloatArray:
    """Return log(1 - exp(log_probability))."""
    return np.where(log_probability > -0.7, log(-expm1(log_probability)), log1p(-exp(log_probability)))


def convert_log_sf(log_sf: FloatArray, is_upper: bool) -> FloatArray:
    """Return the upper tail whose log is `log_sf`, or the lower tail."""
    return exp(log_sf) if is_upper else 0.0 - expm1(log_sf)


def compute_log_sum(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return log(exp(first) + exp(second)), several times faster than `np.logaddexp`."""
    return np.maximum(first, second) + log1p(exp(np.fmin(-abs(first - second), 0)))


def compute_softplus(x: FloatArray) -> FloatArray:
    """Return log(1 + exp(x)), several times faster than `np.logaddexp`."""
    return np.maximum(x, 0) + log1p(exp(-abs(x)))


def compute_scaled_expm1(rate: FloatArray, x: FloatArray) -> FloatArray:
    """Return (exp(rate x) - 1) / rate, which is x at the rate 0."""
    return np.where(abs(rate) < 1e-200, x, expm1(rate * x) / rate)


def compute_scaled_log1p(rate: FloatArray, x: FloatArray) -> FloatArray:
    """Return the inverse of `compute_scaled_expm1`. It is infinite where 1 + rate x <= 0."""
    return np.where(abs(rate) < 1e-200, x, log1p(np.maximum(rate * x, -1)) / rate)


def compute_complex_log1p(w: ComplexArray) -> ComplexArray:
    """Return log(1 + w), whose real part NumPy computes without relative accuracy near 0."""
    result = np.empty(np.shape(w), dtype=complex)
    result.real = 0.5 * log1p(np.maximum(w.real * (2 + w.real) + w.imag**2, -1))
    if (is_small := result.real < -2).any():
        result.real[is_small] = np.log(np.maximum(abs(1 + np.asarray(w)[is_small]), 1e-300))
    result.imag = np.arctan2(w.imag, 1 + w.real)
    return result


class PanjerParameters(NamedTuple):
    """Counts as in `compute_panjer_log_pgf`, with the masses of the positive ones multiplied by `factor`."""

    mean: FloatArray
    dispersion: FloatArray | float = 0.0
    factor: FloatArray | float = 1.0


def compute_panjer_log_pgf(mean: FloatArray, dispersion: FloatArray, w: ComplexArray) -> ComplexArray:
    """Return log E (1 + w)^N for a negative binomial N. The dispersion -1 / trials gives a binomial N."""
    if not dispersion.any():
        return mean * w
    dispersion = np.where(abs(dispersion) < 1e-100, 1e-100, dispersion)
    return compute_complex_log1p(-dispersion * mean * w) * (-1 / dispersion)


def compute_complex_log_average(weights: Sequence[FloatArray], logs: Sequence[ComplexArray]) -> ComplexArray:
    """Return the log of a weighted mean of exponentials. The weights sum to 1, and may be negative."""
    pairs = list(zip(weights, logs, strict=True))
    result = compute_complex_log1p(np.asarray(sum(weight * np.expm1(log) for weight, log in pairs)))
    if (is_small := result.real < -5).any():
        terms = np.array([np.broadcast_to(np.log(weight + 0j) + log, result.shape)[is_small] for weight, log in pairs])
        largest = terms.real.max(axis=0)
        result[is_small] = largest + np.log(np.exp(terms - largest).sum(axis=0))
    return result
