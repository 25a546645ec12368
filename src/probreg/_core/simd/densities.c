#include "densities.h"

#include "distributions_inline.h"

#define EACH_VECTOR for (ptrdiff_t i = 0; i < count; i += LANES_double)
#define ARGUMENT(k) \
    (arguments[k].stride ? load_part(arguments[k].values + i, count - i) : splat_double(*arguments[k].values))
/* Whether a value that depends on argument k alone must be computed for this vector. */
#define HAS_CHANGED(k) (i == 0 || arguments[k].stride)
#define STORE(y, in_support, value) store_part(out + i, restrict_to_support(y, in_support, value), count - i)

INLINE vector_double restrict_to_support(vector_double y, mask_double in_support, vector_double value) {
    return select_double(y == y, select_or(in_support, value, -INFINITY), y);
}

INLINE mask_double is_count(vector_double y) { return (y >= 0) & (y < INFINITY) & (round_vector(y) == y); }

static void evaluate_normal(ptrdiff_t count, const Argument *arguments, double *out) {
    vector_double constant = {0};
    EACH_VECTOR {
        vector_double scale = ARGUMENT(2), z = (ARGUMENT(0) - ARGUMENT(1)) / scale;
        if (HAS_CHANGED(2)) constant = -log_vector(scale) - HALF_LOG_2PI;
        store_part(out + i, constant - 0.5 * z * z, count - i);
    }
}

static void evaluate_student_t(ptrdiff_t count, const Argument *arguments, double *out) {
    vector_double constant = {0}, log_scale = {0};
    EACH_VECTOR {
        vector_double df = ARGUMENT(1), residual = ARGUMENT(0) - ARGUMENT(2), scale = ARGUMENT(3), z = residual / scale;
        if (HAS_CHANGED(1)) constant = compute_t_constant(df, 1);
        if (HAS_CHANGED(3)) log_scale = log_vector(scale);
        vector_double log_kernel = compute_t_log_kernel(z * z, df, 1);
        mask_double has_overflow = ~(log_kernel < INFINITY) & (z == z);
        if (any_lane(has_overflow)) {
            vector_double log = log_any_vector(abs_vector(residual)) - log_scale - 0.5 * log_any_vector(df);
            log_kernel = select_double(has_overflow, select_or(df != INFINITY, (df + 1) * log, INFINITY), log_kernel);
        }
        store_part(out + i, constant - log_scale - log_kernel, count - i);
    }
}

static void evaluate_poisson(ptrdiff_t count, const Argument *arguments, double *out) {
    EACH_VECTOR {
        vector_double y = ARGUMENT(0), k = select_or(is_count(y), y, 0);
        STORE(y, is_count(y), compute_poisson_saturated(k) - half_deviance_vector(k, ARGUMENT(1)));
    }
}

static void evaluate_binomial(ptrdiff_t count, const Argument *arguments, double *out) {
    EACH_VECTOR {
        vector_double y = ARGUMENT(0), trials = ARGUMENT(1), p = ARGUMENT(2);
        mask_double in_support = is_count(y) & (y <= trials);
        vector_double successes = select_or(in_support, y, 0), failures = trials - successes;
        vector_double deviance = half_deviance_vector(successes, trials * p);
        deviance += half_deviance_vector(failures, trials * (1 - p));
        mask_double has_both = (successes > 0) & (failures > 0);
        if (any_lane(has_both)) deviance -= select_or(has_both, compute_binomial_saturated(successes, failures), 0);
        STORE(y, in_support, -deviance);
    }
}

static void evaluate_gamma(ptrdiff_t count, const Argument *arguments, double *out) {
    vector_double constant = {0};
    EACH_VECTOR {
        vector_double y = ARGUMENT(0), mean = ARGUMENT(1), dispersion = ARGUMENT(2), x = select_or(y > 0, y, 1);
        if (HAS_CHANGED(2)) constant = compute_gamma_dispersion_terms(dispersion, log_vector(dispersion)).value;
        vector_double value = constant - log_vector(x) - compute_gamma_deviance(x, create_mean(mean)).loss / dispersion;
        if (any_lane(y == 0)) {
            vector_double limit = select_double(dispersion == 1, -log_any_vector(mean), (dispersion - 1) * INFINITY);
            value = select_double(y == 0, limit, value);
        }
        STORE(y, (y >= 0) & (y < INFINITY), value);
    }
}

static void evaluate_inverse_gaussian(ptrdiff_t count, const Argument *arguments, double *out) {
    vector_double constant = {0};
    EACH_VECTOR {
        vector_double y = ARGUMENT(0), dispersion = ARGUMENT(2);
        if (HAS_CHANGED(2)) constant = compute_normal_dispersion_terms(log_vector(dispersion)).value;
        vector_double loss = compute_inverse_gaussian_deviance(y, create_mean(ARGUMENT(1))).loss;
        STORE(y, (y > 0) & (y < INFINITY), constant - 1.5 * log_vector(y) - loss / dispersion);
    }
}

static void evaluate_negative_binomial(ptrdiff_t count, const Argument *arguments, double *out) {
    TaylorTerms stirling = {{0}};
    EACH_VECTOR {
        vector_double y = ARGUMENT(0), k = select_or(is_count(y), y, 0), dispersion = ARGUMENT(2);
        if (HAS_CHANGED(2)) stirling = compute_stirling_terms(dispersion);
        Ratio ratio;
        vector_double loss = compute_negative_binomial_deviance(k, create_mean(ARGUMENT(1)), dispersion, &ratio).loss;
        mask_double in_support = is_count(y) & (ARGUMENT(1) != INFINITY);
        STORE(y, in_support,
              select_or(k > 0, compute_negative_binomial_saturated(k, dispersion, stirling).value, 0) - loss);
    }
}

static void evaluate_tweedie(ptrdiff_t count, const Argument *arguments, double *out) {
    TweedieTable table;
    vector_double log_dispersion = {0};
    reset_tweedie_table(&table, count ? *arguments[3].values : NAN);
    EACH_VECTOR {
        vector_double y = ARGUMENT(0), mean = ARGUMENT(1), dispersion = ARGUMENT(2), power = ARGUMENT(3);
        if (HAS_CHANGED(2)) log_dispersion = log_vector(dispersion);
        mask_double in_support = (y >= 0) & (y < INFINITY);
        vector_double x = select_or(in_support, y, 0);
        vector_double loss = compute_tweedie_deviance(x, create_mean(mean), log_vector(mean), power).loss;
        STORE(y, in_support,
              VARIANT(compute_tweedie_saturated)(x, log_dispersion, power, &table).value - loss / dispersion);
    }
}

const DensityKernels VARIANT(density_kernels) = {{
    [DISTRIBUTION_NORMAL] = evaluate_normal,
    [DISTRIBUTION_STUDENT_T] = evaluate_student_t,
    [DISTRIBUTION_POISSON] = evaluate_poisson,
    [DISTRIBUTION_BINOMIAL] = evaluate_binomial,
    [DISTRIBUTION_GAMMA] = evaluate_gamma,
    [DISTRIBUTION_INVERSE_GAUSSIAN] = evaluate_inverse_gaussian,
    [DISTRIBUTION_NEGATIVE_BINOMIAL] = evaluate_negative_binomial,
    [DISTRIBUTION_TWEEDIE] = evaluate_tweedie,
}};
