"""Solve for random effects, and any fixed effects beside them, by a sparse Cholesky factorization.

As in lme4, a level's random effects are its term's `loading` times spherical effects whose prior precision is the
identity. Their information, `M = L' Z' W Z L + I`, stays well conditioned as a covariance becomes singular.
"""

import functools
from collections.abc import Sequence

import numpy as np
lazy from scipy import sparse

from probreg._core.effects.sparse_cholesky import SparseCholesky
from probreg._core.effects.sparse_pattern import SparsePattern, analyze_pattern
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._runtime.threads import run_interruptible_call
from probreg._typing import FloatArray
from probreg._validation import MAX_MATRIX_ORDER, list_items
from probreg.linear.effects.covariance import SparseCovariance
from probreg.linear.effects.terms import EffectTerm, list_entry_spans

# The operations on sparse columns in one factorization, beyond which the remaining effects are a dense matrix.
_MAX_SPARSE_WORK = 2e10
# Up to this many values for each level, one product with a Kronecker matrix is faster than a product for each level.
_MAX_KRONECKER_ORDER, _MIN_KRONECKER_LEVELS = 48, 300
# A fixed effect is aliased if its pivot is below this fraction of its information.
_MIN_FIXED_PIVOT = 1e-10


class SparseSystem:
    """The elimination order and the pattern of the effects. `adjacency` is the pattern of Z' Z."""

    def __init__(self, team: ThreadTeam, terms: Sequence[EffectTerm], adjacency: sparse.csr_array) -> None:
        self.team, self.terms = team, terms
        spans, degrees = list_entry_spans(terms), np.diff(adjacency.indptr)
        # The terms stay in order, since eliminating a small level of a later term would fill in the earlier ones.
        order = np.concatenate([term.start + np.argsort(degrees[term.span], kind="stable") for term in terms])
        self.entries = np.concatenate(
            [
                np.tile(np.arange(span.start, span.stop), term.level_count)
                for term, span in zip(terms, spans, strict=True)
            ]
        ).astype(np.int32)
        self.entry_spans = np.array([(s.start, s.stop) for s in spans for _ in range(s.start, s.stop)], np.int32)
        starts, rows = analyze_pattern(
            adjacency.indptr.astype(np.int64),
            adjacency.indices.astype(np.int32, copy=False),
            order.astype(np.int32),
            self.entry_spans[self.entries, 1] - self.entries - 1,
            _MAX_SPARSE_WORK,
        )
        self.dense_order = len(order) - len(starts) + 1
        self._check_dense_order(len(starts) - 1)
        positions = np.empty(len(order), np.int32)
        positions[order] = np.arange(len(order))
        self.pattern = SparsePattern(positions, starts, rows)
        # Where a matrix stores each level's diagonal block, as levels x effects x effects for each term.
        self.block_indices = [self._find_block_indices(term) for term in terms]

    def compute_diagonal(self, effect_gram: FloatArray) -> FloatArray:
        """Return the diagonal of Z' W Z."""
        return effect_gram[
            np.concatenate([indices.diagonal(axis1=1, axis2=2).ravel() for indices in self.block_indices])
        ]

    def _check_dense_order(self, sparse_count: int) -> None:
        if self.dense_order > MAX_MATRIX_ORDER:
            names = list_items(term.name for term in self.terms if term.span.stop > sparse_count)
            raise ValueError(
                f"After the largest and the nested terms are eliminated, {self.dense_order:,} crossed effects of "
                f"{names} remain, and the limit is {MAX_MATRIX_ORDER:,}. Merge their rare levels, or write all "
                "grouped terms as fixed effects with fe()."
            )

    def _find_block_indices(self, term: EffectTerm) -> np.ndarray:
        effects = np.arange(term.span.start, term.span.stop, dtype=np.int32).reshape(-1, term.width)
        first, second = np.repeat(effects, term.width, axis=1), np.tile(effects, term.width)
        return self.pattern.find_elements(first.ravel(), second.ravel()).reshape(-1, term.width, term.width)


class SparseFactor:
    """The factorization of `M` for the matrix Z' W Z in `effect_gram`."""

    def __init__(self, system: SparseSystem, effect_gram: FloatArray, loadings: Sequence[FloatArray]) -> None:
        self.system, self.loadings, self._row_loadings = system, loadings, np.zeros((len(system.entry_spans),) * 2)
        for span, loading in zip(list_entry_spans(system.terms), loadings, strict=True):
            self._row_loadings[span, span] = loading
        pattern = system.pattern
        values = pattern.transform(system.team, effect_gram, system.entries, self._row_loadings, system.entry_spans)
        thresholds = np.zeros(len(pattern.positions))
        self.information_traces = []
        for term, indices in zip(system.terms, system.block_indices, strict=True):
            diagonal = indices.diagonal(axis1=1, axis2=2).ravel()
            self.information_traces.append(float(values[diagonal].sum()))
            if term.is_random:
                values[diagonal] += 1
            else:
                thresholds[pattern.positions[term.span]] = _MIN_FIXED_PIVOT * values[diagonal]
        self.cholesky = SparseCholesky(system.team, pattern, values, thresholds)

    def apply_loadings(self, values: FloatArray, *, transpose: bool = False) -> FloatArray:
        """Return L or its transpose times `values`, which is effects x columns."""
        result = np.empty(values.shape)
        for term, loading in zip(self.system.terms, self.loadings, strict=True):
            matrix, part, out = loading.T if transpose else loading, term.select(values), term.select(result)
            if term.width == 1:
                np.multiply(matrix, part, out=out)
            elif part[0].size <= _MAX_KRONECKER_ORDER and len(part) >= _MIN_KRONECKER_LEVELS:
                expanded = np.kron(matrix.T, np.eye(values.shape[1]))
                np.matmul(part.reshape(len(part), -1), expanded, out=out.reshape(len(out), -1))
            else:
                np.matmul(matrix, part, out=out)
        return result

    @functools.cached_property
    def inverse(self) -> FloatArray:
        """The inverse of `M` within the pattern."""
        team = self.system.team
        return run_interruptible_call(lambda: self.cholesky.invert(team), self.system.dense_order**3, team)

    def select_inverse_blocks(self, index: int) -> FloatArray:
        """Return the diagonal blocks of the inverse of `M` for one term, as levels x effects x effects."""
        return self.inverse[self.system.block_indices[index]]

    def compute_edf_matrix(self, index: int) -> FloatArray:
        """Return the sum over a term's levels of the identity minus their blocks of the inverse."""
        blocks = self.select_inverse_blocks(index)
        # Subtracting first keeps the digits of a term whose variance is nearly 0.
        differences = (np.eye(blocks.shape[1]) - blocks).reshape(len(blocks), -1)
        return (np.ones(len(blocks)) @ differences).reshape(blocks.shape[1:])

    def build_covariance(self) -> SparseCovariance:
        pattern = self.system.pattern
        return SparseCovariance(
            positions=pattern.positions,
            starts=pattern.starts,
            rows=pattern.rows,
            factor=self.cholesky.values[: len(pattern.rows)].copy(),
            inverse=self.inverse,
            loadings=self._row_loadings,
        )
