"""The covariances of random effects, and their update by average-information REML (Gilmour et al. 1995).

A term's parameters are the matrix logarithm of its covariance, relative to the dispersion. A step is found in local
coordinates E, in which the new covariance is `L (I + E) L'`. The criterion includes a weak logarithmic barrier, so a
variance whose estimate is 0, or a correlation whose estimate is 1, converges to a point next to that boundary.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.linalg import lapack

from probreg._typing import FloatArray
from probreg.linear.effects.terms import EffectTerm
from probreg.linear.mixed.interfaces import VarianceUpdate

# The weight of the barrier, in units of log-likelihood.
BARRIER = 1e-6
# A direction with fewer degrees of freedom is on the boundary.
MIN_EDF = 1e-4
_BARRIER_RATIO, _MAX_STAGE_STEPS, _BOUNDARY_FRACTION = 0.1, 50, 0.9
# Limits on the factor by which one step changes a variance. The first applies while the step gains much.
_MIN_EARLY_RATIO, _EARLY_GAIN, _MAX_RATIO = 0.01, 1.0, 1e12
_MIN_GAIN = 1e-12


class Covariance(NamedTuple):
    """The eigendecomposition of a term's relative covariance. That of a fixed effect is 1."""

    log_values: FloatArray
    vectors: FloatArray

    @property
    def loading(self) -> FloatArray:
        return self.vectors * np.exp(self.log_values / 2)

    def whiten(self, effects: FloatArray) -> FloatArray:
        """Return the spherical effects of levels x effects."""
        return effects @ (self.vectors * np.exp(-self.log_values / 2))


def _compute_eigenpairs(matrix: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return what `np.linalg.eigh` does, whose overhead would dominate a small fit."""
    values, vectors, status = lapack.dsyev(matrix, lower=1)
    _check_status(status)
    return values, vectors


def _check_status(status: int) -> None:
    if status:
        raise np.linalg.LinAlgError(f"LAPACK returned the status {status} for a covariance of random effects.")


def unpack_covariances(terms: Sequence[EffectTerm], parameters: FloatArray) -> list[Covariance]:
    ends = itertools.accumulate(term.width**2 * term.is_random for term in terms)
    return [
        Covariance(*_compute_eigenpairs(parameters[end - term.width**2 : end].reshape(term.width, term.width)))
        if term.is_random
        else Covariance(np.zeros(1), np.ones((1, 1)))
        for term, end in zip(terms, ends, strict=True)
    ]


@functools.cache
def build_symmetric_basis(width: int) -> FloatArray:
    """Return an orthonormal basis of the symmetric matrices, as count x width x width."""
    rows, columns = np.tril_indices(width)
    basis, indices = np.zeros((len(rows), width, width)), np.arange(len(rows))
    basis[indices, rows, columns] = basis[indices, columns, rows] = np.where(rows == columns, 1, math.sqrt(0.5))
    return basis


@functools.cache
def _build_identity(width: int) -> FloatArray:
    """Return a shared, read-only identity matrix."""
    return np.broadcast_to(np.eye(width), (width, width))


class TermMoments(NamedTuple):
    """Sums over the levels of one random term, as effects x effects in spherical coordinates."""

    covariance: Covariance
    squares: FloatArray  # of the effects, over the dispersion
    edf: FloatArray  # of the identity minus the posterior covariance
    log_variance_range: tuple[float, float]  # outside of which the quadratic model of the loss is not trusted


def compute_variance_update(
    moments: Sequence[TermMoments], information: FloatArray, tolerance: float
) -> VarianceUpdate:
    """Return the update. `information` is the average information in each term's `build_symmetric_basis`.

    The step is 0 if it would change no variance by more than the fraction `tolerance`.
    """
    bases = [build_symmetric_basis(len(term.edf)) for term in moments]
    scores = [(term.squares - term.edf) / 2 for term in moments]
    # Far from the optimum this gives Fisher's information, with which a balanced design needs a single step.
    ratios = [
        max(term.edf.trace(), 0) / max(term.squares.trace(), 1e-12 * term.edf.trace(), 1e-300) for term in moments
    ]
    scale = np.repeat(np.sqrt(ratios), list(map(len, bases)))
    score = np.concatenate(
        [basis.reshape(len(basis), -1) @ matrix.ravel() for basis, matrix in zip(bases, scores, strict=True)]
    )
    model = _BarrierModel(bases, score, information * scale * scale[:, None])
    step = model.maximize()
    decompositions = model.decompose_ratios(step)
    gain = model.compute_gain(step, decompositions)
    gradient = -np.concatenate(
        [
            _convert_score(term.covariance, matrix + BARRIER * _build_identity(len(matrix)))
            for term, matrix in zip(moments, scores, strict=True)
        ]
    )
    if np.abs(step).max() < tolerance or gain < _MIN_GAIN:
        return VarianceUpdate(gradient, np.zeros(len(gradient)))
    min_ratio, pairs = _MIN_EARLY_RATIO if gain > _EARLY_GAIN else 1e-300, zip(moments, decompositions, strict=True)
    return VarianceUpdate(gradient, np.concatenate([_convert_step(term, *ratios, min_ratio) for term, ratios in pairs]))


def _convert_score(covariance: Covariance, score: FloatArray) -> FloatArray:
    """Return the derivative in the matrix logarithm, from that in E."""
    halves = (covariance.log_values[:, None] - covariance.log_values) / 2
    factors = np.divide(np.sinh(halves), halves, out=np.ones_like(halves), where=halves != 0)
    return (covariance.vectors @ (score * factors) @ covariance.vectors.T).ravel()


def _convert_step(term: TermMoments, ratios: FloatArray, axes: FloatArray, min_ratio: float) -> FloatArray:
    """Return the change of the matrix logarithm, from the eigendecomposition of I + E."""
    covariance = term.covariance
    loading = covariance.loading @ (axes * np.sqrt(ratios.clip(min_ratio, _MAX_RATIO)))
    vectors, roots, _, status = lapack.dgesvd(loading)
    _check_status(status)
    current = (covariance.vectors * covariance.log_values) @ covariance.vectors.T
    log_values = np.clip(2 * np.log(roots.clip(min=1e-100)), *term.log_variance_range)
    return ((vectors * log_values) @ vectors.T - current).ravel()


class _BarrierModel:
    """The quadratic model of the restricted log-likelihood in all terms' E, plus a weight times log det(I + E)."""

    def __init__(self, bases: Sequence[FloatArray], score: FloatArray, information: FloatArray) -> None:
        self.bases, self.score = bases, score
        scale = np.sqrt(information.diagonal().clip(min=1e-300))
        values, vectors = _compute_eigenpairs(information / scale / scale[:, None])
        root = scale[:, None] * vectors * np.sqrt(values.clip(0, len(values)))
        self.information = root @ root.T
        ends = itertools.accumulate(map(len, bases))
        self.spans = [slice(end - len(basis), end) for basis, end in zip(bases, ends, strict=True)]

    def decompose_ratios(self, step: FloatArray) -> list[tuple[FloatArray, FloatArray]]:
        """Return the eigendecomposition of each term's I + E."""
        pairs = zip(self.bases, self.spans, strict=True)
        return [_compute_eigenpairs(_build_identity(basis.shape[1]) + basis.T @ step[span]) for basis, span in pairs]

    def compute_gain(self, step: FloatArray, decompositions: list[tuple[FloatArray, FloatArray]]) -> float:
        values = np.concatenate([ratios for ratios, _ in decompositions])
        log_determinant = np.log(np.abs(values).clip(min=1e-300)).sum()
        return float(step @ (self.score - self.information @ step / 2) + BARRIER * log_determinant)

    def maximize(self) -> FloatArray:
        """Follow the central path, unless a single Newton step stays far from the boundary."""
        step = np.zeros(len(self.score))
        decompositions = self.decompose_ratios(step)
        direction, min_change, _ = self._compute_direction(step, decompositions, BARRIER)
        if min_change > -_BOUNDARY_FRACTION and (
            np.abs(direction).max() < 0.5 or _compute_eigenpairs(self.information)[0][0] > 1e3 * BARRIER
        ):
            return direction
        weight = max(np.abs(self.score).max(), BARRIER)
        while True:
            for _ in range(_MAX_STAGE_STEPS):
                direction, min_change, decrement = self._compute_direction(step, decompositions, weight)
                step = step + direction * (_BOUNDARY_FRACTION / max(-min_change, _BOUNDARY_FRACTION))
                decompositions = self.decompose_ratios(step)
                if decrement < 0.25 * weight:
                    break
            # A step that gains much is limited to _MIN_EARLY_RATIO, so its end of the path does not matter.
            if weight == BARRIER or self.compute_gain(step, decompositions) > max(
                _EARLY_GAIN, weight / _MIN_EARLY_RATIO
            ):
                return step
            weight = max(weight * _BARRIER_RATIO, BARRIER)

    def _compute_direction(
        self, step: FloatArray, decompositions: list[tuple[FloatArray, FloatArray]], weight: float
    ) -> tuple[FloatArray, float, float]:
        """Return Newton's direction, the smallest relative change of a variance along it, and the decrement."""
        gradient, hessian, whitened_bases = self.score - self.information @ step, self.information.copy(), []
        for basis, span, (values, vectors) in zip(self.bases, self.spans, decompositions, strict=True):
            whitener = vectors / np.sqrt(np.maximum(values, 1e-16 * values[-1]))
            whitened_bases.append(whitened := whitener.T @ basis @ whitener)
            gradient[span] += weight * whitened.trace(axis1=1, axis2=2)
            flattened = whitened.reshape(len(basis), -1)
            hessian[span, span] += weight * (flattened @ flattened.T)
        scale = 1 / np.sqrt(hessian.diagonal())
        scaled_hessian = hessian * scale * scale[:, None] + 1e-15 * _build_identity(len(scale))
        *_, solution, status = lapack.dgesv(scaled_hessian, scale * gradient)
        _check_status(status)
        direction = scale * solution
        pairs = zip(whitened_bases, self.spans, strict=True)
        min_change = min(_compute_eigenpairs(whitened.T @ direction[span])[0][0] for whitened, span in pairs)
        return direction, float(min_change), float(gradient @ direction)
