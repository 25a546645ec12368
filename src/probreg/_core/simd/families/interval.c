/* Minus the log probability of an interval under a location-scale family, which censoring.pyx adds to a likelihood.
 * y holds the two bounds, the predictors are the location and the log scale, and the link gives the standard cdf. */
#include "family_inline.h"
#include "interval_inline.h"

/* The curvature of an interval narrower than this, in scales, cancels. Its probability is proportional to its width. */
#define MIN_WIDTH 1e-5

static const FamilyProperties properties = {.name = "interval", .canonical_link = LINK_NONE};

static mask_double is_in_domain(const Family *family, vector_double y, vector_double size) { return y == y; }

INLINE double evaluate_link(int link, const FamilyBlock *rows, const Derivatives *out) {
    vector_double total = {0};
    EACH_VECTOR(rows) {
        Lanes lanes = get_lanes(rows, i);
        vector_double lower = read_column(lanes, rows->y, 0, -INFINITY);
        vector_double upper = read_column(lanes, rows->y, 1, INFINITY);
        vector_double location = read_column(lanes, rows->predictor, 0, 0);
        vector_double precision = exp_vector(-read_column(lanes, rows->predictor, 1, 0));
        mask_double has_lower = lower > -INFINITY, has_upper = upper < INFINITY;
        vector_double width_ratio = (upper - lower) * precision * (1 / MIN_WIDTH);
        mask_double is_narrow = (width_ratio > 0) & (width_ratio < 1);
        vector_double padding = select_or(is_narrow, (1 - width_ratio) * (MIN_WIDTH / 2), 0);
        lower = select_or(has_lower, (lower - location) * precision - padding, 0);
        upper = select_or(has_upper, (upper - location) * precision + padding, 0);
        Interval p = compute_interval(link, lower, upper, has_lower, has_upper);
        if (any_lane(is_narrow)) p.log += log_vector(select_or(is_narrow, width_ratio, 1));
        write_column(lanes, out->loss, 0, -p.log);
        total -= apply_weight(lanes, p.log);
        vector_double slope = p.lower_slope + p.upper_slope, moment = p.lower_slope * lower + p.upper_slope * upper;
        write_column(lanes, out->score, 0, -slope * precision);
        write_column(lanes, out->score, 1, -moment);
        if (!out->information) continue;
        vector_double low = p.lower_curvature + p.cross_curvature, high = p.upper_curvature + p.cross_curvature;
        vector_double width = upper - lower;
        write_information(lanes, out, 0, 0, -(low + high) * precision * precision);
        write_information(lanes, out, 1, 0, -(low * lower + high * upper + slope) * precision);
        write_information(lanes, out, 1, 1,
                          p.cross_curvature * width * width - (low * lower * lower + high * upper * upper + moment));
    }
    return sum_lanes_double(total);
}

static double evaluate(const Family *family, const FamilyBlock *rows, const Derivatives *out) {
    if (family->link == LINK_LOGIT) return evaluate_link(LINK_LOGIT, rows, out);
    return family->link == LINK_PROBIT ? evaluate_link(LINK_PROBIT, rows, out) : evaluate_link(LINK_CLOGLOG, rows, out);
}

const FamilyKernel VARIANT(interval_kernel) = {&properties, is_in_domain, evaluate};
