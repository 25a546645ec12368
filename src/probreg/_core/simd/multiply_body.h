#define VECTOR TYPED(vector)
#define LANES TYPED(LANES)

INLINE void TYPED(product_tile)(ptrdiff_t stride, const REAL *in, ptrdiff_t inputs, const REAL *coef,
                                ptrdiff_t coef_stride, REAL *out, int add, int outputs, int vectors) {
    VECTOR sum[PRODUCT_OUTPUTS][PRODUCT_VECTORS];
    UNROLL for (int c = 0; c < outputs; c++)
        UNROLL for (int v = 0; v < vectors; v++)
            sum[c][v] = add ? TYPED(load)(out + c * stride + v * LANES) : TYPED(splat)(0);
    for (ptrdiff_t j = 0; j < inputs; j++) {
        VECTOR column[PRODUCT_VECTORS];
        UNROLL for (int v = 0; v < vectors; v++) column[v] = TYPED(load)(in + j * stride + v * LANES);
        UNROLL for (int c = 0; c < outputs; c++) {
            REAL factor = coef[c * coef_stride + j];
            UNROLL for (int v = 0; v < vectors; v++) sum[c][v] += factor * column[v];
        }
    }
    UNROLL for (int c = 0; c < outputs; c++)
        UNROLL for (int v = 0; v < vectors; v++) TYPED(store)(out + c * stride + v * LANES, sum[c][v]);
}

INLINE void TYPED(product_strip)(ptrdiff_t rows, ptrdiff_t stride, const REAL *in, ptrdiff_t inputs, const REAL *coef,
                                 ptrdiff_t coef_stride, REAL *out, int add, PrefetchPlan *prefetch, int outputs) {
    ptrdiff_t r = 0;
    for (; r + PRODUCT_VECTORS * LANES <= rows; r += PRODUCT_VECTORS * LANES) {
        for (ptrdiff_t j = 0; prefetch && j < inputs; j += INPUTS_PER_FETCH) prefetch_next_lines(prefetch);
        TYPED(product_tile)(stride, in + r, inputs, coef, coef_stride, out + r, add, outputs, PRODUCT_VECTORS);
    }
    for (; r < rows; r += LANES)
        TYPED(product_tile)(stride, in + r, inputs, coef, coef_stride, out + r, add, outputs, 1);
}

/* As PRODUCT_SIGNATURE in products.h. `prefetch` may be NULL.
 * The last outputs go first, which is what lets a triangular product work in place. */
INLINE void TYPED(multiply_columns)(ptrdiff_t rows, ptrdiff_t stride, const REAL *in, ptrdiff_t inputs,
                                    const REAL *coef, ptrdiff_t coef_stride, REAL *out, ptrdiff_t outputs, int options,
                                    PrefetchPlan *prefetch) {
    for (ptrdiff_t end = outputs; end > 0;) {
        ptrdiff_t used = options & PRODUCT_LOWER ? inputs - outputs + end : inputs;
#define STRIP(count)                                                                                           \
    end -= count, TYPED(product_strip)(rows, stride, in, used, coef + end * coef_stride, coef_stride,          \
                                       out + end * stride, options & PRODUCT_ADD, prefetch, count)
        if (end >= PRODUCT_OUTPUTS) STRIP(PRODUCT_OUTPUTS);
        else if (end >= 4) STRIP(4);
        else if (end >= 2) STRIP(2);
        else STRIP(1);
#undef STRIP
    }
}

#undef VECTOR
#undef LANES
