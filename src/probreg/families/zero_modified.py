"""Zero-inflated and hurdle counts, as wrappers of a count family."""

import dataclasses
import math
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from probreg import distributions
from probreg._core.families.family import Kernel, invert_probability_link
from probreg._typing import FloatArray, LinkName
from probreg._validation import require_choice
from probreg.distributions.base import Distribution
from probreg.families.base import Family
from probreg.families.distributional.base import Distributional, exponentiate_scale
from probreg.families.distributional.parameters import Limit, Parameter
from probreg.families.negative_binomial import NegativeBinomial
from probreg.families.poisson import Poisson
from probreg.families.predictive import RowUncertainty, ZeroError

_MEAN = Parameter("mean", "log")
_POISSON_LIMIT = Limit(-25.0, -6.0, "in which the counts are Poisson, with the dispersion 0")
_EXTRA_ZERO = Parameter("zero", "logit", limits=(Limit(-30.0, -6.0, "which has no extra zeros"),))
_HURDLE_ZERO = Parameter(
    "zero", "logit", limits=(Limit(-30.0, -15.0, "in which no count is 0", excludes_outcome=True),)
)
_START_DISPERSION = 0.5
_MAX_NEWTON_STEPS = 50
# A larger logit rounds to the probability 1, under which a positive count is impossible.
_MAX_LOGIT = 36.0
# Added to the estimated variance of the rows' true logits, which can be 0.
_MIN_LOGIT_VARIANCE = 0.15
# More zeros need larger counts to keep the mean. They grow by at most this many of their standard deviations.
_MAX_COUNT_SHIFT = 0.3
# Keeps the mean, and its product with a dispersion, finite however far a row lies from the training data.
_MAX_LOG_MEAN = 100.0


@dataclasses.dataclass(frozen=True)
class ZeroModified(Distributional):
    """A count family with a last predictor for the logit of a probability of 0."""

    base: ClassVar[Family]
    kernel_name: ClassVar[str]
    domain = "a whole number, 0 or more"
    is_discrete = True
    has_mass_at_zero = True
    has_observed_errors = True
    accepts_precision_weights = False
    has_zero_predictor = True
    link: LinkName = "log"

    def __post_init__(self) -> None:
        require_choice(f"The {self.name} link", self.link, ("log",))

    def kernel(self, *, start: ArrayLike | None = None, empirical: bool = False) -> Kernel:
        return Kernel(
            self.kernel_name, self.link, self.n_predictors, distributional=True, start=start, base=self.base.name
        )

    def estimate_start(self, y: FloatArray, weights: FloatArray | None, size: FloatArray | None) -> FloatArray:
        rows = slice(None) if weights is None else weights > 0
        counts, weights = y[rows], None if weights is None else weights[rows]
        if not counts.any():
            raise ValueError(f"y is 0 in every row, so the {self.name} family has no counts to fit. Add rows.")
        rate = np.average(counts, weights=weights) / (1 if size is None else np.average(size[rows], weights=weights))
        zero = max(np.average(counts == 0, weights=weights) / 2, 0.02)
        dispersion = [_START_DISPERSION] * self.base.has_shape_dispersion
        return np.log([rate / (1 - zero), *dispersion, zero / (1 - zero)])

    def mean(self, predictors: ArrayLike, size: ArrayLike | None = None) -> FloatArray:
        return self.distribution(predictors, size).mean()

    def distribution(self, predictors: ArrayLike, size: ArrayLike | None = None) -> Distribution:
        values = np.asarray(predictors, dtype=float)
        counts = self.base.law(np.minimum(values[..., 0], _MAX_LOG_MEAN), size, self._compute_dispersion(values))
        return self._wrap_counts(counts, _compute_zero_probability(values))

    def _compute_dispersion(self, predictors: FloatArray) -> FloatArray | float:
        return exponentiate_scale(predictors[..., 1]) if self.base.has_shape_dispersion else 0.0

    @property
    def mixes_group_effects(self) -> bool:
        return True

    def build_row_predictive(
        self,
        predictors: FloatArray,
        size: FloatArray | None,
        precisions: FloatArray | None,
        uncertainty: RowUncertainty | None,
    ) -> Distribution:
        if uncertainty is None:
            return self.distribution(predictors, size)
        dispersion, variance = self._compute_dispersion(predictors), uncertainty.location_variance[:, 0]
        log_mean, inflation = np.minimum(predictors[:, 0], _MAX_LOG_MEAN), 1 / uncertainty.residual_fraction
        counts = self.base.build_predictive(log_mean, size, dispersion, variance, math.inf, inflation)
        assert isinstance(counts, distributions.NegativeBinomial)
        zero, log_factor = _compute_zero_probability(predictors), np.zeros(len(predictors))
        if uncertainty.zero_error is not None:
            with np.errstate(divide="ignore"):
                max_log_factor = _MAX_COUNT_SHIFT * np.sqrt(1 / counts.mu + counts.dispersion)
            log_factor = np.fmin(_shrink_zero_logit(predictors[:, -1], uncertainty.zero_error), max_log_factor)
        counts, log_factor = self._restore_mean(counts, dispersion, log_factor)
        return self._wrap_counts(counts, zero - (1 - zero) * np.expm1(-log_factor))

    def _wrap_counts(self, counts: Distribution, zero: FloatArray) -> Distribution:
        raise NotImplementedError

    def _restore_mean(
        self, counts: distributions.NegativeBinomial, dispersion: FloatArray | float, log_factor: FloatArray
    ) -> tuple[Distribution, FloatArray]:
        """Return counts that multiply this family's mean at the smaller `dispersion` by a factor, and its log.

        That is `log_factor`, or less.
        """
        return counts._replace(mu=counts.mu * np.exp(log_factor)), log_factor


@dataclasses.dataclass(frozen=True)
class ZeroInflated(ZeroModified):
    """An extra 0 with the probability `zero`, and otherwise a draw from the base family."""

    kernel_name = "zero_inflated"

    def _wrap_counts(self, counts: Distribution, zero: FloatArray) -> Distribution:
        return distributions.ZeroInflated.unchecked(counts=counts, zero=zero)


@dataclasses.dataclass(frozen=True)
class Hurdle(ZeroModified):
    """0 with the probability `zero`, and otherwise a draw from the base family truncated at 0."""

    kernel_name = "hurdle"

    def _wrap_counts(self, counts: Distribution, zero: FloatArray) -> Distribution:
        if (is_empty := counts.mean() == 0).any():
            # Without exposure the count is 0, and the base has no positive part.
            counts, zero = counts._replace(mu=np.where(is_empty, 1.0, counts.mean())), np.where(is_empty, 1.0, zero)
        return distributions.Hurdle.unchecked(counts=counts, zero=zero)

    def _restore_mean(
        self, counts: distributions.NegativeBinomial, dispersion: FloatArray | float, log_factor: FloatArray
    ) -> tuple[Distribution, FloatArray]:
        with np.errstate(all="ignore"):
            target = _compute_log_truncated_mean(counts.mu, dispersion)[0]
            # Where nearly every positive count is 1, the mean determines the probability of 0, as in a Bernoulli trial.
            log_factor = np.minimum(log_factor, np.fmax(target / 2, 0))
            target += log_factor
            # The log of the truncated mean is convex in the log of the mean, so from this upper bound Newton's method
            # converges monotonically.
            mean = np.where(log_factor > 0, np.exp(target), counts.mu)
            for _ in range(_MAX_NEWTON_STEPS):
                value, slope = _compute_log_truncated_mean(mean, counts.dispersion)
                if not (is_open := value - target > 1e-14 * (1 + np.abs(target))).any():
                    break
                mean = np.where(is_open & (slope > 0), mean * np.exp((target - value) / slope), mean)
        return distributions.NegativeBinomial.unchecked(mu=mean, dispersion=counts.dispersion), log_factor


def _compute_zero_probability(predictors: FloatArray) -> FloatArray:
    return invert_probability_link("logit", np.minimum(predictors[..., -1], _MAX_LOGIT))[0]


def _shrink_zero_logit(logit: FloatArray, error: ZeroError) -> FloatArray:
    """Return by how much the log of the probability of a count falls if a low `logit` shrinks toward the average.

    A high one stays, since the counts would have to shrink to keep the mean, and their upper quantiles with them.
    """
    deviation = np.clip(logit - error.average_logit, -_MAX_LOG_MEAN, 0)
    prior_variance = _MIN_LOGIT_VARIANCE + error.spread
    shrunk = logit - deviation * (1 - 1 / (1 + np.fmax(error.variance, 0) / prior_variance))
    return np.logaddexp(0, shrunk) - np.logaddexp(0, logit)


def _compute_log_truncated_mean(mean: FloatArray, dispersion: FloatArray | float) -> tuple[FloatArray, FloatArray]:
    """Return log E(Y | Y > 0) of a negative binomial, and its derivative in the log of `mean`."""
    excess = dispersion * mean
    zero_loss = mean * np.where(excess > 0, np.log1p(excess) / excess, 1)
    return np.log(mean / -np.expm1(-zero_loss)), 1 - mean / ((1 + excess) * np.expm1(zero_loss))


@dataclasses.dataclass(frozen=True)
class ZeroInflatedPoisson(ZeroInflated):
    """Poisson counts with extra zeros. `mean` is that of the Poisson part.

    Parameters
    ----------
    link : {"log"}
    """

    name = "zero_inflated_poisson"
    base = Poisson()
    parameters = (_MEAN, _EXTRA_ZERO)


@dataclasses.dataclass(frozen=True)
class ZeroInflatedNegativeBinomial(ZeroInflated):
    """Negative binomial counts with extra zeros. `mean` and `dispersion` are those of the negative binomial part.

    Parameters
    ----------
    link : {"log"}
    """

    name = "zero_inflated_negative_binomial"
    base = NegativeBinomial()
    has_shape_dispersion = True
    dispersion_slope_cost = base.dispersion_slope_cost
    parameters = (_MEAN, Parameter("dispersion", "log", limits=(_POISSON_LIMIT,)), _EXTRA_ZERO)


@dataclasses.dataclass(frozen=True)
class HurdlePoisson(Hurdle):
    """0, or a positive Poisson count. `mean` is that of the Poisson distribution before truncation.

    Parameters
    ----------
    link : {"log"}
    """

    name = "hurdle_poisson"
    base = Poisson()
    parameters = (_MEAN, _HURDLE_ZERO)


@dataclasses.dataclass(frozen=True)
class HurdleNegativeBinomial(Hurdle):
    """0, or a positive negative binomial count. `mean` and `dispersion` are those before truncation.

    Parameters
    ----------
    link : {"log"}
    """

    name = "hurdle_negative_binomial"
    base = NegativeBinomial()
    has_shape_dispersion = True
    dispersion_slope_cost = base.dispersion_slope_cost
    parameters = (
        _MEAN,
        Parameter(
            "dispersion",
            "log",
            limits=(_POISSON_LIMIT, Limit(16.0, 6.0, "in which the positive counts follow a logarithmic series")),
        ),
        _HURDLE_ZERO,
    )
