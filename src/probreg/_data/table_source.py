"""Passes that accumulate weights into tables over codes. They replace those over B-splines where values repeat."""

import itertools
from typing import Any

import numpy as np

from probreg._core.families.family import Kernel
from probreg._core.families.family_arrays import FamilyRows
from probreg._core.glm.pass_source import CallbackSource, PassSource
from probreg._core.glm.table_pass import sum_tables
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._data.coded_design import CodedVariable, encode_design
from probreg._data.design import Design
from probreg._data.observations import ObservationData
from probreg._data.term_blocks import SPLINE_ORDER
from probreg._runtime.tasks import list_row_blocks, list_row_spans, map_tasks
from probreg._typing import FloatArray

_MIN_ROWS = 50_000
# A larger table over two codes would miss the cache, and holds sums of the second variable's basis rows instead.
_MAX_PAIR_CELLS = 1 << 15
_TASK_CODES = 1024


def tabulate_source(
    source: PassSource, design: Design, observations: ObservationData, kernel: Kernel, team: ThreadTeam
) -> PassSource:
    """Return a source with the sums of `source`, whose one predictor has the columns of `design`."""
    if len(source.traits["widths"]) > 1 or len(design) < _MIN_ROWS or not (variables := encode_design(design, team)):
        return source
    passes = _TablePasses(source, _apply_scaling(variables, source), observations, kernel, team)
    return CallbackSource(passes.run, source.rows, source.scaling, sample_rows=1, **source.traits)


def _apply_scaling(variables: list[CodedVariable], source: PassSource) -> list[CodedVariable]:
    """Return the variables in the source's coordinates, with any intercept in the last one."""
    (shift, scale, _), first, result = source.scaling, int(source.traits["intercept"]), []
    for codes, basis, columns in variables:
        result.append(CodedVariable(codes, (basis - shift[first + columns]) * scale[first + columns], first + columns))
    if first:
        codes, basis, columns = result.pop()
        result.append(CodedVariable(codes, np.column_stack([basis, np.ones(len(basis))]), np.append(columns, 0)))
    return result


class _TablePasses:
    def __init__(
        self,
        source: PassSource,
        variables: list[CodedVariable],
        data: ObservationData,
        kernel: Kernel,
        team: ThreadTeam,
    ) -> None:
        self._source, self._kernel, self._team, self._offset = source, kernel, team, data.offset
        self._rows = FamilyRows(team, kernel, data.y, data.sample_weight, data.exposure_or_trials)
        self._codes = np.empty((len(variables), len(data.y)), np.uint16)
        spans = list_row_spans(len(data.y))
        map_tasks(
            team, lambda rows: np.stack([item.codes[rows] for item in variables], out=self._codes[:, rows]), spans
        )
        self._bases, self._columns = [item.basis for item in variables], [item.columns for item in variables]
        self._starts = np.cumsum([0, *map(len, self._bases)])
        padded = [np.pad(basis, ((0, 0), (0, -basis.shape[1] % SPLINE_ORDER))) for basis in self._bases]
        self._padded_bases = np.concatenate([basis.ravel() for basis in padded])
        basis_offsets, pairs, self._pair_size = np.cumsum([0, *(basis.size for basis in padded)]), [], 0
        for left, right in itertools.combinations(range(len(variables)), 2):
            left_count, (right_count, right_width) = len(padded[left]), padded[right].shape
            is_direct = left_count * right_count <= _MAX_PAIR_CELLS or right_count <= 2 * right_width
            width = right_count if is_direct else right_width
            pairs.append((left, right, self._pair_size, width, -1 if is_direct else basis_offsets[right]))
            self._pair_size += left_count * width
        self._pairs = np.array(pairs, np.intp).reshape(-1, 5)
        # The blocks of the Hessian, of which the largest come first. Those on its diagonal have no table of pairs.
        blocks = sorted([[index, index, 0, 0, 0] for index in range(len(variables))] + self._pairs.tolist())
        self._tasks = [
            (block, codes) for block in blocks for codes in list_row_blocks(len(self._bases[block[0]]), _TASK_CODES)
        ]

    def run(self, kind: str, coef: FloatArray, **options: Any) -> FloatArray:
        is_plain = not (options["constant"] or options["smoothing"]) and options["working_set"] is None
        if kind not in ("gradient", "hessian", "summary") or not is_plain or options["subsample_stride"] > 1:
            return self._source.run(self._team, self._kernel, kind, coef, **options)
        has_pairs = kind == "hessian"
        with np.errstate(invalid="ignore", over="ignore"):
            sums = sum_tables(
                self._rows,
                self._offset,
                self._codes,
                self._starts,
                np.concatenate(
                    [basis @ coef[columns] for basis, columns in zip(self._bases, self._columns, strict=True)]
                ),
                self._pairs if has_pairs else self._pairs[:0],
                self._padded_bases,
                self._pair_size * has_pairs,
                is_summary=kind == "summary",
                expected=options["expected"],
                estimate=options["estimate"],
                shape=options["shape"],
            )
            if kind == "summary":
                return sums
            totals, by_code, pair_sums = np.split(sums, np.cumsum([self._source.total_count, 2 * self._starts[-1]]))
            gradient, tables = np.zeros(len(coef)), np.split(by_code.reshape(-1, 2), self._starts[1:-1])
            for basis, columns, table in zip(self._bases, self._columns, tables, strict=True):
                gradient[columns] = -table[:, 0] @ basis
            hessian = self._compute_hessian(tables, pair_sums).ravel() if has_pairs else np.zeros(0)
        return np.concatenate([totals, gradient, hessian])

    def _compute_hessian(self, tables: list[FloatArray], pair_sums: FloatArray) -> FloatArray:
        parts = map_tasks(self._team, lambda task: self._multiply_table(tables, pair_sums, *task), self._tasks)
        # The columns are in the order of the variables until the end.
        bounds, order = np.cumsum([0, *map(len, self._columns)]).tolist(), np.concatenate(self._columns).argsort()
        hessian = np.zeros((len(order), len(order)))
        for ((left, right, *_), _), part in zip(self._tasks, parts, strict=True):
            hessian[bounds[left] : bounds[left + 1], bounds[right] : bounds[right + 1]] += part
        return np.where(np.tri(len(order), dtype=bool), hessian.T, hessian).take(order, axis=0).take(order, axis=1)

    def _multiply_table(
        self, tables: list[FloatArray], pair_sums: FloatArray, pair: list[int], codes: slice
    ) -> FloatArray:
        """Return what some codes of the left variable add to a block of the Hessian."""
        left, right, offset, width, basis_offset = pair
        left_basis, right_basis = self._bases[left][codes], self._bases[right]
        if left == right:
            return left_basis.T @ (left_basis * tables[left][codes, 1:])
        block = left_basis.T @ pair_sums[offset + codes.start * width : offset + codes.stop * width].reshape(-1, width)
        return block @ right_basis if basis_offset < 0 else block[:, : right_basis.shape[1]]
