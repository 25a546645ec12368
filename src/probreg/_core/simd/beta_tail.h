/* The smaller tail of a beta distribution on one vector, with its derivatives in the argument and in both shapes.
 *
 * The variable is W = ln((A / a) / (B / b)), where A and B are gamma variables with the shapes a and b. It is a beta
 * variable's logit minus ln(a / b), and stays finite as a shape tends to infinity, which gives the gamma distribution.
 */
#ifndef PROBREG_BETA_TAIL_H
#define PROBREG_BETA_TAIL_H

#include "special_inline.h"

/* A shape with this log is infinite to rounding error. A log below minus this gives NaN. */
#define LOG_INFINITE_SHAPE 115.0

/* The variables are w, ln a and ln b, and the Hessian is the lower triangle by rows. */
typedef struct {
    vector_double log, gradient[3], hessian[6];
    mask_double is_upper;
} BetaTail;

/* Writes ln P(W <= w), or ln P(W > w) in the lanes of `is_upper`. `arguments` holds the three variables. */
void VARIANT(compute_beta_tail)(const vector_double *arguments, BetaTail *out);

#endif
