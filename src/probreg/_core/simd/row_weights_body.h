static WHITEN_SIGNATURE(TYPED(whiten), REAL) {
    TYPED(multiply_columns)(rows, stride, block, columns, lower, columns, block, columns, PRODUCT_LOWER, &prefetch);
}

static SQUARED_NORMS_SIGNATURE(TYPED(compute_squared_norms), REAL) {
    enum { GROUP = 16, VECTORS = GROUP / TYPED(LANES), RUN = 32 };
    for (ptrdiff_t r = 0; r < rows; r += GROUP) {
        double total[GROUP] = {0};
        /* Short runs keep the rounding of float sums near that of one term. */
        for (ptrdiff_t first = 0; first < columns; first += RUN) {
            TYPED(vector) sum[VECTORS] = {0};
            for (ptrdiff_t j = first; j < columns && j < first + RUN; j++)
                UNROLL for (int v = 0; v < VECTORS; v++) {
                    TYPED(vector) values = TYPED(load)(block + j * stride + r + v * TYPED(LANES));
                    sum[v] += values * values;
                }
            REAL part[GROUP];
            memcpy(part, sum, sizeof part);
            for (int i = 0; i < GROUP; i++) total[i] += part[i];
        }
        memcpy(out + r, total, sizeof total);
    }
    ptrdiff_t outlier_count = 0;
    for (ptrdiff_t r = 0; r < rows; r++) outlier_count += !(out[r] <= limit);
    return outlier_count;
}
