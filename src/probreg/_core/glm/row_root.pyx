"""A root of the information by Householder reflections, for designs whose Gram matrix would lose too many digits."""

from libc.math cimport sqrt
from libc.string cimport memset

from probreg._core.linalg.blas cimport tpqrt
from probreg._core.runtime.status cimport STATUS_NO_MEMORY, STATUS_OK


cdef void _factor_row_information(Py_ssize_t predictors, const FamilyBlock* rows, double* information) noexcept nogil:
    """Overwrite each row's packed information with its Cholesky factor, with 0 for each pivot that is not positive."""
    cdef Py_ssize_t stride = rows.stride, i, a, b, c
    cdef double* row_factor
    cdef const double* other
    cdef double value
    for i in range(rows.count):
        for a in range(predictors):
            row_factor = information + a * (a + 1) // 2 * stride + i
            for b in range(a + 1):
                other, value = information + b * (b + 1) // 2 * stride + i, row_factor[b * stride]
                for c in range(b):
                    value -= row_factor[c * stride] * other[c * stride]
                if b < a:
                    row_factor[b * stride] = value / other[b * stride] if other[b * stride] else 0
                else:
                    row_factor[a * stride] = 0 if value <= 1e-14 * max(row_factor[a * stride], 0) else sqrt(value)


cdef void _expand_block(const Columns* columns, const Block* block, const double* factor, double* out) noexcept nogil:
    """Write the block's rows, each times its factor, as dense columns in the order of the parameters."""
    cdef Py_ssize_t stride = block.stride, i, j
    cdef const Py_ssize_t* indexed = columns.position + columns.dense_width
    cdef double* column
    for j in range(columns.dense_width):
        column = out + columns.position[j] * stride
        for i in range(block.rows):
            column[i] = block.dense[j * stride + i] * factor[i]
    for i in range(block.entries.rows):
        if factor[i] != 0:
            for j in range(block.entries.start[i], block.entries.start[i + 1]):
                out[indexed[block.entries.column[j]] * stride + i] += block.entries.value[j] * factor[i]


cdef int update_information_root(const LossSource* source, const Columns* designs, Py_ssize_t n_designs,
                                 const Block* blocks, const FamilyBlock* rows, double* information, double* scratch,
                                 double* root) noexcept nogil:
    cdef Py_ssize_t stride = rows.stride, predictors = source.predictors, size = source.size, a, b, d
    _factor_row_information(predictors, rows, information)
    for b in range(predictors):
        memset(scratch, 0, size * stride * sizeof(double))
        for a in range(b, predictors):
            d = a if n_designs > 1 else 0
            _expand_block(
                designs + d,
                blocks + d,
                information + (a * (a + 1) // 2 + b) * stride,
                scratch + source.starts[a] * stride,
            )
        if tpqrt(size, root, size, scratch, rows.count, stride, False) != STATUS_OK:
            return STATUS_NO_MEMORY
    return STATUS_OK
