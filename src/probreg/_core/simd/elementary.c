#include "elementary.h"

#include "elementary_inline.h"

DEFINE_ARRAY_FUNCTION(exp)
DEFINE_ARRAY_FUNCTION(expm1)
DEFINE_ARRAY_FUNCTION(log)
DEFINE_ARRAY_FUNCTION(log1p)

const ElementaryKernels VARIANT(elementary_kernels) = {exp_array, expm1_array, log_array, log1p_array};
