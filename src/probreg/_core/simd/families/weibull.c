/* The Weibull family: ln y has the extreme value distribution of a minimum. */
#define JET_SIZE 2
#include "density_inline.h"

#define EULER_COMPLEMENT 0.42278433509846713939 /* 1 minus Euler's constant */
static const double STANDARD_INFORMATION[] = {
    1, EULER_COMPLEMENT, M_PI * M_PI / 6 + EULER_COMPLEMENT * EULER_COMPLEMENT,
};

INLINE TaylorTerms compute_standard_log_density(vector_double z) {
    vector_double hazard = exp_vector(z);
    return (TaylorTerms){z - hazard, 1 - hazard, -hazard};
}

#include "log_location_scale_body.h"

static const FamilyProperties properties = {.name = "weibull", .default_link = LINK_LOG, .canonical_link = LINK_NONE};

const FamilyKernel VARIANT(weibull_kernel) = {&properties, is_in_domain, evaluate};
