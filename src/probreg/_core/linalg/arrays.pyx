"""The block kernels applied to whole NumPy arrays, for callers in Python."""

from cython cimport floating

import numpy as np

from probreg._core.linalg.affine cimport get_affine_kernels
from probreg._core.linalg.gram cimport (
    GRAM_COLUMN_MULTIPLE, GRAM_MAX_ROWS, MAX_GRAM_STRIPS, Strip, add_gram, choose_strip_count,
)
from probreg._core.linalg.triangles cimport mirror_lower
from probreg._core.runtime.blocks cimport (
    Matrix, add_cross_products, compute_block_stride, multiply_block, pack_rows, view_matrix,
)
from probreg._core.runtime.reduction cimport Reduction, count_parts, reduce_or_raise, reduce_rows_in
from probreg._core.runtime.status cimport STATUS_NO_MEMORY, STATUS_OK
from probreg._core.runtime.thread_team cimport ThreadTeam


cdef enum:
    BLOCK_ELEMENTS = 49152


cdef struct ArrayContext:
    Matrix matrix, weight
    const double* shift
    const double* coef
    const double* intercept
    double* out
    Py_ssize_t outputs, stride
    bint has_negative
    Strip strip


cdef inline Py_ssize_t _choose_block_rows(Py_ssize_t columns) noexcept nogil:
    return min(max(BLOCK_ELEMENTS // (columns + 1) // 64 * 64, 64), 512)


cdef inline void _add_gram(const ArrayContext* state, Py_ssize_t first, Py_ssize_t rows, double* sums,
                           floating* block) noexcept nogil:
    cdef Py_ssize_t columns = state.matrix.columns
    cdef floating* factors = block + columns * state.stride
    cdef double weights[GRAM_MAX_ROWS]
    pack_rows(&state.matrix, first, rows, state.shift, NULL, block, state.stride)
    if state.has_negative:
        pack_rows(&state.weight, first, rows, NULL, NULL, factors, state.stride)
        add_cross_products(rows, state.stride, <const floating*>block, columns, <const floating*>block, columns,
                           <const floating*>factors, True, sums, columns)
        return
    pack_rows(&state.weight, first, rows, NULL, NULL, &weights[0], state.stride)
    add_gram(rows, state.stride, block, columns, &weights[0] if state.weight.columns else NULL, sums, columns,
             state.strip)


cdef int _add_gram_float64(void* state, Py_ssize_t first, Py_ssize_t rows, double* sums, void* scratch) noexcept nogil:
    _add_gram(<ArrayContext*>state, first, rows, sums, <double*>scratch)
    return STATUS_OK


cdef int _add_gram_float32(void* state, Py_ssize_t first, Py_ssize_t rows, double* sums, void* scratch) noexcept nogil:
    _add_gram(<ArrayContext*>state, first, rows, sums, <float*>scratch)
    return STATUS_OK


def compute_gram(ThreadTeam team not None, matrix, weight=None, const double[::1] shift=None, bint use_float32=False):
    """Return the sum over rows of weight (row - shift)(row - shift)', with float32 products if `use_float32`."""
    cdef ArrayContext state
    state.matrix, state.weight = view_matrix(matrix), view_matrix(weight)
    cdef Py_ssize_t columns = state.matrix.columns, block_rows = GRAM_MAX_ROWS
    if weight is not None and (state.weight.rows != state.matrix.rows or state.weight.columns != 1):
        raise ValueError(f"weight has shape {weight.shape}, expected ({state.matrix.rows},).")
    if shift is not None and shift.shape[0] != columns:
        raise ValueError(f"shift has {shift.shape[0]} elements, expected {columns}.")
    state.shift = NULL if shift is None else &shift[0]
    state.stride, state.has_negative = compute_block_stride(block_rows), weight is not None and not np.all(weight >= 0)
    lower = np.empty((columns, columns))
    cdef double[:, ::1] sums = lower
    cdef Reduction reduction = Reduction(_add_gram_float64, &state, state.matrix.rows, block_rows, columns * columns,
                                         (columns + GRAM_COLUMN_MULTIPLE) * state.stride * sizeof(double))
    if use_float32:
        reduction.task = _add_gram_float32
    cdef int strips = 1 if state.has_negative else choose_strip_count(team.size // count_parts(&reduction), columns)
    cdef ArrayContext strip_contexts[MAX_GRAM_STRIPS]
    cdef void* contexts[MAX_GRAM_STRIPS]
    cdef int index, status
    for index in range(strips):
        state.strip = Strip(index, strips)
        strip_contexts[index], contexts[index] = state, &strip_contexts[index]
    with nogil:
        status = reduce_rows_in(&team.team, &reduction, &sums[0, 0], NULL, contexts, strips)
        mirror_lower(&team.team, columns, &sums[0, 0])
    if status == STATUS_NO_MEMORY:
        raise MemoryError
    team.raise_if_stopped()
    return lower


cdef int _apply_affine_block(void* context, Py_ssize_t first, Py_ssize_t rows, double* sums,
                             void* scratch) noexcept nogil:
    cdef const ArrayContext* state = <ArrayContext*>context
    cdef Py_ssize_t inputs = state.matrix.columns, outputs = state.outputs, stride = state.stride
    cdef double* block = <double*>scratch
    cdef double* result = block + inputs * stride
    pack_rows(&state.matrix, first, rows, state.shift, NULL, block, stride)
    multiply_block(rows, stride, <const double*>block, inputs, state.coef, inputs, result, outputs, 0)
    get_affine_kernels().write_rows(rows, stride, result, outputs, state.intercept, state.out + first * outputs)
    return STATUS_OK


def apply_affine_map(ThreadTeam team not None, matrix, const double[:, ::1] coef not None,
                     const double[::1] shift=None):
    """Return (matrix - shift) coef', rows x outputs."""
    cdef ArrayContext state
    state.matrix, state.outputs = view_matrix(matrix), coef.shape[0]
    cdef Py_ssize_t inputs = state.matrix.columns, block_rows = _choose_block_rows(inputs + state.outputs)
    if coef.shape[1] != inputs or (shift is not None and shift.shape[0] != inputs):
        raise ValueError(f"coef has shape {np.shape(coef)} and shift {np.shape(shift)}, expected (k, {inputs}) and "
                         f"({inputs},).")
    cdef const double[::1] intercept = np.zeros(state.outputs)
    result = np.empty((state.matrix.rows, state.outputs))
    cdef double[:, ::1] out = result
    state.shift = NULL if shift is None else &shift[0]
    state.coef, state.intercept, state.out = &coef[0, 0], &intercept[0], &out[0, 0]
    state.stride = compute_block_stride(block_rows)
    cdef Reduction reduction = Reduction(_apply_affine_block, &state, state.matrix.rows, block_rows, 0,
                                         (inputs + state.outputs) * state.stride * sizeof(double))
    reduce_or_raise(team, &reduction, NULL)
    return result
