# Blocks of rows: the layout is in simd/pack.h, and the products are in simd/products.h.

from cython cimport floating

from probreg._core.runtime.dispatch cimport get_active_variant


cdef extern from "prefetch.h" nogil:
    ctypedef struct PrefetchPlan:
        Py_ssize_t runs  # 0 prefetches nothing


cdef extern from "pack.h" nogil:
    enum:
        ROW_MULTIPLE
        ELEMENT_FLOAT64, ELEMENT_FLOAT32, ELEMENT_INT64, ELEMENT_INT32, ELEMENT_INT16, ELEMENT_INT8, ELEMENT_UINT8
    ctypedef struct Matrix:
        const char* data
        Py_ssize_t rows, columns
        Py_ssize_t row_stride, column_stride
        int element_type
    ctypedef struct PackKernels:
        void pack_double(const Matrix*, Py_ssize_t, Py_ssize_t, const double*, const double*, double*,
                         Py_ssize_t) noexcept nogil
        void pack_float(const Matrix*, Py_ssize_t, Py_ssize_t, const double*, const double*, float*,
                        Py_ssize_t) noexcept nogil
    const PackKernels* pack_kernels_for(int variant)


cdef extern from "products.h" nogil:
    enum:
        PRODUCT_ADD, PRODUCT_LOWER
    ctypedef struct ProductKernels:
        void cross_double(Py_ssize_t, Py_ssize_t, const double*, Py_ssize_t, const double*, Py_ssize_t,
                          const double*, int, double*, Py_ssize_t) noexcept nogil
        void cross_float(Py_ssize_t, Py_ssize_t, const float*, Py_ssize_t, const float*, Py_ssize_t,
                         const float*, int, double*, Py_ssize_t) noexcept nogil
        void product_double(Py_ssize_t, Py_ssize_t, const double*, Py_ssize_t, const double*, Py_ssize_t,
                            double*, Py_ssize_t, int) noexcept nogil
        void product_float(Py_ssize_t, Py_ssize_t, const float*, Py_ssize_t, const float*, Py_ssize_t,
                           float*, Py_ssize_t, int) noexcept nogil
    const ProductKernels* product_kernels_for(int variant)


# Describes a 1-D (one column) or 2-D array, or None (no columns), without a copy. The caller keeps it alive.
cdef Matrix view_matrix(object array) except *

# Memory aligned for the widest vectors, or NULL. Release it with `free_aligned`.
cdef void* allocate_aligned(size_t size) noexcept nogil
cdef void free_aligned(void* memory) noexcept nogil


cdef inline void restrict_rows(Matrix* matrix, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    matrix.data += first * matrix.row_stride
    matrix.rows = end - first


cdef inline double* allocate_from_arena(double** memory, Py_ssize_t size) noexcept nogil:
    # Returns the next `size` doubles of one allocation, and moves `memory` past them.
    memory[0] += size
    return memory[0] - size


cdef inline Py_ssize_t pad_row_count(Py_ssize_t rows) noexcept nogil:
    return (rows + ROW_MULTIPLE - 1) // ROW_MULTIPLE * ROW_MULTIPLE


cdef inline Py_ssize_t compute_block_stride(Py_ssize_t rows) noexcept nogil:
    # An odd multiple, because columns a power of two apart evict each other from the cache.
    return pad_row_count(rows) | ROW_MULTIPLE


cdef inline void pack_rows(const Matrix* matrix, Py_ssize_t first, Py_ssize_t rows, const double* shift,
                           const double* scale, floating* block, Py_ssize_t stride) noexcept nogil:
    if floating is double:
        pack_kernels_for(get_active_variant()).pack_double(matrix, first, rows, shift, scale, block, stride)
    else:
        pack_kernels_for(get_active_variant()).pack_float(matrix, first, rows, shift, scale, block, stride)


cdef inline void add_cross_products(Py_ssize_t rows, Py_ssize_t stride, const floating* a, Py_ssize_t a_columns,
                                    const floating* b, Py_ssize_t b_columns, const floating* weight, bint lower,
                                    double* sums, Py_ssize_t sums_stride) noexcept nogil:
    if floating is double:
        product_kernels_for(get_active_variant()).cross_double(
            pad_row_count(rows), stride, a, a_columns, b, b_columns, weight, lower, sums, sums_stride)
    else:
        product_kernels_for(get_active_variant()).cross_float(
            pad_row_count(rows), stride, a, a_columns, b, b_columns, weight, lower, sums, sums_stride)


cdef inline void multiply_block(Py_ssize_t rows, Py_ssize_t stride, const floating* block, Py_ssize_t inputs,
                                const floating* coef, Py_ssize_t coef_stride, floating* out, Py_ssize_t outputs,
                                int options) noexcept nogil:
    if floating is double:
        product_kernels_for(get_active_variant()).product_double(
            pad_row_count(rows), stride, block, inputs, coef, coef_stride, out, outputs, options)
    else:
        product_kernels_for(get_active_variant()).product_float(
            pad_row_count(rows), stride, block, inputs, coef, coef_stride, out, outputs, options)
