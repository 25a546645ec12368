cdef inline Py_ssize_t divide_rounding_up(Py_ssize_t count, Py_ssize_t size) noexcept nogil:
    return (count + size - 1) // size
