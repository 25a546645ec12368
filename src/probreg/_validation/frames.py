"""Read data frames by their schema. The fit functions and the estimators share this module."""

import collections
import functools
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
lazy import narwhals.stable.v2 as nw

from probreg._core.runtime.blocks import ELEMENT_TYPES
from probreg._validation.chunked import is_dask
from probreg._validation.columns import CodedColumn, Column, as_coded, as_numeric
from probreg._validation.levels import as_plain_levels, is_number
from probreg._validation.messages import Names, describe_columns, list_items
from probreg._validation.numeric_text import describe_parsing_hint
from probreg._validation.row_errors import InvalidRowError
from probreg._validation.series import (
    as_native,
    collect_pandas_dtypes,
    create_dtype_error,
    get_library,
    has_numeric_dtype,
    is_single_pandas_block,
    list_index_labels,
    list_pandas_values,
    read_pandas_column,
    read_series,
    stack_numeric_columns,
)

_POLARS_PRIMITIVES = {"Float32", "Float64", "Int8", "Int16", "Int32", "Int64", "UInt8", "UInt16", "UInt32"}
# Up to this many rows, copying a column takes less time than handling it as a separate block.
MAX_COPIED_ROWS = 4096
_NUMPY_TIMES = (np.datetime64, np.timedelta64)


class FrameReader:
    """A pandas, polars or pyarrow frame whose columns are read on demand, by name."""

    def __init__(self, native: Any, columns: Iterable[Any]) -> None:
        self.native, self.row_count = native, len(native)
        self._keys, self._library = tuple(columns), get_library(native)
        self._is_pandas = self._library == "pandas"
        has_text_keys = self._library in ("polars", "pyarrow")
        self.names, self._indices = _index_names(self._keys if has_text_keys else tuple(map(str, self._keys)))
        self._columns: dict[str, Column] = {}
        self._labels: dict[str, Column] = {}
        self._levels: dict[str, CodedColumn] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._indices

    def require_columns(self, names: Sequence[str], hint: str) -> None:
        if names != self.names and not all(map(self._indices.__contains__, names)):
            missing = [repr(name) for name in dict.fromkeys(names) if name not in self._indices]
            raise ValueError(f"X lacks column{'s' * (len(missing) > 1)} {list_items(missing)}. {hint}")

    def __getitem__(self, name: str) -> Column:
        if name not in self._columns:
            label = f"Column {name!r}"
            self._columns[name] = as_feature(self._read_column(name, label, False), label, name)
        return self._columns[name]

    def get_series(self, name: str) -> nw.Series[Any]:
        """Return a column with its own dtype."""
        return nw.from_native(self._get_native(name), series_only=True)

    def _get_native(self, name: str) -> Any:
        index = self._indices[name]
        match self._library:
            case "polars":
                return self.native.to_series(index)
            case "pyarrow":
                return self.native.column(index)
        return self.native[self._keys[index]]

    def _read_column(self, name: str, label: str, as_labels: bool) -> Column:
        if self._is_pandas:
            return read_pandas_column(self.native, self._indices[name], label, as_labels=as_labels)
        return read_series(self._get_native(name), label, as_labels=as_labels, n_threads=None)

    def has_numbers(self, name: str) -> bool:
        """Return True if the column's dtype is a plain one for integers or floats."""
        return has_numeric_dtype(self.native, self._indices[name])

    def list_values(self, name: str) -> list[Any]:
        """Return a column of a short frame as Python objects."""
        match self._library:
            case "pandas":
                return list_pandas_values(self.native, self._indices[name])
            case "polars":
                return self._get_native(name).to_list()
            case "pyarrow":
                return self._get_native(name).to_pylist()
        return self.get_series(name).to_list()

    def read_matrix(self, names: tuple[str, ...], allow_long_copy: bool) -> np.ndarray | None:
        """Return one or more columns as a matrix, or None unless they hold plain numbers."""
        is_whole = names == self.names
        may_copy = allow_long_copy or self.row_count <= MAX_COPIED_ROWS
        if not (may_copy or (is_whole and self._is_pandas and is_single_pandas_block(self.native))):
            return None
        matrix = stack_numeric_columns(self.native, None if is_whole else [self._indices[name] for name in names])
        return matrix if matrix is None or matrix.dtype in ELEMENT_TYPES else matrix.astype(float)

    def read_labels(self, name: str) -> Column:
        """Return a column without converting its integers to floats."""
        if name not in self._labels:
            self._labels[name] = self._read_column(name, f"Column {name!r}", True)
        return self._labels[name]

    def read_levels(self, name: str) -> CodedColumn:
        """Return a column of any dtype as levels. A date becomes its text."""
        if name not in self._levels:
            self._levels[name] = as_plain_levels(as_coded(self.read_labels(name)))
        return self._levels[name]

    def get_zoned_times(self, names: Iterable[str]) -> dict[str, str]:
        """Return `CodedColumn.zoned_times` of those of the columns that have been read as levels."""
        columns = (self._levels[name] for name in names if name in self._levels)
        return {level: time for coded in columns for level, time in (coded.zoned_times or {}).items()}


def as_frame_reader(X: Any) -> FrameReader | None:
    """Return a data frame, or a series as a frame of one column, as a `FrameReader`, or else None."""
    if X is None or isinstance(X, FrameReader):
        return X
    if isinstance(X, (np.ndarray, list)) or is_dask(X):
        return None
    if type(X) is dict:
        raise ValueError("X is a dict. Make it a data frame first, with pandas.DataFrame or polars.DataFrame.")
    match get_library(X := as_native(X)):
        case "polars" if isinstance(X, sys.modules["polars"].DataFrame):
            return FrameReader(X, X.columns)
        case "pyarrow" if isinstance(X, sys.modules["pyarrow"].Table):
            return FrameReader(X, X.schema.names)
        case _ if hasattr(type(X), "iloc") and X.ndim == 2:
            return FrameReader(X, list_index_labels(X.columns))
    frame = nw.from_native(X, pass_through=True, allow_series=True)
    if isinstance(frame, nw.LazyFrame):
        raise ValueError("X is a lazy frame. Call its collect() first.")
    if isinstance(frame, nw.Series):
        frame = (frame if frame.name else frame.alias("x0")).to_frame()
    return FrameReader(frame.to_native(), frame.columns) if isinstance(frame, nw.DataFrame) else None


@functools.lru_cache(maxsize=8)
def _index_names(names: tuple[str, ...]) -> tuple[tuple[str, ...], Mapping[str, int]]:
    """Return the names and the index of each. Frames with equal names share these, which then compare by identity."""
    indices = dict(zip(names, range(len(names)), strict=True))
    if len(indices) < len(names):
        repeated = [repr(name) for name, count in collections.Counter(names).items() if count > 1]
        raise ValueError(f"X has more than one column named {list_items(repeated)}. Rename the copies.")
    return names, indices


def as_feature(column: Column, label: str, name: str | None = None) -> Column:
    """Return a column as the encoder takes it: numbers that the kernels read, or codes of built-in levels."""
    if not isinstance(column, CodedColumn):
        if column.dtype.kind not in "fiu":
            raise create_dtype_error(label, column.dtype)
        return column if column.dtype in ELEMENT_TYPES else column.astype(float)
    if column.is_inferred and set(map(type, column.levels)) != {str}:
        numbers = [level for level in column.levels if is_number(level)]
        if len(numbers) == len(column.levels):
            return as_numeric(column, label)
        if numbers:
            code, other = next(item for item in enumerate(column.levels) if not is_number(item[1]))
            raise InvalidRowError(
                f"{label} mixes numbers, such as {numbers[0]!r}, with {other!r} in row ",
                column.find_first_row(code),
                ". " + ("Convert it to one type." if name is None else describe_parsing_hint(name)),
            )
        for level in column.levels:
            if hasattr(level, "isoformat") or hasattr(level, "total_seconds") or isinstance(level, _NUMPY_TIMES):
                raise create_dtype_error(label, type(level).__name__)
    return as_plain_levels(column)


def list_series(frame: Any) -> list[Any] | None:
    """Return the columns of a native frame, or None for a series."""
    if hasattr(type(frame), "iloc"):
        return [series for _, series in frame.items()] if frame.ndim == 2 else None
    return frame.get_columns() if hasattr(frame, "get_columns") else getattr(frame, "columns", None)


def read_numbers(values: Any, label: str, allow_levels: bool) -> np.ndarray:
    """Return a frame as a matrix, or a series as a vector, or raise for the first column that is not numeric."""
    values = as_native(values)
    if hasattr(type(values), "collect"):
        raise ValueError(f"{label} is a lazy frame. Call its collect() first.")
    if (matrix := _convert_primitive(values)) is not None:
        return matrix
    columns, names = list_series(values), get_column_names(values)
    if columns is None:
        return _read_numeric_column(values, label, names[0] if names else None, allow_levels)
    matrix = np.empty((len(values), len(columns)), order="F")
    for index, (series, name) in enumerate(zip(columns, names or (), strict=True)):
        matrix[:, index] = _read_numeric_column(series, label, name, allow_levels)
    return matrix


def _convert_primitive(values: Any) -> np.ndarray | None:
    """Convert in one call, without a copy where possible, if the schema has only primitive integers and floats."""
    match get_library(values):
        case "pandas":
            dtypes = collect_pandas_dtypes(values) if values.ndim == 2 else {values.dtype}
            if all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in dtypes):
                return values.to_numpy(float if len(dtypes) > 1 and np.dtype(bool) in dtypes else None)
            if values.ndim == 2 and all(dtype.kind in "fiu" for dtype in dtypes):
                return values.to_numpy(float, na_value=np.nan)
        case "polars":
            dtypes = set(values.dtypes) if hasattr(values, "dtypes") else {values.dtype}
            # The common type of UInt64 and a signed integer has 128 bits, which NumPy lacks.
            elements = {str(getattr(dtype, "inner", dtype) if hasattr(dtype, "size") else dtype) for dtype in dtypes}
            if elements <= _POLARS_PRIMITIVES or elements == {"UInt64"}:
                return values.to_numpy()
        case "pyarrow":
            types = sys.modules["pyarrow"].types
            dtypes = set(values.schema.types) if hasattr(values, "schema") else {values.type}
            if dtypes and all(types.is_floating(dtype) or types.is_integer(dtype) for dtype in dtypes):
                return np.asarray(values)
    return None


def _read_numeric_column(series: Any, label: str, name: str | None, allow_levels: bool) -> np.ndarray:
    column_label = label if name is None else f"Column {name!r} of {label}"
    column = read_series(series, column_label)
    if not isinstance(column, CodedColumn):
        return column
    is_categorical = not column.is_inferred and not all(isinstance(level, bool) for level in column.levels)
    if allow_levels or not is_categorical:
        numbers = as_numeric(column, label, name)
        if allow_levels or not any(isinstance(level, str) for level in column.levels):
            return numbers
    raise ValueError(
        f"{column_label} is {'categorical' if is_categorical else 'text'}. If its values are quantities, cast it to a "
        "numeric dtype. If they are levels, use an estimator such as GLMRegressor, or a Design with a Factor."
    )


def get_column_names(values: Any) -> tuple[str, ...] | None:
    """Return a data frame's column names, or a named series' name, or None."""
    if type(values) is np.ndarray:
        return None
    if get_library(values) == "pandas" and hasattr(values, "iloc"):
        # Looking up an attribute that a pandas object lacks searches its labels, which is slow.
        if values.ndim == 2:
            return tuple(map(str, list_index_labels(values.columns)))
    elif (columns := getattr(values, "column_names", None) or getattr(values, "columns", None)) is not None:
        return tuple(map(str, columns.tolist() if hasattr(columns, "tolist") else columns))
    name = getattr(values, "name", None)
    return (name,) if isinstance(name, str) and name and not is_dask(values) else None


def select_columns(frame: Any, names: Names, label: str) -> Any:
    """Return a data frame's columns in the order of `names`. Input without names is paired by position."""
    actual_names = get_column_names(frame) if names and len(getattr(frame, "shape", ())) == 2 else None
    if names is None or actual_names is None or actual_names == tuple(names):
        return frame
    index_by_name = {name: index for index, name in enumerate(actual_names)}
    if missing := [index for index, name in enumerate(names) if name not in index_by_name]:
        raise ValueError(f"{label} lacks {describe_columns(missing, names)}. Pass every column that the fit had.")
    if len(index_by_name) < len(actual_names) and (
        repeated := [i for i, name in enumerate(names) if actual_names.count(name) > 1]
    ):
        raise ValueError(f"{label} has {describe_columns(repeated, names)} more than once. Rename the copies.")
    order = [index_by_name[name] for name in names]
    if hasattr(frame, "iloc") or isinstance(frame, np.ndarray):
        return getattr(frame, "iloc", frame)[:, order]
    return frame.select(list(names))


def take_rows(values: Any, rows: slice | np.ndarray) -> Any:
    """Return some rows, by position, of an array, a sparse matrix or any kind of data frame."""
    if hasattr(values, "column_names") and not isinstance(rows, slice) and not hasattr(values, "iloc"):
        return values.take(rows)
    return getattr(values, "iloc", values)[rows]


def get_row_index(values: Any) -> Any:
    """Return the index of a pandas input, or that of the pandas blocks of a Design or a Factor, or None."""
    if values is None or type(values) is np.ndarray:
        return None
    if hasattr(type(values), "iloc"):
        return None if is_dask(values) else values.index
    return None if get_library(values) else getattr(values, "_row_index", None)


def require_same_index(**inputs: Any) -> None:
    """Raise if pandas inputs have indexes that disagree, because their rows would be paired by position."""
    indexed = [(label, index) for label, values in inputs.items() if (index := get_row_index(values)) is not None]
    for label, index in indexed[1:]:
        first_label, first = indexed[0]
        if len(index) == len(first) and not index.equals(first):
            row = next((row for row, (a, b) in enumerate(zip(first, index, strict=True)) if a != b), 0)
            raise InvalidRowError(
                f"The indexes of {first_label} and {label} disagree: row ",
                row,
                f" is {first[row]!r} in one and "
                f"{index[row]!r} in the other. Align them ({label}.loc[{first_label}.index]), or pass arrays to "
                "pair rows by position.",
            )
