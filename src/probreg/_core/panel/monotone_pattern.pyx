"""The imputation and the moment sums of a full scatter, under a nearly monotone missing-data pattern.

Rows are sorted by descending length. Only interior missing values, which precede a row's last observed output, need to
be imputed. Adjacent rows with the same interior missing values share a pattern.

See Little and Rubin (2002), Statistical Analysis with Missing Data, chapter 7.
"""

from libc.math cimport NAN, log
from libc.string cimport memcmp, memcpy, memset

import numpy as np

from probreg._core.linalg.blas cimport compute_dot_product, gemm, potrf, potri, syrk
from probreg._core.linalg.gram cimport add_gram, choose_strip_count
from probreg._core.linalg.triangles cimport MIN_THREADED_ORDER
from probreg._core.runtime.blocks cimport (
    ELEMENT_FLOAT64, PRODUCT_LOWER, Matrix, allocate_aligned, compute_block_stride, free_aligned, multiply_block,
    pack_rows,
)
from probreg._core.runtime.integers cimport divide_rounding_up
from probreg._core.runtime.thread_team cimport run_tasks, should_stop


cdef enum:
    WHITENING_ROWS = 64
    WHITENING_STRIDE = 80
    PATTERNS_PER_TASK = 16
    MIN_BLAS_MISSING_COUNT = 6  # for fewer, the call and its lock cost more than the products
    MATRIX_ROWS_PER_TASK = 16


cdef struct WhiteningContext:
    const PatternData* data
    const double* whitening_matrix
    double* transposed
    const double* leading_log_dets  # of the scatter of the first 0, 1, 2, ... outputs
    double* pattern_log_dets
    double* log_dets
    double* squared_distances
    double* innovations


cdef struct MomentContext:
    const PatternData* data
    const Py_ssize_t* bounds
    Py_ssize_t segment_count, target_rank
    int strip_count  # the tasks that share a segment
    double* grams
    double target_weight
    const double* target_variances  # NULL without a target
    const double* target_loadings


cdef void _transpose_columns(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef const WhiteningContext* context = <WhiteningContext*>argument
    cdef Py_ssize_t size = context.data.output_count, first = task * MATRIX_ROWS_PER_TASK, i, j
    for j in range(first, min(first + MATRIX_ROWS_PER_TASK, size)):
        memset(context.transposed + j * size, 0, first * sizeof(double))
    for i in range(first, size):
        for j in range(first, min(first + MATRIX_ROWS_PER_TASK, size)):
            context.transposed[j * size + i] = context.whitening_matrix[i * size + j]


cdef void _condition_patterns(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    """Compute the conditional covariance of each pattern's missing values, and its inverse's log-determinant."""
    cdef const WhiteningContext* context = <WhiteningContext*>argument
    cdef const PatternData* data = context.data
    cdef double* gathered = data.scratch + worker * data.scratch_size
    cdef Py_ssize_t pattern, count, width, i, j
    cdef const Py_ssize_t* missing_indices
    cdef double* matrix
    for pattern in range(task * PATTERNS_PER_TASK, min((task + 1) * PATTERNS_PER_TASK, data.pattern_count)):
        missing_indices = data.missing_indices + data.missing_starts[pattern]
        count = count_missing(data, pattern)
        matrix = data.covariances + data.covariance_starts[pattern]
        width = data.pattern_lengths[pattern] - missing_indices[0]
        for i in range(count):
            memcpy(gathered + i * width,
                   context.transposed + missing_indices[i] * data.output_count + missing_indices[0],
                   width * sizeof(double))
            for j in range(i + 1 if count < MIN_BLAS_MISSING_COUNT else 0):
                matrix[i * count + j] = compute_dot_product(width, gathered + i * width, gathered + j * width)
        if count >= MIN_BLAS_MISSING_COUNT:
            syrk(False, count, width, 1.0, <const double*>gathered, width, 0.0, matrix, count)
        context.pattern_log_dets[pattern] = NAN if potrf(count, matrix, count) else 0
        for i in range(count):
            context.pattern_log_dets[pattern] += 2 * log(matrix[i * count + i])
        potri(count, matrix, count)
        for i in range(count):
            for j in range(i):
                matrix[j * count + i] = matrix[i * count + j]


cdef void _impute_interior_missing(const WhiteningContext* context, Py_ssize_t row, double* whitened,
                                   double* gradient) noexcept nogil:
    """Replace a row's interior missing values by their conditional means, in `values` and in `whitened`."""
    cdef const PatternData* data = context.data
    cdef Py_ssize_t pattern = data.pattern_indices[row], length = data.lengths[row], i, j
    cdef Py_ssize_t count = count_missing(data, pattern)
    cdef const Py_ssize_t* missing_indices = data.missing_indices + data.missing_starts[pattern]
    cdef const double* column
    cdef double mean
    for i in range(count):
        gradient[i] = compute_dot_product(length - missing_indices[i],
                                          context.transposed + missing_indices[i] * (data.output_count + 1),
                                          whitened + missing_indices[i])
    for i in range(count):
        mean = -compute_dot_product(count, data.covariances + data.covariance_starts[pattern] + i * count,
                                    gradient)
        data.values[row * (data.coef_count + data.output_count) + data.coef_count + missing_indices[i]] = mean
        column = context.transposed + missing_indices[i] * data.output_count
        for j in range(missing_indices[i], length):
            whitened[j] += mean * column[j]


cdef void _whiten_block(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef const WhiteningContext* context = <WhiteningContext*>argument
    cdef const PatternData* data = context.data
    cdef Py_ssize_t first = task * WHITENING_ROWS, rows = min(<Py_ssize_t>WHITENING_ROWS, data.row_count - first), i
    cdef Py_ssize_t width = data.lengths[first], stride = compute_block_stride(width)
    cdef double* block = data.scratch + worker * data.scratch_size
    cdef double* whitened_rows = block + width * WHITENING_STRIDE
    cdef double* whitened
    cdef Matrix matrix = Matrix(<const char*>(data.values + data.coef_count), data.row_count, width,
                                (data.coef_count + data.output_count) * sizeof(double), sizeof(double), ELEMENT_FLOAT64)
    pack_rows(&matrix, first, rows, NULL, NULL, block, WHITENING_STRIDE)
    multiply_block(rows, WHITENING_STRIDE, <const double*>block, width, context.whitening_matrix, data.output_count,
                   block, width, PRODUCT_LOWER)
    # Packing the block transposes it, so that each row is contiguous again.
    matrix = Matrix(<const char*>block, width, rows, WHITENING_STRIDE * sizeof(double), sizeof(double), ELEMENT_FLOAT64)
    pack_rows(&matrix, 0, width, NULL, NULL, whitened_rows, stride)
    for i in range(first, first + rows):
        whitened = whitened_rows + (i - first) * stride
        context.log_dets[i] = context.leading_log_dets[data.lengths[i]]
        if data.pattern_indices[i] >= 0:
            context.log_dets[i] += context.pattern_log_dets[data.pattern_indices[i]]
            _impute_interior_missing(context, i, whitened, block)
        context.squared_distances[i] = compute_dot_product(data.lengths[i], whitened, whitened)
        if context.innovations != NULL:
            memcpy(context.innovations + i * data.output_count, whitened, data.lengths[i] * sizeof(double))


cdef void add_rows(const PatternData* data, Py_ssize_t first, Py_ssize_t end, double* gram, double* block,
                   Strip strip) noexcept nogil:
    cdef Py_ssize_t order = data.order, rows
    cdef Py_ssize_t stride = data.coef_count + data.output_count
    cdef Matrix matrix = Matrix(<const char*>(data.values + stride - order), data.row_count, order,
                                stride * sizeof(double), sizeof(double), ELEMENT_FLOAT64)
    cdef double weights[BLOCK_ROWS]
    while first < end and not should_stop(data.team):
        rows = min(<Py_ssize_t>BLOCK_ROWS, end - first)
        matrix.columns = data.regressor_count + data.lengths[first]
        memcpy(memset(weights, 0, sizeof(weights)), data.weights + first, rows * sizeof(double))
        pack_rows(&matrix, first, rows, NULL, NULL, block, BLOCK_STRIDE)
        add_gram(rows, BLOCK_STRIDE, block, matrix.columns, &weights[0], gram, order, strip)
        first += rows


cdef void add_missing_covariances(const PatternData* data, Py_ssize_t first, Py_ssize_t end,
                                  double* gram) noexcept nogil:
    cdef Py_ssize_t order = data.order, pattern, count, row, i, j
    cdef const Py_ssize_t* missing_indices
    cdef const double* source
    cdef double* target
    cdef double total = 0
    for row in range(first, end):
        pattern = data.pattern_indices[row]
        if pattern < 0:
            continue
        total += data.sample_weights[row]
        if not is_pattern_end(data, row, end):
            continue
        missing_indices = data.missing_indices + data.missing_starts[pattern]
        count = count_missing(data, pattern)
        for i in range(count):
            source = data.covariances + data.covariance_starts[pattern] + i * count
            target = gram + (data.regressor_count + missing_indices[i]) * order + data.regressor_count
            for j in range(i + 1):
                target[missing_indices[j]] += total * source[j]
        total = 0


cdef inline Py_ssize_t _get_segment_width(const MomentContext* context, Py_ssize_t row) noexcept nogil:
    return context.data.regressor_count + context.data.lengths[row]


cdef void _clear_rows(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef const MomentContext* context = <MomentContext*>argument
    cdef Py_ssize_t order = context.data.order, first = task * MATRIX_ROWS_PER_TASK, segment, end
    for segment in range(context.segment_count):
        end = min(first + MATRIX_ROWS_PER_TASK, _get_segment_width(context, context.bounds[segment]))
        memset(context.grams + (segment * order + min(first, end)) * order, 0,
               max(end - first, 0) * order * sizeof(double))


cdef void _sum_segment_strip(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef const MomentContext* context = <MomentContext*>argument
    cdef const PatternData* data = context.data
    cdef Py_ssize_t segment = task // context.strip_count
    add_rows(data, context.bounds[segment], context.bounds[segment + 1],
             context.grams + segment * data.order * data.order, data.scratch + worker * data.scratch_size,
             Strip(task % context.strip_count, context.strip_count))


cdef void _finish_segment(void* argument, Py_ssize_t segment, int worker) noexcept nogil:
    cdef const MomentContext* context = <MomentContext*>argument
    add_missing_covariances(context.data, context.bounds[segment], context.bounds[segment + 1],
                            context.grams + segment * context.data.order * context.data.order)


cdef void _add_target(const MomentContext* context, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    """Add the target's rows for the outputs from `first` to `end` to the first segment."""
    cdef Py_ssize_t order = context.data.order, rank = context.target_rank, i
    cdef double* outputs = context.grams + context.data.regressor_count * (order + 1)
    for i in range(first, end):
        outputs[i * (order + 1)] += context.target_weight * context.target_variances[i]
    if rank and first < end:
        gemm(False, True, end - first, end, rank, context.target_weight, context.target_loadings + first * rank, rank,
             context.target_loadings, rank, 1.0, outputs + first * order, order)


cdef void _accumulate_rows(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef const MomentContext* context = <MomentContext*>argument
    cdef Py_ssize_t order = context.data.order, regressor_count = context.data.regressor_count, segment, row, j
    cdef Py_ssize_t first = task * MATRIX_ROWS_PER_TASK, end = min(first + MATRIX_ROWS_PER_TASK, order)
    cdef double* values
    if context.target_variances != NULL:
        _add_target(context, max(first - regressor_count, 0), end - regressor_count)
    for segment in range(1, context.segment_count):
        for row in range(first, min(end, _get_segment_width(context, context.bounds[segment + 1] - 1))):
            values = context.grams + (segment * order + row) * order
            for j in range(row + 1):
                values[j] += values[j - order * order]


cdef class MonotonePattern:
    """The rows of a `PanelWorkspace`, whose arrays are not checked. `observed` is its mask as bytes, or None.

    `covariance_size` is the number of elements that the first pass allocates for the patterns' covariances.
    """

    def __init__(self, ThreadTeam thread_team not None, double[:, ::1] values not None, Py_ssize_t coef_count,
                 const Py_ssize_t[::1] lengths not None, const Py_ssize_t[::1] dimensions not None,
                 const unsigned char[:, ::1] observed):
        cdef Py_ssize_t row_count = values.shape[0], output_count = values.shape[1] - coef_count
        cdef Py_ssize_t pattern_count = 0, missing_count = 0, pattern = 0, count, row, j
        cdef Py_ssize_t[:, ::1] indices = np.empty((4, row_count + 1), np.intp)
        cdef Py_ssize_t* pattern_indices = &indices[0, 0]
        cdef Py_ssize_t* pattern_lengths = &indices[1, 0]
        cdef Py_ssize_t* missing_starts = &indices[2, 0]
        cdef Py_ssize_t* covariance_starts = &indices[3, 0]
        missing_starts[0] = covariance_starts[0] = 0
        for row in range(row_count):
            count = lengths[row] - dimensions[row]
            if count and (row == 0 or memcmp(&observed[row, 0], &observed[row - 1, 0], output_count)):
                pattern_lengths[pattern_count] = lengths[row]
                missing_starts[pattern_count + 1] = missing_starts[pattern_count] + count
                covariance_starts[pattern_count + 1] = covariance_starts[pattern_count] + count * count
                self.max_missing_count = max(self.max_missing_count, count)
                pattern_count += 1
            pattern_indices[row] = pattern_count - 1 if count else -1
        cdef Py_ssize_t[::1] missing_indices = np.empty(missing_starts[pattern_count] + 1, np.intp)
        for row in range(row_count):
            if pattern_indices[row] == pattern:
                pattern += 1
                for j in range(lengths[row]):
                    missing_indices[missing_count] = j
                    missing_count += not observed[row, j]
        self.thread_team, self.covariance_size = thread_team, covariance_starts[pattern_count]
        self.owned_arrays = values.base, lengths.base, indices.base, missing_indices.base
        self.data = PatternData(
            team=&thread_team.team, values=&values[0, 0], row_count=row_count, coef_count=coef_count,
            output_count=output_count, pattern_count=pattern_count, lengths=&lengths[0],
            pattern_indices=pattern_indices, pattern_lengths=pattern_lengths, missing_starts=missing_starts,
            missing_indices=&missing_indices[0], covariance_starts=covariance_starts, covariances=NULL, scratch=NULL,
            scratch_size=0, regressor_count=0, order=0, weights=NULL, sample_weights=NULL,
        )

    def __dealloc__(self):
        free_aligned(self.data.scratch)

    @property
    def pattern_count(self):
        return self.data.pattern_count

    cdef int run_pass(self, Task task, void* context, Py_ssize_t count, Py_ssize_t scratch_size,
                      bint is_sequential=False) except -1:
        cdef double[::1] covariances
        if self.data.pattern_count and self.covariances is None:
            covariances = self.covariances = np.zeros(<Py_ssize_t>self.covariance_size)
            self.data.covariances = &covariances[0]
        # The scratch memory is kept between passes, which then cause no page faults.
        if scratch_size > self.data.scratch_size:
            free_aligned(self.data.scratch)
            self.data.scratch_size = scratch_size // 8 * 8 + 8
            self.data.scratch = <double*>allocate_aligned(self.data.team.size * self.data.scratch_size * sizeof(double))
        if scratch_size and self.data.scratch == NULL:
            raise MemoryError
        with nogil:
            run_tasks(NULL if is_sequential else self.data.team, task, context, count)
        self.thread_team.raise_if_stopped()
        return 0

    def impute_and_whiten(self, const double[:, ::1] whitening_matrix not None, double[:, ::1] innovations=None):
        """Impute the interior missing values, which must be 0, in place.

        Return the rows' squared distances and log-determinants, and the whole scatter's log-determinant. `innovations`
        receives each whitened row, up to its length.
        """
        cdef Py_ssize_t size = self.data.output_count, pattern_count = self.data.pattern_count, j
        results = np.empty((2, self.data.row_count))
        cdef double[:, ::1] view = results
        cdef double[::1] work = np.empty(size + 1 + (pattern_count + size * size if pattern_count else 0))
        cdef double* leading_log_dets = &work[0]
        leading_log_dets[0] = 0
        for j in range(size):
            leading_log_dets[j + 1] = leading_log_dets[j] - 2 * log(whitening_matrix[j, j])
        cdef WhiteningContext context = WhiteningContext(
            data=&self.data, whitening_matrix=&whitening_matrix[0, 0],
            transposed=leading_log_dets + size + 1 + pattern_count, leading_log_dets=leading_log_dets,
            pattern_log_dets=leading_log_dets + size + 1, log_dets=&view[1, 0], squared_distances=&view[0, 0],
            innovations=NULL,
        )
        if innovations is not None:
            context.innovations = &innovations[0, 0]
        if pattern_count:
            self.run_pass(_transpose_columns, &context, divide_rounding_up(size, MATRIX_ROWS_PER_TASK), 0,
                          size < MIN_THREADED_ORDER)
            self.run_pass(_condition_patterns, &context, divide_rounding_up(pattern_count, PATTERNS_PER_TASK),
                          self.max_missing_count * size)
        self.run_pass(_whiten_block, &context, divide_rounding_up(self.data.row_count, WHITENING_ROWS),
                      (WHITENING_STRIDE + WHITENING_ROWS) * compute_block_stride(size))
        return results[0], results[1], leading_log_dets[size]

    cdef int sum_moments(self, subproblem, Py_ssize_t regressor_count, const Py_ssize_t[::1] bounds,
                         double* grams) except -1:
        cdef const double[::1] weights = subproblem.weights, sample_weights = subproblem.sample_weights, variances
        cdef const double[:, ::1] loadings
        cdef Py_ssize_t order = regressor_count + self.data.output_count, segment_count = bounds.shape[0] - 1
        cdef Py_ssize_t row_task_count = divide_rounding_up(order, MATRIX_ROWS_PER_TASK)
        self.data.regressor_count, self.data.order = regressor_count, order
        self.data.weights, self.data.sample_weights = &weights[0], &sample_weights[0]
        cdef MomentContext context = MomentContext(
            data=&self.data, bounds=&bounds[0], segment_count=segment_count, target_rank=0,
            strip_count=choose_strip_count(divide_rounding_up(self.data.team.size, segment_count), order),
            grams=grams, target_weight=subproblem.target_weight, target_variances=NULL, target_loadings=NULL,
        )
        if subproblem.target is not None:
            variances, loadings = subproblem.target
            context.target_variances, context.target_loadings = &variances[0], &loadings[0, 0]
            context.target_rank = loadings.shape[1]
        cdef bint is_small = segment_count * order * order < 2 * MIN_THREADED_ORDER * MIN_THREADED_ORDER
        self.run_pass(_clear_rows, &context, row_task_count, 0, is_small)
        self.run_pass(_sum_segment_strip, &context, segment_count * context.strip_count,
                      count_block_elements(&self.data))
        if self.data.pattern_count:
            self.run_pass(_finish_segment, &context, segment_count, 0)
        return self.run_pass(_accumulate_rows, &context, row_task_count, 0, is_small)
