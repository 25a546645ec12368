"""The interface of a family, and the base classes of families with a dispersion."""

import dataclasses
import math
from collections.abc import Hashable
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from probreg._core.distributions.special import expm1
from probreg._core.families.family import DISPERSION_FLAG, LINKS, Kernel
from probreg._core.families.family_arrays import FamilyRows
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._runtime.threads import create_thread_team
from probreg._typing import FloatArray, LabelsLike, LinkName
from probreg._validation import as_number, as_numbers, as_row_values, require_choice
from probreg._validation.row_errors import InvalidRowError, create_element_error
from probreg.families.links import compute_mean_derivative, invert_link
lazy from probreg.distributions.base import Distribution

# One value for all rows, or one for each.
type RowValues = float | FloatArray

# The approximate cost of one row in a kernel, in floating-point operations.
ROW_WORK = 100
# Keeps a predictive distribution's parameters finite, however far a row lies from the training data.
MAX_RELATIVE_VARIANCE = 1e8
_MAX_DISPERSION = 1e250
# At a fixed mean, the upper quantiles stop growing near this variance over the squared mean, and then fall to 0.
_SATURATING_RELATIVE_VARIANCE = 6.0
_MAX_LOG_VARIANCE = 2.0


@dataclasses.dataclass(frozen=True)
class Family:
    """A distribution of the response whose parameters come from a few real predictors per row.

    Wherever a method takes `size`, it is the exposure, which multiplies the mean, or a binomial's number of trials.

    Parameters
    ----------
    link : str
        The link of the mean.
    """

    # Code outside a family's module reads these properties, and never branches on `name`.
    name: ClassVar[str]
    # The valid responses, as error messages describe them.
    domain: ClassVar[str] = "finite"
    # The constants besides the mean, each of which is a field that is None until it is estimated.
    shape_parameters: ClassVar[tuple[str, ...]] = ()
    accepts_exposure: ClassVar[bool] = True
    # If so, y and the mean are proportions, and the distribution is that of the number of successes.
    accepts_trials: ClassVar[bool] = False
    accepts_precision_weights: ClassVar[bool] = True
    # Whether y holds counts.
    is_discrete: ClassVar[bool] = False
    # Whether y holds class labels, and the mean is a probability for each class.
    is_categorical: ClassVar[bool] = False
    is_gaussian: ClassVar[bool] = False
    # Whether Python callbacks evaluate the family. It then has no Pearson statistic, and no range for its mean.
    is_user_defined: ClassVar[bool] = False
    # Whether y is the mean plus an error whose distribution does not depend on the mean.
    has_additive_errors: ClassVar[bool] = False
    # Whether y = 0 has a positive probability, so that a predictor can diverge on a group of zeros.
    has_mass_at_zero: ClassVar[bool] = False
    # Whether the dispersion is a parameter of the variance function, and not a factor on it and on the covariance.
    has_shape_dispersion: ClassVar[bool] = False
    # The name of the family that is the limit at a boundary of the last shape parameter.
    boundary_family: ClassVar[str | None] = None
    mean_range: ClassVar[tuple[float, float]] = (0.0, math.inf)
    # The links under which every real predictor gives a valid mean, the preferred one first.
    unconstrained_links: ClassVar[tuple[str, ...]] = ("log",)
    # Set where a row's information about the dispersion depends on its mean: the number of slopes of the mean that
    # lower the fitted variance as much as one slope of the dispersion does, in simulations.
    dispersion_slope_cost: ClassVar[float | None] = None
    # Under the log link, the increase of the mean information for each decrease of the mean deviance.
    information_per_deviance: ClassVar[float] = 0.0
    link: LinkName = "log"

    def __post_init__(self) -> None:
        require_choice("link", self.link, LINKS)

    @property
    def n_predictors(self) -> int:
        """The number of predictors in a row."""
        return 1

    @property
    def n_outputs(self) -> int:
        """The number of columns in the response."""
        return 1

    @property
    def predictor_range(self) -> tuple[float, float] | None:
        """The closed interval of valid predictors, where a fit can end on its boundary, and otherwise None."""
        return (0.0, math.inf) if self.has_mass_at_zero and self.link == "identity" else None

    @property
    def estimate(self) -> int:
        """The kernel's flags for the shape parameters that a fit has to estimate."""
        return 0

    def kernel(self) -> Kernel:
        """Return the family in the form that compiled code takes."""
        return Kernel(self.name, self.link)

    def get_shape(self) -> dict[str, float | None]:
        """Return the value of each shape parameter, or None for one that a fit has to estimate."""
        return {name: getattr(self, name) for name in self.shape_parameters}

    def get_classes(self) -> tuple[Hashable, ...] | None:
        """Return the labels of a categorical family, or None."""
        return None

    def fitted(self, dispersion: float, power: float) -> Self:
        """Return the family with its shape parameters set.

        Parameters
        ----------
        dispersion, power : float
            A family ignores those that it does not have.

        Returns
        -------
        Family
        """
        return self

    def encode(self, y: LabelsLike, weights: np.ndarray | None = None) -> tuple[Self, np.ndarray]:
        """Convert y to numbers, and complete the family with what y determines, such as its classes.

        Parameters
        ----------
        y : array_like of shape (rows,) or (rows, n_outputs)
        weights : ndarray of shape (rows,), optional
            Rows of weight 0 are ignored.

        Returns
        -------
        family : Family
        y : ndarray
        """
        return self, as_numbers(y, "y")

    def exclude_empty_rows(
        self, y: FloatArray, weights: FloatArray | None, size: FloatArray | None
    ) -> FloatArray | None:
        """Set the weight to 0 in rows without trials, or without exposure where that scales the dispersion.

        Parameters
        ----------
        y : ndarray of shape (rows,) or (rows, n_outputs)
        weights, size : ndarray of shape (rows,), or None
            The weights, and the exposure or the trials.

        Returns
        -------
        ndarray of shape (rows,), or None
        """
        if size is None:
            return weights
        accepts_zero_exposure = self.is_gaussian or (self.has_mass_at_zero and not self.is_discrete)
        if not (self.accepts_trials or accepts_zero_exposure) or size.all():
            return weights
        is_empty = size == 0
        if not self.accepts_trials:
            # Any other response is invalid, and must stay visible to the validation.
            is_empty &= (y == 0).reshape(len(y), -1).all(axis=1)
        result = np.where(is_empty, 0.0, 1.0 if weights is None else weights)
        return result if result.any() else weights

    def require_domain(
        self, y: np.ndarray, weights: np.ndarray | None = None, size: np.ndarray | None = None, first_row: int = 0
    ) -> None:
        """Raise a ValueError that names the first row of positive weight whose response is outside the domain.

        Parameters
        ----------
        y : ndarray of shape (rows,) or (rows, n_outputs)
        weights, size : ndarray of shape (rows,), optional
            The weights, and the exposure or the trials.
        first_row : int
            The number by which the message calls the first row of `y`.
        """
        row = FamilyRows(None, self.kernel(), y, weights, size).find_invalid_response()
        if row >= 0:
            subject, detail = self._describe_invalid_response(y[row], 1.0 if size is None else size[row])
            raise create_element_error(subject, (first_row + row,), detail)

    def _describe_invalid_response(self, y: np.ndarray, size: float) -> tuple[str, str]:
        """Return the parts of the message before and after the row."""
        if not np.isfinite(y).all():
            return f"y contains {'NaN' if np.isnan(y).any() else 'infinity'}", ". Fill it in, or drop the row."
        label = "trials" if self.accepts_trials else "exposure"
        if not 0 <= size < np.inf:
            return f"{label} is {size}", ". It must be finite and not negative."
        if size == 0 and y.any() and (self.is_gaussian or (y > 0).all()):
            return f"{label} is 0", f", where y is {y.item():g}. Give the row an exposure, or drop it."
        return (
            f"y is {y.item():g}",
            f", but the {self.name} family needs y to be {self.domain}. "
            "Correct or drop the row, or choose another family.",
        )

    def derivatives(
        self,
        y: ArrayLike,
        predictors: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        size: ArrayLike | None = None,
        expected: bool = False,
        diagonal: bool = False,
        team: ThreadTeam | None = None,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each row's loss, score and information, all times its weight.

        Parameters
        ----------
        y : array_like
            The responses: proportions for the binomial, and class indices for the multinomial.
        predictors : array_like of shape (rows,) or (rows, n_predictors)
            The parameters of each row, on the scale of their links.
        weights, size : array_like of shape (rows,), optional
            The weight of each row, and its exposure or number of trials.
        expected : bool
            Give Fisher's information in place of the loss's second derivatives.
        diagonal : bool
            Give only the information's diagonal.
        team : ThreadTeam, optional
            The thread team of an enclosing call.

        Returns
        -------
        loss : ndarray of shape (rows,)
            Half the deviance for a GLM family, and the negative log-likelihood for any other. It is not finite where
            the mean is invalid or y is outside the domain.
        score : ndarray of shape (rows, n_predictors)
            Minus the gradient of the loss.
        information : ndarray
            The lower triangle by rows: entry (a, b) is column ``a * (a + 1) // 2 + b``.
        """
        y, predictors = as_numbers(y, "y"), as_numbers(predictors, "predictors")
        if team is None:
            with create_thread_team(work=ROW_WORK * predictors.size) as team:
                return self.derivatives(
                    y, predictors, weights, size=size, expected=expected, diagonal=diagonal, team=team
                )
        weights = None if weights is None else as_row_values(weights, "weights", len(y))
        size = None if size is None else as_row_values(size, "size", len(y))
        return FamilyRows(team, self.kernel(), y, weights, size).derivatives(predictors, expected, diagonal)

    def mean(self, predictors: ArrayLike, size: ArrayLike | None = None) -> FloatArray:
        """Return the mean of the response.

        Parameters
        ----------
        predictors : array_like of shape (rows,) or (rows, n_predictors)
            The parameters of each row, on the scale of their links.
        size : array_like of shape (rows,), optional
            The exposure or the trials.

        Returns
        -------
        ndarray of shape (rows,)
            It has a column for each class of a multinomial family, output of a `LocationScale`, or sufficient
            statistic of an `ExponentialFamily`.
        """
        mean = invert_link(self.link, as_single_predictor(predictors))
        return mean if size is None else mean * np.asarray(size)

    def distribution(self, predictors: ArrayLike, size: ArrayLike | None = None) -> Distribution:
        """Return the distribution of the response in each row.

        Parameters
        ----------
        predictors : array_like of shape (rows,) or (rows, n_predictors)
            The parameters of each row, on the scale of their links.
        size : array_like of shape (rows,), optional
            The exposure or the trials.

        Returns
        -------
        Distribution
        """
        return self.law(predictors, size, 1.0)

    def law(self, predictors: ArrayLike, size: ArrayLike | None, dispersion: RowValues) -> Distribution:
        """Return `distribution` at another dispersion.

        Parameters
        ----------
        predictors : array_like of shape (rows,) or (rows, n_predictors)
        size : array_like of shape (rows,), or None
            The exposure or the trials.
        dispersion : float or ndarray of shape (rows,)

        Returns
        -------
        Distribution
        """
        raise NotImplementedError

    def build_predictive(
        self,
        predictors: ArrayLike,
        size: ArrayLike | None,
        dispersion: RowValues,
        predictor_variance: RowValues,
        residual_df: RowValues = math.inf,
        inflation: RowValues = 1.0,
    ) -> Distribution:
        """Return a distribution that has the mean of `law`, and includes the uncertainty of the parameters.

        Parameters
        ----------
        predictors, size, dispersion
            As in `law`.
        predictor_variance : array_like
            The sampling variance of each row's predictor.
        residual_df : array_like
            The degrees of freedom of the estimate of the dispersion.
        inflation : array_like
            The factor by which an estimated dispersion understates the variance of the response.

        Returns
        -------
        Distribution
        """
        return self.law(predictors, size, dispersion)

    def shrink_shape(self, distribution: Distribution, shrinkage: RowValues) -> Distribution:
        """Move an estimated shape parameter toward a default, at the same mean and variance.

        Parameters
        ----------
        distribution : Distribution
            A result of `build_predictive`.
        shrinkage : float or ndarray of shape (rows,)
            The fraction of the distance to move.

        Returns
        -------
        Distribution
        """
        return distribution

    def _compute_relative_variance(self, predictors: ArrayLike, predictor_variance: ArrayLike) -> FloatArray:
        """Return the variance of the estimated mean over its square."""
        log_variance = np.asarray(predictor_variance)
        if self.link != "log":
            values = as_single_predictor(predictors)
            with np.errstate(all="ignore"):
                slope = compute_mean_derivative(self.link, values) / invert_link(self.link, values)
                log_variance = log_variance * np.square(slope)
        # The mean is log-normal. The linear continuation avoids an overflow.
        log_variance = np.fmin(log_variance, MAX_RELATIVE_VARIANCE)
        bounded = np.minimum(log_variance, _MAX_LOG_VARIANCE)
        return expm1(bounded) + (log_variance - bounded)

    def _compute_positive_mean(self, predictors: ArrayLike, size: ArrayLike | None) -> np.ndarray:
        mean = self.mean(predictors, size)
        if self.link in ("identity", "inverse"):
            require_valid_mean(self, mean, mean < 0)
        return mean


@dataclasses.dataclass(frozen=True)
class DispersionFamily(Family):
    """A family with a dispersion. None means that a fit estimates it."""

    shape_parameters: ClassVar[tuple[str, ...]] = ("dispersion",)
    dispersion: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dispersion is not None:
            object.__setattr__(self, "dispersion", as_number("dispersion", self.dispersion))

    @property
    def estimate(self) -> int:
        return DISPERSION_FLAG if self.dispersion is None else 0

    def kernel(self) -> Kernel:
        return Kernel(self.name, self.link, dispersion=1 if self.dispersion is None else self.dispersion)

    def fitted(self, dispersion: float, power: float) -> Self:
        return dataclasses.replace(self, dispersion=dispersion)

    def distribution(self, predictors: ArrayLike, size: ArrayLike | None = None) -> Distribution:
        if self.estimate or self.dispersion is None:
            raise ValueError(
                f"{self!r} has no distribution until its shape parameters are set. Take `family` from a fit."
            )
        return self.law(predictors, size, self.dispersion)


@dataclasses.dataclass(frozen=True)
class PowerVarianceFamily(DispersionFamily):
    """A family with the variance dispersion * mean**p. An exposure e multiplies the dispersion by e**(1 - p)."""

    # False only in a family from a file of format 1, whose fit left the dispersion of a total unscaled.
    scales_dispersion: bool = dataclasses.field(default=False, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "scales_dispersion", True)

    @property
    def variance_power(self) -> RowValues:
        """The exponent p."""
        raise NotImplementedError

    def encode(self, y: LabelsLike, weights: np.ndarray | None = None) -> tuple[Self, np.ndarray]:
        return self if self.scales_dispersion else dataclasses.replace(self), as_numbers(y, "y")

    def fitted(self, dispersion: float, power: float) -> Self:
        return replace_unchecked(self, dispersion=float(dispersion))

    def law(self, predictors: ArrayLike, size: ArrayLike | None, dispersion: RowValues) -> Distribution:
        return self._build_distribution(
            self._compute_positive_mean(predictors, size), self._scale_dispersion(dispersion, size)
        )

    def _build_distribution(self, mean: FloatArray, dispersion: RowValues) -> Distribution:
        raise NotImplementedError

    def _widen_dispersion(
        self, mean: FloatArray, dispersion: RowValues, inflation: RowValues, relative_variance: FloatArray
    ) -> FloatArray:
        """Return the dispersion that includes the error of the mean, whose variance is relative_variance * mean**2."""
        raise NotImplementedError

    def _scale_dispersion(self, dispersion: RowValues, size: ArrayLike | None) -> RowValues:
        if size is None or not self.scales_dispersion:
            return dispersion
        # At the exposure 0 the mean is 0, and then any finite dispersion gives the point mass.
        return dispersion * np.where(np.equal(size, 0), 1.0, size) ** (1 - self.variance_power)

    def build_predictive(
        self,
        predictors: ArrayLike,
        size: ArrayLike | None,
        dispersion: RowValues,
        predictor_variance: RowValues,
        residual_df: RowValues = math.inf,
        inflation: RowValues = 1.0,
    ) -> Distribution:
        mean = self._compute_positive_mean(predictors, size)
        relative_variance = self._compute_relative_variance(predictors, predictor_variance)
        dispersion = self._scale_dispersion(dispersion, size)
        with np.errstate(all="ignore"):
            total = self._widen_dispersion(mean, dispersion, inflation, relative_variance)
            # The variance of a t distribution accounts for the uncertainty of the dispersion. It is infinite at 2.
            total = np.minimum(total, _MAX_DISPERSION) * (1 + 2 / (np.maximum(residual_df, 3) - 2))
            if np.any(total > _SATURATING_RELATIVE_VARIANCE * dispersion):
                unit_dispersion = np.clip(mean, 1e-200, 1e200) ** (2 - self.variance_power)
                total = saturate_dispersion(total, np.fmax(dispersion, unit_dispersion))
        return self._build_distribution(mean, total)


def saturate_dispersion(widened: FloatArray, reference: RowValues) -> FloatArray:
    """Return a predictive dispersion that grows only as its log once more of it would lower the upper quantiles.

    `reference` is the fitted dispersion, or that at which the standard deviation equals the mean if that is larger.
    """
    limit = _SATURATING_RELATIVE_VARIANCE * np.asarray(reference)
    if not np.any(widened > limit):
        return widened
    return np.minimum(widened, limit * (1 + np.log(np.maximum(widened, limit) / limit) / 8))


def replace_unchecked[F: Family](family: F, **fields: object) -> F:
    """Return a copy with other fields, without validation. A shape parameter may then have a value for each row."""
    result = object.__new__(type(family))
    vars(result).update(vars(family), **fields)
    return result


def as_single_predictor(predictors: ArrayLike) -> np.ndarray:
    values = np.asarray(predictors, dtype=float)
    return values[:, 0] if values.ndim == 2 and values.shape[1] == 1 else values


def require_valid_mean(family: Family, mean: np.ndarray, is_invalid: np.ndarray) -> None:
    if is_invalid.any():
        index = tuple(np.argwhere(np.atleast_1d(is_invalid))[0])
        raise InvalidRowError(
            f"The {family.link} link gives the mean {np.atleast_1d(mean)[index]:g} in row ",
            index[0],
            f", which no {family.name} distribution has. Fit with the default link, under which every mean is valid.",
        )
