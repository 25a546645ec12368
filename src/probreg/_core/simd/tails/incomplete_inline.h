/* The incomplete gamma and beta functions on one vector, in logs, so that no tail underflows.
 *
 * The method is a power series up to two standard deviations above the mean, a continued fraction beyond that, and
 * quadrature of the density for large shapes, where both converge slowly. Each lane stops at its own last term, so its
 * result does not depend on the other lanes.
 */
#ifndef PROBREG_INCOMPLETE_INLINE_H
#define PROBREG_INCOMPLETE_INLINE_H

#include "special_inline.h"
#include "tails.h"

#define TOLERANCE 1e-16
#define MAX_TERMS 2000
/* The recurrences track a numerator and a denominator, and divide only once in this many terms. */
#define TERMS_PER_DIVISION 8
/* Quadrature takes one lane at a time. It is faster above these shapes, for distinct lanes and for a single value. */
#define VECTOR_QUADRATURE_SHAPE 5000
#define SCALAR_QUADRATURE_SHAPE 300
/* The quadrature ends where the log-density has decreased by this much. */
#define LOG_DENSITY_RANGE 38

/* The fields of Tail and TailEvaluation. E (mean - X) [X <= x] is `moment_factor` times the prefactor. */
typedef struct {
    vector_double log;
    mask_double is_upper;
    vector_double log_prefactor, elasticity, moment_factor;
} TailVector;

INLINE mask_double splat_mask(int is_true) { return (mask_double){0} - (is_true != 0); }

INLINE vector_double min_vector(vector_double x, vector_double y) { return select_double(y < x, y, x); }

INLINE vector_double max_vector(vector_double x, vector_double y) { return select_double(y > x, y, x); }

INLINE vector_double negate_where(mask_double m, vector_double x) { return select_double(m, -x, x); }

/* A polynomial with an even number of coefficients, the highest first. */
INLINE vector_double sum_polynomial(const double *coefficients, int count, vector_double x) {
    vector_double square = x * x, odd = {0}, even = {0};
    UNROLL for (int k = 0; k < count; k += 2) {
        odd = odd * square + coefficients[k], even = even * square + coefficients[k + 1];
    }
    return even + x * odd;
}

/* Returns exp(log) and writes 1 - exp(log), each with full relative accuracy. */
INLINE vector_double exponentiate_tail(vector_double log, vector_double *complement) {
    vector_double k, p = compute_reduced_expm1(clamp_vector(log, -750, 1), &k);
    vector_double power = compute_power_of_two(clamp_vector(k, -80, 80));
    *complement = (1 - power) - power * p;
    return scale_by_power(1 + p, k);
}

INLINE vector_double compute_probability(TailVector tail, mask_double is_upper) {
    vector_double complement, probability = exponentiate_tail(tail.log, &complement);
    return select_double(tail.is_upper ^ is_upper, complement, probability);
}

INLINE vector_double compute_log_probability(TailVector tail, mask_double is_upper) {
    mask_double is_complement = tail.is_upper ^ is_upper;
    if (!any_lane(is_complement)) return tail.log;
    vector_double complement, probability = exponentiate_tail(select_or(is_complement, tail.log, -1), &complement);
    return select_double(is_complement, create_ratio(complement, -probability).log, tail.log);
}

/* ln Gamma(1 + a) for a <= SMALL_SHAPE, with its relative accuracy near 0. */
INLINE vector_double compute_small_log_factorial(vector_double a) {
    /* (-1)^k zeta(k) / k, for k from 23 down to 2. */
    static const double coefficients[22] = {
        -0.04347826605304026, 0.04545455629320467, -0.047619070330142226, 0.05000004769810169, -0.05263167937961666,
        0.055555767627403614, -0.058823978658684585, 0.06250095514121304, -0.06666870588242046, 0.07143294629536133,
        -0.0769325164113522, 0.083353840546109, -0.09095401714582904, 0.1000994575127818, -0.11133426586956469,
        0.12550966952474304, -0.1440498967688461, 0.1695571769974082, -0.20738555102867398, 0.27058080842778454,
        -0.40068563438653143, 0.8224670334241132,
    };
    return a * (a * sum_polynomial(coefficients, 22, a) - 0.5772156649015329);
}

/* ln(Gamma(a + 1/2) / (Gamma(a) sqrt(a))), which is faster and more accurate than log_gamma_ratio_vector. */
OUTLINE vector_double compute_log_half_ratio(vector_double a) {
    vector_double shift = {0};
    mask_double is_small = a < 14;
    if (any_lane(is_small)) {
        vector_double x = select_or(is_small, a, 1), numerator = splat_double(1), denominator = x + 0.5;
        UNROLL for (int k = 1; k < 14; k++) numerator *= x + (double)k, denominator *= x + (k + 0.5);
        numerator /= denominator;
        shift = select_or(is_small, 0.5 * log_vector(numerator * numerator * x * (x + 14)), 0);
        a = select_double(is_small, a + 14, a);
    }
    vector_double u = 1 / a, v = u * u;
    return shift - u * (1.0 / 8 - v * (1.0 / 192 - v * (1.0 / 640 - v * (17.0 / 14336 - v * (31.0 / 18432)))));
}

/* u - ln(1 + u) to a few digits. */
INLINE double estimate_log1p_remainder(double u) { return fabs(u) < 1e-4 ? u * u / 2 : u - log1p(u); }

/* The integral over h > 0 of exp(a log1pmx(a_rate h) + b log1pmx(b_rate h) + slope h). */
OUTLINE double integrate_density(double a, double a_rate, double b, double b_rate, double slope) {
    /* The lower half of the 32-point Gauss-Legendre rule on [0, 1]. */
    static const double nodes[16] = {
        0.0013680690752592183, 0.007194244227365833, 0.017618872206246784, 0.03254696203113015, 0.05183942211697394,
        0.07531619313371501, 0.1027581020160288, 0.13390894062985517, 0.1684778665348924, 0.20614212137961885,
        0.2465500455338853, 0.2893243619346823, 0.33406569885893617, 0.38035631887393145, 0.42776401920860174,
        0.4758461671561308,
    };
    static const double weights[16] = {
        0.003509305004735048, 0.008137197365452835, 0.01269603265463103, 0.017136931456510716, 0.02141794901111334,
        0.025499029631188087, 0.029342046739267772, 0.032911111388180925, 0.03617289705442425, 0.039096947893535156,
        0.041655962113473374, 0.043826046502201906, 0.045586939347881945, 0.04692219954040228, 0.04781936003963743,
        0.0482700442573639,
    };
    double unit = 1 / (fabs(slope) + sqrt(a) * fabs(a_rate) + sqrt(b) * fabs(b_rate));
    a_rate *= unit, b_rate *= unit, slope *= unit;
    double curvature = a * a_rate * a_rate + b * b_rate * b_rate;
    double length = 2 * LOG_DENSITY_RANGE / (sqrt(slope * slope + 2 * LOG_DENSITY_RANGE * curvature) - slope);
    double u = a_rate * length, v = b_rate * length;
    /* The exponent is concave, so one Newton step from the parabola's estimate passes LOG_DENSITY_RANGE. */
    if (u > 0.01 || v > 0.01) {
        double decrease = a * estimate_log1p_remainder(u) + b * estimate_log1p_remainder(v) - slope * length;
        if (decrease < LOG_DENSITY_RANGE)
            length += (LOG_DENSITY_RANGE - decrease) / (a * a_rate * u / (1 + u) + b * b_rate * v / (1 + v) - slope);
    }
    vector_double exponents[32 / LANES_double], total = {0};
    for (int i = 0; i < 32; i += LANES_double) {
        vector_double node = load_double(nodes + i % 16), h = length * (i < 16 ? node : 1 - node);
        vector_double exponent = slope * h - a * create_ratio(1 + a_rate * h, a_rate * h).log_remainder;
        if (b != 0) exponent -= b * create_ratio(1 + b_rate * h, b_rate * h).log_remainder;
        exponents[i / LANES_double] = exponent;
    }
    for (int i = 0; i < 32; i += LANES_double)
        total += load_double(weights + i % 16) * exp_vector(exponents[i / LANES_double]);
    return sum_lanes_double(total) * length * unit;
}

/* Replaces the lanes of `is_active` with integrate_density. A lane that equals the previous one takes its result. */
OUTLINE vector_double integrate_lanes(mask_double is_active, vector_double result, vector_double a,
                                      vector_double a_rate, vector_double b, vector_double b_rate,
                                      vector_double slope) {
    for (int l = 0; l < LANES_double; l++) {
        if (!is_active[l]) continue;
        int is_repeated = l > 0 && is_active[l - 1] && a[l] == a[l - 1] && a_rate[l] == a_rate[l - 1] &&
                          b[l] == b[l - 1] && b_rate[l] == b_rate[l - 1] && slope[l] == slope[l - 1];
        result[l] = is_repeated ? result[l - 1] : integrate_density(a[l], a_rate[l], b[l], b_rate[l], slope[l]);
    }
    return result;
}

/* 1 / a + intercept / (a (a + 1)) + intercept (intercept + slope) / (a (a + 1) (a + 2)) + ... */
INLINE vector_double sum_lower_series(mask_double is_active, vector_double a, vector_double intercept,
                                      vector_double slope, vector_double tolerance) {
    /* In units of a + 1, the products cannot overflow. */
    vector_double unit = 1 / (a + 1), term = select_or(is_active, 1 / a, 0), total = term;
    intercept *= unit, slope *= unit;
    for (double n = 0; any_lane(is_active) && n < MAX_TERMS; n += TERMS_PER_DIVISION) {
        vector_double numerator = intercept + n * slope, denominator = 1 + n * unit, sum = numerator;
        UNROLL for (int k = 1; k < TERMS_PER_DIVISION; k++) {
            vector_double factor = 1 + (n + k) * unit;
            numerator *= intercept + (n + k) * slope, denominator *= factor;
            sum = sum * factor + numerator;
        }
        vector_double inverse = 1 / denominator;
        total += term * (sum * inverse), term *= numerator * inverse;
        is_active &= term > tolerance * total;
        term = select_or(is_active, term, 0);
    }
    return total;
}

/* ln(1 + a sum of c_n / (a + n)), where c_n = c_(n-1) (slope n - intercept) / n and c_0 = 1. */
INLINE vector_double sum_small_shape_series(mask_double is_active, vector_double a, vector_double intercept,
                                            vector_double slope) {
    vector_double term = splat_double(1), total = {0};
    for (double n = 1; any_lane(is_active) && n < MAX_TERMS; n++) {
        term = select_or(is_active, term * (slope - intercept * (1 / n)), 0);
        total += term / (a + n);
        is_active &= abs_vector(term) > TOLERANCE * abs_vector(total);
    }
    return log1p_vector(a * total);
}

/* The last two convergents p / q of a continued fraction, which differ by determinant / (q previous_q). */
typedef struct {
    vector_double p, q, previous_p, previous_q, determinant, value;
    mask_double is_active;
} Fraction;

INLINE Fraction create_fraction(mask_double is_active, vector_double denominator) {
    vector_double one = splat_double(1);
    return (Fraction){.p = one, .q = denominator, .previous_q = one, .determinant = one, .is_active = is_active};
}

INLINE void extend_fraction(Fraction *f, vector_double numerator, vector_double denominator) {
    vector_double p = denominator * f->p + numerator * f->previous_p;
    vector_double q = denominator * f->q + numerator * f->previous_q;
    f->previous_p = f->p, f->previous_q = f->q, f->p = p, f->q = q, f->determinant *= numerator;
}

/* Updates the value, and returns whether any lane needs more terms. */
INLINE int normalize_fraction(Fraction *f, vector_double tolerance) {
    vector_double scale = 1 / f->q;
    f->p *= scale, f->previous_p *= scale, f->q = splat_double(1), f->previous_q *= scale;
    f->value = select_double(f->is_active, f->p, f->value);
    f->determinant = f->determinant * scale * scale;
    f->is_active &= abs_vector(f->determinant) > tolerance * abs_vector(f->p * f->previous_q);
    f->determinant = select_or(f->is_active, f->determinant, 0);
    return any_lane(f->is_active);
}

/* Legendre's continued fraction, in units of its first denominator. */
INLINE vector_double evaluate_gamma_fraction(mask_double is_active, vector_double a, vector_double x,
                                             vector_double tolerance) {
    vector_double unit = select_or(is_active, 1 / (x - a + 1), 0), square = unit * unit;
    Fraction fraction = create_fraction(is_active, splat_double(1));
    double n = 1;
    do {
        UNROLL for (int k = 0; k < TERMS_PER_DIVISION; k++, n++)
            extend_fraction(&fraction, (a - n) * square * n, 1 + 2 * n * unit);
    } while (normalize_fraction(&fraction, tolerance) && n < MAX_TERMS);
    return fraction.value * unit;
}

/* I_x(a, b) / prefactor by the continued fraction of DiDonato and Morris (1992). difference = a y - b x > 0. */
INLINE vector_double evaluate_beta_fraction(mask_double is_active, vector_double a, vector_double b, vector_double x,
                                            vector_double y, vector_double difference) {
    vector_double unit = select_or(is_active, 1 / (difference + 1), 0), previous = 1 / (a + 1);
    Fraction fraction = create_fraction(is_active, a * previous);
    double n = 1;
    do {
        for (int k = 0; k < TERMS_PER_DIVISION / 2; k++, n++) {
            vector_double current = 1 / (a + (2 * n + 1)), factor = n * ((b - n) * x) * unit;
            extend_fraction(&fraction, ((a + (n - 1)) * previous) * ((a + b + (n - 1)) * x * previous) * factor * unit,
                            n * unit + factor * previous + (a + n) * current * (1 + n * unit * (1 + y)));
            previous = current;
        }
    } while (normalize_fraction(&fraction, splat_double(TOLERANCE)) && n < MAX_TERMS);
    return fraction.value * unit;
}

/* The series is faster, so it is used until its complement would lose three digits. */
INLINE mask_double should_use_fraction(vector_double a, vector_double difference) {
    return (difference > 2) & ((a < SMALL_SHAPE) | ((difference - 2) * (difference - 2) > 4 * a));
}

/* A gamma tail divided by x f(x), in the lanes whose tolerance is below 1. */
INLINE vector_double compute_gamma_tail_ratio(vector_double a, vector_double x, vector_double tolerance,
                                              double quadrature_shape, mask_double *is_upper) {
    mask_double is_large = (a > quadrature_shape) & (x > 0.6 * a) & (x < 1.4 * a), is_active = tolerance < 1;
    *is_upper = (is_large & (x > a)) | (~is_large & should_use_fraction(a, x - a));
    mask_double is_fraction = is_active & ~is_large & *is_upper;
    vector_double ratio = sum_lower_series(is_active & ~is_large & ~*is_upper, a, x, splat_double(0), tolerance);
    if (any_lane(is_fraction))
        ratio = select_double(is_fraction, evaluate_gamma_fraction(is_fraction, a, x, tolerance), ratio);
    if (!any_lane(is_active & is_large)) return ratio;
    vector_double sign = negate_where(~*is_upper, splat_double(1)), zero = {0};
    return integrate_lanes(is_active & is_large, ratio, a - 1, sign, zero, zero, sign * (a - x - 1));
}

/* The log of x f(x) at x = a. */
INLINE vector_double compute_gamma_constant(vector_double a) {
    return 0.5 * log_vector(a) - HALF_LOG_2PI - stirling_error_vector(a);
}

/* For 0 < x < infinity. */
OUTLINE TailVector compute_gamma_tail(vector_double a, vector_double x, vector_double constant,
                                      double quadrature_shape) {
    TailVector tail = {.log_prefactor = constant - half_deviance_vector(a, x), .elasticity = a - x,
                       .moment_factor = splat_double(1)};
    mask_double is_small = (a < SMALL_SHAPE) & (x <= a + 2);
    vector_double tolerance = select_or(is_small, splat_double(1), TOLERANCE);
    vector_double ratio = compute_gamma_tail_ratio(a, x, tolerance, quadrature_shape, &tail.is_upper);
    tail.log = tail.log_prefactor + log_vector(select_or(~is_small, ratio, 1));
    if (!any_lane(is_small)) return tail;
    vector_double log = a * log_vector(x) - compute_small_log_factorial(a);
    tail.log = select_double(is_small, log + sum_small_shape_series(is_small, a, x, splat_double(0)), tail.log);
    tail.is_upper &= ~is_small;
    return tail;
}

/* The log of x (1 - x) f(x) at the mean. */
INLINE vector_double compute_beta_constant(vector_double a, vector_double b) {
    vector_double errors = stirling_error_vector(a + b) - stirling_error_vector(a) - stirling_error_vector(b);
    return 0.5 * log_vector(min_vector(a, b) * (max_vector(a, b) / (a + b))) - HALF_LOG_2PI + errors;
}

/* The decrease of that log from the mean to x = 1 - y. */
INLINE vector_double compute_beta_deviance(vector_double a, vector_double b, vector_double x, vector_double y) {
    vector_double difference = b * x - a * y;
    return compute_half_deviance(a, (a + b) * x, -difference) + compute_half_deviance(b, (a + b) * y, difference);
}

/* At x = 1 - y, given the log of x (1 - x) f(x). The elasticity is that of the odds x / y. */
OUTLINE TailVector compute_beta_tail(vector_double first_shape, vector_double second_shape, vector_double point,
                                     vector_double complement, vector_double log_prefactor, double quadrature_shape) {
    mask_double is_swapped = point > complement;
    vector_double a = select_double(is_swapped, second_shape, first_shape), x = min_vector(point, complement);
    vector_double b = select_double(is_swapped, first_shape, second_shape), y = max_vector(point, complement);
    vector_double difference = b * x - a * y, min_shape = min_vector(a, b);
    mask_double is_large = (min_shape > quadrature_shape) & (abs_vector(difference) < 0.3 * min_shape);
    mask_double is_fraction = ~is_large & should_use_fraction(a, difference);
    mask_double is_small = (a < SMALL_SHAPE) & ~is_fraction, is_upper = is_fraction | (is_large & (difference > 0));
    vector_double ratio =
        sum_lower_series(~(is_large | is_fraction | is_small), a, (a + b) * x, x, splat_double(TOLERANCE));
    if (any_lane(is_fraction))
        ratio = select_double(is_fraction, evaluate_beta_fraction(is_fraction, b, a, y, x, difference), ratio);
    if (any_lane(is_large)) {
        vector_double sign = negate_where(~is_upper, splat_double(1));
        ratio = integrate_lanes(is_large, ratio, a - 1, sign * y, b - 1, -sign * x, sign * (x - y - difference));
    }
    vector_double log = log_prefactor + log_vector(select_or(~is_small, ratio, 1));
    if (any_lane(is_small)) {
        vector_double leading = a * (log_vector(b) + log_vector(x)) + log_gamma_ratio_vector(b, a);
        leading -= compute_small_log_factorial(a);
        log = select_double(is_small, leading + sum_small_shape_series(is_small, a, b * x, x), log);
    }
    return (TailVector){select_or(x != 0, log, -INFINITY), is_upper ^ is_swapped, log_prefactor,
                        negate_where(~is_swapped, difference)};
}

#endif
