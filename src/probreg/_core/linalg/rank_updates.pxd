# The contracts are in simd/rank_updates.h.

from probreg._core.runtime.dispatch cimport get_active_variant


cdef extern from "rank_updates.h" nogil:
    ctypedef struct RankUpdateKernels:
        void add_two_outer_products(Py_ssize_t, const double*, double, const double*, double, const double*, double,
                                    double*) noexcept nogil
    const RankUpdateKernels* rank_update_kernels_for(int variant)


cdef inline const RankUpdateKernels* get_rank_update_kernels() noexcept nogil:
    return rank_update_kernels_for(get_active_variant())
