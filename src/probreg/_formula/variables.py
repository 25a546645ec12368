"""One input of a model, a column or an expression of columns, with its fitted state."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from probreg._core.design.levels import map_codes
from probreg._formula.arithmetic import evaluate_arithmetic
from probreg._formula.expression_syntax import require_safe
from probreg._formula.expressions import VariableValues, evaluate, find_identity_column, list_required_columns
from probreg._typing import FloatArray
from probreg._validation import list_items
from probreg._validation.columns import CodedColumn, as_coded, as_numeric, list_present_codes, sort_levels
from probreg._validation.frames import FrameReader
from probreg._validation.levels import LevelIndex, drop_equivalent_text
from probreg._validation.numeric_text import reject_numeric_text
from probreg._validation.row_errors import InvalidRowError


@dataclass(frozen=True, eq=False)
class Variable:
    """Computes numbers, or the codes of known levels, from a frame.

    Attributes
    ----------
    name : str
        A column's name, or the text of an expression.
    is_expression : bool
    levels : tuple or None
        The levels that the fit saw. None for numbers.
    base : int
        The code of the level that has no coefficient.
    contrasts : array or None
        Levels x columns, where a formula specifies a coding other than indicators.
    labels : tuple of str or None
        The columns of a basis, such as a spline's, or of the contrasts.
    spans_intercept : bool
        Whether the variable's columns add up to a constant.
    state : dict
        The fitted knots, centers and scales of each call in the expression.
    migrated_expression : str or None
        For an expression from a format-1 file: the current syntax for what `name` computed in that format.
    zoned_times : dict or None
        For each level that names a time in a time zone, that time with its UTC offset. None in a format-1 file,
        which names such levels in UTC.
    """

    name: str
    is_expression: bool = False
    levels: tuple[Any, ...] | None = None
    base: int = 0
    contrasts: FloatArray | None = None
    labels: tuple[str, ...] | None = None
    spans_intercept: bool = False
    state: dict[str, Any] = dataclasses.field(default_factory=dict)
    migrated_expression: str | None = None
    zoned_times: dict[str, str] | None = None

    @property
    def expression(self) -> str:
        return self.migrated_expression or self.name

    @property
    def columns(self) -> list[str]:
        return list_required_columns(self.expression) if self.is_expression else [self.name]

    def _check_storable(self) -> None:
        if self.is_expression:
            require_safe(self.expression)

    def evaluate(self, frame: FrameReader, weights: FloatArray | None) -> VariableValues:
        if not self.is_expression:
            return VariableValues(frame[self.name] if self.levels is None else frame.read_levels(self.name))
        evaluated = evaluate(self.expression, frame, weights, self.state)
        if isinstance(evaluated.values, CodedColumn) and (zoned_times := frame.get_zoned_times(self.columns)):
            return dataclasses.replace(evaluated, values=dataclasses.replace(evaluated.values, zoned_times=zoned_times))
        return evaluated

    def fit(self, evaluated: VariableValues, frame: FrameReader, weights: FloatArray | None) -> Variable:
        """Return the variable with the levels of the rows with positive weight, or with its basis labels."""
        if not isinstance(coded := evaluated.values, CodedColumn):
            if (evaluated.labels, evaluated.spans_intercept) == (self.labels, self.spans_intercept):
                return self
            return dataclasses.replace(self, labels=evaluated.labels, spans_intercept=evaluated.spans_intercept)
        levels = self._list_present_levels(coded, weights)
        if (column := find_identity_column(self.expression) if self.is_expression else self.name) is not None:
            reject_numeric_text(as_coded(frame[column]), levels, column)
        base, contrasts, labels = evaluated.compute_coding(levels)
        return dataclasses.replace(
            self,
            levels=tuple(levels),
            zoned_times=_select_zoned_times(coded, levels),
            base=base,
            contrasts=contrasts,
            labels=labels,
            spans_intercept=True,
        )

    def fit_levels(self, coded: CodedColumn, weights: FloatArray | None) -> Variable:
        """Return the variable with the levels of the rows with positive weight, whatever their type."""
        levels = self._list_present_levels(coded, weights)
        return dataclasses.replace(self, levels=tuple(levels), zoned_times=_select_zoned_times(coded, levels))

    def _list_present_levels(self, coded: CodedColumn, weights: FloatArray | None) -> list[Any]:
        levels = drop_equivalent_text([coded.levels[code] for code in list_present_codes(coded, weights)])
        if not levels:
            raise ValueError(f"{self.name!r} is missing in every row. Fill it in, or drop it.")
        return levels if coded.ordered else sort_levels(levels)

    def add_new_levels(self, frame: FrameReader, weights: FloatArray | None) -> Variable:
        """Return the variable with the additional levels in the rows of `frame` with positive weight."""
        if self.levels is None:
            return self
        coded = as_coded(self.evaluate(frame, weights).values)
        levels = self._list_present_levels(coded, weights)
        new_levels = [level for level, code in zip(levels, self._find_codes(coded, levels), strict=True) if code < 0]
        if new_levels and self.contrasts is not None:
            raise ValueError(
                f"The first chunk lacks the levels {list_items(map(repr, new_levels))} of {self.name!r}, whose "
                "coding depends on all levels. Use the default coding, or start with a chunk that has every level."
            )
        zoned_times = None if self.zoned_times is None else _select_zoned_times(coded, new_levels) | self.zoned_times
        return dataclasses.replace(self, levels=(*self.levels, *new_levels), zoned_times=zoned_times)

    @functools.cached_property
    def _level_index(self) -> LevelIndex:
        levels = _restore_time_zones(self.levels or (), self.zoned_times)
        return LevelIndex(levels, naive_is_utc=self.zoned_times is None)

    def _find_codes(self, coded: CodedColumn, levels: Sequence[Any]) -> list[int]:
        """Return the fit's code, or -1, for each of these levels of `coded`."""
        return self._level_index.find_codes(_restore_time_zones(levels, coded.zoned_times), repr(self.name))

    def encode_short_frame(self, frame: FrameReader) -> np.ndarray | None:
        """Return what `encode_values` does for known levels or plain arithmetic, and None for any other input."""
        if self.is_expression:
            return evaluate_arithmetic(self.expression, frame, self.state) if self.levels is None else None
        codes = None if self.levels is None else self._level_index.find_exact_codes(frame.list_values(self.name))
        return None if codes is None else np.array(codes, np.int32)

    def encode_values(
        self, evaluated: VariableValues, weights: FloatArray | None, unseen: int | None, allow_missing: bool
    ) -> np.ndarray:
        """Return numbers, or codes among the fit's levels.

        A new level gets the code `unseen`, or raises if that is None. A missing value gets -1, if it is allowed.
        """
        if self.levels is not None:
            return self._map_to_fitted_codes(as_coded(evaluated.values), weights, unseen, allow_missing)
        return as_numeric(evaluated.values, repr(self.name))

    def _map_to_fitted_codes(
        self, coded: CodedColumn, weights: FloatArray | None, unseen: int | None, allow_missing: bool
    ) -> np.ndarray:
        present_codes, has_missing = coded.find_present_codes(weights)
        fitted_codes = self._find_codes(coded, [coded.levels[code] for code in present_codes])
        if has_missing and not allow_missing:
            row = _find_first_row(coded.codes < 0, weights)
            raise InvalidRowError(
                f"{self.name!r} is missing (null or NaN) in row ",
                row,
                ". Give missing values a level of their own, or drop the row.",
            )
        if unseen is None and -1 in fitted_codes:
            new_levels = [code for code, fitted in zip(present_codes, fitted_codes, strict=True) if fitted < 0]
            hint = "" if self.name == "y" else ' To treat new levels as the base level, set unseen="base".'
            listed = list_items(repr(coded.levels[code]) for code in new_levels)
            row = _find_first_row(np.isin(coded.codes, new_levels), weights)
            raise InvalidRowError(
                f"{self.name!r} has the level{'s' * (len(new_levels) > 1)} {listed}, which the fit did not see (first "
                f"in row ",
                row,
                f"). The fit saw {list_items(map(repr, self.levels or ()))}.{hint}",
            )
        if fitted_codes == present_codes and not has_missing and (weights is None or weights.all()):
            return coded.codes
        # -1 marks only missing values. Rows of weight 0 get a valid code for any value.
        code_map = [0] * len(coded.levels) + [-has_missing]
        for code, fitted in zip(present_codes, fitted_codes, strict=True):
            code_map[code] = fitted if fitted >= 0 else unseen or 0
        return map_codes(coded.codes, np.array(code_map, np.int32))


def _select_zoned_times(coded: CodedColumn, levels: Sequence[Any]) -> dict[str, str]:
    zoned_times = coded.zoned_times
    return {level: zoned_times[level] for level in levels if level in zoned_times} if zoned_times else {}


def _restore_time_zones(levels: Sequence[Any], zoned_times: Mapping[str, str] | None) -> Sequence[Any]:
    return [zoned_times.get(level, level) for level in levels] if zoned_times else levels


def _find_first_row(mask: np.ndarray, weights: FloatArray | None) -> int:
    return int(np.argmax(mask if weights is None else mask & (weights > 0)))
