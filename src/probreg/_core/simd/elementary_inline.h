/* exp and log on one vector, within two units in the last place, with libm's special values. */
#ifndef PROBREG_ELEMENTARY_INLINE_H
#define PROBREG_ELEMENTARY_INLINE_H

#include <math.h>

#include "simd.h"

/* ln 2 in two parts; the first has few enough bits that its product with an exponent is exact. */
#define LN2_HIGH 0x1.62e42fefa0000p-1
#define LN2_LOW 0x1.cf79abc9e3b3ap-40
/* Adding this rounds to an integer and leaves that integer in the low bits. */
#define ROUNDING_SHIFT 0x1.8p52

#define HALF_LOG_2PI 0.91893853320467274178

/* x where the mask holds, and a constant elsewhere. */
INLINE vector_double select_or(mask_double m, vector_double x, double otherwise) {
    return select_double(m, x, splat_double(otherwise));
}

INLINE vector_double abs_vector(vector_double x) { return (vector_double)((bits_double)x & 0x7fffffffffffffff); }

/* The nearest integer to x >= 0. */
INLINE vector_double round_vector(vector_double x) { return select_double(x < 0x1p52, (x + 0x1p52) - 0x1p52, x); }

INLINE vector_double sqrt_vector(vector_double x) {
    UNROLL for (int l = 0; l < LANES_double; l++) x[l] = __builtin_sqrt(x[l]);
    return x;
}

INLINE vector_double clamp_vector(vector_double x, double low, double high) {
    x = select_double(x < low, splat_double(low), x);
    return select_double(x > high, splat_double(high), x);
}

/* 2^k for an integer k in the normal range. */
INLINE vector_double compute_power_of_two(vector_double k) {
    return (vector_double)((bits_double)(k + (ROUNDING_SHIFT + 1023)) << 52);
}

/* Writes x as k ln 2 + r and returns r. */
INLINE vector_double reduce_exponent(vector_double x, vector_double *k) {
    *k = (x * M_LOG2E + ROUNDING_SHIFT) - ROUNDING_SHIFT;
    return (x - *k * LN2_HIGH) - *k * LN2_LOW;
}

/* exp(r) - 1 - r for such an r. Estrin's scheme shortens the dependency chain, whose latency limits a loop. */
INLINE vector_double compute_reduced_exp_remainder(vector_double r) {
    vector_double r2 = r * r, r4 = r2 * r2;
    vector_double low = (1.0 / 2 + r * (1.0 / 6)) + r2 * (1.0 / 24 + r * (1.0 / 120));
    vector_double middle = (1.0 / 720 + r * (1.0 / 5040)) + r2 * (1.0 / 40320 + r * (1.0 / 362880));
    vector_double high = (1.0 / 3628800 + r * (1.0 / 39916800)) + r2 * (1.0 / 479001600 + r * (1.0 / 6227020800));
    return r2 * (low + r4 * (middle + r4 * high));
}

/* Writes x as k ln 2 + r and returns exp(r) - 1. */
INLINE vector_double compute_reduced_expm1(vector_double x, vector_double *k) {
    vector_double r = reduce_exponent(x, k);
    return r + compute_reduced_exp_remainder(r);
}

/* x 2^k, which overflows and underflows as the true value does. */
INLINE vector_double scale_by_power(vector_double x, vector_double k) {
#if defined(__AVX512F__) && !defined(__clang__)
    return __builtin_ia32_scalefpd512_mask(x, k, x, -1, 4);
#else
    vector_double half = (k * 0.5 + ROUNDING_SHIFT) - ROUNDING_SHIFT;
    return x * compute_power_of_two(half) * compute_power_of_two(k - half);
#endif
}

INLINE vector_double exp_vector(vector_double x) {
    vector_double k, p = compute_reduced_expm1(clamp_vector(x, -750, 710), &k);
    return scale_by_power(1 + p, k);
}

INLINE vector_double expm1_vector(vector_double x) {
    vector_double k, p = compute_reduced_expm1(clamp_vector(x, -50, 710), &k);
    vector_double power = compute_power_of_two(clamp_vector(k, -80, 80));
    return select_double(k > 60, scale_by_power(1 + p, k), power * p + (power - 1));
}

INLINE mask_double is_positive_normal(vector_double x) { return (x >= 0x1p-1022) & (x < INFINITY); }

/* Writes a positive normal x as 2^k (1 + f), with 1 + f in [sqrt(1/2), sqrt(2)), and returns f. */
INLINE vector_double split_exponent(vector_double x, vector_double *k) {
    const uint64_t root_half = 0x3fe6a09e667f3bcd, one = 0x3ff0000000000000;
    bits_double bits = (bits_double)x + (one - root_half);
    *k = (vector_double)((bits >> 52) | 0x4330000000000000) - (0x1p52 + 1023);
    return (vector_double)((bits & 0x000fffffffffffff) + root_half) - 1;
}

/* f - ln(1 + f) for such an f, from ln(1 + f) = 2 atanh(s). */
INLINE vector_double compute_log_remainder(vector_double f) {
    vector_double s = f / (2 + f), z = s * s, z2 = z * z;
    vector_double z4 = z2 * z2, high = 2.0 / 19 + z * (2.0 / 21);
    vector_double low = (2.0 / 3 + z * (2.0 / 5)) + z2 * (2.0 / 7 + z * (2.0 / 9));
    vector_double middle = (2.0 / 11 + z * (2.0 / 13)) + z2 * (2.0 / 15 + z * (2.0 / 17));
    return s * f - (s * z) * (low + z4 * (middle + z4 * high));
}

INLINE vector_double join_log(vector_double k, vector_double f, vector_double log_remainder) {
    return k * LN2_HIGH + (f - (log_remainder - k * LN2_LOW));
}

OUTLINE vector_double log_any_vector(vector_double x) {
    mask_double is_subnormal = x < 0x1p-1022;
    vector_double k, f = split_exponent(select_double(is_subnormal, x * 0x1p54, x), &k);
    vector_double value = join_log(select_double(is_subnormal, k - 54, k), f, compute_log_remainder(f));
    vector_double special_value =
        select_double(x == 0, splat_double(-INFINITY), select_double(x < 0, splat_double(NAN), x));
    return select_double((x > 0) & (x < INFINITY), value, special_value);
}

INLINE vector_double log_vector(vector_double x) {
    if (__builtin_expect(any_lane(~is_positive_normal(x)), 0)) return log_any_vector(x);
    vector_double k, f = split_exponent(x, &k);
    return join_log(k, f, compute_log_remainder(f));
}

INLINE vector_double log1p_vector(vector_double x) {
    vector_double rounded = 1 + x, rounding_error = (x - (rounded - 1)) / rounded;
    return log_vector(rounded) + select_double(rounding_error == rounding_error, rounding_error, splat_double(0));
}

/* Defines name_array from name_vector. */
#define DEFINE_ARRAY_FUNCTION(name)                                                     \
    static void name##_array(ptrdiff_t count, const double *x, double *out) {           \
        for (ptrdiff_t i = 0; i < count; i += LANES_double)                             \
            store_part(out + i, name##_vector(load_part(x + i, count - i)), count - i); \
    }

#endif
