"""What the continuous families without a GLM form share: starting values and parameter uncertainty."""

import dataclasses
import math
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from probreg._typing import BoolArray, FloatArray, IndexArray, LinkName
from probreg._validation import require_choice
from probreg.distributions.base import Distribution
from probreg.errors import SingularScatterError
from probreg.families.distributional.base import Distributional
from probreg.families.distributional.parameters import Limit, Parameter
from probreg.families.links import apply_link, invert_link
from probreg.families.predictive import RowUncertainty, combine_df

# The square of such a scale is still a positive, finite number.
SCALE = Parameter("scale", "log", bounds=(-300.0, 300.0), spread_exponent=1.0)
# At this value a shape parameter is infinite, as far as data can tell.
LOG_INFINITE_SHAPE = math.log(1e8)
LOG_LARGE_SHAPE = math.log(1e5)
_LOG_MIN_DF = math.log(0.1)
_MAX_LEVERAGE, _MAX_OVERFIT, _MIN_RESIDUAL_DF = 1e6, 0.5, 3.0
_BISECTION_STEPS = 6


class EstimationError(NamedTuple):
    """The error in each row's predictors, without units."""

    leverage: FloatArray  # the variance of the first predictor times a row's information in it
    overfit: FloatArray  # about the number of fitted locations per row, which also biases the shapes
    residual_fraction: FloatArray
    residual_df: FloatArray

    @property
    def inflation(self) -> FloatArray:
        """The factor on the variance."""
        return (1 + self.leverage) / self.residual_fraction

    def select_rows(self, rows: IndexArray) -> EstimationError:
        return EstimationError(*(values[rows] for values in self))

    def attenuate(self, fraction: FloatArray) -> EstimationError:
        """Return the error that widens the log of the variance by about `fraction` times as much."""
        return EstimationError(
            leverage=np.expm1(fraction * np.log1p(self.leverage)),
            overfit=fraction * self.overfit,
            residual_fraction=self.residual_fraction**fraction,
            residual_df=self.residual_df / fraction,
        )


def declare_df(limit_description: str) -> Parameter:
    """Return the degrees of freedom of a family that is built on the t distribution."""
    limits = (
        Limit(LOG_INFINITE_SHAPE, LOG_LARGE_SHAPE, limit_description),
        Limit(_LOG_MIN_DF, _LOG_MIN_DF + 0.1, "whose tails are the heaviest that the family allows"),
    )
    return Parameter("df", "log", True, (_LOG_MIN_DF, LOG_INFINITE_SHAPE), limits)


@dataclasses.dataclass(frozen=True)
class ContinuousFamily(Distributional):
    """A family in which the first predictor shifts the distribution of `link(y)`, at least approximately."""

    accepts_exposure = False
    accepts_precision_weights = False
    has_least_squares_start = True
    has_observed_errors = True
    # The predictors after the first two at which a fit starts.
    start_shapes: ClassVar[tuple[float, ...]] = ()
    # Restoring the mean moves a predictive distribution by at most this many of its standard deviations.
    max_mean_shift: ClassVar[float] = 0.5

    def __post_init__(self) -> None:
        require_choice(f"The {self.name} family's link", self.link, self.unconstrained_links)

    def estimate_start(self, y: FloatArray, weights: FloatArray | None, size: FloatArray | None) -> FloatArray:
        center, deviation = self._measure_response(y, weights)
        return np.array([center, math.log(deviation), *self.start_shapes])

    def _read_linked_response(self, y: FloatArray, weights: FloatArray | None) -> FloatArray:
        """Return the finite values of `link(y)` in the rows with a positive weight, or raise if they are all equal."""
        values = apply_link(self.link, y if weights is None else y[weights > 0])
        values = values[np.isfinite(values)]
        if len(values) == 0 or values.min() == values.max():
            raise SingularScatterError("y has one value in every row (or 1 sample), so there is no spread to model.")
        return values

    def _measure_response(self, y: FloatArray, weights: FloatArray | None) -> tuple[float, float]:
        """Return the median of `link(y)`, and a standard deviation that outliers do not dominate."""
        values = self._read_linked_response(y, weights)
        lower, center, upper = np.quantile(values, [0.16, 0.5, 0.84])
        return center, (upper - lower) / 2 or np.abs(values - center).mean()

    def mean(self, predictors: ArrayLike, size: ArrayLike | None = None) -> FloatArray:
        return self._compute_point_prediction(self.distribution(predictors))

    def compute_information_diagonal(self, predictors: FloatArray, size: FloatArray | None) -> FloatArray:
        # Fisher's information does not depend on y, and 1/2 is in the domain of every family here.
        return self.derivatives(np.full(len(predictors), 0.5), predictors, expected=True, diagonal=True)[2]

    def compute_scale_information(self, predictors: FloatArray) -> FloatArray | float:
        return self.compute_information_diagonal(predictors, None)[:, 1]

    @property
    def mixes_group_effects(self) -> bool:
        return (self.has_log_response or self.location_scale) and self.standard_distribution != "normal"

    def build_row_predictive(
        self,
        predictors: FloatArray,
        size: FloatArray | None,
        precisions: FloatArray | None,
        uncertainty: RowUncertainty | None,
    ) -> Distribution:
        if uncertainty is None:
            return self.distribution(predictors)
        predictors = self.clip_predictors(predictors)
        with np.errstate(all="ignore"):
            information = self.compute_information_diagonal(predictors, None)[:, 0]
            error = EstimationError(
                leverage=np.fmin(uncertainty.location_variance[:, 0] * information, _MAX_LEVERAGE),
                overfit=np.clip(1 - uncertainty.residual_fraction, 0, _MAX_OVERFIT),
                residual_fraction=uncertainty.residual_fraction,
                residual_df=np.maximum(uncertainty.residual_df, _MIN_RESIDUAL_DF),
            )
            max_shift = self.max_mean_shift * self._estimate_deviation(predictors, information)
            # The first predictor includes half of a new level's variance, which the shift removes again.
            group_shift = 0.0 if uncertainty.group_variance is None else uncertainty.group_variance / 2
            max_shift = max_shift + self.has_log_response * group_shift / np.sqrt(error.inflation)
            return self._widen_at_fixed_mean(predictors, error, max_shift)

    def _widen_at_fixed_mean(
        self, predictors: FloatArray, error: EstimationError, max_shift: FloatArray
    ) -> Distribution:
        """Return the widened distribution, shifted to the mean at `predictors`, which it overwrites.

        `max_shift` grows with the standard deviation of the widened distribution.
        """
        target = self._compute_linked_mean(self.distribution(predictors))

        def compute_shift(rows: IndexArray, error: EstimationError) -> tuple[FloatArray, BoolArray]:
            shift = target[rows] - self._compute_linked_mean(self._widen(predictors[rows], error))
            shift = np.where(np.isfinite(target[rows]), shift, 0)
            return shift, np.abs(shift) <= max_shift[rows] * np.sqrt(error.inflation)

        shifts, is_valid = compute_shift(np.arange(len(predictors)), error)
        # The mean of a heavy tail grows without bound with its scale, and the shift would move every quantile. Such
        # rows get the largest fraction of the error that the limit allows.
        if len(rows := np.flatnonzero(~is_valid)):
            fractions, row_error = is_valid.astype(float), error.select_rows(rows)
            shifts[rows] = 0
            for step in range(1, _BISECTION_STEPS + 1):
                trial = fractions[rows] + 0.5**step
                shift, is_valid = compute_shift(rows, row_error.attenuate(trial))
                fractions[rows[is_valid]], shifts[rows[is_valid]] = trial[is_valid], shift[is_valid]
            error = error.attenuate(fractions)
        predictors[:, 0] += shifts
        return self._widen(predictors, error)

    def _compute_point_prediction(self, distribution: Distribution) -> FloatArray:
        return distribution.mean()

    def _compute_linked_mean(self, distribution: Distribution) -> FloatArray:
        return apply_link(self.link, self._compute_point_prediction(distribution))

    def _estimate_deviation(self, predictors: FloatArray, information: FloatArray) -> FloatArray:
        """Return about the standard deviation of `link(y)`. `information` is that in the first predictor."""
        return np.exp(predictors[:, 1]) if self.parameters[1].spread_exponent == 1 else 1 / np.sqrt(information)

    def _widen(self, predictors: FloatArray, error: EstimationError) -> Distribution:
        """Return the distribution that includes the estimation error. It overwrites `predictors`."""
        inflation = error.inflation
        if self.parameters[-1].name == "df":
            predictors[:, -1] = np.log(combine_df(np.exp(predictors[:, -1]), error.residual_df))
        else:
            # The uncertainty of the scale raises the 95% quantile as it does in a t distribution.
            inflation *= np.square(1 + 1 / error.residual_df)
        predictors[:, 1] += np.log(inflation) / (2 * self.parameters[1].spread_exponent)
        return self.distribution(predictors)

    def _compute_parameters(self, predictors: ArrayLike) -> list[FloatArray]:
        """Return each parameter's values."""
        columns = np.moveaxis(self.clip_predictors(predictors), -1, 0)
        return [invert_link(link, column) for link, column in zip(self.parameter_links, columns, strict=True)]


@dataclasses.dataclass(frozen=True)
class LogResponseFamily(ContinuousFamily):
    """A family of positive outcomes, in which the first predictor is the log of a factor on y."""

    domain = "positive"
    has_log_response = True
    link: LinkName = "log"
