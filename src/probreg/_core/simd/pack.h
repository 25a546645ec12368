/* Copies rows of a caller's matrix into a block.
 *
 * A block holds a few hundred rows by column: element (i, j) is at j * stride + i. Its rows are padded with zeros
 * to a multiple of ROW_MULTIPLE, so that kernels need no scalar tails.
 */
#ifndef PROBREG_PACK_H
#define PROBREG_PACK_H

#include "variant.h"

#define ROW_MULTIPLE 16

enum { ELEMENT_FLOAT64, ELEMENT_FLOAT32, ELEMENT_INT64, ELEMENT_INT32, ELEMENT_INT16, ELEMENT_INT8, ELEMENT_UINT8 };

typedef struct {
    const char *data;
    ptrdiff_t rows, columns;
    ptrdiff_t row_stride, column_stride; /* in bytes */
    int element_type;
} Matrix;

/* block(i, j) = (matrix(first + i, j) - shift[j]) * scale[j], computed in double. shift and scale may be NULL. */
#define PACK_SIGNATURE(name, real)                                                                            \
    void name(const Matrix *matrix, ptrdiff_t first, ptrdiff_t rows, const double *shift, const double *scale, \
              real *block, ptrdiff_t stride)

typedef struct {
    PACK_SIGNATURE((*pack_double), double);
    PACK_SIGNATURE((*pack_float), float);
} PackKernels;

DECLARE_VARIANTS(PackKernels, pack_kernels)

#endif
