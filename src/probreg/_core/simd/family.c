/* Dispatches to the kernel of each family. */
#include "family_inline.h"
#include "intervals.h"
#include "links_inline.h"

/* The build defines FOR_EACH_FAMILY_KERNEL(X) as X(name) for every file families/name.c. */
#define DECLARE_KERNEL(name) extern const FamilyKernel VARIANT(name##_kernel);
#define LIST_KERNEL(name) &VARIANT(name##_kernel),
FOR_EACH_FAMILY_KERNEL(DECLARE_KERNEL)
static const FamilyKernel *const kernels[] = {
    [FAMILY_NORMAL] = &VARIANT(normal_kernel),
    FOR_EACH_FAMILY_KERNEL(LIST_KERNEL)
};

static const FamilyProperties *get_properties(int kind) { return kernels[kind]->properties; }

static double evaluate_family(const Family *family, const FamilyBlock *rows, const Derivatives *out) {
    return kernels[family->kind]->evaluate(family, rows, out);
}

static void add_summary(const Family *family, const FamilyBlock *rows, int estimate, double *sums) {
    kernels[family->kind]->add_summary(family, rows, estimate, sums);
}

static ptrdiff_t find_invalid_response(const Family *family, const FamilyBlock *rows) {
    const FamilyKernel *kernel = kernels[family->kind];
    EACH_VECTOR(rows) {
        Lanes lanes = get_lanes(rows, i);
        vector_double size = read_size(kernel->properties, rows, &lanes);
        mask_double is_invalid = {0};
        for (ptrdiff_t j = 0; j < family->outputs; j++)
            is_invalid |= ~kernel->is_in_domain(family, read_column(lanes, rows->y, j, 1), size);
        is_invalid &= lanes.is_active;
        if (any_lane(is_invalid))
            for (int l = 0; l < LANES_double; l++)
                if (is_invalid[l]) return i + l;
    }
    return -1;
}

static void write_dispersion_terms(const Family *family, double *terms) {
    vector_double dispersion = splat_double(family->dispersion), log_dispersion = splat_double(log(family->dispersion));
    TaylorTerms curve = kernels[family->kind]->compute_dispersion_terms(dispersion, log_dispersion);
    terms[0] = curve.value[0], terms[1] = curve.slope[0], terms[2] = curve.curvature[0];
}

static void invert_probability_link(int link, ptrdiff_t count, const double *predictor, double *p, double *q) {
    for (ptrdiff_t i = 0; i < count; i += LANES_double) {
        const vector_double x = load_part(predictor + i, count - i);
        /* Inlining the logit drops its logs and derivatives, which take most of the time. */
        Trial trial = link == LINK_LOGIT ? compute_logit_trial(x, compute_smaller_odds(x)) : compute_trial(link, x);
        store_part(p + i, trial.success.probability, count - i);
        store_part(q + i, trial.failure.probability, count - i);
    }
}

const FamilyKernels VARIANT(family_kernels) = {
    sizeof kernels / sizeof *kernels, get_properties, evaluate_family, add_summary, find_invalid_response,
    write_dispersion_terms, invert_probability_link,
};

static int has_tails(int kind) { return kernels[kind]->evaluate_intervals != NULL; }

static double evaluate_intervals(const Family *family, const FamilyBlock *rows, const Derivatives *out) {
    return kernels[family->kind]->evaluate_intervals(family, rows, out);
}

const IntervalKernels VARIANT(interval_kernels) = {has_tails, evaluate_intervals};
