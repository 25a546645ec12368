/* The tails, quantiles, partial moments and CRPS of continuous distributions, and the functions that they share with
 * the distributions of counts and of compound sums. */
#ifndef PROBREG_TAILS_H
#define PROBREG_TAILS_H

#include "densities.h"

/* LOGBELOW is ln P(Y < y), LOGFROM is ln P(Y >= y), EXCESS is E max(Y - y, 0) and DEFICIT is E max(y - Y, 0). */
enum { CDF, SF, LOGCDF, LOGSF, LOGBELOW, LOGFROM, PPF, ISF, CRPS, EXCESS, DEFICIT, LOG_SCORE };

/* Below this shape, a lower tail may be so close to 1 that its complement needs a series of its own. */
#define SMALL_SHAPE 0.2
enum { GAMMA_SHAPE_COUNT = 8 };

typedef struct {
    double log; /* of one tail. Its complement follows without loss of accuracy. */
    int is_upper;
    double log_prefactor; /* the log of x f(x), or for a beta variable of x (1 - x) f(x) */
} Tail;

typedef struct {
    Tail tail;
    double elasticity; /* d ln(x f(x)) / d ln x */
    double moment;     /* E (mean - X) [X <= x], only where it is not a constant multiple of the prefactor */
} TailEvaluation;

/* ln n! + ln Gamma(n shape + 1) for n = 1, 2, ..., filled as far as it is needed. Initialize `shape` to NaN. */
enum { COMPOUND_TERM_COUNT = 160 };
typedef struct {
    double shape, log_factorials[COMPOUND_TERM_COUNT];
    int filled_count;
} CompoundTable;

/* There are four arguments: y or a probability, the parameters, and then any finite values. */
typedef void (*ContinuousFunction)(int function, ptrdiff_t count, const Argument *arguments, double *out);
typedef TailEvaluation (*TailFunction)(void *context, double x);

typedef struct {
    ContinuousFunction normal, student_t, gamma;
    ContinuousFunction inverse_gaussian; /* for the CRPS, the last argument is E |Y - Y'| / (2 mean) */
    ContinuousFunction logit_beta;       /* the logit of a beta variable, without moments but with LOG_SCORE */
    Tail (*compute_gamma_tail)(double a, double x);
    Tail (*compute_beta_tail)(double a, double b, double x, double complement);
    /* GAMMA_SHAPE_COUNT gamma tails divided by x f(x), and which tails they are. Each has a relative tolerance, and is
     * undefined if that is 1 or more. */
    void (*compute_gamma_tail_ratios)(const double *a, double x, const double *tolerances, double *ratios,
                                      int *is_upper);
    /* These take a tail probability q <= 1/2. The second finds an x > 0, starting from an estimate. */
    double (*estimate_gamma_quantile)(double a, double q, int is_upper);
    double (*invert_tail)(TailFunction evaluate, void *context, double q, int is_upper, double estimate);
    /* The tail of the sum of Poisson(rate) gamma claims with the scale 1. Returns 0 where its method does not apply. */
    int (*sum_central_compound_tail)(double rate, double shape, double x, CompoundTable *table, TailEvaluation *out);
} TailKernels;

DECLARE_VARIANTS(TailKernels, tail_kernels)

#endif
