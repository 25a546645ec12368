/* The skew t family: two halves of a t distribution whose scales have the ratio skew^2.
 *
 * The predictors are the mode, the log of the mean of the two scales, ln skew and ln df.
 */
#define JET_SIZE 4
#include "student_inline.h"
#include "tail_inline.h"

#define is_in_domain is_finite_response
#define SKEW_INDEX 2

#define FIRST_SHAPE SKEW_INDEX
struct ShapeTerms {
    StudentTerms student;
    vector_double odds; /* of y above the mode */
};

INLINE void compute_shape_terms(const vector_double *predictors, int is_expected, ShapeTerms *shape) {
    shape->student = compute_student_terms(predictors[DF_INDEX]), shape->odds = exp_vector(2 * predictors[SKEW_INDEX]);
}

/* The distance of y from the mode, over the scale of its side. */
INLINE Jet standardize_by_side(vector_double y, const vector_double *predictors, vector_double odds) {
    Jet z = standardize_response(y, predictors);
    /* The mean scale over the scale of y's side is (1 + ratio) / 2. */
    vector_double ratio = select_double(z.value < 0, odds, 1 / odds);
    TaylorTerms factor = {0.5 + 0.5 * ratio, select_double(z.value < 0, ratio, -ratio), 2 * ratio};
    return multiply_jets(z, create_univariate(factor, SKEW_INDEX));
}

INLINE Jet compute_log_density(const Family *family, vector_double y, const vector_double *predictors,
                               const ShapeTerms *shape) {
    Jet z = standardize_by_side(y, predictors, shape->odds);
    return subtract_log_scale(compute_student_log_density(&shape->student, z), predictors);
}

INLINE void compute_expected_information(const Family *family, vector_double y, const vector_double *predictors,
                                         const ShapeTerms *shape, vector_double *information) {
    const StudentTerms *student = &shape->student;
    vector_double balance = 4 * shape->odds / ((1 + shape->odds) * (1 + shape->odds));
    information[TRIANGLE_INDEX(0, 0)] = student->location_information / balance;
    information[TRIANGLE_INDEX(1, 1)] = student->scale_information;
    vector_double peak_density = exp_vector(student->constant.value);
    information[TRIANGLE_INDEX(SKEW_INDEX, 0)] = 4 * peak_density * student->location_information;
    information[TRIANGLE_INDEX(SKEW_INDEX, SKEW_INDEX)] = 3 * student->location_information * balance;
    information[TRIANGLE_INDEX(DF_INDEX, 1)] = student->cross_information;
    information[TRIANGLE_INDEX(DF_INDEX, DF_INDEX)] = student->df_information;
    if (family->empirical) {
        /* Under a strong skew, nearly all information in the mode comes from the few rows on the short side. Newton's
         * steps need it to be assigned to those rows. The mean of this factor's square is 1. */
        vector_double root_odds = sqrt_vector(shape->odds);
        vector_double factor = select_double(y < predictors[0], root_odds, 1 / root_odds);
        information[TRIANGLE_INDEX(0, 0)] *= factor * factor, information[TRIANGLE_INDEX(SKEW_INDEX, 0)] *= factor;
    }
    scale_location_information(predictors, information);
}

INLINE Tail compute_tail(const TailInput *in) {
    Jet z = standardize_by_side(in->bound, in->predictors, exp_vector(2 * in->predictors[SKEW_INDEX]));
    Tail tail = compute_two_sided_tail(z, create_variable(in->predictors[DF_INDEX], DF_INDEX));
    Jet log_skew = create_variable(in->predictors[SKEW_INDEX], SKEW_INDEX);
    Jet log_other_side_odds = scale_jet(log_skew, select_or(tail.is_upper, splat_double(-2), 2));
    tail.log = subtract_jets(tail.log, softplus_jet(log_other_side_odds));
    return tail;
}

#include "density_body.h"
#include "tail_body.h"

static const FamilyProperties properties = {
    .name = "skew_t",
    .default_link = LINK_IDENTITY,
    .canonical_link = LINK_NONE,
};

const FamilyKernel VARIANT(skew_t_kernel) = {
    &properties, is_in_domain, evaluate, .evaluate_intervals = evaluate_intervals,
};
