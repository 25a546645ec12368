"""Check scalar options and size limits."""

import math
from collections.abc import Collection
from numbers import Integral, Real

import numpy as np

# The maximum order of a dense square matrix that a fit may build: 3.2 GB each.
MAX_MATRIX_ORDER = 20_000


def require_choice(label: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{label} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def has_precision_weights(result: object) -> bool:
    """Return True if the result's `predict_dist` takes `sample_weight`, which divides each row's dispersion."""
    return getattr(result, "weight_type", None) == "precision"


def as_flag(label: str, value: object) -> bool:
    """Return a boolean option. A string such as "False" would be truthy, so it is rejected."""
    if isinstance(value, (int, np.bool_, np.integer)) and value in (0, 1):
        return bool(value)
    raise ValueError(f"{label} must be True or False, not {value!r}.")


def as_number(
    label: str,
    value: object,
    low: float = 0,
    high: float = math.inf,
    *,
    closed: str = "left",
) -> float:
    """Return an option as a float between low and high. `closed` is "left", "right", "both" or "neither"."""
    includes_low, includes_high = closed in ("left", "both"), closed in ("right", "both")
    try:
        number = float(value) if isinstance(value, (float, int, Real)) else math.nan
    except OverflowError, TypeError:  # NumPy registers a duration as an integer
        number = math.nan
    if low < number < high or (includes_low and number == low) or (includes_high and number == high):
        return number
    bounds = f"{'[' if includes_low else '('}{low:g}, {high:g}{']' if includes_high else ')'}"
    raise ValueError(f"{label} must be a number in {bounds}, not {value!r}.")


def as_alpha(value: object) -> float:
    """Return the strength of a penalty, for a fit that does not choose it."""
    if isinstance(value, str) and value == "cv":
        raise ValueError(
            'alpha="cv" is an option of GLMRegressor and GLMClassifier. Use one of them, as in '
            'GLMRegressor("normal", alpha="cv"), or search for a number with sklearn.model_selection.GridSearchCV.'
        )
    return as_number("alpha", value)


def as_count(label: str, value: object, low: int = 1) -> int:
    if isinstance(value, (int, Integral)) and not isinstance(value, bool) and int(value) >= low:
        return int(value)
    raise ValueError(f"{label} must be an integer of at least {low}, not {value!r}.")


def check_element_count(element_count: float, limit: int, description: str, hint: str) -> None:
    """Raise before an allocation of more than `limit` float64 elements."""
    if element_count > limit:
        raise ValueError(
            f"{description} need {8e-9 * element_count:,.0f} GB, and the limit is {8e-9 * limit:g} GB. {hint}"
        )


def check_matrix_order(order: int, description: str, hint: str) -> None:
    """Raise before the allocation of a square matrix whose order exceeds `MAX_MATRIX_ORDER`."""
    if order > MAX_MATRIX_ORDER:
        raise ValueError(
            f"{order:,} {description} need a matrix of {8e-9 * order * order:,.0f} GB, and the limit is "
            f"{MAX_MATRIX_ORDER:,}. {hint}"
        )
