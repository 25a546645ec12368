/* The lognormal family: ln y is normal. */
#define JET_SIZE 2
#include "density_inline.h"

static const double STANDARD_INFORMATION[] = {1, 0, 2};

INLINE TaylorTerms compute_standard_log_density(vector_double z) {
    return (TaylorTerms){-0.5 * z * z - HALF_LOG_2PI, -z, splat_double(-1)};
}

#include "log_location_scale_body.h"

static const FamilyProperties properties = {.name = "lognormal", .default_link = LINK_LOG, .canonical_link = LINK_NONE};

const FamilyKernel VARIANT(lognormal_kernel) = {&properties, is_in_domain, evaluate};
