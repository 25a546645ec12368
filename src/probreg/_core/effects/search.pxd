from libc.stdint cimport int32_t


cdef inline Py_ssize_t find_lower_bound(const int32_t* values, Py_ssize_t low, Py_ssize_t high,
                                        Py_ssize_t target) noexcept nogil:
    # Returns the first index from `low` whose value is at least `target`, or `high`. The values ascend.
    cdef Py_ssize_t middle
    while low < high:
        middle = (low + high) // 2
        if values[middle] < target:
            low = middle + 1
        else:
            high = middle
    return low
