"""Evaluate arithmetic and B-splines on a few rows with NumPy alone. One pandas Series costs as much as all of this."""

import ast
import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from probreg._formula.expression_syntax import get_column_name, get_dotted_name, parse_expression, reads_columns
from probreg._formula.interpreter import Interpreter
from probreg._formula.splines import compute_b_spline
from probreg._formula.transforms import bind_arguments
from probreg._typing import FloatArray
from probreg._validation.frames import FrameReader

# Takes the columns by name, and the expression's fitted state.
type Program = Callable[[Mapping[str, FloatArray], Mapping[str, Any]], Any]

NUMBER_TYPES = frozenset((float, int))
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
}
_UFUNCS = (np.exp, np.expm1, np.log, np.log1p, np.log2, np.log10, np.sqrt, np.sin, np.cos, np.minimum, np.maximum)
_FUNCTIONS = {prefix + ufunc.__name__: ufunc for ufunc in _UFUNCS for prefix in ("", "np.")} | {"I": np.positive}


def evaluate_arithmetic(expression: str, frame: FrameReader, state: Mapping[str, Any]) -> FloatArray | None:
    """Return the values of a fitted numeric expression, or None if it or its columns need the interpreter."""
    if (program := _compile_expression(expression)) is None:
        return None
    columns = {}
    for name in parse_expression(expression).columns:
        values = frame.list_values(name)
        if not (frame.has_numbers(name) and NUMBER_TYPES.issuperset(map(type, values)) and math.isfinite(sum(values))):
            return None
        columns[name] = np.array(values, float)
    with np.errstate(all="ignore"):
        return program(columns, state)


@functools.lru_cache(maxsize=1024)
def _compile_expression(expression: str) -> Program | None:
    parsed = parse_expression(expression)
    call = parsed.tree
    if not (isinstance(call, ast.Call) and get_dotted_name(call.func) == "bs"):
        return _compile_node(call)
    data, nodes = bind_arguments("bs", call.args, {str(option.arg): option.value for option in call.keywords})
    if "extrapolation" in nodes or any(map(reads_columns, nodes.values())) or (argument := _compile_node(data)) is None:
        return None
    interpreter, key = Interpreter(parsed, {}, {}, {}, lambda name: None), parsed.state_keys[call]
    options = {name: interpreter.evaluate(node) for name, node in nodes.items()}

    def compute_basis(columns: Mapping[str, FloatArray], state: Mapping[str, Any]) -> FloatArray:
        return np.array(list(compute_b_spline(argument(columns, state), **options, _state=state[key]).values())).T

    return compute_basis


def _compile_node(node: ast.expr) -> Program | None:
    if (name := get_column_name(node)) is not None:
        return lambda columns, _: columns[name]
    function: Callable[..., Any] | None
    match node:
        case ast.Constant(value=int(value) | float(value)) if type(value) in NUMBER_TYPES and abs(value) < 2**53:
            number = np.float64(value)
            return lambda columns, _: number
        case ast.UnaryOp(op=symbol, operand=operand):
            function, operands = _OPERATORS.get(type(symbol)), [operand]
        case ast.BinOp(left=left, op=symbol, right=right):
            function, operands = _OPERATORS.get(type(symbol)), [left, right]
        case ast.Call(func=callee, args=operands, keywords=[]):
            function = _FUNCTIONS.get(get_dotted_name(callee) or "")
        case _:
            return None
    programs = [program for operand in operands if (program := _compile_node(operand)) is not None]
    if function is None or len(programs) < len(operands):
        return None
    return lambda columns, state: function(*[program(columns, state) for program in programs])
