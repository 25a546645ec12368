/* The loop of a family that states its log-density as a jet in its JET_SIZE predictors: `evaluate`.
 *
 * A family's file includes this after it has defined:
 *   is_in_domain                  whether y is a valid response
 *   compute_log_density           the log-density of y
 *   compute_expected_information  Fisher's information, or a positive definite approximation, as a packed triangle.
 *                                It may depend on y only under `family->empirical`.
 * It may define:
 *   HAS_LOG_RESPONSE              compute_log_density takes ln y, and gives the density of ln y
 *   FIRST_SHAPE                   with struct ShapeTerms and compute_shape_terms: what depends only on the predictors
 *                                 from this index on. It is reused while they stay the same from row to row.
 */
#ifndef FIRST_SHAPE
#define FIRST_SHAPE JET_SIZE
struct ShapeTerms {
    char unused;
};
INLINE void compute_shape_terms(const vector_double *predictors, int is_expected, ShapeTerms *shape) {}
#endif

static double evaluate(const Family *family, const FamilyBlock *rows, const Derivatives *out) {
    int is_expected = out->information && out->options & INFORMATION_EXPECTED;
    vector_double total = {0}, predictors[JET_SIZE];
    ShapeTerms shape = {0};
    PrefetchPlan prefetch = out->ahead ? *out->ahead : (PrefetchPlan){0};
    EACH_VARIABLE(a) predictors[a] = splat_double(NAN);
    EACH_VECTOR(rows) {
        prefetch_next_lines(&prefetch);
        Lanes lanes = get_lanes(rows, i);
        Jet log_density = {0};
        vector_double information[HESSIAN_SIZE] = {{0}};
        if (any_lane(lanes.is_active)) {
            int active_lane = find_first_lane(lanes.is_active);
            mask_double has_changed = {0}, is_clamped[JET_SIZE] = {{0}};
            EACH_VARIABLE(a) {
                vector_double value = read_clamped_predictor(family, rows, lanes, active_lane, a, &is_clamped[a]);
                if (a >= FIRST_SHAPE) has_changed |= value != predictors[a];
                predictors[a] = value;
            }
            if (any_lane(has_changed)) compute_shape_terms(predictors, is_expected, &shape);
            vector_double y = read_active_column(lanes, active_lane, rows->y, 0);
            mask_double is_valid = is_in_domain(family, y, splat_double(1));
#ifdef HAS_LOG_RESPONSE
            y = log_vector(y);
#endif
            log_density = compute_log_density(family, y, predictors, &shape);
#ifdef HAS_LOG_RESPONSE
            log_density.value -= y;
#endif
            log_density.value = select_or(is_valid, log_density.value, NAN);
            log_density = detach_variables(log_density, is_clamped);
            if (is_expected)
                compute_expected_information(family, y, predictors, &shape, information);
            else
                EACH_PAIR(a, b) information[TRIANGLE_INDEX(a, b)] = -log_density.hessian[TRIANGLE_INDEX(a, b)];
        }
        write_column(lanes, out->loss, 0, -log_density.value);
        total -= apply_weight(lanes, log_density.value);
        EACH_VARIABLE(a) write_column(lanes, out->score, a, log_density.gradient[a]);
        EACH_PAIR(a, b) write_information(lanes, out, a, b, information[TRIANGLE_INDEX(a, b)]);
    }
    if (out->ahead) *out->ahead = prefetch;
    return sum_lanes_double(total);
}
