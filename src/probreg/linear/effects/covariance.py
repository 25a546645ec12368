"""The covariance of the effects given the coefficients, in forms that give it for the predictors of any row."""

import functools
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from probreg._core.effects.effect_columns import EffectColumns
from probreg._core.effects.row_covariances import compute_row_covariances
from probreg._core.effects.sparse_pattern import SparsePattern
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._typing import FloatArray
from probreg.linear.effects.terms import replace_entries


@dataclass(frozen=True, eq=False, kw_only=True)
class SparseCovariance:
    """The inverse of the information of the spherical effects, within the pattern of its Cholesky factor."""

    positions: NDArray[np.int32]
    starts: NDArray[np.int64]
    rows: NDArray[np.int32]
    factor: FloatArray  # its sparse columns
    inverse: FloatArray
    loadings: FloatArray  # entries x entries: a row's effects are this times its spherical effects
    is_exact: bool = True

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @functools.cached_property
    def _pattern(self) -> SparsePattern:
        return SparsePattern(self.positions, self.starts, self.rows)

    def compute_row_covariances(self, team: ThreadTeam, columns: EffectColumns) -> FloatArray:
        """Return the unscaled covariance of each row's predictors, as pairs of predictors x rows."""
        values = np.ones(columns.indices.shape) if columns.values is None else columns.values
        spherical = replace_entries(columns, len(self.positions), columns.indices, self.loadings.T @ values)
        return compute_row_covariances(team, self._pattern, self.factor, self.inverse, spherical)


@dataclass(frozen=True, eq=False, kw_only=True)
class LowRankCovariance:
    """The covariance of absorbed factors: `root @ root.T` plus a diagonal."""

    diagonal: FloatArray
    root: NDArray[np.floating]  # effects x rank
    is_exact: bool

    def compute_row_covariances(self, team: ThreadTeam, columns: EffectColumns) -> FloatArray:
        """Return the unscaled variance of each row's predictor, as 1 x rows."""
        indices, is_present = columns.indices, columns.indices >= 0
        products = np.zeros((indices.shape[1], self.root.shape[1]))
        for factor_indices, is_factor_present in zip(indices, is_present, strict=True):
            products += self.root.take(factor_indices, axis=0) * is_factor_present[:, None]
        return ((self.diagonal[indices] * is_present).sum(axis=0) + np.vecdot(products, products))[None]
