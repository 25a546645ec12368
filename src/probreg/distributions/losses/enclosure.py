"""Proven bounds on the cdf of a sum of policies, from a transform of every policy's own distribution.

docs/developer/losses.md has the proof.
"""

import math

import numpy as np

from probreg._typing import FloatArray, IndexArray
from probreg.distributions.base import Distribution
from probreg.distributions.losses.lattice import TILT
from probreg.distributions.poisson import Poisson

# The number of points of all policies together, and the limits for one policy. They apply to the knots, and to the
# lattice points of the policies that need every Fourier coefficient.
_TOTAL_POINT_COUNT, _MIN_POINT_COUNT, _MAX_POINT_COUNT = 1 << 23, 1 << 8, 1 << 19
_MAX_POLICY_COUNT = 1 << 17
_BLOCK_POINT_COUNT = 1 << 18
# The limit on knots times Fourier coefficients for a matrix product to replace the fast transform.
_MAX_BASIS_SIZE = 1 << 21
# The lattice reaches this multiple of the outcome.
_RELATIVE_SPAN = 1.25
# No policy raises the modulus of a Fourier coefficient, so one whose log is below this is not updated further.
_MIN_LOG_MODULUS = -30
# Exceeds the transform's rounding error and twice exp(_MIN_LOG_MODULUS), as undoing the tilt amplifies them.
_ROUNDING_ALLOWANCE = 2e-8
# Each of these probabilities of a large rounding error gives valid bounds, and the best ones are taken.
_FAILURE_PROBABILITIES = 0.5 ** np.arange(1, 40)[:, None]
# So does each limit on the width of a cell that contains a claim, as a fraction of the largest width.
_WIDTH_FRACTIONS = 0.5 ** np.arange(10)


def _choose_point_count(frequency: Distribution, severity: Distribution, span: float) -> int:
    """Return the largest number of lattice points at which the policies that need all of them are few enough."""
    count = _MAX_POINT_COUNT
    # Under a very heavy tail most claims are rounded to 0, and a coarser lattice would only widen the bounds.
    min_count = min(16 * _TOTAL_POINT_COUNT // len(frequency), 16 * _MIN_POINT_COUNT)
    while count > min_count and (row_count := _TOTAL_POINT_COUNT // count) < len(frequency):
        step = np.array(span / count)
        minus_tails = severity[:row_count]._evaluate_function("deficit", step) / step - 1
        if frequency[:row_count]._compute_log_pgf(minus_tails + 0j).real.sum() < _MIN_LOG_MODULUS:
            break
        count //= 2
    return count


def _choose_knots(point_count: int, cell_count: int) -> IndexArray:
    """Return about `cell_count` + 1 lattice indices. They are consecutive near 0, and then grow geometrically."""
    if cell_count >= point_count:
        return np.arange(point_count + 1)
    rates = np.linspace(0.01, 20, 2000)
    rate = np.interp(point_count / cell_count, np.sinh(rates) / rates, rates)
    return np.unique(np.rint(point_count * np.sinh(np.linspace(0, rate, cell_count + 1)) / np.sinh(rate))).astype(int)


class _RoundedTotal:
    """The total when each claim is rounded at random to an adjacent knot, in units of the lattice's step."""

    def __init__(self, knots: IndexArray) -> None:
        self.knots, self.widths, self.count = knots, np.diff(knots), int(knots[-1])
        self.log_z = -(TILT / 2 + 1j * np.pi * np.arange(self.count + 1)) / self.count
        self.z_minus_one, self.tilts = np.expm1(self.log_z), np.exp(self.log_z[0].real * np.arange(self.count))
        self.log_pgf, self.active = np.zeros(self.count + 1, complex), np.arange(self.count + 1)
        self.basis: np.ndarray | None = None  # cells x active coefficients
        # A claim that was rounded to a knot lay in one of the two cells beside it.
        knot_widths = np.maximum(np.r_[0, self.widths], np.r_[self.widths, 0])[:, None].astype(float)
        is_narrow = knot_widths <= np.unique(np.ceil(self.widths.max() * _WIDTH_FRACTIONS))
        self.width_functions = np.hstack([is_narrow * knot_widths**2, is_narrow * knot_widths**4, ~is_narrow])
        # For each limit on the width: the mean and the variance of the sum of squared widths within it, and the
        # expected number of claims beyond it.
        self.width_moments = np.zeros((3, is_narrow.shape[1]))

    def add_policies(self, frequency: Distribution, tails: FloatArray) -> None:
        """`frequency` is a column, and `tails` has the mean of each claim's survival function over each cell."""
        masses = -np.diff(tails, prepend=1, append=0)
        squares, fourth_powers, excluded = np.split(masses @ self.width_functions, 3, axis=1)
        mean = frequency.mean()
        variances = mean * (fourth_powers - squares**2) + frequency.var() * squares**2
        self.width_moments += np.sum([mean * squares, variances, mean * excluded], axis=1)
        if self.basis is None:
            transform = np.fft.rfft(np.repeat(tails, self.widths, axis=1) * self.tilts, 2 * self.count)
            pgf_minus_one = (self.z_minus_one * transform)[:, self.active]
        else:
            pgf_minus_one = (tails @ self.basis.view(float)).view(complex)
        self.log_pgf[self.active] += frequency._compute_log_pgf(pgf_minus_one).sum(axis=0)
        self._drop_small_coefficients()

    def _drop_small_coefficients(self) -> None:
        is_active = ~(self.log_pgf[self.active].real < _MIN_LOG_MODULUS)
        self.active = self.active[is_active]
        if self.basis is not None:
            self.basis = self.basis.compress(is_active, axis=1)
        elif len(self.active) <= self.count / 2 and len(self.active) * len(self.widths) <= _MAX_BASIS_SIZE:
            log_z = self.log_z[self.active]
            self.basis = np.exp(np.outer(self.knots[:-1], log_z)) * np.expm1(np.outer(self.widths, log_z))

    def get_block_size(self) -> int:
        """Return the number of policies to add next."""
        row_size = self.count if self.basis is None else max(self.basis.shape)
        return max(_BLOCK_POINT_COUNT // row_size, 1)

    def enclose_cdf(self, y: float) -> tuple[float, float]:
        """Return bounds on the cdf of the total without rounding."""
        survival = np.fft.irfft(np.expm1(self.log_pgf) / self.z_minus_one, 2 * self.count)[: self.count] / self.tilts
        # Chebyshev's inequality bounds the sum of squared widths, and Hoeffding's the sum of the rounding errors.
        mean, variance, excluded_count = self.width_moments.clip(0)
        squared_widths = mean + np.sqrt(variance / _FAILURE_PROBABILITIES)
        shifts = np.sqrt(squared_widths * np.log(1 / _FAILURE_PROBABILITIES) / 2)
        slack = 2 * _FAILURE_PROBABILITIES + excluded_count + 2 * math.exp(-TILT) + _ROUNDING_ALLOWANCE
        cdf = np.concatenate([[0], 1 - survival, [1]])
        lower, upper = (cdf[np.floor(y + sign * shifts).clip(-1, self.count).astype(np.intp) + 1] for sign in (-1, 1))
        return float(np.max(lower - slack, initial=0)), float(np.min(upper + slack, initial=1))


def enclose_cdf(
    frequency: Distribution, severity: Distribution, shape: tuple[int, ...], y: float
) -> tuple[float, float]:
    """Return bounds on P(S <= y) for a finite y > 0. `shape` is that of the policies."""
    frequency = frequency._flatten_rows(shape)
    if isinstance(frequency, Poisson) and math.prod(severity.shape) == 1:
        frequency, shape = Poisson.unchecked(mu=frequency.mean().sum(keepdims=True)), (1,) * len(shape)
    if (policy_count := len(frequency)) > _MAX_POLICY_COUNT:
        raise ValueError(
            f"The portfolio has {policy_count:,} policies, and the limit for proven bounds is "
            f"{_MAX_POLICY_COUNT:,}. Use error_bound, or bound the sum of a segment."
        )
    # The policies with the most claims reduce the Fourier coefficients fastest.
    order = np.argsort(-frequency.mean(), kind="stable")
    frequency, severity = frequency[order], severity._flatten_rows(shape)[order]
    point_count = _choose_point_count(frequency, severity, _RELATIVE_SPAN * y)
    step = _RELATIVE_SPAN * y / point_count
    total = _RoundedTotal(_choose_knots(point_count, max(_TOTAL_POINT_COUNT // policy_count, _MIN_POINT_COUNT)))
    first = 0
    while first < policy_count:
        rows = np.arange(first, min(first + total.get_block_size(), policy_count))[:, None]
        deficits = severity[rows]._evaluate_function("deficit", step * total.knots)
        total.add_policies(frequency[rows], 1 - np.diff(deficits) / (step * total.widths))
        first += len(rows)
    return total.enclose_cdf(y / step)
