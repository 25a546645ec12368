"""Anderson acceleration: Walker and Ni (2011), SIAM Journal on Numerical Analysis 49(4)."""

from libc.string cimport memcpy, memset

import numpy as np

from probreg._core.linalg.factorization cimport TriangularFactor, factor_gram, solve_factored
from probreg._core.runtime.blocks cimport (
    PRODUCT_ADD, add_cross_products, compute_block_stride, free_aligned, multiply_block, pad_row_count,
)
from probreg._core.runtime.integers cimport divide_rounding_up
from probreg._core.runtime.reduction cimport allocate_large
from probreg._core.runtime.status cimport STATUS_NO_MEMORY, STATUS_OK
from probreg._core.runtime.thread_team cimport Team, ThreadTeam, run_tasks


cdef enum:
    DEFAULT_DEPTH = 4
    # Vectors of at least this size are divided into chunks, for any thread count.
    MIN_CHUNKED_SIZE = 16384
    CHUNK_COUNT = 16


cdef struct StepContext:
    AndersonAccelerator* accelerator
    # These three are NULL if the caller uses the accelerator's `residual` and `image` directly.
    const double* point
    const double* image
    double* result
    Py_ssize_t chunk_size, step_count
    # For each chunk, the products of the residual differences with the newest one and with the residual.
    double products[CHUNK_COUNT][2][MAX_ANDERSON_DEPTH]
    double coefficients[MAX_ANDERSON_DEPTH]


cdef int open_accelerator(AndersonAccelerator* accelerator, Py_ssize_t size) noexcept nogil:
    return _allocate_history(accelerator, size, DEFAULT_DEPTH, 0)


cdef int _allocate_history(AndersonAccelerator* accelerator, Py_ssize_t size, int depth, double damping) noexcept nogil:
    cdef Py_ssize_t stride = compute_block_stride(size), vectors = 2 * (depth + 2)
    accelerator.size, accelerator.stride, accelerator.count = size, stride, 0
    accelerator.depth, accelerator.damping = depth, damping
    accelerator.residual = <double*>allocate_large(vectors * stride * sizeof(double))
    if accelerator.residual == NULL:
        return STATUS_NO_MEMORY
    accelerator.image, accelerator.history = accelerator.residual + stride, accelerator.residual + 2 * stride
    memset(accelerator.residual, 0, 2 * stride * sizeof(double))
    return STATUS_OK


cdef void close_accelerator(AndersonAccelerator* accelerator) noexcept nogil:
    free_aligned(accelerator.residual)


cdef inline Py_ssize_t _get_slot(const AndersonAccelerator* accelerator, Py_ssize_t age) noexcept nogil:
    return (accelerator.count - 2 - age) % accelerator.depth


cdef inline double* _get_image_history(const AndersonAccelerator* accelerator) noexcept nogil:
    return accelerator.history + (accelerator.depth + 1) * accelerator.stride


cdef void _record_vector(const AndersonAccelerator* accelerator, Py_ssize_t count, const double* latest,
                         double* history) noexcept nogil:
    """`history` is the last vector, then a ring buffer of successive differences."""
    cdef double* difference = history + (1 + _get_slot(accelerator, 0)) * accelerator.stride
    cdef Py_ssize_t i
    for i in range(pad_row_count(count) if accelerator.count > 1 else 0):
        difference[i] = latest[i] - history[i]
    memcpy(history, latest, pad_row_count(count) * sizeof(double))


cdef void _record_chunk(void* argument, Py_ssize_t chunk, int worker) noexcept nogil:
    cdef StepContext* context = <StepContext*>argument
    cdef const AndersonAccelerator* accelerator = context.accelerator
    cdef Py_ssize_t first = chunk * context.chunk_size, count = min(context.chunk_size, accelerator.size - first), i
    cdef Py_ssize_t stride = accelerator.stride
    if context.point != NULL:
        for i in range(first, first + count):
            accelerator.residual[i], accelerator.image[i] = context.image[i] - context.point[i], context.image[i]
    _record_vector(accelerator, count, accelerator.residual + first, accelerator.history + first)
    _record_vector(accelerator, count, accelerator.image + first, _get_image_history(accelerator) + first)
    cdef const double* differences = accelerator.history + stride + first
    cdef const double* vector
    memset(context.products[chunk], 0, sizeof(context.products[chunk]))
    for i in range(2 if context.step_count else 0):
        vector = accelerator.residual + first if i else differences + _get_slot(accelerator, 0) * stride
        add_cross_products(count, stride, differences, context.step_count, vector, 1, <const double*>NULL, False,
                           context.products[chunk][i], 1)


cdef void _extrapolate_chunk(void* argument, Py_ssize_t chunk, int worker) noexcept nogil:
    cdef const StepContext* context = <StepContext*>argument
    cdef const AndersonAccelerator* accelerator = context.accelerator
    cdef Py_ssize_t first = chunk * context.chunk_size, count = min(context.chunk_size, accelerator.size - first)
    cdef const double* differences = _get_image_history(accelerator) + accelerator.stride + first
    if context.step_count:
        multiply_block(count, accelerator.stride, differences, context.step_count, <const double*>context.coefficients,
                       context.step_count, accelerator.image + first, 1, PRODUCT_ADD)
    if context.result != NULL:
        memcpy(context.result + first, accelerator.image + first, count * sizeof(double))


cdef bint _solve_coefficients(StepContext* context, Py_ssize_t chunk_count) noexcept nogil:
    cdef AndersonAccelerator* accelerator = context.accelerator
    cdef Py_ssize_t step_count = context.step_count, chunk, slot, age, newer
    cdef double gram[MAX_ANDERSON_DEPTH * MAX_ANDERSON_DEPTH]
    cdef double[MAX_ANDERSON_DEPTH] scale, by_age
    cdef unsigned char aliased[MAX_ANDERSON_DEPTH]
    cdef TriangularFactor factor = TriangularFactor(step_count, &gram[0], &scale[0],
                                                    <unsigned char*>memset(aliased, 0, sizeof(aliased)))
    for chunk in range(1, chunk_count):
        for slot in range(step_count):
            context.products[0][0][slot] += context.products[chunk][0][slot]
            context.products[0][1][slot] += context.products[chunk][1][slot]
    memcpy(accelerator.gram_cache[_get_slot(accelerator, 0)], context.products[0][0], step_count * sizeof(double))
    # Newest first, so that the factorization drops the older of two collinear steps.
    for age in range(step_count):
        slot = _get_slot(accelerator, age)
        for newer in range(age + 1):
            gram[age * step_count + newer] = accelerator.gram_cache[_get_slot(accelerator, newer)][slot]
        gram[age * step_count + age] *= 1 + accelerator.damping
        by_age[age] = context.products[0][1][slot]
    if factor_gram(NULL, &factor) != STATUS_OK:
        return False
    solve_factored(&factor, by_age, 1)
    for age in range(step_count):
        context.coefficients[_get_slot(accelerator, age)] = -by_age[age]
    return True


cdef bint _extrapolate(Team* team, AndersonAccelerator* accelerator, const double* point, const double* image,
                       double* result) noexcept nogil:
    cdef Py_ssize_t chunk_count = CHUNK_COUNT if accelerator.size >= MIN_CHUNKED_SIZE else 1
    cdef StepContext context
    context.accelerator, context.point, context.image, context.result = accelerator, point, image, result
    context.chunk_size = pad_row_count(divide_rounding_up(accelerator.size, chunk_count))
    context.step_count = min(accelerator.count, accelerator.depth)
    accelerator.count += 1
    team = team if chunk_count > 1 else NULL
    run_tasks(team, _record_chunk, &context, chunk_count)
    if context.step_count and not _solve_coefficients(&context, chunk_count):
        context.step_count = 0
    run_tasks(team, _extrapolate_chunk, &context, chunk_count)
    return context.step_count > 0


cdef bint extrapolate_iterate(AndersonAccelerator* accelerator) noexcept nogil:
    return _extrapolate(NULL, accelerator, NULL, NULL, NULL)


cdef class AndersonHistory:
    """An accelerator for an iteration that is written in Python."""

    cdef AndersonAccelerator accelerator
    cdef ThreadTeam thread_team

    def __cinit__(self, Py_ssize_t size, int depth, double damping, ThreadTeam thread_team=None):
        self.thread_team = thread_team
        if not 0 < depth <= MAX_ANDERSON_DEPTH:
            raise ValueError(f"depth must be from 1 to {MAX_ANDERSON_DEPTH}, not {depth}.")
        if _allocate_history(&self.accelerator, size, depth, damping) != STATUS_OK:
            raise MemoryError

    def __dealloc__(self):
        close_accelerator(&self.accelerator)

    def clear(self):
        self.accelerator.count = 0

    def extrapolate(self, const double[::1] point not None, const double[::1] image not None):
        """Record that the iteration mapped `point` to `image`, and return the extrapolation."""
        cdef AndersonAccelerator* accelerator = &self.accelerator
        cdef Team* team = NULL if self.thread_team is None else &self.thread_team.team
        if point.shape[0] != accelerator.size or image.shape[0] != accelerator.size:
            raise ValueError(f"point and image have sizes {point.shape[0]} and {image.shape[0]}, "
                             f"expected {accelerator.size}.")
        result = np.empty(accelerator.size)
        cdef double[::1] result_view = result
        with nogil:
            _extrapolate(team, accelerator, &point[0], &image[0], &result_view[0])
        if team != NULL:
            self.thread_team.raise_if_stopped()
        return result
