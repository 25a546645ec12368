# A family's fit to one dense matrix, on the calling thread and without Python.

from probreg._core.families.family cimport Family
from probreg._core.glm.fit_arguments cimport FitOptions, FitOutput
from probreg._core.runtime.blocks cimport Matrix


cdef struct DenseRows:
    Matrix X, y, offset  # X and the offset may have no columns
    const double* weights  # this and `size` may be NULL
    const double* size


cdef int fit_dense(const DenseRows* data, bint intercept, Family* family, const FitOptions* options,
                   FitOutput* output) noexcept nogil
