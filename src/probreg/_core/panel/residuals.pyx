"""Passes over a wide matrix of residuals, a tile at a time, that take products with a few vectors."""

from cython cimport floating
from libc.math cimport sqrt
from libc.string cimport memcpy, memset

import numpy as np

from probreg._core.linalg.arrays import compute_gram

from probreg._core.linalg.blas cimport compute_dot_product, raise_on_failure, syevd
from probreg._core.linalg.sweeps cimport SWEEP_MULTIPLE, SweepKernels, get_sweep_kernels
from probreg._core.linalg.triangles cimport MIN_THREADED_ORDER
from probreg._core.runtime.reduction cimport Reduction, count_parts, reduce_or_raise, reduce_rows, reduce_rows_in
from probreg._core.runtime.status cimport STATUS_OK
from probreg._core.runtime.thread_team cimport Team, ThreadTeam


cdef enum:
    TILE_ELEMENTS = 49152
    TILE_COLUMNS = 768
    STRIP_COLUMN_MULTIPLE = 32
    MAX_STRIPS = 32
    MATRIX_BLOCK_ROWS = 24
    # Forming the matrix of moments costs one product for each vector and this many columns.
    MATRIX_COLUMNS_PER_PRODUCT = 4


cdef struct SweepContext:
    double* values
    Py_ssize_t rows, columns, stride
    const double* design
    Py_ssize_t coef_count, design_stride
    const double* negative_step  # coefficients x padded columns
    const unsigned char* observed
    const double* scales
    const double* weights
    const double* vectors
    Py_ssize_t vector_count, vectors_stride
    double* squares
    double* products
    Py_ssize_t first_column, end_column  # the strip that a sweep down the columns covers


cdef struct GatherContext:
    const char* source
    Py_ssize_t row_stride  # in bytes, as are the columns' offsets
    const Py_ssize_t* rows
    const Py_ssize_t* offsets
    double* out
    Py_ssize_t columns, stride, tile_columns
    bint is_float32, zero_missing
    bint is_verbatim  # whether a row is copied as it is


cdef Py_ssize_t _get_row_stride(const double[:, :] matrix) except -1:
    if matrix.shape[1] > 1 and matrix.strides[1] != sizeof(double):
        raise ValueError(f"Each row must be contiguous, but the column stride is {matrix.strides[1]} bytes.")
    return max(matrix.strides[0] // <Py_ssize_t>sizeof(double), matrix.shape[1], 1)


cdef SweepContext _create_context(const double[:, :] residuals) except *:
    cdef SweepContext context
    memset(&context, 0, sizeof(SweepContext))
    context.values, context.stride = <double*>&residuals[0, 0], _get_row_stride(residuals)
    context.rows, context.columns = residuals.shape[0], residuals.shape[1]
    context.end_column = context.columns
    return context


cdef inline Py_ssize_t _count_tile_rows(Py_ssize_t columns) noexcept nogil:
    return min(TILE_ELEMENTS // max(min(columns, <Py_ssize_t>TILE_COLUMNS), 1) // 8 * 8, 256)


cdef inline void _gather_row(const GatherContext* context, const floating* row, Py_ssize_t first_column, Py_ssize_t end,
                             double* out) noexcept nogil:
    cdef Py_ssize_t j
    cdef bint zero_missing = context.zero_missing
    cdef double value
    for j in range(first_column, end):
        value = (<const floating*>(<const char*>row + context.offsets[j]))[0]
        out[j] = 0 if zero_missing & (value != value) else value


cdef int _gather_block(void* argument, Py_ssize_t first, Py_ssize_t rows, double* sums, void* scratch) noexcept nogil:
    cdef const GatherContext* context = <GatherContext*>argument
    cdef Py_ssize_t first_column = 0, end, i
    cdef const char* row
    while first_column < context.columns:
        end = min(first_column + context.tile_columns, context.columns)
        for i in range(first, first + rows):
            row = context.source + context.rows[i] * context.row_stride
            if context.is_verbatim:
                memcpy(context.out + i * context.stride, row, context.columns * sizeof(double))
            elif context.is_float32:
                _gather_row(context, <const float*>row, first_column, end, context.out + i * context.stride)
            else:
                _gather_row(context, <const double*>row, first_column, end, context.out + i * context.stride)
        first_column = end
    return STATUS_OK


cdef bint _are_indices(const Py_ssize_t[::1] indices, Py_ssize_t size) noexcept:
    cdef Py_ssize_t i
    for i in range(indices.shape[0]):
        if not 0 <= indices[i] < size:
            return False
    return True


def gather_submatrix(ThreadTeam thread_team not None, matrix, const Py_ssize_t[::1] rows not None,
                     const Py_ssize_t[::1] columns not None, bint zero_missing, double[:, :] out not None):
    """Copy some rows and columns of a matrix in any memory order, with 0 for NaN if `zero_missing`."""
    if not (matrix.dtype.char in "fd" and matrix.dtype.isnative and matrix.flags.aligned):
        matrix = np.array(matrix, float)
    if (out.shape[0] != rows.shape[0] or out.shape[1] != columns.shape[0] or not _are_indices(rows, matrix.shape[0])
            or not _are_indices(columns, matrix.shape[1])):
        raise ValueError(f"rows and columns must index a matrix of shape {matrix.shape} and match the shape of out.")
    cdef const Py_ssize_t[::1] offsets = np.multiply(columns.base, matrix.strides[1])
    cdef GatherContext context = GatherContext(
        source=<const char*><size_t>matrix.ctypes.data, row_stride=matrix.strides[0], rows=&rows[0],
        offsets=&offsets[0], out=&out[0, 0], columns=out.shape[1], stride=_get_row_stride(out),
        tile_columns=out.shape[1], is_float32=matrix.itemsize == 4, zero_missing=zero_missing,
        is_verbatim=matrix.itemsize == 8 and not zero_missing,
    )
    cdef Py_ssize_t j
    for j in range(context.columns):
        context.is_verbatim &= offsets[j] == j * <Py_ssize_t>sizeof(double)
    if abs(matrix.strides[0]) < abs(matrix.strides[1]):
        context.tile_columns = 32
    cdef Reduction reduction = Reduction(_gather_block, &context, rows.shape[0], _count_tile_rows(context.columns), 0,
                                         0)
    reduce_or_raise(thread_team, &reduction, NULL)


cdef inline Py_ssize_t _pad_width(Py_ssize_t vector_count) noexcept nogil:
    return (vector_count + SWEEP_MULTIPLE - 1) // SWEEP_MULTIPLE * SWEEP_MULTIPLE


cdef double[:, ::1] _copy_padded(const double[:, :] matrix, double sign):
    cdef double[:, ::1] padded = np.empty((matrix.shape[0], _pad_width(matrix.shape[1])))
    cdef Py_ssize_t i, j
    for i in range(padded.shape[0]):
        for j in range(padded.shape[1]):
            padded[i, j] = sign * matrix[i, j] if j < matrix.shape[1] else 0
    return padded


cdef int _sweep_row_block(void* argument, Py_ssize_t first, Py_ssize_t rows, double* sums,
                          void* scratch) noexcept nogil:
    cdef const SweepContext* context = <SweepContext*>argument
    cdef const SweepKernels* kernels = get_sweep_kernels()
    cdef Py_ssize_t first_column = 0, width, i, j
    cdef double* tile
    cdef double* row
    cdef const unsigned char* mask
    memset(context.products + first * context.vector_count, 0, rows * context.vector_count * sizeof(double))
    if context.squares != NULL:
        memset(context.squares + first, 0, rows * sizeof(double))
    while first_column < context.columns:
        width, tile = min(<Py_ssize_t>TILE_COLUMNS,
                          context.columns - first_column), context.values + first * context.stride + first_column
        if context.coef_count:
            kernels.add_product(rows, context.coef_count, width, context.design + first * context.design_stride,
                                context.design_stride, context.negative_step + first_column,
                                _pad_width(context.columns), tile, context.stride)
        for i in range(rows):
            row = tile + i * context.stride
            if context.observed != NULL:
                mask = context.observed + (first + i) * context.columns + first_column
                for j in range(width):
                    row[j] = row[j] * mask[j]
            if context.scales != NULL:
                for j in range(width):
                    row[j] = row[j] * context.scales[first_column + j]
        if context.weights != NULL:
            kernels.add_row_squares(rows, width, tile, context.stride, context.weights + first_column,
                                    context.squares + first)
        kernels.add_product(rows, width, context.vector_count, tile, context.stride,
                            context.vectors + first_column * context.vectors_stride, context.vectors_stride,
                            context.products + first * context.vector_count, context.vector_count)
        first_column += width
    return STATUS_OK


def sweep_rows(ThreadTeam thread_team not None, double[:, :] residuals not None, const double[:, :] design=None,
               step=None, const unsigned char[:, ::1] observed=None, const double[::1] weights=None, vectors=None,
               const double[::1] scales=None):
    """Subtract design step', zero the missing values and scale, in place.

    Return residuals**2 @ weights and residuals @ vectors.
    """
    cdef Py_ssize_t rows = residuals.shape[0], columns = residuals.shape[1]
    cdef SweepContext context = _create_context(residuals)
    cdef const double[:, ::1] negative_step, padded
    if step is not None and step.shape[1]:
        if design is None or (design.shape[0], design.shape[1], step.shape[0]) != (rows, step.shape[1], columns):
            raise ValueError(f"step has shape {step.shape}, so design must have shape {(rows, step.shape[1])} "
                             f"and residuals {step.shape[0]} columns.")
        negative_step = _copy_padded(step.T, -1)
        context.design, context.design_stride = &design[0, 0], _get_row_stride(design)
        context.negative_step, context.coef_count = &negative_step[0, 0], step.shape[1]
    if ((observed is not None and (observed.shape[0], observed.shape[1]) != (rows, columns))
            or (weights is not None and weights.shape[0] != columns)
            or (scales is not None and scales.shape[0] != columns)
            or (vectors is not None and vectors.shape[0] != columns)):
        raise ValueError(f"observed, weights, scales and vectors must match residuals of shape {(rows, columns)}.")
    if observed is not None:
        context.observed = &observed[0, 0]
    if scales is not None:
        context.scales = &scales[0]
    if weights is not None:
        context.weights = &weights[0]
    if vectors is not None:
        padded = _copy_padded(vectors, 1)
        context.vectors, context.vector_count, context.vectors_stride = &padded[0, 0], vectors.shape[1], padded.shape[1]
    squares, products = np.empty(rows), np.empty((rows, context.vector_count))
    cdef double[::1] squares_view = squares
    cdef double[:, ::1] products_view = products
    context.squares, context.products = &squares_view[0], &products_view[0, 0]
    cdef Reduction reduction = Reduction(_sweep_row_block, &context, rows, _count_tile_rows(columns), 0, 0)
    reduce_or_raise(thread_team, &reduction, NULL)
    return squares, products


cdef void _weight_columns(const double* vectors, Py_ssize_t stride, Py_ssize_t vector_count, Py_ssize_t rows,
                          const double* weights, double* out) noexcept nogil:
    cdef Py_ssize_t i, c
    for c in range(vector_count):
        for i in range(rows):
            out[c * rows + i] = vectors[i * stride + c] * weights[i]


cdef int _sweep_column_block(void* argument, Py_ssize_t first, Py_ssize_t rows, double* sums,
                             void* scratch) noexcept nogil:
    cdef const SweepContext* context = <SweepContext*>argument
    _add_column_products(context, first, rows, sums, sums + _pad_width(context.columns), <double*>scratch)
    return STATUS_OK


cdef void _add_column_products(const SweepContext* context, Py_ssize_t first, Py_ssize_t rows, double* squares,
                               double* sums, double* weighted) noexcept nogil:
    """`squares` may be NULL."""
    cdef const SweepKernels* kernels = get_sweep_kernels()
    cdef Py_ssize_t vector_count = context.coef_count + context.vector_count, stride = _pad_width(context.columns)
    cdef Py_ssize_t first_column = context.first_column, width, aligned_width, i
    cdef const double* weights = context.weights + first
    cdef double* tail = weighted + vector_count * rows
    cdef const double* tile
    _weight_columns(context.design + first * context.design_stride, context.design_stride, context.coef_count, rows,
                    weights, weighted)
    _weight_columns(context.vectors + first * context.vectors_stride, context.vectors_stride, context.vector_count,
                    rows, weights, weighted + context.coef_count * rows)
    while first_column < context.end_column:
        aligned_width = width = min(<Py_ssize_t>TILE_COLUMNS, context.end_column - first_column)
        tile = context.values + first * context.stride + first_column
        if squares != NULL:
            kernels.add_column_squares(rows, width, tile, context.stride, weights, squares + first_column)
        # Reading past the end of the last rows would leave the array, so their last elements are copied.
        if first + rows + SWEEP_MULTIPLE > context.rows and width % SWEEP_MULTIPLE:
            aligned_width -= width % SWEEP_MULTIPLE
            memset(tail, 0, rows * SWEEP_MULTIPLE * sizeof(double))
            for i in range(rows):
                memcpy(tail + i * SWEEP_MULTIPLE, tile + i * context.stride + aligned_width,
                       (width - aligned_width) * sizeof(double))
            kernels.add_product(vector_count, rows, SWEEP_MULTIPLE, weighted, rows, tail, SWEEP_MULTIPLE,
                                sums + first_column + aligned_width, stride)
        kernels.add_product(vector_count, rows, _pad_width(aligned_width), weighted, rows, tile, context.stride,
                            sums + first_column, stride)
        first_column += width


cdef int _count_strips(const Team* team, const Reduction* reduction) noexcept nogil:
    cdef Py_ssize_t max_count = (<SweepContext*>reduction.context).columns // STRIP_COLUMN_MULTIPLE
    return max(min(team.size // count_parts(reduction), max_count, <Py_ssize_t>MAX_STRIPS), 1)


cdef int _reduce_column_strips(Team* team, const Reduction* reduction, double* sums) noexcept nogil:
    """Divide the columns among the threads that the parts of the rows leave idle. No sum changes its order."""
    cdef SweepContext context = (<SweepContext*>reduction.context)[0]
    cdef Py_ssize_t group_count = (context.columns + STRIP_COLUMN_MULTIPLE - 1) // STRIP_COLUMN_MULTIPLE
    cdef int strips = _count_strips(team, reduction), index
    cdef SweepContext strip_contexts[MAX_STRIPS]
    cdef void* contexts[MAX_STRIPS]
    for index in range(strips):
        context.first_column = group_count * index // strips * STRIP_COLUMN_MULTIPLE
        context.end_column = min(group_count * (index + 1) // strips * STRIP_COLUMN_MULTIPLE, context.columns)
        strip_contexts[index], contexts[index] = context, &strip_contexts[index]
    return reduce_rows_in(team, reduction, sums, NULL, contexts, strips)


def sweep_columns(ThreadTeam thread_team not None, const double[:, :] residuals not None,
                  const double[::1] weights not None, const double[:, :] design not None,
                  const double[:, :] vectors=None):
    """Return weights @ residuals**2, and the weighted products of the residuals with [design, vectors]."""
    cdef Py_ssize_t rows = residuals.shape[0], columns = residuals.shape[1], block_rows = _count_tile_rows(columns)
    if design.shape[0] != rows or weights.shape[0] != rows or (vectors is not None and vectors.shape[0] != rows):
        raise ValueError(f"weights, design and vectors must have {rows} rows, as residuals has.")
    cdef SweepContext context = _create_context(residuals)
    context.weights, context.design = &weights[0], &design[0, 0]
    context.coef_count, context.design_stride = design.shape[1], _get_row_stride(design)
    if vectors is not None:
        context.vectors, context.vector_count = &vectors[0, 0], vectors.shape[1]
        context.vectors_stride = _get_row_stride(vectors)
    result = np.empty((1 + context.coef_count + context.vector_count, _pad_width(columns)))
    cdef double[:, ::1] sums = result
    cdef Reduction reduction = Reduction(_sweep_column_block, &context, rows, block_rows, result.size,
                                         (len(result) + SWEEP_MULTIPLE) * block_rows * sizeof(double))
    cdef int status
    with nogil:
        status = _reduce_column_strips(&thread_team.team, &reduction, &sums[0, 0])
    thread_team.raise_if_stopped()
    raise_on_failure(status)
    return result[0, :columns], result[1:, :columns].T


cdef int _invert_gram(Py_ssize_t size, const double* sums, const double[:, ::1] ridge, double* work,
                      double* root) noexcept nogil:
    """Write R such that R R' is the pseudo-inverse of the sums plus the ridge. Both `sums` and R have padded rows."""
    cdef double* values = work + size * size
    cdef Py_ssize_t stride = _pad_width(size), i, j
    cdef double scale
    for i in range(size):
        for j in range(size):
            work[i * size + j] = sums[i * stride + j] + (0 if ridge is None else ridge[i, j])
    cdef int status = syevd(size, work, values)
    memset(root, 0, size * stride * sizeof(double))
    for j in range(size):
        scale = 1 / sqrt(values[j]) if values[j] > 1e-15 * max(values[size - 1], 0) else 0
        for i in range(size):
            root[i * stride + j] = work[j * size + i] * scale
    return status


cdef int _compute_leverage_block(void* argument, Py_ssize_t first, Py_ssize_t rows, double* sums,
                                 void* scratch) noexcept nogil:
    cdef SweepContext context = (<SweepContext*>argument)[0]
    cdef double* leverage = context.squares + first
    cdef Py_ssize_t i
    context.values, context.products = context.values + first * context.stride, <double*>scratch
    context.squares, context.weights = NULL, NULL
    _sweep_row_block(&context, 0, rows, sums, NULL)
    for i in range(rows):
        leverage[i] = compute_dot_product(context.vector_count, context.products + i * context.vector_count,
                                          context.products + i * context.vector_count)
    return STATUS_OK


def compute_leverages(ThreadTeam thread_team not None, const double[:, :] design not None,
                      const double[::1] weights not None, const double[:, ::1] ridge=None):
    """Return each row's leverage per unit of its weight. The design need not have full rank."""
    cdef Py_ssize_t rows = design.shape[0], size = design.shape[1], stride = _pad_width(size)
    cdef Py_ssize_t block = _count_tile_rows(size)
    if weights.shape[0] != rows or (ridge is not None and (ridge.shape[0], ridge.shape[1]) != (size, size)):
        raise ValueError(f"weights must have shape ({rows},), and ridge shape {(size, size)}.")
    if size == 0:
        return np.zeros(rows)
    result = np.empty(rows)
    cdef double[::1] view = result
    cdef double[:, :, ::1] work = np.empty((3, size + 1, stride))
    cdef SweepContext context = _create_context(design)
    context.weights, context.vectors = &weights[0], context.values
    context.vector_count, context.vectors_stride = size, context.stride
    cdef Reduction reduction = Reduction(_sweep_column_block, &context, rows, block, (size + 1) * stride,
                                         (size + SWEEP_MULTIPLE) * block * sizeof(double))
    cdef int status
    with nogil:
        status = reduce_rows(&thread_team.team, &reduction, &work[0, 0, 0])
        if status == STATUS_OK:
            status = _invert_gram(size, &work[0, 1, 0], ridge, &work[1, 0, 0], &work[2, 0, 0])
        if status == STATUS_OK:
            context.vectors, context.vectors_stride, context.squares = &work[2, 0, 0], stride, &view[0]
            reduction.task, reduction.sums_size = _compute_leverage_block, 0
            status = reduce_rows(&thread_team.team, &reduction, NULL)
    thread_team.raise_if_stopped()
    raise_on_failure(status)
    return result


cdef int _project_block(void* argument, Py_ssize_t first, Py_ssize_t rows, double* sums, void* scratch) noexcept nogil:
    cdef SweepContext context = (<SweepContext*>argument)[0]
    context.weights = NULL
    return _sweep_row_block(&context, first, rows, sums, scratch)


cdef int _add_score_products(void* argument, Py_ssize_t first, Py_ssize_t rows, double* sums,
                             void* scratch) noexcept nogil:
    cdef SweepContext context = (<SweepContext*>argument)[0]
    context.vectors, context.vectors_stride = context.products, context.vector_count
    _add_column_products(&context, first, rows, NULL, sums, <double*>scratch)
    return STATUS_OK


cdef int _multiply_moment_block(void* argument, Py_ssize_t first, Py_ssize_t rows, double* sums,
                                void* scratch) noexcept nogil:
    """Sweep a block along its rows and then, while it is in the cache, down its columns."""
    _project_block(argument, first, rows, sums, scratch)
    return _add_score_products(argument, first, rows, sums, scratch)


cdef int _multiply_moments(Team* team, Reduction reduction, double* sums) noexcept nogil:
    """Run `_multiply_moment_block`, or its two sweeps as separate passes if that can use more threads."""
    if _count_strips(team, &reduction) == 1:
        return reduce_rows(team, &reduction, sums)
    cdef Reduction projection = Reduction(_project_block, reduction.context, reduction.rows, reduction.block_rows, 0, 0)
    reduction.task = _add_score_products
    return reduce_rows(team, &projection, NULL) or _reduce_column_strips(team, &reduction, sums)


cdef class MomentOperator:
    def __init__(self, ThreadTeam thread_team not None, residuals, weights, Py_ssize_t vector_count,
                 matrix=None, Py_ssize_t product_count=9):
        """`matrix` is the residuals' weighted Gram matrix, if the caller has it. `product_count` is an estimate."""
        rows, columns = residuals.shape
        if len(weights) != rows:
            raise ValueError(f"weights has length {len(weights)}, expected {rows}.")
        self.thread_team, self.residuals = thread_team, residuals
        self.weights, self.vector_count = weights, vector_count
        self.stride, self.matrix = _get_row_stride(self.residuals), matrix
        self.padded = np.zeros((columns, _pad_width(vector_count)))
        if matrix is not None:
            return
        if columns <= min(rows, MATRIX_COLUMNS_PER_PRODUCT * product_count * _pad_width(vector_count)):
            self.matrix = compute_gram(thread_team, residuals, weights)
        else:
            self.scores, self.sums = np.empty((rows, vector_count)), np.empty((vector_count, _pad_width(columns)))

    cdef int multiply(self, const double* vectors, double* out) noexcept nogil:
        cdef Py_ssize_t rows = self.residuals.shape[0], columns = self.residuals.shape[1]
        cdef Py_ssize_t vector_count = self.vector_count, i, j
        cdef Team* team = &self.thread_team.team
        for i in range(columns):
            memcpy(&self.padded[i, 0], vectors + i * vector_count, vector_count * sizeof(double))
        cdef SweepContext context
        cdef Reduction reduction
        memset(&context, 0, sizeof(SweepContext))
        context.columns, context.end_column = columns, columns
        context.vectors, context.vector_count = &self.padded[0, 0], vector_count
        context.vectors_stride = _pad_width(vector_count)
        if self.matrix is not None:
            context.values, context.stride, context.products = <double*>&self.matrix[0, 0], columns, out
            reduction = Reduction(_sweep_row_block, &context, columns, MATRIX_BLOCK_ROWS, 0, 0)
            return reduce_rows(team if columns >= MIN_THREADED_ORDER else NULL, &reduction, NULL)
        context.values, context.rows, context.stride = <double*>&self.residuals[0, 0], rows, self.stride
        context.weights, context.products = &self.weights[0], &self.scores[0, 0]
        reduction = Reduction(_multiply_moment_block, &context, rows, _count_tile_rows(columns),
                              vector_count * _pad_width(columns),
                              (vector_count + SWEEP_MULTIPLE) * _count_tile_rows(columns) * sizeof(double))
        cdef int status = _multiply_moments(team, reduction, &self.sums[0, 0])
        for i in range(columns):
            for j in range(vector_count):
                out[i * vector_count + j] = self.sums[j, i]
        return status
