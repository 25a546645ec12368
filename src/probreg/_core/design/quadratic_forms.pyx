"""A quadratic form of each row of a design. Categorical and sparse columns are never expanded."""

from libc.string cimport memset

import numpy as np

from probreg._core.design.columns cimport (
    Block, Columns, Layout, align_size, assign_block_buffers, choose_block_rows, count_block_bytes, load_block,
    multiply_design,
)
from probreg._core.runtime.blocks cimport PRODUCT_LOWER, compute_block_stride, multiply_block
from probreg._core.runtime.reduction cimport BlockTask, Reduction, reduce_or_raise
from probreg._core.runtime.status cimport STATUS_OK
from probreg._core.runtime.thread_team cimport ThreadTeam


cdef struct FormContext:
    const Columns* left
    const Columns* right
    const double* left_shift  # by slot
    const double* right_shift
    const double* dense_rows  # the matrix's rows for the left design's dense columns, by slot
    const double* matrix  # in the order of the parameters
    Py_ssize_t matrix_stride, block_stride
    double* out


cdef inline char* _load_rows(const Columns* columns, const double* shift, Py_ssize_t stride, Py_ssize_t first,
                             Py_ssize_t row_count, char* scratch, Block* block) noexcept nogil:
    """Return the scratch memory that follows the block."""
    assign_block_buffers(columns, stride, scratch, block)
    load_block(columns, first, row_count, shift, NULL, block)
    return scratch + align_size(count_block_bytes(columns, stride))


cdef inline void _sum_column_products(const Block* block, const double* other, double* out) noexcept nogil:
    cdef Py_ssize_t i, j
    memset(out, 0, block.rows * sizeof(double))
    for j in range(block.dense_width):
        for i in range(block.rows):
            out[i] += block.dense[j * block.stride + i] * other[j * block.stride + i]


cdef void _add_indexed_rows(const FormContext* context, const Block* left, const Block* right,
                            double* out) noexcept nogil:
    """Add the terms of the left design's sparse and categorical entries."""
    cdef const Py_ssize_t* left_index = context.left.position + left.dense_width
    cdef const Py_ssize_t* right_index = context.right.position
    cdef const double* matrix_row
    cdef Py_ssize_t i, j, entry
    cdef double total
    for i in range(left.rows):
        for entry in range(left.entries.start[i], left.entries.start[i + 1]):
            matrix_row = context.matrix + left_index[left.entries.column[entry]] * context.matrix_stride
            total = 0
            for j in range(right.dense_width):
                total += matrix_row[right_index[j]] * right.dense[j * right.stride + i]
            if context.right.n_indexed:
                for j in range(right.entries.start[i], right.entries.start[i + 1]):
                    total += (
                        matrix_row[right_index[right.dense_width + right.entries.column[j]]] * right.entries.value[j]
                    )
            out[i] += left.entries.value[entry] * total


cdef int _compute_bilinear_block(void* argument, Py_ssize_t first, Py_ssize_t row_count, double* sums,
                                 void* scratch) noexcept nogil:
    cdef const FormContext* context = <FormContext*>argument
    cdef Block left, right
    cdef char* memory = _load_rows(
        context.left, context.left_shift, context.block_stride, first, row_count, <char*>scratch, &left
    )
    if context.right == context.left:
        right = left
    else:
        memory = _load_rows(context.right, context.right_shift, context.block_stride, first, row_count, memory, &right)
    multiply_design(context.right, &right, context.dense_rows, left.dense_width, <double*>memory)
    _sum_column_products(&left, <double*>memory, context.out + first)
    if context.left.n_indexed:
        _add_indexed_rows(context, &left, &right, context.out + first)
    return STATUS_OK


cdef int _compute_norm_block(void* argument, Py_ssize_t first, Py_ssize_t row_count, double* sums,
                             void* scratch) noexcept nogil:
    cdef const FormContext* context = <FormContext*>argument
    cdef Block block
    _load_rows(context.left, context.left_shift, context.block_stride, first, row_count, <char*>scratch, &block)
    multiply_block(
        row_count,
        block.stride,
        <const double*>block.dense,
        block.dense_width,
        context.matrix,
        context.matrix_stride,
        block.dense,
        block.dense_width,
        PRODUCT_LOWER,
    )
    _sum_column_products(&block, block.dense, context.out + first)
    return STATUS_OK


cdef object _run_blocks(ThreadTeam team, FormContext* context, BlockTask task, Py_ssize_t row_count):
    cdef Py_ssize_t block_rows = choose_block_rows(2 * context.left.dense_width)
    result = np.zeros(row_count)
    cdef double[::1] out = result
    cdef double unused_sums
    context.out, context.block_stride = &out[0], compute_block_stride(block_rows)
    cdef size_t scratch_bytes = (
        align_size(count_block_bytes(context.left, context.block_stride))
        + align_size(count_block_bytes(context.right, context.block_stride))
        + context.left.dense_width * context.block_stride * sizeof(double)
    )
    cdef Reduction reduction = Reduction(task, context, row_count, block_rows, 0, scratch_bytes)
    if context.left.width and context.right.width:
        reduce_or_raise(team, &reduction, &unused_sums)
    return result


def compute_bilinear_forms(ThreadTeam team not None, Layout left not None, Layout right not None,
                           const double[:, :] matrix not None, left_shift, right_shift):
    """Return (left row - left_shift)' matrix (right row - right_shift). The shifts apply to dense columns only."""
    if left.rows != right.rows or (matrix.shape[0], matrix.shape[1]) != (left.width, right.width):
        raise ValueError(f"matrix must be {left.width} x {right.width}, for designs with equal row counts.")
    if matrix.shape[1] > 1 and matrix.strides[1] != sizeof(double):
        raise ValueError("The rows of matrix must be contiguous.")
    left_indices, right_indices = left.get_parameter_indices(), right.get_parameter_indices()
    cdef const double[::1] left_by_slot = left_shift[left_indices], right_by_slot = right_shift[right_indices]
    cdef const double[:, ::1] dense_rows = np.ascontiguousarray(
        np.asarray(matrix)[left_indices[:left.columns.dense_width, None], right_indices]
    )
    cdef FormContext context = FormContext(
        left=&left.columns, right=&right.columns, left_shift=&left_by_slot[0], right_shift=&right_by_slot[0],
        dense_rows=&dense_rows[0, 0], matrix=&matrix[0, 0], matrix_stride=matrix.strides[0] // <int>sizeof(double),
        block_stride=0, out=NULL,
    )
    return _run_blocks(team, &context, _compute_bilinear_block, left.rows)


def compute_squared_norms(ThreadTeam team not None, Layout layout not None, const double[:, ::1] lower not None,
                          const double[::1] shift not None):
    """Return the squared norm of lower (row - shift), for a dense design and a lower triangular matrix."""
    if layout.columns.n_indexed or not lower.shape[0] == lower.shape[1] == shift.shape[0] == layout.width:
        raise ValueError(f"The design must be dense, and lower and shift must have {layout.width} columns.")
    cdef FormContext context = FormContext(
        left=&layout.columns, right=&layout.columns, left_shift=&shift[0], right_shift=NULL, dense_rows=NULL,
        matrix=&lower[0, 0], matrix_stride=lower.shape[1], block_stride=0, out=NULL,
    )
    return _run_blocks(team, &context, _compute_norm_block, layout.rows)
