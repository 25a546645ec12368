/* add_cross_products_double and add_cross_products_float: the dot products of two sets of a block's columns. */
#ifndef PROBREG_CROSS_INLINE_H
#define PROBREG_CROSS_INLINE_H

#include "elements.h"
#include "gram.h"
#include "simd.h"

/* A tile of sums as large as the registers allow. */
#define CROSS_HEIGHT (VECTOR_REGISTERS == 32 ? 4 : 3)
#define CROSS_WIDTH 4
/* From this many right columns on, the weights multiply a copy of the left ones once, and not in every tile. */
#define MIN_PREWEIGHTED_COLUMNS 8
/* For each tile. A longer burst of prefetches makes the next block slower to read. */
#define CROSS_PREFETCH_STEPS 3

/* GCC would otherwise load a vector again for each of its products. */
#if defined(__AVX2__)
#define KEEP_IN_REGISTER(v) __asm__("" : "+v"(v))
#else
#define KEEP_IN_REGISTER(v)
#endif

#define REAL double
#include "cross_body.h"
#undef REAL
#define REAL float
#include "cross_body.h"
#undef REAL

#endif
