"""Products with the columns of grouped effects, which are stored as one index for each row and term."""

from libc.stdint cimport uint8_t, uint32_t
from libc.stdlib cimport free, malloc

import numpy as np

from probreg._core.runtime.blocks cimport Matrix, pack_rows, view_matrix
from probreg._core.runtime.thread_team cimport Team, ThreadTeam, get_team_size, run_tasks, should_stop


cdef extern from * nogil:
    void __builtin_prefetch(const void* address)


cdef enum:
    TASK_ROWS = 16384
    BLOCK_ROWS = 128
    BLOCK_STRIDE = 144
    BLOCK_COLUMNS = 32
    POLL_ROWS = 1 << 16
    MAX_CACHED_VALUES = 32768


cdef struct ProductContext:
    const EffectEntries* entries
    const double* effects
    Py_ssize_t width
    double* out


cdef struct SumContext:
    Team* team
    const EffectEntries* entries
    const double* weights
    const Py_ssize_t* weight_rows  # the row of `weights` for each predictor
    Matrix* matrices
    Py_ssize_t matrix_count
    const double* shift
    const int32_t* levels
    double* sums
    Py_ssize_t sums_stride
    double* scratch
    Py_ssize_t strip_count
    # Columns, without entries if there are none, whose product with `effects` from `first_row` on is subtracted.
    EffectEntries projection
    const double* effects
    Py_ssize_t effects_stride, first_row


# The rows of one strip in a block, whose values are packed by columns.
cdef struct StripBlock:
    Py_ssize_t entry, first, count, first_column
    const int32_t* rows
    double* values


cdef struct IndexContext:
    const int32_t* codes
    const uint8_t* is_active
    Py_ssize_t row_count
    int32_t level_count, width, start
    int32_t* indices


cdef void _add_product_rows(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef const ProductContext* context = <ProductContext*>argument
    cdef const EffectEntries* entries = context.entries
    cdef Py_ssize_t first = task * TASK_ROWS, end = min(first + TASK_ROWS, entries.row_count)
    cdef Py_ssize_t width = context.width, entry, row, column
    cdef const double* effects = context.effects
    cdef const int32_t* indices
    cdef double* out
    cdef double value
    for entry in range(entries.entry_count):
        indices = entries.indices + entry * entries.row_count
        out = context.out + entries.predictors[entry] * entries.row_count * width
        if width == 1 and entries.values == NULL:
            for row in range(first, end):
                if indices[row] >= 0:
                    out[row] += effects[indices[row]]
            continue
        for row in range(first, end):
            if indices[row] >= 0:
                value = 1 if entries.values == NULL else entries.values[entry * entries.row_count + row]
                for column in range(width):
                    out[row * width + column] += value * effects[indices[row] * width + column]


cdef inline const double* _get_weights(const SumContext* context, Py_ssize_t entry) noexcept nogil:
    return context.weights + context.weight_rows[context.entries.predictors[entry]] * context.entries.row_count


cdef void _sum_indicators(void* argument, Py_ssize_t entry, int worker) noexcept nogil:
    """Add each row to the column of its level, or without levels to the first column."""
    cdef const SumContext* context = <SumContext*>argument
    cdef const EffectEntries* entries = context.entries
    cdef const int32_t* indices = entries.indices + entry * entries.row_count
    cdef const double* values = NULL if entries.values == NULL else entries.values + entry * entries.row_count
    cdef const double* weights = _get_weights(context, entry)
    cdef const int32_t* levels = context.levels
    cdef double* sums = context.sums
    cdef Py_ssize_t stride = context.sums_stride, row, column
    for row in range(entries.row_count):
        column = 0 if levels == NULL else levels[row]
        if indices[row] >= 0 and column >= 0:
            sums[indices[row] * stride + column] += weights[row] if values == NULL else weights[row] * values[row]


cdef inline void _prefetch_effects(const EffectEntries* entries, const int32_t* indices, StripBlock block,
                                   const double* effects, Py_ssize_t stride) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(block.count if entries.effect_count * stride > MAX_CACHED_VALUES else 0):
        __builtin_prefetch(effects + indices[block.rows[i]] * stride)


cdef inline void _subtract_projection(const SumContext* context, StripBlock block, Py_ssize_t width) noexcept nogil:
    cdef EffectEntries entries = context.projection
    cdef const double* effects = context.effects + block.first_column
    cdef Py_ssize_t stride = context.effects_stride, first = context.first_row + block.first, entry, i, row, column
    cdef double totals[<int>BLOCK_COLUMNS]
    cdef Py_ssize_t position
    cdef double value
    for entry in range(entries.entry_count):
        _prefetch_effects(&entries, entries.indices + entry * entries.row_count + first, block, effects, stride)
    for i in range(block.count if entries.entry_count else 0):
        row = block.rows[i]
        for column in range(width):
            totals[column] = 0
        for entry in range(entries.entry_count):
            position = entry * entries.row_count + first + row
            if entries.indices[position] >= 0:
                value = 1 if entries.values == NULL else entries.values[position]
                for column in range(width):
                    totals[column] += value * effects[entries.indices[position] * stride + column]
        for column in range(width):
            block.values[column * BLOCK_STRIDE + row] -= totals[column]


cdef inline void _scatter_block(const SumContext* context, StripBlock block, Py_ssize_t width) noexcept nogil:
    cdef const EffectEntries* entries = context.entries
    cdef Py_ssize_t first = block.entry * entries.row_count + block.first, stride = context.sums_stride, i, row, column
    cdef const int32_t* indices = entries.indices + first
    cdef const double* values = NULL if entries.values == NULL else entries.values + first
    cdef const double* weights = _get_weights(context, block.entry) + block.first
    cdef double* sums = context.sums + block.first_column
    cdef double weight
    _subtract_projection(context, block, width)
    _prefetch_effects(entries, indices, block, sums, stride)
    for i in range(block.count):
        row = block.rows[i]
        if indices[row] >= 0:
            weight = weights[row] if values == NULL else weights[row] * values[row]
            for column in range(width):
                sums[indices[row] * stride + column] += weight * block.values[column * BLOCK_STRIDE + row]


cdef void _add_block(const SumContext* context, StripBlock block, Py_ssize_t width) noexcept nogil:
    # A constant width lets the compiler unroll the loops over the columns.
    if width == 2:
        _scatter_block(context, block, 2)
    elif width == 3:
        _scatter_block(context, block, 3)
    elif width == 4:
        _scatter_block(context, block, 4)
    elif width:
        _scatter_block(context, block, width)


cdef void _sum_matrices(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef const SumContext* context = <SumContext*>argument
    cdef int32_t rows[<int>BLOCK_ROWS]
    cdef StripBlock block = StripBlock(
        task // context.strip_count, 0, 0, 0, &rows[0], context.scratch + worker * BLOCK_COLUMNS * BLOCK_STRIDE
    )
    cdef Py_ssize_t row_count = context.entries.row_count, count, index, column, width
    cdef const int32_t* indices = context.entries.indices + block.entry * row_count
    cdef Py_ssize_t strip = task % context.strip_count
    cdef Matrix part
    for index in range(BLOCK_ROWS):
        rows[index] = index
    while block.first < row_count and not (block.first % POLL_ROWS == 0 and should_stop(context.team)):
        count, block.first_column, width = min(<Py_ssize_t>BLOCK_ROWS, row_count - block.first), 0, 0
        block.count = count
        if context.strip_count > 1:
            block.count = select_strip_rows(indices + block.first, count, strip, context.strip_count, rows)
        for index in range(context.matrix_count if block.count else 0):
            part, column = context.matrices[index], 0
            while column < context.matrices[index].columns:
                part.data = context.matrices[index].data + column * part.column_stride
                part.columns = min(BLOCK_COLUMNS - width, context.matrices[index].columns - column)
                pack_rows(&part, block.first, count, context.shift + block.first_column + width, NULL,
                          block.values + width * BLOCK_STRIDE, BLOCK_STRIDE)
                column, width = column + part.columns, width + part.columns
                if width == BLOCK_COLUMNS:
                    _add_block(context, block, width)
                    block.first_column, width = block.first_column + width, 0
        _add_block(context, block, width)
        block.first += BLOCK_ROWS


cdef void _write_index_rows(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef IndexContext context = (<IndexContext*>argument)[0]
    cdef Py_ssize_t first = task * TASK_ROWS, end = min(first + TASK_ROWS, context.row_count), entry, row
    cdef int32_t* indices
    cdef int32_t code, start
    for entry in range(context.width):
        indices, start = context.indices + entry * context.row_count, context.start + entry
        for row in range(first, end):
            code = context.codes[row]
            indices[row] = (start + code * context.width) | -<int32_t>(<uint32_t>code >= <uint32_t>context.level_count)
        for row in range(first, end if context.is_active != NULL else 0):
            indices[row] |= -<int32_t>(not context.is_active[row])


def write_indices(ThreadTeam team not None, const int32_t[::1] codes not None, int32_t level_count, int32_t start,
                  const uint8_t[::1] is_active, int32_t[:, ::1] out not None):
    """Write the indices of one term's effects, which run from `start` level by level, to `out` (effects x rows).

    A row gets -1 if its code is not below `level_count`, or if it is not active.
    """
    if codes.shape[0] != out.shape[1] or (is_active is not None and is_active.shape[0] != out.shape[1]):
        raise ValueError(f"codes or is_active does not have the {out.shape[1]} rows of out.")
    cdef IndexContext context = IndexContext(&codes[0], NULL, out.shape[1], level_count, out.shape[0], start,
                                             &out[0, 0])
    if is_active is not None:
        context.is_active = &is_active[0]
    with nogil:
        run_tasks(&team.team, _write_index_rows, &context, (context.row_count + TASK_ROWS - 1) // TASK_ROWS)
    team.raise_if_stopped()


cdef class EffectColumns:
    """A matrix Z whose row i has `values[e, i]` in column `indices[e, i]`, for the predictor `predictors[e]`.

    No two entries may share a column. `values` is None if all are 1. An entry with a negative index is absent.
    """

    def __init__(self, const int32_t[:, ::1] indices not None, const double[:, ::1] values,
                 const int32_t[::1] predictors not None, Py_ssize_t effect_count, Py_ssize_t predictor_count):
        self.indices, self.predictors = np.asarray(indices), np.asarray(predictors)
        self.values, self.predictor_count = None if values is None else np.asarray(values), predictor_count
        if predictors.shape[0] != indices.shape[0] or (values is not None and self.values.shape != self.indices.shape):
            raise ValueError(f"values and predictors do not match indices, which has shape {self.indices.shape}.")
        if self.indices.max(initial=-1) >= effect_count:
            raise ValueError(f"indices has {self.indices.max()}, expected less than effect_count={effect_count}.")
        if not 0 <= self.predictors.min() <= self.predictors.max() < predictor_count:
            raise ValueError(f"predictors is {self.predictors}, expected values below {predictor_count}.")
        self.entries = EffectEntries(
            indices.shape[1], indices.shape[0], effect_count, &indices[0, 0], NULL, &predictors[0]
        )
        if values is not None:
            self.entries.values = &values[0, 0]

    def add_product(self, ThreadTeam team not None, const double[:, ::1] effects not None,
                    double[:, :, ::1] out not None):
        """Add Z times `effects` (effects x width) to `out` (predictors x rows x width)."""
        expected_shape = self.predictor_count, self.entries.row_count, effects.shape[1]
        if effects.shape[0] != self.entries.effect_count or np.shape(out) != expected_shape:
            raise ValueError(f"effects has shape {np.shape(effects)} and out {np.shape(out)}, which do not match Z.")
        cdef ProductContext context = ProductContext(&self.entries, &effects[0, 0], effects.shape[1], &out[0, 0, 0])
        with nogil:
            run_tasks(&team.team, _add_product_rows, &context, (self.entries.row_count + TASK_ROWS - 1) // TASK_ROWS)
        team.raise_if_stopped()

    def add_sums(self, ThreadTeam team not None, const double[:, ::1] weights not None, weight_rows,
                 double[:, :] sums not None, *, matrices=(), const double[::1] shift=None,
                 const int32_t[::1] levels=None, projection=None):
        """Add Z' W B to `sums`, where an entry of predictor k has the weights `weights[weight_rows[k]]`.

        B is the columns of `matrices` less `shift`, or the indicators of `levels` (none if negative), or else ones.
        `projection` has other columns, their effects and a first row. From there their product is subtracted from B.
        """
        cdef const Py_ssize_t[::1] rows = np.asarray(weight_rows, np.intp)
        cdef SumContext context = SumContext(
            &team.team, &self.entries, &weights[0, 0], &rows[0], NULL, len(matrices), NULL, NULL, &sums[0, 0],
            sums.strides[0] // sizeof(double), NULL, 1, EffectEntries(0, 0, 0, NULL, NULL, NULL), NULL, 0, 0
        )
        cdef Py_ssize_t width = 1, index
        row_counts = {weights.shape[1], self.entries.row_count, *map(len, matrices)}
        if matrices:
            width, context.shift = sum([matrix.shape[1] for matrix in matrices]), &shift[0]
        elif levels is not None:
            width, context.levels = np.max(levels, initial=-1) + 1, &levels[0]
            row_counts.add(levels.shape[0])
        if (
            len(row_counts) > 1
            or rows.shape[0] != self.predictor_count
            or not 0 <= np.min(rows) <= np.max(rows) < weights.shape[0]
            or sums.shape[0] != self.entries.effect_count
            or sums.shape[1] < width
            or (width > 1 and sums.strides[1] != sizeof(double))
            or (matrices and (shift is None or shift.shape[0] != width))
        ):
            raise ValueError(f"weights has shape {np.shape(weights)} and sums {np.shape(sums)}, which do not match Z.")
        cdef EffectColumns other
        cdef const double[:, ::1] effects
        if projection is not None:
            other, effects, context.first_row = projection
            if np.shape(effects) != (other.entries.effect_count, width) or not (
                0 <= context.first_row <= other.entries.row_count - self.entries.row_count
            ):
                raise ValueError(f"projection does not match {self.entries.row_count} rows and {width} columns.")
            context.projection, context.effects, context.effects_stride = other.entries, &effects[0, 0], width
        context.strip_count = count_strips(&self.entries, self.entries.entry_count, team.team.size)
        cdef Py_ssize_t scratch_size = get_team_size(&team.team) * BLOCK_COLUMNS * BLOCK_STRIDE
        context.scratch = <double*>malloc(scratch_size * sizeof(double) + context.matrix_count * sizeof(Matrix))
        if context.scratch == NULL:
            raise MemoryError
        context.matrices = <Matrix*>(context.scratch + scratch_size)
        try:
            for index in range(context.matrix_count):
                context.matrices[index] = view_matrix(matrices[index])
            with nogil:
                if context.matrix_count:
                    run_tasks(&team.team, _sum_matrices, &context, self.entries.entry_count * context.strip_count)
                else:
                    run_tasks(&team.team, _sum_indicators, &context, self.entries.entry_count)
        finally:
            free(context.scratch)
        team.raise_if_stopped()
