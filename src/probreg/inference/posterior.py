"""A Bayesian fit's posterior, in the form that tables and summaries take."""

import numpy as np

from probreg.inference.coefficients import Inference
from probreg.inference.models import NamedCoefficients, SummaryStatistics
from probreg.linear.bayes.result import BayesFit


def describe_posterior(fit: BayesFit) -> Inference:
    coefficients = NamedCoefficients(fit)
    errors = coefficients.prepend_intercept(fit.intercept_std_error, fit.std_errors).ravel()
    notes = ("Estimates are posterior means, errors are posterior scales, and intervals are credible ones.",)
    return coefficients.build_inference(std_errors=errors, df=fit.df, method="posterior", testable=False, notes=notes)


def get_posterior_statistics(fit: BayesFit) -> SummaryStatistics:
    is_univariate = fit.coef.ndim == 1
    return {
        "Observations": f"{fit.n_obs:,.10g}",
        "Outputs": None if is_univariate else len(fit.coef),
        "Log evidence": float(np.sum(fit.log_evidence)),
        "Prior variance": float(fit.prior_variance) if is_univariate else None,
        "Noise variance": float(fit.noise_variance) if is_univariate else None,
    }
