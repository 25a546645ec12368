#define VECTOR TYPED(vector)
#define LANES TYPED(LANES)
#define TILE_ROWS (VECTOR_REGISTERS == 32 && LANES >= 8 ? 8 : LANES >= 4 ? 4 : 2)

INLINE VECTOR TYPED(apply_weights)(VECTOR elements, const REAL *factors) {
    VECTOR factor = TYPED(load)(factors);
    return TYPED(select)(factor == 0, factor, elements * factor);
}

/* Turns each group of LANES columns, in place, into a panel that holds them row by row. */
static void TYPED(pack_panels)(ptrdiff_t rows, ptrdiff_t stride, REAL *block, ptrdiff_t columns, const REAL *roots) {
    VECTOR panel[GRAM_MAX_ROWS];
    for (ptrdiff_t j = 0; j < columns; j += LANES) {
        REAL *group = block + j * stride;
        if (j + LANES > columns) memset(block + columns * stride, 0, (j + LANES - columns) * stride * sizeof(REAL));
        for (ptrdiff_t r = 0; r < rows; r += LANES) {
            VECTOR v[LANES];
            UNROLL for (int l = 0; l < LANES; l++) v[l] = TYPED(load)(group + l * stride + r);
            if (roots) UNROLL for (int l = 0; l < LANES; l++) v[l] = TYPED(apply_weights)(v[l], roots + r);
            TYPED(transpose)(v);
            UNROLL for (int l = 0; l < LANES; l++) panel[r + l] = v[l];
        }
        memcpy(group, panel, rows * sizeof(VECTOR));
    }
}

/* `height` and `width` bound the elements that are written. `vectors` is a constant at each call. */
INLINE void TYPED(outer_tile)(ptrdiff_t rows, ptrdiff_t stride, const REAL *a, const REAL *b, double *sums,
                              ptrdiff_t sums_stride, ptrdiff_t height, ptrdiff_t width, PrefetchPlan *prefetch,
                              int vectors) {
    VECTOR sum[TILE_ROWS][TILE_VECTORS] = {0};
    UNROLL for (int i = 0; i < TILE_ROWS; i++)
        UNROLL for (int offset = 0; offset < vectors * LANES; offset += 8)
            __builtin_prefetch(sums + i * sums_stride + offset, 1, 2);
    for (ptrdiff_t r = 0; r < rows * LANES; r += LANES) {
        VECTOR right[TILE_VECTORS];
        if (r % (ROWS_PER_FETCH * LANES) == 0) prefetch_next_lines(prefetch);
        UNROLL for (int v = 0; v < vectors; v++) right[v] = TYPED(load)(b + v * LANES * stride + r);
        UNROLL for (int i = 0; i < TILE_ROWS; i++)
            UNROLL for (int v = 0; v < vectors; v++) sum[i][v] += a[r + i] * right[v];
    }
    if (height >= TILE_ROWS && width >= vectors * LANES) {
        UNROLL for (int i = 0; i < TILE_ROWS; i++)
            UNROLL for (int v = 0; v < vectors; v++) TYPED(add)(sums + i * sums_stride + v * LANES, sum[i][v]);
        return;
    }
    REAL elements[TILE_ROWS][TILE_VECTORS * LANES];
    UNROLL for (int i = 0; i < TILE_ROWS; i++)
        UNROLL for (int v = 0; v < vectors; v++) TYPED(store)(elements[i] + v * LANES, sum[i][v]);
    for (ptrdiff_t i = 0; i < height && i < TILE_ROWS; i++)
        for (ptrdiff_t j = 0; j < width && j < vectors * LANES; j++) sums[i * sums_stride + j] += elements[i][j];
}

static OUTER_SIGNATURE(TYPED(outer_products), REAL) {
    /* The rows of the result go in bands, so that a band's panels stay in the second-level cache. */
    const ptrdiff_t band = 192 * sizeof(double) / sizeof(REAL);
    for (ptrdiff_t first_row = 0; first_row < columns; first_row += band) {
        const ptrdiff_t end = first_row + band < columns ? first_row + band : columns;
        for (ptrdiff_t j = 0; j < end; j += TILE_VECTORS * LANES)
            for (ptrdiff_t i = j > first_row ? j : first_row; i < end; i += TILE_ROWS) {
                if (strip.count > 1 && (int)(i / TILE_ROWS) % strip.count != strip.index) continue;
#define TILE(vectors)                                                                                \
    TYPED(outer_tile)(rows, stride, panels + (i - i % LANES) * stride + i % LANES, panels + j * stride, \
                      sums + i * sums_stride + j, sums_stride, columns - i, columns - j, &prefetch, vectors)
                if (i - j >= 2 * LANES) TILE(3);
                else if (i - j >= LANES) TILE(2);
                else TILE(1);
#undef TILE
            }
    }
}

static GRAM_SIGNATURE(TYPED(gram), REAL) {
    REAL factors[GRAM_MAX_ROWS];
    if (columns >= TYPED(WIDE)) {
        for (ptrdiff_t r = 0; weights && r < rows; r++) factors[r] = (REAL)sqrt(weights[r]);
        TYPED(pack_panels)(rows, stride, block, columns, weights ? factors : NULL);
        TYPED(outer_products)(rows, stride, block, columns, sums, sums_stride, strip, prefetch);
        return;
    }
    if (strip.index) return;
    ptrdiff_t zeros = 0;
    for (ptrdiff_t r = 0; weights && r < rows; r++) factors[r] = (REAL)weights[r], zeros += weights[r] == 0;
    for (ptrdiff_t j = 0; zeros && j < columns; j++)
        for (ptrdiff_t r = 0; r < rows; r += LANES) {
            VECTOR factor = TYPED(load)(factors + r);
            REAL *elements = block + j * stride + r;
            TYPED(store)(elements, TYPED(select)(factor == 0, factor, TYPED(load)(elements)));
        }
    TYPED(add_cross_products)(rows, stride, block, columns, block, columns, weights ? factors : NULL, 1, sums,
                              sums_stride, &prefetch);
}

#undef VECTOR
#undef LANES
#undef TILE_ROWS
