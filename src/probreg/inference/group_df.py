"""Satterthwaite's degrees of freedom for the coefficients of a model with random effects."""

from typing import NamedTuple

import numpy as np

from probreg._typing import FloatArray, IndexArray
from probreg.inference.models import Model
from probreg.linear.distributional.result import DistributionalFit
from probreg.linear.glm.result import GLMFit
from probreg.linear.mixed.result import AdditiveFit, TermFit

# A direction with a smaller fraction of a term's largest variance has the variance 0.
_MIN_VARIANCE_RATIO = 1e-10


class _VariancePart(NamedTuple):
    """What one random term contributes to the unscaled variance of each coefficient."""

    variance: FloatArray
    error: FloatArray  # `variance` over the square root of its degrees of freedom


def compute_group_df(model: Model, root: FloatArray, residual_df: float) -> FloatArray | None:
    """Return each coefficient's degrees of freedom, or None if the model has no random effect.

    `root` is `model.compute_model_root()`. A coefficient's variance is a sum of parts, one for each random term and one
    for the residuals. The part of a term is estimated from its levels, so a column that varies only between them has
    about as many degrees of freedom as there are levels.
    """
    fit = model.fit
    if not isinstance(fit, GLMFit | DistributionalFit) or (additive := fit.additive) is None:
        return None
    if not (terms := [term for term in additive.terms if term.kind == "random" and term.edf > 0 and term.test_df > 0]):
        return None
    variances = np.square(root).sum(axis=1).clip(min=np.finfo(float).tiny)
    inverse_df, group_fraction = np.zeros((2, len(root)))
    for term in terms:
        if term.start < term.stop:
            part = _measure_column_effects(additive, term, _find_slope_starts(fit), root)
        else:
            part = _measure_eliminated_effects(fit, term, float(model.compute_scatter().diagonal()[0]), root)
        inverse_df += np.square(part.error / variances)
        group_fraction += part.variance / variances
    with np.errstate(divide="ignore"):
        df = 1 / (inverse_df + np.square(1 - group_fraction) / residual_df)
    return np.minimum(np.maximum(df, 1), residual_df)


def _find_slope_starts(fit: GLMFit | DistributionalFit) -> IndexArray:
    """Return the index of each predictor's first slope among the parameters."""
    if isinstance(fit, DistributionalFit):
        return fit._coefficient_bounds + 1
    return np.arange(fit.family.n_predictors) * (fit.coef.shape[-1] + fit.fit_intercept) + fit.fit_intercept


def _count_known_levels(term: TermFit) -> float:
    """Return the number of exactly known effects that would give as much information about the term's variance."""
    return term.edf**2 / term.test_df


def _measure_column_effects(
    additive: AdditiveFit, term: TermFit, slope_starts: IndexArray, root: FloatArray
) -> _VariancePart:
    span = slice(slope_starts[term.predictor] + term.start, slope_starts[term.predictor] + term.stop)
    variance = np.square(root @ root[span].T) @ additive.prior_precision[span]
    return _VariancePart(variance, variance / np.sqrt(_count_known_levels(term)))


def _measure_eliminated_effects(
    fit: GLMFit | DistributionalFit, term: TermFit, dispersion: float, root: FloatArray
) -> _VariancePart:
    assert fit.effects is not None
    assert fit.information is not None
    effects = next(item for item in fit.effects.terms if (item.name, item.predictor) == (term.name, term.predictor))
    to_standard = np.linalg.inv(effects.unit_matrix)
    values, vectors = np.linalg.eigh(to_standard @ np.asarray(term.covariance) @ to_standard.T)
    is_positive = values > _MIN_VARIANCE_RATIO * values[-1]
    to_spherical = (vectors[:, is_positive] / np.sqrt(values[is_positive])).T
    # The fraction of each direction's variance that a level's rows determine.
    posterior = to_standard @ np.mean(np.asarray(term.level_covariances), axis=0) @ to_standard.T
    reliabilities, directions = np.linalg.eigh(np.eye(len(to_spherical)) - to_spherical @ posterior @ to_spherical.T)
    reliabilities, to_spherical = reliabilities.clip(min=_MIN_VARIANCE_RATIO), directions.T @ to_spherical

    # The information that the prior gives the whitened coefficients, for each pair of directions.
    sensitivities, whitening = effects.select(fit.effects.sensitivities), fit.information.whitening_matrix
    flat = sensitivities.reshape(effects.level_count, -1)
    products = (flat.T @ flat).reshape(sensitivities.shape[1:] * 2).transpose(0, 2, 1, 3)
    information = np.einsum("ai,bj,ijkl->abkl", to_spherical, to_spherical, products, optimize=True)
    information = dispersion * whitening @ information @ whitening.T
    parts = np.vecdot(root @ information, root)

    weights = np.sum(np.square(reliabilities)) / _count_known_levels(term) / np.outer(reliabilities, reliabilities)
    return _VariancePart(np.trace(parts), np.sqrt(np.tensordot(weights, np.square(parts))))
