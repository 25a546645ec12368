# The t likelihood as a function of the degrees of freedom and of a factor on the scatter, at fixed distances.
# `sums` holds the three `add_student_sums`, and `weight` is the sum of the rows' weights.

from probreg._core.elliptical.df_penalty cimport DfPenalty


cdef enum:
    MAX_DF = 1000000  # an estimate that reaches this is infinite


cdef struct StudentTShape:
    double df, log_scale


# The distinct dimensions of rows that observe different numbers of outputs.
cdef struct DimensionGroups:
    Py_ssize_t count
    const double* dimensions
    const double* fractions  # of the weight
    const double* row_weights  # each row's weight times its dimension


# Squared Mahalanobis distances. The arrays are padded to `row_count` with weights of 0.
cdef struct Distances:
    Py_ssize_t row_count
    const double* values
    const double* weights
    double dimension  # the weighted mean
    const DimensionGroups* groups  # NULL if all rows have the same dimension


cdef double compute_log_density_from_sums(double df, double outputs, double log_det, const double* sums,
                                          double weight) noexcept nogil

# From the sums at a normal fit: a first estimate, or inf if the normal fit is the estimate.
cdef double estimate_df_from_kurtosis(double outputs, const double* sums, double weight,
                                      const DfPenalty* penalty) noexcept nogil

# The same from the distances themselves.
cdef double estimate_initial_df(const Distances* distances, const DfPenalty* penalty) noexcept nogil

# A Newton step that changes df by a factor of at most `max_ratio`, which may be 1.
cdef StudentTShape compute_shape_step(double df, double outputs, const double* sums, double weight, double max_ratio,
                                      const DfPenalty* penalty) noexcept nogil

# The size of a change of df, on the scale of a relative change in the rows' t weights.
cdef double measure_df_change(double before, double after) noexcept nogil

# For a finite df, and a log-determinant of 0 before scaling.
cdef double compute_mean_log_density(const Distances* distances, StudentTShape shape) noexcept nogil

# Moves `shape`, whose df is finite, to the penalized maximum. Returns `compute_mean_log_density` there.
cdef double search_shape(StudentTShape* shape, bint free_df, const Distances* distances,
                         const DfPenalty* penalty) noexcept nogil
