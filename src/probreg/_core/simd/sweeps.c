#include "sweeps.h"

#include "simd.h"

#define LANES LANES_double
#define MAX_VECTORS (VECTOR_REGISTERS == 32 ? 3 : 2)
#define MAX_ROWS (VECTOR_REGISTERS == 32 ? 8 : 6)

typedef struct {
    ptrdiff_t inner, a_stride, b_stride, out_stride;
} Shape;

/* `rows` and `vectors` are constants at each call. The last vector has `last` elements. */
INLINE void add_tile(Shape shape, const double *a, const double *b, double *out, ptrdiff_t last, int rows,
                     int vectors) {
    vector_double sum[MAX_ROWS][MAX_VECTORS] = {0};
    for (ptrdiff_t k = 0; k < shape.inner; k++) {
        vector_double right[MAX_VECTORS];
        UNROLL for (int v = 0; v < vectors; v++) right[v] = load_double(b + k * shape.b_stride + v * LANES);
        UNROLL for (int i = 0; i < rows; i++)
            UNROLL for (int v = 0; v < vectors; v++) sum[i][v] += a[i * shape.a_stride + k] * right[v];
    }
    UNROLL for (int i = 0; i < rows; i++)
        UNROLL for (int v = 0; v < vectors; v++) {
            double *elements = out + i * shape.out_stride + v * LANES, part[LANES];
            if (v < vectors - 1 || last >= LANES) {
                store_double(elements, load_double(elements) + sum[i][v]);
                continue;
            }
            store_double(part, sum[i][v]);
            for (ptrdiff_t l = 0; l < last; l++) elements[l] += part[l];
        }
}

INLINE void add_strip(Shape shape, ptrdiff_t width, const double *a, const double *b, double *out, int rows) {
    for (ptrdiff_t j = 0; j < width; j += MAX_VECTORS * LANES) {
#define TILE(vectors) add_tile(shape, a, b + j, out + j, width - j - (vectors - 1) * LANES, rows, vectors)
        if (width - j > (MAX_VECTORS - 1) * LANES) TILE(MAX_VECTORS);
        else if (width - j > LANES) TILE(2);
        else TILE(1);
#undef TILE
    }
}

static void add_product(ptrdiff_t rows, ptrdiff_t inner, ptrdiff_t width, const double *a, ptrdiff_t a_stride,
                        const double *b, ptrdiff_t b_stride, double *out, ptrdiff_t out_stride) {
    const Shape shape = {inner, a_stride, b_stride, out_stride};
    for (ptrdiff_t i = 0; i < rows;) {
#define STRIP(count) add_strip(shape, width, a + i * a_stride, b, out + i * out_stride, count), i += count
        if (rows - i >= MAX_ROWS) STRIP(MAX_ROWS);
        else if (rows - i >= 4) STRIP(4);
        else if (rows - i >= 2) STRIP(2);
        else STRIP(1);
#undef STRIP
    }
}

static void add_row_squares(ptrdiff_t rows, ptrdiff_t width, const double *tile, ptrdiff_t stride,
                            const double *weights, double *out) {
    for (ptrdiff_t i = 0; i < rows; i++, tile += stride) {
        vector_double sum[2] = {0};
        ptrdiff_t j = 0;
        for (; j + 2 * LANES <= width; j += 2 * LANES)
            UNROLL for (int v = 0; v < 2; v++) {
                const vector_double elements = load_double(tile + j + v * LANES);
                sum[v] += elements * load_double(weights + j + v * LANES) * elements;
            }
        double total = sum_lanes_double(sum[0] + sum[1]);
        for (; j < width; j++) total += tile[j] * weights[j] * tile[j];
        out[i] += total;
    }
}

static void add_column_squares(ptrdiff_t rows, ptrdiff_t width, const double *restrict tile, ptrdiff_t stride,
                               const double *weights, double *restrict out) {
    for (ptrdiff_t i = 0; i < rows; i++, tile += stride)
        for (ptrdiff_t j = 0; j < width; j++) out[j] += weights[i] * tile[j] * tile[j];
}

const SweepKernels VARIANT(sweep_kernels) = {add_product, add_row_squares, add_column_squares};
