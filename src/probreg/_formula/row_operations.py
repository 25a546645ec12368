"""The operations that a formula may apply to columns. Each computes a row's value from that row alone.

A column is a pandas Series with a default index. Anything that is not a Series or a `Basis` is a constant.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from probreg._formula.expression_syntax import ELEMENTWISE_FUNCTIONS, FORMAT_1_FUNCTIONS, FORMAT_1_OPERATORS
from probreg._runtime.optional import import_extra
from probreg._runtime.tasks import map_row_spans
from probreg._validation.levels import LevelIndex

# For each function that is not a ufunc: the parameters that may be columns. The others must be constants.
_COLUMN_PARAMETERS: dict[str, tuple[int | str, ...]] = {
    "around": (0,),
    "clip": (0, 1, 2, "a_min", "a_max", "min", "max"),
    "digitize": (0,),
    "float32": (0,),
    "float64": (0,),
    "int32": (0,),
    "int64": (0,),
    "interp": (0,),
    "isclose": (0, 1),
    "nan_to_num": (0,),
    "polyval": (1,),
    "round": (0,),
    "searchsorted": (1,),
    "sinc": (0,),
    "where": (0, 1, 2),
}
_CONSTANT_FUNCTIONS = ("arange", "array", "asarray", "datetime64", "geomspace", "linspace", "logspace", "timedelta64")
_BOOLEAN_FUNCTIONS = ("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "maximum", "minimum", "fmax", "fmin")
_ARITHMETIC_METHODS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_METHOD_ALIASES = {"div": "truediv", "divide": "truediv", "subtract": "sub", "multiply": "mul"}
_METHODS = ("abs", "fillna", "isna", "isnull", "notna", "notnull", "round", "copy")
_METHODS_WITH_COLUMN_ARGUMENTS = ("clip", "mask", "where")
ACCESSOR_METHODS = {
    "str": (
        *("capitalize", "casefold", "contains", "count", "endswith", "extract", "find", "fullmatch", "get", "isalnum"),
        *("isalpha", "isdecimal", "isdigit", "islower", "isnumeric", "isspace", "istitle", "isupper", "len", "ljust"),
        *("lower", "lstrip", "match", "normalize", "pad", "removeprefix", "removesuffix", "replace", "rfind", "rjust"),
        *("rsplit", "rstrip", "slice", "split", "startswith", "strip", "swapcase", "title", "upper", "zfill"),
    ),
    "dt": ("ceil", "day_name", "floor", "month_name", "normalize", "round", "strftime", "total_seconds", "tz_convert"),
}
DATE_PROPERTIES = (
    *("day", "day_of_week", "day_of_year", "dayofweek", "dayofyear", "days", "days_in_month", "hour", "is_leap_year"),
    *("is_month_end", "is_month_start", "is_quarter_end", "is_quarter_start", "is_year_end", "is_year_start"),
    *("minute", "month", "quarter", "second", "seconds", "weekday", "year"),
)

ROW_DEPENDENCE_HINT = (
    "If it depends on the other rows, predictions would change with the batch. Use center() or scale(), which store "
    "what they learn, or compute the term as a column."
)

type Function = Callable[..., Any]


class Basis(dict[int, Any]):
    """Several numeric columns by their labels, such as a spline's."""

    spans_intercept = False  # whether the columns add up to 1 in every row, whatever the data
    is_matrix = False  # whether a stateful transform takes the columns at once, and not one by one
    stacked: np.ndarray | None = None  # the columns as rows x columns, if they are views of one array

    @classmethod
    def from_matrix(cls, matrix: Any) -> Basis:
        basis = cls(enumerate(np.asarray(matrix, float).T, start=1))
        basis.is_matrix = True
        return basis


@functools.cache
def _get_series_type() -> Any:
    return import_extra("pandas", "formula").Series


def is_column(value: object) -> bool:
    return isinstance(value, _get_series_type())


def as_column(values: Any) -> Any:
    if np.ndim(values) != 1:
        raise ValueError("an operation gave several values for each row. Select one, or compute it as a column.")
    return values if is_column(values) else _get_series_type()(values, copy=False)


def is_constant(value: object) -> bool:
    if isinstance(value, Basis) or is_column(value):
        return False
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, (list, tuple, set)) else ()
    return all(map(is_constant, parts))


def require_constants(name: str, *values: object) -> None:
    if not is_constant(values):
        raise ValueError(f"{name} takes a constant where it was given a column, which would depend on the other rows.")


def apply_elementwise(function: Function, *operands: Any) -> Any:
    """Apply a function to columns and scalars, or to each column of a basis."""
    if is_constant(operands):
        return function(*operands)
    if bases := [operand for operand in operands if isinstance(operand, Basis)]:
        result = Basis()
        result.is_matrix = bases[0].is_matrix
        for label in bases[0]:
            columns = [as_column(operand[label]) if isinstance(operand, Basis) else operand for operand in operands]
            result[label] = apply_elementwise(function, *columns)
        return result
    if any(not is_column(operand) and (np.ndim(operand) or isinstance(operand, (dict, set))) for operand in operands):
        raise ValueError("a list would be paired with the rows by position. Use isin(), or make it a column.")
    return as_column(function(*operands))


def decode_categorical(value: Any) -> Any:
    """Return a categorical column's values, so that no result depends on which levels the batch has."""
    if is_column(value) and value.dtype == "category":
        return value.astype(value.dtype.categories.dtype if not value.hasnans else object)
    return value


def _is_boolean(value: Any) -> bool:
    return isinstance(value, bool) or getattr(value, "dtype", None) == np.bool_


def _is_text(value: Any) -> bool:
    return isinstance(value, str) or (is_column(value) and value.dtype.kind == "O")


def promote_to_number(value: Any) -> Any:
    """Booleans count as 0 and 1, as in R. NumPy would add them as a logical or, and take logarithms in float16."""
    return value * 1.0 if _is_boolean(value) else decode_categorical(value)


def _as_boolean(value: Any) -> Any:
    if _is_boolean(value):
        return np.bool_(value) if isinstance(value, bool) else value
    value = decode_categorical(value)
    if not np.all((value == 0) | (value == 1)):
        raise ValueError("&, | and ~ take booleans, or the numbers 0 and 1. Write a comparison, such as (x > 0).")
    return np.equal(value, 1)


def _compute_operation(name: str, *operands: Any) -> Any:
    if name in ("and_", "or_", "invert"):
        return getattr(operator, name)(*map(_as_boolean, operands))
    if name in ("mul", "pow") and all(map(_is_boolean, operands)):
        if name == "pow":
            raise ValueError("^ and ** are powers. For the exclusive or of two booleans, write a != b.")
        return operands[0] & operands[1]
    numbers = list(map(promote_to_number, operands))
    if name != "add":
        _reject_text(*numbers)
    elif any(map(_is_text, numbers)):
        # Without rows, the type of a column is not known.
        numbers = [item.astype(str) if is_column(item) and item.empty else item for item in numbers]
    return _get_operator(name)(*numbers)


def _get_operator(name: str) -> Function:
    # A power of Python integers could take unbounded time.
    return (lambda base, exponent: base ** (exponent * 1.0)) if name == "pow" else getattr(operator, name)


def _reject_text(*operands: Any) -> None:
    """NumPy and pandas would order text alphabetically, and repeat it under `*`."""
    for operand in map(decode_categorical, operands):
        if _is_text(operand) and len(operand):
            example = operand if isinstance(operand, str) else operand.iloc[0]
            raise ValueError(f"it needs numbers, but an operand is text, such as {example!r}.")


def apply_operator(name: str, *operands: Any) -> Any:
    """Apply the arithmetic or logical function of that name in `operator`."""
    return apply_elementwise(functools.partial(_compute_operation, name), *operands)


def _match_type(constant: Any, column: Any) -> Any:
    """Return text as a number if the column holds numbers, since a CSV reader may deliver codes as 1 or as "1"."""
    values = column.dtype.categories if column.dtype == "category" else column
    if values.dtype.kind in "fiub" and isinstance(constant, str) and len(column):
        try:
            return float({"true": "1", "false": "0"}.get(constant.lower(), constant))
        except ValueError:
            raise ValueError(f"it compares numbers or booleans with the text {constant!r}.") from None
    return constant


def _apply_to_matches(function: Function, column: Any, constants: Sequence[Any]) -> Any:
    """Apply a function to the column, with each text replaced by the constant that it matches as a level."""
    if column.empty or not _is_text(decode_categorical(column[:1])):
        return function(decode_categorical(column))
    codes, distinct = column.factorize(use_na_sentinel=False)
    values = distinct.tolist()
    matches = LevelIndex(constants := list(dict.fromkeys(constants))).find_codes(values, "The column")
    values = [value if code < 0 else constants[code] for value, code in zip(values, matches, strict=True)]
    return as_column(function(import_extra("pandas", "formula").Series(values, dtype=object)).array.take(codes))


def _compare_operands(name: str, left: Any, right: Any) -> Any:
    operands = [left, right]
    if is_column(left) != is_column(right):
        if name in ("eq", "ne"):
            column, constant = operands if is_column(left) else operands[::-1]
            compare = functools.partial(getattr(operator, name), _match_type(constant, column))
            return _apply_to_matches(compare, column, [constant])
        operands = [left, _match_type(right, left)] if is_column(left) else [_match_type(left, right), right]
    operands = list(map(decode_categorical, operands))
    if name not in ("eq", "ne") and any(is_column(value) and _is_text(value) and len(value) for value in operands):
        raise ValueError(
            "text has no order. Make the column an ordered categorical (an Enum in polars), or use isin()."
        )
    return getattr(operator, name)(*operands)


def apply_comparison(name: str, left: Any, right: Any) -> Any:
    return apply_elementwise(functools.partial(_compare_operands, name), left, right)


def compute_ranks(value: Any, levels: Sequence[Any]) -> Any:
    """Return the index among an ordered categorical's levels of a constant, or of each value in a column."""
    ranks = {_format_number(level): float(rank) for rank, level in enumerate(levels)}

    def get_rank(level: Any) -> float:
        if _format_number(level) not in ranks:
            raise ValueError(f"{level!r} is not among the ordered levels {list(levels)!r}.")
        return ranks[_format_number(level)]

    return _map_distinct(value, get_rank).astype(float) if is_column(value) else get_rank(value)


def _map_distinct(column: Any, function: Function) -> Any:
    codes, distinct = column.factorize(use_na_sentinel=False)
    return as_column(as_column(list(map(function, distinct.tolist()))).array.take(codes))


def _format_number(value: Any) -> str:
    """Integer columns are read as floats, and their text must not gain a ".0"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _is_in(column: Any, values: Any) -> Any:
    require_constants("isin", values)
    values = [values] if np.isscalar(values) else list(values)
    members = [_match_type(value, column) for value in values]
    return _apply_to_matches(operator.methodcaller("isin", members), column, values)


def _convert_type(column: Any, dtype: Any = None) -> Any:
    if dtype is None:
        return column
    if dtype in (str, "str", "string"):
        return _map_distinct(column, _format_number).astype(str)
    return column if dtype == "category" and column.dtype == "category" else decode_categorical(column).astype(dtype)


def _map_values(column: Any, mapping: Any) -> Any:
    if isinstance(mapping, np.ufunc):
        return _apply_ufunc(mapping, column)
    if not isinstance(mapping, dict) or not is_constant(mapping):
        raise ValueError("map and apply take a dict of constants or a NumPy ufunc.")
    typed_mapping = {_match_type(key, column): value for key, value in mapping.items()}
    return _apply_to_matches(operator.methodcaller("map", typed_mapping), column, list(mapping))


def _replace_values(column: Any, to_replace: Any, *value: Any, **options: Any) -> Any:
    require_constants("replace", to_replace, value, options)
    return decode_categorical(column).replace(to_replace, *value, **options)


def _call_method(name: str, column: Any, *args: Any, **options: Any) -> Any:
    if unsupported := {"inplace", "limit", "method", "axis"} & options.keys():
        raise ValueError(f"{name} does not take {min(unsupported)}= in a formula.")
    if name == "clip":
        _reject_text(column)
    if name not in _METHODS_WITH_COLUMN_ARGUMENTS:
        require_constants(name, args, options)

    def call_with(receiver: Any, *values: Any) -> Any:
        values = tuple(map(decode_categorical, values))
        method = getattr(decode_categorical(receiver), name)
        return method(*values[: len(args)], **dict(zip(options, values[len(args) :], strict=True)))

    return apply_elementwise(call_with, column, *args, *options.values())


def find_method(name: str) -> Function | None:
    """Return the Series method of that name as a function of the column, or None if it is not allowed."""
    name = _METHOD_ALIASES.get(name, name)
    if name in _ARITHMETIC_METHODS:
        return functools.partial(apply_operator, name)
    if name in (*_METHODS, *_METHODS_WITH_COLUMN_ARGUMENTS):
        return functools.partial(_call_method, name)
    methods: dict[str, Function] = {
        "apply": _map_values,
        "astype": _convert_type,
        "isin": _is_in,
        "map": _map_values,
        "replace": _replace_values,
        "to_numpy": _convert_type,
    }
    return methods.get(name)


def _apply_ufunc(ufunc: np.ufunc, *operands: Any) -> Any:
    if len(operands) != ufunc.nin:
        # NumPy would take a further argument as the output array, and ignore its values.
        hint = " For another base, write log(x) / log(base)." if ufunc is np.log else ""
        raise ValueError(f"{ufunc.__name__} takes {ufunc.nin} argument(s), not {len(operands)}.{hint}")
    _reject_text(*operands)
    keeps_booleans = ufunc.__name__ in _BOOLEAN_FUNCTIONS
    if ufunc.nin == ufunc.nout == 1 and is_column(operands[0]) and operands[0].dtype == np.float64:
        # pandas takes ten times as long to dispatch a ufunc as NumPy takes to apply it to a few rows.
        return as_column(_apply_in_spans(ufunc, operands[0].to_numpy()))
    return apply_elementwise(ufunc, *map(decode_categorical if keeps_booleans else promote_to_number, operands))


def _apply_in_spans(ufunc: np.ufunc, values: np.ndarray) -> np.ndarray:
    result = np.empty(len(values), ufunc.resolve_dtypes((values.dtype, None))[1])
    map_row_spans(lambda rows: ufunc(values[rows], out=result[rows]), len(values), None)
    return result


def _apply_numpy_function(name: str, *args: Any, **options: Any) -> Any:
    arguments: dict[int | str, Any] = dict([*enumerate(args), *options.items()])
    column_keys = [key for key in arguments if key in _COLUMN_PARAMETERS[name]]
    require_constants(name, *(value for key, value in arguments.items() if key not in column_keys))
    if name != "where":
        _reject_text(*map(arguments.get, column_keys))
    elif len(args) != 3:
        raise ValueError("where takes a condition and two values.")

    def call_with(*columns: Any) -> Any:
        values = arguments | dict(zip(column_keys, map(decode_categorical, columns), strict=True))
        return getattr(np, name)(*map(values.get, range(len(args))), **{key: values[key] for key in options})

    return apply_elementwise(call_with, *map(arguments.get, column_keys))


def _select_by_conditions(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = _apply_numpy_function("where", condition, choice, default)
    return default


def _reduce_across_columns(name: str, columns: Any, axis: int | None = None) -> Any:
    if axis != 0 or not isinstance(columns, list) or not all(map(is_column, columns)):
        raise ValueError(
            f"np.{name} is a function of one row only for a list of columns with axis=0. {ROW_DEPENDENCE_HINT}"
        )
    _reject_text(*columns)
    return as_column(getattr(np, name)(list(map(promote_to_number, columns)), axis=0))


def _stack_columns(columns: Sequence[Any]) -> Basis:
    if not all(map(is_column, columns)):
        raise ValueError("np.column_stack takes a list of columns.")
    return Basis.from_matrix(np.column_stack(columns))


def _create_constant(name: str, *args: Any, **options: Any) -> Any:
    if name in ("array", "asarray") and len(args) == 1 and is_column(args[0]):
        return _convert_type(args[0], **options)
    require_constants(f"np.{name}", args, options)
    return getattr(np, name)(*args, **options)


def find_function(name: str) -> Function | None:
    """Return the function that a name such as ``log`` or ``np.hypot`` stands for, or None if it is not allowed."""
    namespace, _, member = name.rpartition(".")
    if namespace == "format_1" and member in (*FORMAT_1_OPERATORS, *FORMAT_1_FUNCTIONS):
        function = _get_operator(member) if member in FORMAT_1_OPERATORS else getattr(np, member)
        return lambda *args, **options: apply_elementwise(functools.partial(function, **options), *args)
    if name == "exp10":
        return functools.partial(apply_operator, "pow", 10.0)
    if namespace != "np" and name not in (*ELEMENTWISE_FUNCTIONS, "exp2", "round"):
        return None
    ufunc = vars(np).get(member)
    if isinstance(ufunc, np.ufunc) and ufunc.signature is None and ufunc.nout == 1:
        return functools.partial(_apply_ufunc, ufunc)
    if member in _COLUMN_PARAMETERS:
        return functools.partial(_apply_numpy_function, member)
    if member in ("all", "any", "max", "mean", "median", "min", "prod", "std", "sum"):
        return functools.partial(_reduce_across_columns, member)
    if member in _CONSTANT_FUNCTIONS:
        return functools.partial(_create_constant, member)
    functions: dict[str, Function] = {"column_stack": _stack_columns, "isin": _is_in, "select": _select_by_conditions}
    return functions.get(member)
