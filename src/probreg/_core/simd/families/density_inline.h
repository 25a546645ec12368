/* What the families of density_body.h and tail_body.h share. Define JET_SIZE before including this file. */
#ifndef PROBREG_DENSITY_INLINE_H
#define PROBREG_DENSITY_INLINE_H

#include "family_inline.h"
#include "jet_inline.h"

typedef struct ShapeTerms ShapeTerms;

INLINE int find_first_lane(mask_double m) {
    int lane = 0;
    while (!m[lane]) lane++;
    return lane;
}

/* An inactive lane repeats an active one, so that it needs no valid fill value and keeps the shapes constant. */
INLINE vector_double read_active_column(Lanes lanes, int active_lane, const double *block, ptrdiff_t column) {
    return read_column(lanes, block, column, block[column * lanes.stride + lanes.first_row + active_lane]);
}

INLINE vector_double read_clamped_predictor(const Family *family, const FamilyBlock *rows, Lanes lanes,
                                            int active_lane, int index, mask_double *is_clamped) {
    vector_double value = read_active_column(lanes, active_lane, rows->predictor, index);
    if (!family->bounds) return value;
    double low = family->bounds[2 * index], high = family->bounds[2 * index + 1];
    *is_clamped = (value < low) | (value > high);
    return clamp_vector(value, low, high);
}

/* Sets the derivatives in each variable to 0 in the lanes in which it is clamped. */
INLINE Jet detach_variables(Jet x, const mask_double *is_clamped) {
    EACH_VARIABLE(index) {
        if (!any_lane(is_clamped[index])) continue;
        x.gradient[index] = select_or(~is_clamped[index], x.gradient[index], 0);
        EACH_PAIR(a, b) {
            int k = TRIANGLE_INDEX(a, b);
            if (a == index || b == index) x.hessian[k] = select_or(~is_clamped[index], x.hessian[k], 0);
        }
    }
    return x;
}

#if JET_SIZE > 1
/* (y - location) / scale, where the first two predictors are the location and the log of the scale. */
INLINE Jet standardize_response(vector_double y, const vector_double *predictors) {
    vector_double precision = exp_vector(-predictors[1]), z = (y - predictors[0]) * precision;
    return (Jet){z, {-precision, -z}, {[TRIANGLE_INDEX(1, 0)] = precision, [TRIANGLE_INDEX(1, 1)] = z}};
}

/* Converts the log-density of that standardized response to the log-density of y. */
INLINE Jet subtract_log_scale(Jet log_density, const vector_double *predictors) {
    log_density.value -= predictors[1], log_density.gradient[1] -= 1;
    return log_density;
}

/* Converts the information at the scale 1 to that at the scale of `predictors`. */
INLINE void scale_location_information(const vector_double *predictors, vector_double *information) {
    vector_double precision = exp_vector(-predictors[1]);
    information[0] *= precision;
    EACH_VARIABLE(a) information[TRIANGLE_INDEX(a, 0)] *= precision;
}
#endif

#endif
