"""Confidence intervals for a mean that depends on several predictors."""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

from probreg._typing import FloatArray
from probreg.families.distributional import Distributional
from probreg.families.links import apply_link, invert_link

# The step of a finite difference, in standard errors of the predictor, and its limit for a predictor without units.
_RELATIVE_STEP = _MAX_UNIT_FREE_STEP = 1e-3


def compute_delta_method_bounds(
    family: Distributional,
    compute_mean: Callable[[FloatArray], FloatArray],
    predictors: FloatArray,
    covariance: FloatArray,
    coverage: float,
    df: float = math.inf,
) -> FloatArray:
    """Return 2 x rows bounds, which are NaN where the mean is not finite.

    `covariance` is that of each row's leading predictors. The interval is symmetric in the logit of a bounded mean, in
    the log of a positive one, and otherwise in the mean.
    """
    low, high = family.mean_range
    link = "identity" if low == -math.inf else "log" if high == math.inf else "logit"
    origin, width = (low, high - low) if link == "logit" else (0.0, 1.0)

    def compute_linked_mean(values: FloatArray) -> FloatArray:
        return apply_link(link, (compute_mean(values) - origin) / width)

    gradient = np.zeros(covariance.shape[:2])
    with np.errstate(all="ignore"):
        for k, shift in enumerate(np.eye(family.n_predictors)[: covariance.shape[1]]):
            step = _RELATIVE_STEP * np.sqrt(covariance[:, k, k])
            step = step if k == 0 and family.location_scale else np.minimum(step, _MAX_UNIT_FREE_STEP)
            above, below = (compute_linked_mean(predictors + sign * np.outer(step, shift)) for sign in (1, -1))
            gradient[:, k] = np.where((step > 0) & (above != below), (above - below) / (2 * step), 0)
        margin = special.stdtrit(df, (1 + coverage) / 2) * np.sqrt(
            np.einsum("ni,nij,nj->n", gradient, covariance, gradient)
        )
        center = compute_linked_mean(predictors)
        bounds = origin + width * invert_link(link, np.stack([center - margin, center + margin]))
    return np.where(np.isfinite(bounds).any(axis=0), bounds, np.nan)
