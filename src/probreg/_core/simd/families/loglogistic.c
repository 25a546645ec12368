/* The log-logistic family: ln y is logistic. */
#define JET_SIZE 2
#include "density_inline.h"

static const double STANDARD_INFORMATION[] = {1.0 / 3, 0, (3 + M_PI * M_PI) / 9};

INLINE TaylorTerms compute_standard_log_density(vector_double z) {
    TaylorTerms softplus = compute_softplus(z);
    return (TaylorTerms){z - 2 * softplus.value, 1 - 2 * softplus.slope, -2 * softplus.curvature};
}

#include "log_location_scale_body.h"

static const FamilyProperties properties = {
    .name = "loglogistic",
    .default_link = LINK_LOG,
    .canonical_link = LINK_NONE,
};

const FamilyKernel VARIANT(loglogistic_kernel) = {&properties, is_in_domain, evaluate};
