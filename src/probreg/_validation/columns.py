"""The two forms of a column, a NumPy vector or the codes of levels, and the conversions between them."""

import functools
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from probreg._core.design.arrow_text import factorize_text
from probreg._core.design.levels import encode_small_integers, factorize_objects, find_present, is_missing, map_codes
from probreg._runtime.threads import create_thread_team
from probreg._validation.row_errors import create_non_number_error

_LABEL_TYPES = (np.int8, np.uint8, np.int16, np.int32, np.int64, np.float32, np.float64)
_CODE_TYPES = (np.int8, np.uint8, np.int16, np.int32, np.uint32, np.int64)
_TEXT_WORK = 30  # the operations that look up one text


@dataclass(frozen=True)
class CodedColumn:
    """A categorical column. The code -1 marks a missing value."""

    codes: np.ndarray
    levels: Sequence[Any]
    ordered: bool = False  # whether the user chose the order of the levels
    is_inferred: bool = False  # whether the column held text or objects, and had no categorical dtype
    # For each level that names a time in a time zone: that time in ISO format, with its UTC offset.
    zoned_times: Mapping[str, str] | None = None

    @functools.cached_property
    def _present_codes(self) -> PresentCodes:
        return _scan_codes(self, None)

    def find_present_codes(self, weights: np.ndarray | None) -> PresentCodes:
        """Return what occurs in the rows with positive weight."""
        return self._present_codes if weights is None else _scan_codes(self, weights)

    def find_first_row(self, code: int) -> int:
        return int(np.argmax(self.codes == code))


type Column = np.ndarray | CodedColumn
# The codes of levels in increasing order, and whether a value is missing.
type PresentCodes = tuple[list[int], bool]


def _scan_codes(coded: CodedColumn, weights: np.ndarray | None) -> PresentCodes:
    *is_present, has_missing = find_present(coded.codes, len(coded.levels), weights).tolist()
    return list(itertools.compress(itertools.count(), is_present)), has_missing


def as_contiguous(values: Any, dtype: Any = float) -> np.ndarray:
    """Return an array that a typed memoryview or pointer may read. np.ascontiguousarray alone does not align."""
    array = np.ascontiguousarray(values, dtype)
    return array if array.flags.aligned else array.copy()


def as_rectangular(values: Any, label: str) -> np.ndarray:
    try:
        return np.asarray(values)
    except ValueError as error:
        raise ValueError(f"The rows of {label} differ in length. Give every row the same columns.") from error


def as_object_vector(items: Sequence[Any]) -> np.ndarray:
    """Return one element for each item. np.array would unpack tuples."""
    return np.fromiter(items, object, len(items))


def read_array(array: np.ndarray, label: str) -> Column:
    """Return booleans, text and objects as codes, and any other vector as it is."""
    if array.dtype.kind == "b":
        return CodedColumn(np.ascontiguousarray(array).view(np.uint8), (False, True))
    if array.dtype.kind not in "OUST":
        return array
    try:
        codes, levels = factorize_objects(array)
    except TypeError as error:
        raise ValueError(f"{label} holds values that are neither numbers nor levels ({error}). Drop it.") from error
    return drop_missing_levels(CodedColumn(codes, levels, is_inferred=True))


def read_arrow_text(column: Any, n_threads: int | None = 1, *, is_inferred: bool = True) -> CodedColumn:
    """Return a text column that exports an Arrow stream as codes. Every level occurs, so the codes need no scan."""
    with create_thread_team(n_threads, _TEXT_WORK * len(column)) as team:
        codes, levels, has_missing = factorize_text(column, team)
    coded = CodedColumn(codes, levels, is_inferred=is_inferred)
    vars(coded)["_present_codes"] = list(range(len(levels))), has_missing
    return coded


def drop_missing_levels(coded: CodedColumn) -> CodedColumn:
    """Give the code -1 to the rows whose level is None, NaN or NA."""
    return replace_levels(coded, [None if is_missing(level) else level for level in coded.levels])


def replace_levels(coded: CodedColumn, levels: Sequence[Any]) -> CodedColumn:
    """Return the column with one new level for each old one. Equal levels merge, and None is missing."""
    codes = coded.codes if coded.codes.dtype in _CODE_TYPES else coded.codes.astype(np.int64)
    distinct = dict.fromkeys(levels)
    distinct.pop(None, None)
    if len(distinct) < len(levels):
        code_of = {level: code for code, level in enumerate(distinct)}
        codes = map_codes(codes, np.array([*(code_of.get(level, -1) for level in levels), -1], np.int32))
    return CodedColumn(codes, list(distinct), coded.ordered, coded.is_inferred, coded.zoned_times)


def as_coded(column: Column) -> CodedColumn:
    """Return a column as codes. Each distinct number or time is a level, and NaN and NaT are missing."""
    if isinstance(column, CodedColumn):
        return column
    if column.dtype.kind in "bOUST":
        return as_coded(read_array(column, "A column"))
    small_codes = encode_small_integers(as_contiguous(column, None)) if column.dtype in _LABEL_TYPES else None
    if small_codes is not None:
        return CodedColumn(small_codes, [*range(255), -1])
    distinct, codes = np.unique(column, return_inverse=True)
    distinct = distinct[distinct == distinct]
    if column.dtype.kind in "mM":
        levels = list(distinct)
    else:
        levels = [int(level) if level % 1 == 0 else level for level in distinct.tolist()]
    return CodedColumn(np.where(codes < len(levels), codes, -1), levels, ordered=True)


def list_present_codes(coded: CodedColumn, weights: np.ndarray | None = None) -> list[int]:
    """Return the codes of the levels that occur in rows with positive weight."""
    return coded.find_present_codes(weights)[0]


def sort_levels(levels: Collection[Any]) -> list[Any]:
    """Return the numbers in order, followed by the text in order."""
    texts = [level for level in levels if isinstance(level, str)]
    return sorted([level for level in levels if not isinstance(level, str)]) + sorted(texts)


def as_numeric(column: Any, label: str, name: str | None = None) -> Any:
    """Return a coded column as the numbers that its levels are or parse as. Any other input is returned as it is."""
    if not isinstance(column, CodedColumn):
        return column
    numbers = np.full(len(column.levels) + 1, np.nan)
    for code in list_present_codes(column):
        level = column.levels[code]
        try:
            numbers[code] = float(level)
        except (TypeError, ValueError, OverflowError) as error:
            row = column.find_first_row(code)
            index, names = ((row,), None) if name is None else ((row, 0), [name])
            raise create_non_number_error(label, level, index, names, error) from None
    return numbers[column.codes]
