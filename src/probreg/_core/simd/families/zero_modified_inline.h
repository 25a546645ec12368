/* Types for the families that change the probability of 0. See zero_modified_body.h. */
#ifndef PROBREG_ZERO_MODIFIED_INLINE_H
#define PROBREG_ZERO_MODIFIED_INLINE_H

#define JET_SIZE 3
#include "tail_inline.h"

#define MAX_BASE_PREDICTORS 2
#define MAX_BASE_COLUMNS (1 + MAX_BASE_PREDICTORS + MAX_BASE_PREDICTORS * (MAX_BASE_PREDICTORS + 1) / 2)
/* Below this logit or log dispersion the expected information vanishes faster than the score, so a step of Fisher
 * scoring would have no bound. The information is raised there. */
#define MIN_SCORING_PREDICTOR -8

/* The modified family's terms, as multiples of the base's terms at y and of its score s and information at 0. */
typedef struct {
    vector_double loss;
    vector_double base_weight;  /* of the score at y, and of the observed information there */
    vector_double zero_weight;  /* of s, and of the observed information at 0 */
    vector_double product_weight; /* of s s' */
    vector_double expected_weight; /* of the base's expected information */
    vector_double logit_score, logit_information;
    vector_double cross_weight; /* of s, in the information between the logit and the base's predictors */
} ModifiedTerms;

typedef struct {
    int is_expected;
    mask_double is_zero;
    vector_double logit, loss, zero_loss; /* the losses are the base's, at y and at 0 */
    Trial zero;                           /* at the logit */
} ModifierInput;

#endif
