from probreg._core.families.family cimport ESTIMATE_DISPERSION, ESTIMATE_POWER, Family, get_family_properties

# Overwrites `sums` with the total of `add_summary` over all rows, at fixed predictors. Returns a status.
ctypedef int (*SummaryPass)(void* context, const Family* family, int estimate, double* sums) noexcept nogil


cdef struct FamilySummary:
    double loglik, deviance, pearson, weight
    bint has_fractional_response  # some binomial proportion is no integer number of successes


# Sets the shape parameters in `estimate` to their maximum-likelihood values at fixed predictors, and fills `summary`.
# It takes one pass, but a few with a power or a shape dispersion, which start from the family's values if `warm`.
cdef int fit_shape(Family* family, int estimate, bint warm, SummaryPass run, void* context,
                   FamilySummary* summary) noexcept nogil


cdef inline bint has_shape_dependent_coefficients(const Family* family, int estimate) noexcept nogil:
    # If so, alternate the fit of the coefficients with `fit_shape`. The two are orthogonal, so few rounds are needed.
    if get_family_properties(family).has_shape_dispersion:
        return estimate & ESTIMATE_DISPERSION
    return get_family_properties(family).has_power and estimate & ESTIMATE_POWER
