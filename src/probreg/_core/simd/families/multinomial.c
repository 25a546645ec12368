/* The multinomial family. y is the index of the class. */
#include "family_inline.h"

static const FamilyProperties properties = {
    .name = "multinomial",
    .default_link = LINK_LOGIT,
    .canonical_link = LINK_LOGIT,
    .has_mass_at_zero = 1,
    .is_categorical = 1,
};

static mask_double is_in_domain(const Family *family, vector_double y, vector_double size) {
    return (y >= 0) & (y < (double)family->classes) & (round_vector(y) == y);
}

static double evaluate(const Family *family, const FamilyBlock *rows, const Derivatives *out) {
    ptrdiff_t classes = family->classes, predictors = family->predictors;
    vector_double total = {0}, p[classes];
    PrefetchPlan prefetch = out->ahead ? *out->ahead : (PrefetchPlan){0};
    EACH_VECTOR(rows) {
        Lanes lanes = get_lanes(rows, i);
        vector_double y = read_column(lanes, rows->y, 0, 0), maximum = splat_double(-INFINITY);
        vector_double observed = splat_double(NAN), argmax = {0}, other_sum = {0};
        for (ptrdiff_t k = 0; k < classes; k++) {
            p[k] = k < predictors ? read_column(lanes, rows->predictor, k, 0) : splat_double(0);
            observed = select_double(y == (double)k, p[k], observed);
            argmax = select_or(~(p[k] > maximum), argmax, k);
            maximum = select_double(p[k] > maximum, p[k], maximum);
        }
        /* The most probable class is kept out of the sum, so that a probability near 1 keeps its complement. */
        for (ptrdiff_t k = 0; k < classes; k++) {
            prefetch_next_lines(&prefetch);
            p[k] = exp_vector(p[k] - maximum);
            other_sum += select_or(argmax != (double)k, p[k], 0);
        }
        vector_double loss = (maximum - observed) + create_ratio(1 + other_sum, other_sum).log;
        vector_double normalizer = 1 / (1 + other_sum);
        write_column(lanes, out->loss, 0, loss);
        total += apply_weight(lanes, loss);
        for (ptrdiff_t k = 0; k < predictors && (out->score || out->information); k++) {
            p[k] *= normalizer;
            vector_double complement = select_double(argmax == (double)k, other_sum * normalizer, 1 - p[k]);
            write_column(lanes, out->score, k, select_double(y == (double)k, complement, -p[k]));
            if (!out->information) continue;
            write_information(lanes, out, k, k, p[k] * complement);
            if (!(out->options & INFORMATION_DIAGONAL))
                for (ptrdiff_t j = 0; j < k; j++) write_information(lanes, out, k, j, -p[k] * p[j]);
        }
    }
    if (out->ahead) *out->ahead = prefetch;
    return sum_lanes_double(total);
}

const FamilyKernel VARIANT(multinomial_kernel) = {&properties, is_in_domain, evaluate};
