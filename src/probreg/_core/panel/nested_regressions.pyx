"""Each output's regression on the earlier ones, under a monotone missing-data pattern.

A group is a run of rows of equal length. Each regression uses a leading run of groups, and is a row of the whitening
matrix (the inverse Cholesky factor). One factorization serves several groups, whose rows enter as a low-rank update.
"""

from libc.math cimport isfinite, sqrt
from libc.string cimport memcpy, memset

import numpy as np

from probreg._core.linalg.blas cimport compute_dot_product, gemm, potrf, syrk, trsm
from probreg._core.linalg.factorization cimport TriangularFactor, factor_gram, invert_lower
from probreg._core.linalg.gram cimport Strip
from probreg._core.linalg.triangles cimport MIN_THREADED_ORDER, get_triangular_kernels
from probreg._core.panel.monotone_pattern cimport (
    MonotonePattern, PatternData, add_missing_covariances, add_rows, count_block_elements, count_missing,
    is_pattern_end,
)
from probreg._core.runtime.integers cimport divide_rounding_up
from probreg._core.runtime.status cimport STATUS_OK
from probreg._core.runtime.thread_team cimport Team, should_stop


cdef enum:
    OUTPUTS_PER_TASK = 16
    OUT_OF_MEMORY = -2  # returned instead of the index of a singular column

# A residual sum of squares below this fraction of an output's is rounding error.
cdef double MIN_RESIDUAL_FRACTION = 1e-13
# A whitened row's squared norm multiplies the rounding error of a low-rank update.
cdef double MAX_UPDATE_NORM = 1e4


cdef struct RegressionContext:
    const PatternData* data
    Team* batch_team  # the team if the batches run one after another, else NULL
    const Py_ssize_t* group_ends
    const Py_ssize_t* batch_starts
    const double* current_whitening_matrix  # read only for interior missing values
    double* grams
    double* solution  # outputs x (regressors + outputs)
    Py_ssize_t* singular
    # The two parts of the solution, with each row multiplied by its output's factor.
    const double* factors
    double* whitened_coef
    double* whitening_matrix


cdef struct LowRankUpdate:
    # The groups after `base_group`, up to and including `last_group`, add `row_count` rows to its cross-products.
    Py_ssize_t base_group, last_group, row_count, width
    double* rows  # row_count x width
    double* kernel  # row_count x row_count


cdef inline Py_ssize_t _get_width(const RegressionContext* context, Py_ssize_t group) noexcept nogil:
    """Return the number of columns that a group observes. After the last group, only the regressors remain."""
    cdef const PatternData* data = context.data
    cdef Py_ssize_t first_row = context.group_ends[group - 1] if group else 0
    return data.regressor_count + (data.lengths[first_row] if first_row < data.row_count else 0)


cdef inline bint _needs_inverse(const RegressionContext* context, Py_ssize_t group) noexcept nogil:
    """Return True if a group is the last to observe so many outputs that inverting its factor is fastest."""
    return 5 * (_get_width(context, group) - _get_width(context, group + 1)) > _get_width(context, group)


cdef void _select_update(const RegressionContext* context, Py_ssize_t base_group, Py_ssize_t end_group,
                         LowRankUpdate* update) noexcept nogil:
    """Take as many groups after `base_group` as cost less than a new factorization, and fit in the scratch memory."""
    cdef Py_ssize_t first_row = context.group_ends[base_group], group = base_group + 1
    while (group < end_group and not _needs_inverse(context, group)
           and context.group_ends[group] - first_row <= context.data.order // 3):
        group += 1
    update.base_group, update.last_group, update.width = base_group, group - 1, _get_width(context, base_group + 1)
    update.row_count = context.group_ends[update.last_group] - first_row
    update.kernel = update.rows + update.row_count * update.width


cdef void _add_extended_covariances(const RegressionContext* context, Py_ssize_t first, Py_ssize_t end,
                                    Py_ssize_t width, double* gram, double* slopes) noexcept nogil:
    """Add the covariances of the rows' interior missing values to all regressions on `width` columns.

    Past a row's length, the outputs vary as the current estimate predicts from those values. Their regressions then
    gain a sum of squares that is 0 at that estimate, so EM keeps its ascent and its fixed points, and the covariances
    add no rank to the update.
    """
    cdef const PatternData* data = context.data
    cdef Py_ssize_t order = data.order, size = data.output_count, pattern, count, length, extension, row, i, j, k
    cdef const Py_ssize_t* missing_indices
    cdef const double* whitening_rows
    cdef const double* covariances
    cdef double* gram_row
    cdef double total = 0, covariance
    add_missing_covariances(data, first, end, gram)
    for row in range(first, end):
        pattern = data.pattern_indices[row]
        total += data.sample_weights[row] if pattern >= 0 else 0
        if not is_pattern_end(data, row, end):
            continue
        count, missing_indices = count_missing(data, pattern), data.missing_indices + data.missing_starts[pattern]
        length = data.lengths[row]
        extension = width - data.regressor_count - length
        whitening_rows = context.current_whitening_matrix + length * size
        covariances = data.covariances + data.covariance_starts[pattern]
        for j in range(extension):
            for i in range(count):
                slopes[i * extension + j] = whitening_rows[j * size + missing_indices[i]]
        trsm(True, True, count, extension, -1.0, whitening_rows + length, size, slopes, extension)
        for j in range(extension):
            gram_row = gram + (data.regressor_count + length + j) * order + data.regressor_count
            for i in range(count):
                covariance = 0
                for k in range(count):
                    covariance += total * covariances[i * count + k] * slopes[k * extension + j]
                gram_row[missing_indices[i]] += covariance
                for k in range(j + 1):
                    gram_row[length + k] += covariance * slopes[i * extension + k]
        total = 0


cdef void _gather_update_rows(const RegressionContext* context, const LowRankUpdate* update) noexcept nogil:
    """Write the rows times the roots of their weights."""
    cdef const PatternData* data = context.data
    cdef Py_ssize_t first = context.group_ends[update.base_group], row
    memset(update.rows, 0, update.row_count * update.width * sizeof(double))
    for row in range(first, first + update.row_count):
        get_triangular_kernels().scale_row(data.regressor_count + data.lengths[row],
                                           data.values + (row + 1) * (data.coef_count + data.output_count) - data.order,
                                           sqrt(data.weights[row]), NULL, update.rows + (row - first) * update.width)


cdef double _solve_and_update_kernel(Py_ssize_t size, double* lower, Py_ssize_t stride, double* vector,
                                     double* work) noexcept nogil:
    """With K = lower lower' and z = `vector`, set z to inverse(K) z, add z z' to K, and return 1 + z' inverse(K) z."""
    cdef double* solved = work
    cdef double* diagonal = work + size
    cdef double* gains = work + 2 * size
    cdef double* row
    cdef double total = 1, previous, remainder, element
    cdef Py_ssize_t i, j
    for i in range(size):
        row = lower + i * stride
        vector[i] = solved[i] = (vector[i] - compute_dot_product(i, row, solved)) / row[i]
        previous, total = total, total + solved[i] * solved[i]
        diagonal[i], gains[i] = sqrt(total / previous), solved[i] / sqrt(total * previous)
    for i in range(size - 1, -1, -1):
        row, remainder = lower + i * stride, 0
        vector[i] /= row[i]
        for j in range(i):
            vector[j] -= row[j] * vector[i]
        # The factor of I + solved solved' has `diagonal`, and below it the outer product of `solved` and `gains`.
        for j in range(i, -1, -1):
            element = row[j]
            row[j] = element * diagonal[j] + remainder * gains[j]
            remainder += element * solved[j]
    return total


cdef bint _solve_updated_groups(const RegressionContext* context, const LowRankUpdate* update, const double* lower,
                                double* work) noexcept nogil:
    """As `_solve_group` for each group of the update. Return False, without a result, if it would lose digits.

    `lower` is the base group's factor. After whitening by it, the cross-products are I + Z'Z for the added rows Z. The
    regression of a column z on the earlier columns then needs only their kernel I + Z Z' (Woodbury identity).
    """
    cdef const PatternData* data = context.data
    cdef Py_ssize_t order = data.order, width = update.width, group, i, j
    cdef Py_ssize_t row_count = update.row_count, used_count = row_count
    cdef Py_ssize_t first = _get_width(context, update.last_group + 1), stride = _get_width(context, update.base_group)
    cdef double* solution = context.solution + (first - data.regressor_count) * order
    cdef double* duals = <double*>memset(work + 3 * row_count, 0, (width - first) * row_count * sizeof(double))
    cdef double* diagonal = duals + (width - first) * row_count
    cdef double* dual
    _gather_update_rows(context, update)
    trsm(True, True, row_count, width, 1.0, lower, stride, update.rows, width)
    for i in range(row_count):
        if not compute_dot_product(width, update.rows + i * width, update.rows + i * width) <= MAX_UPDATE_NORM:
            return False
    syrk(False, row_count, first, 1.0, <const double*>update.rows, width, 0.0, update.kernel, row_count)
    for i in range(row_count):
        update.kernel[i * (row_count + 1)] += 1
    potrf(row_count, update.kernel, row_count)
    for group in range(update.last_group, update.base_group, -1):
        for j in range(_get_width(context, group + 1), _get_width(context, group)):
            dual = duals + (j - first) * row_count
            for i in range(used_count):
                dual[i] = update.rows[i * width + j]
            diagonal[j - first] = 1 / sqrt(_solve_and_update_kernel(used_count, update.kernel, row_count, dual, work))
            for i in range(used_count):
                dual[i] *= diagonal[j - first]
        used_count -= context.group_ends[group] - context.group_ends[group - 1]
    gemm(False, False, width - first, width, row_count, -1.0, <const double*>duals, row_count,
         <const double*>update.rows, width, 0.0, solution, order)
    for j in range(first, width):
        solution[(j - first) * order + j] = diagonal[j - first]
        memset(solution + (j - first) * order + j + 1, 0, (width - j - 1) * sizeof(double))
    trsm(True, False, width - first, width, 1.0, lower, stride, solution, order)
    return True


cdef Py_ssize_t _factor_leading(Team* thread_team, const double* gram, Py_ssize_t order, Py_ssize_t width,
                                double* lower, double* scratch) noexcept nogil:
    """Write the Cholesky factor of the first `width` columns. Return the first singular one, or -1."""
    cdef TriangularFactor factor = TriangularFactor(width, lower, scratch,
                                                    <unsigned char*>memset(scratch + width, 0, width))
    cdef Py_ssize_t i
    for i in range(width):
        if not isfinite(gram[i * order + i]):
            return i
        memcpy(lower + i * width, gram + i * order, (i + 1) * sizeof(double))
    if factor_gram(thread_team, &factor) != STATUS_OK:
        return OUT_OF_MEMORY
    for i in range(width):
        if factor.aliased[i] or not lower[i * width + i] ** 2 > MIN_RESIDUAL_FRACTION:
            return i
        get_triangular_kernels().scale_row(i + 1, lower + i * width, 1 / factor.scale[i], NULL, lower + i * width)
    return -1


cdef Py_ssize_t _solve_group(const RegressionContext* context, Py_ssize_t group, const double* gram,
                             double* lower) noexcept nogil:
    """Regress the outputs that this group is the last to observe. Return the first singular column, or -1."""
    cdef const PatternData* data = context.data
    cdef Py_ssize_t order = data.order, i
    cdef Py_ssize_t width = _get_width(context, group), solved_width = _get_width(context, group + 1)
    cdef double* solution = context.solution + (solved_width - data.regressor_count) * order
    cdef double* inverse = lower + _count_scratch_elements(data)
    cdef Py_ssize_t singular = _factor_leading(context.batch_team, gram, order, width, lower, inverse)
    if singular != -1:
        return singular
    if _needs_inverse(context, group):
        invert_lower(context.batch_team, width, lower, inverse)
        for i in range(solved_width, width):
            memcpy(solution + (i - solved_width) * order, inverse + i * width, (i + 1) * sizeof(double))
    else:
        for i in range(solved_width, width):
            solution[(i - solved_width) * order + i] = 1
        trsm(True, False, width - solved_width, width, 1.0, <const double*>lower, width, solution, order)
    return -1


cdef inline Py_ssize_t _count_scratch_elements(const PatternData* data) noexcept nogil:
    """Return the elements needed for a block of rows, for a square matrix, or for a low-rank update."""
    return max(data.order * data.order, count_block_elements(data))


cdef void _solve_pattern_batch(void* argument, Py_ssize_t batch, int worker) noexcept nogil:
    """Solve consecutive groups, starting from the cross-products of all rows up to the end of the first."""
    cdef const RegressionContext* context = <RegressionContext*>argument
    cdef const PatternData* data = context.data
    cdef Py_ssize_t order = data.order
    cdef Py_ssize_t group = context.batch_starts[batch], end = context.batch_starts[batch + 1]
    cdef double* gram = context.grams + batch * order * order
    cdef double* lower = data.scratch + worker * data.scratch_size
    cdef Py_ssize_t first_width = _get_width(context, group), last_width = _get_width(context, end)
    cdef Py_ssize_t covariance_end = context.group_ends[group]  # the rows whose covariances `gram` contains
    cdef LowRankUpdate update
    memset(context.solution + (last_width - data.regressor_count) * order, 0,
           (first_width - last_width) * order * sizeof(double))
    update.rows = lower + _count_scratch_elements(data)
    while not should_stop(data.team):
        _select_update(context, group, end, &update)
        _add_extended_covariances(context, covariance_end, context.group_ends[update.last_group],
                                  _get_width(context, group), gram, lower)
        covariance_end = max(covariance_end, context.group_ends[update.last_group])
        context.singular[batch] = _solve_group(context, group, gram, lower)
        if context.singular[batch] != -1:
            return
        if update.row_count and _solve_updated_groups(context, &update, lower,
                                                      update.kernel + update.row_count * update.row_count):
            group = update.last_group
        group += 1
        if group == end:
            return
        add_rows(data, context.group_ends[update.base_group], context.group_ends[group], gram, lower, Strip(0, 1))
        add_missing_covariances(data, covariance_end, context.group_ends[group], gram)
        covariance_end = max(covariance_end, context.group_ends[group])


cdef void _split_solution(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef const RegressionContext* context = <RegressionContext*>argument
    cdef Py_ssize_t regressor_count = context.data.regressor_count, size = context.data.output_count, i, j
    cdef const double* row
    for i in range(task * OUTPUTS_PER_TASK, min((task + 1) * OUTPUTS_PER_TASK, size)):
        row = context.solution + i * context.data.order
        for j in range(regressor_count):
            context.whitened_coef[i * regressor_count + j] = context.factors[i] * row[j]
        get_triangular_kernels().scale_row(size, row + regressor_count, context.factors[i], NULL,
                                           context.whitening_matrix + i * size)


cdef void _compute_row_factors(const PatternData* data, double prior_weight, double* factors) noexcept nogil:
    """Write the root of the total weight of each output's regression."""
    cdef Py_ssize_t row = 0, output
    cdef double total = 0
    for output in range(data.output_count - 1, -1, -1):
        while row < data.row_count and data.lengths[row] > output:
            total += data.sample_weights[row]
            row += 1
        factors[output] = sqrt(total + prior_weight)


cdef class NestedRegressions:
    """The regressions on the last `regressor_count` design columns and on the earlier outputs.

    A batch is the groups between two `batch_starts`, and is one task. The cross-products are summed between
    `segment_bounds`, the last of which are the ends of the batches' first groups. The indices are not checked.
    """

    cdef MonotonePattern pattern
    cdef Py_ssize_t regressor_count
    cdef const Py_ssize_t[::1] group_ends, batch_starts, segment_bounds
    cdef Py_ssize_t[::1] singular
    cdef double[:, :, ::1] grams
    cdef double[:, ::1] solution
    cdef double[::1] factors

    def __init__(self, MonotonePattern pattern not None, Py_ssize_t regressor_count, group_ends, batch_starts,
                 segment_bounds):
        cdef Py_ssize_t size = pattern.data.output_count, order = regressor_count + size
        self.pattern, self.regressor_count = pattern, regressor_count
        self.group_ends, self.batch_starts, self.segment_bounds = group_ends, batch_starts, segment_bounds
        self.grams, self.solution = np.empty((len(segment_bounds) - 1, order, order)), np.empty((size, order))
        self.singular, self.factors = np.empty(len(batch_starts) - 1, np.intp), np.empty(size)

    def solve(self, subproblem, const double[:, ::1] current_whitening_matrix):
        """Return the whitening matrix W of a `WeightedProblem`, -W times the coefficients' step, and a column index.

        The index is that of the first singular column, or -1. The matrices are valid only if it is -1.
        `current_whitening_matrix` is the one that imputed the interior missing values, or None without any.
        """
        cdef const PatternData* data = &self.pattern.data
        cdef Py_ssize_t size = data.output_count, batch_count = self.singular.shape[0], first_singular = -1, batch
        whitening_matrix, whitened_coef = np.empty((size, size)), np.empty((size, self.regressor_count))
        cdef double[:, ::1] matrix_view = whitening_matrix, coef_view = whitened_coef
        self.pattern.sum_moments(subproblem, self.regressor_count, self.segment_bounds, &self.grams[0, 0, 0])
        _compute_row_factors(data, subproblem.prior_weight, &self.factors[0])
        # With one group in each, the batches are only a few factorizations, which the team shares instead.
        cdef bint is_sequential = batch_count == 1 or self.group_ends.shape[0] == batch_count < data.team.size
        cdef Team* batch_team = data.team if is_sequential else NULL
        cdef RegressionContext context = RegressionContext(
            data=data, batch_team=batch_team, group_ends=&self.group_ends[0],
            batch_starts=&self.batch_starts[0], grams=&self.grams[self.grams.shape[0] - batch_count, 0, 0],
            solution=&self.solution[0, 0], singular=&self.singular[0], factors=&self.factors[0],
            whitened_coef=&coef_view[0, 0], whitening_matrix=&matrix_view[0, 0], current_whitening_matrix=NULL,
        )
        if data.pattern_count:
            context.current_whitening_matrix = &current_whitening_matrix[0, 0]
        self.pattern.run_pass(_solve_pattern_batch, &context, batch_count, 2 * _count_scratch_elements(data),
                              is_sequential)
        for batch in range(batch_count):
            if self.singular[batch] == OUT_OF_MEMORY:
                raise MemoryError
            if self.singular[batch] >= 0 and not 0 <= first_singular < self.singular[batch]:
                first_singular = self.singular[batch]
        self.pattern.run_pass(_split_solution, &context, divide_rounding_up(size, OUTPUTS_PER_TASK), 0,
                              size < MIN_THREADED_ORDER)
        return whitening_matrix, whitened_coef, first_singular
