"""The interface through which inference reads a likelihood-based result.

To support a new result, subclass `Model` and register the subclass with `build_model`. `infer`, `summarize`,
`fit_statistics` and `likelihood_ratio_test` then accept the result.
"""

import copy
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from probreg._data.checksums import Checksums
from probreg._data.observations import ObservationData
from probreg._linalg.scatter import Scatter
from probreg._results.batch import BatchResult
from probreg._typing import BoolArray, DataLike, FloatArray, IndexArray
from probreg._validation import list_items
from probreg._validation.weight_types import ResolvedWeightType
from probreg.inference.coefficients import Inference
from probreg.inference.nesting import FamilyDescription as FamilyDescription
from probreg.inference.robust_errors.sandwich import RowScores, Sandwich

type RowSelection = slice | IndexArray
# The entries of a summary, by label. None is omitted.
type SummaryStatistics = dict[str, float | str | None]

_WEIGHT_HINTS = {
    "frequency": ' If there are weights that are probabilities or decay, fit with weight_type="relative".',
    "relative": " That is the effective size of the relative weights. Robust errors count rows instead: set "
    'cov_type="robust". If the weights are inverse variances or exposures, fit with weight_type="precision".',
    "precision": "",
}


class NamedCoefficients:
    """A result's coefficients, as outputs x terms with the intercept first."""

    def __init__(self, fit: Any) -> None:
        self.fit = fit
        features = fit.feature_names or tuple(f"x{index}" for index in range(fit.coef.shape[-1]))
        self.terms = ("intercept", *features) if fit.fit_intercept else tuple(features)
        self.estimates = self.prepend_intercept(fit.intercept, fit.coef)

    def prepend_intercept(self, intercept: ArrayLike, slopes: np.ndarray) -> np.ndarray:
        slopes = np.atleast_2d(slopes)
        if not self.fit.fit_intercept:
            return slopes
        values = np.empty((len(slopes), slopes.shape[1] + 1), slopes.dtype)
        values[:, 0], values[:, 1:] = intercept, slopes
        return values

    @property
    def class_labels(self) -> tuple[object, ...] | None:
        return None

    @property
    def outputs(self) -> tuple[str, ...] | None:
        if self.fit.coef.ndim == 1:
            return None
        if self.class_labels is not None:
            return tuple(str(label) for label in self.class_labels[: len(self.estimates)])
        return self.fit.output_names or tuple(f"y{index}" for index in range(len(self.estimates)))

    def build_inference(self, **fields: Any) -> Inference:
        outputs = self.outputs and tuple(np.array(self.outputs, object).repeat(len(self.terms)).tolist())
        terms = self.terms * len(self.estimates)
        return Inference(terms=terms, estimates=self.estimates.flatten(), outputs=outputs, **fields)


class Model(NamedCoefficients, ABC):
    """A view of a maximum-likelihood result, with or without a penalty.

    Besides its coefficients, the result has `information`, `alpha`, `loglik`, `converged`, `n_obs`, `weight_sum` and
    `weight_type`.
    """

    title: str
    has_dispersion: bool  # whether the errors depend on a variance that is estimated from squared residuals
    has_lasso = False
    has_shrinkage = False
    # Whether the information must be computed from the data, because y had missing values.
    has_missing_outputs = False
    # Whether every class has an intercept, so that only their deviations from their mean are determined.
    is_symmetric = False
    # Whether a shape parameter was chosen by another criterion than the likelihood.
    has_adjusted_shape = False
    # Whether the data that the methods get are one chunk of the fit's, and then the mean weight of all rows.
    has_partial_data = False
    mean_weight: float | None = None

    def allow_partial_data(self, mean_weight: float | None) -> Self:
        """Return a view whose methods take a chunk of the training rows. Only precision weights need `mean_weight`."""
        model = copy.copy(self)
        model.has_partial_data, model.mean_weight = True, mean_weight
        return model

    @property
    def alpha(self) -> float | str:
        """The penalty that the caller chose, as a summary shows it. It is false if there is none."""
        return self.fit.alpha

    def get_checksums(self) -> Checksums:
        """Return what the result records about its observations. By default they are complete."""
        return dict.fromkeys(("truncation", "censoring"), np.zeros((2, 6)))

    @property
    def is_penalized(self) -> bool:
        return bool(self.alpha)

    @property
    def output_count(self) -> int:
        return 1 if self.class_labels else len(self.estimates)

    @property
    def has_t_intervals(self) -> bool:
        return self.has_dispersion

    @property
    def weight_type(self) -> ResolvedWeightType:
        return self.fit.weight_type

    @functools.cached_property
    def separated(self) -> BoolArray:
        return np.zeros(self.estimates.size, bool)

    @property
    def on_boundary(self) -> BoolArray:
        """The parameters that enter the predictor of a row whose mean is on the boundary of the valid means."""
        return np.zeros(self.estimates.size, bool)

    @functools.cached_property
    def at_limit(self) -> BoolArray:
        """The coefficients of parameters that are fixed at a limit of their family."""
        return np.zeros(self.estimates.size, bool)

    @functools.cached_property
    def aliased(self) -> BoolArray:
        flags = np.resize(self.fit.information.aliased, self.estimates.shape)
        flags[:, :1] &= not self.is_symmetric
        return flags.ravel() & ~self.separated

    @functools.cached_property
    def rank(self) -> float:
        """The number of coefficients of each output: under a penalty, their effective number."""
        information = self.fit.information
        if self.has_lasso:
            return float(np.count_nonzero(self.estimates))
        if information is None:
            return math.nan if self.fit.alpha else float(len(self.terms))
        if not self.fit.alpha:
            # The information omits the directions that diverged under separation, but they were estimated.
            return float(
                information.rank + np.count_nonzero(self.separated[: len(information.aliased)] & information.aliased)
            )
        variances = np.square(information.covariance_root()).sum(axis=1).reshape(-1, len(self.terms))
        return information.rank - self.fit.alpha * self.fit.n_obs * float(variances[:, self.fit.fit_intercept :].sum())

    @property
    def df_residual(self) -> float:
        return self.fit.n_obs - self.rank

    def has_residuals(self, observation_count: float) -> bool:
        return not observation_count <= max(self.rank, 1) * (1 + 1e-9)

    def require_residuals(self, observation_count: float) -> None:
        if not self.has_residuals(observation_count):
            self._raise_too_few_observations(observation_count, f"the standard errors of {self.rank:.4g} coefficients")

    def require_observation_count(self, observation_count: float) -> None:
        """Raise unless data with this count could be the fit's."""
        if not math.isclose(observation_count, self.fit.n_obs, rel_tol=1e-9):
            raise ValueError(
                f"The data amount to {observation_count:g} observations, and the fit had {self.fit.n_obs:g}. Pass the "
                "rows, sample_weight and weight_type that the fit was given."
            )

    def require_several_observations(self) -> None:
        if self.fit.n_obs <= 1 + 1e-9:
            self._raise_too_few_observations(self.fit.n_obs, "AIC, BIC and tests")

    def _raise_too_few_observations(self, observation_count: float, purpose: str) -> NoReturn:
        hint = "Add rows, or drop features."
        if observation_count == self.fit.n_obs:
            hint += _WEIGHT_HINTS[self.weight_type]
        raise ValueError(f"{observation_count:.4g} observations are too few for {purpose}. {hint}")

    @property
    def weight_scale(self) -> float:
        """The factor that makes the weights sum to `n_obs`."""
        return self.fit.n_obs / self.fit.weight_sum

    @property
    def likelihood_factor(self) -> float:
        """The factor on `loglik` and the deviance. Precision weights are part of the likelihood, unscaled."""
        return 1.0 if self.weight_type == "precision" else self.weight_scale

    @property
    def dispersion_factor(self) -> float:
        """The factor that converts the fit's dispersion to that of a row with the mean precision weight."""
        return self.weight_scale if self.weight_type == "precision" else 1.0

    def list_terms(self, indices: Iterable[int]) -> str:
        """Return the names of some parameters, for a note."""
        return list_items(dict.fromkeys(self.terms[index % len(self.terms)] for index in indices))

    def compute_model_root(self) -> FloatArray:
        """Return the root of the model-based covariance, without the factor of `compute_scatter`."""
        return self.fit.information.covariance_root()

    def compute_pearson_dispersion(self, row_count: int | None = None) -> float:
        """Return Pearson's statistic over its degrees of freedom, or NaN. `row_count` replaces `n_obs` in those."""
        return math.nan

    def compute_quasi_scatter(self, row_count: int | None) -> Scatter:
        """Return what replaces `compute_scatter` if the variance is known only up to a factor."""
        if not self.has_dispersion:
            raise ValueError('cov_type="quasi" needs a family with a variance function. Use cov_type="robust".')
        return self.compute_scatter()

    def create_sandwich(self, rows: RowScores, weights: FloatArray | None, has_frequency_weights: bool) -> Sandwich:
        return Sandwich(self.fit.information, rows, weights, has_frequency_weights)

    @property
    @abstractmethod
    def n_parameters(self) -> float: ...

    @abstractmethod
    def compute_scatter(self) -> Scatter:
        """Return the factor on the inverse information: one variance, or the outputs' covariance."""

    @abstractmethod
    def read_weights(self, observations: ObservationData) -> FloatArray | None:
        """Return the weights as the fit used them, with 0 for rows that observe nothing."""

    @abstractmethod
    def compute_row_scores(
        self, X: DataLike | None, observations: ObservationData, rows: RowSelection, weights: FloatArray | None
    ) -> RowScores:
        """Return the derivatives at the selected rows, whose `weights` sum to `n_obs`.

        `observations.sample_weight` holds the precision weights of all rows, and is None under other weight types.
        """

    @abstractmethod
    def get_summary_statistics(self) -> SummaryStatistics:
        """Return the entries of a summary that are specific to this model."""

    @abstractmethod
    def describe_family(self) -> FamilyDescription: ...


@functools.singledispatch
def build_model(fit: object) -> Model:
    """Return the view of one result."""
    raise ValueError(
        f"fit must be one fitted normal, t, generalized linear or distributional model, not a {type(fit).__name__}."
    )


@build_model.register(Model)
def _get_model(model: Model) -> Model:
    return model


def reject_grouped_fits(fits: BatchResult) -> None:
    if fits.groups is not None:
        raise ValueError("These fits were made by group, and have no common table. Pass one group's, fits[label].")


def build_models(fit: object) -> list[Model]:
    """Return a view of each independent fit in a result."""
    if not isinstance(fit, BatchResult):
        return [build_model(fit)]
    reject_grouped_fits(fit)
    return [build_model(fit[column]) for column in range(len(fit))]
