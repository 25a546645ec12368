"""One pass of a normal or Student t fit over rows in memory."""

from cython cimport floating
from libc.math cimport INFINITY, NAN, fabs, frexp, isfinite, ldexp, log, sqrt
from libc.stdlib cimport free, malloc
from libc.string cimport memset

from probreg._core.design.zero_copy cimport get_zero_copy_kernels
from probreg._core.linalg.gram cimport (
    GRAM_COLUMN_MULTIPLE, GRAM_MAX_ROWS, MAX_GRAM_STRIPS, Strip, add_gram_and_prefetch, choose_strip_count,
    create_empty_prefetch,
)
from probreg._core.runtime.blocks cimport (
    PRODUCT_ADD, ROW_MULTIPLE, PrefetchPlan, allocate_aligned, compute_block_stride, free_aligned, multiply_block,
    pack_rows, pad_row_count,
)
from probreg._core.runtime.integers cimport divide_rounding_up
from probreg._core.runtime.reduction cimport Reduction, count_parts, count_reduction_bytes, reduce_rows_in
from probreg._core.runtime.status cimport STATUS_NO_MEMORY, STATUS_OK
from probreg._core.runtime.thread_team cimport get_team_size


cdef enum:
    SAMPLE_ROWS = 15
    MIN_WIDE_COLUMNS = 64
    DISTANCE_ROWS = 64
    # Narrow blocks are shortened to give this many tasks, if each keeps this many elements.
    MIN_TASKS = 16
    MIN_TASK_ELEMENTS = 6000

# For each output, the squared distance, in robust standard deviations, past which a row is damped.
cdef double DAMPING_DISTANCE = 1e6
# Beyond this squared distance a row's influence on a t fit is constant, so larger ones are clipped to it.
cdef double MAX_SQUARED_DISTANCE = 1e100


cdef struct PassContext:
    const EllipticalRows* rows
    const MomentRequest* request
    Py_ssize_t stride
    # The basis's matrices in the precision of the pass.
    const void* negative_coef
    const void* whitener
    const void* feature_map
    Strip strip


cdef inline Py_ssize_t _compute_squared_norms(Py_ssize_t rows, Py_ssize_t stride, floating* block, Py_ssize_t columns,
                                              double limit, double* out) noexcept nogil:
    if floating is double:
        return get_row_weight_kernels().compute_squared_norms_double(pad_row_count(rows), stride, block, columns, limit,
                                                                     out)
    else:
        return get_row_weight_kernels().compute_squared_norms_float(pad_row_count(rows), stride, block, columns, limit,
                                                                    out)


cdef inline void _whiten_block(Py_ssize_t rows, Py_ssize_t stride, floating* block, Py_ssize_t columns,
                               const void* lower, PrefetchPlan prefetch) noexcept nogil:
    cdef const RowWeightKernels* kernels = get_row_weight_kernels()
    if floating is double:
        kernels.whiten_double(pad_row_count(rows), stride, block, columns, <const double*>lower, prefetch)
    else:
        kernels.whiten_float(pad_row_count(rows), stride, block, columns, <const float*>lower, prefetch)


cdef inline PrefetchPlan _plan_prefetch(const PassContext* context, Py_ssize_t first, Py_ssize_t rows) noexcept nogil:
    """Describe the next block of the wider matrix, which the longest product of this block then prefetches."""
    cdef const EllipticalRows* data = context.rows
    cdef bint has_wider_outputs = context.request.basis.outputs >= data.features.columns
    return get_zero_copy_kernels().plan_prefetch(&data.outputs if has_wider_outputs else &data.features, first + rows,
                                                 rows)


cdef inline void _load_block(const PassContext* context, Py_ssize_t first, Py_ssize_t rows, PrefetchPlan prefetch,
                             floating* block) noexcept nogil:
    """Fill the block with the rows' coordinates (u, z)."""
    cdef const Basis* basis = context.request.basis
    cdef Py_ssize_t width = basis.width, outputs = basis.outputs, stride = context.stride, i
    cdef floating* residuals = block + width * stride
    if basis.intercept:
        for i in range(pad_row_count(rows)):
            block[i] = i < rows
    pack_rows(&context.rows.features, first, rows, basis.shift + basis.intercept, basis.scale + basis.intercept,
              block + basis.intercept * stride, stride)
    if outputs:
        pack_rows(&context.rows.outputs, first, rows, basis.shift + width, basis.scale + width, residuals, stride)
    if basis.has_coef:
        multiply_block(rows, stride, <const floating*>block, width, <const floating*>context.negative_coef, width,
                       residuals, outputs, PRODUCT_ADD)
    if basis.scatter.is_active:
        _whiten_block(rows, stride, residuals, outputs, context.whitener, prefetch)
    if basis.features.is_active:
        _whiten_block(rows, stride, block, width, context.feature_map, create_empty_prefetch())


cdef inline void _load_weights(const PassContext* context, Py_ssize_t first, Py_ssize_t rows,
                               double* weights) noexcept nogil:
    cdef const double* sample_weights = context.request.row_weights
    cdef double scale = 1
    cdef Py_ssize_t i
    if sample_weights == NULL:
        sample_weights, scale = context.rows.weights, context.request.basis.weight_scale
    if sample_weights == NULL:
        for i in range(rows):
            weights[i] = 1
    else:
        for i in range(rows):
            weights[i] = sample_weights[first + i] * scale
    for i in range(rows, pad_row_count(rows)):
        weights[i] = 0


cdef inline double _clip_row(const PassContext* context, floating* row, double limit) noexcept nogil:
    """Shrink a row to the squared distance `limit`. Return the log of the factor by which that distance decreased."""
    cdef Py_ssize_t width = context.request.basis.width, end = width + context.request.basis.outputs, j
    cdef double largest = 0, squares = 0, factor
    for j in range(width, end):
        largest = max(largest, fabs(row[j * context.stride]))
    for j in range(width, end):
        squares += (row[j * context.stride] / largest) ** 2
    factor = sqrt(limit / squares) / largest
    for j in range(end):
        row[j * context.stride] = <floating>(row[j * context.stride] * factor)
    return -2 * log(factor)


cdef inline void _write_geometry(const PassContext* context, Py_ssize_t first, Py_ssize_t rows, floating* block,
                                 const double* weights) noexcept nogil:
    cdef const Basis* basis = context.request.basis
    cdef const RowGeometry* geometry = context.request.geometry
    cdef Py_ssize_t column_count = basis.width + basis.outputs if geometry.coordinates else 0, i, j
    cdef double leverages[GRAM_MAX_ROWS]
    cdef const floating* column
    cdef float* coordinates
    for j in range(column_count):
        column, coordinates = block + j * context.stride, geometry.coordinates + j * geometry.stride + first
        for i in range(rows):
            coordinates[i] = <float>column[i]
    _compute_squared_norms(rows, context.stride, block, basis.width, INFINITY, leverages)
    for i in range(rows):
        geometry.leverages[first + i] = leverages[i] if weights[i] > 0 else 0
        for j in range(0 if weights[i] > 0 else column_count):
            geometry.coordinates[j * geometry.stride + first + i] = 0


cdef inline void _weight_by_distance(const PassContext* context, Py_ssize_t first, Py_ssize_t rows, floating* block,
                                     double* weights, double* sums) noexcept nogil:
    cdef const MomentRequest* request = context.request
    cdef Py_ssize_t width = request.basis.width, outputs = request.basis.outputs, i
    cdef double limit = MAX_SQUARED_DISTANCE if request.weighting == WEIGHTING_STUDENT else DAMPING_DISTANCE * outputs
    cdef double distances[GRAM_MAX_ROWS]
    cdef double log_ratio
    if _compute_squared_norms(rows, context.stride, block + width * context.stride, outputs, limit, distances):
        for i in range(rows):
            if weights[i] > 0 and not distances[i] <= limit:
                log_ratio = _clip_row(context, block + i, limit)
                distances[i] = limit if isfinite(log_ratio) else NAN
                sums[SUM_LOG] += weights[i] * log_ratio
                sums[SUM_OUTLIER_COUNT] += 1
    if request.distances != NULL:
        for i in range(rows):
            request.distances[first + i] = distances[i] if weights[i] > 0 else 0
    if request.geometry != NULL:
        _write_geometry(context, first, rows, block, weights)
    if request.weighting == WEIGHTING_STUDENT:
        get_row_weight_kernels().add_student_sums(pad_row_count(rows), distances, weights, request.df, outputs, 1,
                                                  sums + SUM_LOG, weights)


cdef inline void _add_block(const PassContext* context, Py_ssize_t first, Py_ssize_t rows, double* sums,
                            floating* block) noexcept nogil:
    cdef const MomentRequest* request = context.request
    cdef Py_ssize_t column_count = request.basis.width + request.basis.outputs, padded = pad_row_count(rows)
    cdef bint weighted = (context.rows.weights != NULL or request.row_weights != NULL
                          or request.weighting == WEIGHTING_STUDENT)
    cdef double weights[GRAM_MAX_ROWS]
    cdef double* moments = sums + FIRST_MOMENT
    cdef double unused[FIRST_MOMENT]
    if context.strip.index:
        sums = <double*>memset(unused, 0, sizeof(unused))
    cdef PrefetchPlan prefetch = _plan_prefetch(context, first, rows)
    _load_block(context, first, rows, create_empty_prefetch() if request.sums_moments else prefetch, block)
    _load_weights(context, first, rows, weights)
    sums[SUM_WEIGHT] += get_row_weight_kernels().sum_values(padded, weights)
    if request.weighting != WEIGHTING_SAMPLE:
        _weight_by_distance(context, first, rows, block, weights, sums)
    if not request.sums_moments:
        return
    sums[SUM_FINAL_WEIGHT] += get_row_weight_kernels().sum_values(padded, weights)
    add_gram_and_prefetch(rows, context.stride, block, column_count, &weights[0] if weighted else NULL, moments,
                          column_count, context.strip, prefetch)


cdef int _add_double(void* context, Py_ssize_t first, Py_ssize_t rows, double* sums, void* scratch) noexcept nogil:
    _add_block(<PassContext*>context, first, rows, sums, <double*>scratch)
    return STATUS_OK


cdef int _add_float(void* context, Py_ssize_t first, Py_ssize_t rows, double* sums, void* scratch) noexcept nogil:
    _add_block(<PassContext*>context, first, rows, sums, <float*>scratch)
    return STATUS_OK


cdef float* _convert_to_float32(const void** matrix, Py_ssize_t size, float* destination) noexcept nogil:
    """Point `matrix` at a float32 copy, and return the memory after it."""
    cdef const double* values = <const double*>matrix[0]
    cdef Py_ssize_t i
    for i in range(size):
        destination[i] = <float>values[i]
    matrix[0] = destination
    return destination + size


cdef inline Py_ssize_t _count_longer_half(Py_ssize_t rows, Py_ssize_t block_rows) noexcept nogil:
    """Return the rows of the longer part, if a reduction has two."""
    cdef Py_ssize_t first_half = divide_rounding_up(rows, block_rows) // 2 * block_rows
    return max(first_half, rows - first_half)


cdef Py_ssize_t _choose_block_rows(Py_ssize_t rows, Py_ssize_t column_count, bint sums_moments) noexcept nogil:
    """Return a block length. Wide moments get long blocks that divide the rows into nearly equal halves."""
    cdef Py_ssize_t length
    if column_count < MIN_WIDE_COLUMNS:
        length = rows // MIN_TASKS // ROW_MULTIPLE * ROW_MULTIPLE
        return min(length if length * column_count >= MIN_TASK_ELEMENTS else max(rows, 1), <Py_ssize_t>GRAM_MAX_ROWS)
    if not sums_moments:
        return DISTANCE_ROWS
    cdef Py_ssize_t blocks = max(divide_rounding_up(rows, 2 * GRAM_MAX_ROWS), 1) * 2
    length = pad_row_count(max(divide_rounding_up(rows, blocks), 1))
    cdef Py_ssize_t shorter = length - ROW_MULTIPLE
    if shorter and _count_longer_half(rows, shorter) < 0.98 * _count_longer_half(rows, length):
        return shorter
    return length


cdef Reduction _plan_reduction(const EllipticalRows* rows, const Basis* basis, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t column_count = basis.width + basis.outputs
    cdef Py_ssize_t block_rows = _choose_block_rows(rows.outputs.rows, column_count, size > FIRST_MOMENT)
    return Reduction(_add_double, NULL, rows.outputs.rows, block_rows, size,
                     (column_count + GRAM_COLUMN_MULTIPLE) * compute_block_stride(block_rows) * sizeof(double))


cdef size_t count_pass_bytes(const Team* team, const EllipticalRows* rows, const Basis* basis) noexcept nogil:
    cdef Py_ssize_t column_count = basis.width + basis.outputs
    cdef Reduction reduction = _plan_reduction(rows, basis, FIRST_MOMENT + column_count * column_count)
    return count_reduction_bytes(team, &reduction)


cdef int _reduce_in_strips(Team* team, const Reduction* reduction, PassContext context, double* sums,
                           void* memory) noexcept nogil:
    """Wide moments have few parts, since each needs its own sums. Further threads divide a part's columns."""
    cdef const MomentRequest* request = context.request
    cdef Py_ssize_t column_count = request.basis.width + request.basis.outputs
    cdef int strips = 1, index
    cdef PassContext strip_contexts[MAX_GRAM_STRIPS]
    cdef void* contexts[MAX_GRAM_STRIPS]
    if request.sums_moments and request.distances == NULL and request.geometry == NULL:
        strips = choose_strip_count(get_team_size(team) // count_parts(reduction), column_count)
    for index in range(strips):
        context.strip = Strip(index, strips)
        strip_contexts[index], contexts[index] = context, &strip_contexts[index]
    return reduce_rows_in(team, reduction, sums, memory, &contexts[0], strips)


cdef int run_pass(Team* team, const EllipticalRows* rows, const MomentRequest* request, double* sums) noexcept nogil:
    cdef const Basis* basis = request.basis
    cdef Py_ssize_t coef_size = basis.has_coef * basis.outputs * basis.width
    cdef Py_ssize_t whitener_size = basis.scatter.is_active * basis.outputs * basis.outputs
    cdef Py_ssize_t map_size = basis.features.is_active * basis.width * basis.width
    cdef Reduction reduction = _plan_reduction(rows, basis, count_sums(request))
    cdef PassContext context = PassContext(rows=rows, request=request,
                                           stride=compute_block_stride(reduction.block_rows),
                                           negative_coef=basis.negative_coef, whitener=basis.scatter.inverse,
                                           feature_map=basis.features.inverse, strip=Strip(0, 1))
    cdef size_t reduction_bytes = count_reduction_bytes(team, &reduction)
    cdef size_t float32_bytes = request.use_float32 * (coef_size + whitener_size + map_size) * sizeof(float)
    cdef size_t total_bytes = reduction_bytes + float32_bytes
    cdef char* memory = <char*>(basis.scratch if total_bytes <= basis.scratch_bytes else allocate_aligned(total_bytes))
    cdef float* remaining
    if memory == NULL:
        return STATUS_NO_MEMORY
    if request.use_float32:
        remaining = _convert_to_float32(&context.negative_coef, coef_size, <float*>(memory + reduction_bytes))
        remaining = _convert_to_float32(&context.whitener, whitener_size, remaining)
        _convert_to_float32(&context.feature_map, map_size, remaining)
        reduction.task = _add_float
    cdef int status = _reduce_in_strips(team, &reduction, context, sums, memory)
    if memory != basis.scratch:
        free_aligned(memory)
    return status


cdef int _run_in_memory(const MomentSource* source, Team* team, const MomentRequest* request,
                        double* sums) noexcept nogil:
    return run_pass(team, &source.rows, request, sums)


cdef MomentSource create_memory_source(EllipticalRows rows) noexcept nogil:
    return MomentSource(_run_in_memory, NULL, rows, rows.outputs.rows, True)


cdef void _copy_row(const Matrix* matrix, Py_ssize_t row, double* destination) noexcept nogil:
    cdef Matrix column = Matrix(matrix.data + row * matrix.row_stride, matrix.columns, 1, matrix.column_stride, 0,
                                matrix.element_type)
    pack_rows(&column, 0, matrix.columns, NULL, NULL, destination, 0)


cdef void _sort_columns(double* sample, Py_ssize_t rows, Py_ssize_t stride, Py_ssize_t columns) noexcept nogil:
    """Sort every column at once with a sorting network, which has no branches."""
    cdef Py_ssize_t sweep, pair, j
    cdef double* upper
    cdef double* lower
    cdef double a, b
    for sweep in range(rows):
        for pair in range((rows - sweep % 2) // 2):
            upper = sample + (2 * pair + sweep % 2) * stride
            lower = upper + stride
            for j in range(columns):
                a, b = upper[j], lower[j]
                upper[j], lower[j] = (a if a < b else b), (a if a > b else b)


cdef inline double _compute_reciprocal_power(double size) noexcept nogil:
    cdef int exponent = 0
    if isfinite(size):
        frexp(size, &exponent)
    return ldexp(1, min(max(-exponent, -1000), 1000))


cdef double _find_max(const double* values, Py_ssize_t count) noexcept nogil:
    cdef double lane_maxima[8]
    cdef Py_ssize_t i, lane
    for lane in range(8):
        lane_maxima[lane] = 0
    for i in range(count // 8):
        for lane in range(8):
            lane_maxima[lane] = max(lane_maxima[lane], values[8 * i + lane])
    for i in range(count // 8 * 8, count):
        lane_maxima[0] = max(lane_maxima[0], values[i])
    for lane in range(8):
        lane_maxima[0] = max(lane_maxima[0], lane_maxima[lane])
    return lane_maxima[0]


cdef int choose_origin(const EllipticalRows* rows, Basis* basis) noexcept nogil:
    cdef Py_ssize_t column_count = basis.width + basis.outputs, stride = column_count + 16, total = rows.outputs.rows
    cdef Py_ssize_t count = 0, stratum, row, i, j
    cdef double* sample = <double*>malloc(SAMPLE_ROWS * stride * sizeof(double))
    cdef double deviation
    if sample == NULL:
        return STATUS_NO_MEMORY
    for stratum in range(SAMPLE_ROWS):
        for row in range(total * stratum // SAMPLE_ROWS, total * (stratum + 1) // SAMPLE_ROWS):
            if rows.weights == NULL or rows.weights[row] > 0:
                sample[count * stride] = 0
                _copy_row(&rows.features, row, sample + count * stride + basis.intercept)
                _copy_row(&rows.outputs, row, sample + count * stride + basis.width)
                count += 1
                break
    _sort_columns(sample, count, stride, column_count)
    for j in range(column_count):
        basis.shift[j] = sample[count // 2 * stride + j] if basis.intercept and count else 0
    for i in range(count):
        for j in range(column_count):
            sample[i * stride + j] = fabs(sample[i * stride + j] - basis.shift[j])
    _sort_columns(sample, count, stride, column_count)
    for j in range(column_count):
        deviation = 0
        for i in range(count // 2, count):
            deviation = deviation if deviation else sample[i * stride + j]
        basis.scale[j] = _compute_reciprocal_power(deviation if deviation else basis.shift[j])
    basis.weight_scale = 1 if rows.weights == NULL else _compute_reciprocal_power(_find_max(rows.weights, total))
    free(sample)
    return STATUS_OK
