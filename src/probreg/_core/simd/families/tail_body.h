/* The loop that gives minus the log probability of an interval: `evaluate_intervals`. y holds the two bounds.
 *
 * A family's file includes this after tail_inline.h, and after it has defined:
 *   compute_tail   the Tail at a finite bound, which may lie outside the support
 * The family has at most JET_SIZE predictors.
 */

/* Infinite bounds are replaced by a finite one of another lane, and an infinite bound alone is not evaluated. */
OUTLINE Tail compute_bound_tail(TailInput *in, vector_double bound) {
    mask_double is_infinite = abs_vector(bound) == INFINITY;
    Tail tail = {0};
    if (any_lane(~is_infinite)) {
        in->bound = select_or(~is_infinite, bound, bound[find_first_lane(~is_infinite)]);
        tail = compute_tail(in);
    }
    return any_lane(is_infinite) ? restrict_support(tail, bound == -INFINITY, bound == INFINITY) : tail;
}

/* The difference is taken on the side of the lower bound's tail, where it does not cancel. */
INLINE Jet subtract_tails(Tail lower, Tail upper) {
    Jet beyond_upper = select_side(upper, lower.is_upper);
    Jet total = select_jet(lower.is_upper, lower.log, beyond_upper);
    Jet excluded = select_jet(lower.is_upper, beyond_upper, lower.log);
    mask_double has_excluded = excluded.value != -INFINITY;
    if (!any_lane(has_excluded)) return total;
    return select_jet(has_excluded, add_jets(total, log_complement_jet(subtract_jets(excluded, total))), total);
}

static double evaluate_intervals(const Family *family, const FamilyBlock *rows, const Derivatives *out) {
    vector_double total = {0};
    EACH_VECTOR(rows) {
        Lanes lanes = get_lanes(rows, i);
        Jet log_probability = {0};
        if (any_lane(lanes.is_active)) {
            int lane = find_first_lane(lanes.is_active);
            TailInput in = {family, .size = splat_double(1)};
            mask_double is_clamped[JET_SIZE] = {{0}};
            if (rows->size) in.size = read_active_column(lanes, lane, rows->size, 0);
            EACH_VARIABLE(a) if (a < family->predictors)
                in.predictors[a] = read_clamped_predictor(family, rows, lanes, lane, a, &is_clamped[a]);
            Tail lower = compute_bound_tail(&in, read_active_column(lanes, lane, rows->y, 0));
            Tail upper = compute_bound_tail(&in, read_active_column(lanes, lane, rows->y, 1));
            log_probability = detach_variables(subtract_tails(lower, upper), is_clamped);
        }
        write_column(lanes, out->loss, 0, -log_probability.value);
        total -= apply_weight(lanes, log_probability.value);
        EACH_VARIABLE(a) if (a < family->predictors) write_column(lanes, out->score, a, log_probability.gradient[a]);
        EACH_PAIR(a, b) if (a < family->predictors)
            write_information(lanes, out, a, b, -log_probability.hessian[TRIANGLE_INDEX(a, b)]);
    }
    return sum_lanes_double(total);
}
