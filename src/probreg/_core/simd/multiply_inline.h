/* multiply_columns_double and multiply_columns_float: the product of a block with a small matrix. */
#ifndef PROBREG_MULTIPLY_INLINE_H
#define PROBREG_MULTIPLY_INLINE_H

#include "prefetch.h"
#include "products.h"
#include "simd.h"

/* Tiles as large as the registers allow. */
#define PRODUCT_VECTORS (VECTOR_REGISTERS == 32 ? 4 : 2)
#define PRODUCT_OUTPUTS 6
#define INPUTS_PER_FETCH 32

#define REAL double
#include "multiply_body.h"
#undef REAL
#define REAL float
#include "multiply_body.h"
#undef REAL

#endif
