#include "pack.h"

#include "elements.h"
#include "prefetch.h"
#include "transpose.h"

#define LANES LANES_double
#define PREFETCH_BYTES 6144
#define PREFETCH_COLUMNS 16
#define TILE_ROWS 8

#define REAL double
#include "pack_body.h"
#undef REAL
#define REAL float
#include "pack_body.h"

const PackKernels VARIANT(pack_kernels) = {pack_double, pack_float};
