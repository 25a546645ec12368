# Adds target_weight (diag(variances) + loadings loadings') vectors to `out`. Both are outputs x factors, and
# contiguous. `scratch` holds `factor_count` values for each column of `loadings`.
cdef void add_target_product(const double[::1] variances, const double[:, ::1] loadings, double target_weight,
                             Py_ssize_t factor_count, const double* vectors, double* scratch,
                             double* out) noexcept nogil
