#include "network.h"

#include <math.h>

#include "transpose.h"

#define LANES LANES_float
/* f(x) = x (1 + x / sqrt(BEND + x^2)) / 2 has the shape of SiLU, needs no exp, and never yields a subnormal. */
#define SMOOTHING 3.0f
/* The lower bound of Adam's moments. Those of a weight without gradient would decay into slow subnormals. */
#define MIN_MAGNITUDE 1e-18f

INLINE vector_float compute_sqrt(vector_float x) {
    float lanes[LANES];
    store_float(lanes, x);
    _Pragma("GCC unroll 1") for (int l = 0; l < LANES; l++) lanes[l] = sqrtf(lanes[l]);
    return load_float(lanes);
}

static void apply_activation(ptrdiff_t rows, ptrdiff_t stride, ptrdiff_t units, const float *bias, float *block,
                             float *derivative) {
    for (ptrdiff_t unit = 0; unit < units; unit++) {
        float shift = bias[unit];
        for (ptrdiff_t index = unit * stride, end = index + rows; index < end; index += LANES) {
            vector_float x = load_float(block + index) + shift, q = 1 / compute_sqrt(SMOOTHING + x * x);
            vector_float half = 0.5f * x * q, gate = 0.5f + half;
            store_float(block + index, x * gate);
            if (derivative) store_float(derivative + index, gate + SMOOTHING * half * q * q);
        }
    }
}

static void apply_chain_rule(ptrdiff_t rows, ptrdiff_t stride, ptrdiff_t units, const float *derivative, float *block,
                             float *sums) {
    for (ptrdiff_t unit = 0; unit < units; unit++) {
        vector_float sum = {0};
        for (ptrdiff_t index = unit * stride, end = index + rows; index < end; index += LANES) {
            vector_float value = load_float(block + index);
            if (derivative) store_float(block + index, value *= load_float(derivative + index));
            sum += value;
        }
        sums[unit] += sum_lanes_float(sum);
    }
}

INLINE void transpose_tile(const float *from, ptrdiff_t from_stride, float *to, ptrdiff_t to_stride) {
    vector_float tile[LANES];
    UNROLL for (int i = 0; i < LANES; i++) tile[i] = load_float(from + i * from_stride);
    transpose_float(tile);
    UNROLL for (int i = 0; i < LANES; i++) store_float(to + i * to_stride, tile[i]);
}

static void transpose_matrix(ptrdiff_t height, ptrdiff_t width, const float *from, ptrdiff_t from_stride, float *to,
                             ptrdiff_t to_stride) {
    ptrdiff_t tiled_height = height / LANES * LANES, tiled_width = width / LANES * LANES;
    for (ptrdiff_t i = 0; i < tiled_height; i += LANES)
        for (ptrdiff_t j = 0; j < tiled_width; j += LANES)
            transpose_tile(from + i * from_stride + j, from_stride, to + j * to_stride + i, to_stride);
    for (ptrdiff_t i = tiled_width < width ? 0 : tiled_height; i < height; i++)
        for (ptrdiff_t j = i < tiled_height ? tiled_width : 0; j < width; j++)
            to[j * to_stride + i] = from[i * from_stride + j];
}

static float sum_squares(ptrdiff_t count, const float *values) {
    vector_float sum = {0};
    for (ptrdiff_t index = 0; index < count; index += LANES)
        sum += load_float(values + index) * load_float(values + index);
    return sum_lanes_float(sum);
}

INLINE vector_float flush_to_zero(vector_float x) {
    return select_float((x < MIN_MAGNITUDE) & (x > -MIN_MAGNITUDE), splat_float(0), x);
}

static void apply_adam_step(ptrdiff_t count, AdamStep step, const float *gradient, float *mean, float *square,
                            float *weights, float *average) {
    for (ptrdiff_t index = 0; index < count; index += LANES) {
        vector_float g = flush_to_zero(load_float(gradient + index) * step.gradient_scale);
        vector_float m = flush_to_zero(g + step.momentum * (load_float(mean + index) - g));
        vector_float v = (g * g + MIN_MAGNITUDE) * (1 - step.square_momentum) +
                         step.square_momentum * load_float(square + index);
        vector_float w = flush_to_zero(load_float(weights + index) * step.decay_factor -
                                       step.rate * m / compute_sqrt(v * step.square_correction));
        vector_float a = load_float(average + index);
        store_float(mean + index, m);
        store_float(square + index, v);
        store_float(weights + index, w);
        store_float(average + index, flush_to_zero(a + step.average_rate * (w - a)));
    }
}

const NetworkKernels VARIANT(network_kernels) = {apply_activation, apply_chain_rule, transpose_matrix, sum_squares,
                                                 apply_adam_step};
