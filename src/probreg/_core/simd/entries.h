/* Products with the sparse and categorical columns of a block of rows. Rows whose factor is 0 are skipped. */
#ifndef PROBREG_ENTRIES_H
#define PROBREG_ENTRIES_H

#include <stdint.h>

#include "variant.h"

/* A row of `add_mixed` has one element, or a multiple of this many. */
#define MIXED_WIDTH_MULTIPLE 8

/* The nonzero cubic B-splines at a point. */
#define RUN_LENGTH 4

/* Row i holds the entries from start[i] up to start[i + 1], in ascending order of column. Each row begins with
   `run_count` runs of RUN_LENGTH consecutive columns, which the kernels process as vectors. */
typedef struct {
    ptrdiff_t rows;
    const int32_t *start, *column;
    const double *value;
    ptrdiff_t run_count;
} Entries;

/* The B-splines of one variable. The arrays are those of `SplineMargin` in _data/term_blocks.py. */
typedef struct {
    ptrdiff_t knot_count;
    const double *knots, *polynomials;
} SplineBasis;

typedef struct {
    /* Writes each row's run of B-splines at x[i], from the entry start[i] + offset on. If `outer_count` is not 0, that
       many entries are there already, and each is replaced by its product with the run. `first` is added to the
       columns. x is padded, and `pieces` is scratch memory of its size. */
    void (*append_splines)(ptrdiff_t rows, const double *x, int64_t *pieces, const SplineBasis *basis,
                           const int32_t *start, ptrdiff_t offset, ptrdiff_t outer_count, int32_t first,
                           int32_t *column, double *value);
    /* Appends one entry to each row, at cursor[i]++. The base level has the value 0, and an unknown code NaN. */
    void (*append_levels)(ptrdiff_t rows, const double *codes, int32_t levels, int32_t base, int32_t first,
                          int32_t *cursor, int32_t *column, double *value);
    /* out[i] += row i . coef */
    void (*gather)(const Entries *entries, const double *coef, double *out);
    /* sums += sum over rows of factor[i] * row i, or of its squares */
    void (*scatter)(const Entries *entries, const double *factor, int squared, double *sums);
    /* sums[column][j] += sum over rows of factor[i] * value * dense[i][j] */
    void (*add_mixed)(const Entries *entries, const double *factor, const double *dense, ptrdiff_t width, double *sums);
    /* sums[a][b] += sum over rows of factor[i] * left_a * right_b. Without `right` it is the packed lower triangle. */
    void (*add_pairs)(const Entries *left, const Entries *right, const double *factor, ptrdiff_t width, double *sums);
    /* sums[left[i]] += factor[i] * basis[right[i]], for rows whose `width` is a multiple of RUN_LENGTH. */
    void (*add_coded_rows)(ptrdiff_t rows, const uint16_t *left, const uint16_t *right, const double *factor,
                           const double *basis, ptrdiff_t width, double *sums);
} EntryKernels;

DECLARE_VARIANTS(EntryKernels, entry_kernels)

#endif
