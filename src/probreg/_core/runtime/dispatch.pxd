cdef extern from "elementary.h" nogil:
    ctypedef void (*ArrayFunction)(Py_ssize_t count, const double* x, double* out) noexcept nogil
    ctypedef struct ElementaryKernels:
        ArrayFunction exp, expm1, log, log1p
    const ElementaryKernels* elementary_kernels_for(int variant)


cdef int get_active_variant() noexcept nogil


cdef inline const ElementaryKernels* get_elementary_kernels() noexcept nogil:
    return elementary_kernels_for(get_active_variant())
