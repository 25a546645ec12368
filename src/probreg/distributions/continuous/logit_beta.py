"""The logit z of a beta variable with the shapes a and b, which stays accurate where the variable rounds to 0 or 1."""

import numpy as np

from probreg._core.distributions.special import exp, half_deviance, log, log1p
from probreg._typing import FloatArray
from probreg.distributions.univariate import run_kernel

# Beyond this logit, the log density of a beta variable's logit is linear to rounding error.
_LINEAR_LOGIT = 600
# Up to this sum of its shapes, cancellation costs that log density under 1e-13.
_MAX_PLAIN_SHAPE = 100


def compute_logit_log_density(a: FloatArray, b: FloatArray, z: FloatArray) -> FloatArray:
    """Return the log density."""
    return run_kernel("logit_beta", "log_score", z, a, b)


def compute_logit_log_kernel(a: FloatArray, b: FloatArray, z: FloatArray) -> FloatArray:
    """Return the log density minus its maximum, without the gamma functions of the shapes."""
    total = a + b
    if np.max(total, initial=0) <= _MAX_PLAIN_SHAPE:
        entropy = a * log(total / a) + b * log(total / b)
        return a * np.minimum(z, 0) - b * np.maximum(z, 0) - total * log1p(exp(-abs(z))) + entropy
    clipped = np.clip(z, -_LINEAR_LOGIT, _LINEAR_LOGIT)
    odds = exp(clipped)
    deviance = half_deviance(a, total * (odds / (1 + odds))) + half_deviance(b, total / (1 + odds))
    return -deviance - np.where(z > 0, b, a) * abs(z - clipped)


def compute_logit_log_tail(a: FloatArray, b: FloatArray, z: FloatArray, is_upper: bool) -> FloatArray:
    """Return log P(Z > z) or log P(Z <= z). It is NaN unless the shapes are positive and finite."""
    return run_kernel("logit_beta", "logsf" if is_upper else "logcdf", z, a, b)


def compute_logit_quantile(a: FloatArray, b: FloatArray, q: FloatArray, is_upper: bool) -> FloatArray:
    """Return the z whose upper or lower tail is q."""
    return run_kernel("logit_beta", "isf" if is_upper else "ppf", q, a, b)
