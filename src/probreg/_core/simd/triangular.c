#include "triangular.h"

#include <math.h>

#include "transpose.h"

#define LANES LANES_double
#define ROW_VECTORS (PANEL / LANES)
#define TILE_VECTORS (VECTOR_REGISTERS == 32 ? 4 : 2)
#define TILE_ROWS 6

INLINE void multiply_strip(ptrdiff_t inner, double factor, const double *a, ptrdiff_t a_stride, const double *panel,
                        ptrdiff_t panel_stride, const double *initial, ptrdiff_t initial_stride, double *out,
                        ptrdiff_t out_stride, int rows) {
    for (int first_column = 0; first_column < PANEL; first_column += TILE_VECTORS * LANES) {
        vector_double sum[TILE_ROWS][TILE_VECTORS] = {0};
        for (ptrdiff_t k = 0; k < inner; k++) {
            vector_double right[TILE_VECTORS];
            UNROLL for (int v = 0; v < TILE_VECTORS; v++)
                right[v] = load_double(panel + k * panel_stride + first_column + v * LANES);
            UNROLL for (int i = 0; i < rows; i++)
                UNROLL for (int v = 0; v < TILE_VECTORS; v++) sum[i][v] += a[i * a_stride + k] * right[v];
        }
        UNROLL for (int i = 0; i < rows; i++)
            UNROLL for (int v = 0; v < TILE_VECTORS; v++) {
                vector_double value = sum[i][v] * factor;
                if (initial) value += load_double(initial + i * initial_stride + first_column + v * LANES);
                store_double(out + i * out_stride + first_column + v * LANES, value);
            }
    }
}

static void multiply_panel(ptrdiff_t rows, ptrdiff_t inner, double factor, const double *a, ptrdiff_t a_stride,
                        const double *panel, ptrdiff_t panel_stride, const double *initial, ptrdiff_t initial_stride,
                        double *out, ptrdiff_t out_stride) {
    for (ptrdiff_t i = 0; i < rows;) {
#define STRIP(count)                                                                                          \
    multiply_strip(inner, factor, a + i * a_stride, a_stride, panel, panel_stride,                               \
                initial ? initial + i * initial_stride : NULL, initial_stride, out + i * out_stride, out_stride, \
                count), i += count
        if (rows - i >= TILE_ROWS) STRIP(TILE_ROWS);
        else if (rows - i >= 2) STRIP(2);
        else STRIP(1);
#undef STRIP
    }
}

static void pack_panel(ptrdiff_t rows, ptrdiff_t length, const double *from, ptrdiff_t stride, double *panel) {
    for (ptrdiff_t i = 0; i < PANEL; i += LANES)
        for (ptrdiff_t k = 0; k < length; k += LANES) {
            vector_double v[LANES];
            UNROLL for (int l = 0; l < LANES; l++)
                v[l] = i + l < rows ? load_double(from + (i + l) * stride + k) : splat_double(0);
            transpose_double(v);
            UNROLL for (int l = 0; l < LANES; l++) store_double(panel + (k + l) * PANEL + i, v[l]);
        }
}

/* row -= the sum of factors[k] times row k of the panel, over its first `count` rows. */
INLINE void eliminate(vector_double *row, const double *panel, const double *factors, ptrdiff_t step, ptrdiff_t count) {
    for (ptrdiff_t k = 0; k < count; k++)
        UNROLL for (int v = 0; v < ROW_VECTORS; v++)
            row[v] -= factors[k * step] * load_double(panel + k * PANEL + v * LANES);
}

INLINE void store_row(double *to, const vector_double *row, double factor) {
    UNROLL for (int v = 0; v < ROW_VECTORS; v++) store_double(to + v * LANES, row[v] * factor);
}

static int factor_square(double *square, double min_pivot) {
    for (ptrdiff_t j = 0; j < PANEL; j++) {
        double *elements = square + j * PANEL;
        vector_double row[ROW_VECTORS];
        UNROLL for (int v = 0; v < ROW_VECTORS; v++) row[v] = load_double(elements + v * LANES);
        eliminate(row, square, square + j, PANEL, j);
        store_row(elements, row, 1);
        if (!(elements[j] > min_pivot)) return 0;
        store_row(elements, row, 1 / sqrt(elements[j]));
    }
    for (ptrdiff_t j = 1; j < PANEL; j++) memset(square + j * PANEL, 0, j * sizeof(double));
    return 1;
}

static void invert_square(ptrdiff_t rows, const double *lower, ptrdiff_t stride, double *inverse) {
    for (ptrdiff_t i = 0; i < rows; i++) {
        const double reciprocal = 1 / lower[i * stride + i];
        vector_double row[ROW_VECTORS] = {0};
        eliminate(row, inverse, lower + i * stride, 1, i);
        store_row(inverse + i * PANEL, row, reciprocal);
        inverse[i * PANEL + i] = reciprocal;
    }
}

static void substitute_forward(ptrdiff_t size, const double *lower, ptrdiff_t stride, double *x) {
    for (ptrdiff_t i = 0; i < size; i++) {
        const double *row = lower + i * stride;
        double total = 0;
        ptrdiff_t j = 0;
        if (i >= 2 * LANES) {
            vector_double sum[2] = {0};
            for (; j + 2 * LANES <= i; j += 2 * LANES)
                UNROLL for (int v = 0; v < 2; v++)
                    sum[v] += load_double(row + j + v * LANES) * load_double(x + j + v * LANES);
            total = sum_lanes_double(sum[0] + sum[1]);
        }
        for (; j < i; j++) total += row[j] * x[j];
        x[i] = (x[i] - total) / row[i];
    }
}

static void substitute_backward(ptrdiff_t size, const double *restrict lower, ptrdiff_t stride, double *restrict x) {
    for (ptrdiff_t i = size - 1; i >= 0; i--) {
        const double value = x[i] /= lower[i * stride + i];
        for (ptrdiff_t j = 0; j < i; j++) x[j] -= lower[i * stride + j] * value;
    }
}

static void scale_row(ptrdiff_t count, const double *from, double factor, const double *scales, double *to) {
    if (scales)
        for (ptrdiff_t j = 0; j < count; j++) to[j] = from[j] * factor * scales[j];
    else
        for (ptrdiff_t j = 0; j < count; j++) to[j] = from[j] * factor;
}

static void mirror_rows(ptrdiff_t first, ptrdiff_t end, double *square, ptrdiff_t stride) {
    const ptrdiff_t tiled = end - (end - first) % LANES;
    for (ptrdiff_t j = 0; j < tiled; j += LANES)
        for (ptrdiff_t i = j < first ? first : j + LANES; i < tiled; i += LANES) {
            vector_double v[LANES];
            UNROLL for (int l = 0; l < LANES; l++) v[l] = load_double(square + (i + l) * stride + j);
            transpose_double(v);
            UNROLL for (int l = 0; l < LANES; l++) store_double(square + (j + l) * stride + i, v[l]);
        }
    for (ptrdiff_t i = first; i < end; i++)
        for (ptrdiff_t j = i < tiled ? i - i % LANES : 0; j < i; j++) square[j * stride + i] = square[i * stride + j];
}

const TriangularKernels VARIANT(triangular_kernels) = {
    multiply_panel,     pack_panel,          factor_square, invert_square,
    substitute_forward, substitute_backward, scale_row,     mirror_rows,
};
