"""Sum a family's loss, gradient and information over a span of rows, one block at a time."""

from libc.math cimport fabs, frexp, ldexp
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset

from probreg._core.design.columns cimport (
    MAX_BLOCK_ROWS, Block, add_squares, add_transposed, align_size, assign_block_buffers, clear_unweighted,
    count_block_bytes, load_block, multiply_design,
)
from probreg._core.design.design_gram cimport add_gram, is_nonnegative
from probreg._core.design.zero_copy cimport (
    GRAM_DOUBLE, GRAM_FLOAT, GRAM_NONE, ZERO_COPY_MAX_WIDTH, RowTotals, Window, fits_window, get_zero_copy_kernels,
)
from probreg._core.families.family cimport (
    INFORMATION_DIAGONAL, INFORMATION_EXPECTED, INFORMATION_OBSERVED, LINK_LOG, Derivatives, Family, FamilyBlock,
    add_start_sums, add_summary, evaluate_family, get_family_properties,
)
from probreg._core.glm.pass_source cimport (
    FIRST_PREDICTOR_TOTAL, PASS_DIAGONAL, PASS_HESSIAN, PASS_ROOT, PASS_START, PASS_SUMMARY, TOTAL_LOSS, TOTAL_WEIGHT,
    LossSource, count_totals,
)
from probreg._core.glm.row_root cimport update_information_root
from probreg._core.runtime.blocks cimport ELEMENT_FLOAT64, pack_rows, pad_row_count
from probreg._core.runtime.dispatch cimport get_elementary_kernels
from probreg._core.runtime.status cimport STATUS_BAD_INPUT, STATUS_OK, STATUS_STOPPED
from probreg._core.runtime.thread_team cimport should_stop


cdef enum:
    LEADING_BITS = 24
    # Check for an interrupt after this many blocks, or after each one if there are more sums than the second number.
    POLL_BLOCKS = 32
    MANY_SUMS = 100_000


# One thread's column buffers, in its scratch memory.
cdef struct RowBuffers:
    Block* blocks
    double* y
    double* predictor
    double* offset
    double* score
    double* information
    double* weight
    double* size
    char* scratch
    Window window  # replaces the blocks, unless it has no rows
    Family family  # the request's, with the block's `loss_constant`


cdef size_t _assign_buffers(const RowPassContext* context, char* memory, RowBuffers* buffers) noexcept nogil:
    """Return the bytes up to `scratch`. If `memory` is NULL, only count them."""
    cdef const RowData* data = context.data
    cdef Py_ssize_t stride = context.stride, d
    cdef size_t used = align_size(data.n_designs * sizeof(Block))
    for d in range(data.n_designs):
        if memory != NULL:
            assign_block_buffers(data.designs + d, stride, memory + used, <Block*>memory + d)
        used += count_block_bytes(data.designs + d, stride)
    if memory != NULL:
        buffers.blocks, buffers.y = <Block*>memory, <double*>(memory + used)
        buffers.predictor = buffers.y + data.y.columns * stride
        buffers.offset = buffers.predictor + context.predictors * stride
        buffers.score = buffers.offset + context.predictors * stride
        buffers.information = buffers.score + context.predictors * stride
        buffers.weight = buffers.information + context.information_columns * stride
        buffers.size = buffers.weight + stride
        buffers.scratch = <char*>(buffers.size + stride)
    return used + (data.y.columns + 3 * context.predictors + context.information_columns + 2) * stride * sizeof(double)


cdef size_t count_buffer_bytes(const RowPassContext* context) noexcept nogil:
    return _assign_buffers(context, NULL, NULL)


cdef inline Py_ssize_t _map_to_source_row(const RowPassContext* context, Py_ssize_t row) noexcept nogil:
    """Map a subsample's row to the source: one block from each stride of blocks, at a pseudorandom index."""
    cdef Py_ssize_t subsample_stride = context.request.subsample_stride, run = row // MAX_BLOCK_ROWS
    if subsample_stride == 1:
        return row
    cdef Py_ssize_t index = ((<uint64_t>run * 0x9E3779B97F4A7C15ULL) >> 40) * subsample_stride >> 24
    return (run * subsample_stride + index) * MAX_BLOCK_ROWS + row % MAX_BLOCK_ROWS


cdef inline const double* _load_column(const double* values, Py_ssize_t first, Py_ssize_t rows,
                                       double* scratch) noexcept nogil:
    """Return a vector's rows with their padding, without copying if none is needed."""
    if values == NULL:
        return NULL
    if rows == pad_row_count(rows):
        return values + first
    memcpy(scratch, values + first, rows * sizeof(double))
    memset(scratch + rows, 0, (pad_row_count(rows) - rows) * sizeof(double))
    return scratch


cdef FamilyBlock _load_rows(const RowPassContext* context, RowBuffers* buffers, Py_ssize_t first,
                            Py_ssize_t count) noexcept nogil:
    cdef const RowData* data = context.data
    cdef Py_ssize_t i
    cdef FamilyBlock rows = FamilyBlock(
        count,
        context.stride,
        buffers.y,
        buffers.predictor,
        _load_column(data.weight, first, count, buffers.weight),
        _load_column(data.exposure_or_trials, first, count, buffers.size),
    )
    cdef double smoothing = context.request.smoothing
    if (
        data.y.columns == 1
        and data.y.element_type == ELEMENT_FLOAT64
        and data.y.row_stride == 8
        and <size_t>data.y.data % 8 == 0
    ):
        rows.y = _load_column(<const double*>data.y.data, first, count, buffers.y)
    else:
        pack_rows(&data.y, first, count, NULL, NULL, buffers.y, context.stride)
    if smoothing:
        for i in range(pad_row_count(count)):
            if smoothing == 1 or rows.size == NULL or rows.size[i] > 0:
                buffers.y[i] = (1 - smoothing) * rows.y[i] + smoothing * context.request.smoothing_target
            else:
                buffers.y[i] = rows.y[i]
        rows.y = buffers.y
    if smoothing == 1:
        rows.size = NULL
    return rows


cdef bint _predict_zero_copy(const RowPassContext* context, RowBuffers* buffers, const FamilyBlock* rows,
                             Py_ssize_t first) noexcept nogil:
    """Return False if the rows must be packed instead, for example to clear invalid values in rows of weight 0."""
    cdef Window* window = &buffers.window
    window.matrix, window.first, window.rows = context.data.designs.matrices, first, rows.count
    if not (context.is_zero_copy and fits_window(window.matrix, first, rows.count)):
        return False
    window.intercept, window.shift, window.scale = context.data.designs.intercept, context.shift, context.scale
    window.gram, window.strip = GRAM_NONE, context.plan.strip
    if context.request.kind == PASS_HESSIAN:
        window.gram = GRAM_FLOAT if context.request.use_float32 else GRAM_DOUBLE
    return get_zero_copy_kernels().predict(window, context.coef, buffers.predictor)


cdef void _pack_and_predict(const RowPassContext* context, RowBuffers* buffers, const FamilyBlock* rows,
                            Py_ssize_t first) noexcept nogil:
    cdef const RowData* data = context.data
    cdef Py_ssize_t count = context.predictors // data.n_designs, stride = context.stride, start, d
    cdef double* predictor
    buffers.window.rows = 0
    for d in range(data.n_designs):
        start, predictor = data.source.starts[d], buffers.predictor + d * stride
        load_block(
            data.designs + d, first, rows.count, context.shift + start, context.scale + start, buffers.blocks + d
        )
        multiply_design(data.designs + d, buffers.blocks + d, context.coef + start, count, predictor)
        if rows.weight != NULL:
            clear_unweighted(buffers.blocks + d, rows.weight, predictor)


cdef void _predict_block(const RowPassContext* context, RowBuffers* buffers, const FamilyBlock* rows,
                         Py_ssize_t first) noexcept nogil:
    cdef const RowData* data = context.data
    cdef Py_ssize_t stride = context.stride, d, i
    cdef double* predictor
    cdef const double* offset
    if not _predict_zero_copy(context, buffers, rows, first):
        _pack_and_predict(context, buffers, rows, first)
    if data.offset.columns:
        pack_rows(&data.offset, first, rows.count, NULL, NULL, buffers.offset, stride)
        for d in range(data.offset.columns):
            predictor, offset = buffers.predictor + d * stride, buffers.offset + d * stride
            for i in range(rows.count):
                predictor[i] += offset[i]


cdef inline void _add_weight(const FamilyBlock* rows, double* total) noexcept nogil:
    if rows.weight == NULL:
        total[0] += rows.count
    else:
        total[0] += get_zero_copy_kernels().sum_totals(pad_row_count(rows.count), rows.weight, rows.weight).information


cdef void _add_start(const RowPassContext* context, RowBuffers* buffers, FamilyBlock* rows, Py_ssize_t first,
                     double* sums) noexcept nogil:
    cdef const RowData* data = context.data
    cdef Py_ssize_t k, i, first_offset = 0
    cdef double weight
    if data.offset.columns:
        pack_rows(&data.offset, first, rows.count, NULL, NULL, buffers.offset, context.stride)
    if (
        data.offset.columns
        and context.request.family.link == LINK_LOG
        and not get_family_properties(context.request.family).has_trials
    ):
        # Under the log link an offset is an exposure, which the family's start accounts for exactly.
        get_elementary_kernels().exp(pad_row_count(rows.count), buffers.offset, buffers.offset)
        if rows.size != NULL:
            for i in range(rows.count):
                buffers.offset[i] *= rows.size[i]
        rows.size, first_offset = buffers.offset, 1
    add_start_sums(context.request.family, rows, sums)
    _add_weight(rows, sums + context.predictors + 1)
    for k in range(first_offset, data.offset.columns):
        for i in range(rows.count):
            weight = rows.weight[i] if rows.weight else 1
            if weight != 0:
                sums[context.predictors + 2 + k] += weight * buffers.offset[k * context.stride + i]


cdef void _add_transposed(const RowPassContext* context, const RowBuffers* buffers, const double* values,
                          double* sums) noexcept nogil:
    cdef const RowData* data = context.data
    cdef Py_ssize_t d
    for d in range(data.n_designs):
        add_transposed(
            data.designs + d,
            buffers.blocks + d,
            values + d * context.stride,
            context.predictors // data.n_designs,
            sums + data.source.starts[d],
        )


cdef void _add_split_scores(const RowPassContext* context, RowBuffers* buffers, const FamilyBlock* rows,
                            double* sums) noexcept nogil:
    """Sum the scores' leading bits and their remainders into two vectors.

    The gradient of a base level is the intercept's less that of the other levels. If its rows have little information,
    the rounding errors of those sums would exceed it. The leading bits sum exactly over indicator columns.
    """
    cdef Py_ssize_t count = pad_row_count(rows.count), k, i
    cdef double largest, rounding_constant
    cdef const double* score
    cdef double* part
    cdef int exponent
    for k in range(context.predictors):
        score, part, largest = buffers.score + k * context.stride, buffers.offset + k * context.stride, 0
        for i in range(count):
            largest = max(largest, fabs(score[i]))
        frexp(largest, &exponent)
        rounding_constant = ldexp(1.5, min(exponent + 52 - LEADING_BITS, 1000))
        for i in range(count):
            part[i] = (score[i] + rounding_constant) - rounding_constant
    _add_transposed(context, buffers, buffers.offset, sums)
    for k in range(context.predictors):
        for i in range(k * context.stride, k * context.stride + count):
            buffers.offset[i] = buffers.score[i] - buffers.offset[i]
    _add_transposed(context, buffers, buffers.offset, sums + context.data.source.size)


cdef int _add_strip(const RowPassContext* context, RowBuffers* buffers, const FamilyBlock* rows,
                    double* sums) noexcept nogil:
    """Add a strip of the information, or return STATUS_BAD_INPUT if its weights allow no strips."""
    cdef double unused_gradient[<int>ZERO_COPY_MAX_WIDTH]
    if context.plan.strip.count > 1 and context.predictors == 1 and not is_nonnegative(rows.count, buffers.information):
        return STATUS_BAD_INPUT
    sums += context.gram_offset
    if buffers.window.rows:
        memset(unused_gradient, 0, sizeof(unused_gradient))
        get_zero_copy_kernels().add_sums(
            &buffers.window, buffers.score, unused_gradient, buffers.information, buffers.scratch, context.stride, sums
        )
    else:
        add_gram(&context.plan, buffers.blocks, buffers.information, buffers.scratch, sums)
    return STATUS_OK


cdef int _add_derivatives(const RowPassContext* context, RowBuffers* buffers, const FamilyBlock* rows,
                          double* sums) noexcept nogil:
    cdef const RowData* data = context.data
    cdef const LossSource* source = data.source
    cdef Py_ssize_t stride = context.stride, k, d
    cdef bint diagonal = context.request.kind < PASS_HESSIAN
    cdef Derivatives out = Derivatives(
        NULL, buffers.score, buffers.information, INFORMATION_OBSERVED, &buffers.window.prefetch
    )
    cdef double* scores = sums + count_totals(context.predictors)
    cdef const double* information
    cdef RowTotals totals = RowTotals(0, 0, False)
    if context.request.expected:
        out.options = INFORMATION_EXPECTED
    if diagonal:
        out.options |= INFORMATION_DIAGONAL
    cdef double loss = evaluate_family(&buffers.family, rows, &out)
    if context.plan.strip.index:
        return _add_strip(context, buffers, rows, sums)
    sums[<int>TOTAL_LOSS] += loss
    _add_weight(rows, sums + TOTAL_WEIGHT)
    for k in range(context.predictors):
        information = buffers.information + (k if diagonal else k * (k + 3) // 2) * stride
        totals = get_zero_copy_kernels().sum_totals(pad_row_count(rows.count), buffers.score + k * stride, information)
        sums[FIRST_PREDICTOR_TOTAL + 2 * k] += totals.information
        sums[FIRST_PREDICTOR_TOTAL + 2 * k + 1] += totals.squared_score
    if buffers.window.rows and not diagonal and totals.has_negative_information:
        _pack_and_predict(context, buffers, rows, buffers.window.first)
    if buffers.window.rows:
        get_zero_copy_kernels().add_sums(
            &buffers.window,
            buffers.score,
            scores,
            buffers.information,
            buffers.scratch,
            stride,
            sums + context.gram_offset,
        )
    elif context.request.kind == PASS_ROOT:
        _add_split_scores(context, buffers, rows, scores)
    else:
        _add_transposed(context, buffers, buffers.score, scores)
    for k in range(context.predictors if context.request.kind == PASS_DIAGONAL else 0):
        d, information = k if data.n_designs > 1 else 0, buffers.information + k * stride
        add_squares(buffers.blocks + d, information, scores + source.size + source.starts[k])
        add_transposed(
            data.designs + d, buffers.blocks + d, information, 1, scores + 2 * source.size + source.starts[k]
        )
    if context.request.kind == PASS_HESSIAN and not buffers.window.rows:
        return _add_strip(context, buffers, rows, sums)
    return STATUS_OK


cdef inline void _plan_prefetch(const RowPassContext* context, RowBuffers* buffers, Py_ssize_t row,
                                Py_ssize_t count) noexcept nogil:
    """Choose the block to prefetch. Packing prefetches the next one itself, so then it is the one after that."""
    cdef Py_ssize_t distance = 1 if context.is_zero_copy else 2
    cdef Py_ssize_t first = context.data.first + _map_to_source_row(context, row + distance * count)
    buffers.window.prefetch.runs = 0
    if context.prefetches:
        buffers.window.prefetch = get_zero_copy_kernels().plan_prefetch(context.data.designs.matrices, first, count)


cdef inline void _select_loss_constant(const RowPassContext* context, Family* family, Py_ssize_t row,
                                       Py_ssize_t count) noexcept nogil:
    cdef const PassRequest* request = context.request
    family.loss_constant = NULL
    if request.loss_constants and count == MAX_BLOCK_ROWS and not (
        request.smoothing or context.plan.strip.index or family.evaluate != NULL
    ):
        family.loss_constant = request.loss_constants + _map_to_source_row(context, row) // MAX_BLOCK_ROWS


cdef int _sum_block(const RowPassContext* context, RowBuffers* buffers, Py_ssize_t row, Py_ssize_t count,
                    double* sums) noexcept nogil:
    cdef const RowData* data = context.data
    cdef Py_ssize_t first = data.first + _map_to_source_row(context, row), order = data.source.size
    cdef FamilyBlock rows = _load_rows(context, buffers, first, count)
    cdef int kind = context.request.kind
    if kind == PASS_START:
        _add_start(context, buffers, &rows, first, sums)
        return STATUS_OK
    _select_loss_constant(context, &buffers.family, row, count)
    if context.reads_design:
        _plan_prefetch(context, buffers, row, count)
        _predict_block(context, buffers, &rows, first)
        if context.caches_predictor and not context.plan.strip.index:
            memcpy(data.cached_predictor + row, buffers.predictor, count * sizeof(double))
    else:
        rows.predictor = _load_column(data.cached_predictor, row, count, buffers.predictor)
    if kind == PASS_SUMMARY:
        add_summary(&buffers.family, &rows, context.request.estimate, sums)
        return STATUS_OK
    cdef int status = _add_derivatives(context, buffers, &rows, sums)
    if kind == PASS_ROOT:
        return update_information_root(
            data.source,
            data.designs,
            data.n_designs,
            buffers.blocks,
            &rows,
            buffers.information,
            <double*>buffers.scratch,
            context.roots + row // context.span_rows * order * order,
        )
    return status


cdef int sum_span(void* argument, Py_ssize_t first, Py_ssize_t rows, double* sums, void* scratch) noexcept nogil:
    cdef const RowPassContext* context = <RowPassContext*>argument
    cdef Py_ssize_t end = first + rows, blocks = 0
    cdef int status = STATUS_OK
    cdef RowBuffers buffers
    _assign_buffers(context, <char*>scratch, &buffers)
    buffers.family = context.request.family[0]
    while first < end and status == STATUS_OK:
        status = _sum_block(context, &buffers, first, min(context.block_rows, end - first), sums)
        first, blocks = first + context.block_rows, blocks + 1
        if (blocks % POLL_BLOCKS == 0 or context.size > MANY_SUMS) and should_stop(context.team):
            return STATUS_STOPPED
    return status
