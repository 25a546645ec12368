"""Reduce a symmetric matrix to tridiagonal form by Householder reflections, from its last row up.

A reflection subtracts v w' + w v' from the leading rows. Several such pairs are deferred and applied as one product:
Dongarra, Sorensen and Hammarling (1989), Journal of Computational and Applied Mathematics 27.
"""

from libc.float cimport DBL_MIN
from libc.math cimport copysign, fabs, isfinite, sqrt
from libc.string cimport memset

from probreg._core.linalg.blas cimport compute_dot_product
from probreg._core.linalg.sweeps cimport get_sweep_kernels
from probreg._core.linalg.triangles cimport MIN_THREADED_ORDER
from probreg._core.runtime.blocks cimport allocate_aligned, free_aligned
from probreg._core.runtime.local_tasks cimport run_local_tasks
from probreg._core.runtime.status cimport STATUS_BAD_INPUT, STATUS_NO_MEMORY, STATUS_OK, STATUS_STOPPED
from probreg._core.runtime.thread_team cimport Task, read_monotonic_clock, should_stop


cdef enum:
    MAX_PENDING_VECTORS = 16
    PART_COUNT = 16
    UPDATE_ROWS = 12

# On a loaded machine, threads that synchronize at every step mostly wait. The caller continues alone once the steps
# have taken this much longer than one slow core would need.
cdef double MAX_LAG_SECONDS = 0.01, SECONDS_PER_ELEMENT = 1e-9
# Relative to the largest element. Smaller rows are treated as zero, so that no product is subnormal.
cdef double MIN_SQUARED_NORM = 1e-80


cdef struct ReflectionContext:
    Team* team
    const double* matrix
    TridiagonalForm* form
    Py_ssize_t order  # of the leading block that remains
    Py_ssize_t part_count, pending_count
    double* pending  # v and w of each deferred reflection, in consecutive rows
    double* part_products  # one row for each part
    double part_maxima[PART_COUNT]
    double lag


cdef inline Py_ssize_t _find_part_start(const ReflectionContext* context, Py_ssize_t part) noexcept nogil:
    """The parts are ranges of rows with equal areas of the triangle."""
    if part == context.part_count:
        return context.order
    return <Py_ssize_t>(context.order * sqrt(<double>part / context.part_count)) // 4 * 4


cdef void _run_parts(ReflectionContext* context, Task task) noexcept nogil:
    context.part_count = PART_COUNT if context.order >= MIN_THREADED_ORDER else 1
    run_local_tasks(context.team if context.lag < MAX_LAG_SECONDS else NULL, task, context, context.part_count)


cdef void _find_part_maximum(void* argument, Py_ssize_t part, int worker) noexcept nogil:
    cdef ReflectionContext* context = <ReflectionContext*>argument
    cdef double* maxima = context.part_products + part * context.form.stride
    cdef Py_ssize_t end = _find_part_start(context, part + 1), i, j
    cdef const double* row
    for i in range(_find_part_start(context, part), end):
        row = context.matrix + i * context.order
        for j in range(i + 1):
            maxima[j] = max(fabs(row[j]), maxima[j])
    for j in range(end):
        context.part_maxima[part] = max(maxima[j], context.part_maxima[part])


cdef void _copy_part(void* argument, Py_ssize_t part, int worker) noexcept nogil:
    cdef const ReflectionContext* context = <ReflectionContext*>argument
    cdef Py_ssize_t stride = context.form.stride, i, j
    cdef double factor = 1 / context.form.unit
    cdef double* row
    for i in range(_find_part_start(context, part), _find_part_start(context, part + 1)):
        row = context.form.reflections + i * stride
        for j in range(i + 1):
            row[j] = factor * context.matrix[i * context.order + j]
        memset(row + i + 1, 0, (stride - i - 1) * sizeof(double))


cdef void _update_rows(const ReflectionContext* context, Py_ssize_t first, Py_ssize_t rows) noexcept nogil:
    """Apply the deferred reflections to at most UPDATE_ROWS rows."""
    cdef Py_ssize_t stride = context.form.stride, count = context.pending_count, i, k
    cdef double coefficients[UPDATE_ROWS * MAX_PENDING_VECTORS]
    for k in range(count):
        for i in range(rows):
            coefficients[i * count + k] = -context.pending[(k ^ 1) * stride + first + i]
    get_sweep_kernels().add_product(rows, count, first + rows, coefficients, count, context.pending, stride,
                                    context.form.reflections + first * stride, stride)


cdef void _update_part(void* argument, Py_ssize_t part, int worker) noexcept nogil:
    cdef const ReflectionContext* context = <ReflectionContext*>argument
    cdef Py_ssize_t first = _find_part_start(context, part), end = _find_part_start(context, part + 1)
    while first < end:
        _update_rows(context, first, min(<Py_ssize_t>UPDATE_ROWS, end - first))
        first += UPDATE_ROWS


cdef void _multiply_part(void* argument, Py_ssize_t part, int worker) noexcept nogil:
    cdef const ReflectionContext* context = <ReflectionContext*>argument
    cdef Py_ssize_t stride = context.form.stride, end = _find_part_start(context, part + 1)
    cdef double* product = context.part_products + part * stride
    memset(product, 0, context.order * sizeof(double))
    get_tridiagonal_kernels().add_symmetric_product(_find_part_start(context, part), end, context.form.reflections,
                                                    stride, context.pending + context.pending_count * stride, product)


cdef void _choose_reflection(const ReflectionContext* context, double* vector) noexcept nogil:
    """Find the reflection that leaves one nonzero element to the left of the diagonal in row `context.order`."""
    cdef Py_ssize_t last = context.order - 1, j
    cdef TridiagonalForm* form = context.form
    cdef double* row = form.reflections + context.order * form.stride
    cdef double squared_norm = compute_dot_product(last, row, row), scale = 0
    form.off_diagonal[last], form.factors[last] = row[last], 0
    if not squared_norm < MIN_SQUARED_NORM:
        form.off_diagonal[last] = -copysign(sqrt(squared_norm + row[last] * row[last]), row[last])
        form.factors[last] = 1 - row[last] / form.off_diagonal[last]
        scale = 1 / (row[last] - form.off_diagonal[last])
    for j in range(last):
        row[j] *= scale
        vector[j] = row[j]
    vector[last] = 1


cdef void _add_reflection(ReflectionContext* context) noexcept nogil:
    cdef Py_ssize_t order = context.order, stride = context.form.stride, count = context.pending_count, j, k
    cdef double* v = context.pending + count * stride
    cdef double* w = v + stride
    cdef double coefficients[MAX_PENDING_VECTORS + PART_COUNT]
    _choose_reflection(context, v)
    _run_parts(context, _multiply_part)
    memset(w, 0, order * sizeof(double))
    for k in range(context.part_count):
        coefficients[k] = 1
    get_sweep_kernels().add_product(1, context.part_count, order, coefficients, 0, context.part_products, stride, w, 0)
    for k in range(count):
        coefficients[k] = -compute_dot_product(order, context.pending + (k ^ 1) * stride, v)
    get_sweep_kernels().add_product(1, count, order, coefficients, 0, context.pending, stride, w, 0)
    cdef double factor = context.form.factors[order - 1], projection = factor / 2 * compute_dot_product(order, w, v)
    for j in range(order):
        w[j] = factor * (w[j] - projection * v[j])
    context.pending_count += 2
    if context.pending_count == MAX_PENDING_VECTORS:
        _run_parts(context, _update_part)
        context.pending_count = 0


cdef int _reflect_rows(ReflectionContext* context) noexcept nogil:
    cdef TridiagonalForm* form = context.form
    cdef Py_ssize_t order
    cdef double start
    for order in range(form.size - 1, -1, -1):
        if should_stop(context.team):
            return STATUS_STOPPED
        context.order, start = order, read_monotonic_clock()
        _update_rows(context, order, 1)
        form.diagonal[order] = form.reflections[order * (form.stride + 1)]
        if order:
            _add_reflection(context)
        if context.lag < MAX_LAG_SECONDS:
            context.lag = max(context.lag + read_monotonic_clock() - start - SECONDS_PER_ELEMENT * order * order, 0.0)
    return STATUS_OK


cdef int _normalize_form(TridiagonalForm* form) noexcept nogil:
    """Divide by Gershgorin's bound on the eigenvalues."""
    cdef double bound = 0, row_sum
    cdef Py_ssize_t i
    form.off_diagonal[form.size - 1] = 0
    for i in range(form.size):
        row_sum = fabs(form.diagonal[i]) + fabs(form.off_diagonal[i]) + (fabs(form.off_diagonal[i - 1]) if i else 0)
        if not isfinite(row_sum):
            return STATUS_BAD_INPUT
        bound = max(bound, row_sum)
    for i in range(form.size if bound else 0):
        form.diagonal[i] /= bound
        form.off_diagonal[i] /= bound
    form.unit *= bound
    return STATUS_OK


cdef int reduce_to_tridiagonal(Team* team, const double* matrix, TridiagonalForm* form) noexcept nogil:
    cdef size_t byte_count = (MAX_PENDING_VECTORS + PART_COUNT) * form.stride * sizeof(double)
    cdef ReflectionContext context
    cdef Py_ssize_t part
    memset(&context, 0, sizeof(context))
    context.team, context.matrix, context.form, context.order = team, matrix, form, form.size
    context.pending = <double*>allocate_aligned(byte_count)
    if context.pending == NULL:
        return STATUS_NO_MEMORY
    memset(context.pending, 0, byte_count)
    context.part_products = context.pending + MAX_PENDING_VECTORS * form.stride
    _run_parts(&context, _find_part_maximum)
    form.unit = DBL_MIN
    for part in range(context.part_count):
        form.unit = max(form.unit, context.part_maxima[part])
    _run_parts(&context, _copy_part)
    cdef int status = _reflect_rows(&context) or _normalize_form(form)
    free_aligned(context.pending)
    return status
