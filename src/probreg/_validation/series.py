"""Read one pandas, polars or pyarrow column according to its dtype.

np.asarray ignores the schema: it turns dates into day counts, dictionary nulls into values and long integers into
rounded floats. Every series therefore goes through `read_series`.
"""

import dataclasses
import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
lazy import narwhals.stable.v2 as nw

from probreg._core.design.levels import find_last_rows, map_codes
from probreg._validation.columns import (
    CodedColumn,
    Column,
    as_coded,
    as_contiguous,
    as_object_vector,
    drop_missing_levels,
    read_array,
    read_arrow_text,
)

_LIBRARIES = ("pandas", "polars", "pyarrow", "narwhals")
_MAX_NARROW_COLUMNS = 24
# With fewer rows, hashing the text of a polars categorical takes less time than the calls that fetch its codes.
_MIN_PHYSICAL_CODE_ROWS = 10_000
_FLOAT32 = np.dtype(np.float32)
_STACKED_TYPES = frozenset(map(np.dtype, ("f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4")))
# By the lower-case names that polars and pyarrow give them.
_NUMPY_TYPES = {dtype.name: dtype for dtype in (*_STACKED_TYPES, _FLOAT32)} | {
    "double": np.dtype(float),
    "float": _FLOAT32,
}


@functools.lru_cache(maxsize=256)
def _get_type_library(value_type: type) -> str | None:
    if not (hasattr(value_type, "__len__") or hasattr(value_type, "collect")):
        return None
    packages = (str(base.__module__).partition(".")[0] for base in value_type.__mro__)
    return next((package for package in packages if package in _LIBRARIES), None)


def get_library(values: object) -> str | None:
    """Return the data frame library to which the values belong, or None. It imports nothing."""
    value_type: type = type(values)
    return _get_type_library(value_type)


def as_native(values: Any) -> Any:
    """Return an index, an extension array, a record batch or the like as its library's series or frame."""
    match get_library(values):
        case "narwhals":
            return values.to_native()
        case "pandas" if not hasattr(values, "iloc"):
            return sys.modules["pandas"].Series(
                values.to_flat_index() if hasattr(values, "nlevels") else values, copy=False
            )
        case "pyarrow" if isinstance(values, sys.modules["pyarrow"].RecordBatch):
            return sys.modules["pyarrow"].table(values)
        case "pyarrow" if isinstance(values, sys.modules["pyarrow"].Array):
            return sys.modules["pyarrow"].chunked_array([values])
    return values


def read_series(series: Any, label: str, *, as_labels: bool = False, n_threads: int | None = 1) -> Column:
    """Return a native series as numbers with NaN for null, or as codes whose levels are Python objects.

    With `as_labels`, distinct values stay distinct, and times are read. Otherwise long integers and decimals may be
    rounded to float64, and a temporal dtype raises.
    """
    if get_library(series) == "pandas":
        array = series.to_numpy() if isinstance(series.dtype, np.dtype) else series.array
        return _require_readable(_read_pandas(array, label, as_labels, n_threads), label, as_labels)
    return _require_readable(_read_columnar(series, label, as_labels, n_threads), label, as_labels)


def _require_readable(column: Column, label: str, as_labels: bool) -> Column:
    if not isinstance(column, CodedColumn) and column.dtype.kind not in ("fiumM" if as_labels else "fiu"):
        raise create_dtype_error(label, column.dtype)
    return column


def create_dtype_error(label: str, dtype: object) -> ValueError:
    return ValueError(f"{label} has the type {dtype}. Convert it to numbers or to text, or drop it.")


def read_pandas_column(frame: Any, index: int, label: str, *, as_labels: bool = False) -> Column:
    """Return `read_series` of a frame's column. Building the Series would take longer than reading a few rows."""
    array = _get_pandas_array(frame, index)
    if is_numeric_array(array):
        return array
    return _require_readable(_read_pandas(array, label, as_labels, n_threads=None), label, as_labels)


def list_pandas_values(frame: Any, index: int) -> list[Any]:
    """Return a column of a short frame as Python objects. A missing value is None, NaN, NA or NaT."""
    array = _get_pandas_array(frame, index)
    if type(array) is np.ndarray:
        return array.tolist()
    if not isinstance(array.dtype, sys.modules["pandas"].CategoricalDtype):
        return array.__arrow_array__().to_pylist() if _is_arrow_text(array.dtype) else array.tolist()
    categories, codes = array.dtype.categories, array.codes.tolist()
    if min(codes) < 0 or not _is_arrow_text(categories.dtype):
        return array.tolist() if min(codes) < 0 else categories.array[codes].tolist()
    labels = categories.array.__arrow_array__()
    return [labels[code].as_py() for code in codes]


def _get_pandas_array(frame: Any, index: int) -> Any:
    """pandas' public methods build a Series or convert every block, at 12 microseconds or more for each column."""
    return frame._get_column_array(index)


def _is_arrow_text(dtype: Any) -> bool:
    return isinstance(dtype, sys.modules["pandas"].StringDtype) and dtype.storage == "pyarrow"


def is_numeric_array(array: object) -> bool:
    return type(array) is np.ndarray and array.dtype.kind in "fiu"


def has_numeric_dtype(frame: Any, index: int) -> bool:
    """Return True if a column of a native frame is known to hold integers or floats, without reading it."""
    match get_library(frame):
        case "pandas":
            return is_numeric_array(_get_pandas_array(frame, index))
        case "polars":
            return frame.to_series(index).dtype.is_numeric()
        case "pyarrow":
            types, dtype = sys.modules["pyarrow"].types, frame.schema.field(index).type
            return types.is_floating(dtype) or types.is_integer(dtype)
    return False


def stack_numeric_columns(frame: Any, indices: Sequence[int] | None) -> np.ndarray | None:
    """Return some columns of a native frame, or all of them, as one matrix. None unless all hold plain numbers.

    float32 is not mixed with other types, because a fit's tolerances depend on it.
    """
    match get_library(frame):
        case "pandas" if indices is None and len(frame.columns) > _MAX_NARROW_COLUMNS:
            return frame.to_numpy() if _is_stackable(set(frame.dtypes.tolist())) else None
        case "pandas":
            arrays = []
            for index in indices or range(len(frame.columns)):
                if type(array := _get_pandas_array(frame, index)) is not np.ndarray:
                    return None
                arrays.append(array)
            if not _is_stackable({array.dtype for array in arrays}):
                return None
            return frame.to_numpy() if indices is None else np.array(arrays).T
        case "polars":
            dtypes = frame.dtypes
            types = set(map(type, dtypes if indices is None else map(dtypes.__getitem__, indices)))
            if not _is_stackable({_NUMPY_TYPES.get(dtype.__name__.lower()) for dtype in types}):
                return None
            if indices is None:
                return frame.to_numpy()
            return np.array([frame.to_series(index).to_numpy() for index in indices]).T
        case "pyarrow":
            dtypes = frame.schema.types
            type_names = set(map(str, dtypes if indices is None else map(dtypes.__getitem__, indices)))
            if not _is_stackable(set(map(_NUMPY_TYPES.get, type_names))):
                return None
            columns = frame.columns if indices is None else map(frame.column, indices)
            return np.array([column.to_numpy() for column in columns]).T
    return None


def _is_stackable(dtypes: set[Any]) -> bool:
    return dtypes <= _STACKED_TYPES or dtypes == {_FLOAT32}


def is_single_pandas_block(frame: Any) -> bool:
    """Return True if the columns of a pandas frame are views of one array."""
    arrays = (_get_pandas_array(frame, index) for index in range(len(frame.columns)))
    base = first.base if type(first := next(arrays)) is np.ndarray else None
    return base is not None and all(type(array) is np.ndarray and array.base is base for array in arrays)


def collect_pandas_dtypes(frame: Any) -> set[Any]:
    """Return the dtypes of a frame's columns. `frame.dtypes` builds a Series, which pays only for many columns."""
    if len(frame.columns) > _MAX_NARROW_COLUMNS:
        return set(frame.dtypes.tolist())
    return {_get_pandas_array(frame, index).dtype for index in range(len(frame.columns))}


def list_index_labels(index: Any) -> list[Any]:
    """Return `index.tolist()`, which is slow for Arrow text."""
    if _is_arrow_text(index.dtype) and not (labels := index.array.__arrow_array__()).null_count:
        return labels.to_pylist()
    return index.tolist()


def _read_pandas(array: Any, label: str, as_labels: bool, n_threads: int | None) -> Column:
    """Read the NumPy array or the extension array of a column."""
    pandas, dtype = sys.modules["pandas"], array.dtype
    if isinstance(dtype, np.dtype):
        array = np.asarray(array)
        if dtype.kind == "O" and not as_labels and len(array) and isinstance(array[0], float):
            # This is much faster than one level for each float.
            array = pandas.Series(array, dtype=object, copy=False).infer_objects().to_numpy()
        return read_array(array, label)
    if isinstance(dtype, pandas.CategoricalDtype):
        return CodedColumn(as_contiguous(array.codes, None), list_index_labels(dtype.categories), ordered=True)
    if _is_arrow_text(dtype):
        return read_arrow_text(array.__arrow_array__(), n_threads)
    if getattr(dtype, "storage", None) == "pyarrow":
        return _read_columnar(array.__arrow_array__(), label, as_labels, n_threads)
    if getattr(dtype, "storage", None) == "python":
        return read_array(np.asarray(array), label)
    if dtype.kind in "fiu" and not array.isna().any():
        return array.to_numpy(getattr(dtype, "numpy_dtype", None))
    if dtype.kind == "f" or (dtype.kind in "iu" and not as_labels):
        return array.to_numpy(float, na_value=np.nan)
    if not as_labels and (dtype.kind in "cmM" or hasattr(dtype, "freq")):
        raise create_dtype_error(label, dtype)
    codes, levels = array.factorize()
    return drop_missing_levels(CodedColumn(codes, levels.tolist(), is_inferred=True))


def _read_columnar(native: Any, label: str, as_labels: bool, n_threads: int | None) -> Column:
    if get_library(native) == "polars":
        # The most common types skip narwhals, whose wrapper takes longer than reading a few rows.
        polars, native_dtype = sys.modules["polars"], native.dtype
        if isinstance(native_dtype, (polars.Float64, polars.Int64)):
            if not (as_labels and native.null_count()):
                return native.to_numpy()
        elif isinstance(native_dtype, polars.String):
            return read_arrow_text(native, n_threads)
        elif isinstance(native_dtype, polars.Categorical):
            return _read_polars_categorical(native)
    elif get_library(native) == "pyarrow":
        types = sys.modules["pyarrow"].types
        if types.is_dictionary(native.type):
            return _read_dictionary(native)
        if (types.is_float64(native.type) or types.is_int64(native.type)) and not native.null_count:
            return native.to_numpy()
        if types.is_string(native.type) or types.is_large_string(native.type):
            return read_arrow_text(native, n_threads)
    series = nw.from_native(native, series_only=True)
    dtype, is_polars = series.dtype, series.implementation.is_polars()
    # narwhals knows only one of Arrow's four decimal types.
    is_wide = dtype in (nw.Decimal, nw.Int128, nw.UInt128) or (dtype == nw.Unknown and "decimal" in str(native.type))
    if is_wide or dtype.is_numeric():
        if as_labels and (is_wide or (dtype.is_integer() and series.null_count())):
            return read_array(as_object_vector(series.to_list()), label)
        return (series.cast(nw.Float64) if is_wide else series).to_numpy()
    if dtype == nw.Boolean:
        return CodedColumn(series.cast(nw.Int8).fill_null(-1).to_numpy(), (False, True))
    if dtype == nw.String:
        return read_arrow_text(native, n_threads)
    if is_polars and dtype == nw.Enum:
        codes = native.to_physical().cast(int).fill_null(-1).to_numpy()
        return CodedColumn(codes, native.dtype.categories.to_list(), ordered=True)
    if series.null_count() == len(series):
        return np.full(len(series), np.nan)
    if as_labels and dtype in (nw.Date, nw.Datetime, nw.Duration):
        return _read_zoned_times(series) if getattr(dtype, "time_zone", None) else series.to_numpy()
    if as_labels or dtype == nw.Object:
        return read_array(as_object_vector(series.to_list()), label)
    raise create_dtype_error(label, native.type if dtype == nw.Unknown else dtype)


def _read_polars_categorical(series: Any) -> CodedColumn:
    """Its codes index a string cache that columns share, so each level is read from one row that has it."""
    if len(series) < _MIN_PHYSICAL_CODE_ROWS or series.null_count():
        return read_arrow_text(series.cast(sys.modules["polars"].String), is_inferred=False)
    codes = series.to_physical().to_numpy()
    codes = codes.astype(np.int32) if codes.dtype == np.uint16 else codes
    rows = find_last_rows(codes, int(codes.max()) + 1)
    is_present = rows >= 0
    code_map = np.cumsum(is_present, dtype=np.int32) - 1
    return CodedColumn(map_codes(codes, code_map), series.gather(rows[is_present]).to_list())


def _read_dictionary(chunks: Any) -> CodedColumn:
    """Each chunk has a separate dictionary, which may hold nulls and duplicates."""
    levels: list[Any] = []
    parts = [np.empty(0, np.int32)]
    dictionary, first_code = None, 0
    for chunk in chunks.chunks:
        if dictionary is None or not chunk.dictionary.equals(dictionary):
            dictionary, first_code = chunk.dictionary, len(levels)
            levels += dictionary.to_pylist()
        indices = chunk.indices.cast("int32").fill_null(-1) if chunk.null_count else chunk.indices
        codes = indices.to_numpy().astype(np.int32, copy=False)
        parts.append(np.where(codes < 0, -1, codes + first_code) if first_code else codes)
    return drop_missing_levels(CodedColumn(np.concatenate(parts), levels, ordered=chunks.type.ordered))


def _read_zoned_times(series: Any) -> CodedColumn:
    """NumPy holds the instants but no time zone, so each level is read from one row that has it."""
    coded = as_coded(series.to_numpy())
    return dataclasses.replace(coded, levels=series[find_last_rows(coded.codes, len(coded.levels))].to_list())
