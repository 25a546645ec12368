cdef struct WeightSummary:
    double total  # NaN if a weight is negative or NaN
    double effective_size  # Kish's
    double positive_count
    bint is_integer


cdef WeightSummary compute_weight_summary(const double* weights, Py_ssize_t count) noexcept nogil
