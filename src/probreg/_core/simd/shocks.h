/* Characteristic functions and densities of sums of independent shocks. */
#ifndef PROBREG_SHOCKS_H
#define PROBREG_SHOCKS_H

#include "variant.h"

/* A transform is a characteristic function minus 1: its real parts at the nodes, and then its imaginary parts. */
enum { TRANSFORM_NODE_COUNT = 88 };
/* A jump multiplies a specific shock by this. */
enum { JUMP_FACTOR = 6 };

typedef struct {
    /* Multiplies the characteristic function of `transform` by a mixture of four. The imaginary parts of each source
     * start `stride` elements after its real parts. */
    void (*multiply_transform)(const double *const *sources, const double *weights, ptrdiff_t stride,
                               double *transform);
    /* With u = radius (cosine - i sine) and t = transform(u) exp(-i u x), sets `sums` to those of Im t, Re t u and
     * Re t / u. x is not negative. */
    void (*sum_inversion_terms)(const double *transform, const double *radii, double cosine, double sine, double x,
                                double *sums);
    /* out += the log density at value factors + offsets, without its constant, of a t variable that may jump. */
    void (*add_t_log_kernel)(ptrdiff_t count, double value, const double *factors, const double *offsets, double df,
                             double jump_probability, double *out);
    /* out += the log density of a normal mixture at value + factors offsets. `components` holds the logs of the peak
     * densities, then the means, and then the inverse scales. */
    void (*add_mixture_log_density)(ptrdiff_t count, double value, const double *factors, const double *offsets,
                                    ptrdiff_t component_count, const double *components, double *out);
} ShockKernels;

DECLARE_VARIANTS(ShockKernels, shock_kernels)

#endif
