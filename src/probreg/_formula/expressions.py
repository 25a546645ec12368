"""Evaluate one expression of a formula, such as ``bs(age, df=5)``, on the columns of a frame."""

import ast
import dataclasses
import datetime
import functools
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from probreg._core.design.levels import map_codes
from probreg._formula.expression_syntax import (
    CODINGS,
    get_column_name,
    get_dotted_name,
    parse_expression,
    reads_columns,
)
from probreg._formula.interpreter import Interpreter
from probreg._formula.row_operations import Basis, is_column, require_constants
from probreg._formula.transforms import SPLINES, bind_arguments, learns_from_rows
from probreg._runtime.optional import import_extra
from probreg._typing import FloatArray
from probreg._validation import MAX_MATRIX_ORDER, require_finite
from probreg._validation.columns import CodedColumn, as_coded, sort_levels
from probreg._validation.frames import FrameReader
from probreg._validation.labels import read_vector
from probreg._validation.levels import LevelIndex
from probreg._validation.numeric_text import reject_numeric_text
from probreg._validation.row_errors import InvalidRowError

# The size limit of a frame that is expanded to a dense matrix: 16 GB.
MAX_DENSE_ELEMENT_COUNT = 2_000_000_000
_UTC_OFFSET_PATTERN = r":\d\d(?:\.\d+)?(?:Z|[+-]\d\d(?::?\d\d)?)$"


@dataclass(frozen=True)
class VariableValues:
    """The values of a column or an expression: a vector, a basis of several columns, or codes."""

    values: np.ndarray | CodedColumn
    labels: tuple[str, ...] | None = None
    spans_intercept: bool = False
    contrasts: Any = None  # A formulaic Contrasts object.

    def compute_coding(self, levels: list[Any]) -> tuple[int, FloatArray | None, tuple[str, ...] | None]:
        """Return the base level's code, and the contrasts with their labels unless they are indicators."""
        if self.contrasts is None:
            return 0, None, None
        if hasattr(self.contrasts, "base"):
            other_levels = set(self.contrasts.get_coding_column_names(levels, reduced_rank=True))
            return next(code for code, level in enumerate(levels) if level not in other_levels), None, None
        row_count = len(self.values.codes if isinstance(self.values, CodedColumn) else self.values)
        if len(levels) - 1 > MAX_MATRIX_ORDER or row_count * (len(levels) - 1) > MAX_DENSE_ELEMENT_COUNT:
            raise ValueError(
                f"The coding in C() needs a dense matrix of {row_count:,} rows and {len(levels) - 1:,} columns, and "
                f"the limit is {MAX_MATRIX_ORDER:,} columns and {MAX_DENSE_ELEMENT_COUNT:,} elements. Drop the column "
                "if it is an identifier, merge its rare levels, or use the default coding."
            )
        matrix = self.contrasts.get_coding_matrix(levels, reduced_rank=True)
        return 0, matrix.to_numpy(float), tuple(map(str, matrix.columns))


def list_required_columns(expression: str) -> list[str]:
    return list(parse_expression(expression).columns)


def evaluate(expression: str, frame: FrameReader, weights: FloatArray | None, state: dict[str, Any]) -> VariableValues:
    """Return an expression's values. Knots and centers are read from `state`, or learned into it if it has none.

    Only rows with positive weight are evaluated. The others get zeros.
    """
    parsed = parse_expression(expression)
    has_weight = None if weights is None or weights.all() else weights > 0
    columns = {}
    for name in parsed.columns:
        column = _read_column(frame, name, name == _get_categorized_column(parsed.tree), weights, state)
        columns[name] = column if has_weight is None else column[has_weight].reset_index(drop=True)
    interpreter = Interpreter(parsed, columns, state, _get_builtins(), functools.partial(_get_declared_order, frame))
    try:
        with np.errstate(all="ignore"):
            evaluated = _as_evaluated(interpreter.evaluate(parsed.tree), expression)
    except MemoryError:
        raise
    except Exception as error:
        for name, column in columns.items():
            if column.dtype == "category" and name != _get_categorized_column(parsed.tree):
                reject_numeric_text(coded := as_coded(frame[name]), coded.levels, name)
        raise ValueError(f"The formula's term {expression!r} cannot be evaluated: {error}") from error
    return evaluated if has_weight is None else _fill_unweighted_rows(evaluated, has_weight)


def evaluate_constant(expression: str) -> Any:
    """Return the value of an expression that reads no column. A tuple becomes a list."""
    parsed = parse_expression(expression)
    return Interpreter(parsed, {}, {}, {}, lambda name: None).evaluate(parsed.tree)


def find_learning_transforms(expression: str) -> list[ast.Call]:
    """Return the calls in a valid expression whose knots, center or scale are computed from the training rows."""
    parsed = parse_expression(expression)
    interpreter = Interpreter(parsed, {}, {}, _get_builtins(), lambda name: None)

    def is_learning(call: ast.Call) -> bool:
        name = str(get_dotted_name(call.func))
        _, nodes = bind_arguments(name, call.args, {str(option.arg): option.value for option in call.keywords})
        return any(map(reads_columns, nodes.values())) or learns_from_rows(
            name, {option: interpreter.evaluate(node) for option, node in nodes.items()}
        )

    return list(filter(is_learning, parsed.state_keys))


def is_reparametrization(expression: str) -> bool:
    """Return whether the expression's columns and a constant span the same space, whatever it learns."""
    tree = parse_expression(expression).tree
    function_name = get_dotted_name(getattr(tree, "func", tree))
    return find_learning_transforms(expression) == [tree] and function_name not in (*SPLINES, "cut")


def find_identity_column(expression: str) -> str | None:
    """Return the column that the expression returns unchanged, as ``I(x)`` and ``{x}`` do, or None."""
    node = parse_expression(expression).tree
    while isinstance(node, ast.Call) and get_dotted_name(node.func) == "I" and len(node.args) == 1:
        node = node.args[0]
    return get_column_name(node)


def _get_categorized_column(node: ast.expr) -> str | None:
    """Return the column that `C(...)` is applied to. It is read as levels, even if it holds dates or numbers."""
    if isinstance(node, ast.Call) and get_dotted_name(node.func) == "C" and node.args:
        return get_column_name(node.args[0])
    return None


@functools.cache
def _get_builtins() -> dict[str, Any]:
    transforms = import_extra("formulaic.transforms", "formula").TRANSFORMS
    codings = {f"contr.{name}": coding for name, coding in vars(transforms["contr"]).items() if name[0] != "_"}

    def hash_levels(values: Any, levels: int) -> VariableValues:
        require_constants("hashed", levels)
        return _create_categorical(values if values.empty else np.asarray(transforms["hashed"](values, levels)))

    functions = {"C": _create_categorical, "I": lambda values: values, "hashed": hash_levels}
    return codings | {name: transforms[name] for name in CODINGS} | functions


def _create_categorical(values: Any, contrasts: Any = None, *, levels: list[Any] | None = None) -> VariableValues:
    if isinstance(values, list):
        raise ValueError("the first argument of C() must be a column.")
    require_constants("C", contrasts, levels)
    contrasts = contrasts() if callable(contrasts) else contrasts
    if contrasts is not None and not hasattr(contrasts, "get_coding_matrix"):
        raise ValueError("The second argument of C() must be a coding, such as contr.treatment('a') or contr.sum.")
    coded = as_coded(read_vector(values, "The argument of C()"))
    if levels is not None:
        # Levels that are not listed follow the listed ones, so that they are reported like any other.
        listed = LevelIndex(np.asarray(levels, object).tolist()).find_codes(coded.levels, "The argument of C()")
        ranks = {level: rank if rank >= 0 else len(levels) for level, rank in zip(coded.levels, listed, strict=True)}
        order = {level: code for code, level in enumerate(sorted(sort_levels(coded.levels), key=ranks.__getitem__))}
        code_map = np.array([*(order[level] for level in coded.levels), -1], np.int32)
        coded = dataclasses.replace(coded, codes=map_codes(coded.codes, code_map), levels=list(order), ordered=True)
    return VariableValues(coded, contrasts=contrasts)


def _get_declared_order(frame: FrameReader, name: str) -> list[Any] | None:
    series = frame.get_series(name)
    is_ordered = series.dtype in (nw.Categorical, nw.Enum) and nw.is_ordered_categorical(series)
    return list(as_coded(frame[name]).levels) if is_ordered else None


def _read_column(
    frame: FrameReader, name: str, as_levels: bool, weights: FloatArray | None, state: dict[str, Any]
) -> Any:
    """Return a copy of the column as a Series. A missing value raises here, because a comparison would hide it."""
    pandas = import_extra("pandas", "formula")
    if not (as_levels or frame.has_numbers(name)):
        native = frame.get_series(name)
        if native.dtype == nw.String and f"time zone of {name}" in state:
            native = _parse_times(native, name)
        if _has_time_values(native):
            require_finite(np.where(native.is_null().to_numpy(), np.nan, 0), f"Column {name!r}", weights)
            return _read_times(native, name, state)
    column = frame.read_levels(name) if as_levels else frame[name]
    if not isinstance(column, CodedColumn):
        require_finite(column, f"Column {name!r}", weights)
        return pandas.Series(column.astype(float), copy=False)
    if column.codes.min(initial=0) < 0:
        require_finite(np.where(column.codes < 0, np.nan, 0), f"Column {name!r}", weights)
    if len(column.levels) and all(isinstance(level, bool) for level in column.levels):
        return pandas.Series(np.array([*column.levels, False], bool)[column.codes])
    codes, levels = column.codes, list(column.levels)
    if not column.ordered and (ordered := sort_levels(levels)) != levels:
        ranks = {level: rank for rank, level in enumerate(ordered)}
        codes, levels = map_codes(codes, np.array([*map(ranks.__getitem__, levels), -1], np.int32)), ordered
    return pandas.Series(pandas.Categorical.from_codes(codes, levels))


def _parse_times(series: nw.Series[Any], name: str) -> nw.Series[Any]:
    """Return ISO text as times. Any other layout may have the day and the month in either order."""
    pandas = import_extra("pandas", "formula")
    text = pandas.Series(series.to_numpy())
    has_offset = bool(text.astype(str).str.contains(_UTC_OFFSET_PATTERN).any())
    times = pandas.to_datetime(text, format="ISO8601", errors="coerce", utc=has_offset)
    if (is_invalid := times.isna() & text.notna()).any():
        row = int(is_invalid.argmax())
        raise InvalidRowError(
            f"Column {name!r} held dates in the fit, but holds {text[row]!r} in row ",
            row,
            ", which is not an ISO date. Parse it, for example with pandas.to_datetime(format=...).",
        )
    return nw.from_native(times, series_only=True)


def _has_time_values(series: nw.Series[Any]) -> bool:
    if series.dtype == nw.Object:
        return isinstance(next(iter(series.drop_nulls()), None), datetime.date)
    return series.dtype in (nw.Date, nw.Datetime, nw.Duration)


def _read_times(series: nw.Series[Any], name: str, state: dict[str, Any]) -> Any:
    """Return dates in the time zone that the fit saw, so that an instant has the same hour in every batch."""
    pandas = import_extra("pandas", "formula")
    if series.dtype == nw.Duration:
        return pandas.Series(series.to_numpy().astype("timedelta64[us]"))
    if series.dtype == nw.Object:
        series = nw.from_native(pandas.to_datetime(series.to_native()), series_only=True)
    time_zone = getattr(series.dtype, "time_zone", None)
    fitted_time_zone = state.setdefault(f"time zone of {name}", time_zone)
    if time_zone is None:
        return pandas.Series(series.to_numpy().astype("datetime64[us]")).dt.tz_localize(fitted_time_zone)
    instants = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy().astype("datetime64[us]")
    times = pandas.Series(instants).dt.tz_localize("UTC").dt.tz_convert(fitted_time_zone or time_zone)
    return times if fitted_time_zone else times.dt.tz_localize(None)


def _as_evaluated(result: Any, expression: str) -> VariableValues:
    if isinstance(result, VariableValues):
        return result
    if isinstance(result, Basis):
        matrix = np.array(list(result.values()), float).T if result.stacked is None else result.stacked
        return VariableValues(matrix, tuple(map(str, result)), result.spans_intercept)
    if not is_column(result):
        raise ValueError("it is a constant, and a term needs a value for each row. Compute it from a column.")
    return VariableValues(read_vector(result, repr(expression)))


def _fill_unweighted_rows(evaluated: VariableValues, has_weight: np.ndarray) -> VariableValues:
    values = evaluated.values
    source = values.codes if isinstance(values, CodedColumn) else values
    filled = np.zeros((len(has_weight), *source.shape[1:]), source.dtype)
    filled[has_weight] = source
    return dataclasses.replace(
        evaluated, values=dataclasses.replace(values, codes=filled) if isinstance(values, CodedColumn) else filled
    )
