from probreg._core.elliptical.moment_pass cimport EllipticalRows, MomentSource


# Describes arrays without a copy, after checking that their rows agree. The caller keeps them alive.
cdef EllipticalRows view_rows(object features, object outputs, object weights) except *


cdef class ChunkedRows:
    cdef MomentSource source
    cdef object run, sample
