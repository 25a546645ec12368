/* Each .c file here is compiled once per instruction set and exports one table of function pointers. */
#ifndef PROBREG_VARIANT_H
#define PROBREG_VARIANT_H

#include <stddef.h>

enum { VARIANT_BASELINE, VARIANT_AVX2, VARIANT_AVX512 };

#define PASTE_(a, b) a##_##b
#define PASTE(a, b) PASTE_(a, b)

/* The name of a table in the variant that is being compiled. */
#define VARIANT(table) PASTE(table, VARIANT_NAME)

/* Declares every variant of a table, and table_for(variant), which picks one. */
#if defined(__x86_64__)
#define DECLARE_VARIANTS(type, table)                                  \
    extern const type table##_baseline, table##_avx2, table##_avx512;  \
    static inline const type *table##_for(int variant) {               \
        if (variant == VARIANT_AVX512) return &table##_avx512;         \
        return variant == VARIANT_AVX2 ? &table##_avx2 : &table##_baseline; \
    }

static inline int detect_best_variant(void) {
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return VARIANT_BASELINE;
    int wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
               __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
    return wide ? VARIANT_AVX512 : VARIANT_AVX2;
}
#else
#define DECLARE_VARIANTS(type, table)   \
    extern const type table##_baseline; \
    static inline const type *table##_for(int variant) { return &table##_baseline; }

static inline int detect_best_variant(void) { return VARIANT_BASELINE; }
#endif

#endif
