"""Predictions that are averaged over random effects: the posterior of a known level, or the prior of a new one."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from scipy import special

from probreg._data.design import Design
from probreg._data.term_blocks import GroupedTerm, RandomEffect
from probreg._typing import FloatArray
from probreg.families.base import Family
from probreg.families.links import invert_link
from probreg.families.predictive import MIN_PREDICTIVE_DF
from probreg.linear.mixed.result import AdditiveFit

# Most known levels have a small variance, for which fewer quadrature nodes suffice.
_NODE_COUNT, _SMALL_NODE_COUNT, _MAX_SMALL_VARIANCE = 48, 12, 0.5
_MIN_NODE_PAIRS = 32  # of a multinomial, whose probabilities are then within 3% at variances up to 2
_TINY = 1e-300
_CHOLESKY_JITTER = 1e-9  # a predictor without a random effect has the variance 0


class EffectPosterior(Protocol):
    """The posterior of known levels, which `EffectsFit` implements."""

    def list_averaged_predictors(self) -> list[int]: ...

    def compute_posterior_moments(
        self, designs: Sequence[Design | None], row_count: int, n_threads: int | None = None
    ) -> tuple[FloatArray, FloatArray]: ...


class GroupVariance(NamedTuple):
    """The variance that new levels add to each row's predictor."""

    variance: FloatArray
    error: FloatArray  # `variance` over the square root of its degrees of freedom

    def add(self, other: GroupVariance) -> GroupVariance:
        return GroupVariance(self.variance + other.variance, np.hypot(self.error, other.error))

    def inflate(self) -> GroupVariance:
        """Return about the variance of a t distribution, for a family that has no degrees of freedom to lower."""
        inverse_df = np.square(self.error / self.variance.clip(min=_TINY))
        return self._replace(variance=self.variance * (1 + 2 * inverse_df.clip(max=1)))


def compute_group_variance(fit: AdditiveFit | None, design: Design, predictor: int = 0) -> GroupVariance | None:
    """Return None if the grouped terms of `design` have no new level."""
    if fit is None:
        return None
    terms, result = {term.name: term for term in fit.terms if term.predictor == predictor}, None
    for block in design.blocks:
        if isinstance(block, GroupedTerm) and (is_new := block.codes == len(block.levels)).any():
            term = terms[block.name]
            assert term.covariance is not None
            covariates = block.build_covariates() if isinstance(block, RandomEffect) else np.ones((len(is_new), 1))
            variance = np.vecdot(covariates @ term.covariance, covariates).clip(min=0) * is_new
            # The information about the variance is that of `edf**2 / test_df` levels whose effects are known.
            groups = GroupVariance(
                variance, variance * math.sqrt(term.test_df * len(term.covariance)) / max(term.edf, 1)
            )
            result = groups if result is None else result.add(groups)
    return result


def shift_known_levels(
    effects: EffectPosterior | None,
    designs: Sequence[Design | None],
    predictors: FloatArray,
    is_nonlinear: Sequence[bool],
    n_threads: int | None = None,
) -> FloatArray | None:
    """Move `predictors` in place from the modes of known levels to their posterior means.

    Only predictors that have a random effect and are flagged in `is_nonlinear` change. Return their posterior
    covariances as rows x predictors x predictors, or None if there is no such predictor.
    """
    if effects is None or not len(predictors):
        return None
    if not (indices := [index for index in effects.list_averaged_predictors() if is_nonlinear[index]]):
        return None
    shifts, covariances = effects.compute_posterior_moments(designs, len(predictors), n_threads)
    predictors[:, indices] += shifts[:, indices]
    is_averaged = np.isin(np.arange(predictors.shape[1]), indices)
    covariances *= np.outer(is_averaged, is_averaged)
    return covariances


def add_group_variance(link: str, predictors: FloatArray, variance: FloatArray) -> FloatArray:
    """Return the predictors of the mean over a normal effect with this variance, which has their shape."""
    match link:
        case "log":
            return predictors + variance / 2
        case "sqrt":
            return np.where(variance > 0, np.sqrt(np.square(predictors) + variance), predictors)
        case "probit":
            return predictors / np.sqrt(1 + variance)
        case "logit" | "cloglog":
            result, is_large = predictors.copy(), variance > _MAX_SMALL_VARIANCE
            for rows, node_count in (is_large, _NODE_COUNT), ((variance > 0) & ~is_large, _SMALL_NODE_COUNT):
                if rows.any():
                    result[rows] = _integrate_probability(link, predictors[rows], np.sqrt(variance[rows]), node_count)
            return result
    return predictors


def average_levels(
    family: Family,
    fit: AdditiveFit,
    effects: EffectPosterior | None,
    design: Design,
    predictors: FloatArray,
    n_threads: int | None,
) -> FloatArray:
    """Overwrite and return the predictors of a GLM, with those of the mean over each row's random effects."""
    columns = np.atleast_2d(predictors.T)
    is_nonlinear = [family.is_categorical or family.link != "identity"] * len(columns)
    covariances = shift_known_levels(effects, [design] * len(columns), columns.T, is_nonlinear, n_threads)
    for index in range(len(columns)):
        if (groups := compute_group_variance(fit, design, index)) is not None:
            covariances = np.zeros((*columns.T.shape, len(columns))) if covariances is None else covariances
            covariances[:, index, index] += groups.variance
    if covariances is None:
        return predictors
    if family.is_categorical and family.n_predictors > 1:
        rows = covariances.any(axis=(1, 2))
        predictors[rows] = _integrate_softmax(family, predictors[rows], covariances[rows])
    else:
        columns[:] = add_group_variance(family.link, columns, covariances.diagonal(axis1=1, axis2=2).T.clip(min=0))
    return predictors


def _integrate_softmax(family: Family, predictors: FloatArray, covariances: FloatArray) -> FloatArray:
    """Return the predictors of a multinomial's mean probabilities over normal effects with these covariances."""
    count = family.n_predictors
    pair_count = _MIN_NODE_PAIRS + count
    # A Kronecker sequence with its reflection, whitened so that all moments up to the third are exact.
    fractions = np.arange(pair_count)[:, None] * 2 ** (np.arange(1, count + 1) / (count + 1)) % 1
    left, _, right = np.linalg.svd(special.ndtri((fractions * pair_count + 0.5) / (pair_count + 1)), False)
    nodes = left @ right * math.sqrt(pair_count)
    jitter = _CHOLESKY_JITTER * (1 + np.linalg.trace(covariances))
    roots = np.linalg.cholesky(covariances + jitter[:, None, None] * np.eye(count))
    logs = np.log(_TINY + sum(family.mean(predictors + np.tensordot(roots, node, 1)) for node in np.r_[nodes, -nodes]))
    # Unless every class has a predictor, the last one is the reference.
    return logs[:, :count] - logs[:, -1:]


def _integrate_probability(link: str, predictors: FloatArray, deviations: FloatArray, node_count: int) -> FloatArray:
    nodes, weights = np.polynomial.hermite_e.hermegauss(node_count)
    success, failure = np.full((2, len(predictors)), _TINY)
    for node, weight in zip(nodes, weights / weights.sum(), strict=True):
        shifted = predictors + node * deviations
        success += weight * invert_link(link, shifted)
        failure += weight * (invert_link(link, -shifted) if link == "logit" else np.exp(-invert_link("log", shifted)))
    return np.log(success / failure if link == "logit" else np.log1p(success / failure))


def combine_residual_df(
    residual_df: FloatArray | float, residual_variance: FloatArray | float, groups: GroupVariance
) -> FloatArray:
    """Return Satterthwaite's degrees of freedom for the sum of the residual and group variances."""
    total = residual_variance + groups.variance
    with np.errstate(divide="ignore", invalid="ignore"):
        combined = 1 / (np.square(residual_variance / total) / residual_df + np.square(groups.error / total))
    return np.where(groups.variance > 0, np.fmax(combined, MIN_PREDICTIVE_DF), residual_df)
