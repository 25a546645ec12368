#include "row_weights.h"

#include "elementary_inline.h"
#include "multiply_inline.h"

#define REAL double
#include "row_weights_body.h"
#undef REAL
#define REAL float
#include "row_weights_body.h"

static double sum_values(ptrdiff_t rows, const double *values) {
    vector_double sum = {0};
    for (ptrdiff_t r = 0; r < rows; r += LANES_double) sum += load_double(values + r);
    return sum_lanes_double(sum);
}

static void add_student_sums(ptrdiff_t rows, const double *distances, const double *weights, double df,
                             double outputs, double scale, double *sums, double *out) {
    const double inverse_scale = 1 / (df == INFINITY ? scale : scale * df), largest = 1 + outputs / df;
    vector_double logs = {0}, first = {0}, second = {0};
    for (ptrdiff_t r = 0; r < rows; r += LANES_double) {
        vector_double weight = load_double(weights + r), a = load_double(distances + r) * inverse_scale;
        vector_double complement = splat_double(1);
        a = select_double(weight == 0, weight, a);
        if (df != INFINITY) {
            vector_double rounded = 1 + a;
            complement = 1 / rounded;
            logs += weight * (log_vector(rounded) + (a - (rounded - 1)) * complement);
            a *= complement;
        }
        first += weight * a;
        second += weight * a * a;
        if (out) store_double(out + r, weight * complement * largest);
    }
    sums[0] += sum_lanes_double(logs), sums[1] += sum_lanes_double(first), sums[2] += sum_lanes_double(second);
}

#define MAX_INFLUENCE 0.98

/* A factor f on the weight divides the distance by 1 - influence + influence f: a quadratic equation for f. */
static void compute_weight_factors(ptrdiff_t rows, const double *distances, const double *w,
                                   const double *self_influences, double df, double outputs, double *out) {
    for (ptrdiff_t r = 0; r < rows; r++) {
        const double influence = self_influences[r] < MAX_INFLUENCE ? self_influences[r] : MAX_INFLUENCE;
        const double complement = 1 - influence, constant = (df + outputs) * complement;
        const double square = w[r] * df * influence;
        const double linear = w[r] * (df * complement + distances[r]) - (df + outputs) * influence;
        const double root = sqrt(linear * linear + 4 * square * constant);
        out[r] = (linear >= 0 ? 2 * constant : root - linear) / (linear >= 0 ? root + linear : 2 * square);
    }
}

const RowWeightKernels VARIANT(row_weight_kernels) = {
    whiten_double, whiten_float, compute_squared_norms_double, compute_squared_norms_float, sum_values,
    add_student_sums, compute_weight_factors,
};
