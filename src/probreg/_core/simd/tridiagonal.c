#include "tridiagonal.h"

#include "simd.h"

#define LANES LANES_double
#define PRODUCT_ROWS 4
#define SHIFT_VECTORS 3
#define BISECTION_COUNT 54
/* A step can shrink two consecutive minors by 1e-35, so more steps between rescalings could underflow. */
#define RESCALING_INTERVAL 8

/* `rows` is a constant at each call. */
INLINE void add_rows(ptrdiff_t first, const double *lower, ptrdiff_t stride, const double *restrict x,
                     double *restrict out, int rows) {
    vector_double sums[PRODUCT_ROWS] = {0};
    ptrdiff_t j = 0;
    for (; j + LANES <= first; j += LANES) {
        vector_double right = load_double(x + j), total = load_double(out + j);
        UNROLL for (int i = 0; i < rows; i++) {
            const vector_double elements = load_double(lower + (first + i) * stride + j);
            sums[i] += elements * right;
            total += elements * x[first + i];
        }
        store_double(out + j, total);
    }
    UNROLL for (int i = 0; i < rows; i++) {
        const double *row = lower + (first + i) * stride;
        double total = sum_lanes_double(sums[i]) + row[first + i] * x[first + i];
        for (ptrdiff_t k = j; k < first + i; k++) total += row[k] * x[k], out[k] += row[k] * x[first + i];
        out[first + i] += total;
    }
}

static void add_symmetric_product(ptrdiff_t first, ptrdiff_t end, const double *lower, ptrdiff_t stride,
                                  const double *x, double *out) {
    for (; first + PRODUCT_ROWS <= end; first += PRODUCT_ROWS) add_rows(first, lower, stride, x, out, PRODUCT_ROWS);
    for (; first < end; first++) add_rows(first, lower, stride, x, out, 1);
}

/* The number of eigenvalues below a shift is the number of sign changes in the shifted matrix's leading minors. */
INLINE void count_eigenvalues(ptrdiff_t size, const double *diagonal, const double *squares,
                              const vector_double *shifts, bits_double *counts) {
    const uint64_t exponent_mask = (uint64_t)0x7ff << 52, inverse_exponent = (uint64_t)0x7fe << 52;
    vector_double minors[SHIFT_VECTORS], previous[SHIFT_VECTORS] = {0};
    UNROLL for (int v = 0; v < SHIFT_VECTORS; v++) minors[v] = splat_double(1);
    for (ptrdiff_t first = 0; first < size; first += RESCALING_INTERVAL) {
        const ptrdiff_t end = first + RESCALING_INTERVAL < size ? first + RESCALING_INTERVAL : size;
        for (ptrdiff_t i = first; i < end; i++)
            UNROLL for (int v = 0; v < SHIFT_VECTORS; v++) {
                const vector_double next = (diagonal[i] - shifts[v]) * minors[v] - squares[i] * previous[v];
                counts[v] += ((bits_double)next ^ (bits_double)minors[v]) >> 63;
                previous[v] = minors[v], minors[v] = next;
            }
        UNROLL for (int v = 0; v < SHIFT_VECTORS; v++) {
            const vector_double magnitude = (vector_double)((bits_double)minors[v] & exponent_mask) +
                                            (vector_double)((bits_double)previous[v] & exponent_mask);
            const vector_double factor = (vector_double)(inverse_exponent - ((bits_double)magnitude & exponent_mask));
            minors[v] *= factor, previous[v] *= factor;
        }
    }
}

static void bisect_eigenvalues(ptrdiff_t size, const double *diagonal, const double *squares, ptrdiff_t first,
                               ptrdiff_t count, double *values) {
    for (ptrdiff_t start = 0; start < count; start += SHIFT_VECTORS * LANES) {
        vector_double shifts[SHIFT_VECTORS] = {0};
        double step = 0.5;
        for (int iteration = 0; iteration < BISECTION_COUNT; iteration++, step /= 2) {
            bits_double counts[SHIFT_VECTORS] = {0};
            count_eigenvalues(size, diagonal, squares, shifts, counts);
            UNROLL for (int v = 0; v < SHIFT_VECTORS; v++) {
                /* Lane l seeks eigenvalue first + start + v LANES + l. */
                bits_double indices;
                UNROLL for (int l = 0; l < LANES; l++) indices[l] = first + start + v * LANES + l;
                const bits_double signs = (indices - counts[v]) >> 63 << 63;
                shifts[v] += (vector_double)((bits_double)splat_double(step) | signs);
            }
        }
        for (int v = 0; v < SHIFT_VECTORS && start + v * LANES < count; v++)
            store_part(values + start + v * LANES, shifts[v], count - start - v * LANES);
    }
}

const TridiagonalKernels VARIANT(tridiagonal_kernels) = {add_symmetric_product, bisect_eigenvalues};
