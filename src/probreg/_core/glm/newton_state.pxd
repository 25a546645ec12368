# The state of one Newton minimization. Its objective is the loss for each unit of weight, plus the penalties.

from probreg._core.families.traits cimport LossTraits
from probreg._core.glm.pass_source cimport FIRST_PREDICTOR_TOTAL, TOTAL_WEIGHT, LossSource, PassRequest, count_totals
from probreg._core.glm.penalty cimport Penalty
from probreg._core.linalg.factorization cimport TriangularFactor
from probreg._core.runtime.status cimport FIRST_SOLVER_STATUS
from probreg._core.runtime.thread_team cimport Team


cdef enum:
    # The rank can be determined only at the intercept-only start. Restart from there.
    STATUS_COLD_START_NEEDED = FIRST_SOLVER_STATUS + 32
    # Steps keep leaving the domain, so the optimum may lie on its boundary.
    STATUS_AT_BOUNDARY


# Why a parameter is fixed.
cdef enum:
    FREE
    ALIASED
    SEPARATED


# The kind of Hessian approximation.
cdef enum:
    MODEL_NONE
    MODEL_DIAGONAL
    MODEL_FACTOR
    MODEL_MATRIX  # of the working set, under a lasso


cdef enum:
    MAX_PAIRS = 16
    MAX_ROW_REPEATS = 16


cdef struct NewtonOptions:
    double step_tolerance  # a step with a smaller norm is taken without another pass
    int max_iter
    bint is_approximate  # the result is only a start: skip the checks of rank, precision and separation
    bint needs_information  # finish with the expected information in the model's factor
    bint is_cold_start  # the first Hessian is at the intercept-only start


cdef struct Iterate:
    double* coef
    double* gradient  # with the quadratic penalty, without the lasso
    double* totals  # for each unit of weight, except the weight itself
    unsigned char* fixed  # FREE, ALIASED or SEPARATED
    double objective, initial_objective
    double iterations  # a step with a reused model counts as a fraction
    double row_loss, min_row_loss  # a typical row's contribution to the objective
    bint is_separated


# The point and the sums of the last pass.
cdef struct Trial:
    double* coef
    double* sums
    Py_ssize_t sums_capacity
    double objective
    bint has_current_hessian  # the sums include a Hessian or its diagonal at the iterate


cdef struct HessianModel:
    int kind
    int age  # steps since it was computed
    bint is_current  # it was computed at the iterate
    bint is_expected, is_float32  # how it was computed
    bint is_precise  # it is accurate enough for standard errors
    bint use_householder, is_rank_known
    TriangularFactor factor
    Py_ssize_t lower_capacity  # 0 if the caller owns `factor.lower`
    Py_ssize_t dropped_count  # free parameters that the factorization dropped
    double condition
    double* diagonal  # its reciprocals, then the columns' weighted means
    # Under a lasso.
    Py_ssize_t* working_set
    Py_ssize_t working_count
    bint covers_violations  # every parameter outside the working set satisfies the KKT conditions
    # The L-BFGS ring buffer of steps and their gradient changes, oldest first from `first_pair`.
    double* pairs
    int first_pair, pair_count


cdef struct Step:
    double* direction
    double decrement  # minus the objective's derivative along `direction`
    # The change of the predictors in units of their noise: root mean square over rows, and maximum over parameters.
    double rms_norm, max_norm
    double initial_norm  # `rms_norm` of the first step
    double rate  # the expected ratio of successive norms
    double trust_radius  # the largest change of a predictor to try
    double probe_decrement  # test for separation below this decrement
    int boundary_hits  # the number of steps that left the domain


cdef struct Newton:
    Team* team
    const LossSource* source
    PassRequest request
    LossTraits traits
    Py_ssize_t size  # the number of parameters
    Penalty penalty
    NewtonOptions options
    Iterate iterate
    Trial trial
    HessianModel model
    Step step
    double* work  # three vectors


# `lower` is size x size memory for the factor, or NULL. Returns a status; always call `free_newton`.
cdef int create_newton(Newton* solver, Team* team, const LossSource* source, double* lower) noexcept nogil
cdef void free_newton(Newton* solver) noexcept nogil
cdef int reserve_lower(Newton* solver, Py_ssize_t order) noexcept nogil

# Runs a pass at `trial.coef`. The objective is +inf if anything is not finite.
cdef int run_trial(Newton* solver, int kind, bint expected, bint use_float32) noexcept nogil
cdef void accept_trial(Newton* solver) noexcept nogil

# Runs a pass at the iterate. Returns STATUS_BAD_INPUT if the objective is not finite there.
cdef int run_at_iterate(Newton* solver, int kind, bint expected, bint use_float32) noexcept nogil

# The variance of a row's score over its information, raised if rounding errors would exceed `step_tolerance`.
cdef double estimate_noise_variance(const Newton* solver) noexcept nogil

# A change in a predictor that is as large as its noise.
cdef double compute_predictor_unit(const Newton* solver, Py_ssize_t predictor, double variance) noexcept nogil

# The rounding error of the objective.
cdef double estimate_objective_rounding(const Newton* solver) noexcept nogil


cdef inline double* get_trial_gradient(const Newton* solver) noexcept nogil:
    return solver.trial.sums + count_totals(solver.source.predictors)


cdef inline double* get_trial_hessian(const Newton* solver) noexcept nogil:
    return get_trial_gradient(solver) + solver.size


cdef inline double get_mean_information(const Newton* solver, Py_ssize_t predictor) noexcept nogil:
    return solver.iterate.totals[FIRST_PREDICTOR_TOTAL + 2 * predictor]


cdef inline double count_rows(const Newton* solver) noexcept nogil:
    # Small integer weights count as repeated rows, so that both forms of the data take the same steps.
    cdef double rows = solver.source.rows
    return min(max(solver.iterate.totals[<int>TOTAL_WEIGHT], rows), MAX_ROW_REPEATS * rows)


cdef inline void add_multiple(Py_ssize_t size, double factor, const double* x, double* total) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(size):
        total[j] += factor * x[j]


cdef inline void set_trial(Newton* solver, double length, const double* direction) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(solver.size):
        solver.trial.coef[j] = solver.iterate.coef[j] + length * direction[j]


cdef inline double compute_generic_weight(Py_ssize_t j) noexcept nogil:
    # Between 1/2 and 1, with no pattern that could make a sum of directions cancel.
    return 0.5 + ((j + 1) * 40503 & 65535) / 131072.0
