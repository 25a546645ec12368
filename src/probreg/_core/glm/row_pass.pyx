"""Divide a pass over rows into spans and strips, and merge their sums."""

from libc.stdlib cimport free
from libc.string cimport memcmp, memcpy, memset

from probreg._core.design.columns cimport MAX_BLOCK_ROWS, Columns, choose_block_rows
from probreg._core.design.design_gram cimport (
    assemble_gram, count_gram_scratch_bytes, count_gram_strips, free_plan, plan_gram,
)
from probreg._core.design.zero_copy cimport MIN_WINDOW_ROWS, is_single_matrix, supports_zero_copy
from probreg._core.glm.pass_source cimport (
    PASS_DIAGONAL, PASS_GRADIENT, PASS_HESSIAN, PASS_ROOT, PASS_START, PASS_SUMMARY, LossSource, count_sums,
    count_totals, describe_constant,
)
from probreg._core.glm.row_data cimport RowData
from probreg._core.glm.span_sums cimport RowPassContext, count_buffer_bytes, sum_span
from probreg._core.linalg.blas cimport tpqrt
from probreg._core.linalg.gram cimport GRAM_COLUMN_MULTIPLE, Strip
from probreg._core.runtime.blocks cimport compute_block_stride, free_aligned
from probreg._core.runtime.reduction cimport (
    Reduction, allocate_large, count_parts, count_reduction_bytes, reduce_rows, reduce_rows_in,
)
from probreg._core.runtime.status cimport STATUS_BAD_INPUT, STATUS_NO_MEMORY, STATUS_OK
from probreg._core.runtime.thread_team cimport get_team_size


cdef enum:
    MAX_SPANS = 128
    MAX_ROOT_SPANS = 8
    MAX_LARGE_MATRIX_SPANS = 32  # strips then provide more tasks, without more matrices to clear and merge
    MAX_STRIPS = 32
    # A gradient pass is fastest if its block, and the next one, are far smaller than the second-level cache.
    MAX_GRADIENT_BLOCK_BYTES = 48 * 1024
    # A span of rows should cost this many cycles for each of its sums, or clearing and merging them would dominate.
    CYCLES_PER_SUM = 40
    # A pass without a large matrix has too few strips, so it accepts these lower costs to reach MIN_SPANS.
    MIN_CYCLES_PER_SUM = 4
    MIN_SPAN_CYCLES = 10_000
    MAX_SMALL_MATRIX_SUMS = 20_000
    MIN_SPANS = 16

# The fixed cost of a span, and the cost of a pass above which it has at least two spans.
cdef double SPAN_CYCLES = 5e4, MIN_PARALLEL_CYCLES = 1e7


cdef void _partition_rows(RowPassContext* context) noexcept nogil:
    """Choose the blocks, and the spans of blocks that have separate sums, from the shape alone."""
    cdef const LossSource* source = context.data.source
    cdef int kind = context.request.kind
    cdef Py_ssize_t subsample_stride = context.request.subsample_stride, dense = 0, max_spans = MAX_SPANS, blocks, d
    cdef double cost = source.gradient_cost + (source.hessian_cost if kind == PASS_HESSIAN else 0)
    cdef bint has_large_matrix = kind == PASS_HESSIAN and context.size >= MAX_SMALL_MATRIX_SUMS
    context.rows = (
        source.rows if subsample_stride == 1 else source.rows // (subsample_stride * MAX_BLOCK_ROWS) * MAX_BLOCK_ROWS
    )
    for d in range(context.data.n_designs):
        dense += context.data.designs[d].dense_width
    context.block_rows = (
        choose_block_rows(dense) if kind < PASS_HESSIAN and not context.is_zero_copy else MAX_BLOCK_ROWS
    )
    while (
        context.is_zero_copy
        and kind < PASS_HESSIAN
        and context.block_rows > MIN_WINDOW_ROWS
        and context.block_rows * context.data.designs.matrices.row_stride > MAX_GRADIENT_BLOCK_BYTES
    ):
        context.block_rows //= 2
    if kind == PASS_ROOT:
        max_spans = MAX_ROOT_SPANS if context.rows > 16 * source.size else 1
    elif has_large_matrix:
        max_spans = MAX_LARGE_MATRIX_SPANS
    context.stride = compute_block_stride(min(context.block_rows, max(context.rows, 1)))
    blocks, context.spans = max((context.rows + context.block_rows - 1) // context.block_rows, 1), 1
    cdef double span_cost = CYCLES_PER_SUM * context.size + SPAN_CYCLES
    while 2 * context.spans <= min(max_spans, blocks) and context.rows * cost > context.spans * span_cost:
        context.spans *= 2
    if context.spans == 1 and context.rows * cost > MIN_PARALLEL_CYCLES and max_spans > 1:
        context.spans = 2
    context.span_rows = (blocks + context.spans - 1) // context.spans * context.block_rows
    if (
        kind != PASS_ROOT
        and not has_large_matrix
        and blocks >= MIN_SPANS
        and context.rows * cost > MIN_SPANS * (MIN_CYCLES_PER_SUM * context.size + MIN_SPAN_CYCLES)
    ):
        context.span_rows = min(context.span_rows, blocks // MIN_SPANS * context.block_rows)


cdef void _reorder_parameters(const RowPassContext* context, const double* source, double* destination, bint to_slots,
                              double sign) noexcept nogil:
    cdef const RowData* data = context.data
    cdef const Columns* columns
    cdef Py_ssize_t k, slot, start
    for k in range(context.predictors):
        columns, start = data.designs + (k if data.n_designs > 1 else 0), data.source.starts[k]
        for slot in range(columns.width):
            if to_slots:
                destination[start + slot] = source[start + columns.position[slot]]
            else:
                destination[start + columns.position[slot]] = sign * source[start + slot]


cdef int _write_sums(const RowPassContext* context, double* slot_sums, double* sums) noexcept nogil:
    cdef Py_ssize_t size = context.data.source.size, offset = count_totals(context.predictors), i
    if context.request.kind >= PASS_START:
        memcpy(sums, slot_sums, context.size * sizeof(double))
        return STATUS_OK
    memcpy(sums, slot_sums, offset * sizeof(double))
    for i in range(size if context.request.kind == PASS_ROOT else 0):
        slot_sums[offset + i] += slot_sums[offset + size + i]
    for i in range(1 if context.request.kind == PASS_ROOT else context.vectors):
        # The gradient is minus the score.
        _reorder_parameters(context, slot_sums + offset, sums + offset, False, 1 if i else -1)
        offset += size
    if context.request.kind == PASS_HESSIAN:
        assemble_gram(context.team, &context.plan, slot_sums + context.gram_offset, sums + offset)
    elif context.request.kind == PASS_ROOT:
        memcpy(sums + offset, context.roots, size * size * sizeof(double))
        for i in range(1, context.spans):
            if tpqrt(size, sums + offset, size, context.roots + i * size * size, size, size, True) != STATUS_OK:
                return STATUS_NO_MEMORY
    return STATUS_OK


cdef int _reduce_in_strips(const RowPassContext* context, const Reduction* reduction, double* sums) noexcept nogil:
    """Give the threads that the spans would leave idle a strip of the information each. No sum changes its order."""
    cdef RowPassContext strip_contexts[MAX_STRIPS]
    cdef void* contexts[MAX_STRIPS]
    cdef int count = 1, index, status = STATUS_NO_MEMORY
    if context.request.kind == PASS_HESSIAN:
        count = min(get_team_size(context.team) // count_parts(reduction), count_gram_strips(&context.plan))
        count = min(count, <int>MAX_STRIPS)
    if count <= 1:
        return reduce_rows(context.team, reduction, sums)
    for index in range(count):
        strip_contexts[index], contexts[index] = context[0], &strip_contexts[index]
        strip_contexts[index].plan.strip = Strip(index, count)
    cdef void* memory = allocate_large(count_reduction_bytes(context.team, reduction))
    if memory != NULL:
        status = reduce_rows_in(context.team, reduction, sums, memory, &contexts[0], count)
    free_aligned(memory)
    return reduce_rows(context.team, reduction, sums) if status == STATUS_BAD_INPUT else status


cdef int _reduce_spans(RowPassContext* context, double* sums) noexcept nogil:
    cdef RowData* data = context.data
    cdef const PassRequest* request = context.request
    cdef Py_ssize_t size = data.source.size, root_size = context.spans * size * size if request.kind == PASS_ROOT else 0
    cdef Reduction reduction = Reduction(
        sum_span, context, context.rows, context.span_rows, context.size, count_buffer_bytes(context)
    )
    if request.kind == PASS_HESSIAN and context.is_zero_copy:
        reduction.scratch_bytes += max(
            count_gram_scratch_bytes(&context.plan, context.stride),
            (size + GRAM_COLUMN_MULTIPLE) * context.stride * sizeof(double),
        )
    elif request.kind == PASS_HESSIAN:
        reduction.scratch_bytes += count_gram_scratch_bytes(&context.plan, context.stride)
    elif request.kind == PASS_ROOT:
        reduction.scratch_bytes += size * context.stride * sizeof(double)
    cdef double* slot_sums = <double*>allocate_large((context.size + 3 * size + root_size) * sizeof(double))
    if slot_sums == NULL:
        return STATUS_NO_MEMORY
    context.coef = slot_sums + context.size
    context.shift, context.scale, context.roots = context.coef + size, context.coef + 2 * size, context.coef + 3 * size
    memset(context.roots, 0, root_size * sizeof(double))
    _reorder_parameters(context, request.coef, context.coef, True, 1)
    _reorder_parameters(context, data.source.shift, context.shift, True, 1)
    _reorder_parameters(context, data.source.scale, context.scale, True, 1)
    cdef int status = _reduce_in_strips(context, &reduction, slot_sums)
    if status == STATUS_OK:
        status = _write_sums(context, slot_sums, sums)
    free_aligned(slot_sums)
    return status


cdef int _run_pass(RowData* data, Team* team, const PassRequest* request, double* sums) noexcept nogil:
    cdef const LossSource* source = data.source
    cdef size_t coef_bytes = source.size * sizeof(double)
    cdef int kind = request.kind, status = STATUS_OK
    cdef RowPassContext context
    memset(&context, 0, sizeof(RowPassContext))
    context.data, context.request, context.team, context.predictors = data, request, team, source.predictors
    context.information_columns = (
        context.predictors * (context.predictors + 1) // 2 if kind in (PASS_HESSIAN, PASS_ROOT) else context.predictors
    )
    context.vectors = 3 if kind == PASS_DIAGONAL else 2 if kind == PASS_ROOT else 1
    context.gram_offset = (count_totals(context.predictors) + context.vectors * source.size + 7) // 8 * 8
    context.reads_design = kind != PASS_START and not (
        kind == PASS_SUMMARY and data.cached_stride == request.subsample_stride
        and memcmp(data.cached_coef, request.coef, coef_bytes) == 0
    )
    context.caches_predictor = context.reads_design and data.cached_predictor != NULL and not request.is_intermediate
    context.is_zero_copy = context.predictors == 1 and supports_zero_copy(data.designs) and (
        kind == PASS_GRADIENT or (kind == PASS_HESSIAN and request.working_set == NULL)
    )
    context.prefetches = is_single_matrix(data.designs) and source.rows > 4 * MAX_BLOCK_ROWS
    if kind == PASS_HESSIAN:
        status = plan_gram(
            &context.plan,
            data.designs,
            data.n_designs,
            context.predictors,
            request.working_set,
            request.order,
            request.use_float32,
        )
    context.size = count_sums(source, request) if kind >= PASS_START else context.gram_offset + context.plan.size
    if status == STATUS_OK:
        _partition_rows(&context)
        status = _reduce_spans(&context, sums)
    free_plan(&context.plan)
    if context.caches_predictor:
        memcpy(data.cached_coef, request.coef, coef_bytes)
        data.cached_stride = request.subsample_stride if status == STATUS_OK else 0
    return status


cdef int run_row_pass(void* context, Team* team, const PassRequest* request, double* sums) noexcept nogil:
    if not request.is_constant:
        return _run_pass(<RowData*>context, team, request, sums)
    cdef RowData data = (<RowData*>context)[0]
    cdef Py_ssize_t position = 0, width = data.source.intercept
    cdef Columns ones = Columns(
        width=width, dense_width=width, intercept=width, n_matrices=0, n_indexed=0, matrices=NULL, indexed=NULL,
        position=&position, max_entries=0, entries_per_row=0, spline_count=0, run_count=0, splines=NULL
    )
    cdef LossSource source
    cdef int status = describe_constant(data.source, &source)
    data.source, data.designs, data.n_designs, data.cached_predictor, data.cached_stride = &source, &ones, 1, NULL, 0
    if status == STATUS_OK:
        status = _run_pass(&data, team, request, sums)
    free(source.shift)
    return status
