/* The Tweedie cdf away from its tails, for moderate claim counts.
 *
 * It is the sum, over the claim counts n and over k >= 0, of Poisson(rate) masses at n times Poisson(x) masses at
 * n shape + k. Both vanish above a known limit, so the loops need no test of convergence and no division.
 */
#ifndef PROBREG_COMPOUND_INLINE_H
#define PROBREG_COMPOUND_INLINE_H

#include "incomplete_inline.h"

/* The limit of `rate` and x. It is also the unit of the products' factors, which keeps them in range. */
#define MAX_COMPOUND_MEAN 64
#define MAX_CLAIM_SHAPE 20
#define CLAIM_COUNTS_PER_GROUP 16
#define GROUP_VECTORS (CLAIM_COUNTS_PER_GROUP / LANES_double)

/* The Poisson masses above this count sum to less than 1e-18. */
INLINE double compute_poisson_limit(double mean) { return mean + 9 * sqrt(mean) + 14; }

INLINE vector_double list_claim_counts(int first_index) {
    static const double offsets[8] = {1, 2, 3, 4, 5, 6, 7, 8};
    return (double)first_index + load_double(offsets);
}

INLINE vector_double compute_log_factorial(vector_double x) {
    return stirling_error_vector(x) + ((x + 0.5) * log_vector(x) - x + HALF_LOG_2PI);
}

static int sum_central_compound_tail(double rate, double shape, double x, CompoundTable *table, TailEvaluation *out) {
    if (!(rate < MAX_COMPOUND_MEAN && x < MAX_COMPOUND_MEAN && x > 1e-12 && shape < MAX_CLAIM_SHAPE)) return 0;
    if (table->shape != shape) table->shape = shape, table->filled_count = 0;
    double count_limit = compute_poisson_limit(rate), shape_limit = compute_poisson_limit(x);
    double log_base = log(rate) + shape * log(x), unit = 1.0 / MAX_COMPOUND_MEAN;
    vector_double tails = {0}, prefactors = {0}, elasticities = {0}, moments = {0};
    for (int first = 0; first < count_limit && (first + 1) * shape < shape_limit; first += CLAIM_COUNTS_PER_GROUP) {
        for (; table->filled_count < first + CLAIM_COUNTS_PER_GROUP; table->filled_count += LANES_double) {
            vector_double n = list_claim_counts(table->filled_count);
            store_double(table->log_factorials + table->filled_count,
                         compute_log_factorial(n) + compute_log_factorial(n * shape));
        }
        /* sums / products is 1 + x / (a + 1) + x^2 / ((a + 1) (a + 2)) + ..., for a = n shape. */
        vector_double factors[GROUP_VECTORS], sums[GROUP_VECTORS], products[GROUP_VECTORS], power = splat_double(1);
        UNROLL for (int v = 0; v < GROUP_VECTORS; v++)
            factors[v] = list_claim_counts(first + v * LANES_double) * (shape * unit), sums[v] = products[v] = power;
        for (int k = shape_limit - (first + 1) * shape; k >= 0; k--) {
            power *= x * unit;
            UNROLL for (int v = 0; v < GROUP_VECTORS; v++)
                factors[v] += unit, sums[v] = sums[v] * factors[v] + power, products[v] *= factors[v];
        }
        UNROLL for (int v = 0; v < GROUP_VECTORS; v++) {
            int index = first + v * LANES_double;
            vector_double n = list_claim_counts(index), a = n * shape;
            vector_double exponent = n * log_base - load_double(table->log_factorials + index) - (rate + x);
            vector_double leading = exp_vector(clamp_vector(exponent, -600, 0));
            vector_double term = leading * (sums[v] / products[v]);
            tails += term, moments += term * (n - rate);
            prefactors += leading * a, elasticities += leading * a * (a - x);
        }
    }
    double positive_cdf = sum_lanes_double(tails), prefactor = sum_lanes_double(prefactors);
    double elasticity = sum_lanes_double(elasticities) / prefactor, moment = sum_lanes_double(moments);
    double zero_mass = exp(-rate), positive_mass = rate < 1 ? -expm1(-rate) : 1 - zero_mass;
    double cdf = zero_mass + positive_cdf, sf = positive_mass - positive_cdf;
    /* These bound the relative errors from the omitted terms and from the subtraction by about 1e-12. */
    if (!(cdf > 1e-5 && prefactor > 1e-10 * positive_mass + 1e-200 && sf > 3e-4 * (3 + rate + x) * positive_mass))
        return 0;
    Tail tail = {log(sf < cdf ? sf : cdf), sf < cdf, log(prefactor)};
    *out = (TailEvaluation){tail, elasticity, prefactor - shape * (moment - rate * zero_mass)};
    return 1;
}

#endif
