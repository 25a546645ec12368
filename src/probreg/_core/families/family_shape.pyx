"""The maximum-likelihood dispersion of a family, and Tweedie's power, at fixed predictors."""

from libc.math cimport INFINITY, NAN, exp, fabs, fmax, fmin, isfinite, isnan, log, sqrt

from probreg._core.families.family cimport (
    ESTIMATE_DISPERSION, ESTIMATE_POWER, SUM_CROSS_CURVATURE, SUM_CURVATURE, SUM_DEVIANCE, SUM_FRACTIONAL_ROWS,
    SUM_OBSERVATIONS, SUM_PEARSON, SUM_POWER_CURVATURE, SUM_POWER_SLOPE, SUM_SATURATED, SUM_SLOPE, SUM_WEIGHT,
    SUMMARY_SIZE, FamilyProperties, get_family_properties, get_loss_scale, write_dispersion_terms,
)
from probreg._core.runtime.status cimport STATUS_BAD_INPUT, STATUS_NOT_CONVERGED, STATUS_OK

# Toward 1 the distribution concentrates on a lattice, and the likelihood of integer responses is unbounded.
cdef double MIN_POWER = 1.01, MAX_POWER = 1.999
POWER_RANGE = (MIN_POWER, MAX_POWER)
# A Newton step this short is taken without another pass: it leaves an error of its square.
cdef double STEP_TOLERANCE = 2e-5
# Below this, Newton's step on a fixed power's dispersion is replaced by that on the near-linear equation.
cdef double MAX_REFINED_STEP = 0.2
cdef int MAX_PASSES = 200


cdef struct ShapeSearch:
    Family* family
    int estimate
    SummaryPass run
    void* context
    double sums[<int>SUMMARY_SIZE]
    double loglik


cdef int _run_summary_pass(ShapeSearch* search) noexcept nogil:
    cdef int status = search.run(search.context, search.family, search.estimate, search.sums)
    search.loglik = search.sums[SUM_SATURATED] - 0.5 * search.sums[SUM_DEVIANCE] / get_loss_scale(search.family)
    return STATUS_BAD_INPUT if status == STATUS_OK and not isfinite(search.sums[SUM_DEVIANCE]) else status


cdef inline double _compute_log_step(double loss, double slope, double curvature) noexcept nogil:
    """Return Newton's step in the log of the dispersion on the equation log(loss) = log(-slope), which is near linear.

    `loss` is half the deviance over the dispersion. `slope` and `curvature` are the saturated log-likelihood's.
    """
    return log(-loss / slope) / (1 + curvature / slope)


cdef int _fit_scale_by_row(ShapeSearch* search) noexcept nogil:
    """Continue from a first pass whose dispersion terms differ by row. Each step takes another pass."""
    cdef const double* sums = search.sums
    cdef double loss, step
    cdef int status
    if not search.estimate & ESTIMATE_DISPERSION:
        return STATUS_OK
    for _ in range(MAX_PASSES):
        loss = 0.5 * sums[SUM_DEVIANCE] / search.family.dispersion
        step = _compute_log_step(loss, sums[SUM_SLOPE], sums[SUM_CURVATURE])
        search.family.dispersion *= exp(step)
        if fabs(step) < STEP_TOLERANCE:
            search.loglik += 0.5 * (sums[SUM_SLOPE] + loss) * step
            return STATUS_OK
        status = _run_summary_pass(search)
        if status != STATUS_OK:
            return status
    return STATUS_NOT_CONVERGED


cdef int _fit_by_deviance(ShapeSearch* search) noexcept nogil:
    # Under a scale dispersion the likelihood depends on the means through the deviance alone.
    cdef Family* family = search.family
    cdef int status = _run_summary_pass(search)
    cdef double mean_loss = 0.5 * search.sums[SUM_DEVIANCE] / search.sums[SUM_OBSERVATIONS], step
    cdef double terms[3]
    if status != STATUS_OK:
        return status
    if search.estimate & ESTIMATE_DISPERSION and mean_loss == 0:
        family.dispersion, search.loglik = 0, INFINITY
        return STATUS_OK
    if search.sums[SUM_SLOPE] != 0:
        return _fit_scale_by_row(search)
    if search.estimate & ESTIMATE_DISPERSION:
        family.dispersion = 2 * mean_loss
        for _ in range(50):
            write_dispersion_terms(family, terms)
            step = _compute_log_step(mean_loss / family.dispersion, terms[1], terms[2])
            family.dispersion *= exp(step)
            if fabs(step) < 1e-9:
                break
    write_dispersion_terms(family, terms)
    search.loglik = (search.sums[SUM_SATURATED]
                     + search.sums[SUM_OBSERVATIONS] * (terms[0] - mean_loss / family.dispersion))
    return STATUS_OK


cdef int _fit_shape_dispersion(ShapeSearch* search) noexcept nogil:
    # The search starts from a large dispersion, since a few closely fitted large counts can make 0 a poor local
    # maximum. It accepts 0 only if the slope is nearly linear between the current dispersion and 0.
    cdef Family* family = search.family
    cdef double low = 0, high = INFINITY, current, slope, curvature, step
    cdef ShapeSearch boundary = search[0]
    cdef int status
    boundary.loglik = NAN
    for _ in range(MAX_PASSES):
        status = _run_summary_pass(search)
        current, slope, curvature = family.dispersion, search.sums[SUM_SLOPE], search.sums[SUM_CURVATURE]
        if status != STATUS_OK or current > 1e12:
            return status
        low, high = (current, high) if slope > 0 else (low, current)
        if low == 0 and fabs(current * curvature) <= -0.5 * slope:
            family.dispersion = 0
            if isnan(boundary.loglik):
                status = _run_summary_pass(&boundary)
            if status != STATUS_OK or fabs(slope - current * curvature - boundary.sums[SUM_SLOPE]) <= -0.2 * slope:
                search[0] = boundary
                return status
        # Newton's step in the log of the dispersion, or a long ascent step where the likelihood is convex.
        step = -slope / (slope + current * curvature) if slope + current * curvature < 0 else 2 if slope > 0 else -2
        # The deviance depends on the dispersion, so only a much shorter step may go without a pass.
        if fabs(step) < 0.01 * STEP_TOLERANCE or high - low < 1e-12 * low:
            family.dispersion = current * exp(step) if fabs(step) < STEP_TOLERANCE else current
            return STATUS_OK
        family.dispersion = current * exp(fmax(fmin(step, 2), -2))
        if not low < family.dispersion < high:
            family.dispersion = sqrt(low * high)
    return STATUS_NOT_CONVERGED


cdef void _compute_power_step(const ShapeSearch* search, double* dispersion_step, double* power_step) noexcept nogil:
    # Newton's step on the power's profile, where that is concave. The first is in the log of the dispersion.
    cdef const double* sums = search.sums
    cdef double slope = sums[SUM_SLOPE], curvature = -fabs(sums[SUM_CURVATURE]), cross = sums[SUM_CROSS_CURVATURE]
    cdef double power = search.family.power, log_step = 0, coupling = 0, power_change = 0
    cdef double loss = 0.5 * sums[SUM_DEVIANCE] / search.family.dispersion
    if search.estimate & ESTIMATE_DISPERSION:
        log_step, coupling = -slope / curvature, -cross / curvature
    if search.estimate & ESTIMATE_POWER and fabs(log_step) < 0.5:
        power_change = (sums[SUM_POWER_SLOPE] + cross * log_step) / fabs(sums[SUM_POWER_CURVATURE] + cross * coupling)
        power_change = fmin(fmax(power_change, fmax(-0.6 * (power - 1), MIN_POWER - power)),
                            fmin(0.8 * (2 - power), MAX_POWER - power))
    if search.estimate == ESTIMATE_DISPERSION and fabs(log_step) < MAX_REFINED_STEP and slope < loss:
        log_step = _compute_log_step(loss, slope - loss, curvature + loss)
    dispersion_step[0], power_step[0] = fmax(fmin(log_step, 2), -2) + coupling * power_change, power_change


cdef int _fit_zeros(ShapeSearch* search) noexcept nogil:
    # If every response is 0, the likelihood rises to 1 as the dispersion grows, so a large one is used.
    if search.estimate & ESTIMATE_DISPERSION:
        search.family.dispersion = fmax(1e9 * search.sums[SUM_DEVIANCE], 1)
    return _run_summary_pass(search)


cdef int _fit_dispersion_and_power(ShapeSearch* search, bint warm) noexcept nogil:
    cdef Family* family = search.family
    cdef double best = -INFINITY, dispersion = 0, power = 0, step = 0, power_step = 0
    cdef int status
    if search.estimate & ESTIMATE_DISPERSION and not (warm and family.dispersion > 0):
        family.dispersion = 0  # which skips the series
        status = _run_summary_pass(search)
        family.dispersion = search.sums[SUM_DEVIANCE] / search.sums[SUM_OBSERVATIONS]
        if status != STATUS_OK or family.dispersion == 0:
            search.loglik = INFINITY
            return status
    for _ in range(MAX_PASSES):
        status = _run_summary_pass(search)
        if status != STATUS_OK or not search.estimate:
            return status
        if search.sums[SUM_SATURATED] == 0:
            return _fit_zeros(search)
        if search.loglik >= best - 1e-12 * fabs(search.sums[SUM_SATURATED]):
            best, dispersion, power = search.loglik, family.dispersion, family.power
            _compute_power_step(search, &step, &power_step)
        else:
            step, power_step = 0.25 * step, 0.25 * power_step
        family.dispersion, family.power = dispersion * exp(step), power + power_step
        if fabs(step) < STEP_TOLERANCE and fabs(power_step) < 0.01 * STEP_TOLERANCE:
            search.loglik += 0.5 * (search.sums[SUM_SLOPE] * step + search.sums[SUM_POWER_SLOPE] * power_step)
            return STATUS_OK
    return STATUS_NOT_CONVERGED


cdef int fit_shape(Family* family, int estimate, bint warm, SummaryPass run, void* context,
                   FamilySummary* summary) noexcept nogil:
    cdef const FamilyProperties* properties = get_family_properties(family)
    cdef ShapeSearch search
    cdef int status
    search.family, search.estimate, search.run, search.context = family, estimate, run, context
    if family.distributional:
        status = _run_summary_pass(&search)
    elif properties.has_power:
        status = _fit_dispersion_and_power(&search, warm)
    elif properties.has_shape_dispersion and estimate & ESTIMATE_DISPERSION:
        if not (warm and family.dispersion > 0):
            family.dispersion = 1
        status = _fit_shape_dispersion(&search)
    elif properties.has_scale_dispersion:
        if estimate & ESTIMATE_DISPERSION and not family.dispersion > 0:
            family.dispersion = 1
        status = _fit_by_deviance(&search)
    else:
        status = _run_summary_pass(&search)
    summary[0] = FamilySummary(
        loglik=search.loglik, deviance=search.sums[SUM_DEVIANCE], pearson=search.sums[SUM_PEARSON],
        weight=search.sums[SUM_WEIGHT], has_fractional_response=search.sums[SUM_FRACTIONAL_ROWS] > 0)
    return status
