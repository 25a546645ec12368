"""Weighted least squares on the indicators of several factors, by preconditioned conjugate gradients.

The first factor is eliminated exactly, which is demeaning by its levels. The iteration runs on the Schur complement of
the other factors, which it never forms: a product reads only the codes and weights of `sort_cells`.
"""

from libc.stdint cimport int32_t
from libc.string cimport memset

import numpy as np

from probreg._core.effects.level_cells import sort_cells

from probreg._core.effects.effect_columns cimport EffectColumns
from probreg._core.effects.search cimport find_lower_bound
from probreg._core.runtime.blocks cimport free_aligned
from probreg._core.runtime.reduction cimport (
    BlockTask, Reduction, allocate_large, count_reduction_bytes, reduce_or_raise, reduce_rows_in,
)
from probreg._core.runtime.status cimport STATUS_OK
from probreg._core.runtime.thread_team cimport Team, ThreadTeam, should_stop


cdef extern from * nogil:
    void __builtin_prefetch(const void* address)


cdef enum:
    LANES = 4  # right-hand sides that share a pass
    PREFETCH_CELLS = 16
    MAX_PARTS = 16
    # A part of the rows has this many codes for each level of its private sums, so that merging costs little.
    CODES_PER_LEVEL = 2
    MIN_PART_ROWS = 8192
    MIN_PART_LEVELS = 256  # in the updates of vectors
    MAX_ITERATIONS = 100_000

# Fractions of a level's weight and of a residual's norm that are rounding errors.
cdef double MIN_DIAGONAL = 1e-13, MIN_CURVATURE = 1e-14


cdef struct SortedCells:
    Py_ssize_t cell_count, level_count, factor_count, other_count  # the last two exclude the first factor
    const int32_t* bounds  # of the cells of each level of the first factor
    const int32_t* codes  # cells x other factors
    const double* weights
    const double* reciprocals  # of the first factor's weights, or 0
    # The arguments of a pass. The first is levels x LANES. The others, which may be NULL, have `lane_count` columns.
    const double* others
    const double* first_sums
    double* first_effects
    Py_ssize_t lane_count, first_stride


cdef inline void _gather(const double* others, const int32_t* codes, Py_ssize_t count, double* total) noexcept nogil:
    cdef Py_ssize_t factor, lane
    for lane in range(LANES):
        total[lane] = others[LANES * codes[0] + lane]
    for factor in range(1, count):
        for lane in range(LANES):
            total[lane] += others[LANES * codes[factor] + lane]


cdef inline void _multiply_levels(const SortedCells* cells, Py_ssize_t first, Py_ssize_t end, Py_ssize_t count,
                                  double* sums) noexcept nogil:
    cdef const double* others = cells.others
    cdef const double* weights = cells.weights
    cdef const int32_t* codes = cells.codes
    cdef double effect[<int>LANES]
    cdef double fitted[<int>LANES]
    cdef double weight
    cdef Py_ssize_t sum_lanes = 0 if cells.first_sums == NULL else cells.lane_count, level, cell, factor, lane, index
    for level in range(first, end):
        # A level with one cell links no other levels.
        if cells.first_sums == NULL and cells.bounds[level + 1] - cells.bounds[level] < 2:
            continue
        for lane in range(LANES):
            effect[lane] = cells.first_sums[cells.first_stride * level + lane] if lane < sum_lanes else 0
        for cell in range(cells.bounds[level], cells.bounds[level + 1]):
            # The second factor is the largest of the others, and may not fit in the cache.
            index = LANES * codes[count * min(cell + PREFETCH_CELLS, cells.cell_count - 1)]
            __builtin_prefetch(others + index)
            __builtin_prefetch(sums + index)
            _gather(others, codes + count * cell, count, fitted)
            for lane in range(LANES):
                effect[lane] -= weights[cell] * fitted[lane]
        for lane in range(LANES):
            effect[lane] *= cells.reciprocals[level]
        if cells.first_effects != NULL:
            for lane in range(LANES):
                if lane < sum_lanes:
                    cells.first_effects[cells.first_stride * level + lane] = effect[lane]
            continue
        for cell in range(cells.bounds[level], cells.bounds[level + 1]):
            _gather(others, codes + count * cell, count, fitted)
            weight = weights[cell]
            for lane in range(LANES):
                fitted[lane] = weight * (fitted[lane] + effect[lane])
            for factor in range(count):
                _add_lanes(fitted, sums + LANES * codes[count * cell + factor])


cdef inline void _add_lanes(const double* values, double* total) noexcept nogil:
    cdef Py_ssize_t lane
    for lane in range(LANES):
        total[lane] += values[lane]


cdef int _multiply_cells(void* argument, Py_ssize_t first, Py_ssize_t count, double* sums,
                         void* scratch) noexcept nogil:
    """Solve for the first factor given the others. Write its effects, or else sum the fitted values by the others."""
    cdef const SortedCells* cells = <SortedCells*>argument
    cdef Py_ssize_t first_level = find_lower_bound(cells.bounds, 0, cells.level_count, first)
    cdef Py_ssize_t end_level = find_lower_bound(cells.bounds, first_level, cells.level_count, first + count)
    # A constant count lets the compiler unroll the loops over the factors.
    if cells.factor_count == 1:
        _multiply_levels(cells, first_level, end_level, 1, sums)
    elif cells.factor_count == 2:
        _multiply_levels(cells, first_level, end_level, 2, sums)
    else:
        _multiply_levels(cells, first_level, end_level, cells.factor_count, sums)
    return STATUS_OK


cdef struct WeightContext:
    const SortedCells* cells
    const int32_t* order
    const int32_t* row_bounds
    const double* weights
    double* sorted_weights
    double* totals
    double* reciprocals


cdef inline double _invert_weight(double weight) noexcept nogil:
    return 1 / weight if weight > 1e-300 else 0


cdef int _sum_weights(void* argument, Py_ssize_t first, Py_ssize_t count, double* sums, void* scratch) noexcept nogil:
    """Sum the weights by cell, and add to each other level's total weight and diagonal element."""
    cdef const WeightContext* context = <WeightContext*>argument
    cdef const SortedCells* cells = context.cells
    cdef const int32_t* codes = cells.codes
    cdef double* parts = <double*>scratch  # each other level's weight in the present level of the first factor
    cdef Py_ssize_t first_level = find_lower_bound(context.row_bounds, 0, cells.level_count, first)
    cdef Py_ssize_t end_level = find_lower_bound(context.row_bounds, first_level, cells.level_count, first + count)
    cdef Py_ssize_t factor_count = cells.factor_count, cell = cells.bounds[first_level] - 1, level, row, index
    cdef double total, reciprocal, part, weight = 0
    memset(parts, 0, cells.other_count * sizeof(double))
    for row in range(context.row_bounds[first_level], context.row_bounds[end_level]):
        index = context.order[row]
        cell += index >= 0
        weight = context.weights[index] if index >= 0 else weight + context.weights[~index]
        context.sorted_weights[cell] = weight
    for level in range(first_level, end_level):
        total = 0
        for cell in range(cells.bounds[level], cells.bounds[level + 1]):
            weight = context.sorted_weights[cell]
            total += weight
            for index in range(factor_count * cell, factor_count * (cell + 1)):
                parts[codes[index]] += weight
        context.totals[level] = total
        reciprocal = context.reciprocals[level] = _invert_weight(total)
        for index in range(factor_count * cells.bounds[level], factor_count * cells.bounds[level + 1]):
            part, parts[codes[index]] = parts[codes[index]], 0
            sums[2 * codes[index]] += part
            sums[2 * codes[index] + 1] += part * ((total - part) * reciprocal)
    return STATUS_OK


cdef struct Iteration:
    Team* team
    SortedCells cells
    Reduction reduction, level_reduction  # over the cells, and over the levels of the other factors
    void* memory
    const double* preconditioner
    double* solution
    double* residual
    double* direction
    double* product
    double lengths[<int>LANES]  # of the last step
    double ratios[<int>LANES]  # the weight of the last direction in the next
    double tolerance[<int>LANES]
    double relative_tolerance
    Py_ssize_t expected_count


cdef void _run_pass(Iteration* state, const double* others, const double* first_sums,
                    double* first_effects) noexcept nogil:
    cdef void* context = &state.cells
    cdef Reduction reduction = state.reduction
    state.cells.others, state.cells.first_sums, state.cells.first_effects = others, first_sums, first_effects
    if first_effects != NULL:
        reduction.sums_size = 0
    reduce_rows_in(state.team, &reduction, state.product, state.memory, &context, 1)


cdef int _take_step(void* argument, Py_ssize_t first, Py_ssize_t count, double* norms, void* scratch) noexcept nogil:
    """Update the solution and the residual, and sum the preconditioned squared norms."""
    cdef Iteration state = (<Iteration*>argument)[0]
    cdef Py_ssize_t level, lane, index
    for level in range(first, first + count):
        for lane in range(LANES):
            index = LANES * level + lane
            state.solution[index] += state.lengths[lane] * state.direction[index]
            state.residual[index] -= state.lengths[lane] * state.product[index]
            norms[lane] += state.preconditioner[level] * state.residual[index] * state.residual[index]
    return STATUS_OK


cdef int _update_direction(void* argument, Py_ssize_t first, Py_ssize_t count, double* sums,
                           void* scratch) noexcept nogil:
    cdef Iteration state = (<Iteration*>argument)[0]
    cdef Py_ssize_t level, lane, index
    for level in range(first, first + count):
        for lane in range(LANES):
            index = LANES * level + lane
            state.direction[index] = (
                state.ratios[lane] * state.direction[index] + state.preconditioner[level] * state.residual[index]
            )
    return STATUS_OK


cdef int _sum_curvatures(void* argument, Py_ssize_t first, Py_ssize_t count, double* curvatures,
                         void* scratch) noexcept nogil:
    cdef const Iteration* state = <Iteration*>argument
    cdef Py_ssize_t level, lane
    for level in range(first, first + count):
        for lane in range(LANES):
            curvatures[lane] += state.direction[LANES * level + lane] * state.product[LANES * level + lane]
    return STATUS_OK


cdef void _reduce_levels(Iteration* state, BlockTask task, double* sums) noexcept nogil:
    cdef void* context = state
    state.level_reduction.task = task
    reduce_rows_in(state.team, &state.level_reduction, sums, state.memory, &context, 1)


cdef Py_ssize_t _iterate(Iteration* state, const double* first_sums) noexcept nogil:
    """Return the number of iterations. On entry `residual` holds the other factors' sums, and `direction` is 0."""
    cdef double norms[<int>LANES]
    cdef double previous_norms[<int>LANES]
    cdef double curvatures[<int>LANES]
    cdef double decrease[<int>LANES]
    cdef bint is_active[<int>LANES]
    cdef Py_ssize_t iteration, lane, active_count
    cdef double condition
    for lane in range(LANES):
        state.lengths[lane], previous_norms[lane], decrease[lane], is_active[lane] = 1, 0, 0, True
    _run_pass(state, state.solution, first_sums, NULL)
    _reduce_levels(state, _take_step, norms)
    for iteration in range(MAX_ITERATIONS):
        # The squared error is at most the squared residual times the condition number, which the iterations reveal.
        condition, active_count = 1 + (max(iteration, state.expected_count) / 4.0) ** 2, 0
        for lane in range(LANES):
            is_active[lane] = is_active[lane] and (
                condition * norms[lane] > state.tolerance[lane] + state.relative_tolerance * decrease[lane]
            )
            state.ratios[lane] = norms[lane] / previous_norms[lane] if iteration and is_active[lane] else 0
            previous_norms[lane] = norms[lane]
            active_count += is_active[lane]
        if active_count == 0 or should_stop(state.team):
            return iteration
        _reduce_levels(state, _update_direction, curvatures)
        _run_pass(state, state.direction, NULL, NULL)
        _reduce_levels(state, _sum_curvatures, curvatures)
        for lane in range(LANES):
            is_active[lane] = is_active[lane] and curvatures[lane] > MIN_CURVATURE * norms[lane]
            state.lengths[lane] = norms[lane] / curvatures[lane] if is_active[lane] else 0
            decrease[lane] += state.lengths[lane] * norms[lane]
        _reduce_levels(state, _take_step, norms)
    return MAX_ITERATIONS


cdef class Demeaning:
    """The factors of `columns`, whose effects are numbered in the order of `level_counts`.

    A row is skipped if its first index is negative. Other rows must have an index for every factor.
    """

    cdef SortedCells cells
    cdef Py_ssize_t input_rows
    cdef const int32_t[::1] first_codes, order, row_bounds, cell_bounds
    cdef const int32_t[:, ::1] codes
    cdef readonly Py_ssize_t max_iteration_count
    cdef readonly bint has_converged

    def __init__(self, ThreadTeam team not None, EffectColumns columns not None, level_counts):
        if sum(level_counts) != columns.entries.effect_count:
            raise ValueError(f"level_counts is {level_counts}, expected {columns.entries.effect_count} effects in all.")
        self.input_rows, self.has_converged, self.first_codes = columns.entries.row_count, True, columns.indices[0]
        self.cells.level_count, self.cells.factor_count = level_counts[0], len(level_counts) - 1
        if self.cells.factor_count:
            self.order, self.row_bounds, self.cell_bounds, self.codes = sort_cells(team, columns, level_counts)
            self.cells.cell_count, self.cells.other_count = self.codes.shape[0], sum(level_counts[1:])
            self.cells.bounds, self.cells.codes = &self.cell_bounds[0], &self.codes[0, 0]

    def build_cell_indices(self):
        """Return the effects of each cell, as factors x cells. There must be several factors."""
        cdef int32_t[:, ::1] indices = np.empty((self.cells.factor_count + 1, self.cells.cell_count), np.int32)
        cdef Py_ssize_t level, cell, factor
        for level in range(self.cells.level_count):
            for cell in range(self.cell_bounds[level], self.cell_bounds[level + 1]):
                indices[0, cell] = level
                for factor in range(self.cells.factor_count):
                    indices[factor + 1, cell] = self.codes[cell, factor] + self.cells.level_count
        return indices.base

    def sort_weights(self, ThreadTeam team not None, const double[::1] weights not None):
        """Return the cells' weights, the effects' weights, and the reciprocals of their diagonal elements, or 0.

        The diagonal is that of the Schur complement for the other factors, so a level counts only the rows that link
        it to other levels. A single factor needs no sorted weights.
        """
        if weights.shape[0] != self.input_rows:
            raise ValueError(f"weights has {weights.shape[0]} rows, expected {self.input_rows}.")
        cdef Py_ssize_t split = self.cells.level_count, level, row
        cdef double[::1] sorted_weights = np.empty(self.cells.cell_count), sums = np.empty(2 * self.cells.other_count)
        cdef double[::1] totals = np.zeros(split + self.cells.other_count), reciprocals = np.zeros(totals.shape[0])
        if self.cells.factor_count == 0:
            for row in range(self.input_rows):
                if self.first_codes[row] >= 0:
                    totals[self.first_codes[row]] += weights[row]
            for level in range(split):
                reciprocals[level] = _invert_weight(totals[level])
            return sorted_weights.base, totals.base, reciprocals.base
        cdef WeightContext context = WeightContext(
            &self.cells, &self.order[0], &self.row_bounds[0], &weights[0], &sorted_weights[0], &totals[0],
            &reciprocals[0]
        )
        cdef Reduction reduction = self._plan_reduction(self.row_bounds[split])
        reduction.task, reduction.context, reduction.sums_size = _sum_weights, &context, sums.shape[0]
        reduction.scratch_bytes = self.cells.other_count * sizeof(double)
        reduce_or_raise(team, &reduction, &sums[0])
        for level in range(self.cells.other_count):
            totals[split + level] = sums[2 * level]
            if sums[2 * level + 1] > MIN_DIAGONAL * sums[2 * level] + 1e-300:
                reciprocals[split + level] = 1 / sums[2 * level + 1]
        return sorted_weights.base, totals.base, reciprocals.base

    def solve(self, ThreadTeam team not None, const double[::1] sorted_weights not None,
              const double[::1] reciprocals not None, sums, start, tolerances, double relative_tolerance):
        """Return the effects E that solve Z' W Z E = `sums`, and the residuals of the other factors' equations.

        `start` holds the other factors' initial effects, or is None. A column has converged when its error in the
        norm of Z' W Z, squared, is below its tolerance plus `relative_tolerance` times the decrease since the start.
        """
        cdef Py_ssize_t split = self.cells.level_count, other_count = self.cells.other_count, width = sums.shape[1]
        is_sorted = sorted_weights.shape[0] == self.cells.cell_count
        if not (is_sorted and reciprocals.shape[0] == len(sums) == split + other_count):
            raise ValueError(f"sums has shape {sums.shape}, expected {split + other_count} rows and sorted weights.")
        if self.cells.factor_count == 0:
            return sums * np.asarray(reciprocals)[:, None], np.zeros((0, width))
        effects, residuals = np.zeros(sums.shape), np.empty((other_count, width))
        work = np.empty((4, other_count, LANES))
        cdef const double[:, ::1] first_sums = np.ascontiguousarray(sums)
        cdef double[:, ::1] first_effects = effects
        cdef double[:, :, ::1] others = work
        cdef Iteration state
        cdef Py_ssize_t column, count, lane, iteration_count
        state.team, state.cells, state.preconditioner = &team.team, self.cells, &reciprocals[split]
        state.cells.weights, state.cells.reciprocals = &sorted_weights[0], &reciprocals[0]
        state.solution, state.residual = &others[0, 0, 0], &others[1, 0, 0]
        state.direction, state.product = &others[2, 0, 0], &others[3, 0, 0]
        state.relative_tolerance, state.reduction = relative_tolerance, self._plan_reduction(self.cells.cell_count)
        cdef Py_ssize_t part_count = max(min(other_count // MIN_PART_LEVELS, <Py_ssize_t>MAX_PARTS), 1)
        state.level_reduction = Reduction(NULL, NULL, other_count, (other_count - 1) // part_count + 1, LANES, 0)
        state.memory = allocate_large(max(count_reduction_bytes(state.team, &state.reduction),
                                          count_reduction_bytes(state.team, &state.level_reduction)))
        if state.memory == NULL:
            raise MemoryError
        try:
            for column in range(0, width, LANES):
                count, span = min(<Py_ssize_t>LANES, width - column), slice(column, column + LANES)
                state.cells.lane_count, state.cells.first_stride, work[:3] = count, width, 0
                work[0, :, :count], work[1, :, :count] = 0 if start is None else start[:, span], sums[split:, span]
                for lane in range(LANES):
                    state.tolerance[lane] = tolerances[column + lane] if lane < count else 0
                state.expected_count = self.max_iteration_count
                with nogil:
                    iteration_count = _iterate(&state, &first_sums[0, column])
                    _run_pass(&state, state.solution, &first_sums[0, column], &first_effects[0, column])
                team.raise_if_stopped()
                self.max_iteration_count = max(self.max_iteration_count, iteration_count)
                self.has_converged &= iteration_count < MAX_ITERATIONS
                effects[split:, span], residuals[:, span] = work[:2, :, :count]
        finally:
            free_aligned(state.memory)
        return effects, residuals

    cdef Reduction _plan_reduction(self, Py_ssize_t count) noexcept:
        cdef Py_ssize_t row_count = max(count, 1), other_count = self.cells.other_count
        cdef Py_ssize_t part_count = max(row_count * self.cells.factor_count // (CODES_PER_LEVEL * other_count), 2)
        cdef Py_ssize_t block_count = max(2 * min(part_count, <Py_ssize_t>MAX_PARTS, row_count // MIN_PART_ROWS), 1)
        return Reduction(_multiply_cells, NULL, row_count, (row_count - 1) // block_count + 1, LANES * other_count, 0)
