"""Passes in the coefficients of designs with smooths, from passes over their B-splines."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from probreg._core.families.family import Kernel
from probreg._core.glm.pass_source import CallbackSource, PassSource
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._data.column_map import ColumnMap
from probreg._data.design import Design
from probreg._typing import FloatArray, IndexArray


def map_source(source: PassSource, designs: Sequence[Design], kernel: Kernel, team: ThreadTeam) -> PassSource:
    """Return the source of `designs`, one for each predictor, given the `source` of their expanded designs."""
    if not any(design.has_terms for design in designs):
        return source
    traits = source.traits
    intercept = int(traits["intercept"])
    column_map = ColumnMap(block for design in designs for block in (intercept, *design.column_map.blocks))
    if column_map.is_identity:
        return source
    traits["widths"] = [intercept + design.shape[1] for design in designs]
    # A diagonal needs the whole Hessian of the B-splines, so the solver must not think that it is cheaper.
    traits["hessian_cost"] = min(traits["hessian_cost"], 3 * traits["gradient_cost"])
    passes = _MappedPasses(source, column_map, kernel, team)
    return CallbackSource(
        passes.run, source.rows, _map_scaling(source.scaling, column_map), sample_rows=source.sample_rows, **traits
    )


def _map_scaling(scaling: FloatArray, column_map: ColumnMap) -> FloatArray:
    """B-splines are neither shifted nor scaled, and they sum to 1."""
    parts = []
    for block, span in zip(column_map.blocks, column_map.expanded_spans, strict=True):
        if isinstance(block, int):
            parts.append(scaling[:, span])
        else:
            max_abs = np.abs(block).max(axis=0) * scaling[2, span.start]
            parts.append(np.array([np.zeros_like(max_abs), np.ones_like(max_abs), np.where(max_abs > 0, max_abs, 1)]))
    return np.hstack(parts)


def read_hessian(sums: FloatArray, order: int) -> FloatArray:
    """Return the symmetric matrix whose lower triangle ends the sums of a pass."""
    lower = sums[len(sums) - order * order :].reshape(order, order)
    return np.where(np.tri(order, dtype=bool), lower, lower.T)


class _MappedPasses:
    def __init__(self, source: PassSource, column_map: ColumnMap, kernel: Kernel, team: ThreadTeam) -> None:
        self._source, self._map, self._kernel, self._team = source, column_map, kernel, team

    def run(self, kind: str, coef: FloatArray, *, working_set: IndexArray | None, **options: Any) -> FloatArray:
        source, column_map = self._source, self._map
        if options["constant"]:
            return source.run(self._team, self._kernel, kind, coef, working_set=working_set, **options)
        with np.errstate(invalid="ignore", over="ignore"):
            expanded_kind = "hessian" if kind == "diagonal" else kind
            sums = source.run(self._team, self._kernel, expanded_kind, column_map.expand(coef), **options)
            if kind == "summary":
                return sums
            first, end = source.total_count, source.total_count + source.size
            parts = [sums[:first], column_map.reduce(sums[first:end])]
            if kind == "root":
                root = column_map.reduce(np.tril(sums[end:].reshape(source.size, source.size)))
                parts.append(np.ravel(np.linalg.qr(root.T, mode="r"), "F"))
            elif kind != "gradient":
                hessian = column_map.reduce_matrix(read_hessian(sums, source.size))
                parts += self._select_entries(hessian, kind, working_set)
        return np.concatenate(parts)

    def _select_entries(self, hessian: FloatArray, kind: str, working_set: IndexArray | None) -> list[FloatArray]:
        if kind == "diagonal":
            # Zeros for the intercepts' rows turn off the centering of the diagonal model.
            return [hessian.diagonal(), np.zeros(len(hessian))]
        return [(hessian if working_set is None else hessian[np.ix_(working_set, working_set)]).ravel()]
