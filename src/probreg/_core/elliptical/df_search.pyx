"""Estimate the degrees of freedom together with the overall scale, on which they strongly depend."""

from libc.math cimport INFINITY, M_PI, copysign, exp, fabs, log, sqrt

from probreg._core.distributions.special cimport evaluate_scalar, evaluate_scalar_pair, get_special_kernels
from probreg._core.elliptical.df_penalty cimport PRIOR_SCALE, PenaltyDerivatives, compute_penalty_derivatives
from probreg._core.elliptical.moment_pass cimport get_row_weight_kernels


cdef enum:
    MAX_STEPS = 60

cdef double MIN_DF = 0.01
# Above this df the log-likelihood is nearly quadratic in 1 / df, and the kurtosis locates its peak.
cdef double NEAR_NORMAL_DF = 30
cdef double MAX_SCALE_STEP = 1.5, MAX_LOG_SCALE = 150
# While the scale is further than this from its maximum, the curvature in df is unreliable.
cdef double MAX_JOINT_SCALE_STEP = 0.5
# From here on, asymptotic series are exact, and differences of library values would cancel.
cdef double MIN_SERIES_ARGUMENT = 40


# With m a row's scaled distance, a = m / (df + m) and h = (df + dimension) / 2, the weighted means of:
cdef struct RowMeans:
    double log_term, fraction  # log(1 + m / df) and a
    double scaled_log_term, scaled_fraction, scaled_square  # the same two, and a^2, each times h


cdef double _compute_digamma_difference(double x, double y) noexcept nogil:
    """Return digamma(x + y) - digamma(x) - y / x."""
    if x < MIN_SERIES_ARGUMENT:
        return (evaluate_scalar(get_special_kernels().digamma, x + y)
                - evaluate_scalar(get_special_kernels().digamma, x) - y / x)
    cdef double leading = evaluate_scalar(get_special_kernels().log1pmx, y / x) + y / (2 * x * (x + y))
    return leading + _sum_digamma_series(x + y) - _sum_digamma_series(x)


cdef inline double _sum_digamma_series(double x) noexcept nogil:
    cdef double z = 1 / (x * x)
    return z * (-1.0 / 12 + z * (1.0 / 120 + z * (-1.0 / 252 + z / 240)))


cdef double _compute_trigamma_difference(double x, double y) noexcept nogil:
    """Return trigamma(x + y) - trigamma(x)."""
    if x < MIN_SERIES_ARGUMENT:
        return (evaluate_scalar(get_special_kernels().trigamma, x + y)
                - evaluate_scalar(get_special_kernels().trigamma, x))
    return -y / (x * (x + y)) + _sum_trigamma_series(x + y) - _sum_trigamma_series(x)


cdef inline double _sum_trigamma_series(double x) noexcept nogil:
    cdef double z = 1 / (x * x)
    return z / 2 + z / x * (1.0 / 6 + z * (-1.0 / 30 + z / 42))


cdef double _compute_log_gamma_ratio(double x, double y) noexcept nogil:
    return evaluate_scalar_pair(get_special_kernels().log_gamma_ratio, x, y)


cdef inline double _average_over_dimensions(double (*function)(double, double) noexcept nogil, double df,
                                            double dimension, const DimensionGroups* groups) noexcept nogil:
    """Return the weighted mean of function(df / 2, dimension / 2) over the rows."""
    if groups == NULL:
        return function(df / 2, dimension / 2)
    cdef double total = 0
    cdef Py_ssize_t index
    for index in range(groups.count):
        total += groups.fractions[index] * function(df / 2, groups.dimensions[index] / 2)
    return total


cdef inline RowMeans _convert_sums(double df, double dimension, const double* sums, double weight) noexcept nogil:
    cdef double factor = (df + dimension) / (2 * weight)
    return RowMeans(sums[0] / weight, sums[1] / weight, factor * sums[0], factor * sums[1], factor * sums[2])


cdef RowMeans _compute_row_means(const Distances* distances, StudentTShape shape, double weight) noexcept nogil:
    cdef double[3] sums = [0, 0, 0], dimension_sums = [0, 0, 0]
    cdef double df = shape.df, scale = exp(shape.log_scale)
    get_row_weight_kernels().add_student_sums(distances.row_count, distances.values, distances.weights, df, 0, scale,
                                              sums, NULL)
    if distances.groups == NULL:
        return _convert_sums(df, distances.dimension, sums, weight)
    get_row_weight_kernels().add_student_sums(distances.row_count, distances.values, distances.groups.row_weights, df,
                                              0, scale, dimension_sums, NULL)
    cdef RowMeans means = _convert_sums(df, 0, sums, weight)
    means.scaled_log_term += dimension_sums[0] / (2 * weight)
    means.scaled_fraction += dimension_sums[1] / (2 * weight)
    means.scaled_square += dimension_sums[2] / (2 * weight)
    return means


cdef inline double _sum_log_density_terms(double df, double dimension, const DimensionGroups* groups, double log_det,
                                          RowMeans means) noexcept nogil:
    cdef double constant = _average_over_dimensions(_compute_log_gamma_ratio, df, dimension, groups)
    return constant - (dimension * log(2 * M_PI) + log_det) / 2 - means.scaled_log_term


cdef double compute_log_density_from_sums(double df, double outputs, double log_det, const double* sums,
                                          double weight) noexcept nogil:
    return _sum_log_density_terms(df, outputs, NULL, log_det, _convert_sums(df, outputs, sums, weight))


cdef double compute_mean_log_density(const Distances* distances, StudentTShape shape) noexcept nogil:
    cdef double weight = get_row_weight_kernels().sum_values(distances.row_count, distances.weights)
    return _sum_log_density_terms(shape.df, distances.dimension, distances.groups,
                                  distances.dimension * shape.log_scale, _compute_row_means(distances, shape, weight))


cdef double _apply_prior(double df, const DfPenalty* penalty) noexcept nogil:
    """Return the maximum of the prior times a log-likelihood that is quadratic in u = 1 / df and peaks at `df`.

    It solves u^2 (u - 1 / df) = (1 - PRIOR_SCALE u) / mesokurtic_df^3, by Newton's method from above.
    """
    cdef double peak = 1 / df, strength = penalty.mesokurtic_df ** -3, u = peak + 1 / penalty.mesokurtic_df
    cdef int _
    for _ in range(4):
        u -= (u * u * (u - peak) - strength * (1 - PRIOR_SCALE * u)) / (u * (3 * u - 2 * peak) + strength * PRIOR_SCALE)
    return 1 / u


cdef double _convert_kurtosis(double excess, const DfPenalty* penalty) noexcept nogil:
    """`excess` is the relative excess of the distances' second moment, which is NaN if it overflowed."""
    cdef double df = INFINITY if excess <= 2.0 / MAX_DF else (4 + 2 / excess if excess > 0 else 4)
    if df == INFINITY and penalty.allows_normal:
        return df
    if penalty.weight and min(df, penalty.mesokurtic_df) > NEAR_NORMAL_DF:
        df = _apply_prior(df, penalty)
    return max(min(df, max(penalty.mesokurtic_df, 4)), 4 * penalty.pole)


cdef double estimate_df_from_kurtosis(double outputs, const double* sums, double weight,
                                      const DfPenalty* penalty) noexcept nogil:
    return _convert_kurtosis(sums[2] * weight / (sums[1] * sums[1]) * outputs / (outputs + 2) - 1, penalty)


cdef inline double _compute_chi_square_moment(double df, double half_dimension) noexcept nogil:
    return 4 * half_dimension * (half_dimension + 1)


cdef double estimate_initial_df(const Distances* distances, const DfPenalty* penalty) noexcept nogil:
    cdef double weight = get_row_weight_kernels().sum_values(distances.row_count, distances.weights)
    cdef double[3] sums = [0, 0, 0]
    get_row_weight_kernels().add_student_sums(distances.row_count, distances.values, distances.weights, INFINITY, 0, 1,
                                              sums, NULL)
    cdef double expected = _average_over_dimensions(_compute_chi_square_moment, 0, distances.dimension,
                                                    distances.groups)
    return _convert_kurtosis(sums[2] * weight * (distances.dimension / sums[1]) ** 2 / expected - 1, penalty)


cdef StudentTShape _compute_newton_step(double df, double dimension, const DimensionGroups* groups, RowMeans means,
                                        double max_ratio, const DfPenalty* penalty) noexcept nogil:
    """Return the next df, and the step in the log scale, which is not limited."""
    cdef double scale_gradient = means.scaled_fraction - dimension / 2
    cdef double scale_hessian = min(means.scaled_square - means.scaled_fraction, -1e-300)
    cdef StudentTShape shape = StudentTShape(df, -scale_gradient / scale_hessian)
    if not (max_ratio > 1 and fabs(shape.log_scale) < MAX_JOINT_SCALE_STEP):
        return shape
    cdef PenaltyDerivatives derivatives = compute_penalty_derivatives(penalty, df)
    cdef double cross_hessian = means.fraction / 2 + scale_hessian / df
    cdef double gradient = ((_average_over_dimensions(_compute_digamma_difference, df, dimension, groups)
                             - means.log_term) / 2 + means.scaled_fraction / df + cross_hessian * shape.log_scale
                            + derivatives.first)
    cdef double hessian = (_average_over_dimensions(_compute_trigamma_difference, df, dimension, groups) / 4
                           + means.fraction / df + (scale_hessian - scale_gradient) / (df * df)
                           - cross_hessian * cross_hessian / scale_hessian + derivatives.second)
    # The likelihood is nearly quadratic in 1 / df, and this is the factor on that.
    hessian = df * hessian + 2 * gradient
    cdef double ratio = 1 + gradient / hessian if hessian < 0 else (0 if gradient > 0 else max_ratio)
    cdef double min_df = max(penalty.pole + (df - penalty.pole) / max_ratio, MIN_DF)
    shape.df = min(max(df / max(ratio, 1 / max_ratio), min_df), <double>MAX_DF)
    shape.log_scale += cross_hessian * df * (df / shape.df - 1) / scale_hessian
    return shape


cdef StudentTShape compute_shape_step(double df, double outputs, const double* sums, double weight, double max_ratio,
                                      const DfPenalty* penalty) noexcept nogil:
    cdef StudentTShape shape = _compute_newton_step(df, outputs, NULL, _convert_sums(df, outputs, sums, weight),
                                                    max_ratio, penalty)
    shape.log_scale = min(max(shape.log_scale, -MAX_SCALE_STEP), MAX_SCALE_STEP)
    return shape


cdef double measure_df_change(double before, double after) noexcept nogil:
    return (before / after - 1) * min(10 / before, 1)


cdef double search_shape(StudentTShape* shape, bint free_df, const Distances* distances,
                         const DfPenalty* penalty) noexcept nogil:
    cdef double weight = get_row_weight_kernels().sum_values(distances.row_count, distances.weights)
    cdef double max_ratio = 3 if free_df else 1
    cdef double change = INFINITY, last_df_change = 0, last_scale_step = 0, max_scale_step = MAX_SCALE_STEP
    cdef RowMeans means
    cdef StudentTShape step
    cdef int count
    if free_df and shape.df <= penalty.pole:
        shape.df = 2 * penalty.pole
    for count in range(MAX_STEPS + 1):
        means = _compute_row_means(distances, shape[0], weight)
        # Newton's method squares the error, so a step this small means convergence.
        if change < 1e-7 or count == MAX_STEPS:
            break
        step = _compute_newton_step(shape.df, distances.dimension, distances.groups, means, max_ratio, penalty)
        change = measure_df_change(shape.df, step.df)
        if change * last_df_change < 0 and max_ratio > 1.1:
            max_ratio = sqrt(max_ratio)
        # Far from the best scale the step limit doubles, until the maximum is bracketed.
        if step.log_scale * last_scale_step < 0:
            max_scale_step = max(fabs(last_scale_step) / 2, MAX_SCALE_STEP)
        elif fabs(last_scale_step) == max_scale_step:
            max_scale_step *= 2
        if fabs(step.log_scale) > max_scale_step:
            step.log_scale = copysign(max_scale_step, step.log_scale)
        if step.log_scale * last_scale_step < 0 and fabs(step.log_scale) > 0.7 * fabs(last_scale_step):
            step.log_scale = -last_scale_step / 2
        step.log_scale = min(max(step.log_scale, -MAX_LOG_SCALE - shape.log_scale), MAX_LOG_SCALE - shape.log_scale)
        last_df_change, last_scale_step = change, step.log_scale
        change = max(fabs(change), fabs(step.log_scale))
        shape.df, shape.log_scale = step.df, shape.log_scale + step.log_scale
    return _sum_log_density_terms(shape.df, distances.dimension, distances.groups,
                                  distances.dimension * shape.log_scale, means)
