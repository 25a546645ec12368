#include "shocks.h"

#include "elementary_inline.h"

#define LANES LANES_double

/* (1 + a)(1 + b) - 1 keeps the relative accuracy near the origin, on which the tails depend. */
static void multiply_transform(const double *const *sources, const double *weights, ptrdiff_t stride,
                               double *restrict transform) {
    const double *source[4] = {sources[0], sources[1], sources[2], sources[3]};
    vector_double weight[4];
    UNROLL for (int s = 0; s < 4; s++) weight[s] = splat_double(weights[s]);
    for (int n = 0; n < TRANSFORM_NODE_COUNT; n += LANES) {
        vector_double real = weight[0] * load_double(source[0] + n);
        vector_double imaginary = weight[0] * load_double(source[0] + stride + n);
        UNROLL for (int s = 1; s < 4; s++) {
            real += weight[s] * load_double(source[s] + n);
            imaginary += weight[s] * load_double(source[s] + stride + n);
        }
        const vector_double a = load_double(transform + n), b = load_double(transform + TRANSFORM_NODE_COUNT + n);
        store_double(transform + n, a + real + a * real - b * imaginary);
        store_double(transform + TRANSFORM_NODE_COUNT + n, b + imaginary + a * imaginary + b * real);
    }
}

/* For an angle from 0 to a few hundred, with an absolute error below 1e-13. */
INLINE void compute_sine_cosine(vector_double angle, vector_double *sine, vector_double *cosine) {
    const vector_double turns = round_vector(angle * M_1_PI), reduced = angle - turns * M_PI;
    const vector_double sign = 1 - 4 * abs_vector(turns * 0.5 - round_vector(turns * 0.5)), square = reduced * reduced;
    vector_double odd = splat_double(1), even = splat_double(1);
    UNROLL for (int k = 18; k > 0; k -= 2) {
        odd = 1 - odd * square * (1.0 / (k * (k + 1)));
        even = 1 - even * square * (1.0 / (k * (k - 1)));
    }
    *sine = sign * reduced * odd;
    *cosine = sign * even;
}

static void sum_inversion_terms(const double *transform, const double *radii, double cosine, double sine, double x,
                                double *sums) {
    vector_double tail = {0}, density = {0}, excess = {0};
    for (int n = 0; n < TRANSFORM_NODE_COUNT; n += LANES) {
        const vector_double radius = load_double(radii + n), product = clamp_vector(radius * x, 0, 200);
        const vector_double a = load_double(transform + n), b = load_double(transform + TRANSFORM_NODE_COUNT + n);
        const vector_double modulus = exp_vector(-sine * product);
        vector_double s, c;
        compute_sine_cosine(cosine * product, &s, &c);
        const vector_double real = modulus * (a * c + b * s), imaginary = modulus * (b * c - a * s);
        tail += imaginary;
        density += (real * cosine + imaginary * sine) * radius;
        excess += (real * cosine - imaginary * sine) / radius;
    }
    sums[0] = sum_lanes_double(tail);
    sums[1] = sum_lanes_double(density);
    sums[2] = sum_lanes_double(excess);
}

static void add_t_log_kernel(ptrdiff_t count, double value, const double *factors, const double *offsets, double df,
                             double jump_probability, double *out) {
    const double inverse_df = 1 / df, exponent = (df + 1) / 2;
    for (ptrdiff_t i = 0; i < count; i += LANES) {
        const vector_double x = value * load_part(factors + i, count - i) + load_part(offsets + i, count - i);
        const vector_double square = clamp_vector(x * x * inverse_df, 0, 1e300), log_base = log_vector(1 + square);
        vector_double term = -exponent * log_base;
        if (jump_probability > 0) {
            const vector_double log_ratio = log_base - log_vector(1 + square * (1.0 / (JUMP_FACTOR * JUMP_FACTOR)));
            const vector_double ratio = exp_vector(exponent * log_ratio) * (1.0 / JUMP_FACTOR);
            term += log_vector(1 + jump_probability * (ratio - 1));
        }
        store_part(out + i, load_part(out + i, count - i) + term, count - i);
    }
}

INLINE vector_double compute_component_term(vector_double x, const double *component, ptrdiff_t stride) {
    const vector_double distance = (x - component[stride]) * component[2 * stride];
    return component[0] - 0.5 * distance * distance;
}

static void add_mixture_log_density(ptrdiff_t count, double value, const double *factors, const double *offsets,
                                    ptrdiff_t component_count, const double *components, double *out) {
    for (ptrdiff_t i = 0; i < count; i += LANES) {
        const vector_double x = value + load_part(factors + i, count - i) * load_part(offsets + i, count - i);
        vector_double maximum = splat_double(-1e300), sum = {0};
        for (ptrdiff_t k = 0; k < component_count; k++) {
            const vector_double term = compute_component_term(x, components + k, component_count);
            maximum = select_double(term > maximum, term, maximum);
        }
        for (ptrdiff_t k = 0; k < component_count; k++)
            sum += exp_vector(
                clamp_vector(compute_component_term(x, components + k, component_count) - maximum, -100, 0));
        store_part(out + i, load_part(out + i, count - i) + maximum + log_vector(sum), count - i);
    }
}

const ShockKernels VARIANT(shock_kernels) = {multiply_transform, sum_inversion_terms, add_t_log_kernel,
                                             add_mixture_log_density};
