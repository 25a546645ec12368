/* Types and loops for regular rows, on which a family's formulas have no special cases. See family_regular_body.h.
 *
 * Each loop is short, so that the processor overlaps the dependency chains of successive vectors.
 */
#ifndef PROBREG_FAMILY_REGULAR_INLINE_H
#define PROBREG_FAMILY_REGULAR_INLINE_H

#include "family_scalar_inline.h"
#include "regular_inline.h"

#define REGULAR_ROWS 256
/* A short formula for the loss applies while its terms are at most this many times as large as their sum. */
#define MAX_LOSS_CANCELLATION 256

#define REPEAT_4(...) __VA_ARGS__, __VA_ARGS__, __VA_ARGS__, __VA_ARGS__
static const double REGULAR_ONES[REGULAR_ROWS] __attribute__((aligned(VECTOR_BYTES), unused)) = {
    REPEAT_4(REPEAT_4(REPEAT_4(REPEAT_4(1)))),
};

typedef struct {
    ptrdiff_t count; /* a multiple of ROW_MULTIPLE */
    int is_expected;
    /* Trials, and the exposure of a family with a scale dispersion, are part of `y` and `weight`. Any other exposure is
     * `exposure`, or else that is NULL. */
    const double *y, *predictor, *weight, *exposure;
    double *score, *information;
    PrefetchPlan prefetch;
    /* Buffers. The last three are the terms of `sum_log_remainders`. */
    double *exponential, *factor, *ratio, *excess;
} RegularRows;

#define EACH_REGULAR_VECTOR(rows) for (ptrdiff_t i = 0; i < (rows)->count; i += LANES_double)

INLINE const double *get_regular_weights(const FamilyBlock *block) {
    return block->weight ? block->weight : REGULAR_ONES;
}

INLINE mask_double is_zero_or_regular(vector_double y) { return (y == 0) | is_regular_factor(y); }

/* Writes exp(factor predictor), or exp(factor |predictor|) if `is_absolute`. Prefetches the next block. */
INLINE void exponentiate_predictors(RegularRows *rows, double factor, int is_absolute, double *restrict out) {
    PrefetchPlan prefetch = rows->prefetch;
    for (ptrdiff_t first = 0; first < rows->count; first += ROW_MULTIPLE) {
        prefetch_next_lines(&prefetch);
        UNROLL for (int v = 0; v < ROW_MULTIPLE; v += LANES_double) {
            const ptrdiff_t i = first + v;
            const vector_double predictor = load_double(rows->predictor + i);
            const ptrdiff_t next = i + rows->count;
            if (v % 8 == 0) __builtin_prefetch(rows->y + next), __builtin_prefetch(rows->weight + next);
            store_double(out + i, exp_regular(factor * (is_absolute ? abs_vector(predictor) : predictor)));
        }
    }
    rows->prefetch = prefetch;
}

INLINE LossTerms add_loss_terms(vector_double first, vector_double second) {
    return (LossTerms){sum_lanes_double(first + second), sum_lanes_double(abs_vector(first) + abs_vector(second))};
}

INLINE vector_double load_regular_mean(const RegularRows *rows, ptrdiff_t i) {
    vector_double rate = load_double(rows->exponential + i);
    return rows->exposure ? rate * load_double(rows->exposure + i) : rate;
}

INLINE void write_derivatives(RegularRows *rows, ptrdiff_t i, vector_double score, vector_double information) {
    store_double(rows->score + i, score), store_double(rows->information + i, information);
}

INLINE void write_ratio(RegularRows *rows, ptrdiff_t i, vector_double factor, vector_double ratio,
                        vector_double excess) {
    store_double(rows->factor + i, factor), store_double(rows->ratio + i, ratio);
    store_double(rows->excess + i, excess);
}

/* Writes the terms of the weighted y ln(y / mean) - y + mean, and returns that value where y is 0 and has no terms. */
INLINE vector_double write_count_ratio(RegularRows *rows, ptrdiff_t i, vector_double y, vector_double mean) {
    vector_double weight = load_double(rows->weight + i), inverse = 1 / select_double(y != 0, y, mean);
    write_ratio(rows, i, weight * y, mean * inverse, (mean - y) * inverse);
    return select_or(y == 0, weight * mean, 0);
}

/* Returns the sum of factor (ratio - 1 - ln ratio), given each ratio - 1 as its excess. Overwrites the ratios. */
INLINE double sum_log_remainders(RegularRows *rows) {
    vector_double total = {0}, remainder_total = {0};
    EACH_REGULAR_VECTOR(rows) {
        vector_double k, f = split_exponent(load_double(rows->ratio + i), &k), excess = load_double(rows->excess + i);
        f = select_double(k == 0, excess, f);
        total += load_double(rows->factor + i) * ((excess - f) - k * M_LN2);
        store_double(rows->ratio + i, f);
    }
    EACH_REGULAR_VECTOR(rows)
        remainder_total += load_double(rows->factor + i) * compute_log_remainder(load_double(rows->ratio + i));
    return sum_lanes_double(total + remainder_total);
}

INLINE TaylorTerms add_weighted_terms(TaylorTerms total, vector_double weight, TaylorTerms terms) {
    return (TaylorTerms){total.value + weight * terms.value, total.slope + weight * terms.slope,
                         total.curvature + weight * terms.curvature};
}

INLINE void add_saturated_sums(TaylorTerms total, double *sums) {
    sums[SUM_SATURATED] += sum_lanes_double(total.value), sums[SUM_SLOPE] += sum_lanes_double(total.slope);
    sums[SUM_CURVATURE] += sum_lanes_double(total.curvature);
}

/* Smaller counts are grouped by value. */
#define GROUPED_COUNT_LIMIT 32

typedef struct {
    ptrdiff_t count; /* a multiple of the lanes */
    double y[REGULAR_ROWS + GROUPED_COUNT_LIMIT], weight[REGULAR_ROWS + GROUPED_COUNT_LIMIT];
} CountGroups;

/* Merges the rows that have the same small count, so that a function of it alone is evaluated once for each value. */
INLINE void group_counts(const RegularRows *rows, const double *counts, const double *weights, CountGroups *groups) {
    vector_double lane_weights[GROUPED_COUNT_LIMIT] = {0};
    ptrdiff_t count = 0;
    EACH_REGULAR_VECTOR(rows) {
        const vector_double y = load_double(counts + i);
        if (any_lane((y >= GROUPED_COUNT_LIMIT) | ((y + 0x1p52) - 0x1p52 != y))) {
            store_double(groups->y + count, y), store_double(groups->weight + count, load_double(weights + i));
            count += LANES_double;
        } else {
            UNROLL for (int l = 0; l < LANES_double; l++) lane_weights[(int)counts[i + l]][l] += weights[i + l];
        }
    }
    for (int first = 0; first < GROUPED_COUNT_LIMIT; first += LANES_double) {
        const vector_double weight = sum_each_double(lane_weights + first);
        for (int l = 0; l < LANES_double; l++) groups->y[count + l] = first + l;
        store_double(groups->weight + count, weight);
        count += any_lane(weight != 0) ? LANES_double : 0;
    }
    groups->count = count;
}

OUTLINE double sum_poisson_saturated(const RegularRows *rows, const double *counts, const double *weights) {
    CountGroups groups;
    vector_double total = {0};
    group_counts(rows, counts, weights, &groups);
    EACH_REGULAR_VECTOR(&groups)
        total += load_double(groups.weight + i) * compute_poisson_saturated(load_double(groups.y + i));
    return sum_lanes_double(total);
}

#endif
