/* The cumulative link model: P(y <= k) = F(threshold[k] - location), where y is the index of the class.
 * Threshold 0 is 0, and predictor k > 0 is the log of threshold k minus threshold k - 1. */
#include "family_inline.h"
#include "interval_inline.h"

static const FamilyProperties properties = {
    .name = "ordinal",
    .default_link = LINK_LOGIT,
    .canonical_link = LINK_NONE,
    .has_mass_at_zero = 1,
};

static mask_double is_in_domain(const Family *family, vector_double y, vector_double size) {
    return (y >= 0) & (y < (double)family->classes) & (round_vector(y) == y);
}

/* `cuts[k]` is threshold k minus the location. Predictor j shifts every cut from j on, at the rate `rates[j]`. */
OUTLINE void write_expected_information(const Family *family, Lanes lanes, const Derivatives *out,
                                        const vector_double *cuts, const vector_double *rates) {
    ptrdiff_t count = family->predictors;
    mask_double all_lanes = first_lanes(LANES_double), no_lanes = {0};
    vector_double higher_classes = {0};
    for (ptrdiff_t k = count; k >= 0; k--) {
        Interval p = compute_interval(family->link, cuts[k ? k - 1 : 0], cuts[k < count ? k : 0],
                                      k ? all_lanes : no_lanes, k < count ? all_lanes : no_lanes);
        vector_double mass = exp_vector(p.log), slope = select_or(mass > 0, p.lower_slope + p.upper_slope, 0);
        if (k < count) {
            vector_double upper_slope = select_or(mass > 0, p.upper_slope, 0);
            vector_double cross = (higher_classes + mass * upper_slope * slope) * rates[k];
            vector_double own = higher_classes + mass * upper_slope * upper_slope;
            write_information(lanes, out, k, k, own * rates[k] * rates[k]);
            for (ptrdiff_t j = 0; j < k; j++) write_information(lanes, out, k, j, cross * rates[j]);
        }
        higher_classes += mass * slope * slope;
    }
}

/* The outcome is one of the classes from `lowest` to `highest`. With `has_bounds` those are the classes above the first
 * column of y, up to the second. */
static double evaluate_classes(int has_bounds, const Family *family, const FamilyBlock *rows, const Derivatives *out) {
    ptrdiff_t count = family->predictors;
    int is_expected = out->information && out->options & INFORMATION_EXPECTED;
    vector_double total = {0}, cuts[count], rates[count];
    EACH_VECTOR(rows) {
        Lanes lanes = get_lanes(rows, i);
        vector_double lowest = read_column(lanes, rows->y, 0, 0), highest = lowest, lower = {0}, upper = {0};
        if (has_bounds) {
            lowest = clamp_vector(read_column(lanes, rows->y, 0, -1) + 1, 0, INFINITY);
            highest = clamp_vector(read_column(lanes, rows->y, 1, 0), -INFINITY, count);
        }
        for (ptrdiff_t k = 0; k < count; k++) {
            vector_double predictor = read_column(lanes, rows->predictor, k, 0);
            rates[k] = k ? exp_vector(predictor) : splat_double(-1);
            cuts[k] = k ? cuts[k - 1] + rates[k] : -predictor;
            upper = select_double(highest == (double)k, cuts[k], upper);
            lower = select_double(lowest == (double)(k + 1), cuts[k], lower);
        }
        Interval p = compute_interval(family->link, lower, upper, lowest > 0, highest < (double)count);
        vector_double loss = select_or(is_in_domain(family, lowest, lowest) & (lowest <= highest), -p.log, NAN);
        write_column(lanes, out->loss, 0, loss);
        total += apply_weight(lanes, loss);
        vector_double slope = p.lower_slope + p.upper_slope, upper_cross = p.upper_curvature + p.cross_curvature;
        vector_double curvature = upper_cross + (p.lower_curvature + p.cross_curvature);
        for (ptrdiff_t k = 0; k < count && (out->score || out->information); k++) {
            mask_double shifts_both = lowest > (double)k, shifts_upper = highest >= (double)k;
            vector_double score = select_double(shifts_both, slope, select_or(shifts_upper, p.upper_slope, 0));
            score *= rates[k];
            write_column(lanes, out->score, k, score);
            if (!out->information || is_expected) continue;
            vector_double own = select_double(shifts_both, curvature, select_or(shifts_upper, p.upper_curvature, 0));
            vector_double cross = select_double(shifts_both, curvature, select_or(shifts_upper, upper_cross, 0));
            write_information(lanes, out, k, k, -own * rates[k] * rates[k] - (k ? score : splat_double(0)));
            for (ptrdiff_t j = 0; j < k; j++) {
                vector_double mixed = has_bounds ? select_double(lowest > (double)j, cross, own) : cross;
                write_information(lanes, out, k, j, -mixed * rates[k] * rates[j]);
            }
        }
        if (is_expected) write_expected_information(family, lanes, out, cuts, rates);
    }
    return sum_lanes_double(total);
}

static double evaluate(const Family *family, const FamilyBlock *rows, const Derivatives *out) {
    return evaluate_classes(0, family, rows, out);
}

static double evaluate_intervals(const Family *family, const FamilyBlock *rows, const Derivatives *out) {
    return evaluate_classes(1, family, rows, out);
}

const FamilyKernel VARIANT(ordinal_kernel) = {
    &properties, is_in_domain, evaluate, .evaluate_intervals = evaluate_intervals,
};
