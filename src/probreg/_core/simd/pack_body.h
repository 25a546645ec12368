/* TILE_ROWS rows of up to LANES columns. The rows that are `prefetch_bytes` further on are prefetched. */
INLINE void TYPED(pack_tile)(const char *from, ptrdiff_t step, ptrdiff_t prefetch_bytes, vector_double shift,
                             vector_double scale, REAL *to, ptrdiff_t stride, ptrdiff_t width, int element_type) {
    UNROLL for (int i = 0; i < TILE_ROWS; i += LANES) {
        vector_double v[LANES];
        UNROLL for (int l = 0; l < LANES; l++) {
            v[l] = (load_elements(from + (i + l) * step, element_type) - shift) * scale;
            __builtin_prefetch(from + (i + l) * step + prefetch_bytes);
        }
        transpose_double(v);
        UNROLL for (int l = 0; l < LANES; l++) if (l < width) TYPED(put)(to + l * stride + i, v[l]);
    }
}

/* Rows whose elements are contiguous, one tile at a time. Returns how many rows it packed. */
INLINE ptrdiff_t TYPED(pack_by_tiles)(const Matrix *matrix, ptrdiff_t first, ptrdiff_t rows, const double *shift,
                                      const double *scale, REAL *block, ptrdiff_t stride, int element_type) {
    const ptrdiff_t size = get_element_size(element_type), step = matrix->row_stride, columns = matrix->columns;
    /* A row's last load may run past its end, so the rows where it would leave the array are left out. */
    ptrdiff_t overrun = (-columns & (LANES - 1)) * size;
    ptrdiff_t safe = matrix->rows - first - (overrun + step - 1) / step;
    if (rows > safe) rows = safe;
    const ptrdiff_t remainder = columns % LANES, last = columns - remainder;
    const ptrdiff_t prefetch_bytes = (TILE_ROWS + PREFETCH_BYTES / step) * step;
    const vector_double zeros = splat_double(0), ones = splat_double(1);
    const vector_double last_shift = shift && remainder ? load_part(shift + last, remainder) : zeros;
    const vector_double last_scale = scale && remainder ? load_part(scale + last, remainder) : ones;
    ptrdiff_t i = 0;
    for (; i + TILE_ROWS <= rows; i += TILE_ROWS) {
        const char *from = matrix->data + (first + i) * step;
        for (ptrdiff_t j = 0; j < last; j += LANES)
            TYPED(pack_tile)(from + j * size, step, prefetch_bytes, shift ? load_double(shift + j) : zeros,
                             scale ? load_double(scale + j) : ones, block + j * stride + i, stride, LANES, element_type);
        if (remainder)
            TYPED(pack_tile)(from + last * size, step, prefetch_bytes, last_shift, last_scale,
                             block + last * stride + i, stride, remainder, element_type);
    }
    return i;
}

/* The first loop has a constant step, so the compiler vectorizes it. */
#define PACK_COLUMN(type)                                                       \
    if (step == sizeof(type))                                                   \
        for (ptrdiff_t i = done; i < rows; i++) {                               \
            type value;                                                         \
            memcpy(&value, from + i * sizeof(type), sizeof value);              \
            to[i] = (REAL)(((double)value - centre) * factor);                  \
        }                                                                       \
    else                                                                        \
        for (ptrdiff_t i = done; i < rows; i++) {                               \
            type value;                                                         \
            memcpy(&value, from + i * step, sizeof value);                      \
            to[i] = (REAL)(((double)value - centre) * factor);                  \
        }                                                                       \
    break

static PACK_SIGNATURE(TYPED(pack), REAL) {
    const ptrdiff_t step = matrix->row_stride;
    ptrdiff_t done = 0;
    if (matrix->columns > 1 && step > 0) {
        if (matrix->element_type == ELEMENT_FLOAT64 && matrix->column_stride == 8)
            done = TYPED(pack_by_tiles)(matrix, first, rows, shift, scale, block, stride, ELEMENT_FLOAT64);
        else if (matrix->element_type == ELEMENT_FLOAT32 && matrix->column_stride == 4)
            done = TYPED(pack_by_tiles)(matrix, first, rows, shift, scale, block, stride, ELEMENT_FLOAT32);
    }
    if (done == rows && rows % ROW_MULTIPLE == 0) return;
    const ptrdiff_t lookahead = matrix->columns < PREFETCH_COLUMNS ? matrix->columns : PREFETCH_COLUMNS;
    for (ptrdiff_t j = 0; j < matrix->columns; j++) {
        const char *restrict from = matrix->data + first * step + j * matrix->column_stride;
        REAL *restrict to = block + j * stride;
        const double centre = shift ? shift[j] : 0, factor = scale ? scale[j] : 1;
        /* Many columns are more streams than the hardware prefetcher tracks. The last prefetch the next block. */
        const ptrdiff_t ahead = j + lookahead < matrix->columns
                                    ? lookahead * matrix->column_stride
                                    : (lookahead - matrix->columns) * matrix->column_stride + rows * step;
        if (step > 0 && step <= 8 && first + 2 * rows <= matrix->rows)
            for (ptrdiff_t offset = 0; offset < rows * step; offset += CACHE_LINE_BYTES)
                __builtin_prefetch(from + ahead + offset, 0, 2);
        switch (matrix->element_type) {
            case ELEMENT_FLOAT64: PACK_COLUMN(double);
            case ELEMENT_FLOAT32: PACK_COLUMN(float);
            case ELEMENT_INT64: PACK_COLUMN(int64_t);
            case ELEMENT_INT32: PACK_COLUMN(int32_t);
            case ELEMENT_INT16: PACK_COLUMN(int16_t);
            case ELEMENT_INT8: PACK_COLUMN(int8_t);
            default: PACK_COLUMN(uint8_t);
        }
        for (ptrdiff_t i = rows; i % ROW_MULTIPLE; i++) to[i] = 0;
    }
}

#undef PACK_COLUMN
