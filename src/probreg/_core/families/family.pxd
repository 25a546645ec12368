# A family on one block of rows.
#
# Every column is `stride` doubles apart and can be read and written up to pad_row_count(count). Rows of weight zero
# and the padding are ignored whatever they hold, and their outputs are written as zeros.

from probreg._core.runtime.blocks cimport PrefetchPlan


cdef extern from "family.h" nogil:
    enum:
        FAMILY_NORMAL
        LINK_IDENTITY, LINK_LOG, LINK_LOGIT, LINK_PROBIT, LINK_CLOGLOG, LINK_INVERSE, LINK_SQRT
        INFORMATION_OBSERVED, INFORMATION_EXPECTED, INFORMATION_DIAGONAL
        ESTIMATE_DISPERSION, ESTIMATE_POWER
        SUM_WEIGHT, SUM_DEVIANCE, SUM_PEARSON, SUM_SATURATED, SUM_SLOPE, SUM_CURVATURE, SUM_POWER_SLOPE
        SUM_POWER_CURVATURE, SUM_CROSS_CURVATURE, SUM_OBSERVATIONS, SUM_FRACTIONAL_ROWS, SUMMARY_SIZE

    # What a family's C file declares. Other code reads these, and never compares `Family.kind`.
    ctypedef struct FamilyProperties:
        const char* name
        int default_link  # the link that has a specialized loop
        int canonical_link  # the link under which the observed information is the expected one, or LINK_NONE
        bint has_scale_dispersion  # the variance is the dispersion times a function of the mean
        bint has_shape_dispersion  # the dispersion is a parameter of that function, and 0 is valid
        bint has_power  # so is `Family.power`
        bint has_trials  # y is a proportion, and `FamilyBlock.size` holds the trials
        bint has_mass_at_zero  # a row's loss can be least at a boundary of the means
        bint is_gaussian, is_categorical, is_user_defined
        bint is_joint  # y may have several columns, and there is no exposure
        bint has_nonlinear_dispersion_terms  # with exposures or precisions, the dispersion search takes several passes
        bint has_infinite_boundary_information  # the expected information diverges at a boundary of the means
        bint has_bounded_loss  # the loss tends to a limit as the mean grows

    ctypedef struct FamilyBlock:
        Py_ssize_t count, stride
        const double* y  # `outputs` columns; binomial: a proportion; multinomial: the class, from 0
        const double* predictor  # `predictors` columns, offset included
        const double* weight  # or NULL
        # Or NULL. The binomial's trials, or the exposure e, which multiplies the mean under any link. Where the
        # variance is dispersion * mean^p, it also multiplies the dispersion by e^(1 - p).
        const double* size

    # Each is weighted, and each may be NULL.
    ctypedef struct Derivatives:
        double* loss  # one column
        double* score  # `predictors` columns: minus the gradient of the loss
        double* information  # the lower triangle by rows: (a, b) is column a (a + 1) / 2 + b; or only the diagonal
        int options  # INFORMATION_OBSERVED or INFORMATION_EXPECTED, with INFORMATION_DIAGONAL or not
        PrefetchPlan* ahead  # memory to prefetch, since the formulas themselves read little

    ctypedef struct LossTerms:
        double value
        double magnitude  # of the terms of `value`, which bounds its rounding error

    # A fit works on a copy.
    ctypedef struct Family:
        int kind, link
        int base_kind  # the kind that a wrapper's kernel evaluates
        int shape_link  # the link of a shape parameter, where the kernel offers several
        # False: the predictors give the mean, and the loss is half the deviance, not divided by the dispersion.
        # True: they give every parameter, and the loss is the full negative log-likelihood.
        bint distributional
        Py_ssize_t predictors, outputs
        Py_ssize_t locations  # the number of leading predictors that give the location or mean
        # Multinomial. With one predictor fewer than classes, the last class has the predictor 0.
        Py_ssize_t classes
        double dispersion, power, df
        # Tweedie's expected information in the dispersion is an approximation. This puts the squared score there.
        # Other families may likewise let their expected information depend on y, where that gives better steps.
        bint empirical
        const double* start  # valid constant predictors, or NULL to take them from the mean response
        const double* bounds  # the minimum and maximum to which each predictor is clamped, or NULL
        # Bit k gives predictor k the score 0 and unit information, so that a solver leaves it at its start.
        unsigned long long fixed_predictors
        void* owner  # the Kernel of a family that is written in Python; its loss may be negative
        # In `add_summary`, a row of weight w is one observation, the average of w outcomes. The loss is not affected.
        bint has_precision_weights
        # NULL, or a cache of the part of one block's loss that does not depend on the predictors. It starts as zeros.
        LossTerms* loss_constant
        # If not NULL, `evaluate_family` calls this in place of the kernel.
        double (*evaluate)(const Family* family, const FamilyBlock* rows, const Derivatives* out) noexcept nogil


# Returns the kind of the kernel in simd/families/<name>.c, or -1.
cdef int find_family_kind(const char* name) noexcept nogil
cdef const FamilyProperties* get_family_properties(const Family* family) noexcept nogil

# Returns the weighted sum of the loss. It is NaN or +inf if a mean is invalid, or a response is outside the domain.
cdef double evaluate_family(const Family* family, const FamilyBlock* rows, const Derivatives* out) noexcept nogil

# Returns the first row of positive weight whose response is outside the domain, or -1. The predictors are not read.
cdef Py_ssize_t find_invalid_response(const Family* family, const FamilyBlock* rows) noexcept nogil

# Adds to `predictors + 1` mergeable sums, from which `compute_start_predictor` gives the best constant predictor.
# The predictors are not read. It is finite and valid even when every response is 0.
cdef void add_start_sums(const Family* family, const FamilyBlock* rows, double* sums) noexcept nogil
cdef void compute_start_predictor(const Family* family, const double* sums, double* predictor) noexcept nogil

# Adds to SUMMARY_SIZE mergeable sums. `estimate` holds the ESTIMATE_ flags whose derivatives are requested.
cdef void add_summary(const Family* family, const FamilyBlock* rows, int estimate, double* sums) noexcept nogil

# Writes the part of a row's saturated log-likelihood that depends on the dispersion, and two derivatives in its log.
cdef void write_dispersion_terms(const Family* family, double* terms) noexcept nogil


cdef inline double get_loss_scale(const Family* family) noexcept nogil:
    # The loss, score and information are those of the log-likelihood times this.
    if family.distributional or get_family_properties(family).has_shape_dispersion:
        return 1
    return family.dispersion


cdef inline bint is_quadratic(const Family* family) noexcept nogil:
    return family.link == LINK_IDENTITY and not family.distributional and get_family_properties(family).is_gaussian


cdef inline bint is_probability_link(int link) noexcept nogil:
    return link in (LINK_LOGIT, LINK_PROBIT, LINK_CLOGLOG)


cdef inline bint is_unit_free_link(int link) noexcept nogil:
    return link == LINK_LOG or is_probability_link(link)


cdef class Kernel:
    cdef Family family
    cdef object callbacks
    cdef const double[::1] start, bounds
    cdef object error
