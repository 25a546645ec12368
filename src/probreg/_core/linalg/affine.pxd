# The kernels are described in simd/affine.h.

from probreg._core.runtime.blocks cimport Matrix
from probreg._core.runtime.dispatch cimport get_active_variant


cdef extern from "affine.h" nogil:
    enum:
        AFFINE_MAX_ROWS
    ctypedef struct AffineKernels:
        void add_product(const Matrix*, Py_ssize_t, Py_ssize_t, const double*, const double*, double*) noexcept nogil
        void write_rows(Py_ssize_t, Py_ssize_t, const double*, Py_ssize_t, const double*, double*) noexcept nogil
        bint is_finite(Py_ssize_t, const double*) noexcept nogil
    const AffineKernels* affine_kernels_for(int variant)


cdef inline const AffineKernels* get_affine_kernels() noexcept nogil:
    return affine_kernels_for(get_active_variant())
