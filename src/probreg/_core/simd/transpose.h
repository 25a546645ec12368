/* transpose_double and transpose_float, for a square of vectors in registers. */
#ifndef PROBREG_TRANSPOSE_H
#define PROBREG_TRANSPOSE_H

#include "simd.h"

#define DEFINE_TRANSPOSE(real)                                                      \
    /* Transposes the two squares that the halves of LANES / 2 vectors form. */     \
    INLINE void transpose_halves_##real(vector_##real *v) {                         \
        UNROLL for (int width = LANES_##real / 2; width > 1; width /= 2) {          \
            vector_##real next[LANES_##real / 2];                                   \
            UNROLL for (int i = 0, n = LANES_##real / 4; i < n; i++) {              \
                next[2 * i] = PERMUTE(real, HALF_LOW, v[i], v[i + n]);              \
                next[2 * i + 1] = PERMUTE(real, HALF_HIGH, v[i], v[i + n]);         \
            }                                                                       \
            UNROLL for (int i = 0; i < LANES_##real / 2; i++) v[i] = next[i];       \
        }                                                                           \
    }                                                                               \
    INLINE void transpose_##real(vector_##real *v) {                                \
        UNROLL for (int i = 0, n = LANES_##real / 2; i < n; i++) {                  \
            const vector_##real first = PERMUTE(real, FIRST, v[i], v[i + n]);       \
            v[i + n] = PERMUTE(real, SECOND, v[i], v[i + n]), v[i] = first;         \
        }                                                                           \
        transpose_halves_##real(v);                                                 \
        transpose_halves_##real(v + LANES_##real / 2);                              \
    }

DEFINE_TRANSPOSE(double)
DEFINE_TRANSPOSE(float)

#endif
