"""A design's three products, for callers in Python."""

from libc.string cimport memcpy, memset

import numpy as np

from probreg._core.design.columns cimport (
    MAX_BLOCK_ROWS, Block, Columns, Layout, add_transposed, assign_block_buffers, choose_block_rows, clear_unweighted,
    count_block_bytes, get_entry_kernels, load_block, multiply_design,
)
from probreg._core.design.design_gram cimport (
    GramPlan, add_gram, assemble_gram, count_gram_scratch_bytes, free_plan, plan_gram,
)
from probreg._core.linalg.affine cimport AFFINE_MAX_ROWS, get_affine_kernels
from probreg._core.linalg.triangles cimport mirror_lower
from probreg._core.runtime.blocks cimport Matrix, compute_block_stride, pack_rows, view_matrix
from probreg._core.runtime.reduction cimport BlockTask, Reduction, reduce_or_raise
from probreg._core.runtime.status cimport STATUS_OK
from probreg._core.runtime.thread_team cimport ThreadTeam


cdef enum:
    MIN_BLOCK_COUNT = 16

cdef object asarray = np.asarray


cdef struct ProductContext:
    const Columns* columns  # those that are packed into blocks
    const Columns* unpacked
    Py_ssize_t stride, count
    Matrix values
    const double* shift
    const double* coef
    const double* intercept
    double* out
    GramPlan plan


cdef inline double* _load_rows(const ProductContext* context, Py_ssize_t first, Py_ssize_t rows, void* scratch,
                               Block* block) noexcept nogil:
    """Return the scratch memory that follows the block."""
    assign_block_buffers(context.columns, context.stride, <char*>scratch, block)
    load_block(context.columns, first, rows, context.shift, NULL, block)
    return <double*>(<char*>scratch + count_block_bytes(context.columns, context.stride))


cdef void _multiply_unpacked(const ProductContext* context, Py_ssize_t first, Py_ssize_t rows, void* scratch,
                             double* result) noexcept nogil:
    """Compute a single output, for which packing the dense columns would take longer than multiplying them."""
    cdef Py_ssize_t slot = 0, index
    cdef Block block
    memset(result, 0, context.stride * sizeof(double))
    for index in range(context.unpacked.n_matrices):
        get_affine_kernels().add_product(
            context.unpacked.matrices + index, first, rows, context.shift + slot, context.coef + slot, result
        )
        slot += context.unpacked.matrices[index].columns
    if context.columns.n_indexed:
        _load_rows(context, first, rows, scratch, &block)
        get_entry_kernels().gather(&block.entries, context.coef + slot, result)


cdef int _multiply_rows(void* argument, Py_ssize_t first, Py_ssize_t rows, double* sums, void* scratch) noexcept nogil:
    cdef const ProductContext* context = <ProductContext*>argument
    cdef Block block
    cdef double* result = <double*>(<char*>scratch + count_block_bytes(context.columns, context.stride))
    if context.count == 1:
        _multiply_unpacked(context, first, rows, scratch, result)
    else:
        _load_rows(context, first, rows, scratch, &block)
        multiply_design(context.columns, &block, context.coef, context.count, result)
    get_affine_kernels().write_rows(
        rows, context.stride, result, context.count, context.intercept, context.out + first * context.count
    )
    if context.count and not get_affine_kernels().is_finite(rows, result):
        sums[0] += 1
    return STATUS_OK


cdef int _add_transposed_rows(void* argument, Py_ssize_t first, Py_ssize_t rows, double* sums,
                              void* scratch) noexcept nogil:
    cdef const ProductContext* context = <ProductContext*>argument
    cdef Block block
    cdef double* values = _load_rows(context, first, rows, scratch, &block)
    cdef Py_ssize_t i, k
    pack_rows(&context.values, first, rows, NULL, NULL, values, context.stride)
    for i in range(rows):
        block.scratch[i] = 0
        for k in range(context.count):
            block.scratch[i] += values[k * context.stride + i] != 0
    clear_unweighted(&block, block.scratch, NULL)
    add_transposed(context.columns, &block, values, context.count, sums)
    return STATUS_OK


cdef int _add_gram_rows(void* argument, Py_ssize_t first, Py_ssize_t rows, double* sums, void* scratch) noexcept nogil:
    cdef const ProductContext* context = <ProductContext*>argument
    cdef Block block
    cdef double* weight = _load_rows(context, first, rows, scratch, &block)
    pack_rows(&context.values, first, rows, NULL, NULL, weight, context.stride)
    clear_unweighted(&block, weight, NULL)
    add_gram(&context.plan, &block, weight, <char*>(weight + context.stride), sums)
    return STATUS_OK


cdef int _reduce_blocks(ThreadTeam team, Py_ssize_t row_count, ProductContext* context, BlockTask task,
                        Py_ssize_t block_rows, double* sums, Py_ssize_t size, size_t extra_bytes) except -1:
    context.stride = compute_block_stride(block_rows)
    cdef size_t scratch = (
        count_block_bytes(context.columns, context.stride)
        + context.count * context.stride * sizeof(double)
        + extra_bytes
    )
    cdef Reduction reduction = Reduction(task, context, row_count, block_rows, size, scratch)
    return reduce_or_raise(team, &reduction, sums)


cdef inline double _read_double(const Matrix* matrix, Py_ssize_t row, Py_ssize_t column) noexcept:
    """An absent matrix holds zeros. The data may be misaligned."""
    cdef double value = 0
    if matrix.columns:
        memcpy(&value, matrix.data + row * matrix.row_stride + column * matrix.column_stride, sizeof(double))
    return value


def compute_product(ThreadTeam team not None, Layout layout not None, coef not None, intercept=None, shift=None):
    """Return intercept + (design - shift) coef', for coef of outputs x parameters. Only dense columns are shifted.

    Also return whether the first output's products are finite, which they are not if a value of the design is not.
    """
    coef = asarray(coef, float)
    intercept = None if intercept is None else asarray(intercept, float)
    shift = None if shift is None else asarray(shift, float)
    # Typed memoryviews would take a third of a small call's time.
    cdef Matrix slope_view = view_matrix(coef), intercept_view = view_matrix(intercept), shift_view = view_matrix(shift)
    cdef Py_ssize_t count = slope_view.rows, width = layout.columns.width, k, slot
    if layout.columns.intercept:
        raise ValueError("layout has an intercept column. Pass the intercept as an argument instead.")
    if slope_view.columns != width or (intercept is not None and intercept_view.rows != count) or (
        shift is not None and shift_view.rows != width
    ):
        raise ValueError(f"coef has shape {np.shape(coef)}, intercept {np.shape(intercept)} and shift "
                         f"{np.shape(shift)}, expected (k, {width}), (k,) and ({width},).")
    result = np.empty((layout.rows, count))
    cdef bytearray buffer = bytearray((count * width + count + width) * sizeof(double))
    cdef double* by_slot = <double*><char*>buffer
    cdef double non_finite_block_count
    cdef double* intercepts = by_slot + count * width
    cdef double* shifts = intercepts + count
    for k in range(count):
        intercepts[k] = _read_double(&intercept_view, k, 0)
        for slot in range(width):
            by_slot[k * width + slot] = _read_double(&slope_view, k, layout.columns.position[slot])
    for slot in range(width):
        shifts[slot] = _read_double(&shift_view, layout.columns.position[slot], 0)
    cdef ProductContext context
    context.count, context.coef, context.intercept, context.shift = count, by_slot, intercepts, shifts
    cdef Columns packed = layout.columns
    context.out, context.columns, context.unpacked = <double*>view_matrix(result).data, &packed, &layout.columns
    cdef Py_ssize_t block_rows = choose_block_rows(packed.dense_width + count)
    if count == 1:
        packed.n_matrices, packed.dense_width, block_rows = 0, 0, MAX_BLOCK_ROWS
        # Memory is read faster in long runs of each column, as long as there are enough blocks for the threads.
        while not packed.n_indexed and block_rows < AFFINE_MAX_ROWS and 2 * MIN_BLOCK_COUNT * block_rows <= layout.rows:
            block_rows *= 2
    _reduce_blocks(team, layout.rows, &context, _multiply_rows, block_rows, &non_finite_block_count, 1, 0)
    return result, non_finite_block_count == 0


def compute_transposed_product(ThreadTeam team not None, Layout layout not None, values):
    """Return the transposed design times values, which is rows x outputs."""
    cdef ProductContext context
    context.columns, context.values, context.shift = &layout.columns, view_matrix(values), NULL
    context.count = context.values.columns
    if context.values.rows != layout.rows:
        raise ValueError(f"values has {context.values.rows} rows, expected {layout.rows}.")
    sums = np.empty(context.count * layout.columns.width)
    cdef double[::1] out = sums
    cdef Py_ssize_t block_rows = choose_block_rows(layout.columns.dense_width)
    _reduce_blocks(team, layout.rows, &context, _add_transposed_rows, block_rows, &out[0], out.shape[0], 0)
    result = np.empty((layout.columns.width, context.count))
    result[layout.get_parameter_indices()] = sums.reshape(context.count, layout.columns.width).T
    return result


def compute_gram(ThreadTeam team not None, Layout layout not None, weights, shift):
    """Return the weighted Gram matrix of the design, with its dense columns less their shift."""
    cdef const double[::1] by_slot = np.ascontiguousarray(shift[layout.get_parameter_indices()], float)
    cdef Py_ssize_t width = layout.columns.width
    cdef ProductContext context
    context.columns = &layout.columns
    context.values, context.count, context.shift = view_matrix(weights), 1, &by_slot[0]
    if context.values.rows != layout.rows or context.values.columns != 1:
        raise ValueError(f"weights is {context.values.rows} x {context.values.columns}, expected {layout.rows} x 1.")
    lower = np.zeros((width, width))
    cdef double[:, ::1] matrix = lower
    cdef double[::1] sums
    try:
        if plan_gram(&context.plan, &layout.columns, 1, 1, NULL, width, False) != STATUS_OK:
            raise MemoryError
        sums = np.empty(context.plan.size)
        _reduce_blocks(
            team,
            layout.rows,
            &context,
            _add_gram_rows,
            MAX_BLOCK_ROWS,
            &sums[0],
            context.plan.size,
            count_gram_scratch_bytes(&context.plan, compute_block_stride(MAX_BLOCK_ROWS)),
        )
        with nogil:
            assemble_gram(&team.team, &context.plan, &sums[0], &matrix[0, 0])
            mirror_lower(&team.team, width, &matrix[0, 0])
    finally:
        free_plan(&context.plan)
    return lower
