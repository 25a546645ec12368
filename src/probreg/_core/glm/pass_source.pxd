# The solver's only view of the data: a function that runs a pass at given parameters and yields mergeable sums.

from libc.string cimport memset

from probreg._core.families.family cimport FAMILY_NORMAL, LINK_IDENTITY, SUMMARY_SIZE, Family, LossTerms
from probreg._core.runtime.thread_team cimport Team


# The first four kinds yield the totals below, then the gradient of the loss, then what their comment says.
cdef enum:
    PASS_GRADIENT
    PASS_DIAGONAL  # the information's diagonal, then each parameter's entry in the row of its intercept
    PASS_HESSIAN  # the information, a square of order `order`, of which only the lower triangle is written
    PASS_ROOT  # a lower triangular root of the information, by Householder reflections
    PASS_START  # the family's start sums, then the weight, then each predictor's weighted offset
    PASS_SUMMARY  # the family's summary sums


# After these come, for each predictor, the sum of its information and that of its squared score.
cdef enum:
    TOTAL_LOSS
    TOTAL_WEIGHT
    FIRST_PREDICTOR_TOTAL


cdef struct PassRequest:
    int kind
    const Family* family
    const double* coef  # of the columns (x - shift) * scale
    bint expected  # expected information instead of observed
    bint use_float32  # float32 products suffice for the information
    Py_ssize_t subsample_stride  # read about one row in this many, always the same ones
    const Py_ssize_t* working_set  # the `order` parameters of the Hessian, ascending, or NULL for all
    Py_ssize_t order
    int estimate  # for PASS_SUMMARY
    # Each response is moved this fraction toward `smoothing_target`. 1 requests least squares on the target.
    double smoothing, smoothing_target
    bint is_constant  # the intercepts are the only parameters, and the design is not read
    bint is_intermediate  # no summary follows at these coefficients
    # NULL, or `Family.loss_constant` for each MAX_BLOCK_ROWS rows. The passes that share it have the same loss.
    LossTerms* loss_constants


# Overwrites the sums, and returns a status. A NaN in the data propagates to the sums.
ctypedef int (*PassFunction)(void* context, Team* team, const PassRequest* request, double* sums) noexcept nogil


cdef struct LossSource:
    PassFunction run
    void* context
    Py_ssize_t rows, predictors, size
    const Py_ssize_t* starts  # where each predictor's parameters begin, and then `size`
    bint intercept  # each predictor's first parameter is an intercept
    bint has_offset
    Py_ssize_t sample_rows  # if not 0, every subsampled pass reads this many rows, whatever its `subsample_stride`
    # By parameter, as in design/column_scaling.pxd.
    double* shift
    double* scale
    double* max_abs
    # Approximate processor cycles for each row, which determine how often a Hessian is recomputed.
    double gradient_cost, hessian_cost
    bint prefers_float32, is_dense
    bint has_float32_columns  # they can be collinear only to that precision


# Describes the parameters of an `is_constant` request. Release the memory with `free(constant.shift)`.
cdef int describe_constant(const LossSource* source, LossSource* constant) noexcept nogil


cdef class PassSource:
    cdef LossSource source
    cdef Py_ssize_t* starts
    cdef int initialize_layout(self, widths, bint intercept) except -1


cdef inline Py_ssize_t count_totals(Py_ssize_t predictors) noexcept nogil:
    return FIRST_PREDICTOR_TOTAL + 2 * predictors


cdef inline Py_ssize_t count_parameters(const LossSource* source, const PassRequest* request) noexcept nogil:
    return source.predictors * source.intercept if request.is_constant else source.size


cdef inline Py_ssize_t count_sums(const LossSource* source, const PassRequest* request) noexcept nogil:
    if request.kind == PASS_START:
        return 2 * source.predictors + 2
    if request.kind == PASS_SUMMARY:
        return SUMMARY_SIZE
    cdef Py_ssize_t parameters = count_parameters(source, request), size = count_totals(source.predictors) + parameters
    if request.kind == PASS_GRADIENT:
        return size
    return size + (2 * parameters if request.kind == PASS_DIAGONAL else request.order * request.order)


cdef inline Family create_least_squares_family() noexcept nogil:
    # The family of a request whose `smoothing` is 1.
    cdef Family family
    memset(&family, 0, sizeof(Family))
    family.kind, family.link, family.dispersion = FAMILY_NORMAL, LINK_IDENTITY, 1
    family.predictors = family.outputs = 1
    return family
