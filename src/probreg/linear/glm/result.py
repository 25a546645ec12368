"""The result of a generalized linear model."""

import functools
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from probreg._data.dask.dispatch import dispatch_dask_inputs
from probreg._data.design import Design, as_new_design, predict_affine
from probreg._data.precision_weights import read_precision_weights
from probreg._linalg.information import Information
from probreg._results.construction import replace_fields
from probreg._typing import DataLike, FloatArray, IndexArray
from probreg._validation import (
    as_row_values,
    require_same_index,
)
from probreg._validation.row_errors import InvalidRowError
from probreg._validation.weight_types import ResolvedWeightType
from probreg.distributions.base import Distribution
from probreg.families import Family
from probreg.families.predictive import Uncertainty, build_distribution, require_binomial_response
from probreg.linear.glm.base_result import GLMResult, add_null_offset, add_offset, can_widen
from probreg.linear.glm.uncertainty import count_parameters
from probreg.linear.mixed.result import AdditiveFit
lazy from probreg._data.predictor_variance import compute_predictor_covariance, compute_predictor_variance
lazy from probreg.linear.effects.result import EffectsFit
lazy from probreg.linear.mixed.prediction import (
    GroupVariance,
    average_levels,
    combine_residual_df,
    compute_group_variance,
)

__all__ = ["GLMFit"]

# A predictor's rounding error, as a fraction of the intercept, which is as large as the terms that it cancels.
_ROUNDING_ERROR = 1e-13


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GLMFit(GLMResult):
    """A fitted generalized linear model.

    Attributes
    ----------
    coef : ndarray of shape (features,), or (predictors, features) for a family with several predictors
        A multinomial fit has a row for each class but the last, or under a penalty for every class.
    intercept : float, or ndarray of shape (predictors,)
        The intercepts.
    family : Family
        With its link, and its dispersion and power as fitted.
    dispersion : float
        The maximum-likelihood value, unless it was given. It is 1 for families that have none.
    power : float or None
        Tweedie's.
    loglik : float
        The weighted log-likelihood with all constants and no penalty.
    deviance, null_deviance, pearson : float
        Weighted sums, not divided by the dispersion. The null model has the intercept and the offset alone.
    n_iter : int
        The number of iterations.
    converged : bool
        Whether the stopping test was met.
    n_obs : float
        The observations that the rows represent: their number, their weights' sum, or their effective size.
    weight_sum : float
        The sum of the sample weights.
    fit_intercept : bool
        Whether the model has an intercept.
    feature_names, output_names, classes : tuple, or None
        The column names of `X` and `y`, if they had any, and the labels of the classes.
    information : Information or None
        Fisher's information at the solution, plus any ridge penalty, without the dispersion and with the weights
        scaled to sum to `n_obs`. It is None under a lasso, and under a ridge with more than 2,000 coefficients.
    aliased, separated : ndarray of bool, shaped like `coef`
        The coefficients that are fixed at 0 because earlier columns determine theirs, and those that are infinite.
    intercept_separated : bool, or ndarray of shape (predictors,)
        Whether the intercept is infinite because the data are separated.
    alpha, l1_ratio : float
        The strength of the penalty, and the fraction of it that is a lasso.
    dispersion_estimated, power_estimated, has_offset, has_exposure, parameter_uncertainty : bool
        What the fit estimated and was given, and whether `predict_dist` includes the estimation error.
    weight_type : {"frequency", "relative", "precision"}
        The meaning of the sample weights.
    on_boundary : bool
        Whether the optimum lies on the boundary of the valid means.
    boundary_parameters : ndarray of bool, or None
        There, which of the intercept and the coefficients enter the predictor of a row on the boundary.
    has_fractional_response : bool
        Whether a binomial fit had continuous proportions without trials.
    has_repeated_trials : bool
        Whether some row of a binomial fit is the average of several trials, and so no class label.
    weight_histogram : ndarray of shape (2, nodes), or None
        Under relative weights, representative values of them, and the number of rows at each.
    row_count : float or None
        Under relative weights, the number of rows with a positive weight.
    mean_information, parameter_count : float
        The mean information about a row's predictor, and the effective number of parameters.
    ridge_ratios : ndarray shaped like `coef`, or None
        If a fit with a ridge has no `information`, each coefficient's ridge over its diagonal entry of it.
    feature_variances : ndarray of shape (features,), or None
        In a binomial or multinomial fit, the variances of a lasso's active features or of the separated ones (otherwise
        NaN), which neither `information` nor `ridge_ratios` gives.
    additive : AdditiveFit or None
        The smooths and random effects, if the design has any.
    effects : EffectsFit or None
        What predictions need from the fixed and random effects that have no columns.
    null_intercept, outcome_sum : float
        The intercept of the null model, and the weighted sum of y, or of the successes in a binomial fit.
    null_logits : ndarray of shape (predictors,), or None
        The intercepts of a multinomial fit's null model, if it has fewer than ten observations for each coefficient.
    label_sample : ndarray of shape (sampled rows, columns), or None
        If the fit may overfit class labels, the weight, class, predictors and offsets of a sample of its rows, with
        which `predict_dist` keeps the classes' totals. A saved or pickled fit omits it, and has the solved
        intercepts in `null_logits`.
    finite_coef, finite_intercept : ndarray, float or None
        With separated coefficients, the estimates under a weak prior on them, which `predict_dist` uses.
    finite_deviance : float or None
        The deviance at those estimates.
    has_no_events : bool
        Whether y is all 0, or all successes, so that those estimates have no slopes.
    finite_dispersion : float or None
        In that case, the dispersion of `predict_dist`.
    """

    coef: np.ndarray
    intercept: Any
    family: Family
    dispersion: float
    power: float | None
    loglik: float
    deviance: float
    null_deviance: float
    pearson: float
    n_iter: int
    converged: bool
    n_obs: float
    weight_sum: float
    fit_intercept: bool
    feature_names: tuple[str, ...] | None
    output_names: tuple[str, ...] | None
    classes: tuple[Any, ...] | None
    information: Information | None
    aliased: np.ndarray
    separated: np.ndarray
    intercept_separated: Any
    alpha: float
    l1_ratio: float
    dispersion_estimated: bool
    power_estimated: bool
    has_offset: bool
    has_exposure: bool
    weight_type: ResolvedWeightType = "frequency"
    parameter_uncertainty: bool = False
    boundary_parameters: NDArray[np.bool_] | None = None
    has_fractional_response: bool = False
    row_count: float | None = None
    weight_histogram: FloatArray | None = None
    mean_information: float = np.nan
    parameter_count: float = np.nan
    ridge_ratios: NDArray[np.float64] | None = None
    additive: AdditiveFit | None = None
    effects: EffectsFit | None = None
    null_intercept: float = np.nan
    outcome_sum: float = np.nan
    null_logits: FloatArray | None = None
    label_sample: FloatArray | None = None
    finite_coef: FloatArray | None = None
    finite_intercept: Any = None
    finite_deviance: float | None = None
    finite_dispersion: float | None = None
    feature_variances: FloatArray | None = None
    has_no_events: bool = False
    has_repeated_trials: bool = False

    @property
    def on_boundary(self) -> bool:
        return self.boundary_parameters is not None

    @dispatch_dask_inputs
    def linear_predictor(
        self, X: DataLike | None = None, *, offset: DataLike | None = None, n_threads: int | None = None
    ) -> np.ndarray:
        """Return ``intercept + X @ coef.T + offset``.

        Parameters
        ----------
        X : array_like, data frame, sparse matrix or Design of shape (rows, features), optional
            None for a fit without features.
        offset : array_like of shape (rows,), or a number, optional
            Required if the fit had it.
        n_threads : int, optional
            The maximum number of threads.

        Returns
        -------
        ndarray of shape (rows,) or (rows, predictors)
        """
        design = read_new_rows(self, X, offset=offset)
        return self._compute_predictors(design, offset, n_threads)

    @dispatch_dask_inputs
    def predict(
        self,
        X: DataLike | None = None,
        *,
        offset: DataLike | None = None,
        exposure: DataLike | None = None,
        trials: DataLike | None = None,
        n_threads: int | None = None,
    ) -> np.ndarray:
        """Return the mean of the response at each row of `X`.

        Parameters
        ----------
        X : array_like, data frame, sparse matrix or Design of shape (rows, features), optional
            None for a fit without features.
        offset, exposure : array_like of shape (rows,), or a number, optional
            Required if the fit had them.
        trials : array_like of shape (rows,), or a number, optional
            They do not change the binomial's mean, which is a probability.
        n_threads : int, optional
            The maximum number of threads.

        Returns
        -------
        ndarray of shape (rows,)
            For the multinomial family, the classes' probabilities as rows x classes.
        """
        design = read_new_rows(self, X, offset=offset, exposure=exposure, trials=trials)
        size = read_exposure_or_trials(self, exposure, trials, len(design))
        return self.family.mean(self._compute_mean_predictors(design, offset, n_threads), size)

    @dispatch_dask_inputs
    def predict_dist(
        self,
        X: DataLike | None = None,
        *,
        offset: DataLike | None = None,
        exposure: DataLike | None = None,
        trials: DataLike | None = None,
        sample_weight: DataLike | None = None,
        n_threads: int | None = None,
    ) -> Distribution:
        """Return the distribution of the response at each row of `X`.

        It includes the estimation error of the parameters, unless the fit had `parameter_uncertainty=False`. Its mean
        is that of `predict`, except that an overfitted mean is shrunk toward that of the model without features, and
        that a separated one does not reach its limit.

        Parameters
        ----------
        X : array_like, data frame, sparse matrix or Design of shape (rows, features), optional
            None for a fit without features.
        offset, exposure : array_like of shape (rows,), or a number, optional
            Required if the fit had them.
        trials : array_like of shape (rows,), or a number, optional
            The binomial distribution is that of the number of successes in `trials`, which is 1 by default.
        sample_weight : array_like of shape (rows,), optional
            After a fit with precision weights, each row's precision, which is 1 by default.
        n_threads : int, optional
            The maximum number of threads.

        Returns
        -------
        Distribution
        """
        if self.additive is not None and self.has_no_events:
            inputs = {"offset": offset, "exposure": exposure, "trials": trials, "sample_weight": sample_weight}
            return self._constant_fit.predict_dist(X, **inputs, n_threads=n_threads)
        require_binomial_response(self, trials)
        design = read_new_rows(self, X, offset=offset, exposure=exposure, trials=trials, sample_weight=sample_weight)
        size = read_exposure_or_trials(self, exposure, trials, len(design))
        predictors = self._calibrate_predictors(
            lambda fit: fit._compute_mean_predictors(design, offset, n_threads, not self.parameter_uncertainty), offset
        )
        weights = read_precision_weights(sample_weight, self.weight_type, len(design))
        uncertainty = variance = group_variance = None
        if self.parameter_uncertainty and self.family.is_user_defined and self.family.n_predictors > 1:
            return self._predict_with_covariance(design, predictors, n_threads)
        if self._includes_uncertainty(size, weights):
            uncertainty = add_null_offset(self._uncertainty, predictors, offset)
            if self.effects is not None:
                variance = self._compute_effect_variance(self.effects, design, uncertainty, n_threads)
            elif self.information is not None:
                variance = compute_predictor_variance(self.information, design, n_threads)
            if self.additive is not None and (groups := compute_group_variance(self.additive, design)) is not None:
                groups = groups if self._has_t_predictions else groups.inflate()
                uncertainty = self._add_group_variance(groups, uncertainty, variance)
                variance, group_variance = None, groups.variance
        elif self.additive is not None and any(term.kind == "random" for term in self.additive.terms):
            return self._predict_at_estimates(self.additive, design, predictors, size, weights)
        return build_distribution(
            self.family, predictors, size, weights, self._predictive_dispersion, uncertainty, variance, group_variance
        )

    @functools.cached_property
    def _constant_fit(self) -> GLMFit:
        """A fit without any event, less its smooths and effects, whose variances the zeros do not determine."""
        fields = {"additive": None, "effects": None, "parameter_uncertainty": False}
        return replace_fields(self._finite_fit, fields)

    def _predict_at_estimates(
        self,
        additive: AdditiveFit,
        design: Design,
        predictors: FloatArray,
        size: FloatArray | None,
        weights: FloatArray | None,
    ) -> Distribution:
        """Return the plug-in distribution of a mixed model: with REML's dispersion, and the variance of new levels."""
        has_reml_dispersion = self.dispersion_estimated and not self.family.has_shape_dispersion
        inputs = self.family, predictors, size, weights, additive.dispersion if has_reml_dispersion else self.dispersion
        if not can_widen(self.family, size, weights) or (groups := compute_group_variance(additive, design)) is None:
            return build_distribution(*inputs, None, None)
        uncertainty = Uncertainty(np.ones(()), groups.variance, np.ones(()), np.full((), np.inf))
        return build_distribution(*inputs, uncertainty, None, groups.variance)

    def _compute_effect_variance(
        self, effects: EffectsFit, design: Design, uncertainty: Uncertainty, n_threads: int | None
    ) -> FloatArray:
        """Return the unscaled variance of each row's predictor. Under a lasso only that of the effects is known."""
        size = len(effects.centers)
        root = np.zeros((size, 0)) if self.information is None else self.information.whitening_matrix.T
        variance = effects.compute_covariance([design], [size], root, len(design), n_threads)[:, 0, 0]
        return variance + effects.compute_separated_variance(design) / np.maximum(uncertainty.variance_scale, 1e-300)

    @property
    def _has_t_predictions(self) -> bool:
        return self.family.is_gaussian and self.family.link == "identity"

    def _add_group_variance(
        self, groups: GroupVariance, uncertainty: Uncertainty, unscaled_variance: FloatArray | None
    ) -> Uncertainty:
        """Return the uncertainty whose `average_variance` is each row's, with that of the effects of new levels."""
        variance = (
            uncertainty.average_variance
            if unscaled_variance is None
            else uncertainty.variance_scale * unscaled_variance
        )
        residual_df = uncertainty.residual_df
        if self._has_t_predictions:
            residual_df = combine_residual_df(residual_df, self.dispersion * uncertainty.inflation + variance, groups)
        return uncertainty._replace(average_variance=variance + groups.variance, residual_df=residual_df)

    def _predict_with_covariance(self, design: Design, predictors: np.ndarray, n_threads: int | None) -> Distribution:
        """Return the predictive distribution of a family with several predictors."""
        information, count = self.information, self.family.n_predictors
        if information is None:
            return self.family.distribution(predictors)
        covariance = compute_predictor_covariance(
            information.centered_covariance,
            [design] * count,
            [information.centre] * count,
            self.fit_intercept,
            n_threads,
        )
        return self.family.build_predictive(predictors, None, 1.0, covariance)

    @property
    def _has_terms(self) -> bool:
        return self.additive is not None

    @property
    def _information(self) -> Information | None:
        return self.information

    def _count_parameters(self) -> FloatArray:
        if self.additive is None:
            return count_parameters(self, None if self.information is None else self.information.whitening_matrix)
        count = self.additive.edf.sum()
        if self.effects is not None and self.family.has_shape_dispersion:
            # This dispersion was estimated with the random effects integrated out.
            count -= sum(term.edf for term in self.additive.terms if term.kind == "random")
        return np.asarray(count)

    def _compute_predictors(
        self, design: Design, offset: DataLike | None, n_threads: int | None, is_limit: bool = True
    ) -> np.ndarray:
        """Unless `is_limit`, separated levels of fixed effects have finite estimates."""
        predictors = compute_linear_predictors(design, self.coef, self.intercept, n_threads)
        if self.effects is not None:
            designs = [design] * self.family.n_predictors
            predictors = self.effects.add_effects(designs, predictors, n_threads, is_limit=is_limit)
        return add_offset(predictors, offset, self.has_offset)

    def _compute_mean_predictors(
        self, design: Design, offset: DataLike | None, n_threads: int | None, is_limit: bool = True
    ) -> np.ndarray:
        predictors = self._compute_predictors(design, offset, n_threads, is_limit)
        if self.additive is not None:
            predictors = average_levels(self.family, self.additive, self.effects, design, predictors, n_threads)
        return clip_to_boundary(self.family, predictors, self.intercept)

    def __repr__(self) -> str:
        return (
            f"GLMFit(family={self.family.name!r}, link={self.family.link!r}, features={self.coef.shape[-1]}, "
            f"loglik={self.loglik:.8g}, n_iter={self.n_iter}, converged={self.converged})"
        )


def as_exposure_or_trials(
    family: Family, exposure: DataLike | None, trials: DataLike | None, rows: int
) -> np.ndarray | None:
    """Return the exposure or the trials, whichever the family takes."""
    if trials is not None and not family.accepts_trials:
        raise ValueError(f"The {family.name} family has no trials. Pass family='binomial', or use sample_weight.")
    if exposure is not None and not family.accepts_exposure:
        raise ValueError(f"The {family.name} family takes no exposure. Pass an offset, or trials for the binomial.")
    label, size = ("exposure", exposure) if trials is None else ("trials", trials)
    return None if size is None else as_row_values(size, label, rows)


class _LinearModel(Protocol):
    @property
    def coef(self) -> np.ndarray: ...
    @property
    def feature_names(self) -> tuple[str, ...] | None: ...


def read_new_rows(fit: _LinearModel, X: DataLike | None, **row_inputs: Any) -> Design:
    """Return the rows to predict for. Without X there are as many as the other inputs have."""
    require_same_index(X=X, **row_inputs)
    if X is None:
        X = np.empty((max((len(values) for values in row_inputs.values() if np.ndim(values)), default=1), 0))
    return as_new_design(X, fit.coef.shape[-1], fit.feature_names)


def read_exposure_or_trials(
    fit: GLMResult, exposure: DataLike | None, trials: DataLike | None, rows: int
) -> np.ndarray | None:
    if fit.has_exposure and exposure is None:
        raise ValueError("The model was fitted with an exposure. Pass exposure=, or exposure=1 for the rate.")
    size = as_exposure_or_trials(fit.family, exposure, trials, rows)
    if size is not None and not (size.min(initial=0) >= 0 and size.max(initial=0) < np.inf):
        label, row = "exposure" if trials is None else "trials", np.flatnonzero(~(size >= 0) | np.isinf(size))[0]
        raise InvalidRowError(f"{label} is {size[row]} in row ", row, ". It must be finite and not negative.")
    return size


def compute_linear_predictors(design: Design, coef: np.ndarray, intercept: Any, n_threads: int | None) -> np.ndarray:
    slopes = coef[None] if coef.ndim == 1 else coef
    intercepts = np.empty(len(slopes))
    intercepts[:] = intercept
    predictors = predict_affine(design, slopes, intercepts, None, n_threads)
    return predictors[:, 0] if coef.ndim == 1 else predictors


def clip_to_boundary(
    family: Family, predictors: np.ndarray, intercept: Any, group_indices: IndexArray | None = None
) -> np.ndarray:
    """Move predictors that only rounding makes invalid onto the boundary of the valid ones."""
    bounds = family.predictor_range
    if bounds is None:
        return predictors
    tolerance = _ROUNDING_ERROR * (1 + np.abs(intercept if group_indices is None else intercept[group_indices]))
    valid = np.clip(predictors, *bounds)
    return np.where(np.abs(valid - predictors) <= tolerance, valid, predictors)
