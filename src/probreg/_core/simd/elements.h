/* Loads of a caller's float elements as doubles, and stores of doubles as either type. */
#ifndef PROBREG_ELEMENTS_H
#define PROBREG_ELEMENTS_H

#include "pack.h"
#include "simd.h"

INLINE ptrdiff_t get_element_size(int element_type) { return element_type == ELEMENT_FLOAT64 ? 8 : 4; }

INLINE vector_double load_elements(const char *from, int element_type) {
    if (element_type == ELEMENT_FLOAT64) return load_double(from);
    half_vector_float narrow;
    memcpy(&narrow, from, sizeof narrow);
    /* GCC would convert each half by itself. */
#if defined(__AVX512F__) && !defined(__clang__)
    return __builtin_ia32_cvtps2pd512_mask(narrow, splat_double(0), -1, 4);
#elif defined(__AVX2__) && !defined(__clang__)
    return __builtin_ia32_cvtps2pd256(narrow);
#else
    return __builtin_convertvector(narrow, vector_double);
#endif
}

INLINE void put_double(double *to, vector_double v) { store_double(to, v); }

INLINE void put_float(float *to, vector_double v) {
    half_vector_float narrow = __builtin_convertvector(v, half_vector_float);
    memcpy(to, &narrow, sizeof narrow);
}

#endif
