#include "affine.h"

#include "elements.h"
#include "transpose.h"

#define LANES LANES_double
#define TILE_ROWS 8
#define TILE_VECTORS (TILE_ROWS / LANES)
#define GROUP_COLUMNS 4
#define COLUMN_PREFETCH_BYTES 1024
#define ROW_PREFETCH_BYTES 4096

/* Adds `width` contiguous columns that are `step` bytes apart. */
INLINE void add_columns(const char *from, ptrdiff_t step, int width, ptrdiff_t rows, const double *shift,
                        const double *coef, double *restrict sums) {
    for (ptrdiff_t i = 0; i < rows; i += TILE_ROWS) {
        UNROLL for (int j = 0; j < width; j++) __builtin_prefetch(from + j * step + i * 8 + COLUMN_PREFETCH_BYTES);
        UNROLL for (int r = 0; r < TILE_ROWS; r += LANES) {
            vector_double sum = load_double(sums + i + r);
            UNROLL for (int j = 0; j < width; j++) sum +=
                coef[j] * (load_double(from + j * step + (i + r) * 8) - shift[j]);
            store_double(sums + i + r, sum);
        }
    }
}

/* Takes any matrix. It packs a few columns at a time, unless they are whole tiles of contiguous doubles. */
static void add_by_column(const Matrix *matrix, ptrdiff_t first, ptrdiff_t rows, const double *shift,
                          const double *coef, double *sums) {
    const int is_readable = matrix->element_type == ELEMENT_FLOAT64 && matrix->row_stride == 8 && rows % TILE_ROWS == 0;
    double packed[GROUP_COLUMNS * AFFINE_MAX_ROWS];
    for (ptrdiff_t j = 0; j < matrix->columns; j += GROUP_COLUMNS) {
        Matrix group = *matrix;
        group.data += j * matrix->column_stride;
        group.columns = matrix->columns - j < GROUP_COLUMNS ? matrix->columns - j : GROUP_COLUMNS;
        if (!is_readable) VARIANT(pack_kernels).pack_double(&group, first, rows, NULL, NULL, packed, AFFINE_MAX_ROWS);
        const char *from = is_readable ? group.data + first * 8 : (const char *)packed;
        const ptrdiff_t step = is_readable ? matrix->column_stride : AFFINE_MAX_ROWS * 8;
        double centers[GROUP_COLUMNS] = {0};
        for (ptrdiff_t k = 0; shift && k < group.columns; k++) centers[k] = shift[j + k];
        if (group.columns == GROUP_COLUMNS) add_columns(from, step, GROUP_COLUMNS, rows, centers, coef + j, sums);
        else
            for (ptrdiff_t k = 0; k < group.columns; k++)
                add_columns(from + k * step, 0, 1, rows, centers + k, coef + j + k, sums);
    }
}

/* Adds the columns from `skipped` on of a tile whose rows are LANES contiguous elements. */
INLINE void add_tile(const char *from, ptrdiff_t step, ptrdiff_t prefetch_bytes, const double *shift,
                     const double *coef, ptrdiff_t skipped, vector_double *sum, int element_type) {
    const vector_double centers = shift ? load_double(shift) : splat_double(0);
    UNROLL for (int t = 0; t < TILE_VECTORS; t++) {
        vector_double v[LANES];
        UNROLL for (int l = 0; l < LANES; l++) {
            v[l] = load_elements(from + (t * LANES + l) * step, element_type) - centers;
            __builtin_prefetch(from + (t * LANES + l) * step + prefetch_bytes);
        }
        transpose_double(v);
        UNROLL for (int l = 0; l < LANES; l++) if (l >= skipped) sum[t] += coef[l] * v[l];
    }
}

/* Takes contiguous rows of at least LANES elements, and returns how many it added. */
INLINE ptrdiff_t add_by_row(const Matrix *matrix, ptrdiff_t first, ptrdiff_t rows, const double *shift,
                            const double *coef, double *sums, int element_type) {
    const ptrdiff_t size = get_element_size(element_type), step = matrix->row_stride, last = matrix->columns - LANES;
    const ptrdiff_t prefetch_bytes = (TILE_ROWS + ROW_PREFETCH_BYTES / step) * step;
    ptrdiff_t i = 0;
    for (; i + TILE_ROWS <= rows; i += TILE_ROWS) {
        const char *from = matrix->data + (first + i) * step;
        vector_double sum[TILE_VECTORS];
        UNROLL for (int t = 0; t < TILE_VECTORS; t++) sum[t] = load_double(sums + i + t * LANES);
        ptrdiff_t j = 0;
        for (; j < last; j += LANES)
            add_tile(from + j * size, step, prefetch_bytes, shift ? shift + j : NULL, coef + j, 0, sum, element_type);
        /* The last tile overlaps the one before it, so that no load leaves the row. */
        add_tile(from + last * size, step, prefetch_bytes, shift ? shift + last : NULL, coef + last, j - last, sum,
                 element_type);
        UNROLL for (int t = 0; t < TILE_VECTORS; t++) store_double(sums + i + t * LANES, sum[t]);
    }
    return i;
}

static void add_product(const Matrix *matrix, ptrdiff_t first, ptrdiff_t rows, const double *shift, const double *coef,
                        double *sums) {
    ptrdiff_t done = 0;
    if (matrix->columns >= LANES && matrix->row_stride > 0) {
        if (matrix->element_type == ELEMENT_FLOAT64 && matrix->column_stride == 8)
            done = add_by_row(matrix, first, rows, shift, coef, sums, ELEMENT_FLOAT64);
        else if (matrix->element_type == ELEMENT_FLOAT32 && matrix->column_stride == 4)
            done = add_by_row(matrix, first, rows, shift, coef, sums, ELEMENT_FLOAT32);
    }
    /* Only the rows after the last whole tile have to be packed. */
    const ptrdiff_t tiled = rows - rows % TILE_ROWS;
    if (done < tiled) add_by_column(matrix, first + done, tiled - done, shift, coef, sums + done);
    if (tiled < rows) add_by_column(matrix, first + tiled, rows - tiled, shift, coef, sums + tiled);
}

static void write_rows(ptrdiff_t rows, ptrdiff_t stride, const double *restrict block, ptrdiff_t columns,
                       const double *restrict intercept, double *restrict out) {
    ptrdiff_t i = 0;
    if (columns == 1)
        for (; i < rows; i++) out[i] = block[i] + *intercept;
    for (; columns >= LANES && i + TILE_ROWS <= rows; i += TILE_ROWS)
        for (ptrdiff_t next = 0; next < columns; next += LANES) {
            const ptrdiff_t j = next < columns - LANES ? next : columns - LANES;
            UNROLL for (int r = 0; r < TILE_ROWS; r += LANES) {
                vector_double v[LANES];
                UNROLL for (int l = 0; l < LANES; l++) v[l] = load_double(block + (j + l) * stride + i + r);
                transpose_double(v);
                UNROLL for (int l = 0; l < LANES; l++)
                    store_double(out + (i + r + l) * columns + j, v[l] + load_double(intercept + j));
            }
        }
    for (; i < rows; i++)
        for (ptrdiff_t j = 0; j < columns; j++) out[i * columns + j] = block[j * stride + i] + intercept[j];
}

static int is_finite(ptrdiff_t count, const double *values) {
    ptrdiff_t finite_count = 0;
    for (ptrdiff_t i = 0; i < count; i++) finite_count += values[i] - values[i] == 0;
    return finite_count == count;
}

const AffineKernels VARIANT(affine_kernels) = {add_product, write_rows, is_finite};
