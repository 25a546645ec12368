"""Learn the states of a formula's transforms, such as knots and centers, from all chunks of a Dask frame."""

import ast
import functools
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from probreg._data.dask.chunks import Chunk, Chunks
from probreg._data.dask.order_statistics import ValuePasses, compute_quantiles, select_order_statistics
from probreg._formula.expression_syntax import get_dotted_name, reads_columns
from probreg._formula.expressions import evaluate, evaluate_constant, find_learning_transforms
from probreg._formula.row_operations import as_column
from probreg._formula.transforms import TransformStates, apply_transform, bind_arguments, use_learned_states
from probreg._formula.variables import Variable
from probreg._typing import FloatArray
from probreg._validation import as_weights, reject_dask_option, require_finite
from probreg._validation.columns import as_numeric
from probreg._validation.frames import as_frame_reader
from probreg._validation.row_errors import InvalidRowError
from probreg.estimators.dask.chunked_terms import merge_distinct_values, sample_distinct_values
from probreg.estimators.inputs import resolve_column
from probreg.linear.effects.rows import add_arrays

type Options = dict[str, Any]
type State = dict[str, Any]

# Valid data, on which a transform checks its options.
_PLACEHOLDER_VALUES: FloatArray = np.array([0.0, 1.0, 2.0])
_FINITE_RANGE = (-sys.float_info.max, sys.float_info.max)


def learn_transform_states(variables: Iterable[Variable], chunks: Chunks) -> TransformStates:
    """Return the state that each transform in the variables would learn from all rows in memory."""
    calls = {
        ast.dump(call): call
        for variable in variables
        if variable.is_expression
        for call in find_learning_transforms(variable.expression)
    }
    states: TransformStates = {}
    # A call's text is longer than that of any call in its argument, whose state it needs.
    for key in sorted(calls, key=len):
        call, name = calls[key], str(get_dotted_name(calls[key].func))
        argument, nodes = bind_arguments(name, call.args, {str(option.arg): option.value for option in call.keywords})
        if any(map(reads_columns, nodes.values())):
            reject_dask_option(f"An option of {name}() that is computed from a column", "Write it as a number")
        options = {option: evaluate_constant(ast.unparse(node)) for option, node in nodes.items()}
        try:
            states[key] = _LEARNERS[name](name, options, _ArgumentPasses(chunks, ast.unparse(argument), dict(states)))
        except InvalidRowError:
            raise
        except (TypeError, ValueError) as error:
            raise ValueError(f"The formula's term {ast.unparse(call)!r} cannot be evaluated: {error}") from error
    return states


@dataclass(frozen=True)
class _ArgumentPasses:
    """The `ValuePasses` of an expression, in the rows with positive weight."""

    chunks: Chunks
    expression: str
    states: TransformStates

    def __call__[Result](
        self, function: Callable[[FloatArray], Result], merge: Callable[[list[Result]], Result]
    ) -> Result:
        return self.chunks.reduce(functools.partial(_apply_to_argument, self.expression, self.states, function), merge)


def _apply_to_argument[Result](
    expression: str, states: TransformStates, function: Callable[[FloatArray], Result], chunk: Chunk
) -> Result:
    frame = as_frame_reader(chunk["X"])
    assert frame is not None
    weights = as_weights(resolve_column(chunk["sample_weight"], "sample_weight", frame), frame.row_count)
    with use_learned_states(states):
        values = np.asarray(as_numeric(evaluate(expression, frame, weights, {}).values, repr(expression)), float)
    require_finite(values, repr(expression), weights)
    return function(values if weights is None else values[weights > 0])


def _fit_state(name: str, options: Options, values: FloatArray) -> State:
    """Return the state that the transform learns from `values`. This validates the options."""
    state: State = {}
    with np.errstate(all="ignore"):
        apply_transform(name, as_column(values), options, state)
    return state


def _find_range(values: FloatArray) -> FloatArray:
    return np.array([values.min(), values.max()])


def _merge_ranges(parts: list[FloatArray]) -> FloatArray:
    return _find_range(np.concatenate(parts))


class _Moments(NamedTuple):
    row_count: int
    mean: FloatArray
    square_sum: FloatArray  # about the mean


def _compute_moments(values: FloatArray) -> _Moments:
    return _Moments(len(values), values.mean(axis=0), len(values) * values.var(axis=0))


def _merge_moments(parts: list[_Moments]) -> _Moments:
    counts, means, square_sums = map(np.array, zip(*parts, strict=True))
    mean = counts @ means / counts.sum()
    return _Moments(int(counts.sum()), mean, square_sums.sum(axis=0) + counts @ np.square(means - mean))


def _learn_scale(name: str, options: Options, passes: ValuePasses) -> State:
    state = _fit_state(name, options, _PLACEHOLDER_VALUES) if all(map(np.isscalar, options.values())) else None
    if state is None:
        reject_dask_option(f"{name}() with a list as an option", "Give each column a call of its own")
    row_count, mean, square_sum = passes(_compute_moments, _merge_moments)
    if options.get("center", True) is True:
        state["center"] = mean
    if name != "center" and options.get("rescale" if name == "standardize" else "scale", True) is True:
        shift = mean if state["center"] is None else mean - state["center"]
        state["scale"] = np.sqrt((square_sum + row_count * shift**2) / (row_count - state["ddof"]))
    return state


def _learn_polynomials(name: str, options: Options, passes: ValuePasses) -> State:
    """Each pass gives the next coefficients of the three-term recurrence of the orthogonal polynomials."""
    degree = len(_fit_state(name, options, _PLACEHOLDER_VALUES)["alpha"])
    centers: list[float] = []
    norms: list[float] = []
    for _ in range(degree + 1):
        norm, moment = passes(functools.partial(_sum_next_polynomial, tuple(centers), tuple(norms)), add_arrays)
        centers.append(moment / norm if norm else np.nan)
        norms.append(norm)
    return {"alpha": dict(enumerate(centers[:-1])), "norms2": dict(enumerate(norms))}


def _sum_next_polynomial(centers: tuple[float, ...], norms: tuple[float, ...], values: FloatArray) -> FloatArray:
    previous, current = np.zeros(len(values)), np.ones(len(values))
    for index, center in enumerate(centers):
        previous, current = current, (values - center) * current - norms[index] / norms[index - 1] * previous
    return np.array([current @ current, values @ np.square(current)])


def _learn_b_spline(name: str, options: Options, passes: ValuePasses) -> State:
    extremes = passes(_find_range, _merge_ranges)
    # The midpoint of the bounds is a value between them, even if both extremes lie outside.
    given = [options.get("lower_bound"), options.get("upper_bound")]
    bounds = [extreme if bound is None else bound for extreme, bound in zip(extremes, given, strict=True)]
    state = _fit_state(name, options, np.append(extremes, np.mean(bounds)))
    padding = options.get("degree", 3) + 1
    if options.get("df") and (knot_count := len(state["knots"]) - 2 * padding):
        limits = _FINITE_RANGE if options.get("extrapolation") == "extend" else (bounds[0], bounds[1])
        knots = compute_quantiles(passes, limits, np.linspace(0, 1, knot_count + 2)[1:-1])
        return _fit_state(name, options | {"df": None, "knots": knots.tolist()}, extremes)
    return state


def _list_distinct_values(values: FloatArray) -> FloatArray:
    return sample_distinct_values(np.unique(values))


def _learn_cubic_spline(name: str, options: Options, passes: ValuePasses) -> State:
    state = _fit_state(name, options, passes(_list_distinct_values, merge_distinct_values))
    if isinstance(options.get("constraints"), str):
        # The constraint is the mean of the basis over the rows, before any rows outside the bounds are set to 0.
        free_options = options | ({"extrapolation": "extend"} if options.get("extrapolation") == "zero" else {})
        compute_moments = functools.partial(_average_basis, name, free_options, state | {"constraints": None})
        state["constraints"] = passes(compute_moments, _merge_moments).mean[None]
    return state


def _average_basis(name: str, options: Options, state: State, values: FloatArray) -> _Moments:
    return _compute_moments(np.column_stack(list(apply_transform(name, as_column(values), options, state).values())))


def _learn_bands(name: str, options: Options, passes: ValuePasses) -> State:
    if (count := options.get("quantiles")) is None:
        return _fit_state(name, options, passes(_find_range, _merge_ranges))
    _fit_state(name, options | {"labels": None}, _PLACEHOLDER_VALUES)
    fractions = np.arange(1, count) / count
    breaks, _ = select_order_statistics(
        passes, _FINITE_RANGE, lambda size: np.ceil(size * fractions - 1).astype(np.intp)
    )
    return {"breaks": np.unique(breaks)}


_LEARNERS: dict[str, Callable[[str, Options, ValuePasses], State]] = {
    **dict.fromkeys(("center", "scale", "standardize"), _learn_scale),
    **dict.fromkeys(("cc", "cr", "cs"), _learn_cubic_spline),
    "poly": _learn_polynomials,
    "bs": _learn_b_spline,
    "cut": _learn_bands,
}
