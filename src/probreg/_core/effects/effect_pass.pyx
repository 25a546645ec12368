"""One pass for all the sums of a model that has one predictor, dense columns and effects."""

from libc.stdint cimport int32_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

import numpy as np

from probreg._core.effects.effect_columns cimport EffectColumns, EffectEntries
from probreg._core.families.family cimport (
    INFORMATION_EXPECTED, INFORMATION_OBSERVED, Derivatives, FamilyBlock, evaluate_family,
)
from probreg._core.families.family_arrays cimport (
    FamilyArrayContext, FamilyRows, plan_blocks, read_block, sum_span_blocks,
)
from probreg._core.runtime.blocks cimport (
    PRODUCT_ADD, Matrix, add_cross_products, multiply_block, pack_rows, pad_row_count, view_matrix,
)
from probreg._core.runtime.reduction cimport Reduction, reduce_or_raise
from probreg._core.runtime.status cimport STATUS_OK


cdef extern from * nogil:
    void __builtin_prefetch(const void* address)


cdef enum:
    TOTAL_COUNT = 3  # the loss, the information and the squared scores
    MAX_SPANS = 32
    MIN_SPAN_ROWS = 4096
    # A span has this many entries for each effect, so that clearing and merging its sums cost little. Sums that fit in
    # the cache need fewer.
    ENTRIES_PER_EFFECT = 16
    ENTRIES_PER_CACHED_EFFECT = 2
    MAX_CACHED_SUMS = 160_000
    PREFETCH_ROWS = 16


cdef struct PassContext:
    FamilyArrayContext rows  # its predictor is the offset
    const EffectEntries* entries
    const double* effects
    Matrix* matrices
    Py_ssize_t matrix_count
    Py_ssize_t width, cross_width  # the columns, which start with a constant; those whose second derivatives are summed
    const double* shift
    const double* scale
    const double* coef
    double min_fraction
    double* information  # of each row, or NULL


cdef void _pack_columns(const PassContext* context, const FamilyBlock* rows, Py_ssize_t first,
                        double* columns) noexcept nogil:
    cdef Py_ssize_t index, column = 1, i
    for index in range(context.matrix_count):
        pack_rows(context.matrices + index, first, rows.count, context.shift + column - 1, context.scale + column - 1,
                  columns + column * rows.stride, rows.stride)
        column += context.matrices[index].columns
    if rows.weight == NULL:
        return
    for i in range(rows.count):
        if rows.weight[i] == 0:
            for column in range(1, context.width):
                columns[column * rows.stride + i] = 0


cdef void _add_effects(const PassContext* context, Py_ssize_t first, Py_ssize_t count,
                       double* predictor) noexcept nogil:
    cdef const EffectEntries* entries = context.entries
    cdef const double* effects = context.effects
    cdef const int32_t* indices
    cdef const double* values
    cdef Py_ssize_t entry, i
    for entry in range(entries.entry_count):
        indices = entries.indices + entry * entries.row_count + first
        values = NULL if entries.values == NULL else entries.values + entry * entries.row_count + first
        for i in range(count):
            if indices[i] >= 0:
                predictor[i] += effects[indices[i]] if values == NULL else values[i] * effects[indices[i]]


cdef inline void _scatter_rows(const PassContext* context, const FamilyBlock* rows, Py_ssize_t first,
                               const Derivatives* out, const double* columns, Py_ssize_t width, double* products,
                               double* sums) noexcept nogil:
    """Add each row's score, and its information times `width` columns, to the sums of its effects."""
    cdef const EffectEntries* entries = context.entries
    cdef const int32_t* indices
    cdef const double* values
    cdef double* target
    cdef Py_ssize_t count = rows.count, stride = rows.stride, size = width + 1, entry, i, column
    for i in range(count):
        products[i * size] = out.score[i]
        for column in range(width):
            products[i * size + 1 + column] = out.information[i] * columns[column * stride + i]
    for entry in range(entries.entry_count):
        indices = entries.indices + entry * entries.row_count + first
        values = NULL if entries.values == NULL else entries.values + entry * entries.row_count + first
        for i in range(count):
            __builtin_prefetch(sums + indices[min(i + PREFETCH_ROWS, count - 1)] * size)
            if indices[i] < 0:
                continue
            target = sums + indices[i] * size
            if values == NULL:
                for column in range(size):
                    target[column] += products[i * size + column]
            else:
                for column in range(size):
                    target[column] += values[i] * products[i * size + column]


cdef double _evaluate_rows(const PassContext* context, const FamilyBlock* rows, Derivatives* out) noexcept nogil:
    """Return the loss. The column after `out.information` is scratch memory."""
    cdef Derivatives expected = Derivatives(NULL, out.score, out.information + rows.stride, INFORMATION_EXPECTED, NULL)
    cdef Py_ssize_t i
    if out.options == INFORMATION_EXPECTED:
        return evaluate_family(&context.rows.family, rows, out)
    evaluate_family(&context.rows.family, rows, &expected)
    cdef double loss = evaluate_family(&context.rows.family, rows, out)
    for i in range(rows.count):
        out.information[i] = max(out.information[i], context.min_fraction * expected.information[i])
    return loss


cdef int _sum_block(void* argument, Py_ssize_t first, Py_ssize_t count, double* sums, void* memory) noexcept nogil:
    cdef const PassContext* context = <PassContext*>argument
    cdef double* scratch = <double*>memory
    cdef FamilyBlock rows = read_block(&context.rows, first, count, scratch)
    cdef Py_ssize_t stride = rows.stride, width = context.width, cross_width = context.cross_width
    cdef double* predictor = <double*>rows.predictor
    cdef double* columns = scratch + context.rows.inputs * stride
    cdef double* score = columns + width * stride
    cdef double* products = score + 3 * stride
    cdef const double* no_weights = NULL
    cdef Derivatives out = Derivatives(NULL, score, score + stride, context.rows.out.options, NULL)
    if not context.rows.predictor.columns:
        memset(predictor, 0, pad_row_count(count) * sizeof(double))
    _pack_columns(context, &rows, first, columns)
    multiply_block(count, stride, <const double*>columns, width, context.coef, 1, predictor, 1, PRODUCT_ADD)
    _add_effects(context, first, count, predictor)
    sums[0] += _evaluate_rows(context, &rows, &out)
    if context.information != NULL:
        memcpy(context.information + first, out.information, count * sizeof(double))
    add_cross_products(count, stride, out.information, 1, columns, 1, no_weights, False, sums + 1, 1)
    add_cross_products(count, stride, score, 1, score, 1, no_weights, False, sums + 2, 1)
    add_cross_products(count, stride, columns, width, score, 1, no_weights, False, sums + TOTAL_COUNT, 1)
    sums += TOTAL_COUNT + width
    if cross_width:
        add_cross_products(count, stride, columns, cross_width, columns, cross_width, out.information, True, sums,
                           cross_width)
    sums += cross_width * cross_width
    # A constant width lets the compiler unroll the loops over the columns.
    if cross_width == 0:
        _scatter_rows(context, &rows, first, &out, columns, 0, products, sums)
    elif cross_width == 1:
        _scatter_rows(context, &rows, first, &out, columns, 1, products, sums)
    elif cross_width == 2:
        _scatter_rows(context, &rows, first, &out, columns, 2, products, sums)
    elif cross_width == 3:
        _scatter_rows(context, &rows, first, &out, columns, 3, products, sums)
    elif cross_width == 4:
        _scatter_rows(context, &rows, first, &out, columns, 4, products, sums)
    else:
        _scatter_rows(context, &rows, first, &out, columns, cross_width, products, sums)
    return STATUS_OK


cdef int _sum_span(void* argument, Py_ssize_t first, Py_ssize_t count, double* sums, void* scratch) noexcept nogil:
    return sum_span_blocks(&(<PassContext*>argument).rows, _sum_block, argument, first, count, sums, scratch)


def sum_effect_rows(FamilyRows rows not None, EffectColumns columns not None, offset, matrices,
                    const double[:, ::1] scaling not None, const double[::1] coef not None,
                    const double[::1] effects not None, *, Py_ssize_t cross_width, double min_fraction,
                    double[::1] information=None):
    """Return the totals, X' s, the lower triangle of X' W X, and Z' s beside Z' W X, for the scores s.

    X is a constant and `matrices`, whose shifts and scales are in `scaling`. Only its first `cross_width` columns are
    multiplied by W, the observed information raised to `min_fraction` of the expected one, or with 0 the expected one.
    `information` receives W.
    """
    cdef Py_ssize_t width = coef.shape[0], row_count = columns.entries.row_count, index, span_count = 1
    if (
        rows.context.family.predictors != 1
        or {rows.context.y.rows, *map(len, matrices), row_count if offset is None else len(offset)} != {row_count}
        or (information is not None and information.shape[0] != row_count)
        or np.shape(scaling) != (2, width - 1)
        or not 0 <= cross_width <= width == 1 + sum([matrix.shape[1] for matrix in matrices])
        or effects.shape[0] != columns.entries.effect_count
    ):
        raise ValueError(f"The arguments do not describe {row_count} rows, {width} columns and one predictor.")
    cdef PassContext context = PassContext(
        rows.context, &columns.entries, &effects[0], NULL, len(matrices), width, cross_width, &scaling[0, 0],
        &scaling[1, 0], &coef[0], min_fraction, NULL
    )
    if information is not None:
        context.information = &information[0]
    # `packed` reserves the information, the columns and their products.
    context.rows.predictor, context.rows.packed = view_matrix(offset), 2 + width + cross_width
    context.rows.out.options = INFORMATION_OBSERVED if min_fraction else INFORMATION_EXPECTED
    cdef bint is_cached = effects.shape[0] * (cross_width + 1) <= MAX_CACHED_SUMS
    cdef Py_ssize_t entries_per_effect = ENTRIES_PER_CACHED_EFFECT if is_cached else ENTRIES_PER_EFFECT
    cdef Py_ssize_t entry_rows = entries_per_effect * effects.shape[0] // columns.entries.entry_count
    while span_count < MAX_SPANS and row_count > 2 * span_count * (MIN_SPAN_ROWS + entry_rows * (span_count > 1)):
        span_count *= 2
    cdef Py_ssize_t gram_start = TOTAL_COUNT + width, cross_start = gram_start + cross_width * cross_width
    result = np.empty(cross_start + effects.shape[0] * (cross_width + 1))
    cdef double[::1] sums = result
    cdef size_t scratch_bytes = plan_blocks(&context.rows) * sizeof(double)
    cdef Reduction reduction = Reduction(
        _sum_span, &context, row_count, row_count // span_count + 1, sums.shape[0], scratch_bytes
    )
    context.matrices = <Matrix*>malloc((context.matrix_count + 1) * sizeof(Matrix))
    if context.matrices == NULL:
        raise MemoryError
    try:
        for index in range(context.matrix_count):
            context.matrices[index] = view_matrix(matrices[index])
        reduce_or_raise(rows.team, &reduction, &sums[0])
    finally:
        free(context.matrices)
    rows.kernel.raise_if_failed()
    return (
        result[:TOTAL_COUNT],
        result[TOTAL_COUNT:gram_start],
        result[gram_start:cross_start].reshape(cross_width, cross_width),
        result[cross_start:].reshape(-1, cross_width + 1),
    )
