/* The loop of a family that changes the probability of 0 in the count family `Family.base_kind`, which is the
 * Poisson or the negative binomial. The base's predictors come first, and the last is the logit of a probability of 0.
 *
 * A family's file includes this after it has defined:
 *   properties           its FamilyProperties
 *   is_zero_truncated    whether the base is truncated at 0, so that the loss of a positive y depends on its zeros
 *   modify_terms         the row's terms, from those of the base */

static mask_double is_in_domain(const Family *family, vector_double y, vector_double size) {
    return is_nonnegative_response(family, y, size) & (round_vector(y) == y);
}

/* Copies the base's predictors. Beyond these limits the loss is flat and its derivatives are not finite, so a smaller
 * log dispersion is clamped, and a larger one is invalid. */
#define MAX_LOG_DISPERSION 100
static const double *limit_dispersion(const FamilyBlock *rows, double *predictors) {
    EACH_VECTOR(rows) {
        vector_double log_dispersion = load_double(rows->predictor + rows->stride + i);
        log_dispersion = select_or(~(log_dispersion < -MAX_LOG_DISPERSION), log_dispersion, -MAX_LOG_DISPERSION);
        log_dispersion = select_or(log_dispersion < MAX_LOG_DISPERSION, log_dispersion, NAN);
        store_double(predictors + i, load_double(rows->predictor + i));
        store_double(predictors + rows->stride + i, log_dispersion);
    }
    return predictors;
}

/* Writes the base's unweighted loss, score and full information to consecutive columns. */
static void evaluate_base(const Family *family, FamilyBlock rows, const Derivatives *out, int options,
                          double *columns) {
    Family base = *family;
    base.kind = family->base_kind, base.predictors--, rows.weight = NULL;
    Derivatives terms = {columns, columns + rows.stride, NULL, options};
    if (out->information) terms.information = columns + (1 + base.predictors) * rows.stride;
    VARIANT(family_kernels).evaluate_family(&base, &rows, &terms);
}

static double evaluate(const Family *family, const FamilyBlock *rows, const Derivatives *out) {
    ptrdiff_t count = family->predictors - 1, stride = rows->stride;
    int is_expected = out->information && out->options & INFORMATION_EXPECTED;
    double at_y[MAX_BASE_COLUMNS * stride], zero_columns[MAX_BASE_COLUMNS * stride], zeros[stride];
    const double *at_zero = at_y;
    double base_predictors[MAX_BASE_PREDICTORS * stride];
    FamilyBlock base_rows = *rows;
    if (count > 1) base_rows.predictor = limit_dispersion(rows, base_predictors);
    evaluate_base(family, base_rows, out, out->options & INFORMATION_EXPECTED, at_y);
    if (is_expected || is_zero_truncated) {
        base_rows.y = memset(zeros, 0, sizeof zeros), at_zero = zero_columns;
        evaluate_base(family, base_rows, out, INFORMATION_OBSERVED, zero_columns);
    }
    vector_double total = {0};
    EACH_VECTOR(rows) {
        Lanes lanes = get_lanes(rows, i);
        vector_double size = read_size(&properties, rows, &lanes), y = read_column(lanes, rows->y, 0, 0);
        /* Without exposure the count is 0 with certainty, so it is no observation. */
        lanes.is_active &= (size != 0) | (y != 0);
        ModifierInput in = {is_expected, y == 0, read_column(lanes, rows->predictor, count, 0),
                            read_column(lanes, at_y, 0, 1), read_column(lanes, at_zero, 0, 1)};
        in.zero = compute_logit_trial(in.logit, compute_smaller_odds(in.logit));
        ModifiedTerms terms = modify_terms(in);
        vector_double loss = select_or(is_in_domain(family, y, size), terms.loss, NAN);
        write_column(lanes, out->loss, 0, loss);
        total += apply_weight(lanes, loss);
        write_column(lanes, out->score, count, terms.logit_score);
        write_information(lanes, out, count, count, terms.logit_information);
        vector_double zero_score[MAX_BASE_PREDICTORS];
        for (ptrdiff_t a = 0; a < count; a++) {
            zero_score[a] = read_column(lanes, at_zero, 1 + a, 0);
            vector_double score = terms.base_weight * read_column(lanes, at_y, 1 + a, 0);
            score += terms.zero_weight * zero_score[a];
            write_column(lanes, out->score, a, score);
            if (!out->information) continue;
            write_information(lanes, out, count, a, terms.cross_weight * zero_score[a]);
            for (ptrdiff_t b = 0; b <= a; b++) {
                ptrdiff_t column = 1 + count + a * (a + 1) / 2 + b;
                vector_double base = read_column(lanes, at_y, column, 0);
                vector_double information = terms.product_weight * zero_score[a] * zero_score[b];
                if (!is_expected) {
                    information += terms.base_weight * base;
                    information += terms.zero_weight * read_column(lanes, at_zero, column, 0);
                } else if (b == 0) {
                    information += terms.expected_weight * base;
                } else {
                    /* The base's expected information in a dispersion may be 1% low, and the sum must be positive. */
                    mask_double is_near_limit = read_column(lanes, rows->predictor, 1, 0) < MIN_SCORING_PREDICTOR;
                    information += 1.01 * terms.expected_weight * base + select_or(is_near_limit, abs_vector(score), 0);
                }
                write_information(lanes, out, a, b, information);
            }
        }
    }
    return sum_lanes_double(total);
}

INLINE Tail compute_tail(const TailInput *in) {
    int logit_index = in->family->predictors - 1, has_dispersion = logit_index > 1;
    Jet log = select_upper_side(compute_count_tail(in, in->bound, has_dispersion));
    if (is_zero_truncated) {
        Jet log_positive = select_upper_side(compute_count_tail(in, splat_double(0), has_dispersion));
        log = select_jet(in->bound < 1, (Jet){0}, subtract_jets(log, log_positive));
    }
    log = subtract_jets(log, create_univariate(compute_softplus(in->predictors[logit_index]), logit_index));
    Tail tail = {log, ~(mask_double){0}};
    return restrict_support(tail, in->bound < 0, (in->size == 0) & (in->bound >= 0));
}

#include "tail_body.h"
