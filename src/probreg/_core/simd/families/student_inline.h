/* Student's t distribution as jets, for the families whose last predictor is ln df. */
#ifndef PROBREG_STUDENT_INLINE_H
#define PROBREG_STUDENT_INLINE_H

#include "density_inline.h"

#define DF_INDEX (JET_SIZE - 1)

typedef struct {
    vector_double df;
    TaylorTerms constant; /* the log-density at 0, with its derivatives in ln df */
    /* Fisher's information at the scale 1: in the location, the log scale, ln df, and the last two. */
    vector_double location_information, scale_information, df_information, cross_information;
} StudentTerms;

OUTLINE StudentTerms compute_student_terms(vector_double log_df) {
    vector_double df = exp_vector(log_df), u = 1 / df, v = 1 / (df + 1), w = 1 / (df + 3), fraction = df * v;
    TaylorTerms low = compute_stirling_in_log(2 * u), high = compute_stirling_in_log(2 * v);
    /* The constant is the difference of those Stirling errors, plus (df ln(1 + 1 / df) - 1) / 2. */
    vector_double excess = -0.5 * df * create_ratio(1 + u, u).log_remainder, slope = excess + 0.5 * v;
    TaylorTerms constant = {
        high.value - low.value + excess - HALF_LOG_2PI,
        fraction * high.slope - low.slope + slope,
        fraction * (fraction * high.curvature + v * high.slope) - low.curvature + slope - 0.5 * fraction * v,
    };
    vector_double df_information = 0.5 * (5 * df + 3) * v * v * w + get_trigamma_remainder(low) -
                                   fraction * fraction * get_trigamma_remainder(high);
    return (StudentTerms){df, constant, (df + 1) * w, 2 * df * w, df_information, -2 * fraction * w};
}

INLINE Jet compute_student_log_density(const StudentTerms *student, Jet z) {
    vector_double df = student->df, inverse = 1 / df, half = 0.5 * df;
    Jet square = apply_function((TaylorTerms){z.value * z.value, 2 * z.value, splat_double(2)}, z);
    Jet ratio = multiply_jets(square, create_univariate((TaylorTerms){inverse, -inverse, inverse}, DF_INDEX));
    Jet exponent = create_univariate((TaylorTerms){half + 0.5, half, half}, DF_INDEX);
    return subtract_jets(create_univariate(student->constant, DF_INDEX), multiply_jets(exponent, log1p_jet(ratio)));
}

#endif
