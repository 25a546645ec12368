from probreg._core.runtime.dispatch cimport get_active_variant


cdef extern from "shocks.h" nogil:
    enum:
        TRANSFORM_NODE_COUNT
        JUMP_FACTOR
    ctypedef struct ShockKernels:
        void (*multiply_transform)(const double** sources, const double* weights, Py_ssize_t stride,
                                   double* transform) noexcept nogil
        void (*sum_inversion_terms)(const double* transform, const double* radii, double cosine, double sine, double x,
                                    double* sums) noexcept nogil
        void (*add_t_log_kernel)(Py_ssize_t count, double value, const double* factors, const double* offsets,
                                 double df, double jump_probability, double* out) noexcept nogil
        void (*add_mixture_log_density)(Py_ssize_t count, double value, const double* factors, const double* offsets,
                                        Py_ssize_t component_count, const double* components,
                                        double* out) noexcept nogil
    const ShockKernels* shock_kernels_for(int variant)


cdef inline const ShockKernels* get_shock_kernels() noexcept nogil:
    return shock_kernels_for(get_active_variant())
