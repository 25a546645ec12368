#include "checksums.h"

#include "elementary_inline.h"

static void add_column(ptrdiff_t rows, const double *values, const double *weights, double *sums) {
    vector_double totals[4] = {0};
    for (ptrdiff_t r = 0; r < rows; r += LANES_double) {
        const vector_double weight = load_double(weights + r);
        const vector_double value = select_double(weight > 0, load_double(values + r), splat_double(0));
        totals[0] += weight * value;
        totals[1] += weight * sqrt_vector(abs_vector(value));
        totals[2] += weight;
        totals[3] += weight * abs_vector(value);
    }
    UNROLL for (int k = 0; k < 4; k++) sums[k] += sum_lanes_double(totals[k]);
}

const ChecksumKernels VARIANT(checksum_kernels) = {add_column};
