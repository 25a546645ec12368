/* The loops over a row's entries are too short to gain from gathers. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("no-tree-vectorize")
#endif

#include "entries.h"

#include <math.h>

#include "simd.h"

/* Macros, because the baseline's calling convention has no vector of this size. */
typedef double vector_run __attribute__((vector_size(8 * RUN_LENGTH), aligned(8), may_alias));
typedef int32_t run_columns __attribute__((vector_size(4 * RUN_LENGTH), aligned(4), may_alias));
#define RUN_AT(address) (*(vector_run *)(address))

/* Counts the knots at or below each x. A NaN has the piece 0, and stays in the values. */
INLINE void find_pieces(ptrdiff_t rows, const double *x, const SplineBasis *basis, int64_t *pieces) {
    for (ptrdiff_t i = 0; i < rows; i += 2 * LANES_double) {
        const vector_double values[2] = {load_double(x + i), load_double(x + i + LANES_double)};
        mask_double counts[2] = {{0}, {0}};
        for (ptrdiff_t k = 0; k < basis->knot_count; k++) {
            counts[0] -= values[0] >= basis->knots[k];
            counts[1] -= values[1] >= basis->knots[k];
        }
        memcpy(pieces + i, counts, sizeof counts);
    }
}

INLINE void write_splines(ptrdiff_t rows, const double *x, const int64_t *pieces, const SplineBasis *basis,
                          const int32_t *start, ptrdiff_t outer_count, int32_t first, int32_t *restrict column,
                          double *restrict value) {
    const double *knots = basis->knots, *polynomials = basis->polynomials;
    const int64_t last = basis->knot_count - 1;
    const int32_t size = (int32_t)basis->knot_count + 2;
    for (ptrdiff_t i = 0; i < rows; i++) {
        const int64_t piece = pieces[i], interval = piece - (piece > 0) - (piece > last);
        const double t = (x[i] - knots[interval]) / (knots[interval + 1] - knots[interval]);
        const double *powers = polynomials + piece * RUN_LENGTH * RUN_LENGTH;
        const vector_run run =
            ((RUN_AT(powers + 12) * t + RUN_AT(powers + 8)) * t + RUN_AT(powers + 4)) * t + RUN_AT(powers);
        const run_columns columns = (run_columns){0, 1, 2, 3} + ((int32_t)interval + first);
        int32_t *row_columns = column + start[i];
        double *row_values = value + start[i];
        if (outer_count == 0) RUN_AT(row_values) = run, *(run_columns *)row_columns = columns;
        UNROLL for (ptrdiff_t e = outer_count - 1; e >= 0; e--) {
            RUN_AT(row_values + RUN_LENGTH * e) = run * row_values[e];
            *(run_columns *)(row_columns + RUN_LENGTH * e) = columns + row_columns[e] * size;
        }
    }
}

static void append_splines(ptrdiff_t rows, const double *x, int64_t *pieces, const SplineBasis *basis,
                           const int32_t *start, ptrdiff_t offset, ptrdiff_t outer_count, int32_t first,
                           int32_t *column, double *value) {
    find_pieces(rows, x, basis, pieces);
    column += offset, value += offset;
    if (outer_count == 0) write_splines(rows, x, pieces, basis, start, 0, first, column, value);
    else if (outer_count == RUN_LENGTH) write_splines(rows, x, pieces, basis, start, RUN_LENGTH, first, column, value);
    else write_splines(rows, x, pieces, basis, start, outer_count, first, column, value);
}

static void append_levels(ptrdiff_t rows, const double *codes, int32_t levels, int32_t base, int32_t first,
                          int32_t *restrict cursor, int32_t *restrict column, double *restrict value) {
    typedef int32_t vector_column __attribute__((vector_size(VECTOR_BYTES / 2)));
    for (ptrdiff_t i = 0; i < rows; i += LANES_double) {
        const vector_double raw_code = load_double(codes + i), zero = {0}, one = splat_double(1);
        const mask_double is_known = (raw_code >= 0) & (raw_code < (double)levels);
        const vector_double code = select_double(is_known, raw_code, zero);
        const vector_double index = code - select_double((code >= (double)base) & (code > 0), one, zero);
        const vector_column column_vector = __builtin_convertvector(index, vector_column) + first;
        const vector_double entry_value =
            select_double(is_known, select_double(code == (double)base, zero, one), zero + NAN);
        int32_t columns[LANES_double];
        double values[LANES_double];
        memcpy(columns, &column_vector, sizeof column_vector);
        store_double(values, entry_value);
        for (ptrdiff_t l = 0; l < LANES_double && i + l < rows; l++) {
            const int32_t entry = cursor[i + l]++;
            column[entry] = columns[l], value[entry] = values[l];
        }
    }
}

INLINE void gather_rows(const Entries *entries, ptrdiff_t run_count, const double *restrict coef,
                        double *restrict out) {
    const int32_t *start = entries->start, *column = entries->column;
    const double *value = entries->value;
    for (ptrdiff_t i = 0, e = 0; i < entries->rows; i++) {
        double total = 0;
        if (run_count) {
            vector_run totals = {0};
            for (ptrdiff_t r = 0; r < run_count; r++, e += RUN_LENGTH)
                totals += RUN_AT(value + e) * RUN_AT(coef + column[e]);
            total = (totals[0] + totals[2]) + (totals[1] + totals[3]);
        }
        for (ptrdiff_t end = start[i + 1]; e < end; e++) total += value[e] * coef[column[e]];
        out[i] += total;
    }
}

static void gather(const Entries *entries, const double *coef, double *out) {
    if (entries->run_count) gather_rows(entries, entries->run_count, coef, out);
    else gather_rows(entries, 0, coef, out);
}

/* Adds a multiple of the runs that begin at the entry `e`, and returns the entry after them. */
INLINE ptrdiff_t add_runs(const int32_t *column, const double *value, ptrdiff_t e, ptrdiff_t run_count,
                          double multiplier, double *restrict sums) {
    for (ptrdiff_t r = 0; r < run_count; r++, e += RUN_LENGTH)
        RUN_AT(sums + column[e]) += multiplier * RUN_AT(value + e);
    return e;
}

INLINE void scatter_powers(const Entries *entries, ptrdiff_t run_count, const double *factor, int squared,
                           double *restrict sums) {
    const int32_t *start = entries->start, *column = entries->column;
    const double *value = entries->value;
    for (ptrdiff_t i = 0; i < entries->rows; i++) {
        const double multiplier = factor[i];
        if (multiplier == 0) continue;
        const ptrdiff_t end = start[i + 1];
        for (ptrdiff_t e = add_runs(column, value, start[i], run_count, multiplier, sums); e < end; e++)
            sums[column[e]] += (squared ? multiplier * value[e] : multiplier) * value[e];
    }
}

static void scatter(const Entries *entries, const double *factor, int squared, double *sums) {
    if (squared) scatter_powers(entries, 0, factor, 1, sums);
    else if (entries->run_count) scatter_powers(entries, entries->run_count, factor, 0, sums);
    else scatter_powers(entries, 0, factor, 0, sums);
}

INLINE void add_mixed_rows(const Entries *entries, ptrdiff_t run_count, const double *factor,
                           const double *restrict dense, ptrdiff_t width, double *restrict sums) {
    const int32_t *start = entries->start, *column = entries->column;
    const double *value = entries->value;
    for (ptrdiff_t i = 0; i < entries->rows; i++, dense += width) {
        if (factor[i] == 0) continue;
        const ptrdiff_t end = start[i + 1];
        for (ptrdiff_t e = add_runs(column, value, start[i], run_count, factor[i] * *dense, sums); e < end; e++) {
            double *destination = sums + column[e] * width, multiplier = factor[i] * value[e];
            if (width == 1) *destination += multiplier * *dense;
            else
                for (ptrdiff_t j = 0; j < width; j += LANES_double)
                    store_double(destination + j, load_double(destination + j) + multiplier * load_double(dense + j));
        }
    }
}

static void add_mixed(const Entries *entries, const double *factor, const double *dense, ptrdiff_t width,
                      double *sums) {
    if (width == 1 && entries->run_count) add_mixed_rows(entries, entries->run_count, factor, dense, 1, sums);
    else if (width == 1) add_mixed_rows(entries, 0, factor, dense, 1, sums);
    else if (width == MIXED_WIDTH_MULTIPLE) add_mixed_rows(entries, 0, factor, dense, MIXED_WIDTH_MULTIPLE, sums);
    else add_mixed_rows(entries, 0, factor, dense, width, sums);
}

/* Adds the products of the left run at the entry `a` with the right row. `packed` stops at the diagonal. */
INLINE void add_run_pairs(const Entries *left, ptrdiff_t a, const Entries *right, ptrdiff_t row, int packed,
                          double factor, ptrdiff_t width, double *restrict sums) {
    static const double lower_triangle[RUN_LENGTH][RUN_LENGTH] = {{1}, {1, 1}, {1, 1, 1}, {1, 1, 1, 1}};
    const int32_t *column = right->column;
    const double *value = right->value;
    const ptrdiff_t left_column = left->column[a];
    double *destinations[RUN_LENGTH], multipliers[RUN_LENGTH];
    destinations[0] = sums + (packed ? left_column * (left_column + 1) / 2 : left_column * width);
    UNROLL for (int l = 0; l < RUN_LENGTH; l++) {
        if (l) destinations[l] = destinations[l - 1] + (packed ? left_column + l : width);
        multipliers[l] = factor * left->value[a + l];
    }
    ptrdiff_t b = right->start[row];
    for (const ptrdiff_t end = packed ? a : b + RUN_LENGTH * right->run_count; b < end; b += RUN_LENGTH) {
        const vector_run run = RUN_AT(value + b);
        const ptrdiff_t right_column = column[b];
        UNROLL for (int l = 0; l < RUN_LENGTH; l++) RUN_AT(destinations[l] + right_column) += multipliers[l] * run;
    }
    if (packed) {
        /* The lanes above the diagonal add 0 to the table's next row. */
        const vector_run run = RUN_AT(value + a);
        UNROLL for (int l = 0; l < RUN_LENGTH; l++)
            RUN_AT(destinations[l] + left_column) += multipliers[l] * (run * RUN_AT(lower_triangle[l]));
        return;
    }
    for (const ptrdiff_t end = right->start[row + 1]; b < end; b++)
        UNROLL for (int l = 0; l < RUN_LENGTH; l++) destinations[l][column[b]] += multipliers[l] * value[b];
}

INLINE void add_pair_rows(const Entries *left, const Entries *right, int packed, int has_runs, const double *factor,
                          ptrdiff_t width, double *restrict sums) {
    const ptrdiff_t left_runs = has_runs ? left->run_count : 0, right_runs = has_runs ? right->run_count : 0;
    const int32_t *column = right->column;
    const double *value = right->value;
    for (ptrdiff_t i = 0; i < left->rows; i++) {
        if (factor[i] == 0) continue;
        const ptrdiff_t first = right->start[i], last = right->start[i + 1] - 1;
        ptrdiff_t a = left->start[i];
        for (ptrdiff_t r = 0; r < left_runs; r++, a += RUN_LENGTH)
            add_run_pairs(left, a, right, i, packed, factor[i], width, sums);
        for (const ptrdiff_t end = left->start[i + 1]; a < end; a++) {
            const ptrdiff_t left_column = left->column[a];
            double *destination = sums + (packed ? left_column * (left_column + 1) / 2 : left_column * width);
            const double multiplier = factor[i] * left->value[a];
            ptrdiff_t b = add_runs(column, value, first, right_runs, multiplier, destination);
            for (; b <= (packed ? a : last); b++) destination[column[b]] += multiplier * value[b];
        }
    }
}

static void add_pairs(const Entries *left, const Entries *right, const double *factor, ptrdiff_t width, double *sums) {
    if (right && left->run_count + right->run_count) add_pair_rows(left, right, 0, 1, factor, width, sums);
    else if (right) add_pair_rows(left, right, 0, 0, factor, width, sums);
    else if (left->run_count) add_pair_rows(left, left, 1, 1, factor, width, sums);
    else add_pair_rows(left, left, 1, 0, factor, width, sums);
}

static void add_coded_rows(ptrdiff_t rows, const uint16_t *left, const uint16_t *right, const double *factor,
                           const double *basis, ptrdiff_t width, double *restrict sums) {
    for (ptrdiff_t i = 0; i < rows; i++) {
        double *destination = sums + left[i] * width, multiplier = factor[i];
        const double *row = basis + right[i] * width;
        for (ptrdiff_t j = 0; j < width; j += RUN_LENGTH) RUN_AT(destination + j) += multiplier * RUN_AT(row + j);
    }
}

const EntryKernels VARIANT(entry_kernels) = {
    append_splines, append_levels, gather, scatter, add_mixed, add_pairs, add_coded_rows,
};
