#include "compound_inline.h"
#include "continuous_inline.h"

INLINE vector_double evaluate_quantile(const Continuous *distribution, const Form *form, vector_double level,
                                       int is_upper_level) {
    mask_double is_upper = splat_mask(is_upper_level) ^ (level > 0.5);
    vector_double q = min_vector(level, 1 - level);
    vector_double x = distribution->compute_quantile(form, select_or(q > 0, q, 0.25), is_upper);
    x = select_double(q > 0, x, select_or(is_upper, splat_double(INFINITY), distribution->lower_bound));
    return select_double(form->scale == 0, form->loc, form->loc + form->scale * x);
}

INLINE vector_double evaluate_probability(const Continuous *distribution, const Form *form, vector_double x,
                                          mask_double is_upper, int is_log) {
    if (!is_log && distribution->compute_probability) return distribution->compute_probability(x, is_upper);
    TailVector tail = distribution->evaluate_tail(form, x);
    return is_log ? compute_log_probability(tail, is_upper) : compute_probability(tail, is_upper);
}

INLINE vector_double evaluate_outcome(const Continuous *distribution, const Form *form, int function, vector_double y) {
    if (distribution == &LOGIT_BETA && function == LOG_SCORE) return compute_logit_log_density(form, y);
    vector_double distance = y - form->loc, x = distance / form->scale;
    /* This excludes point masses. */
    mask_double is_regular = abs_vector(x) < INFINITY;
    if (function >= CRPS) {
        x = select_or(is_regular, x, 1);
        vector_double value = function == CRPS ? distribution->compute_crps(form, x)
                                               : distribution->compute_partial_moment(form, x, function == EXCESS);
        vector_double limit = function == CRPS ? abs_vector(distance)
                                               : compute_positive_part(function == EXCESS ? -distance : distance);
        return select_double(is_regular, form->scale * value, limit);
    }
    is_regular &= x > distribution->lower_bound;
    mask_double is_upper = splat_mask(function == SF || function == LOGSF || function == LOGFROM);
    vector_double regular_x = select_or(is_regular, x, 1);
    vector_double value = evaluate_probability(distribution, form, regular_x, is_upper, function > SF);
    if (!any_lane(~is_regular)) return value;
    mask_double is_at_mass = (distance == 0) & (form->scale == 0) & splat_mask(function < LOGBELOW);
    vector_double limit = select_or(((x > 0) | is_at_mass) ^ is_upper, splat_double(1), 0);
    return select_double(is_regular, value, function > SF ? log_any_vector(limit) : limit);
}

INLINE vector_double evaluate_vector(const Continuous *distribution, Form *form, int function,
                                     const vector_double *arguments) {
    distribution->set_parameters(form, arguments + 1);
    vector_double value = function == PPF || function == ISF
                              ? evaluate_quantile(distribution, form, arguments[0], function == ISF)
                              : evaluate_outcome(distribution, form, function, arguments[0]);
    vector_double sum = arguments[1] + arguments[2];
    mask_double is_valid = (arguments[0] == arguments[0]) & (sum == sum);
    return select_or(is_valid & (abs_vector(form->loc) < INFINITY) & (form->scale < INFINITY), value, NAN);
}

OUTLINE vector_double evaluate_normal_limit(int function, const vector_double *arguments) {
    Form form;
    vector_double normal_arguments[3] = {arguments[0], arguments[2], arguments[3]};
    return evaluate_vector(&NORMAL, &form, function, normal_arguments);
}

INLINE void evaluate_rows(const Continuous *distribution, int function, ptrdiff_t count, const Argument *arguments,
                          double *out) {
    Form form = {0};
    for (ptrdiff_t i = 0; i < count; i += LANES_double) {
        vector_double values[4], result = {0};
        UNROLL for (int k = 0; k < 4; k++) {
            const double *column = arguments[k].values;
            values[k] = arguments[k].stride ? load_part(column + i, count - i) : splat_double(*column);
        }
        mask_double is_normal = splat_mask(distribution == &STUDENT_T) & (values[1] >= NORMAL_DF);
        if (any_lane(~is_normal)) result = evaluate_vector(distribution, &form, function, values);
        if (any_lane(is_normal)) result = select_double(is_normal, evaluate_normal_limit(function, values), result);
        store_part(out + i, result, count - i);
    }
}

#define DEFINE_EVALUATION(name, distribution)                                                              \
    static void evaluate_##name(int function, ptrdiff_t count, const Argument *arguments, double *out) {   \
        evaluate_rows(&distribution, function, count, arguments, out);                                     \
    }

DEFINE_EVALUATION(normal, NORMAL)
DEFINE_EVALUATION(student_t, STUDENT_T)
DEFINE_EVALUATION(gamma, GAMMA)
DEFINE_EVALUATION(inverse_gaussian, INVERSE_GAUSSIAN)
DEFINE_EVALUATION(logit_beta, LOGIT_BETA)

/* The remaining functions repeat one value in every lane. */

/* GCC omits this after a call that takes vectors, and the SSE2 code that follows then runs five times slower. */
INLINE void clear_upper_registers(void) {
#if defined(__AVX__)
    __builtin_ia32_vzeroupper();
#endif
}

INLINE Tail extract_first_tail(TailVector tail) {
    Tail first = {tail.log[0], tail.is_upper[0] != 0, tail.log_prefactor[0]};
    clear_upper_registers();
    return first;
}

static Tail compute_one_gamma_tail(double shape, double x) {
    if (x == 0 || x == INFINITY) return (Tail){-INFINITY, x > 0, -INFINITY};
    vector_double a = splat_double(shape);
    vector_double constant = compute_gamma_constant(a);
    return extract_first_tail(compute_gamma_tail(a, splat_double(x), constant, SCALAR_QUADRATURE_SHAPE));
}

static Tail compute_one_beta_tail(double first_shape, double second_shape, double point, double complement) {
    vector_double a = splat_double(first_shape), b = splat_double(second_shape);
    vector_double x = splat_double(point), y = splat_double(complement);
    vector_double log_prefactor = compute_beta_constant(a, b) - compute_beta_deviance(a, b, x, y);
    return extract_first_tail(compute_beta_tail(a, b, x, y, log_prefactor, SCALAR_QUADRATURE_SHAPE));
}

static void compute_gamma_tail_ratios(const double *a, double x, const double *tolerances, double *ratios,
                                      int *is_upper) {
    for (int i = 0; i < GAMMA_SHAPE_COUNT; i += LANES_double) {
        mask_double mask;
        store_double(ratios + i, compute_gamma_tail_ratio(load_double(a + i), splat_double(x),
                                                          load_double(tolerances + i), VECTOR_QUADRATURE_SHAPE, &mask));
        UNROLL for (int l = 0; l < LANES_double; l++) is_upper[i + l] = mask[l] != 0;
    }
}

static double estimate_one_gamma_quantile(double shape, double q, int is_upper) {
    vector_double a = splat_double(shape);
    return estimate_gamma_quantile(a, compute_gamma_constant(a), splat_double(q), splat_mask(is_upper))[0];
}

typedef struct {
    TailFunction evaluate;
    void *context;
} Callback;

static TailVector evaluate_callback(const void *context, vector_double x) {
    const Callback *callback = context;
    double point = x[0];
    clear_upper_registers();
    TailEvaluation result = callback->evaluate(callback->context, point);
    return (TailVector){splat_double(result.tail.log), splat_mask(result.tail.is_upper),
                        splat_double(result.tail.log_prefactor), splat_double(result.elasticity)};
}

static double invert_one_tail(TailFunction evaluate, void *context, double q, int is_upper, double estimate) {
    Callback callback = {evaluate, context};
    return invert_tail(evaluate_callback, &callback, splat_double(q), splat_mask(is_upper), splat_double(estimate))[0];
}

const TailKernels VARIANT(tail_kernels) = {
    evaluate_normal, evaluate_student_t, evaluate_gamma, evaluate_inverse_gaussian, evaluate_logit_beta,
    compute_one_gamma_tail, compute_one_beta_tail, compute_gamma_tail_ratios, estimate_one_gamma_quantile,
    invert_one_tail, sum_central_compound_tail,
};
