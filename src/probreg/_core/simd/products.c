#include "products.h"

#include "cross_inline.h"
#include "multiply_inline.h"

#define DEFINE_PRODUCTS(real)                                                                                        \
    static CROSS_SIGNATURE(cross_##real, real) {                                                                     \
        add_cross_products_##real(rows, stride, a, a_columns, b, b_columns, weight, lower, sums, sums_stride, NULL); \
    }                                                                                                                \
    static PRODUCT_SIGNATURE(product_##real, real) {                                                                 \
        multiply_columns_##real(rows, stride, in, inputs, coef, coef_stride, out, outputs, options, NULL);           \
    }

DEFINE_PRODUCTS(double)
DEFINE_PRODUCTS(float)

const ProductKernels VARIANT(product_kernels) = {cross_double, cross_float, product_double, product_float};
