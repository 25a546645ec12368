"""The two-piece skew t distribution."""

import dataclasses
from typing import ClassVar, override

import numpy as np

from probreg._core.distributions.special import log
from probreg._typing import BoolArray, DataLike, FloatArray
from probreg.distributions.base import FunctionName
from probreg.distributions.numerics.special import compute_log_complement
from probreg.distributions.parameters import Shape, as_parameter
from probreg.distributions.univariate import run_kernel
from probreg.distributions.vectorized import VectorizedDistribution


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class SkewT(VectorizedDistribution):
    """Two-piece t distributions, with the scale `scale * skew` above the mode and `scale / skew` below it.

    This is gamlss's ST3. The mean is infinite when df <= 1, the variance when df <= 2, and the CRPS when df <= 1/2.

    Parameters
    ----------
    df : float or array_like
        The degrees of freedom, which are positive. Infinity gives the two-piece normal distribution.
    loc : float or array_like
        The mode.
    scale : float or array_like
        The scale, which is positive.
    skew : float or array_like
        Positive. The odds of an outcome above the mode are skew^2, so 1 gives Student's t distribution.

    References
    ----------
    Fernandez and Steel (1998). On Bayesian modeling of fat tails and skewness. JASA 93, 359-371.
    """

    df: FloatArray
    loc: FloatArray
    scale: FloatArray
    skew: FloatArray

    _row_fields: ClassVar = {"df": 0, "loc": 0, "scale": 0, "skew": 0}

    def __init__(self, df: DataLike, loc: DataLike = 0.0, scale: DataLike = 1.0, skew: DataLike = 1.0) -> None:
        self._set_fields(
            df=as_parameter(df, "df", 0, closed="right"),
            loc=as_parameter(loc, "loc"),
            scale=as_parameter(scale, "scale", 0),
            skew=as_parameter(skew, "skew", 0),
        )

    def _evaluate_t(self, function: FunctionName, t: FloatArray | float) -> FloatArray:
        return run_kernel("student_t", function, t, self.df, 0.0, 1.0)

    def _get_piece(self, is_above: BoolArray | bool) -> tuple[FloatArray, FloatArray]:
        """Return the scale and the probability of the piece above or below the mode."""
        factor = np.where(is_above, self.skew, 1 / self.skew)
        return self.scale * factor, factor / (self.skew + 1 / self.skew)

    def _compute_unit_mean(self) -> FloatArray:
        """Return the mean of (Y - loc) / scale, or NaN if it does not exist."""
        half_absolute_mean = np.where(self.df > 1, self._evaluate_t("excess", 0.0), np.nan)
        return 2 * half_absolute_mean * (self.skew - 1 / self.skew)

    @override
    def mean(self) -> FloatArray:
        """Return each row's mean, which is infinite when df <= 1."""
        mean = self.loc + self.scale * self._compute_unit_mean()
        return self._broadcast_to_rows(np.where(self.df <= 1, np.inf, mean))

    @override
    def var(self) -> FloatArray:
        """Return each row's variance, which is infinite when df <= 2."""
        with np.errstate(divide="ignore"):
            moment = (1 + 2 / (self.df - 2)) * (self.skew**2 - 1 + self.skew**-2)
        variance = self.scale**2 * (moment - self._compute_unit_mean() ** 2)
        return self._broadcast_to_rows(np.where(self.df <= 2, np.inf, variance))

    @override
    def _compute_log_density(self, x: FloatArray) -> FloatArray:
        scale, probability = self._get_piece(x > self.loc)
        return self._evaluate_t("log_score", (x - self.loc) / scale) + log(2 * probability / scale)

    @override
    def _compute_log_tail(self, x: FloatArray, is_upper: bool) -> FloatArray:
        scale, probability = self._get_piece(is_above := x > self.loc)
        log_tail = np.minimum(self._evaluate_t("logsf", abs(x - self.loc) / scale) + log(2 * probability), 0)
        return np.where(is_above == is_upper, log_tail, compute_log_complement(log_tail))

    @override
    def _compute_quantile(self, q: FloatArray, is_upper: bool) -> FloatArray:
        is_same_side = q <= self._get_piece(is_upper)[1]
        scale, probability = self._get_piece(is_above := is_same_side == is_upper)
        t = self._evaluate_t("isf", np.where(is_same_side, q, 1 - q) / (2 * probability))
        return self.loc + scale * np.where(is_above, t, -t)

    @override
    def _compute_partial_moment(self, x: FloatArray, is_upper: bool) -> FloatArray:
        scale, probability = self._get_piece(is_above := x > self.loc)
        outer = 2 * probability * scale * self._evaluate_t("excess", abs(x - self.loc) / scale)
        difference = (self.loc - x + self.scale * self._compute_unit_mean()) * (1 if is_upper else -1)
        return np.where((is_above == is_upper) | (self.df <= 1), outer, outer + difference)

    @override
    def _compute_crps(self, x: FloatArray) -> FloatArray:
        # The derivative of any CRPS is 2 cdf - 1, which on each piece is a linear function of the t distribution's.
        scale, probability = self._get_piece(x > self.loc)
        t, central = abs(x - self.loc) / scale, self._evaluate_t("crps", 0.0)
        at_mode = 2 * central * self.scale * (self.skew**3 + self.skew**-3) / (self.skew + 1 / self.skew) ** 2
        increase = scale * (t + 2 * probability * (self._evaluate_t("crps", t) - central - t))
        return np.where(self.df <= 0.5, np.inf, at_mode + increase)

    @override
    def _draw_samples(self, rng: np.random.Generator, size: Shape) -> FloatArray:
        # NumPy gives NaN for infinite df.
        magnitudes = abs(rng.standard_t(np.minimum(self.df, 1e30), size))
        factors = np.where(rng.random(size) < self._get_piece(True)[1], self.skew, -1 / self.skew)
        return self.loc + self.scale * factors * magnitudes
