"""The weighted sums of which a checksum of outcomes consists, in one pass."""

import numpy as np

from probreg._core.runtime.blocks cimport (
    Matrix, compute_block_stride, pack_rows, pad_row_count, restrict_rows, view_matrix,
)
from probreg._core.runtime.dispatch cimport get_active_variant
from probreg._core.runtime.group_tasks cimport run_group_tasks
from probreg._core.runtime.reduction cimport Reduction, reduce_rows
from probreg._core.runtime.status cimport STATUS_NO_MEMORY, STATUS_OK
from probreg._core.runtime.thread_team cimport Team, ThreadTeam


cdef extern from "checksums.h" nogil:
    ctypedef struct ChecksumKernels:
        void add_column(Py_ssize_t, const double*, const double*, double*) noexcept nogil
    const ChecksumKernels* checksum_kernels_for(int variant)


cdef enum:
    SUM_COUNT = 6
    BLOCK_ELEMENTS = 2048
    MIN_BLOCK_ROWS = 32

CHECKSUM_WORK = 40  # operations for each value

cdef object empty = np.empty


cdef struct ValueContext:
    Matrix values, weights
    Py_ssize_t stride
    bint is_separate


cdef struct GroupContext:
    ValueContext whole
    Reduction reduction
    const Py_ssize_t* bounds
    double* sums
    bint is_out_of_memory


cdef void _add_column(const double* values, const double* weights, Py_ssize_t count, double* sums) noexcept nogil:
    checksum_kernels_for(get_active_variant()).add_column(count, values, weights, sums)
    sums[4], sums[5] = sums[1], sums[2]


cdef int _add_block(void* pointer, Py_ssize_t first, Py_ssize_t rows, double* sums, void* scratch) noexcept nogil:
    cdef const ValueContext* context = <ValueContext*>pointer
    cdef double* weights = <double*>scratch
    cdef double* block = weights + context.stride
    cdef Py_ssize_t index, count = pad_row_count(rows)
    pack_rows(&context.values, first, rows, NULL, NULL, block, context.stride)
    if context.weights.columns:
        pack_rows(&context.weights, first, rows, NULL, NULL, weights, context.stride)
    for index in range(rows if context.weights.columns else 0, count):
        weights[index] = index < rows
    for index in range(context.values.columns):
        _add_column(block + index * context.stride, weights, count, sums + SUM_COUNT * index * context.is_separate)
    return STATUS_OK


cdef void _sum_group(void* pointer, Py_ssize_t group, int worker, Team* team) noexcept nogil:
    cdef GroupContext* groups = <GroupContext*>pointer
    cdef ValueContext context = groups.whole
    cdef Reduction reduction = groups.reduction
    restrict_rows(&context.values, groups.bounds[group], groups.bounds[group + 1])
    restrict_rows(&context.weights, groups.bounds[group], groups.bounds[group + 1])
    reduction.context, reduction.rows = &context, context.values.rows
    if reduce_rows(team, &reduction, groups.sums + group * reduction.sums_size) == STATUS_NO_MEMORY:
        groups.is_out_of_memory = True


def sum_values(ThreadTeam team not None, values, weights, const Py_ssize_t[::1] bounds=None, bint is_separate=False):
    """Return the checksums, of shape (groups * columns, 2, 3). Without `is_separate` the columns are added up.

    Group `i` has the rows `bounds[i]` to `bounds[i + 1]`. A checksum holds the weighted sums of the values, of the
    square roots of their magnitudes, and of 1, and then those of the magnitudes of the same three terms.
    """
    cdef ValueContext whole = ValueContext(view_matrix(values), view_matrix(weights), 0, is_separate)
    cdef Py_ssize_t group_count = 1 if bounds is None else bounds.shape[0] - 1
    cdef Py_ssize_t width = whole.values.columns if is_separate else 1
    cdef Py_ssize_t block_rows = pad_row_count(max(BLOCK_ELEMENTS // (whole.values.columns + 1), MIN_BLOCK_ROWS))
    whole.stride = compute_block_stride(block_rows)
    cdef Reduction reduction = Reduction(_add_block, NULL, 0, block_rows, SUM_COUNT * width,
                                         (whole.values.columns + 1) * whole.stride * sizeof(double))
    result = empty((group_count * width, 2, 3))
    cdef double[:, :, ::1] sums = result
    cdef Py_ssize_t[2] all_rows = [0, whole.values.rows]
    cdef const Py_ssize_t* first = &all_rows[0]
    if bounds is not None:
        first = &bounds[0]
    cdef GroupContext groups = GroupContext(whole, reduction, first, &sums[0, 0, 0], False)
    cdef int status
    with nogil:
        status = run_group_tasks(&team.team, _sum_group, &groups, first, first + 1, group_count)
    if status == STATUS_NO_MEMORY or groups.is_out_of_memory:
        raise MemoryError
    team.raise_if_stopped()
    return result
