"""Convert the solver's effects to results: their normalization, variances, degrees of freedom and tests."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from probreg._typing import BoolArray, FloatArray
from probreg.linear.effects.elimination import SparseFactor
from probreg.linear.effects.loss import ReducedModel
from probreg.linear.effects.result import EffectsFit
from probreg.linear.effects.rows import ModelLayout
from probreg.linear.effects.terms import EffectTerm
from probreg.linear.effects.variances import MIN_EDF, Covariance
from probreg.linear.mixed.result import TermFit
from probreg.linear.mixed.summary import compute_p_value, match_moments
from probreg.linear.mixed.working_model import Evaluation


class Normalization(NamedTuple):
    intercept_shifts: FloatArray  # for each predictor
    centers: FloatArray  # in the solver's coordinates
    new_level_effects: FloatArray


def center_fixed_effects(
    layout: ModelLayout, effects: FloatArray, sensitivities: FloatArray, information: FloatArray
) -> Normalization:
    """Move each fixed effect's mean, weighted by `information`, to the intercept, or else to the first fixed effect.

    The arrays are changed in place. A level without information gets the unweighted mean of the others.
    """
    shifts, centers, new_level_effects = (
        np.zeros(len(layout.spans)),
        np.zeros(len(layout.shift)),
        np.zeros(len(layout.terms)),
    )
    for index, term in reversed(list(enumerate(layout.terms))):
        if term.is_random:
            continue
        weights, span = information[term.span] / information[term.span].sum(), layout.spans[term.predictor]
        mean, mean_sensitivities = weights @ effects[term.span], weights @ sensitivities[term.span, span]
        effects[term.span] -= mean
        sensitivities[term.span, span] -= mean_sensitivities
        shifts[term.predictor] += mean
        centers[span] += mean_sensitivities
        is_first = all(other.is_random or other.predictor != term.predictor for other in layout.terms[:index])
        if is_first and not layout.has_intercept:
            effects[term.span] += shifts[term.predictor]
            shifts[term.predictor] = 0
        new_level_effects[index] = effects[term.span][weights > 0].mean()
        effects[term.span][weights == 0] = new_level_effects[index]
    return Normalization(shifts, centers, new_level_effects)


def summarize_fixed_term(term: EffectTerm, fit: EffectsFit, edf: float) -> TermFit:
    is_estimated: BoolArray = fit.is_estimated[term.span]
    values = np.where(is_estimated, fit.effects[term.span], np.nan)
    if fit.limits is not None:
        limits = fit.limits[term.span]
        values = np.where(limits == 0, values, np.copysign(np.inf, limits))
    return TermFit(
        name=term.name,
        kind="fixed",
        predictor=term.predictor,
        start=0,
        stop=0,
        edf=edf,
        smoothing_parameters=np.zeros(0),
        covariance=np.full((1, 1), fit.effects[term.span].var()),
        statistic=math.nan,
        test_df=edf,
        p_value=math.nan,
        level_effects=values[:, None],
    )


def _find_directions(index: int, evaluation: Evaluation) -> tuple[Covariance, FloatArray, FloatArray]:
    """Return a term's covariance, its spherical directions of positive variance, and each level's posterior one."""
    model = evaluation.reduced
    assert isinstance(model, ReducedModel)
    posterior = model.compute_level_covariances(index, evaluation.covariance)
    edf, directions = np.linalg.eigh(model.compute_edf_matrix(index, evaluation.covariance))
    return model.reduction.covariances[index], directions[:, edf > MIN_EDF], posterior


def summarize_random_term(index: int, fit: EffectsFit, evaluation: Evaluation, residual_df: float) -> TermFit:
    """Return the term's result. A direction without degrees of freedom gets the variance 0, in `fit.effects` too."""
    term, dispersion, model = fit.terms[index], evaluation.dispersion, evaluation.reduced
    assert isinstance(model, ReducedModel)
    assert isinstance(model.reduction.factor, SparseFactor)
    covariance, directions, posterior = _find_directions(index, evaluation)
    spherical = covariance.whiten(term.select(fit.effects)) @ directions
    if directions.shape[1] < term.width:
        term.select(fit.effects)[:] = spherical @ (covariance.loading @ directions).T
    loading, posterior = term.unit_matrix @ covariance.loading @ directions, _transform_blocks(directions.T, posterior)
    edf_matrices = np.eye(directions.shape[1]) - posterior
    edf = float(edf_matrices.sum(axis=0).trace())
    # What the coefficients' errors, in whitened coordinates, add to the errors of the effects.
    loadings = np.einsum("ab,lap->lbp", directions, term.select(model.reduction.sensitivities), optimize=True)
    loadings = np.tensordot(loadings, evaluation.covariance_root, (2, 1))
    # The blocks of the levels omit the products between levels, which arise from the coefficients.
    square_sum = float(np.square(edf_matrices).sum()) * (1 + np.square(loadings).sum() / max(edf, MIN_EDF))
    blocks = _transform_blocks(directions.T, model.reduction.factor.select_inverse_blocks(index))
    statistic = _compute_wald_statistic(spherical, blocks, loadings) / dispersion
    statistic, test_df = match_moments(statistic, edf, square_sum)
    return TermFit(
        name=term.name,
        kind="random",
        predictor=term.predictor,
        start=0,
        stop=0,
        edf=edf,
        smoothing_parameters=np.zeros(0),
        covariance=dispersion * loading @ loading.T,
        statistic=statistic,
        test_df=test_df,
        p_value=compute_p_value(statistic, test_df, residual_df),
        level_effects=spherical @ loading.T,
        level_covariances=dispersion * _transform_blocks(loading, posterior),
    )


def _transform_blocks(matrix: FloatArray, blocks: FloatArray) -> FloatArray:
    """Return `matrix @ blocks @ matrix.T` by one product, which is faster than a million small ones."""
    products = blocks.reshape(len(blocks), matrix.shape[1] ** 2) @ np.kron(matrix, matrix).T
    return products.reshape(len(blocks), len(matrix), len(matrix))


def _compute_wald_statistic(effects: FloatArray, blocks: FloatArray, loadings: FloatArray) -> float:
    """Return the squared Mahalanobis norm of effects whose covariance is block diagonal plus `loadings @ loadings.T`.

    `blocks` omits the covariances between levels that other crossed terms cause, which makes the test conservative.
    """
    columns = np.concatenate([effects[:, :, None], loadings], axis=2)
    if effects.shape[1] <= 1:
        solved = columns / blocks.diagonal(axis1=1, axis2=2)[:, :, None]
    else:
        solved = np.linalg.solve(blocks, columns)
    gram = np.tensordot(columns, solved, ((0, 1), (0, 1)))
    return float(gram[0, 0] - gram[0, 1:] @ np.linalg.solve(np.eye(len(gram) - 1) + gram[1:, 1:], gram[1:, 0]))


def add_term_edf(edf: FloatArray, terms: Sequence[TermFit]) -> FloatArray:
    """Return each predictor's degrees of freedom with those of its eliminated terms."""
    return edf + np.bincount([term.predictor for term in terms], [term.edf for term in terms], len(edf))
