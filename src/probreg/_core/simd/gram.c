#include "gram.h"

#include <math.h>

#include "cross_inline.h"
#include "transpose.h"

INLINE void add_double(double *to, vector_double v) { store_double(to, load_double(to) + v); }

INLINE void add_float(double *to, vector_float v) {
    half_vector_float halves[2];
    memcpy(halves, &v, sizeof v);
    add_double(to, __builtin_convertvector(halves[0], vector_double));
    add_double(to + LANES_double, __builtin_convertvector(halves[1], vector_double));
}

/* Dot products waste nothing on the diagonal, but end in sums across lanes. From here on, outer products win. */
#define WIDE_double 64
#define WIDE_float 40
#define TILE_VECTORS 3
#define ROWS_PER_FETCH 16

#define REAL double
#include "gram_body.h"
#undef REAL
#define REAL float
#include "gram_body.h"

const GramKernels VARIANT(gram_kernels) = {gram_double, gram_float, outer_products_double, outer_products_float};
