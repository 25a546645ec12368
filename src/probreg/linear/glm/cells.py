"""Passes over the distinct rows of a design of factors. An exponential family needs only each one's weighted means."""

import math
from typing import Any

import numpy as np

from probreg._core.families.family import POWER_FLAG, Kernel
from probreg._core.glm.pass_source import CallbackSource, PassSource
from probreg._core.glm.row_source import RowSource
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._data.design import Design, Factor
from probreg._typing import FloatArray, IndexArray
from probreg.linear.glm.problem import GLMProblem

_MAX_COMBINATIONS_PER_ROW, _MIN_ROWS_PER_CELL = 4, 3
# Each pass copies its Hessian, which must cost less than reading the rows.
_MAX_HESSIAN_ELEMENTS_PER_ROW = 8


def _find_row_cells(problem: GLMProblem) -> IndexArray | None:
    """Return the index of each row's combination of levels, or None unless the rows of a cell can be merged."""
    family, blocks = problem.family, problem.design.blocks
    # An exposure differs from an offset under the log link only in that it scales a dispersion.
    is_offset_exposure = family.link == "log" and family.accepts_exposure and not family.shape_parameters
    if (
        not all(isinstance(block, Factor) for block in blocks)
        or math.prod(block.n_levels for block in blocks) > _MAX_COMBINATIONS_PER_ROW * len(problem.design)
        or problem.design.shape[1] ** 2 > _MAX_HESSIAN_ELEMENTS_PER_ROW * len(problem.design)
        or problem.get_chunk_passes() is not None
        or not (problem.observations.offset is None or is_offset_exposure)
        or family.is_user_defined
        or family.is_categorical
        or family.n_predictors > 1
        or family.has_shape_dispersion
        or family.estimate & POWER_FLAG
        or not all(0 <= block.codes.min() <= block.codes.max() < block.n_levels for block in blocks)
    ):
        return None
    cells = blocks[0].codes.astype(np.intp)
    for block in blocks[1:]:
        cells *= block.n_levels
        cells += block.codes
    return cells


def _create_cell_source(problem: GLMProblem, row_cells: IndexArray, kernel: Kernel) -> RowSource | None:
    data, factors = problem.observations, problem.design.blocks
    weights, sizes = data.sample_weight, data.exposure_or_trials
    cell_weights = np.bincount(row_cells, weights)
    cells = np.flatnonzero(cell_weights)
    if _MIN_ROWS_PER_CELL * len(cells) > len(row_cells):
        return None

    def compute_cell_means(values: FloatArray) -> FloatArray:
        terms = values if weights is None else np.where(weights > 0, values, 0) * weights
        return np.bincount(row_cells, terms)[cells] / cell_weights[cells]

    with np.errstate(invalid="ignore", over="ignore"):
        if data.offset is not None:
            sizes = np.exp(data.offset, dtype=float) * (1 if sizes is None else sizes)
        cell_sizes = None if sizes is None else compute_cell_means(sizes)
        if data.trials is None or cell_sizes is None:
            y = compute_cell_means(data.y)
        else:
            y = np.nan_to_num(compute_cell_means(data.y * data.trials) / cell_sizes)
    if cell_sizes is not None and not 0 < cell_sizes.min() <= cell_sizes.max() < math.inf:
        return None
    codes = np.unravel_index(cells, [factor.n_levels for factor in factors])
    design = Design([Factor(part, factor.n_levels, factor.base) for part, factor in zip(codes, factors, strict=True)])
    return RowSource(kernel, [design], y, cell_weights[cells].astype(float), None, cell_sizes, problem.fit_intercept)


def collapse_rows(source: PassSource, problem: GLMProblem, kernel: Kernel, team: ThreadTeam) -> PassSource:
    """Return a source with the loss and the derivatives of `source`, which reads the rows only for the statistics."""
    row_cells = _find_row_cells(problem)
    if row_cells is None or (cell_source := _create_cell_source(problem, row_cells, kernel)) is None:
        return source
    cell_source.scaling = source.scaling
    # The deviance within the cells does not depend on the coefficients. The first valid pass measures it.
    within_loss = math.nan

    def run_pass(kind: str, coef: FloatArray, **options: Any) -> FloatArray:
        nonlocal within_loss
        if kind in ("start", "summary") or options["smoothing"]:
            return source.run(team, kernel, kind, coef, **options)
        sums = cell_source.run(team, kernel, kind, coef, **options)
        if math.isfinite(within_loss):
            sums[0] += within_loss
            return sums
        row_sums = source.run(team, kernel, kind, coef, **options)
        within_loss = float(row_sums[0]) - float(sums[0])
        return row_sums

    traits, fraction = source.traits, cell_source.rows / source.rows
    traits |= {name: fraction * traits[name] for name in ("gradient_cost", "hessian_cost")}
    return CallbackSource(run_pass, source.rows, source.scaling, sample_rows=1, **traits)
