# The options and the output of a family's fit.

from probreg._core.families.family_shape cimport FamilySummary
from probreg._core.glm.penalty cimport Penalty


cdef enum:
    IS_ALIASED = 1
    IS_SEPARATED = 2  # the coefficient is infinite
    IS_ON_BOUNDARY = 4  # the parameter enters the predictor of a row whose mean is on the boundary of the valid means
    IS_DROPPED = 8  # from the information's factor


# Parameters run predictor by predictor, each as its intercept and then its slopes, in the original units.
cdef struct FitOptions:
    double tol
    int max_iter
    int estimate  # the family's ESTIMATE_ flags
    const Penalty* penalty  # added to the mean loss, or NULL
    const double* start  # or NULL


# The caller owns the memory.
cdef struct FitOutput:
    double* coef
    unsigned char* flags
    # The factor of the expected information for each unit of weight, about the source's shift, as in
    # factorization.pxd. `lower` is NULL if that is not needed, as it must be under a lasso. `scale` then gets
    # each parameter's ridge over its diagonal entry of the information, unless it is NULL too.
    double* lower
    double* scale
    FamilySummary summary
    double null_deviance, null_intercept
    double outcome_sum  # the weighted sum of y, or of the successes in a binomial's trials
    double mean_information  # about the first predictor, for each unit of weight
    double parameter_count  # the trace of an elastic net's hat matrix, or NaN
    int n_iter
