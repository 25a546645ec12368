"""A pass over rows that are codes into tables. It sums scores by code, and weights by pairs of codes."""

from libc.stdint cimport uint16_t
from libc.string cimport memset

import numpy as np

from probreg._core.design.columns cimport get_entry_kernels
from probreg._core.families.family cimport (
    INFORMATION_EXPECTED, INFORMATION_OBSERVED, SUMMARY_SIZE, Derivatives, FamilyBlock, add_summary, evaluate_family,
)
from probreg._core.families.family_arrays cimport (
    FamilyArrayContext, FamilyRows, plan_blocks, read_block, sum_span_blocks,
)
from probreg._core.glm.pass_source cimport FIRST_PREDICTOR_TOTAL, TOTAL_LOSS, TOTAL_WEIGHT, count_totals
from probreg._core.runtime.blocks cimport add_cross_products, pad_row_count, view_matrix
from probreg._core.runtime.reduction cimport Reduction, count_parts, reduce_rows_in
from probreg._core.runtime.status cimport STATUS_NO_MEMORY, STATUS_OK
from probreg._core.runtime.thread_team cimport get_team_size


cdef enum:
    MAX_SPANS = 32
    MAX_STRIPS = 32


# The layout of each row of the `pairs` array.
cdef struct PairTable:
    Py_ssize_t left, right  # the two variables
    Py_ssize_t offset, width  # among the pair sums; the table has a row of `width` for each left code
    Py_ssize_t basis  # the offset of the right variable's basis rows, or -1 if the table has a column for each code


cdef struct TableContext:
    FamilyArrayContext rows  # its predictor is the offset
    bint is_summary
    Py_ssize_t variable_count, pair_count
    const uint16_t* codes  # variables x rows
    const Py_ssize_t* starts  # each variable's first value, and then their number
    const double* values  # each code's term in the predictor
    const PairTable* pairs
    const double* bases
    # A task fills every `strip_count`-th pair table. The first strip also computes all other sums.
    int strip, strip_count


cdef inline const uint16_t* _get_codes(const TableContext* context, Py_ssize_t variable,
                                       Py_ssize_t first) noexcept nogil:
    return context.codes + variable * context.rows.y.rows + first


cdef void _add_pairs(const TableContext* context, Py_ssize_t first, Py_ssize_t count, const double* weights,
                     double* sums) noexcept nogil:
    cdef const uint16_t* left
    cdef const uint16_t* right
    cdef double* table
    cdef PairTable pair
    cdef Py_ssize_t index, i
    for index in range(context.pair_count):
        if (index + 1) % context.strip_count != context.strip:
            continue
        pair = context.pairs[index]
        left, right = _get_codes(context, pair.left, first), _get_codes(context, pair.right, first)
        table = sums + pair.offset
        if pair.basis >= 0:
            get_entry_kernels().add_coded_rows(count, left, right, weights, context.bases + pair.basis, pair.width,
                                               table)
            continue
        for i in range(count):
            table[left[i] * pair.width + right[i]] += weights[i]


cdef inline void _add_dot(const FamilyBlock* rows, const double* a, const double* b, double* total) noexcept nogil:
    add_cross_products(rows.count, rows.stride, a, 1, b, 1, <const double*>NULL, False, total, 1)


cdef int _sum_block(void* argument, Py_ssize_t first, Py_ssize_t count, double* sums, void* memory) noexcept nogil:
    cdef const TableContext* context = <TableContext*>argument
    cdef double* scratch = <double*>memory
    cdef FamilyBlock rows = read_block(&context.rows, first, count, scratch)
    cdef double* predictor = <double*>rows.predictor
    cdef double* ones = scratch + context.rows.inputs * rows.stride
    cdef Derivatives out = Derivatives(NULL, ones + rows.stride, ones + 2 * rows.stride, context.rows.out.options, NULL)
    cdef const uint16_t* codes
    cdef const double* values
    cdef double* table
    cdef Py_ssize_t variable, i
    if not context.rows.predictor.columns:
        memset(predictor, 0, pad_row_count(count) * sizeof(double))
    for variable in range(context.variable_count):
        codes, values = _get_codes(context, variable, first), context.values + context.starts[variable]
        for i in range(count):
            predictor[i] += values[codes[i]]
    if context.is_summary:
        add_summary(&context.rows.family, &rows, context.rows.estimate, sums)
        return STATUS_OK
    cdef double loss = evaluate_family(&context.rows.family, &rows, &out)
    _add_pairs(context, first, count, out.information,
               sums + count_totals(1) + 2 * context.starts[context.variable_count])
    if context.strip:
        return STATUS_OK
    sums[<int>TOTAL_LOSS] += loss
    if rows.weight == NULL:
        sums[<int>TOTAL_WEIGHT] += count
    else:
        _add_dot(&rows, rows.weight, ones, sums + TOTAL_WEIGHT)
    _add_dot(&rows, out.information, ones, sums + FIRST_PREDICTOR_TOTAL)
    _add_dot(&rows, out.score, out.score, sums + FIRST_PREDICTOR_TOTAL + 1)
    sums += count_totals(1)
    for variable in range(context.variable_count):
        codes, table = _get_codes(context, variable, first), sums + 2 * context.starts[variable]
        for i in range(count):
            table[2 * codes[i]] += out.score[i]
            table[2 * codes[i] + 1] += out.information[i]
    return STATUS_OK


cdef int _sum_span(void* argument, Py_ssize_t first, Py_ssize_t count, double* sums, void* scratch) noexcept nogil:
    return sum_span_blocks(&(<TableContext*>argument).rows, _sum_block, argument, first, count, sums, scratch)


cdef int _reduce_in_strips(TableContext context, const Reduction* reduction, double* sums) noexcept nogil:
    """Divide the pair tables among the threads that the spans leave idle. No sum changes its order."""
    cdef TableContext strip_contexts[MAX_STRIPS]
    cdef void* contexts[MAX_STRIPS]
    cdef Py_ssize_t max_count = 1 if context.is_summary else min(context.pair_count, <Py_ssize_t>MAX_STRIPS)
    cdef int index
    context.strip_count = max(min(get_team_size(context.rows.team) // count_parts(reduction), max_count), 1)
    for index in range(context.strip_count):
        context.strip = index
        strip_contexts[index], contexts[index] = context, &strip_contexts[index]
    return reduce_rows_in(context.rows.team, reduction, sums, NULL, contexts, context.strip_count)


def sum_tables(FamilyRows rows not None, offset, const uint16_t[:, ::1] codes not None,
               const Py_ssize_t[::1] starts not None, const double[::1] values not None,
               const Py_ssize_t[:, ::1] pairs not None, const double[::1] bases not None, Py_ssize_t pair_size, *,
               bint is_summary, bint expected, int estimate, shape):
    """Return a family's summary sums, or the totals, each code's score and information, and the tables of `pairs`.

    The family has one predictor. The caller ensures that the codes and `pairs` stay within their tables.
    """
    cdef TableContext context = TableContext(
        rows=rows.context, is_summary=is_summary, variable_count=codes.shape[0], pair_count=pairs.shape[0],
        codes=&codes[0, 0], starts=&starts[0], values=&values[0], pairs=<const PairTable*>&pairs[0, 0], bases=&bases[0],
        strip=0, strip_count=1
    )
    if codes.shape[1] != context.rows.y.rows or context.rows.family.predictors != 1:
        raise ValueError(f"codes has {codes.shape[1]} rows, expected {context.rows.y.rows}, for one predictor.")
    context.rows.predictor, context.rows.packed, context.rows.estimate = view_matrix(offset), 1, estimate
    context.rows.out.options = INFORMATION_EXPECTED if expected else INFORMATION_OBSERVED
    context.rows.family.dispersion, context.rows.family.power = shape
    cdef Py_ssize_t size = SUMMARY_SIZE if is_summary else count_totals(1) + 2 * values.shape[0] + pair_size, spans = 2
    # Clearing and merging the tables would dominate a span that had fewer rows than sums.
    while spans < MAX_SPANS and codes.shape[1] > 2 * spans * size:
        spans *= 2
    cdef size_t scratch_bytes = plan_blocks(&context.rows) * sizeof(double)
    cdef Reduction reduction = Reduction(
        _sum_span, &context, codes.shape[1], codes.shape[1] // (2 * spans) + 1, size, scratch_bytes
    )
    cdef double[::1] sums = np.empty(size)
    cdef int status
    with nogil:
        status = _reduce_in_strips(context, &reduction, &sums[0])
    if status == STATUS_NO_MEMORY:
        raise MemoryError
    rows.team.raise_if_stopped()
    rows.kernel.raise_if_failed()
    return sums.base
