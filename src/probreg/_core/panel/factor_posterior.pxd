# The parts of the inverse of loadings loadings' + diag(variances). Matrices are contiguous.
cdef struct InverseParts:
    Py_ssize_t output_count, factor_count
    double* precisions  # one over the variances
    double* log_variances  # of the variances
    double* variance_ratios  # each output's variance over its variance given the other outputs
    double* scaled_loadings  # the loadings over the variances
    double* whitened  # scaled_loadings root'; the inverse is diag(precisions) - whitened whitened'
    double* posterior_mean_map  # whitened root: maps a complete row to its factors' mean
    double* root
    double* covariance  # root' root: the posterior covariance of a complete row's factors


cdef class InverseScatter:
    cdef InverseParts parts
    cdef readonly object precisions, log_variances, variance_ratios, scaled_loadings
    cdef readonly object posterior_mean_map, root, covariance
    cdef readonly double log_det
    cdef readonly double rounding  # the error to expect in a squared distance

    # Recomputes the parts for another scatter of the same shape. Returns a status.
    cdef int update(self, const double* loadings, const double* variances) noexcept nogil
