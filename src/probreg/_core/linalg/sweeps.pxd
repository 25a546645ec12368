# Products of a row-major tile with a few vectors. The contracts are in simd/sweeps.h.

from probreg._core.runtime.dispatch cimport get_active_variant


cdef extern from "sweeps.h" nogil:
    enum:
        SWEEP_MULTIPLE
    ctypedef struct SweepKernels:
        void add_product(Py_ssize_t, Py_ssize_t, Py_ssize_t, const double*, Py_ssize_t, const double*, Py_ssize_t,
                         double*, Py_ssize_t) noexcept nogil
        void add_row_squares(Py_ssize_t, Py_ssize_t, const double*, Py_ssize_t, const double*, double*) noexcept nogil
        void add_column_squares(Py_ssize_t, Py_ssize_t, const double*, Py_ssize_t, const double*,
                                double*) noexcept nogil
    const SweepKernels* sweep_kernels_for(int variant)


cdef inline const SweepKernels* get_sweep_kernels() noexcept nogil:
    return sweep_kernels_for(get_active_variant())
