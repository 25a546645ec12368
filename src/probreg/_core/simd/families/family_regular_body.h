/* A family's loops under its default link for regular rows, whose values are valid and far from overflow and underflow.
 * Rows are tested REGULAR_ROWS at a time, and the loops of family_scalar_body.h take the rest.
 *
 * The family's file defines:
 *   is_regular_response        whether y is valid and regular
 *   differentiate_regular      writes the weighted scores and information. Returns the weighted loss up to a constant,
 *                              or zeros if that is no cheaper than the loss.
 *   sum_regular_loss           returns the weighted loss without cancellation, after `differentiate_regular`
 *   has_regular_summary        with HAS_REGULAR_SUMMARY: whether the next function applies
 *   add_regular_loglik_terms   with HAS_REGULAR_SUMMARY: as add_loglik_terms, for all the rows
 */

typedef struct {
    _Alignas(VECTOR_BYTES) double y[REGULAR_ROWS];
    double weight[REGULAR_ROWS], score[REGULAR_ROWS], information[REGULAR_ROWS];
    double exponential[REGULAR_ROWS], factor[REGULAR_ROWS], ratio[REGULAR_ROWS], excess[REGULAR_ROWS];
} RegularBuffers;

INLINE int are_rows_regular(const Family *family, const FamilyBlock *block) {
    mask_double is_regular = ~(mask_double){0};
    if (block->count % ROW_MULTIPLE || block->count > REGULAR_ROWS) return 0;
    EACH_REGULAR_VECTOR(block) {
        is_regular &= is_regular_response(family, load_double(block->y + i));
        is_regular &= abs_vector(load_double(block->predictor + i)) < MAX_REGULAR_PREDICTOR;
    }
    if (block->size) EACH_REGULAR_VECTOR(block) is_regular &= is_regular_factor(load_double(block->size + i));
    return !any_lane(~is_regular);
}

INLINE RegularRows describe_regular_rows(const FamilyBlock *block, const Derivatives *out, RegularBuffers *buffers) {
    RegularRows rows = {
        .count = block->count,
        .is_expected = out->options & INFORMATION_EXPECTED,
        .y = block->y,
        .predictor = block->predictor,
        .weight = get_regular_weights(block),
        .exposure = block->size,
        .score = out->score ? out->score : buffers->score,
        .information = out->information ? out->information : buffers->information,
        .prefetch = out->ahead ? *out->ahead : (PrefetchPlan){0},
        .exponential = buffers->exponential,
        .factor = buffers->factor,
        .ratio = buffers->ratio,
        .excess = buffers->excess,
    };
    if (!block->size || !(properties.has_scale_dispersion || properties.has_trials)) return rows;
    EACH_REGULAR_VECTOR(block) {
        vector_double size = load_double(block->size + i), y = load_double(block->y + i);
        store_double(buffers->weight + i, load_double(rows.weight + i) * size);
        store_double(buffers->y + i, properties.has_trials ? y : y / size);
    }
    rows.y = buffers->y, rows.weight = buffers->weight, rows.exposure = NULL;
    return rows;
}

/* Writes the derivatives and returns the loss. Its logarithms are needed only once if `constant` caches them. */
INLINE double evaluate_regular(const Family *family, RegularRows *rows, LossTerms *constant) {
    const LossTerms terms = differentiate_regular(family, rows);
    if (constant && constant->magnitude) {
        const double loss = terms.value + constant->value;
        if (MAX_LOSS_CANCELLATION * loss > terms.magnitude + constant->magnitude) return loss;
    }
    const double loss = sum_regular_loss(family, rows);
    if (constant) *constant = (LossTerms){loss - terms.value, terms.magnitude};
    return loss;
}

INLINE const double *advance_input(const double *column, ptrdiff_t rows) { return column ? column + rows : NULL; }

INLINE double *advance_output(double *column, ptrdiff_t rows) { return column ? column + rows : NULL; }

static double evaluate_in_chunks(const Family *family, const FamilyBlock *block, const Derivatives *out) {
    RegularBuffers buffers;
    double loss = 0;
    for (ptrdiff_t first = 0, count; first < block->count; first += count) {
        count = block->count - first < REGULAR_ROWS ? block->count - first : REGULAR_ROWS;
        if (count > ROW_MULTIPLE) count &= -ROW_MULTIPLE;
        const FamilyBlock chunk = {count, block->stride, block->y + first, block->predictor + first,
                                   advance_input(block->weight, first), advance_input(block->size, first)};
        const Derivatives chunk_out = {NULL, advance_output(out->score, first), advance_output(out->information, first),
                                       out->options, out->ahead};
        if (!are_rows_regular(family, &chunk)) {
            loss += evaluate_default_link(*family, chunk, chunk_out);
            continue;
        }
        RegularRows rows = describe_regular_rows(&chunk, &chunk_out, &buffers);
        loss += evaluate_regular(family, &rows, family->loss_constant);
        if (out->ahead) *out->ahead = rows.prefetch;
    }
    return loss;
}

#ifdef HAS_REGULAR_SUMMARY
/* Returns 0, and adds nothing, unless all rows are regular. */
static int add_regular_summary(const Family *family, const FamilyBlock *block, int estimate, double *sums) {
    if (family->link != properties.default_link || family->has_precision_weights) return 0;
    if (!has_regular_summary(family, block, estimate) || !are_rows_regular(family, block)) return 0;
    RegularBuffers buffers;
    RegularRows rows = describe_regular_rows(block, &(Derivatives){.options = INFORMATION_EXPECTED}, &buffers);
    const double loss = evaluate_regular(family, &rows, family->loss_constant);
    const double *weights = get_regular_weights(block);
    vector_double pearson = {0}, weight = {0};
    EACH_REGULAR_VECTOR(block) {
        vector_double score = load_double(rows.score + i), expected = load_double(rows.information + i);
        pearson += select_or(expected != 0, score / expected * score, 0), weight += load_double(weights + i);
    }
    sums[SUM_WEIGHT] += sum_lanes_double(weight), sums[SUM_OBSERVATIONS] += sum_lanes_double(weight);
    sums[SUM_DEVIANCE] += 2 * loss, sums[SUM_PEARSON] += sum_lanes_double(pearson);
    add_regular_loglik_terms(family, block, &rows, loss, sums);
    return 1;
}
#endif
