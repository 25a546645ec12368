"""The interface of families in which every parameter, and not only the mean, comes from a predictor."""

import dataclasses
import math
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from probreg._core.families.constant_fits import fit_constants
from probreg._core.families.family import Kernel
from probreg._core.families.family_arrays import FamilyRows
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._typing import FloatArray
from probreg.distributions.base import Distribution
from probreg.families.base import Family
from probreg.families.distributional.parameters import Parameter
from probreg.families.predictive import RowUncertainty

_MAX_LOG_SCALE = 600.0


def exponentiate_scale(logs: np.ndarray) -> np.ndarray:
    """Return a scale or dispersion that stays positive and finite however far a row lies from the training data."""
    return np.exp(np.clip(logs, -_MAX_LOG_SCALE, _MAX_LOG_SCALE)) * (logs > -math.inf)


def refine_constants(rows: FamilyRows, count: int, start: np.ndarray) -> np.ndarray:
    """Return the best constant predictors, or the start if the likelihood has no maximum."""
    best, exists = fit_constants(rows, [0, count], start)
    return best[0] if exists[0] else start


@dataclasses.dataclass(frozen=True)
class Distributional(Family):
    """A family whose loss is the full negative log-likelihood. The predictors of the location come first."""

    # Whether shifting and scaling y gives a distribution of the same family.
    location_scale: ClassVar[bool] = False
    # Whether multiplying y by c adds log(c) to the first predictor, and changes no other.
    has_log_response: ClassVar[bool] = False
    # If y, or its log, is `loc + scale * error`: "normal", "logistic" or "extreme_value", the error's distribution.
    standard_distribution: ClassVar[str | None] = None
    # Whether standard errors come from the observed information, and not from the expected one.
    has_observed_errors: ClassVar[bool] = False
    # Whether least squares on `link(y)` gives a start for the slopes of the first predictor.
    has_least_squares_start: ClassVar[bool] = False
    # Whether the last predictor is the logit of a probability of 0, and the others describe the remaining rows.
    has_zero_predictor: ClassVar[bool] = False
    # One for each predictor.
    parameters: ClassVar[tuple[Parameter, ...]]

    @property
    def parameter_names(self) -> tuple[str, ...]:
        """The parameter that each predictor gives."""
        return tuple(parameter.name for parameter in self.parameters)

    @property
    def parameter_links(self) -> tuple[str, ...]:
        """The function of its parameter that each predictor is."""
        return tuple(parameter.link for parameter in self.parameters)

    @property
    def n_predictors(self) -> int:
        return len(self.parameters)

    @property
    def n_location(self) -> int:
        """The number of predictors of the location or mean."""
        return 1

    @property
    def mixes_group_effects(self) -> bool:
        """Whether a new level of a random effect is predicted by a mixture over its effect on the first predictor.

        Otherwise that predictor is moved to the population mean, and `build_row_predictive` adds all the variance.
        """
        return False

    @property
    def n_mean_predictors(self) -> int:
        """The number of leading predictors on which the mean depends."""
        return self.n_predictors

    def kernel(self, *, start: ArrayLike | None = None, empirical: bool = False) -> Kernel:
        """Return the family in the form that compiled code takes.

        Parameters
        ----------
        start : array_like of shape (n_predictors,), optional
            Valid constant predictors.
        empirical : bool
            Let the expected information depend on y, where it has no closed form or would give poor steps.

        Returns
        -------
        Kernel
        """
        bounds = [parameter.bounds for parameter in self.parameters]
        return Kernel(
            self.name,
            self.link,
            self.n_predictors,
            distributional=True,
            start=start,
            bounds=bounds,
            empirical=empirical,
        )

    def clip_predictors(self, predictors: ArrayLike) -> FloatArray:
        """Return a copy of the predictors within their parameters' bounds.

        Parameters
        ----------
        predictors : array_like of shape (..., n_predictors)

        Returns
        -------
        ndarray of shape (..., n_predictors)
        """
        return np.clip(
            np.asarray(predictors, float), *np.transpose([parameter.bounds for parameter in self.parameters])
        )

    def with_unbounded_support(self) -> Self:
        """Return the form of the family in which all predictors give every valid y a positive density."""
        return self

    def estimate_start(self, y: FloatArray, weights: FloatArray | None, size: FloatArray | None) -> FloatArray:
        """Return constant predictors at which every row has a finite likelihood, from which `fit_constant` starts.

        Parameters
        ----------
        y : ndarray of shape (rows,) or (rows, n_outputs)
        weights, size : ndarray of shape (rows,), or None
            The weights, and the exposure or the trials.

        Returns
        -------
        ndarray of shape (n_predictors,)
        """
        raise NotImplementedError

    def fit_constant(
        self,
        y: np.ndarray,
        weights: np.ndarray | None = None,
        size: np.ndarray | None = None,
        team: ThreadTeam | None = None,
    ) -> np.ndarray:
        """Return the maximum-likelihood predictors of the model without features.

        Parameters
        ----------
        y : ndarray of shape (rows,) or (rows, n_outputs)
        weights, size : ndarray of shape (rows,), optional
            The weights, and the exposure or the trials.
        team : ThreadTeam, optional
            The thread team of an enclosing call.

        Returns
        -------
        ndarray of shape (n_predictors,)
        """
        start = self.estimate_start(y, weights, size)
        best = refine_constants(FamilyRows(team, self.kernel(), y, weights, size), len(y), start)
        # At a limit the gradient vanishes, so such a parameter keeps its start, from which a fit can still move it.
        if diverged := [k for k, parameter in enumerate(self.parameters) if parameter.find_limit(best[k], best[k])]:
            kernel = self.kernel()
            kernel.fix_predictors(diverged)
            return refine_constants(FamilyRows(team, kernel, y, weights, size), len(y), start)
        return best

    def compute_information_diagonal(self, predictors: FloatArray, size: FloatArray | None) -> FloatArray:
        """Return the diagonal of each row's expected information.

        Parameters
        ----------
        predictors : ndarray of shape (rows, n_predictors)
        size : ndarray of shape (rows,), or None
            The exposure or the trials.

        Returns
        -------
        ndarray of shape (rows, n_predictors)
        """
        mean = self.mean(predictors, size)
        return self.derivatives(mean, predictors, size=size, expected=True, diagonal=True)[2]

    def compute_scale_information(self, predictors: FloatArray) -> FloatArray | float:
        """Return a row's information in the first predictor after the locations, by default that of a log variance.

        Parameters
        ----------
        predictors : ndarray of shape (rows, n_predictors)

        Returns
        -------
        float or ndarray of shape (rows,)
        """
        return 0.5

    def inflate_variance(self, predictors: FloatArray, log_factor: float) -> FloatArray:
        """Return the predictors of one output whose variance, on the scale of the link, is larger by about a factor.

        Parameters
        ----------
        predictors : ndarray of shape (n_predictors,)
        log_factor : float
            The log of the factor.

        Returns
        -------
        ndarray of shape (n_predictors,)
        """
        result = predictors.copy()
        result[1] += log_factor / (2 * self.parameters[1].spread_exponent)
        return result

    def build_row_predictive(
        self,
        predictors: FloatArray,
        size: FloatArray | None,
        precisions: FloatArray | None,
        uncertainty: RowUncertainty | None,
    ) -> Distribution:
        """Return the distribution of each row, with the estimation error of its predictors.

        Parameters
        ----------
        predictors : ndarray of shape (rows, n_predictors)
            They may be overwritten.
        size, precisions : ndarray of shape (rows,), or None
            The exposure or the trials, and the precision weights.
        uncertainty : RowUncertainty or None
            None gives the distribution at the point estimates.

        Returns
        -------
        Distribution
        """
        return self.distribution(predictors, size)

    def rescale(self, predictors: np.ndarray, shift: ArrayLike, scale: ArrayLike) -> np.ndarray:
        """Return the predictors of ``shift + scale * y``, given those of y. It needs `location_scale`.

        Parameters
        ----------
        predictors : ndarray of shape (..., n_predictors)
        shift, scale : float or array_like of shape (n_outputs,)

        Returns
        -------
        ndarray of shape (..., n_predictors)
        """
        raise NotImplementedError

    def with_names(self, law: Distribution, names: tuple[str, ...] | None) -> Distribution:
        """Name the outputs of a distribution, if it has several.

        Parameters
        ----------
        law : Distribution
            A result of `distribution`.
        names : tuple of str, or None

        Returns
        -------
        Distribution
        """
        return law if names is None or self.n_outputs == 1 else law._replace(names=names)
