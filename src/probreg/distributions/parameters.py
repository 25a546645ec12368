"""Check the parameters and arguments of distributions, and the size of results."""

import math
from typing import Literal

import numpy as np

from probreg._core.distributions.parameter_checks import lies_between
from probreg._typing import BoolArray, FloatArray
from probreg._validation import as_numbers
from probreg._validation.row_errors import create_element_error

type Shape = tuple[int, ...]
type ClosedEnds = Literal["left", "right", "both", "neither"]

# The limit on the result of one call: 32 GB.
MAX_RESULT_SIZE = 4_000_000_000


def as_parameter(
    values: object, name: str, low: float = -math.inf, high: float = math.inf, closed: ClosedEnds = "neither"
) -> FloatArray:
    """Return a float64 copy of a parameter, whose values must lie between `low` and `high`."""
    array = np.array(as_numbers(values, name), dtype=float, order="C")
    require_between(array, name, low, high, closed)
    return array


def require_between(array: np.ndarray, name: str, low: float, high: float, closed: ClosedEnds) -> None:
    """Raise ValueError for the first value outside an interval."""
    has_low, has_high = closed in ("left", "both"), closed in ("right", "both")
    if lies_between(array, low, high, has_low, has_high):
        return
    is_valid = (array >= low if has_low else array > low) & (array <= high if has_high else array < high)
    bounds = f"{'[' if has_low else '('}{low:g}, {high:g}{']' if has_high else ')'}"
    raise create_value_error(f"{name} must lie in {bounds}, but it is", array, ~is_valid)


def create_value_error(subject: str, array: np.ndarray, is_invalid: BoolArray, hint: str = "") -> ValueError:
    """Return an error that continues `subject` with the first invalid value, as in "-1.0 in row 3"."""
    index = tuple(np.argwhere(is_invalid)[0])
    return create_element_error(f"{subject} {array[index]}", index[:1], f". {hint}" if hint else ".")


def broadcast_shapes(shapes: list[Shape]) -> Shape:
    """Return `np.broadcast_shapes(*shapes)`, with a fast path for shapes that are equal or empty."""
    longest = max(shapes, key=len)
    for shape in shapes:
        if shape and shape != longest:
            return np.broadcast_shapes(*shapes)
    return longest


def check_result_shape(shape: Shape) -> int:
    """Return the element count of a result, or raise ValueError if it is too large to allocate."""
    if (element_count := math.prod(shape)) > MAX_RESULT_SIZE:
        raise ValueError(
            f"The result would have the shape {shape}, and the limit is {MAX_RESULT_SIZE:,} elements. Split the call."
        )
    return element_count
