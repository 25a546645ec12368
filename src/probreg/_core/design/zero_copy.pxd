# Blocks of a single float matrix that need no packing. The kernels are described in simd/zero_copy.h.

from probreg._core.design.columns cimport Columns
from probreg._core.linalg.gram cimport Strip
from probreg._core.runtime.blocks cimport ELEMENT_FLOAT32, ELEMENT_FLOAT64, Matrix, PrefetchPlan
from probreg._core.runtime.dispatch cimport get_active_variant


cdef extern from "zero_copy.h" nogil:
    enum:
        ZERO_COPY_ROW_MULTIPLE, ZERO_COPY_MARGIN_ROWS, ZERO_COPY_MAX_WIDTH
        GRAM_NONE, GRAM_DOUBLE, GRAM_FLOAT
    ctypedef struct Window:
        const Matrix* matrix
        Py_ssize_t first, rows
        int intercept, gram
        const double* shift
        const double* scale
        Strip strip
        PrefetchPlan prefetch
    ctypedef struct RowTotals:
        double information, squared_score
        bint has_negative_information
    ctypedef struct ZeroCopyKernels:
        PrefetchPlan plan_prefetch(const Matrix*, Py_ssize_t, Py_ssize_t) noexcept nogil
        bint predict(Window*, const double*, double*) noexcept nogil
        void add_sums(Window*, const double*, double*, const double*, void*, Py_ssize_t, double*) noexcept nogil
        RowTotals sum_totals(Py_ssize_t, const double*, const double*) noexcept nogil
    const ZeroCopyKernels* zero_copy_kernels_for(int variant)


cdef enum:
    MIN_WINDOW_ROWS = 32  # if the rows are contiguous


cdef inline const ZeroCopyKernels* get_zero_copy_kernels() noexcept nogil:
    return zero_copy_kernels_for(get_active_variant())


cdef inline bint is_single_matrix(const Columns* columns) noexcept nogil:
    cdef const Matrix* matrix = columns.matrices
    if columns.n_matrices != 1 or columns.n_indexed or matrix.element_type not in (ELEMENT_FLOAT64, ELEMENT_FLOAT32):
        return False
    cdef Py_ssize_t size = 8 if matrix.element_type == ELEMENT_FLOAT64 else 4
    return matrix.row_stride >= matrix.columns * size if matrix.column_stride == size else matrix.row_stride == size


cdef inline bint supports_zero_copy(const Columns* columns) noexcept nogil:
    return is_single_matrix(columns) and columns.width <= ZERO_COPY_MAX_WIDTH


cdef inline bint fits_window(const Matrix* matrix, Py_ssize_t first, Py_ssize_t rows) noexcept nogil:
    cdef bint has_contiguous_columns = matrix.row_stride <= 8
    cdef Py_ssize_t multiple = <Py_ssize_t>ZERO_COPY_ROW_MULTIPLE if has_contiguous_columns else MIN_WINDOW_ROWS
    return rows % multiple == 0 and first > 0 and first + rows + ZERO_COPY_MARGIN_ROWS <= matrix.rows
