"""The transforms that learn a state from the training rows, such as knots or a center, and apply it to any row."""

import ast
import contextlib
import contextvars
import copy
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from probreg._formula.bands import compute_bands
from probreg._formula.row_operations import (
    Basis,
    as_column,
    is_column,
    is_constant,
    promote_to_number,
    require_constants,
)
from probreg._formula.splines import compute_b_spline
from probreg._runtime.optional import import_extra

MAX_BASIS_COLUMNS = 1000
SPLINES = ("bs", "cc", "cr", "cs")
_OWN_TRANSFORMS: dict[str, Callable[..., Any]] = {"bs": compute_b_spline, "cut": compute_bands}

# The state of each call of a transform, by its `ast.dump`.
type TransformStates = dict[str, dict[str, Any]]
_learned_states = contextvars.ContextVar[TransformStates | None]("learned_states", default=None)


@contextlib.contextmanager
def use_learned_states(states: TransformStates) -> Iterator[None]:
    """Make these calls start from their states, and not learn from the rows of a fit, which are a sample."""
    with _learned_states.set(states):
        yield


def create_state(call: ast.Call) -> dict[str, Any]:
    """Return the state with which a call starts: an empty one, except under `use_learned_states`."""
    states = _learned_states.get()
    return copy.deepcopy(states.get(ast.dump(call), {})) if states else {}


def _get_transform(name: str) -> Callable[..., Any]:
    return _OWN_TRANSFORMS.get(name) or import_extra("formulaic.transforms", "formula").TRANSFORMS[name]


@functools.cache
def _get_signature(name: str) -> inspect.Signature:
    return inspect.signature(_get_transform(name))


def bind_arguments(name: str, args: list[Any], keywords: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Return the first argument of a transform's call, and the others by the names of their parameters."""
    (_, data), *options = _get_signature(name).bind_partial(*args, **keywords).arguments.items()
    return data, dict(options)


def apply_transform(name: str, data: Any, options: dict[str, Any], state: dict[str, Any]) -> Any:
    """Return a column or a basis. An empty `state` is filled from `data`."""
    require_constants(name, options)
    if is_constant(data):
        raise ValueError(f"the first argument of {name} must be a column.")
    sizes = (options.get("df") or 0, options.get("degree") or 0, np.size(options.get("knots", ())))
    if max(sizes) > MAX_BASIS_COLUMNS:
        raise ValueError(
            f"{name} is past the limit of {MAX_BASIS_COLUMNS:,} columns. Lower df, degree or the number of knots."
        )
    if name not in ("bs", "poly") and is_column(data) and data.dtype.kind in "mM":
        raise ValueError(f"{name} needs numbers, not times. Write, for example, (x - start).dt.days.")
    is_matrix = isinstance(data, Basis) and data.is_matrix
    data = np.column_stack(list(data.values())) if is_matrix else promote_to_number(data)
    result = _get_transform(name)(data, **options, _state=state)
    result = getattr(result, "__wrapped__", result)
    if not isinstance(result, dict):
        return Basis.from_matrix(result) if np.ndim(result) == 2 else as_column(result)
    basis = result if isinstance(result, Basis) else Basis(result)
    basis.spans_intercept = _spans_intercept(name, options)
    return basis


def _spans_intercept(name: str, options: dict[str, Any]) -> bool:
    has_bound = options.get("lower_bound") is not None or options.get("upper_bound") is not None
    if name not in SPLINES or (has_bound and options.get("extrapolation") == "zero"):
        return False
    return bool(options.get("include_intercept")) if name == "bs" else options.get("constraints") is None


def learns_from_rows(name: str, options: dict[str, Any]) -> bool:
    """Return whether the options leave a part of the transform's state to be computed from the data."""
    if name == "cut":
        return np.ndim(options.get("breaks", 0)) == 0
    if name == "poly":
        return not options.get("raw")
    if name not in SPLINES:
        scale_option = "rescale" if name == "standardize" else "scale"
        return options.get("center", True) is True or options.get(scale_option, True) is True
    minimum_df = options.get("degree", 3) + options.get("include_intercept", False) if name == "bs" else None
    return (
        options.get("lower_bound") is None
        or options.get("upper_bound") is None
        or options.get("df") not in (None, minimum_df)
        or isinstance(options.get("constraints"), str)
    )
