"""The numeric factorization of a matrix in a `SparsePattern`, its solves, and the inverse within the pattern.

The sparse columns are those of L D L', with the reciprocal of D, or 0 for an aliased column, in place of the unit
diagonal. The dense square is a `TriangularFactor` of the Schur complement.
"""

from libc.math cimport NAN, log, sqrt
from libc.stdint cimport int32_t
from libc.string cimport memset

import numpy as np

from probreg._core.effects.search cimport find_lower_bound
from probreg._core.effects.sparse_pattern cimport (
    Pattern, SparsePattern, find_dense_start, find_element, get_dense_row, get_parent,
)
from probreg._core.linalg.blas cimport gemm, syrk, trsm
from probreg._core.linalg.factorization cimport TriangularFactor, factor_gram_with_thresholds, invert_lower
from probreg._core.linalg.triangles cimport MIN_THREADED_ORDER, get_triangular_kernels
from probreg._core.runtime.status cimport STATUS_NO_MEMORY, STATUS_OK
from probreg._core.runtime.thread_team cimport Team, ThreadTeam, get_team_size, run_tasks, should_stop


cdef enum:
    POLL_COLUMNS = 256
    BAND_ROWS = 64
    TASK_COLUMNS = 64
    PANEL_ROWS = 96
    PANEL_TASKS = 16
    MIN_BLAS_VECTORS = 4
    MAX_LANES = 256  # right-hand sides in one sweep over the sparse columns
    # Threads divide the update of the dense square if it has this many terms, and this many per column and thread.
    MIN_THREADED_TERMS = 100_000
    MIN_BAND_TERMS = 8


cdef struct SchurContext:
    Team* team
    const Pattern* pattern
    double* values
    Py_ssize_t band_count


cdef struct SparseInverseContext:
    const Pattern* pattern
    const double* factor
    double* inverse
    Py_ssize_t first, end  # a range of columns that do not depend on each other


cdef struct DenseInverseContext:
    Py_ssize_t order
    const double* inverse_root
    const double* scale
    double* out


cdef inline Py_ssize_t _compute_band_start(const SchurContext* context, Py_ssize_t band) noexcept nogil:
    """Return the first row of a band. The bands have equal areas of the lower triangle."""
    cdef double fraction = sqrt(<double>band / context.band_count)
    return context.pattern.sparse_count + <Py_ssize_t>(context.pattern.dense_order * fraction)


cdef void _update_schur_band(void* argument, Py_ssize_t band, int worker) noexcept nogil:
    """Subtract the sparse columns' terms from some dense rows. Their order does not depend on the band count."""
    cdef const SchurContext* context = <SchurContext*>argument
    cdef const Pattern* pattern = context.pattern
    cdef const int32_t* rows = pattern.rows
    cdef Py_ssize_t first_row = _compute_band_start(context, band), end_row = _compute_band_start(context, band + 1)
    cdef Py_ssize_t column, middle, end, a, b
    cdef double* values = context.values
    cdef double* dense_row
    cdef double multiplier
    for column in range(pattern.sparse_count):
        if column % POLL_COLUMNS == 0 and should_stop(<Team*>context.team):
            break
        middle, end = find_dense_start(pattern, column), pattern.starts[column + 1]
        for a in range(find_lower_bound(rows, middle, end, first_row) if band else middle, end):
            if rows[a] >= end_row:
                break
            dense_row = values + get_dense_row(pattern, rows[a])
            multiplier = values[a] * values[pattern.starts[column]]
            for b in range(middle, a + 1):
                dense_row[rows[b]] -= multiplier * values[b]


cdef double _factor_sparse(Team* team, const Pattern* pattern, double* values, const double* thresholds) noexcept nogil:
    """Eliminate the sparse columns, and return the log of the product of their pivots."""
    cdef const int32_t* rows = pattern.rows
    cdef Py_ssize_t column, first, middle, end, a, b, term_count = 0
    cdef double log_determinant = 0, reciprocal, multiplier
    for column in range(pattern.sparse_count):
        if column % POLL_COLUMNS == 0 and should_stop(team):
            break
        first, middle, end = pattern.starts[column], find_dense_start(pattern, column), pattern.starts[column + 1]
        reciprocal = 0
        if not values[first] <= thresholds[column]:
            reciprocal, log_determinant = 1 / values[first], log_determinant + log(values[first])
        for a in range(first + 1, end if middle > first + 1 else 0):
            multiplier = values[a] * reciprocal
            for b in range(first + 1, min(middle, a + 1)):
                values[find_element(pattern, rows[a], rows[b])] -= multiplier * values[b]
        values[first] = reciprocal
        term_count += (end - middle) * (end - middle + 1) // 2
    cdef SchurContext context = SchurContext(team, pattern, values, 1)
    if term_count >= MIN_THREADED_TERMS:
        context.band_count = min(get_team_size(team), 1 + term_count // (MIN_BAND_TERMS * pattern.sparse_count))
    run_tasks(team, _update_schur_band, &context, context.band_count)
    for column in range(pattern.sparse_count):
        reciprocal = values[pattern.starts[column]]
        for a in range(pattern.starts[column] + 1, pattern.starts[column + 1]):
            values[a] *= reciprocal
    return log_determinant


cdef void _multiply_inverse_band(void* argument, Py_ssize_t band, int worker) noexcept nogil:
    """Write some rows of the lower triangle of D R' R D, where R is `inverse_root` and D is diag(`scale`)."""
    cdef const DenseInverseContext* context = <DenseInverseContext*>argument
    cdef Py_ssize_t order = context.order, first = band * BAND_ROWS, rows = min(<Py_ssize_t>BAND_ROWS, order - first)
    cdef const double* root = context.inverse_root + first * order
    cdef double* out = context.out + first * order
    cdef Py_ssize_t i, j
    gemm(True, False, rows, first, order - first, 1.0, root + first, order, root, order, 0.0, out, order)
    syrk(True, rows, order - first, 1.0, root + first, order, 0.0, out + first, order)
    for i in range(rows):
        for j in range(first + i + 1):
            out[i * order + j] *= context.scale[first + i] * context.scale[j]
        memset(out + i * order + first + i + 1, 0, (order - first - i - 1) * sizeof(double))


cdef void _invert_column(const SparseInverseContext* context, Py_ssize_t column) noexcept nogil:
    """Compute a column of the inverse from the columns of its rows, by Takahashi's recurrence."""
    cdef const Pattern* pattern = context.pattern
    cdef const int32_t* rows = pattern.rows
    cdef const double* factor = context.factor
    cdef double* inverse = context.inverse
    cdef Py_ssize_t first = pattern.starts[column], end = pattern.starts[column + 1], a, b
    cdef Py_ssize_t middle = find_dense_start(pattern, column)
    cdef double total, element
    cdef const double* dense_row
    for a in range(first + 1, end):
        total = inverse[find_element(pattern, rows[a], rows[a])] * factor[a]
        for b in range(first + 1, min(middle, a)):
            element = inverse[find_element(pattern, rows[a], rows[b])]
            total += element * factor[b]
            inverse[b] -= element * factor[a]
        if a > middle:
            dense_row = inverse + get_dense_row(pattern, rows[a])
            for b in range(middle, a):
                total += dense_row[rows[b]] * factor[b]
                inverse[b] -= dense_row[rows[b]] * factor[a]
        inverse[a] = -total
    total = factor[first]
    for a in range(first + 1, end):
        total -= factor[a] * inverse[a]
    inverse[first] = total


cdef void _invert_columns(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef const SparseInverseContext* context = <SparseInverseContext*>argument
    cdef Py_ssize_t first = context.first + task * TASK_COLUMNS, column
    for column in range(first, min(first + TASK_COLUMNS, context.end)):
        _invert_column(context, column)


cdef void _invert_sparse(Team* team, const Pattern* pattern, const double* factor, double* inverse) noexcept nogil:
    """Complete the inverse from its dense square, in ranges of columns whose rows all lie beyond the range."""
    cdef SparseInverseContext context = SparseInverseContext(pattern, factor, inverse, pattern.sparse_count, 0)
    while context.first > 0 and not should_stop(team):
        context.end = context.first
        while context.first > 0 and get_parent(pattern, context.first - 1) >= context.end:
            context.first -= 1
        run_tasks(team, _invert_columns, &context, (context.end - context.first + TASK_COLUMNS - 1) // TASK_COLUMNS)


cdef struct PanelContext:
    const TriangularFactor* factor
    double* vectors  # count x order
    Py_ssize_t count
    bint is_forward
    Py_ssize_t first, size  # the panel of elements that has been solved
    Py_ssize_t first_target, target_count, task_count  # the elements that remain


cdef void _subtract_panel(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    cdef const PanelContext* context = <PanelContext*>argument
    cdef Py_ssize_t order = context.factor.size, start = context.target_count * task // context.task_count
    cdef Py_ssize_t size = context.target_count * (task + 1) // context.task_count - start
    cdef Py_ssize_t target = context.first_target + start
    cdef Py_ssize_t offset = target * order + context.first if context.is_forward else context.first * order + target
    gemm(False, context.is_forward, context.count, size, context.size, -1.0,
         <const double*>context.vectors + context.first, order, <const double*>context.factor.lower + offset, order,
         1.0, context.vectors + target, order)


cdef void _substitute_panel(const PanelContext* context) noexcept nogil:
    cdef Py_ssize_t order = context.factor.size, index
    cdef const double* block = context.factor.lower + context.first * (order + 1)
    cdef double* vectors = context.vectors + context.first
    if context.count >= MIN_BLAS_VECTORS:
        trsm(True, context.is_forward, context.count, context.size, 1.0, block, order, vectors, order)
        return
    for index in range(context.count):
        if context.is_forward:
            get_triangular_kernels().substitute_forward(context.size, block, order, vectors + index * order)
        else:
            get_triangular_kernels().substitute_backward(context.size, block, order, vectors + index * order)


cdef void _substitute_dense(Team* team, const TriangularFactor* factor, double[:, ::1] vectors,
                            bint is_forward) noexcept nogil:
    """Solve with the triangle or its transpose. Reading it is the cost, so the threads share each panel's update."""
    cdef Py_ssize_t order = factor.size, panel_count = (order + PANEL_ROWS - 1) // PANEL_ROWS, panel
    cdef PanelContext context
    context.factor, context.vectors = factor, &vectors[0, 0]
    context.count, context.is_forward = vectors.shape[0], is_forward
    for panel in range(panel_count):
        context.first = PANEL_ROWS * (panel if is_forward else panel_count - 1 - panel)
        context.size = min(<Py_ssize_t>PANEL_ROWS, order - context.first)
        _substitute_panel(&context)
        context.first_target = context.first + context.size if is_forward else 0
        context.target_count = order - context.first_target if is_forward else context.first
        context.task_count = PANEL_TASKS if context.target_count > 2 * PANEL_ROWS else context.target_count > 0
        run_tasks(team, _subtract_panel, &context, context.task_count)


cdef inline void _substitute_lanes(const Pattern* pattern, const double* values, double* x, Py_ssize_t stride,
                                   Py_ssize_t width, bint is_forward) noexcept nogil:
    cdef Py_ssize_t column, index, k
    cdef double lanes[<int>MAX_LANES]
    cdef double* other
    cdef double value
    for column in range(pattern.sparse_count if is_forward else 0):
        for k in range(width):
            lanes[k] = x[column * stride + k]
        for index in range(pattern.starts[column] + 1, pattern.starts[column + 1]):
            other, value = x + pattern.rows[index] * stride, values[index]
            for k in range(width):
                other[k] -= value * lanes[k]
    for column in range(-1 if is_forward else pattern.sparse_count - 1, -1, -1):
        for k in range(width):
            lanes[k] = x[column * stride + k] * values[pattern.starts[column]]
        for index in range(pattern.starts[column] + 1, pattern.starts[column + 1]):
            other, value = x + pattern.rows[index] * stride, values[index]
            for k in range(width):
                lanes[k] -= value * other[k]
        for k in range(width):
            x[column * stride + k] = lanes[k]


cdef void _substitute_sparse(const Pattern* pattern, const double* values, double* x, Py_ssize_t width,
                             bint is_forward) noexcept nogil:
    """Solve with the sparse columns of L, or with those of D L'. `x` is positions x `width`."""
    cdef Py_ssize_t first = 0
    # A constant width keeps a column's own values in registers.
    if width == 1:
        _substitute_lanes(pattern, values, x, 1, 1, is_forward)
    elif width == 2:
        _substitute_lanes(pattern, values, x, 2, 2, is_forward)
    elif width == 3:
        _substitute_lanes(pattern, values, x, 3, 3, is_forward)
    else:
        while first < width:
            _substitute_lanes(pattern, values, x + first, width, min(<Py_ssize_t>MAX_LANES, width - first), is_forward)
            first += MAX_LANES


def factor_dense(ThreadTeam team not None, double[:, ::1] matrix not None, const double[::1] thresholds not None):
    """Overwrite a Gram matrix with its `TriangularFactor`, and return the scale and the aliased columns.

    A column is aliased if its pivot is at most its threshold. The scale is NaN if the matrix is not finite.
    """
    cdef Py_ssize_t order = matrix.shape[0]
    if matrix.shape[1] != order or thresholds.shape[0] != order:
        raise ValueError(f"matrix has shape {np.shape(matrix)}, expected a square of order {thresholds.shape[0]}.")
    scale, aliased = np.empty(order), np.zeros(order, np.uint8)
    cdef double[::1] scale_view = scale
    cdef unsigned char[::1] aliased_view = aliased
    cdef TriangularFactor factor = TriangularFactor(order, &matrix[0, 0], &scale_view[0], &aliased_view[0])
    cdef int status
    with nogil:
        status = factor_gram_with_thresholds(&team.team, &factor, factor.lower, &thresholds[0])
    team.raise_if_stopped()
    if status == STATUS_NO_MEMORY:
        raise MemoryError
    if status != STATUS_OK:
        scale[:] = NAN
    return scale, aliased.view(bool)


cdef class SparseCholesky:
    """The factorization of `values`, which it overwrites. A pivot is 0 if it is at most its position's threshold."""

    cdef ThreadTeam team
    cdef SparsePattern owner
    cdef const Pattern* pattern
    cdef TriangularFactor dense
    cdef readonly object values, scale, is_aliased
    cdef readonly double log_determinant

    def __init__(self, ThreadTeam team not None, SparsePattern pattern not None, double[::1] values,
                 const double[::1] thresholds not None):
        pattern.check_values(values)
        if thresholds.shape[0] != pattern.pattern.size:
            raise ValueError(f"thresholds has {thresholds.shape[0]} values, expected {pattern.pattern.size}.")
        self.team, self.owner, self.pattern, self.values = team, pattern, &pattern.pattern, np.asarray(values)
        cdef Py_ssize_t order = self.pattern.dense_order, offset = self.pattern.dense_offset
        with nogil:
            self.log_determinant = _factor_sparse(&team.team, self.pattern, &values[0], &thresholds[0])
        team.raise_if_stopped()
        lower = self.values[offset:].reshape(order, order)
        self.scale, self.is_aliased = factor_dense(team, lower, thresholds[self.pattern.sparse_count:])
        self.log_determinant += 2 * np.log((lower.diagonal() / self.scale)[~self.is_aliased]).sum()
        cdef double[::1] scale = self.scale
        cdef unsigned char[::1] aliased = self.is_aliased.view(np.uint8)
        self.dense = TriangularFactor(order, &values[0] + offset, &scale[0], &aliased[0])

    def solve(self, right):
        """Return the inverse times `right` (effects x width), with 0 for aliased effects."""
        cdef const Pattern* pattern = self.pattern
        permuted = np.empty((pattern.size, right.shape[1]))
        permuted[self.owner.positions] = right
        cdef double[:, ::1] x = permuted, dense_part
        cdef const double[::1] values = self.values
        cdef Py_ssize_t width = x.shape[1]
        with nogil:
            _substitute_sparse(pattern, &values[0], &x[0, 0], width, True)
        if pattern.dense_order and width:
            dense_part = vectors = np.multiply(permuted[pattern.sparse_count:].T, self.scale, order="C")
            with nogil:
                _substitute_dense(&self.team.team, &self.dense, dense_part, True)
            vectors[:, self.is_aliased] = 0
            with nogil:
                _substitute_dense(&self.team.team, &self.dense, dense_part, False)
            self.team.raise_if_stopped()
            permuted[pattern.sparse_count:] = (vectors * self.scale).T
        with nogil:
            _substitute_sparse(pattern, &values[0], &x[0, 0], width, False)
        return permuted.take(self.owner.positions, axis=0)

    def invert(self, ThreadTeam team not None):
        """Return the elements of the inverse that are in the pattern, with 0 for aliased effects."""
        cdef Py_ssize_t order = self.pattern.dense_order
        result, square = np.empty(len(self.values)), self.values[self.pattern.dense_offset:].reshape(order, order)
        aliased = np.flatnonzero(self.is_aliased)
        if len(aliased):
            square = square.copy()
            square[aliased] = 0
            square[aliased, aliased] = 1
        cdef const double[:, ::1] lower = square
        cdef const double[::1] values = self.values, scale = self.scale * ~self.is_aliased
        cdef double[::1] inverse = result
        cdef double* dense = &inverse[0] + self.pattern.dense_offset
        cdef double[:, ::1] inverse_root = np.empty((order, order))
        cdef DenseInverseContext context = DenseInverseContext(order, &inverse_root[0, 0], &scale[0], dense)
        with nogil:
            invert_lower(&team.team, order, &lower[0, 0], &inverse_root[0, 0])
            run_tasks(&team.team if order >= MIN_THREADED_ORDER else NULL, _multiply_inverse_band, &context,
                      (order + BAND_ROWS - 1) // BAND_ROWS)
            _invert_sparse(&team.team, self.pattern, &values[0], &inverse[0])
        team.raise_if_stopped()
        return result
