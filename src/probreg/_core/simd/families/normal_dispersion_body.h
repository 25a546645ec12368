/* The dispersion hooks of family_scalar_body.h, for a family whose unit deviance is the dispersion times a chi-square.
 * A family's file includes this after it has defined compute_saturated_base. */
INLINE TaylorTerms compute_dispersion_terms(vector_double dispersion, vector_double log_dispersion) {
    return compute_normal_dispersion_terms(log_dispersion);
}

INLINE void add_loglik_terms(SummaryInput in, RowFit *fit, vector_double *totals) {
    vector_double log_exposure = compute_log_exposure(in, fit), base = compute_saturated_base(fit) - log_exposure;
    ADD_TO_SUM(SUM_SATURATED, base + 0.5 * compute_log_precision(in, log_exposure));
}

INLINE DispersionDerivatives differentiate_dispersion(DispersionInput in, const RowFit *fit) {
    TaylorTerms saturated = compute_normal_dispersion_terms(in.log_dispersion);
    return combine_scale_terms(in, fit, saturated, compute_saturated_base(fit), in.log_exposure);
}
