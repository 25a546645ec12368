"""What `sample_weight` means under each `weight_type`, and how many observations the weighted rows represent."""

from typing import Literal, cast

import numpy as np

from probreg._core.runtime.weight_histogram import build_histogram
from probreg._core.runtime.weight_sums import summarize_weights
from probreg._typing import FloatArray
from probreg._validation import as_contiguous, require_choice

type ResolvedWeightType = Literal["frequency", "relative", "precision"]

WEIGHT_TYPES = ("auto", "frequency", "relative", "precision")
_MAX_PROBABILITY_SUM = 1.001  # allows for rounded and float32 probabilities


def has_integer_values(weights: np.ndarray) -> bool:
    """Return True if every weight is a whole number."""
    return summarize_weights(as_contiguous(weights))[3]


def has_frequency_scale(total: float, is_integer: bool, has_fixed_dispersion: bool) -> bool:
    """Return True if "auto" means "frequency". A `total` of at most 1 is that of probabilities, or of a subset."""
    return is_integer or (has_fixed_dispersion and total > _MAX_PROBABILITY_SUM)


def resolve_weight_type(
    weight_type: str, weights: np.ndarray | None, *, has_fixed_dispersion: bool = False
) -> ResolvedWeightType:
    """Validate `weight_type`, and replace "auto" by the type that `weights` imply.

    Whole numbers are frequencies. Other weights are relative, unless the dispersion is fixed: no estimate then absorbs
    the weights' scale, so the scale carries information, as an exposure in years does for a Poisson rate. Probabilities
    are relative there too: see `has_frequency_scale`.
    """
    require_choice("weight_type", weight_type, WEIGHT_TYPES)
    if weight_type != "auto":
        return cast("ResolvedWeightType", weight_type)
    if weights is None:
        return "frequency"
    total, _, _, is_integer = summarize_weights(as_contiguous(weights))
    return "frequency" if has_frequency_scale(total, is_integer, has_fixed_dispersion) else "relative"


def compute_effective_size(weights: np.ndarray) -> float:
    """Return Kish's effective size: the number of equally weighted rows whose mean is as precise."""
    return summarize_weights(as_contiguous(weights))[1]


def describe_relative_weights(weights: np.ndarray | None, weight_type: str) -> tuple[float | None, FloatArray | None]:
    """Return a result's `row_count` and `weight_histogram`, which are None unless the weights are relative."""
    if weights is None or weight_type != "relative":
        return None, None
    histogram = build_histogram(as_contiguous(weights))
    return float(round(sum(histogram[1].tolist()))), histogram


def count_observations(weights: np.ndarray | None, row_count: int, weight_type: str) -> float:
    """Return the number of observations that the rows represent in standard errors, priors and shrinkage."""
    weight_type = resolve_weight_type(weight_type, weights)
    if weights is None:
        return float(row_count)
    if weight_type == "precision":
        return float(np.count_nonzero(weights))
    return compute_effective_size(weights) if weight_type == "relative" else float(weights.sum())


def require_observations(count: float, threshold: float, purpose: str, weighted: bool) -> None:
    """Raise unless `count` exceeds `threshold`, the number of observations that `purpose` requires."""
    if count > threshold:
        return
    cause = "The weights amount to" if weighted else "There are"
    hint = 'If they are probabilities or decay weights, pass weight_type="relative".' if weighted else "Add rows."
    raise ValueError(f"{cause} {count:.4g} observations, too few for {purpose} (more than {threshold:g}). {hint}")
