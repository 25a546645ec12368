#define VECTOR TYPED(vector)
#define LANES TYPED(LANES)
/* This many right columns stay in the L1 cache while all the left ones pass. It is a multiple of both tile sizes. */
#define BAND_COLUMNS (ptrdiff_t)(12 * sizeof(double) / sizeof(REAL))

/* The sizes and `diagonal` are constants at each call, so the sums stay in registers. */
INLINE void TYPED(add_cross_tile)(ptrdiff_t rows, ptrdiff_t a_stride, ptrdiff_t stride, const REAL *a, const REAL *b,
                                  const REAL *weight, double *restrict sums, ptrdiff_t sums_stride,
                                  PrefetchPlan *prefetch, int height, int width, int diagonal) {
    VECTOR sum[16];
    UNROLL for (int s = 0; s < height * width; s++) sum[s] = (VECTOR){0};
    UNROLL for (int i = 0; i < height; i++) __builtin_prefetch(sums + i * sums_stride + width - 1, 1);
    if (prefetch) UNROLL for (int k = 0; k < CROSS_PREFETCH_STEPS; k++) prefetch_next_lines(prefetch);
    for (ptrdiff_t r = 0; r < rows; r += LANES) {
        VECTOR left[CROSS_HEIGHT];
        UNROLL for (int i = 0; i < height; i++) left[i] = TYPED(load)(a + i * a_stride + r);
        if (weight) UNROLL for (int i = 0; i < height; i++) left[i] *= TYPED(load)(weight + r);
        UNROLL for (int i = 0; i < height; i++) KEEP_IN_REGISTER(left[i]);
        UNROLL for (int j = 0; j < width; j++) {
            VECTOR right = TYPED(load)(b + j * stride + r);
            KEEP_IN_REGISTER(right);
            UNROLL for (int i = diagonal ? j : 0; i < height; i++) sum[i * width + j] += left[i] * right;
        }
    }
    /* Zeros in the unused sums would occupy a register during the loop. */
    UNROLL for (int s = height * width; s < 16; s++) sum[s] = sum[s % (height * width)];
    REAL total[16];
    UNROLL for (int s = 0; s < height * width; s += LANES) TYPED(store)(total + s, TYPED(sum_each)(sum + s));
    UNROLL for (int i = 0; i < height; i++) {
        const int count = diagonal ? i + 1 : width;
        if (count == CROSS_WIDTH && LANES_double == CROSS_WIDTH) {
            const int type = sizeof(REAL) == sizeof(double) ? ELEMENT_FLOAT64 : ELEMENT_FLOAT32;
            const vector_double totals = load_elements((const char *)(total + i * width), type);
            store_double(sums + i * sums_stride, load_double(sums + i * sums_stride) + totals);
        } else {
            UNROLL for (int j = 0; j < count; j++) sums[i * sums_stride + j] += total[i * width + j];
        }
    }
}

/* With `diagonal`, a triangular tile follows the `b_columns`. */
INLINE void TYPED(add_cross_strip)(ptrdiff_t rows, ptrdiff_t stride, const REAL *a, const REAL *b, ptrdiff_t b_columns,
                                   const REAL *weight, int diagonal, double *sums, ptrdiff_t sums_stride,
                                   PrefetchPlan *prefetch, int height) {
    VECTOR weighted[CROSS_HEIGHT][GRAM_MAX_ROWS / LANES];
    ptrdiff_t a_stride = stride, j = 0;
    if (weight && b_columns >= MIN_PREWEIGHTED_COLUMNS && rows <= GRAM_MAX_ROWS) {
        for (ptrdiff_t v = 0; v < rows / LANES; v++)
            UNROLL for (int i = 0; i < height; i++)
                weighted[i][v] = TYPED(load)(a + i * stride + v * LANES) * TYPED(load)(weight + v * LANES);
        a = (const REAL *)weighted, a_stride = GRAM_MAX_ROWS, weight = NULL;
    }
#define ADD_TILE(weight, width, diagonal)                                                                         \
    TYPED(add_cross_tile)(rows, a_stride, stride, a, b + j * stride, weight, sums + j, sums_stride, prefetch, height, \
                          width, diagonal)
    for (; !weight && j + CROSS_WIDTH <= b_columns; j += CROSS_WIDTH) ADD_TILE(NULL, CROSS_WIDTH, 0);
    for (; j + 3 <= b_columns; j += 3) ADD_TILE(weight, 3, 0);
    if (b_columns - j == 2) ADD_TILE(weight, 2, 0);
    if (b_columns - j == 1) ADD_TILE(weight, 1, 0);
    j = b_columns;
    if (diagonal) ADD_TILE(weight, height, 1);
#undef ADD_TILE
}

/* As CROSS_SIGNATURE in products.h. `prefetch` may be NULL. */
INLINE void TYPED(add_cross_products)(ptrdiff_t rows, ptrdiff_t stride, const REAL *a, ptrdiff_t a_columns,
                                      const REAL *b, ptrdiff_t b_columns, const REAL *weight, int lower, double *sums,
                                      ptrdiff_t sums_stride, PrefetchPlan *prefetch) {
    for (ptrdiff_t j = 0; j < (lower ? a_columns : b_columns); j += BAND_COLUMNS)
        for (ptrdiff_t i = lower ? j : 0; i < a_columns; i += CROSS_HEIGHT) {
            const ptrdiff_t width = (lower ? i : b_columns) - j, height = a_columns - i;
#define ADD_STRIP(height)                                                                                             \
    TYPED(add_cross_strip)(rows, stride, a + i * stride, b + j * stride, width < BAND_COLUMNS ? width : BAND_COLUMNS, \
                           weight, lower && width < BAND_COLUMNS, sums + i * sums_stride + j, sums_stride, prefetch,  \
                           height)
            if (height >= CROSS_HEIGHT) ADD_STRIP(CROSS_HEIGHT);
            else if (height == 3) ADD_STRIP(3);
            else if (height == 2) ADD_STRIP(2);
            else ADD_STRIP(1);
#undef ADD_STRIP
        }
}

#undef VECTOR
#undef LANES
#undef BAND_COLUMNS
