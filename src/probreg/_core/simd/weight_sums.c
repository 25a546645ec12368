#include "weight_sums.h"

#include "elementary_inline.h"

static WeightSums sum_block(const double *weights, ptrdiff_t count, double scale) {
    const vector_double one = splat_double(1);
    vector_double total = {0}, squares = {0}, positive_count = {0}, fractional_count = {0};
    for (ptrdiff_t i = 0; i < count; i += LANES_double) {
        vector_double weight = load_part(weights + i, count - i);
        if (count - i < LANES_double) weight = select_or(first_lanes(count - i), weight, 0);
        total += select_or(weight >= 0, weight, NAN), squares += (weight * scale) * (weight * scale);
        positive_count += select_or(weight > 0, one, 0);
        fractional_count += select_or(abs_vector(round_vector(weight) - weight) > 0, one, 0);
    }
    return (WeightSums){sum_lanes_double(total), sum_lanes_double(squares), sum_lanes_double(positive_count),
                        sum_lanes_double(fractional_count)};
}

const WeightSumKernels VARIANT(weight_sum_kernels) = {sum_block};
