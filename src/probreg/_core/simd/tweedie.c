/* Tweedie's series. y is the sum of a Poisson number j of gamma terms of shape alpha = (2 - power) / (power - 1).
 * With the mean at y, y f(y) depends only on alpha and on the Poisson rate y^(2 - power) / ((2 - power) dispersion).
 */
#include "tweedie.h"

#include "distributions_inline.h"
#include "regular_inline.h"

#define NEGLIGIBLE 1e-17

/* ln(y f(y)), and the mean less the rate and the variance of j given y. */
typedef struct {
    vector_double log, excess, variance;
} Series;

static void extend_table(TweedieTable *table, double alpha) {
    static const double steps[8] = {1, 2, 3, 4, 5, 6, 7, 8};
    vector_double j = load_double(steps) + (double)table->filled, shape = splat_double(alpha);
    if (table->filled == 0) table->first = 0.5 * log(alpha) + alpha - HALF_LOG_2PI - stirling_error_vector(shape)[0];
    vector_double log = log_gamma_ratio_vector(j * alpha, shape) + alpha * log_vector(j);
    store_double(table->ratio + table->filled, exp_vector(-log) / (j + 1));
    table->filled += LANES_double;
}

/* From j = 1 by the ratios of the terms: a few multiplications each, for rates so small that nothing overflows. */
static Series sum_from_one(vector_double rate, vector_double log_rate, double alpha, TweedieTable *table) {
    vector_double log_step = (1 + alpha) * log_rate, step = exp_vector(log_step), term = splat_double(1);
    vector_double total = term, first = {0}, second = {0};
    for (int j = 0; j < TWEEDIE_TERMS && (!j || any_lane(term > NEGLIGIBLE * total)); j += 8) {
        while (table->filled < j + 8) extend_table(table, alpha);
        UNROLL for (int k = j; k < j + 8; k++) {
            double count = k + 1;
            term *= step * table->ratio[k];
            total += term, first += count * term, second += (count * count) * term;
        }
    }
    vector_double mean = first / total;
    return (Series){table->first + log_step + (log_vector(total) - (1 + alpha) * rate), mean + 1 - rate,
                    second / total - mean * mean};
}

OUTLINE vector_double compute_log_term(vector_double j, vector_double offset, vector_double rate,
                                       vector_double log_rate, vector_double alpha) {
    Mean mean = {rate, log_rate, splat_double(1)};
    vector_double deviance = correct_loss_underflow(compute_half_deviance(j, rate, offset), j, mean, splat_double(0));
    return -(1 + alpha) * deviance - stirling_error_vector(j) - stirling_error_vector(j * alpha);
}

/* Outward from the largest term, in logs. A wide peak is smooth, so a stride gives its sum to rounding error. */
static Series sum_from_peak(vector_double rate, vector_double log_rate, vector_double alpha) {
    vector_double stride = round_vector(0.65 * sqrt_vector(rate / (1 + alpha)) + 0.5) - 1;
    stride = select_or((stride > 1) & ((1 + alpha) * rate > 50), stride, 1);
    vector_double center = round_vector(rate);
    center = select_or(center > 1, center, 1);
    vector_double shift = center - rate, log_peak = compute_log_term(center, shift, rate, log_rate, alpha);
    vector_double total = splat_double(1), first = {0}, second = {0};
    for (double direction = -1; direction < 2; direction += 2) {
        vector_double distance = {0}, term;
        do {
            distance += direction * stride;
            mask_double inside = center + distance >= 1;
            vector_double offset = select_or(inside, distance, 0);
            vector_double log_term = compute_log_term(center + offset, shift + offset, rate, log_rate, alpha);
            term = select_or(inside, exp_vector(log_term - log_peak), 0);
            total += term, first += offset * term, second += offset * offset * term;
        } while (any_lane(term > NEGLIGIBLE * total));
    }
    vector_double mean = first / total;
    return (Series){log_peak + log_vector(total * stride * sqrt_vector(alpha)) - 2 * HALF_LOG_2PI, mean + shift,
                    second / total - mean * mean};
}

/* Returns true where `sum_from_one` applies. */
INLINE mask_double is_small_rate(vector_double rate, vector_double alpha) {
    return (alpha < 20) & (rate < 100) & ((1 + alpha) * rate < 600);
}

INLINE Series select_series(mask_double m, Series if_true, Series if_false) {
    return (Series){select_double(m, if_true.log, if_false.log), select_double(m, if_true.excess, if_false.excess),
                    select_double(m, if_true.variance, if_false.variance)};
}

TaylorTerms VARIANT(compute_tweedie_saturated)(vector_double y, vector_double log_dispersion, vector_double power,
                                 TweedieTable *table) {
    mask_double positive = y > 0;
    vector_double zero = {0};
    if (!any_lane(positive)) return (TaylorTerms){zero, zero, zero};
    vector_double q = 2 - power, alpha = q / (power - 1), log_y = log_vector(select_or(positive, y, 1));
    vector_double log_precision = q * log_y - log_dispersion, log_rate = log_precision - log_vector(q);
    vector_double rate = exp_vector(log_rate), mass = (1 + alpha) * rate;
    mask_double small = positive & (power == table->power) & is_small_rate(rate, alpha);
    mask_double huge = (q * rate > 1e7) & (rate > 4 * (1 + alpha)), middle = positive & ~small & ~huge;
    Series series = {zero, zero, zero};
    if (any_lane(small)) {
        double shape = (2 - table->power) / (table->power - 1);
        series = sum_from_one(select_or(small, rate, 0), select_or(small, log_rate, -2), shape, table);
    }
    if (any_lane(middle)) {
        Series peak_series = sum_from_peak(select_or(middle, rate, 1), select_or(middle, log_rate, 0),
                                           select_or(middle, alpha, 9));
        series = select_series(middle, peak_series, series);
    }
    /* The saddlepoint approximation with its first correction. */
    vector_double correction = power * (3 - power) / (24 * q * rate);
    vector_double value = select_double(huge, 0.5 * log_precision - HALF_LOG_2PI - correction, series.log) - log_y;
    vector_double slope = select_double(huge, -0.5 - correction, -(1 + alpha) * series.excess);
    vector_double curvature = select_double(huge, -correction, (1 + alpha) * (1 + alpha) * series.variance - mass);
    return (TaylorTerms){select_or(positive, value, 0), select_or(positive, slope, 0),
                         select_or(positive, curvature, 0)};
}

#define GROUP_VECTORS (TWEEDIE_ROW_MULTIPLE / LANES_double)
#define EACH_ROW_VECTOR for (ptrdiff_t i = 0; i < count; i += LANES_double)

/* The sums of `sum_from_one` for a few vectors at once, whose independent products hide each other's latency. */
INLINE void sum_group_from_one(const double *steps, double alpha, TweedieTable *table, double *totals,
                               double *first_moments, double *second_moments) {
    vector_double term[GROUP_VECTORS], total[GROUP_VECTORS], first[GROUP_VECTORS] = {0}, second[GROUP_VECTORS] = {0};
    UNROLL for (int v = 0; v < GROUP_VECTORS; v++) term[v] = total[v] = splat_double(1);
    for (int j = 0; j < TWEEDIE_TERMS; j += 4) {
        mask_double is_unfinished = {0};
        while (table->filled < j + 4) extend_table(table, alpha);
        UNROLL for (int k = j; k < j + 4; k++) {
            const double index = k + 1;
            UNROLL for (int v = 0; v < GROUP_VECTORS; v++) {
                term[v] *= load_double(steps + v * LANES_double) * table->ratio[k];
                total[v] += term[v], first[v] += index * term[v], second[v] += (index * index) * term[v];
            }
        }
        UNROLL for (int v = 0; v < GROUP_VECTORS; v++) is_unfinished |= term[v] > NEGLIGIBLE * total[v];
        if (!any_lane(is_unfinished)) break;
    }
    UNROLL for (int v = 0; v < GROUP_VECTORS; v++) {
        store_double(totals + v * LANES_double, total[v]), store_double(first_moments + v * LANES_double, first[v]);
        store_double(second_moments + v * LANES_double, second[v]);
    }
}

void VARIANT(sum_tweedie_saturated)(ptrdiff_t count, const double *y, const double *exposure, const double *weight,
                                    double dispersion, double power, double *sums) {
    /* The table depends on the power alone, and costs as much as the series of a hundred rows. */
    static _Thread_local TweedieTable thread_table;
    TweedieTable *table = &thread_table;
    const double q = 2 - power, alpha = q / (power - 1), log_dispersion = log(dispersion), log_q = log(q);
    double log_rate[TWEEDIE_MAX_ROWS], rate[TWEEDIE_MAX_ROWS], step[TWEEDIE_MAX_ROWS], series_weight[TWEEDIE_MAX_ROWS];
    double totals[TWEEDIE_MAX_ROWS], first_moments[TWEEDIE_MAX_ROWS], second_moments[TWEEDIE_MAX_ROWS];
    vector_double value = {0}, slope = {0}, curvature = {0};
    if (table->power != power) reset_tweedie_table(table, power);
    if (table->filled == 0) extend_table(table, alpha);
    EACH_ROW_VECTOR store_double(step + i, log_regular(load_double(y + i)));
    EACH_ROW_VECTOR {
        vector_double log_y = load_double(step + i), row_weight = load_double(weight + i);
        vector_double log_exposure = exposure ? log_regular(load_double(exposure + i)) : splat_double(0);
        vector_double logs = q * log_y + (log_exposure - log_dispersion - log_q);
        vector_double rates = exp_regular(clamp_vector(logs, -MAX_REGULAR_PREDICTOR, MAX_REGULAR_PREDICTOR));
        if (any_lane(~is_small_rate(rates, splat_double(alpha)) | ((1 + alpha) * logs < -MAX_REGULAR_PREDICTOR))) {
            TaylorTerms terms = VARIANT(compute_tweedie_saturated)(load_double(y + i), log_dispersion - log_exposure,
                                                                   splat_double(power), table);
            value += row_weight * (terms.value - log_exposure);
            slope += row_weight * terms.slope, curvature += row_weight * terms.curvature;
            row_weight = splat_double(0), logs = splat_double(-2);
        }
        value -= row_weight * (log_y + log_exposure);
        store_double(log_rate + i, logs), store_double(rate + i, rates), store_double(series_weight + i, row_weight);
    }
    write_exponentials(count, log_rate, 1 + alpha, step);
    for (ptrdiff_t i = 0; i < count; i += TWEEDIE_ROW_MULTIPLE)
        sum_group_from_one(step + i, alpha, table, totals + i, first_moments + i, second_moments + i);
    EACH_ROW_VECTOR {
        vector_double total = load_double(totals + i), inverse = 1 / total, rates = load_double(rate + i);
        vector_double mean = load_double(first_moments + i) * inverse, row_weight = load_double(series_weight + i);
        vector_double variance = load_double(second_moments + i) * inverse - mean * mean;
        value += row_weight * (table->first + (1 + alpha) * (load_double(log_rate + i) - rates) + log_regular(total));
        slope -= row_weight * (1 + alpha) * (mean + 1 - rates);
        curvature += row_weight * (1 + alpha) * ((1 + alpha) * variance - rates);
    }
    sums[0] = sum_lanes_double(value), sums[1] = sum_lanes_double(slope), sums[2] = sum_lanes_double(curvature);
}
