from probreg._core.design.columns cimport Columns


# Estimates each column's center and range from a sample of the rows with nonzero weight. The outputs are by parameter:
# a pass works on (x - shift) * scale, whose magnitude is at most about `max_abs`. Returns a status.
cdef int estimate_column_scaling(const Columns* columns, Py_ssize_t first, Py_ssize_t rows, const double* weight,
                                 double* shift, double* scale, double* max_abs) noexcept nogil
