#include "zero_copy.h"

#include <math.h>

#include "cross_inline.h"
#include "elementary_inline.h"
#include "elements.h"
#include "gram.h"
#include "transpose.h"

#define LANES LANES_double
#define TILE 8
#define STAGE_STRIDE (GRAM_MAX_ROWS + ROW_MULTIPLE)

/* From these widths on, outer products of panels are faster than dot products of columns. Rows become panels without a
 * transposition, and columns need one. */
#define MIN_ROW_PANEL_WIDTH 28
#define MIN_COLUMN_PANEL_WIDTH 56

INLINE ptrdiff_t get_width(const Window *window) { return window->matrix->columns + window->intercept; }

INLINE int is_row_major(const Matrix *matrix) {
    return matrix->column_stride == get_element_size(matrix->element_type);
}

/* The columns in a panel of gram.h. */
INLINE ptrdiff_t get_panel_width(int gram) { return gram == GRAM_FLOAT ? LANES_float : LANES; }

/* Prefetches 1 / `divisor` of the next block during one read of this one. */
INLINE void prefetch_on_schedule(PrefetchPlan *prefetch, ptrdiff_t tile, int dtype, int divisor) {
    const ptrdiff_t period = divisor * PREFETCH_STEP_BYTES / (TILE * LANES * get_element_size(dtype));
    if ((tile & (period - 1)) == 0) prefetch_next_lines(prefetch);
}

/* A read prefetches about as large a part as it takes of the block's time. A Gram matrix prefetches the rest. */
#define PREDICT_DIVISOR(gram) ((gram) ? 8 : 2)
#define SUM_DIVISOR(gram) ((gram) ? 4 : 2)

/* A row is loaded from one element early, so that the intercept has a lane. A scale of 0 clears the lanes that hold
 * other rows' elements, and an offset of -1 then makes the intercept's 1. */
typedef struct {
    vector_double scale, offset;
} Lanes;

INLINE vector_double load_padded(const double *from, ptrdiff_t count) {
    return count > 0 ? select_double(first_lanes(count), load_part(from, count), splat_double(0)) : splat_double(0);
}

INLINE void describe_lanes(const Window *window, ptrdiff_t padded_width, Lanes *lanes) {
    const ptrdiff_t width = get_width(window);
    for (ptrdiff_t j = 0; j < padded_width; j += LANES) {
        const vector_double scale = load_padded(window->scale + j, width - j);
        lanes[j / LANES] = (Lanes){scale, load_padded(window->shift + j, width - j) * scale};
    }
    if (window->intercept) lanes->scale[0] = 0, lanes->offset[0] = -1;
}

/* The scale is a power of two, so this rounds as (x - shift) * scale does, in one operation. */
INLINE vector_double read_lanes(const char *from, Lanes lanes, int dtype) {
    return load_elements(from, dtype) * lanes.scale - lanes.offset;
}

INLINE const char *get_first_row(const Window *window, int dtype) {
    return window->matrix->data + window->first * window->matrix->row_stride -
           window->intercept * get_element_size(dtype);
}

INLINE const char *get_column(const Window *window, ptrdiff_t j, int dtype) {
    const Matrix *matrix = window->matrix;
    return matrix->data + window->first * get_element_size(dtype) + (j - window->intercept) * matrix->column_stride;
}

INLINE void predict_by_row(Window *window, const double *coef, double *out, int dtype) {
    const ptrdiff_t width = get_width(window), step = window->matrix->row_stride, rows = window->rows;
    const char *from = get_first_row(window, dtype);
    const int gram = window->gram;
    PrefetchPlan prefetch = window->prefetch;
    Lanes lanes[ZERO_COPY_MAX_WIDTH / LANES];
    vector_double factors[ZERO_COPY_MAX_WIDTH / LANES];
    describe_lanes(window, width, lanes);
    for (ptrdiff_t j = 0; j < width; j += LANES) factors[j / LANES] = load_padded(coef + j, width - j);
    for (ptrdiff_t r = 0, tile = 0; r < rows; r += TILE, from += TILE * step) {
        vector_double sum[TILE] = {0};
        for (ptrdiff_t v = 0; v * LANES < width; v++) {
            prefetch_on_schedule(&prefetch, tile++, dtype, PREDICT_DIVISOR(gram));
            UNROLL for (int l = 0; l < TILE; l++) sum[l] +=
                factors[v] * read_lanes(from + l * step + v * LANES * get_element_size(dtype), lanes[v], dtype);
        }
        UNROLL for (int l = 0; l < TILE; l += LANES) store_double(out + r + l, sum_each_double(sum + l));
    }
    window->prefetch = prefetch;
}

/* Reads a few columns at a time from start to end, an order that the hardware prefetcher can follow. */
INLINE void predict_by_column(Window *window, const double *coef, double *out, int dtype) {
    enum { COLUMNS = TILE / 2 };
    const ptrdiff_t width = get_width(window), size = get_element_size(dtype), rows = window->rows;
    const double intercept = window->intercept ? coef[0] : 0;
    const int gram = window->gram;
    PrefetchPlan prefetch = window->prefetch;
    for (ptrdiff_t r = 0; r < rows; r++) out[r] = intercept;
    for (ptrdiff_t first = window->intercept, tile = 0; first < width; first += COLUMNS) {
        const char *from[COLUMNS];
        double factors[COLUMNS], scales[COLUMNS], offsets[COLUMNS];
        UNROLL for (int l = 0; l < COLUMNS; l++) {
            const ptrdiff_t j = first + l < width ? first + l : first;
            from[l] = get_column(window, j, dtype), factors[l] = first + l < width ? coef[j] : 0;
            scales[l] = window->scale[j], offsets[l] = window->shift[j] * scales[l];
        }
        for (ptrdiff_t r = 0; r < rows; r += 2 * LANES) {
            prefetch_on_schedule(&prefetch, tile++, dtype, PREDICT_DIVISOR(gram));
            UNROLL for (int v = 0; v < 2 * LANES; v += LANES) {
                vector_double sum = load_double(out + r + v);
                UNROLL for (int l = 0; l < COLUMNS; l++) sum +=
                    factors[l] * (load_elements(from[l] + (r + v) * size, dtype) * scales[l] - offsets[l]);
                store_double(out + r + v, sum);
            }
        }
    }
    window->prefetch = prefetch;
}

INLINE void store_gram_value(void *values, ptrdiff_t index, vector_double v, int gram) {
    if (gram == GRAM_FLOAT) put_float((float *)values + index, v);
    if (gram == GRAM_DOUBLE) put_double((double *)values + index, v);
}

INLINE vector_float convert_pair(vector_double first, vector_double second) {
    half_vector_float halves[2] = {__builtin_convertvector(first, half_vector_float),
                                   __builtin_convertvector(second, half_vector_float)};
    /* GCC would join the halves through memory. */
#if defined(__AVX512F__) && !defined(__clang__)
    return __builtin_ia32_insertf32x8_mask(__builtin_ia32_ps512_256ps(halves[0]), halves[1], 1, splat_float(0), -1);
#elif defined(__AVX2__) && !defined(__clang__)
    return __builtin_ia32_vinsertf128_ps256(__builtin_ia32_ps256_ps(halves[0]), halves[1], 1);
#else
    return load_float(halves);
#endif
}

/* Transposes 2 LANES rows of LANES elements, and stores them times their roots as parts of columns. */
INLINE void store_columns(vector_double *values, const double *roots, vector_float float_roots, void *block,
                          ptrdiff_t index, ptrdiff_t stride, int gram) {
    if (gram == GRAM_FLOAT) {
        vector_float pairs[LANES];
        UNROLL for (int l = 0; l < LANES; l++) pairs[l] = convert_pair(values[l], values[l + LANES]);
        transpose_halves_float(pairs);
        UNROLL for (int l = 0; l < LANES; l++) store_float((float *)block + index + l * stride, pairs[l] * float_roots);
        return;
    }
    UNROLL for (int r = 0; r < 2 * LANES; r += LANES) {
        transpose_double(values + r);
        UNROLL for (int l = 0; l < LANES; l++)
            store_double((double *)block + index + l * stride + r, values[r + l] * load_double(roots + r));
    }
}

INLINE void sum_by_row(Window *window, const double *score, double *gradient, const double *roots,
                       void *block, ptrdiff_t stride, int dtype, int gram, int has_panels) {
    enum { ROWS = 2 * LANES };
    const ptrdiff_t width = get_width(window), step = window->matrix->row_stride, rows = window->rows;
    const ptrdiff_t panel = has_panels ? get_panel_width(gram) : LANES;
    const ptrdiff_t padded_width = (width + panel - 1) / panel * panel;
    const char *from = get_first_row(window, dtype);
    PrefetchPlan prefetch = window->prefetch;
    Lanes lanes[ZERO_COPY_MAX_WIDTH / LANES];
    vector_double sums[ZERO_COPY_MAX_WIDTH / LANES];
    describe_lanes(window, padded_width, lanes);
    memset(sums, 0, padded_width * sizeof(double));
    for (ptrdiff_t r = 0, tile = 0; r < rows; r += ROWS, from += ROWS * step) {
        const vector_float float_roots =
            gram ? convert_pair(load_double(roots + r), load_double(roots + r + LANES)) : splat_float(0);
        for (size_t j = 0; j < (size_t)padded_width; j += LANES) {
            const Lanes column_lanes = lanes[j / LANES];
            const size_t index = (j - j % panel) * stride + r * panel + j % panel;
            void *destination = has_panels ? (char *)block + index * (VECTOR_BYTES / panel) : NULL;
            vector_double values[ROWS], sum[2];
            prefetch_on_schedule(&prefetch, tile++, dtype, SUM_DIVISOR(gram));
            UNROLL for (int l = 0; l < ROWS; l++) {
                values[l] = read_lanes(from + l * step + j * get_element_size(dtype), column_lanes, dtype);
                sum[l % 2] = l < 2 ? score[r + l] * values[l] : sum[l % 2] + score[r + l] * values[l];
                if (has_panels) store_gram_value(destination, l * panel, roots[r + l] * values[l], gram);
            }
            sums[j / LANES] += sum[0] + sum[1];
            if (gram && !has_panels) store_columns(values, roots + r, float_roots, block, j * stride + r, stride, gram);
        }
    }
    for (ptrdiff_t j = 0; j < width; j++) gradient[j] += sums[j / LANES][j % LANES];
    window->prefetch = prefetch;
}

/* Returns the column's product with the scores, and stages its product with the roots. */
INLINE double sum_column(const Window *window, ptrdiff_t j, PrefetchPlan *prefetch, const double *score,
                         const double *roots, void *staged, int is_intercept, int dtype, int gram) {
    const char *from = is_intercept ? NULL : get_column(window, j, dtype);
    const double scale = window->scale[j], offset = window->shift[j] * scale;
    const ptrdiff_t rows = window->rows, tiles = rows / (TILE * LANES);
    vector_double sum[4] = {0};
    for (ptrdiff_t r = 0, tile = j * tiles; r < rows; r += TILE * LANES) {
        prefetch_on_schedule(prefetch, tile++, dtype, SUM_DIVISOR(gram));
        UNROLL for (int v = 0; v < TILE; v++) {
            const ptrdiff_t index = r + v * LANES;
            const vector_double values =
                is_intercept ? splat_double(1)
                             : load_elements(from + index * get_element_size(dtype), dtype) * scale - offset;
            sum[v % 4] += values * load_double(score + index);
            if (gram) store_gram_value(staged, index, values * load_double(roots + index), gram);
        }
    }
    return sum_lanes_double((sum[0] + sum[1]) + (sum[2] + sum[3]));
}

#define DEFINE_WRITE_PANEL(real)                                                                           \
    static void write_panel_##real(ptrdiff_t rows, const real *staged, real *panel) {                      \
        for (ptrdiff_t r = 0; r < rows; r += LANES_##real) {                                               \
            vector_##real v[LANES_##real];                                                                 \
            UNROLL for (int l = 0; l < LANES_##real; l++) v[l] = load_##real(staged + l * STAGE_STRIDE + r); \
            transpose_##real(v);                                                                           \
            UNROLL for (int l = 0; l < LANES_##real; l++) store_##real(panel + (r + l) * LANES_##real, v[l]); \
        }                                                                                                  \
    }

DEFINE_WRITE_PANEL(double)
DEFINE_WRITE_PANEL(float)

INLINE void sum_by_column(Window *window, const double *score, double *gradient, const double *roots, void *block,
                          ptrdiff_t stride, int dtype, int gram, int has_panels) {
    const ptrdiff_t width = get_width(window), panel = get_panel_width(gram), rows = window->rows;
    const ptrdiff_t element_size = VECTOR_BYTES / panel;
    union {
        vector_double alignment;
        double float64[LANES * STAGE_STRIDE];
        float float32[LANES_float * STAGE_STRIDE];
    } stage;
    PrefetchPlan prefetch = window->prefetch;
    for (ptrdiff_t first = 0; first < width; first += panel) {
        for (ptrdiff_t l = 0, j = first; l < panel; l++, j++) {
            void *staged = has_panels ? (char *)&stage + l * STAGE_STRIDE * element_size
                           : gram     ? (char *)block + j * stride * element_size
                                      : NULL;
            if (j < window->intercept)
                gradient[j] += sum_column(window, j, &prefetch, score, roots, staged, 1, dtype, gram);
            else if (j < width) gradient[j] += sum_column(window, j, &prefetch, score, roots, staged, 0, dtype, gram);
            else if (has_panels) memset(staged, 0, rows * element_size);
        }
        if (has_panels && gram == GRAM_FLOAT) write_panel_float(rows, stage.float32, (float *)block + first * stride);
        if (has_panels && gram == GRAM_DOUBLE)
            write_panel_double(rows, stage.float64, (double *)block + first * stride);
    }
    window->prefetch = prefetch;
}

/* Compiles a call once for each order and each element type. */
#define EACH_LAYOUT(by_row, by_column, CALL)                                                                        \
    (is_row_major(window->matrix) ? window->matrix->element_type == ELEMENT_FLOAT64 ? CALL(by_row, ELEMENT_FLOAT64) \
                                                                                    : CALL(by_row, ELEMENT_FLOAT32) \
     : window->matrix->element_type == ELEMENT_FLOAT64 ? CALL(by_column, ELEMENT_FLOAT64)                           \
                                                       : CALL(by_column, ELEMENT_FLOAT32))

/* Plans `count` ranges of `bytes` each, `step` bytes apart. The streams are ranges, or else parts of one range. */
INLINE PrefetchPlan plan_ranges(const char *start, ptrdiff_t bytes, ptrdiff_t step, ptrdiff_t count) {
    if (count >= PREFETCH_STREAMS)
        return (PrefetchPlan){start, start + (count - PREFETCH_STREAMS) * step, 0, bytes, step, PREFETCH_STREAMS * step,
                              (count + PREFETCH_STREAMS - 1) / PREFETCH_STREAMS};
    const ptrdiff_t part = bytes / PREFETCH_STREAMS;
    return (PrefetchPlan){start, start + (count - 1) * step, 0, part, part, step, count};
}

static PrefetchPlan plan_prefetch(const Matrix *matrix, ptrdiff_t first, ptrdiff_t rows) {
    if (first + rows + ZERO_COPY_ROW_MULTIPLE > matrix->rows) return (PrefetchPlan){0};
    const char *start = matrix->data + first * matrix->row_stride;
    const ptrdiff_t size = get_element_size(matrix->element_type), row = matrix->columns * size;
    /* The first line of a contiguous range came with the end of this block. */
    const ptrdiff_t margin = CACHE_LINE_BYTES - 1;
    if (!is_row_major(matrix)) return plan_ranges(start + margin, rows * size, matrix->column_stride, matrix->columns);
    const ptrdiff_t step = matrix->row_stride;
    if (step > row + PREFETCH_STEP_BYTES) return plan_ranges(start, row + margin, step, rows);
    return plan_ranges(start + margin, rows * step, 0, 1);
}

static int predict(Window *window, const double *coef, double *out) {
#define PREDICT(kernel, dtype) kernel(window, coef, out, dtype)
    EACH_LAYOUT(predict_by_row, predict_by_column, PREDICT);
    mask_double is_finite = ~(mask_double){0};
    for (ptrdiff_t r = 0; r < window->rows; r += LANES) is_finite &= abs_vector(load_double(out + r)) < 1e300;
    return !any_lane(~is_finite);
}

INLINE void sum_rows(Window *window, const double *score, double *gradient, const double *roots, void *block,
                     ptrdiff_t stride, int gram, int has_panels) {
#define SUM(kernel, dtype) kernel(window, score, gradient, roots, block, stride, dtype, gram, has_panels)
    EACH_LAYOUT(sum_by_row, sum_by_column, SUM);
}

#define DEFINE_ADD_GRAM(real, GRAM)                                                                              \
    OUTLINE void add_gram_##real(Window *window, const double *score, double *gradient, const double *roots,     \
                                 real *block, ptrdiff_t stride, double *sums) {                                  \
        const ptrdiff_t width = get_width(window), rows = window->rows;                                          \
        if (width >= (is_row_major(window->matrix) ? MIN_ROW_PANEL_WIDTH : MIN_COLUMN_PANEL_WIDTH)) {            \
            sum_rows(window, score, gradient, roots, block, stride, GRAM, 1);                                    \
            VARIANT(gram_kernels)                                                                                \
                .outer_products_##real(rows, stride, block, width, sums, width, window->strip, window->prefetch); \
            return;                                                                                              \
        }                                                                                                        \
        sum_rows(window, score, gradient, roots, block, stride, GRAM, 0);                                        \
        if (window->strip.index) return;                                                                         \
        add_cross_products_##real(rows, stride, block, width, block, width, NULL, 1, sums, width,                \
                                  &window->prefetch);                                                            \
    }

DEFINE_ADD_GRAM(double, GRAM_DOUBLE)
DEFINE_ADD_GRAM(float, GRAM_FLOAT)

static void add_sums(Window *window, const double *score, double *gradient, const double *weights, void *scratch,
                     ptrdiff_t stride, double *gram) {
    double roots[GRAM_MAX_ROWS] __attribute__((aligned(VECTOR_BYTES)));
    if (window->gram == GRAM_NONE) {
        sum_rows(window, score, gradient, NULL, NULL, 0, GRAM_NONE, 0);
        return;
    }
    if (window->gram == GRAM_FLOAT) {
        for (ptrdiff_t r = 0; r < window->rows; r++) roots[r] = sqrtf((float)weights[r]);
        add_gram_float(window, score, gradient, roots, scratch, stride, gram);
    } else {
        for (ptrdiff_t r = 0; r < window->rows; r++) roots[r] = sqrt(weights[r]);
        add_gram_double(window, score, gradient, roots, scratch, stride, gram);
    }
}

static RowTotals sum_totals(ptrdiff_t rows, const double *score, const double *information) {
    vector_double totals[2] = {0}, squares[2] = {0};
    mask_double is_nonnegative = ~(mask_double){0};
    for (ptrdiff_t r = 0; r < rows; r += 2 * LANES)
        UNROLL for (int v = 0; v < 2; v++) {
            const vector_double scores = load_double(score + r + v * LANES);
            const vector_double weights = load_double(information + r + v * LANES);
            totals[v] += weights, squares[v] += scores * scores, is_nonnegative &= weights >= 0;
        }
    return (RowTotals){sum_lanes_double(totals[0] + totals[1]), sum_lanes_double(squares[0] + squares[1]),
                       any_lane(~is_nonnegative)};
}

const ZeroCopyKernels VARIANT(zero_copy_kernels) = {plan_prefetch, predict, add_sums, sum_totals};
