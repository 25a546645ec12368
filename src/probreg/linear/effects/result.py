"""What predictions need from the eliminated effects of a fit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from probreg._core.effects.effect_columns import EffectColumns
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._data.design import Design
from probreg._runtime.tasks import list_row_blocks
from probreg._runtime.threads import create_thread_team
from probreg._typing import BoolArray, FloatArray, IndexArray
from probreg.linear.effects.covariance import LowRankCovariance, SparseCovariance
from probreg.linear.effects.terms import (
    ENTRY_WORK,
    EffectTerm,
    build_columns,
    encode_level_pairs,
    list_entry_spans,
    replace_entries,
)

# At its limit a separated level's predictor lies this far beyond its finite estimate.
_LIMIT_DISTANCE = 30.0
# Under Jeffreys' prior, a mean without events is about as uncertain as one whose logarithm has this variance.
_SEPARATED_VARIANCE = 1.0
_CHUNK_ELEMENTS = 1 << 19


@dataclass(frozen=True, eq=False, kw_only=True)
class EffectsFit:
    """The fixed and random effects that have no columns in the design. `TermFit` has them in the units of the data.

    Attributes
    ----------
    terms : tuple of EffectTerm
    effects : ndarray of shape (effects,)
        All are finite. A separated level has the estimate with which half an event is expected.
    new_level_effects : ndarray of shape (terms,)
        For a fixed effect the average of its levels, and 0 for a random one.
    is_estimated : ndarray of bool, of shape (effects,)
        False for a fixed effect that is separated, or has no row with a positive weight.
    limits : ndarray of shape (effects,), or None
        Nonzero for the separated levels. The sign of a row's sum is that of its infinite predictor.
    sensitivities : ndarray of shape (effects, coefficients)
        Minus the derivatives of the effects in the coefficients, which run predictor by predictor, intercept first.
    centers : ndarray of shape (coefficients,)
        What is subtracted from a row's columns before the sensitivities are: their centers, and the part that the
        mean of the fixed effects reproduces.
    projection : ndarray of shape (coefficients, coefficients), or None
        Maps coefficients to equivalent ones that are 0 in the columns that fixed effects make aliased.
    prior_information : ndarray of shape (coefficients, coefficients)
        The part of the coefficients' information that the prior of the random effects contributes.
    covariance : SparseCovariance or LowRankCovariance
        Of the effects given the coefficients, without the dispersion.
    separated_pairs : ndarray of shape (2, pairs), or None
        The sorted codes of the other combinations of two levels whose predictor is infinite, and its sign.
    finite_shifts : ndarray of shape (effects,), or None
        What `predict_dist` adds to the effects of a level in which some class has no rows.
    mean_shifts : ndarray of shape (effects,), or None
        The posterior means minus `effects`. None unless the loss was averaged over the posterior of random effects.
    posterior_dispersion : float
        The factor on `covariance` in that posterior.
    """

    terms: tuple[EffectTerm, ...]
    effects: FloatArray
    new_level_effects: FloatArray
    is_estimated: BoolArray
    limits: FloatArray | None
    sensitivities: FloatArray
    centers: FloatArray
    projection: FloatArray | None
    prior_information: FloatArray
    covariance: SparseCovariance | LowRankCovariance
    separated_pairs: np.ndarray | None = None
    finite_shifts: FloatArray | None = None
    mean_shifts: FloatArray | None = None
    posterior_dispersion: float = 1.0

    def _compute_limit_signs(self, team: ThreadTeam, columns: EffectColumns) -> FloatArray:
        """Return the sign of each infinite predictor, and otherwise 0, with the shape (predictors, rows, 1)."""
        assert self.limits is not None
        totals = np.zeros((columns.predictor_count, columns.indices.shape[1], 1))
        columns.add_product(team, self.limits[:, None], totals)
        if self.separated_pairs is not None:
            (keys, signs), codes = self.separated_pairs, encode_level_pairs(self.terms, columns.indices)
            positions = np.searchsorted(keys, codes).clip(max=len(keys) - 1)
            totals[0, :, 0] += np.where(keys[positions] == codes, signs[positions], 0)
        return np.sign(totals)

    def find_separated_rows(self, designs: Sequence[Design | None], row_count: int) -> BoolArray:
        """Return whether each row has an infinite predictor."""
        if self.limits is None:
            return np.zeros(row_count, bool)
        columns = self.build_columns(designs, row_count)
        with create_thread_team(None, ENTRY_WORK * columns.indices.size) as team:
            return np.asarray(self._compute_limit_signs(team, columns).any(axis=(0, 2)))

    def add_effects(
        self,
        designs: Sequence[Design | None],
        predictors: FloatArray,
        n_threads: int | None = None,
        *,
        is_limit: bool = True,
    ) -> FloatArray:
        """Return `predictors`, of shape (rows,) or (rows, predictors), plus the effects of the rows' levels.

        Unless `is_limit`, separated levels have their finite estimates.
        """
        result = np.array(np.atleast_2d(predictors.T), order="C")
        if not len(predictors):
            return predictors
        columns = self.build_columns(designs, len(predictors), n_threads)
        totals = np.zeros((columns.predictor_count, len(predictors), 1))
        with create_thread_team(n_threads, ENTRY_WORK * columns.indices.size) as team:
            if is_limit and self.limits is not None:
                totals = self._compute_limit_signs(team, columns) * _LIMIT_DISTANCE
            effects = self.effects if is_limit or self.finite_shifts is None else self.effects + self.finite_shifts
            columns.add_product(team, effects[:, None], totals)
        for term, span, effect in zip(self.terms, list_entry_spans(self.terms), self.new_level_effects, strict=True):
            if effect:
                totals[term.predictor, columns.indices[span.start] < 0] += effect
        count = min(len(result), len(totals))
        result[:count] += totals[:count, :, 0]
        return result.T.reshape(predictors.shape)

    def list_averaged_predictors(self) -> list[int]:
        """Return the indices of the predictors whose random effects have a stored posterior."""
        return [] if self.mean_shifts is None else sorted({term.predictor for term in self.terms if term.is_random})

    def compute_posterior_moments(
        self, designs: Sequence[Design | None], row_count: int, n_threads: int | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """Return the sums of each row's `mean_shifts`, and its effects' posterior covariance given the coefficients.

        They are rows x predictors, and rows x predictors x predictors. A new level adds nothing.
        """
        assert self.mean_shifts is not None
        columns = self.build_columns(designs, row_count, n_threads)
        # A fixed effect that moved to its mode is averaged too, since its posterior mean allows for its variance.
        is_random = np.array([[term.is_random] for term in self.terms for _ in range(term.width)])
        if not is_random.all():
            indices = columns.indices
            is_averaged = is_random | ((self.mean_shifts[indices] != 0) & self.is_estimated[indices])
            columns = replace_entries(columns, len(self.effects), np.where(is_averaged, indices, -1), columns.values)
        shifts = np.zeros((columns.predictor_count, row_count, 1))
        with create_thread_team(n_threads, ENTRY_WORK * columns.indices.size) as team:
            columns.add_product(team, self.mean_shifts[:, None], shifts)
            packed = self.posterior_dispersion * self.covariance.compute_row_covariances(team, columns)
        covariances, (first, second) = np.empty((len(shifts), len(shifts), row_count)), np.tril_indices(len(shifts))
        covariances[first, second] = covariances[second, first] = packed
        return shifts[:, :, 0].T, covariances.T

    def compute_log_mean_shifts(self, name: str) -> FloatArray | float:
        """Return log E[exp(effect)] minus the mode for the levels of one random effect, as levels x effects.

        The variance is that at the center of any slopes. A term without a stored posterior gives 0.
        """
        index = next((i for i, term in enumerate(self.terms) if term.name == name and term.is_random), None)
        if index is None or self.mean_shifts is None:
            return 0.0
        term, entries = self.terms[index], list_entry_spans(self.terms)[index]
        columns = self.build_columns([None], term.level_count)
        indices, values = np.array(columns.indices), np.zeros(columns.indices.shape)
        indices[entries] = np.arange(term.span.start, term.span.stop).reshape(-1, term.width).T
        values[entries.start] = 1
        columns = replace_entries(columns, len(self.effects), indices, values)
        with create_thread_team(None, ENTRY_WORK * indices.size) as team:
            variances = self.posterior_dispersion * self.covariance.compute_row_covariances(team, columns)[0]
        shifts = term.select(self.mean_shifts) @ term.unit_matrix.T
        shifts[:, 0] += variances / 2
        return shifts

    def build_columns(
        self, designs: Sequence[Design | None], row_count: int, n_threads: int | None = 1
    ) -> EffectColumns:
        count = max(len(designs), *(term.predictor + 1 for term in self.terms))
        for term in self.terms:
            if term.width > 1 and (block := term.find_block(designs)) is not None:
                Design([block]).require_finite()
        return build_columns(self.terms, designs, row_count, count, n_threads=n_threads)

    def select_estimated(self, columns: EffectColumns, rows: slice | IndexArray) -> EffectColumns:
        """Return the columns of some rows, with only the effects that are estimated."""
        indices = columns.indices[:, rows]
        values = None if columns.values is None else columns.values[:, rows]
        return replace_entries(columns, len(self.effects), np.where(self.is_estimated[indices], indices, -1), values)

    def compute_covariance(
        self,
        designs: Sequence[Design | None],
        widths: Sequence[int],
        root: FloatArray,
        row_count: int,
        n_threads: int | None = None,
    ) -> FloatArray:
        """Return the unscaled covariance of each row's predictors, as rows x predictors x predictors.

        `widths` counts each predictor's coefficients, and `root @ root.T` is their covariance for centered columns.
        The variance between the levels is not added for a new one.
        """
        columns, count = self.build_columns(designs, row_count, n_threads), len(widths)
        result, ends = np.zeros((row_count, count, count)), np.cumsum(widths)
        first, second = np.tril_indices(count)
        root = root if self.projection is None else self.projection @ root
        step = max(_CHUNK_ELEMENTS // max(count * len(root), 32), 256)
        with create_thread_team(n_threads, row_count * count * (root.size + ENTRY_WORK)) as team:
            for rows in list_row_blocks(row_count, step):
                chunk = self.select_estimated(columns, rows)
                # The negative of each row's columns, less what the effects reproduce of them.
                residuals = np.zeros((count, chunk.indices.shape[1], len(root)))
                chunk.add_product(team, self.sensitivities, residuals)
                for values, design, width, end in zip(residuals, designs, widths, ends, strict=True):
                    values[:, end - width : end] += self.centers[end - width : end]
                    slope_start = end - (0 if design is None else design.shape[1])
                    values[:, end - width : slope_start] -= 1
                    if design is not None:
                        values[:, slope_start:end] -= design[rows].to_dense()
                whitened = residuals @ root
                packed = self.covariance.compute_row_covariances(team, chunk) + np.vecdot(
                    whitened[first], whitened[second]
                )
                result[rows, first, second] = result[rows, second, first] = packed.T
        return result

    def describe_separation(self) -> str | None:
        """Return the warning about separated levels, if there are any."""
        if self.limits is None:
            return None
        counts = {term.name: int(np.count_nonzero(self.limits[term.span])) for term in self.terms}
        parts = [f"{count:,} level{'s' * (count > 1)} of {name}" for name, count in counts.items() if count]
        if self.separated_pairs is not None:
            parts.append(f"{self.separated_pairs.shape[1]:,} combinations of levels")
        return (
            f"The responses are separated in {' and '.join(parts)}, as when a level has only zeros. The result is the "
            "limiting fit: those effects are infinite, and their rows do not inform the coefficients. For finite "
            "effects, use re() in place of fe()."
        )

    def compute_separated_variance(self, design: Design) -> FloatArray:
        """Return the variance that separated levels add to each row's finite predictor."""
        if self.limits is None:
            return np.zeros(len(design))
        indices = self.build_columns([design], len(design)).indices
        is_separated = (self.limits[indices] != 0) & (indices >= 0)
        return np.where(is_separated.any(axis=0), _SEPARATED_VARIANCE, 0.0)
