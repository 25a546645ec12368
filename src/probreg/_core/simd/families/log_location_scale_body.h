/* The kernel of a family in which ln y is a location plus a scale times a standard error.
 *
 * A family's file includes this after it has defined:
 *   compute_standard_log_density  the log-density of the error, with two derivatives
 *   STANDARD_INFORMATION          Fisher's information in the location and the log scale, at the scale 1
 */
#define HAS_LOG_RESPONSE
#define is_in_domain is_positive_response

INLINE Jet compute_log_density(const Family *family, vector_double log_y, const vector_double *predictors,
                               const ShapeTerms *shape) {
    Jet z = standardize_response(log_y, predictors);
    return subtract_log_scale(apply_function(compute_standard_log_density(z.value), z), predictors);
}

INLINE void compute_expected_information(const Family *family, vector_double y, const vector_double *predictors,
                                         const ShapeTerms *shape, vector_double *information) {
    for (int k = 0; k < HESSIAN_SIZE; k++) information[k] = splat_double(STANDARD_INFORMATION[k]);
    scale_location_information(predictors, information);
}

#include "density_body.h"
