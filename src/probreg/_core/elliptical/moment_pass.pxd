# The pass of normal and Student t fits: Mahalanobis distances and weighted moments, in the solver's coordinates.

from probreg._core.runtime.blocks cimport Matrix, PrefetchPlan
from probreg._core.runtime.dispatch cimport get_active_variant
from probreg._core.runtime.thread_team cimport Team


cdef extern from "row_weights.h" nogil:
    ctypedef struct RowWeightKernels:
        void whiten_double(Py_ssize_t, Py_ssize_t, double*, Py_ssize_t, const double*, PrefetchPlan) noexcept nogil
        void whiten_float(Py_ssize_t, Py_ssize_t, float*, Py_ssize_t, const float*, PrefetchPlan) noexcept nogil
        Py_ssize_t compute_squared_norms_double(Py_ssize_t, Py_ssize_t, const double*, Py_ssize_t, double,
                                                double*) noexcept nogil
        Py_ssize_t compute_squared_norms_float(Py_ssize_t, Py_ssize_t, const float*, Py_ssize_t, double,
                                               double*) noexcept nogil
        double sum_values(Py_ssize_t, const double*) noexcept nogil
        void add_student_sums(Py_ssize_t, const double*, const double*, double, double, double, double*,
                              double*) noexcept nogil
        void compute_weight_factors(Py_ssize_t, const double*, const double*, const double*, double, double,
                                    double*) noexcept nogil
    const RowWeightKernels* row_weight_kernels_for(int variant)


cdef inline const RowWeightKernels* get_row_weight_kernels() noexcept nogil:
    return row_weight_kernels_for(get_active_variant())


cdef struct EllipticalRows:
    Matrix features, outputs
    const double* weights  # NULL for equal weights


# A lower triangular change of coordinates. While it is not active it is the identity, and the arrays are not read.
cdef struct TriangularMap:
    bint is_active
    double* root
    double* inverse


# A row is first shifted and scaled to (x, y), where x starts with a 1 if there is an intercept.
# Its coordinates are then u = features.inverse x and z = scatter.inverse (y + removal x).
cdef struct Basis:
    Py_ssize_t intercept, width, outputs  # width counts the intercept; with no outputs, only features are read
    double weight_scale
    double* shift  # width + outputs
    double* scale
    bint has_coef
    double* negative_coef  # outputs x width: minus the coefficients
    TriangularMap features, scatter
    void* scratch  # aligned memory that a pass uses if it is large enough
    size_t scratch_bytes


cdef enum:
    WEIGHTING_SAMPLE  # the sample weights
    WEIGHTING_DAMPED  # lowered for rows whose z is extremely large
    WEIGHTING_STUDENT  # times (df + outputs) / (df + |z|^2)


# Where a pass writes each row's |u|^2 and, unless that is NULL, its (u, z) as a block. A row without weight gets zeros.
cdef struct RowGeometry:
    double* leverages
    float* coordinates
    Py_ssize_t stride


cdef struct MomentRequest:
    const Basis* basis
    int weighting
    double df
    bint sums_moments  # whether to sum the weighted products of (u, z)
    bint use_float32  # float32 products
    # For rows in memory only, else NULL: weights that replace the sample weights, and where |z|^2 goes.
    const double* row_weights
    double* distances
    const RowGeometry* geometry


# The additive sums of a pass: these, and from FIRST_MOMENT the lower triangle of a matrix of order width + outputs.
cdef enum:
    SUM_WEIGHT  # of the sample weights, scaled
    SUM_FINAL_WEIGHT
    SUM_LOG  # this and the next two are `add_student_sums`
    SUM_FIRST
    SUM_SECOND
    SUM_OUTLIER_COUNT  # rows that were damped, or whose distance had to be capped
    FIRST_MOMENT = 8


# The data as the solvers see it. If it is not in memory, `rows` is an evenly spaced sample of it.
cdef struct MomentSource:
    int (*run)(const MomentSource* source, Team* team, const MomentRequest* request, double* sums) noexcept nogil
    void* context
    EllipticalRows rows
    Py_ssize_t row_count
    bint in_memory


cdef inline MomentRequest create_request(const Basis* basis, int weighting, double df,
                                         bint sums_moments) noexcept nogil:
    """Return a float64 request without per-row inputs or outputs."""
    return MomentRequest(basis=basis, weighting=weighting, df=df, sums_moments=sums_moments, use_float32=False,
                         row_weights=NULL, distances=NULL, geometry=NULL)


cdef inline Py_ssize_t count_sums(const MomentRequest* request) noexcept nogil:
    cdef Py_ssize_t column_count = request.basis.width + request.basis.outputs
    return FIRST_MOMENT + (column_count * column_count if request.sums_moments else 0)


# The scratch memory of a float64 pass with moments over these rows.
cdef size_t count_pass_bytes(const Team* team, const EllipticalRows* rows, const Basis* basis) noexcept nogil

cdef int run_pass(Team* team, const EllipticalRows* rows, const MomentRequest* request, double* sums) noexcept nogil

cdef MomentSource create_memory_source(EllipticalRows rows) noexcept nogil

# Sets the shifts to medians of a few rows, and the scales to powers of two near their deviations. Returns a status.
cdef int choose_origin(const EllipticalRows* rows, Basis* basis) noexcept nogil
