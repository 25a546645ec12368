/* What every family's loop over a block shares. */
#ifndef PROBREG_FAMILY_INLINE_H
#define PROBREG_FAMILY_INLINE_H

#include "family.h"
#include "distributions_inline.h"
#include "pack.h"

/* What each family's file exports, as VARIANT(name_kernel). */
typedef struct {
    const FamilyProperties *properties;
    mask_double (*is_in_domain)(const Family *family, vector_double y, vector_double size);
    double (*evaluate)(const Family *family, const FamilyBlock *rows, const Derivatives *out);
    /* NULL unless one predictor gives the mean. */
    void (*add_summary)(const Family *family, const FamilyBlock *rows, int estimate, double *sums);
    /* The part of the saturated log-likelihood that depends on the dispersion, with two derivatives in its log.
     * NULL unless that part is the same for every y. */
    TaylorTerms (*compute_dispersion_terms)(vector_double dispersion, vector_double log_dispersion);
    /* From tail_body.h, or NULL. */
    double (*evaluate_intervals)(const Family *family, const FamilyBlock *rows, const Derivatives *out);
} FamilyKernel;

INLINE ptrdiff_t get_padded_count(const FamilyBlock *rows) { return (rows->count + ROW_MULTIPLE - 1) & -ROW_MULTIPLE; }

#define EACH_VECTOR(rows) for (ptrdiff_t i = 0; i < get_padded_count(rows); i += LANES_double)

/* One vector of rows. Padding and rows of weight 0 are read as a fill value, and written as zeros. */
typedef struct {
    ptrdiff_t first_row, stride;
    vector_double weight;
    mask_double is_active;
} Lanes;

INLINE Lanes get_lanes(const FamilyBlock *rows, ptrdiff_t i) {
    vector_double weight = rows->weight ? load_double(rows->weight + i) : splat_double(1);
    return (Lanes){i, rows->stride, weight, first_lanes(rows->count - i) & (weight != 0)};
}

/* Under precision weights a distributional family counts each row once, and divides its dispersion by the weight.
 * This sets the weights to 1, and returns the log of that divisor. */
INLINE vector_double extract_log_precision(const Family *family, Lanes *lanes) {
    if (!family->has_precision_weights) return splat_double(0);
    vector_double log_precision = log_vector(select_or(lanes->is_active, lanes->weight, 1));
    lanes->weight = splat_double(1);
    return log_precision;
}

INLINE vector_double read_column(Lanes lanes, const double *block, ptrdiff_t column, double fill_value) {
    return select_or(lanes.is_active, load_double(block + column * lanes.stride + lanes.first_row), fill_value);
}

/* Returns the exposure or the trials, and deactivates the rows without trials. */
INLINE vector_double read_size(const FamilyProperties *properties, const FamilyBlock *rows, Lanes *lanes) {
    vector_double size = rows->size ? read_column(*lanes, rows->size, 0, 1) : splat_double(1);
    if (properties->has_trials) lanes->is_active &= size != 0;
    return size;
}

INLINE vector_double apply_weight(Lanes lanes, vector_double x) {
    return select_or(lanes.is_active, lanes.weight * x, 0);
}

INLINE void write_column(Lanes lanes, double *block, ptrdiff_t column, vector_double x) {
    if (block) store_double(block + column * lanes.stride + lanes.first_row, apply_weight(lanes, x));
}

INLINE void write_information(Lanes lanes, const Derivatives *out, ptrdiff_t a, ptrdiff_t b, vector_double x) {
    if (!(out->options & INFORMATION_DIAGONAL))
        write_column(lanes, out->information, a * (a + 1) / 2 + b, x);
    else if (a == b)
        write_column(lanes, out->information, a, x);
}

/* The domains that several families have. `size` is the exposure or the trials. */
INLINE mask_double is_finite_response(const Family *family, vector_double y, vector_double size) {
    return (abs_vector(y) < INFINITY) & (size >= 0) & (size < INFINITY);
}

INLINE mask_double is_positive_response(const Family *family, vector_double y, vector_double size) {
    return is_finite_response(family, y, size) & (y > 0) & (size > 0);
}

INLINE mask_double is_nonnegative_response(const Family *family, vector_double y, vector_double size) {
    return is_finite_response(family, y, size) & ((y == 0) | ((y > 0) & (size > 0)));
}

#endif
