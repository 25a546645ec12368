/* A multilayer perceptron's operations other than matrix products. Blocks are laid out as in pack.h. */
#ifndef PROBREG_NETWORK_H
#define PROBREG_NETWORK_H

#include "variant.h"

/* Adam's bias corrections are folded into `rate` and `square_correction`. */
typedef struct {
    float gradient_scale, momentum, square_momentum, square_correction, rate, decay_factor, average_rate;
} AdamStep;

typedef struct {
    /* block = f(block + bias), and derivative = f'(block + bias) unless it is NULL. `rows` is the padded count. */
    void (*apply_activation)(ptrdiff_t rows, ptrdiff_t stride, ptrdiff_t units, const float *bias, float *block,
                             float *derivative);
    /* block *= derivative unless that is NULL, then sums[unit] += the sum over rows. */
    void (*apply_chain_rule)(ptrdiff_t rows, ptrdiff_t stride, ptrdiff_t units, const float *derivative, float *block,
                             float *sums);
    /* to[j][i] = from[i][j] */
    void (*transpose_matrix)(ptrdiff_t height, ptrdiff_t width, const float *from, ptrdiff_t from_stride, float *to,
                             ptrdiff_t to_stride);
    /* `count` is a multiple of ROW_MULTIPLE in the next two functions. */
    float (*sum_squares)(ptrdiff_t count, const float *values);
    void (*apply_adam_step)(ptrdiff_t count, AdamStep step, const float *gradient, float *mean, float *square,
                            float *weights, float *average);
} NetworkKernels;

DECLARE_VARIANTS(NetworkKernels, network_kernels)

#endif
