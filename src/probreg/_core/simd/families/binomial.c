/* The binomial family. y is a proportion, and `size` holds the trials. */
#define JET_SIZE 1
#include "family_regular_inline.h"
#include "tail_inline.h"

#define HAS_REGULAR_ROWS
#define HAS_REGULAR_SUMMARY

static const FamilyProperties properties = {
    .name = "binomial",
    .default_link = LINK_LOGIT,
    .canonical_link = LINK_LOGIT,
    .has_trials = 1,
    .has_mass_at_zero = 1,
    .has_infinite_boundary_information = 1,
};

INLINE mask_double is_in_domain(const Family *family, vector_double y, vector_double trials) {
    return is_finite_response(family, y, trials) & (y >= 0) & (y <= 1);
}

INLINE mask_double is_proper_fraction(vector_double y) { return (y > 0) & (y < 1); }

INLINE Deviance compute_deviance(DevianceInput in, RowFit *fit) {
    Trial trial = in.link == LINK_LOGIT ? compute_logit_trial(in.predictor, fit->exponential)
                                        : compute_trial(in.link, in.predictor);
    vector_double y = fit->y;
    Outcome success = trial.success, failure = trial.failure, actual = select_outcome(y == 1, success, failure);
    vector_double loss = -actual.log, score = select_double(y == 1, actual.rate, -actual.rate);
    vector_double observed = actual.curvature;
    mask_double is_fraction = is_proper_fraction(y);
    if (any_lane(is_fraction)) {
        vector_double one = splat_double(1);
        vector_double sum = compute_poisson_deviance(y, (Mean){success.probability, success.log, one}).loss +
                            compute_poisson_deviance(1 - y, (Mean){failure.probability, failure.log, one}).loss;
        loss = select_double(is_fraction, sum, loss);
        score = select_double(is_fraction, y * success.rate - (1 - y) * failure.rate, score);
        observed = select_double(is_fraction, y * success.curvature + (1 - y) * failure.curvature, observed);
    }
    vector_double expected = select_or(success.rate != 0, success.rate * failure.rate, 0);
    return scale_deviance((Deviance){loss, score, observed, expected}, fit->size);
}

typedef struct {
    vector_double success, failure;
} OutcomePair;

/* A quotient y leaves integer counts an ulp off, and fractional counts take far longer, so those are rounded. */
INLINE OutcomePair count_outcomes(vector_double y, vector_double trials) {
    vector_double successes = y * trials, rounded = round_vector(successes);
    mask_double is_integer = (abs_vector(successes - rounded) < 0x1p-51 * successes) & (rounded <= trials);
    return (OutcomePair){select_double(is_integer, rounded, successes),
                         select_double(is_integer, trials - rounded, (1 - y) * trials)};
}

/* A proportion of a single trial stands for that fraction of the row's weight in successes. */
INLINE vector_double compute_saturated_base(const RowFit *fit) {
    mask_double is_fraction = is_proper_fraction(fit->y), is_single = is_fraction & (fit->size == 1);
    vector_double p = select_or(is_fraction, fit->y, 0), value = {0};
    if (any_lane(is_fraction & ~is_single)) {
        OutcomePair counts = count_outcomes(p, fit->size);
        value = compute_binomial_saturated(counts.success, counts.failure);
    }
    if (any_lane(is_single)) value = select_double(is_single, p * log_vector(p) + (1 - p) * log1p_vector(-p), value);
    return select_or(is_fraction, value, 0);
}

/* Counts the proportions that are no integer number of successes in as many trials as their weight. */
INLINE void add_fractional_rows(const RowFit *fit, vector_double *totals) {
    mask_double is_fraction = is_proper_fraction(fit->y);
    if (!any_lane(is_fraction)) return;
    vector_double successes = fit->y * fit->lanes.weight;
    is_fraction &= abs_vector(successes - round_vector(successes)) > 1e-6 * successes;
    ADD_TO_SUM(SUM_FRACTIONAL_ROWS, select_or(is_fraction, splat_double(1), 0));
}

INLINE void add_loglik_terms(SummaryInput in, RowFit *fit, vector_double *totals) {
    if (in.is_average)
        fit->size *= in.outcome_count;
    else if (!in.has_size)
        add_fractional_rows(fit, totals);
    ADD_TO_SUM(SUM_SATURATED, compute_saturated_base(fit));
}

/* The bound is a number of successes. */
INLINE Tail compute_tail(const TailInput *in) {
    Trial trial = compute_trial(in->family->link, in->predictors[0]);
    vector_double successes = compute_next_count(in->bound), failures = in->size + 1 - successes;
    Jet log_a = create_constant(log_vector(successes)), log_b = create_constant(log_vector(failures));
    TaylorTerms w = {trial.success.log - trial.failure.log - log_a.value + log_b.value,
                     trial.success.rate + trial.failure.rate, trial.failure.curvature - trial.success.curvature};
    Tail tail = compute_logit_beta_tail(create_univariate(w, 0), log_a, log_b);
    tail.is_upper = ~tail.is_upper;
    return restrict_support(tail, in->bound < 0, failures <= 0);
}

INLINE mask_double is_regular_response(const Family *family, vector_double y) {
    return is_zero_or_regular(y) & (y <= 1);
}

INLINE int has_fractions(const RegularRows *rows) {
    mask_double is_fraction = {0};
    EACH_REGULAR_VECTOR(rows) is_fraction |= is_proper_fraction(load_double(rows->y + i));
    return any_lane(is_fraction);
}

INLINE OutcomePair load_probabilities(const RegularRows *rows, ptrdiff_t i) {
    vector_double odds = load_double(rows->exponential + i), likely = 1 / (1 + odds), rare = odds * likely;
    mask_double is_likely = load_double(rows->predictor + i) > 0;
    return (OutcomePair){select_double(is_likely, likely, rare), select_double(is_likely, rare, likely)};
}

/* A row's cross-entropy is ln(1 + odds), less its weighted margin in `factor` for the rarer outcome. */
INLINE double sum_cross_entropy(RegularRows *rows) {
    vector_double total = {0}, product = splat_double(1);
    EACH_REGULAR_VECTOR(rows) total -= load_double(rows->factor + i), product *= 1 + load_double(rows->exponential + i);
    /* Without weights, the logarithms sum to that of a product, unless the odds are too small to survive in it. */
    const double loss = sum_lanes_double(total + log_regular(product));
    if (rows->weight == REGULAR_ONES && MAX_LOSS_CANCELLATION * loss > rows->count) return loss;
    EACH_REGULAR_VECTOR(rows) {
        /* The odds are at most 1, so 1 + odds is 1 + f or twice that, with f in the range of the logarithm's series. */
        const vector_double odds = load_double(rows->exponential + i);
        const mask_double is_halved = odds > M_SQRT2 - 1;
        const vector_double f = select_double(is_halved, 0.5 * odds - 0.5, odds);
        const vector_double log = f + select_or(is_halved, splat_double(M_LN2), 0) - compute_log_remainder(f);
        total += load_double(rows->weight + i) * log;
    }
    return sum_lanes_double(total);
}

INLINE LossTerms differentiate_regular(const Family *family, RegularRows *rows) {
    exponentiate_predictors(rows, -1, 1, rows->exponential);
    EACH_REGULAR_VECTOR(rows) {
        vector_double predictor = load_double(rows->predictor + i), weight = load_double(rows->weight + i);
        vector_double y = load_double(rows->y + i);
        OutcomePair p = load_probabilities(rows, i);
        write_derivatives(rows, i, weight * (y * p.failure - (1 - y) * p.success), weight * (p.success * p.failure));
        store_double(rows->factor + i, weight * predictor * select_double(predictor > 0, y - 1, y));
    }
    /* The cross-entropy is the loss of binary responses, and exceeds that of fractions by their entropy. */
    const double cross_entropy = has_fractions(rows) ? sum_cross_entropy(rows) : 0;
    return (LossTerms){cross_entropy, cross_entropy};
}

INLINE double sum_regular_loss(const Family *family, RegularRows *rows) {
    if (!has_fractions(rows)) return sum_cross_entropy(rows);
    double loss = 0;
    UNROLL for (int is_success = 0; is_success < 2; is_success++) {
        vector_double total = {0};
        EACH_REGULAR_VECTOR(rows) {
            OutcomePair p = load_probabilities(rows, i);
            vector_double y = load_double(rows->y + i);
            total += write_count_ratio(rows, i, is_success ? y : 1 - y, is_success ? p.success : p.failure);
        }
        loss += sum_lanes_double(total) + sum_log_remainders(rows);
    }
    return loss;
}

/* A fraction of a single trial has another saturated likelihood. */
INLINE int has_regular_summary(const Family *family, const FamilyBlock *rows, int estimate) {
    mask_double is_single = {0};
    EACH_REGULAR_VECTOR(rows) {
        const vector_double trials = rows->size ? load_double(rows->size + i) : splat_double(1);
        is_single |= is_proper_fraction(load_double(rows->y + i)) & (trials == 1);
    }
    return !any_lane(is_single);
}

/* The saturated likelihood of a response of 0 or 1 is 1. Otherwise it is as in `compute_binomial_saturated`. */
INLINE void add_regular_loglik_terms(const Family *family, const FamilyBlock *block, RegularRows *rows, double loss,
                                     double *sums) {
    double successes[REGULAR_ROWS], failures[REGULAR_ROWS];
    const double *weights = get_regular_weights(block);
    if (!block->size || !has_fractions(rows)) return;
    EACH_REGULAR_VECTOR(rows) {
        OutcomePair counts = count_outcomes(load_double(rows->y + i), load_double(block->size + i));
        store_double(successes + i, counts.success), store_double(failures + i, counts.failure);
    }
    sums[SUM_SATURATED] += sum_poisson_saturated(rows, successes, weights) +
                           sum_poisson_saturated(rows, failures, weights) -
                           sum_poisson_saturated(rows, block->size, weights);
}

#include "family_scalar_body.h"
#include "tail_body.h"

const FamilyKernel VARIANT(binomial_kernel) = {
    &properties, is_in_domain, evaluate, add_summary, .evaluate_intervals = evaluate_intervals,
};
