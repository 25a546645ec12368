#include "row_gram.h"

#include "simd.h"

#define LANES LANES_float
#define GROUP 4

static void subtract_outer(ptrdiff_t size, float *lower, ptrdiff_t stride, float scale, ptrdiff_t count,
                           const float *vectors, const float *factors) {
    for (ptrdiff_t i = 0; i < size; i++)
        for (ptrdiff_t first = 0; first < count; first += GROUP) {
            const float *group_vectors[GROUP], last_scale = first + GROUP < count ? 1 : scale;
            float *row = lower + i * stride, multipliers[GROUP];
            UNROLL for (int c = 0; c < GROUP; c++) {
                group_vectors[c] = vectors + (first + c < count ? first + c : first) * stride;
                multipliers[c] = first + c < count ? factors[first + c] * group_vectors[c][i] : 0;
            }
            for (ptrdiff_t j = 0; j <= i; j += LANES) {
                vector_float values = load_float(row + j);
                UNROLL for (int c = 0; c < GROUP; c++) values -= multipliers[c] * load_float(group_vectors[c] + j);
                store_float(row + j, values * last_scale);
            }
        }
}

/* The rows from `first_row` on, which share the vector that holds their diagonal elements. */
INLINE void multiply_squared_rows(ptrdiff_t first_row, const float *lower, ptrdiff_t stride, const float *x,
                                  float *out, int rows) {
    static const int32_t lanes[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const ptrdiff_t diagonal_column = first_row - first_row % LANES;
    vector_float sum[GROUP] = {0};
    for (ptrdiff_t j = 0; j <= diagonal_column; j += LANES) {
        vector_float mirrored = load_float(out + j), factor = load_float(x + j);
        UNROLL for (int i = 0; i < rows; i++) {
            vector_float values = load_float(lower + (first_row + i) * stride + j);
            if (j == diagonal_column) {
                const mask_float below = (mask_float)load_float(lanes) < (int32_t)(first_row + i - diagonal_column);
                values = select_float(below, values, splat_float(0));
            }
            values *= values;
            sum[i] += values * factor, mirrored += values * x[first_row + i];
        }
        store_float(out + j, mirrored);
    }
    UNROLL for (int i = 0; i < rows; i++) {
        const float diagonal = lower[(first_row + i) * (stride + 1)];
        out[first_row + i] += sum_lanes_float(sum[i]) + diagonal * diagonal * x[first_row + i];
    }
}

static void multiply_squared_matrix(ptrdiff_t size, const float *lower, ptrdiff_t stride, const float *x, float *out) {
    ptrdiff_t first_row = 0;
    memset(out, 0, (size + LANES - 1) / LANES * sizeof(vector_float));
    for (; first_row + GROUP <= size; first_row += GROUP)
        multiply_squared_rows(first_row, lower, stride, x, out, GROUP);
    for (; first_row < size; first_row++) multiply_squared_rows(first_row, lower, stride, x, out, 1);
}

const RowGramKernels VARIANT(row_gram_kernels) = {subtract_outer, multiply_squared_matrix};
