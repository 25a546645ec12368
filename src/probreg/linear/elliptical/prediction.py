"""Build the predictive distribution of a normal or Student t fit."""

import math
from typing import Protocol

import numpy as np

from probreg._data.precision_weights import read_precision_weights
from probreg._linalg.eigenvalue_shrinkage import LinearShrinkage, correct_minimum_variance, shrink_scatter
from probreg._linalg.scatter import FullScatter, Scatter
from probreg._typing import DataLike, FloatArray
from probreg._validation import Names, require_same_index
from probreg._validation.weight_types import ResolvedWeightType
from probreg.linear.elliptical.uncertainty import (
    Correction,
    SampleSize,
    Values,
    compute_correction,
    compute_held_out_correction,
    compute_missing_data_effects,
)
lazy from probreg import distributions
lazy from probreg.distributions.base import Distribution


class FitDescription(Protocol):
    """The fields of `EllipticalFit` that its predictive distribution depends on, other than the scatter and df."""

    @property
    def centre(self) -> FloatArray: ...
    @property
    def level(self) -> FloatArray: ...
    @property
    def n_obs(self) -> float: ...
    @property
    def row_count(self) -> float | None: ...
    @property
    def weight_histogram(self) -> FloatArray | None: ...
    @property
    def weight_sum(self) -> float: ...
    @property
    def weight_type(self) -> ResolvedWeightType: ...
    @property
    def alpha(self) -> float: ...
    @property
    def shrinkage(self) -> float: ...
    @property
    def shrinkage_estimated(self) -> bool: ...
    @property
    def target_variances(self) -> FloatArray | None: ...
    @property
    def minimum_variance(self) -> float | None: ...


def _count_observations(
    fit: FitDescription, scatter: Scatter, observed_fractions: FloatArray | None
) -> tuple[SampleSize, float]:
    """Return the observations of the most complete output, and their fraction of all."""
    # A shrunk joint fit is a ridge regression on the columns that `scatter` is conditioned on.
    input_count = len(fit.level) - scatter.size if fit.shrinkage else 0
    size = SampleSize(fit.n_obs, fit.row_count, fit.weight_histogram, len(fit.centre) if fit.alpha else input_count)
    if observed_fractions is None:
        return size, 1.0
    return size.scale_by(fraction := observed_fractions.max()), fraction


def compute_fit_correction(
    fit: FitDescription, scatter: Scatter, coef_count: Values, observed_fractions: FloatArray | None, df: Values
) -> Correction:
    """Return the correction for a regression with the residual `scatter` and `df`, on the observations of `fit`."""
    size, fraction = _count_observations(fit, scatter, observed_fractions)
    if fit.shrinkage_estimated:
        correction = compute_held_out_correction(size, coef_count, df)
    else:
        factor_count = None if isinstance(scatter, FullScatter) else scatter.n_factors
        correction = compute_correction(size, coef_count, df, scatter.size, factor_count)
    if np.isnan(correction.variance_factor).any():
        has_fractional_frequencies = fit.weight_type == "frequency" and (fit.n_obs < 2 or fit.n_obs % 1)
        hint = (
            'If the weights are probabilities, pass weight_type="relative"'
            if has_fractional_frequencies
            else "Add rows or increase alpha"
        )
        raise ValueError(
            f"predict_dist needs more observations than coefficients, but the fit has n_obs={fit.n_obs:.4g} for "
            f"{np.max(coef_count):.4g} coefficients. {hint}, or fit with parameter_uncertainty=False."
        )
    mean_weight = fit.weight_sum / fit.n_obs if fit.weight_type == "precision" else 1.0
    return correction._replace(leverage_factor=correction.leverage_factor / (mean_weight * fraction))


def build_predictive_scatter(
    fit: FitDescription, scatter: Scatter, coef_count: float, observed_fractions: FloatArray | None
) -> Scatter:
    """Return the scatter that `Correction` scales. `scatter` is that of the fit's first outputs, given any others."""
    if scatter.size == 1:
        return scatter
    minimum_variance = fit.minimum_variance if scatter.size == len(fit.level) else None
    if not fit.shrinkage_estimated:
        scatter = _shrink_fitted_scatter(fit, scatter, coef_count, observed_fractions, minimum_variance)
        if isinstance(scatter, FullScatter):
            return scatter  # its shrinkage includes the correction
    return scatter if minimum_variance is None else correct_minimum_variance(scatter, minimum_variance)


def _shrink_fitted_scatter(
    fit: FitDescription,
    scatter: Scatter,
    coef_count: float,
    observed_fractions: FloatArray | None,
    minimum_variance: float | None,
) -> Scatter:
    size, fraction = _count_observations(fit, scatter, observed_fractions)
    if observed_fractions is None:
        inflation, sample_df, output_dfs = None, float(size.compute_sample_df(coef_count, scatter.size)), None
    else:
        inflation, sample_df, output_dfs = compute_missing_data_effects(size, coef_count, observed_fractions / fraction)
    added = fit.target_variances
    shrinkage = None if added is None else LinearShrinkage(fit.shrinkage, added[: scatter.size], minimum_variance)
    return shrink_scatter(scatter, sample_df, inflation, shrinkage, output_dfs)


def read_row_precisions(
    sample_weight: DataLike | None, weight_type: str, X: object, row_count: int
) -> FloatArray | float:
    """Return the precision weights of the rows to predict, which are 1 by default."""
    weights = read_precision_weights(sample_weight, weight_type, row_count)
    if weights is None:
        return 1.0
    require_same_index(X=X, sample_weight=sample_weight)
    return weights


def build_distribution(
    loc: FloatArray, df: Values, scatter: Scatter, factors: Values, names: Names, is_normal: bool
) -> Distribution:
    """Return the distributions whose scatter is `scatter` times each row's factor. A 1-D `loc` has one output."""
    if loc.ndim == 1:
        return build_univariate(loc, df, np.sqrt(factors) * np.sqrt(scatter.diagonal()[..., 0]), None, is_normal)
    scale = {} if isinstance(factors, float) and factors == 1 else {"scale": np.sqrt(factors)[..., None]}
    if is_normal:
        return distributions.MultivariateNormal.from_fit(loc, scatter, names, df=math.inf, **scale)
    return distributions.MultivariateStudentT.from_fit(loc, scatter, names, df=df, **scale)


def build_univariate(loc: FloatArray, df: Values, scale: Values, names: Names, is_normal: bool) -> Distribution:
    """Return a distribution for each element of `loc`."""
    if is_normal:
        return distributions.Normal.unchecked(loc=loc, scale=scale, names=names)
    return distributions.StudentT.unchecked(df=df, loc=loc, scale=scale, names=names)
