"""The result of a distributional regression."""

import dataclasses
import functools
import math
from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from probreg._data.design import Design, as_new_design
from probreg._typing import DataLike, FloatArray
from probreg._validation.weight_types import require_observations
from probreg.errors import SingularScatterError
from probreg.families.distributional import Distributional
from probreg.families.links import invert_link
from probreg.families.null_shrinkage import apply_calibration_slope
from probreg.linear.distributional.estimates import DistributionalEstimates, split_coefficients
from probreg.linear.distributional.estimation_error import prepare_uncertainty
from probreg.linear.distributional.prediction import MaximumLikelihoodFit, RowPredictors, UncertaintyFunction
from probreg.linear.separation import move_off_boundary, replace_limits
lazy from probreg.linear.distributional.new_levels import (
    compute_new_level_variances,
    prepare_level_average,
)

type ParameterFeatures = DataLike | Mapping[str, DataLike | None] | None


def find_parameter_key(parameter: str, keys: Container[str]) -> str | None:
    """Return the key that applies to a parameter: for "scale[1]", that name, or else "scale"."""
    key = parameter if parameter in keys else parameter.partition("[")[0]
    return key if key in keys else None


def select_parameter_features(
    X: ParameterFeatures, family: Distributional, constant_names: tuple[str, ...]
) -> list[DataLike | None]:
    """Return each parameter's features. A parameter that a mapping omits has those of the location."""
    names = family.parameter_names
    features = dict(X) if isinstance(X, Mapping) else {names[0]: X}
    others = [key for key in features if key not in names]
    if unknown := [key for key in others if not any(key == name.partition("[")[0] for name in names)]:
        raise ValueError(f"The {family.name} model has no parameter {unknown[0]!r}. It has {', '.join(names)}.")
    if (location := find_parameter_key(names[0], features)) is None:
        raise ValueError(f"X has no features for {names[0]!r}. Pass them, or None for a constant.")
    return [
        None if name in constant_names else features[find_parameter_key(name, features) or location] for name in names
    ]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class DistributionalFit(DistributionalEstimates, MaximumLikelihoodFit[ParameterFeatures]):
    """A family whose parameters are each linear, after their link, in their own features.

    Attributes
    ----------
    family : Distributional
        The fitted family.
    coef, intercept, feature_names : dict
        By parameter, in the family's order.
    loglik : float
        The log-likelihood of the training rows.
    n_iter : int
        The number of iterations.
    converged : bool
        Whether the stopping test was met.
    n_obs : float
        The number of observations that the training rows represent.
    information : Information or None
        About the parameters' intercepts and slopes in turn, with the features less `centre`. None under a lasso.
    centre : ndarray
        The point in feature space on which the fit centered the features.
    separated : ndarray of bool
        The coefficients that are infinite, in the same order.
    penalised : bool
        By `alpha`, or by the prior that keeps a scale from diverging.
    exact : bool
        The locations fit y exactly, so there is no scale and no distribution.
    weight_type : {"frequency", "relative", "precision"}
        The meaning of the sample weights.
    parameter_uncertainty : bool
        Whether `predict_dist` includes the estimation error of the coefficients.
    weight_sum : float or None
        The sum of the weights by which `loglik` multiplies the rows' log-likelihoods.
    ridge : ndarray or None
        The quadratic penalty on each coefficient, in the order of `centre`.
    has_fractional_response : bool
        Whether y held continuous proportions, so that `predict_dist` needs `trials`.
    pooled_predictors : ndarray or None
        A shift of the first predictor, and a constant for each other one, which suit all rows.
    pooling_weight : float
        The weight of `pooled_predictors` in `predict_dist`. It is 0 unless there are few rows for each slope.
    null_model : dict or None
        The prior with which `predict_dist` shrinks an overfitted location toward that of the model without features.
    finite_coef : ndarray or None
        If the fit is separated, the estimates under a weak prior, in the order of `centre`, which `predict_dist` uses.
    has_no_events : bool
        Whether all counts are 0, or all trials successes. Those estimates then have no slopes or effects.
    location_unit : float
        `predict_dist` uses them in the rows where the location differs by more than this, or another predictor by 1.
    boundary_margin : float
        Under a link that can give counts the mean 0, the smallest distance of a mean of `predict_dist` from that.
    label_statistics, label_sample, null_logits, feature_variances : dict, ndarray or None
        If the fit may overfit class labels, what `predict_dist` needs to shrink it toward the model without features.
    has_shared_features : bool
        Whether all classes of such a fit have the same features.
    at_limit : tuple of str
        The parameters that ran to a boundary, and are fixed there. The result is then the limiting fit.
    additive : AdditiveFit or None
        The smooths and random effects, if a design has any.
    effects : EffectsFit or None
        What predictions need from the fixed and random effects that have no columns.
    scale_information_fraction : float
        The fraction of the information about the scale that remains after censoring and truncation.
    pearson : float or None
        Pearson's statistic of a Poisson or binomial fit, if the solver computed it.
    is_incomplete, is_truncated : bool
        Whether some outcomes were censored or truncated, and whether some were truncated.
    observation_checksums : dict or None
        Weighted means of y, its bounds and the exposure, by which a likelihood-ratio test detects different data.
    row_count : float or None
        Under relative weights, the number of positive ones.
    weight_histogram : ndarray of shape (2, nodes), or None
        Under relative weights, representative values of them, and the number of rows at each.
    """

    def __repr__(self) -> str:
        feature_counts = ", ".join(f"{name}: {len(coef)} features" for name, coef in self.coef.items())
        return f"DistributionalFit({self.family.name}, {feature_counts}, loglik={self.loglik:.8g})"

    @functools.cached_property
    def covariance_root(self) -> FloatArray | None:
        """`R` such that `R @ R.T` is the covariance of each parameter's intercept and slopes, in turn."""
        if self.information is None:
            return None
        if not self.penalised and self.additive is None:
            require_observations(self.n_obs, self.information.rank - 1, "standard errors", True)
        contrasts = np.eye(self._coefficient_bounds[-1])
        for first, end in zip(self._coefficient_bounds[:-1], self._coefficient_bounds[1:], strict=True):
            contrasts[first, first + 1 : end] = -self.centre[first + 1 : end]
        return self.information.whiten(contrasts)

    @property
    def std_errors(self) -> dict[str, FloatArray]:
        """Each parameter's standard errors, the intercept's first. NaN if aliased or under a lasso."""
        errors = np.full(self._coefficient_bounds[-1], np.nan)
        if self.information is not None and self.covariance_root is not None:
            errors = np.where(
                self.information.aliased, errors, np.hypot.reduce(self.covariance_root, axis=1, initial=0)
            )
        return dict(
            zip(
                self.coef,
                np.split(np.where(self.separated, math.inf, errors), self._coefficient_bounds[1:-1]),
                strict=True,
            )
        )

    def linear_predictors(self, X: ParameterFeatures, parameters: int | None = None) -> FloatArray:
        """Return the predictors before the inverse links and any offset.

        Parameters
        ----------
        X : array_like of shape (rows, features), or dict of them by parameter
            The features.
        parameters : int, optional
            Compute only this many leading columns. The others hold their intercepts.

        Returns
        -------
        ndarray of shape (rows, parameters)
        """
        return self._evaluate_predictors(X, parameters)[0]

    def _evaluate_predictors(
        self, X: ParameterFeatures, parameters: int | None = None, *, is_limit: bool = True
    ) -> tuple[FloatArray, list[Design | None]]:
        """Return the predictors, and the design of each. A constant has None.

        Unless `is_limit`, separated levels of fixed effects have finite estimates.
        """
        inputs = dict(zip(self.coef, select_parameter_features(X, self.family, ()), strict=True))
        provided: list[Any] = [features for features in inputs.values() if features is not None]
        columns, designs = {}, {}
        grouped_indices = () if self.effects is None else {term.predictor for term in self.effects.terms}
        for index, name in enumerate(list(self.coef)[:parameters]):
            if len(self.coef[name]) or index in grouped_indices:
                designs[name] = as_new_design(inputs[name], len(self.coef[name]), self.feature_names[name])
                columns[name] = designs[name].product(self.coef[name])
                if not np.isfinite(columns[name].sum()):
                    designs[name].require_finite()
        lengths = {len(column) for column in columns.values()} or {np.shape(provided[0])[0] if provided else 1}
        if len(lengths) > 1:
            raise ValueError(f"The features in X have {sorted(lengths)} rows. Pass the same rows for every parameter.")
        result = np.empty((len(self.coef), lengths.pop()))
        for row, name in zip(result, self.coef, strict=True):
            np.add(columns.get(name, 0.0), self.intercept[name], out=row)
        ordered = [designs.get(name) for name in self.coef]
        if self.effects is None:
            return result.T, ordered
        # A location in the units of y has no finite value that represents its limit.
        is_limit &= self.family.link not in ("identity", "sqrt")
        return self.effects.add_effects(ordered, result.T, is_limit=is_limit), ordered

    def _predict_locations(self, X: ParameterFeatures) -> RowPredictors:
        predictors, designs = self._evaluate_predictors(X, self.family.n_mean_predictors)
        return RowPredictors(predictors, self._prepare_level_average(predictors, designs))

    @functools.cached_property
    def _finite_fit(self) -> DistributionalFit:
        assert self.finite_coef is not None
        fields = split_coefficients(self.finite_coef, self.family, self._coefficient_bounds)
        if self.has_no_events:
            # Zeros do not determine the variances of smooths and effects.
            fields |= {"additive": None, "effects": None, "has_no_events": False}
        return dataclasses.replace(self, finite_coef=None, **fields)

    def _evaluate_calibrated_predictors(self, X: ParameterFeatures) -> tuple[FloatArray, list[Design | None]]:
        """Return predictors that are finite if separated and shrunk if they overfit labels, and the design of each."""
        predictors, designs = self._evaluate_predictors(X, is_limit=not self.parameter_uncertainty)
        if self.finite_coef is not None:
            units = np.r_[self.location_unit, np.ones(self.family.n_predictors - 1)]
            finite = self._finite_fit._evaluate_predictors(X, is_limit=False)[0]
            predictors = replace_limits(self.family, predictors, finite, units)
        if self.boundary_margin:
            predictors[:, 0] = move_off_boundary(self.family, predictors[:, 0], self.boundary_margin)
        if self.null_logits is not None:
            predictors = apply_calibration_slope(predictors, self._null_predictors, self._calibration_slope)
        return predictors, designs

    def _evaluate_pooled_predictors(self, X: ParameterFeatures) -> tuple[RowPredictors, list[Design | None]]:
        """Return the predictors of `predict_dist`, in which an overfitted scale is pooled, and the design of each."""
        predictors, designs = self._evaluate_calibrated_predictors(X)
        if self.pooled_predictors is not None and self.pooling_weight:
            predictors[:, 1:] = (1 - self.pooling_weight) * self.family.clip_predictors(predictors)[:, 1:]
            predictors += self.pooling_weight * self.pooled_predictors
        new_variances = None if self.additive is None else compute_new_level_variances(self.additive, designs)
        return RowPredictors(predictors, self._prepare_level_average(predictors, designs), new_variances), designs

    def _prepare_level_average(self, predictors: FloatArray, designs: list[Design | None]) -> FloatArray | None:
        """Shift `predictors` in place, and return their `RowPredictors.group_variances`."""
        if self.additive is None:
            return None
        return prepare_level_average(self.family, self.additive, self.effects, designs, predictors)

    def _predict_with_uncertainty(self, X: ParameterFeatures) -> tuple[RowPredictors, UncertaintyFunction]:
        if self.exact:
            raise SingularScatterError(
                "The model fits y exactly, so it has no distribution. Add rows or drop features."
            )
        if self.has_no_events:
            return self._finite_fit._predict_with_uncertainty(X)
        predictors, designs = self._evaluate_pooled_predictors(X)
        return predictors, prepare_uncertainty(self, designs, predictors.values[:, 0])

    def predict_parameters(self, X: ParameterFeatures) -> dict[str, FloatArray]:
        """Return each parameter for each row of X, without offset and at an exposure of 1.

        Parameters
        ----------
        X : array_like of shape (rows, features), or dict of them by parameter
            The features.

        Returns
        -------
        dict of str to ndarray of shape (rows,)
        """
        columns = zip(
            self.coef,
            self.family.parameter_links,
            self.family.clip_predictors(self.linear_predictors(X)).T,
            strict=True,
        )
        return {name: invert_link(link, predictor) for name, link, predictor in columns}
