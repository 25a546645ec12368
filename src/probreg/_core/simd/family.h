/* A family on one block of rows. The contract is in family.pxd, and the layout of a block in pack.h. */
#ifndef PROBREG_FAMILY_H
#define PROBREG_FAMILY_H

#include "prefetch.h"
#include "variant.h"

/* The kind of a zeroed Family. Every other kind is found by name. */
enum { FAMILY_NORMAL };
enum { LINK_IDENTITY, LINK_LOG, LINK_LOGIT, LINK_PROBIT, LINK_CLOGLOG, LINK_INVERSE, LINK_SQRT, LINK_NONE };
enum { INFORMATION_OBSERVED = 0, INFORMATION_EXPECTED = 1, INFORMATION_DIAGONAL = 2 };
enum { ESTIMATE_DISPERSION = 1, ESTIMATE_POWER = 2 };

/* The slopes and curvatures are those of the log-likelihood, in the dispersion and in Tweedie's power. */
enum {
    SUM_WEIGHT, SUM_DEVIANCE, SUM_PEARSON, SUM_SATURATED, SUM_SLOPE, SUM_CURVATURE, SUM_POWER_SLOPE,
    SUM_POWER_CURVATURE, SUM_CROSS_CURVATURE, SUM_OBSERVATIONS, SUM_FRACTIONAL_ROWS, SUMMARY_SIZE
};

typedef struct {
    const char *name;
    int default_link, canonical_link;
    int has_scale_dispersion, has_shape_dispersion, has_power, has_trials, has_mass_at_zero;
    int is_gaussian, is_categorical, is_user_defined, is_joint;
    int has_nonlinear_dispersion_terms, has_infinite_boundary_information, has_bounded_loss;
} FamilyProperties;

typedef struct {
    ptrdiff_t count, stride;
    const double *y, *predictor, *weight, *size;
} FamilyBlock;

typedef struct {
    double *loss, *score, *information;
    int options;
    PrefetchPlan *ahead;
} Derivatives;

typedef struct {
    double value, magnitude;
} LossTerms;

typedef struct Family {
    int kind, link;
    int base_kind, shape_link;
    int distributional;
    ptrdiff_t predictors, outputs, locations, classes;
    double dispersion, power, df;
    int empirical;
    const double *start, *bounds;
    unsigned long long fixed_predictors;
    void *owner;
    int has_precision_weights;
    LossTerms *loss_constant;
    double (*evaluate)(const struct Family *family, const FamilyBlock *rows, const Derivatives *out);
} Family;

/* These two bound arrays on the stack. */
#define MAX_CLASSES 1000
#define MAX_JOINT_OUTPUTS 12

typedef struct {
    int kind_count;
    const FamilyProperties *(*get_properties)(int kind);
    double (*evaluate_family)(const Family *family, const FamilyBlock *rows, const Derivatives *out);
    void (*add_summary)(const Family *family, const FamilyBlock *rows, int estimate, double *sums);
    ptrdiff_t (*find_invalid_response)(const Family *family, const FamilyBlock *rows);
    void (*write_dispersion_terms)(const Family *family, double *terms);
    void (*invert_probability_link)(int link, ptrdiff_t count, const double *predictor, double *p, double *q);
} FamilyKernels;

DECLARE_VARIANTS(FamilyKernels, family_kernels)

#endif
