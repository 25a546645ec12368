"""What robust errors need from a fit's eliminated effects, at its training rows."""

import functools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from probreg._core.effects.level_graph import count_level_rows, find_singletons, is_nested
from probreg._data.design import Design
from probreg._runtime.threads import create_thread_team
from probreg._typing import BoolArray, FloatArray, IndexArray
from probreg.inference.robust_errors.clusters import CODE_WORK, ClusterCodes
from probreg.linear.effects.result import EffectsFit
from probreg.linear.effects.terms import list_entry_spans


class AbsorbedRows:
    """The effects of the rows with a positive weight. `copies` are the weights if they are frequencies.

    By the Frisch-Waugh-Lovell theorem, the coefficients' sandwich is that of the columns less what the effects
    reproduce of them. As in fixest, the rows of singleton and separated levels, whose scores are 0, are not counted.
    """

    def __init__(
        self,
        fit: EffectsFit,
        designs: Sequence[Design],
        has_intercept: bool,
        copies: FloatArray | None,
        dispersion: float,
    ) -> None:
        self.fit, self._has_intercept, self._copies = fit, has_intercept, copies
        self.columns = fit.build_columns(designs, len(designs[0]), n_threads=None)
        spans = list_entry_spans(fit.terms)
        self._fixed_entries = [span.start for term, span in zip(fit.terms, spans, strict=True) if not term.is_random]
        # The variance of the gradient of the random effects' penalty, which the residuals do not show.
        self.prior_variance = dispersion * fit.prior_information

    @property
    def has_fixed_effects(self) -> bool:
        return bool(self._fixed_entries)

    def _count_level_rows(self, is_selected: BoolArray | None, limit: int) -> NDArray[np.uint8]:
        with create_thread_team(None, CODE_WORK * self.columns.indices.size) as team:
            return count_level_rows(team, self.columns.indices, len(self.fit.effects), is_selected, limit)

    @functools.cached_property
    def _has_only_repeated_levels(self) -> bool:
        """Whether every level is estimated, from two rows or more."""
        return bool(self.fit.is_estimated.all() and self._count_level_rows(None, 2).min() == 2)

    @functools.cached_property
    def is_counted(self) -> BoolArray:
        if self._has_only_repeated_levels:
            return np.ones(self.columns.indices.shape[1], bool)
        indices = self.columns.indices[self._fixed_entries]
        is_estimated = np.ones(indices.shape[1], bool)
        if not self.fit.is_estimated.all():
            is_estimated[:] = self.fit.is_estimated[indices].all(axis=0)
            indices[:, ~is_estimated] = -1
        is_repeated = None if self._copies is None else (self._copies > 1).view(np.uint8)
        return is_estimated & ~find_singletons(indices, is_repeated)

    def count_observations(self) -> float:
        return float(np.count_nonzero(self.is_counted) if self._copies is None else self._copies @ self.is_counted)

    def count_fixed_effects(self, clusters: Sequence[ClusterCodes]) -> int:
        """Return fixest's number of parameters: each factor's levels less one, unless it is nested in the clusters."""
        is_used = (
            self.fit.is_estimated if self._has_only_repeated_levels else self._count_level_rows(self.is_counted, 1)
        )
        count, terms = 0, [term for term in self.fit.terms if not term.is_random]
        for term, entry in zip(terms, self._fixed_entries, strict=True):
            if not any(is_nested(self.columns.indices[entry], codes, self.is_counted) for codes in clusters):
                count += int(np.count_nonzero(is_used[term.span])) - 1
        return count + (self.has_fixed_effects and not self._has_intercept)

    def project_rows(self, rows: slice | IndexArray) -> FloatArray:
        """Return what the effects reproduce of the centered columns, as predictors x rows x coefficients."""
        columns, fit = self.fit.select_estimated(self.columns, rows), self.fit
        result = np.zeros((columns.predictor_count, columns.indices.shape[1], len(fit.centers)))
        with create_thread_team(1) as team:
            columns.add_product(team, fit.sensitivities, result)
        if not self._has_intercept:
            for predictor, values in enumerate(np.split(fit.centers, len(result))):
                result[predictor, :, predictor * len(values) : (predictor + 1) * len(values)] += values
        return result

    @functools.cached_property
    def estimated_sensitivities(self) -> FloatArray:
        """The effects whose product with `columns` is `project_rows`, if the model has an intercept."""
        values, is_estimated = self.fit.sensitivities, self.fit.is_estimated
        return np.ascontiguousarray(values if is_estimated.all() else values * is_estimated[:, None])

    def compute_variances(self) -> FloatArray:
        """Return the unscaled variance of each row's effects given the coefficients, for one predictor."""
        with create_thread_team(None, 100 * self.columns.indices.size) as team:
            return self.fit.covariance.compute_row_covariances(team, self.columns)[0]
