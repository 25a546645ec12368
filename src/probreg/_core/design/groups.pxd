from libc.stdint cimport uint32_t

from probreg._core.runtime.blocks cimport Matrix


# Copies the `rows` to `memory`, which has a double for each of their elements, and makes `matrix` describe the copy.
cdef void gather_rows(Matrix* matrix, const uint32_t* rows, Py_ssize_t count, double* memory) noexcept nogil
