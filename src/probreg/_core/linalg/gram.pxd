# The weighted Gram matrix of a block of rows. The contract is in simd/gram.h.

from cython cimport floating
from libc.string cimport memset

from probreg._core.runtime.blocks cimport PrefetchPlan, pad_row_count
from probreg._core.runtime.dispatch cimport get_active_variant


cdef extern from "gram.h" nogil:
    enum:
        GRAM_MAX_ROWS, GRAM_COLUMN_MULTIPLE
    ctypedef struct Strip:
        int index, count
    ctypedef struct GramKernels:
        void gram_double(Py_ssize_t, Py_ssize_t, double*, Py_ssize_t, const double*, double*, Py_ssize_t,
                         Strip, PrefetchPlan) noexcept nogil
        void gram_float(Py_ssize_t, Py_ssize_t, float*, Py_ssize_t, const double*, double*, Py_ssize_t,
                        Strip, PrefetchPlan) noexcept nogil
    const GramKernels* gram_kernels_for(int variant)


cdef enum:
    MAX_GRAM_STRIPS = 16


cdef inline int choose_strip_count(Py_ssize_t threads_per_part, Py_ssize_t columns) noexcept nogil:
    # Every strip loads the whole block, so one with fewer than 48 columns would gain little.
    return max(min(threads_per_part, columns // 48, <Py_ssize_t>MAX_GRAM_STRIPS), 1)


cdef inline PrefetchPlan create_empty_prefetch() noexcept nogil:
    cdef PrefetchPlan prefetch
    memset(&prefetch, 0, sizeof(prefetch))
    return prefetch


cdef inline void add_gram(Py_ssize_t rows, Py_ssize_t stride, floating* block, Py_ssize_t columns,
                          const double* weights, double* sums, Py_ssize_t sums_stride, Strip strip) noexcept nogil:
    add_gram_and_prefetch(rows, stride, block, columns, weights, sums, sums_stride, strip, create_empty_prefetch())


cdef inline void add_gram_and_prefetch(Py_ssize_t rows, Py_ssize_t stride, floating* block, Py_ssize_t columns,
                                       const double* weights, double* sums, Py_ssize_t sums_stride, Strip strip,
                                       PrefetchPlan prefetch) noexcept nogil:
    if floating is double:
        gram_kernels_for(get_active_variant()).gram_double(pad_row_count(rows), stride, block, columns, weights, sums,
                                                           sums_stride, strip, prefetch)
    else:
        gram_kernels_for(get_active_variant()).gram_float(pad_row_count(rows), stride, block, columns, weights, sums,
                                                          sums_stride, strip, prefetch)
