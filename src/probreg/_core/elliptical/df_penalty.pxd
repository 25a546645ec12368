# What df="auto" adds to the profile log-likelihood of df: a Cox-Reid adjustment for the other parameters, and a
# gamma(2, 0.1) prior. It depends on df and on counts alone, so the other parameters stay at their maximum likelihood.
# docs/developer/normal-and-t.md has the formulas.
#
# Cox and Reid (1987), Parameter orthogonality and approximate conditional inference. JRSS B 49.
# McCullagh and Tibshirani (1990), A simple method for the adjustment of profile likelihoods. JRSS B 52.
# Juarez and Steel (2010), Model-based clustering of non-Gaussian panel data based on skew-t distributions. JBES 28.

from libc.math cimport INFINITY, cbrt, log, log1p, sqrt


cdef enum:
    PRIOR_SCALE = 10
    # With fewer residual degrees of freedom over all outputs, heavy tails often show no excess kurtosis.
    MIN_NORMAL_RESIDUAL_COUNT = 80


cdef struct DfPenalty:
    double weight  # 1 / observations, or 0 for plain maximum likelihood
    double output_count
    double coefficient_factor, scatter_factor
    double pole  # the penalty is -inf at and below this df
    double mesokurtic_df  # approximately the estimate from distances with an excess kurtosis of 0
    bint allows_normal  # whether distances without excess kurtosis give df = inf


cdef struct PenaltyDerivatives:
    double first, second


cdef inline DfPenalty create_zero_penalty() noexcept nogil:
    return DfPenalty(0, 0, 0, 0, 0, INFINITY, True)


cdef inline double compute_large_sample_size(double output_count, double coefficient_count,
                                             double scatter_parameter_count) noexcept nogil:
    """Return the row count below which a fit adapts to each row, so that its distances misstate the tails."""
    return 4 * scatter_parameter_count / output_count + 8 * coefficient_count + 18


cdef inline DfPenalty create_df_penalty(double observation_count, double output_count, double coefficient_count,
                                        double scatter_parameter_count) noexcept nogil:
    """`coefficient_count` is for one output. The counts need not be integers."""
    observation_count = max(observation_count, 1)
    cdef double residual_count = max(observation_count - coefficient_count, 1)
    # A full scatter uses output_count - 1 of the residual degrees of freedom, and a diagonal one none.
    cdef double scatter_fraction = min(max(2 * scatter_parameter_count / output_count - 2, 0) / residual_count, 0.9)
    cdef double odds = coefficient_count / (residual_count * (1 - scatter_fraction))
    # Below this df the likelihood is unbounded.
    cdef double unbounded_df = output_count * coefficient_count / residual_count
    # Fitted to simulation. With several outputs a local maximum survives below that df, unless the scatter uses most
    # rows. As `odds` nears 1 the profile is flat and noisy there, and the estimate needs a margin.
    cdef double capped_odds = min(odds, 1)
    cdef double pole_ratio = (scatter_fraction * (1 + capped_odds)
                              + (1 - scatter_fraction) * (1 + capped_odds ** 3) / sqrt(output_count))
    cdef double large_size = compute_large_sample_size(output_count, coefficient_count, scatter_parameter_count)
    return DfPenalty(
        1 / observation_count,
        output_count,
        coefficient_count * (1 + odds) * output_count * (output_count + 2),
        max(scatter_parameter_count - 1, 0),
        unbounded_df * pole_ratio,
        cbrt(PRIOR_SCALE / 2.0 * observation_count * output_count * (output_count + 2)),
        residual_count * output_count >= MIN_NORMAL_RESIDUAL_COUNT and observation_count >= large_size,
    )


cdef inline double compute_penalty(const DfPenalty* penalty, double df) noexcept nogil:
    """Return the penalty for each observation. The prior has no mass at inf, which is valued as `mesokurtic_df`."""
    if penalty.weight == 0:
        return 0
    if df == INFINITY:
        df = max(penalty.mesokurtic_df, 2 * penalty.pole)
    if df <= penalty.pole:
        return -INFINITY
    # The integral of the slope in `compute_penalty_derivatives`, by partial fractions.
    cdef double outputs = penalty.output_count, pole = penalty.pole, margin = df - pole
    cdef double low = outputs + pole, high = low + 4
    cdef double coefficient_term = ((outputs + 4) / (4 * high * high) * log1p(high / margin)
                                    - outputs / (4 * low * low) * log1p(low / margin) - pole / (low * high * margin))
    return penalty.weight * (penalty.coefficient_factor * coefficient_term
                             + penalty.scatter_factor / 2 * log1p(2 / (df + outputs)) + log(df) - df / PRIOR_SCALE)


cdef inline PenaltyDerivatives compute_penalty_derivatives(const DfPenalty* penalty, double df) noexcept nogil:
    """Return the first two derivatives of `compute_penalty` in df, which must be finite and above the pole."""
    cdef double total = df + penalty.output_count, margin = df - penalty.pole
    cdef double coefficient_slope = penalty.coefficient_factor * df / (margin * margin * total * (total + 4))
    cdef double scatter_slope = -penalty.scatter_factor / (total * (total + 2))
    return PenaltyDerivatives(
        penalty.weight * (coefficient_slope + scatter_slope + 1 / df - 1.0 / PRIOR_SCALE),
        penalty.weight * (coefficient_slope * (1 / df - 2 / margin - 1 / total - 1 / (total + 4))
                          - scatter_slope * (1 / total + 1 / (total + 2)) - 1 / (df * df)),
    )
