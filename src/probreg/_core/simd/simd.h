/* Vector types of the widest size that the variant has, and the few operations that C lacks on them. */
#ifndef PROBREG_SIMD_H
#define PROBREG_SIMD_H

#include <stdint.h>
#include <string.h>

#include "variant.h"

/* LOW_n and HIGH_n list the lanes that interleave the first or the second halves of two n-lane vectors. */
#define LOW_2 0, 2
#define HIGH_2 1, 3
#define LOW_4 0, 4, 1, 5
#define HIGH_4 2, 6, 3, 7
#define LOW_8 0, 8, 1, 9, 2, 10, 3, 11
#define HIGH_8 4, 12, 5, 13, 6, 14, 7, 15
#define LOW_16 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define HIGH_16 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31

/* The same within each half of the vectors, which takes one AVX2 instruction where the above takes three. */
#define HALF_LOW_2 LOW_2
#define HALF_HIGH_2 HIGH_2
#define HALF_LOW_4 0, 4, 2, 6
#define HALF_HIGH_4 1, 5, 3, 7
#define HALF_LOW_8 0, 8, 1, 9, 4, 12, 5, 13
#define HALF_HIGH_8 2, 10, 3, 11, 6, 14, 7, 15
#define HALF_LOW_16 0, 16, 1, 17, 2, 18, 3, 19, 8, 24, 9, 25, 10, 26, 11, 27
#define HALF_HIGH_16 4, 20, 5, 21, 6, 22, 7, 23, 12, 28, 13, 29, 14, 30, 15, 31

/* The first or the second halves of two vectors, concatenated. */
#define FIRST_2 0, 2
#define SECOND_2 1, 3
#define FIRST_4 0, 1, 4, 5
#define SECOND_4 2, 3, 6, 7
#define FIRST_8 0, 1, 2, 3, 8, 9, 10, 11
#define SECOND_8 4, 5, 6, 7, 12, 13, 14, 15
#define FIRST_16 0, 1, 2, 3, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23
#define SECOND_16 8, 9, 10, 11, 12, 13, 14, 15, 24, 25, 26, 27, 28, 29, 30, 31

#if defined(__AVX512F__)
#define LANES_double 8
#define LANES_float 16
#elif defined(__AVX2__)
#define LANES_double 4
#define LANES_float 8
#else
#define LANES_double 2
#define LANES_float 4
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
#define VECTOR_REGISTERS 32
#else
#define VECTOR_REGISTERS 16
#endif

#define VECTOR_BYTES (8 * LANES_double)
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

typedef double vector_double __attribute__((vector_size(VECTOR_BYTES)));
typedef float vector_float __attribute__((vector_size(VECTOR_BYTES)));
typedef float half_vector_float __attribute__((vector_size(VECTOR_BYTES / 2)));
typedef int64_t mask_double __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t mask_float __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t bits_double __attribute__((vector_size(VECTOR_BYTES)));

#if defined(__clang__)
#define SHUFFLE(real, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(real, a, b, ...) __builtin_shuffle(a, b, (mask_##real){__VA_ARGS__})
#endif

#define PERMUTE(real, pattern, a, b) SHUFFLE(real, a, b, PASTE(pattern, LANES_##real))

/* SSE2 cannot compare 64-bit integers, and GCC 12 can crash on turning a mask back into such a comparison. */
#if defined(__x86_64__) && !defined(__SSE4_2__)
#define MASK_BARRIER(m) __asm__("" : "+x"(m))
#else
#define MASK_BARRIER(m)
#endif

#define DEFINE_OPERATIONS(real)                                                               \
    INLINE vector_##real load_##real(const void *from) {                                      \
        vector_##real v;                                                                      \
        memcpy(&v, from, sizeof v);                                                           \
        return v;                                                                             \
    }                                                                                         \
    INLINE void store_##real(real *to, vector_##real v) { memcpy(to, &v, sizeof v); }         \
    INLINE vector_##real splat_##real(real x) { return x - (vector_##real){0}; }              \
    INLINE vector_##real select_##real(mask_##real m, vector_##real yes, vector_##real no) {  \
        MASK_BARRIER(m);                                                                         \
        return (vector_##real)((m & (mask_##real)yes) | (~m & (mask_##real)no));              \
    }                                                                                         \
    INLINE vector_##real interleave_low_##real(vector_##real a, vector_##real b) {            \
        return SHUFFLE(real, a, b, PASTE(LOW, LANES_##real));                                 \
    }                                                                                         \
    INLINE vector_##real interleave_high_##real(vector_##real a, vector_##real b) {           \
        return SHUFFLE(real, a, b, PASTE(HIGH, LANES_##real));                                \
    }                                                                                         \
    INLINE real sum_lanes_##real(vector_##real v) {                                           \
        UNROLL for (int n = LANES_##real; n > 1; n /= 2)                                      \
            v = interleave_low_##real(v, v) + interleave_high_##real(v, v);                   \
        return v[0];                                                                          \
    }                                                                                         \
    /* Lane l of the result is the sum of the lanes of v[l]. Overwrites v. */                 \
    INLINE vector_##real sum_each_##real(vector_##real *v) {                                  \
        UNROLL for (int i = 0, n = LANES_##real / 2; i < n; i++)                              \
            v[i] = PERMUTE(real, FIRST, v[i], v[i + n]) + PERMUTE(real, SECOND, v[i], v[i + n]); \
        UNROLL for (int n = LANES_##real / 4; n > 0; n /= 2)                                  \
            UNROLL for (int i = 0; i < n; i++)                                                \
                v[i] = PERMUTE(real, HALF_LOW, v[i], v[i + n]) + PERMUTE(real, HALF_HIGH, v[i], v[i + n]); \
        return v[0];                                                                          \
    }

DEFINE_OPERATIONS(double)
DEFINE_OPERATIONS(float)

/* Large or rare code, kept out of the loops that call it. */
#define OUTLINE static __attribute__((noinline, unused))

INLINE int any_lane(mask_double m) {
#if defined(__AVX512F__) && !defined(__clang__)
    typedef long long lanes __attribute__((vector_size(VECTOR_BYTES)));
    return __builtin_ia32_cvtq2mask512((lanes)m) != 0;
#elif defined(__AVX2__) && !defined(__AVX512F__)
    return __builtin_ia32_movmskpd256((vector_double)m) != 0;
#else
    int64_t combined = 0;
    UNROLL for (int l = 0; l < LANES_double; l++) combined |= m[l];
    return combined != 0;
#endif
}

/* True in the first `count` lanes. */
INLINE mask_double first_lanes(ptrdiff_t count) {
    static const int64_t lanes[8] = {0, 1, 2, 3, 4, 5, 6, 7};
    return (mask_double)load_double(lanes) < (int64_t)count;
}

/* The lanes past `count` repeat the first. */
INLINE vector_double load_part(const double *from, ptrdiff_t count) {
    if (count >= LANES_double) return load_double(from);
    double lanes[LANES_double];
    for (int l = 0; l < LANES_double; l++) lanes[l] = from[l < count ? l : 0];
    return load_double(lanes);
}

INLINE void store_part(double *to, vector_double v, ptrdiff_t count) {
    if (count >= LANES_double) return store_double(to, v);
    double lanes[LANES_double];
    store_double(lanes, v);
    memcpy(to, lanes, count * sizeof(double));
}

/* In a *_body.h, which is included once with REAL as double and once as float. */
#define TYPED(name) PASTE(name, REAL)

#endif
