"""A random or fixed effect of a formula: the levels that it learns, which may be millions, and its design block."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probreg._core.design.integer_labels import renumber_integers
from probreg._core.design.levels import map_codes
from probreg._data.design import Factor
from probreg._data.term_blocks import FixedEffect, RandomEffect
from probreg._formula.additive.smooths import RowValues
from probreg._formula.expressions import VariableValues
from probreg._formula.terms import build_term_block, list_term_names
from probreg._formula.variables import Variable
from probreg._runtime.optional import import_extra
from probreg._runtime.threads import create_thread_team
from probreg._typing import FloatArray
from probreg._validation import as_contiguous, require_finite
from probreg._validation.columns import as_coded, as_object_vector
from probreg._validation.row_errors import InvalidRowError

type Codes = NDArray[np.int32]
type Integers = NDArray[np.integer]

MAX_SLOPE_COUNT = 20
# Labels are looked up in a table, and not hashed, if it has at most this many entries for each row.
_TABLE_ENTRIES_PER_ROW = 4
_MIN_TABLE_SIZE = 1 << 16
_LABEL_WORK = 20


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupFactor:
    """A column or expression whose values are labels. Integer labels are in `integer_levels`, and not in `variable`."""

    variable: Variable
    integer_levels: Integers | None = None

    @functools.cached_property
    def levels(self) -> np.ndarray:
        return as_object_vector(self.variable.levels or ()) if self.integer_levels is None else self.integer_levels

    @functools.cached_property
    def _variable_with_levels(self) -> Variable:
        if self.integer_levels is None:
            return self.variable
        return dataclasses.replace(self.variable, levels=tuple(self.integer_levels.tolist()))

    def fit(self, rows: RowValues) -> tuple[GroupFactor, Codes]:
        """Return the factor with the levels of the rows with positive weight, and each row's code."""
        if (labels := self._read_integers(rows)) is not None:
            levels, codes = _factorize_integers(labels, rows.weights)
            return dataclasses.replace(self, integer_levels=levels), codes
        evaluated = self._read_labels(rows)
        factor = GroupFactor(variable=self.variable.fit_levels(as_coded(evaluated.values), rows.weights))
        return factor, factor._encode_labels(evaluated, rows.weights)

    def encode_rows(self, rows: RowValues) -> Codes:
        """Return each row's code, which is `len(levels)` for a new level."""
        if self.integer_levels is not None and (labels := self._read_integers(rows)) is not None:
            return _find_integer_codes(self.integer_levels, labels)
        return self._encode_labels(self._read_labels(rows), rows.weights)

    def _encode_labels(self, evaluated: VariableValues, weights: FloatArray | None) -> Codes:
        codes = self._variable_with_levels.encode_values(evaluated, weights, len(self.levels), allow_missing=False)
        return codes.astype(np.int32, copy=False)

    def _read_labels(self, rows: RowValues) -> VariableValues:
        if not self.variable.is_expression:
            return VariableValues(rows.frame.read_levels(self.variable.name))
        evaluated = self.variable.evaluate(rows.frame, rows.weights)
        if evaluated.labels is not None:
            raise ValueError(f"The group {self.variable.name} has several columns. Pass one column of labels.")
        return evaluated

    def _read_integers(self, rows: RowValues) -> Integers | None:
        """Return None unless the labels are a column of whole numbers, which need no Python object for each level."""
        labels = None if self.variable.is_expression else rows.frame.read_labels(self.variable.name)
        if not isinstance(labels, np.ndarray) or labels.dtype.kind not in "iuf":
            return None
        with np.errstate(invalid="ignore"):
            integers = as_contiguous(labels, np.int32 if labels.dtype == np.int32 else np.int64)
        return integers if labels.dtype.kind == "i" or np.array_equal(integers, labels) else None


def _factorize_integers(labels: Integers, weights: FloatArray | None) -> tuple[Integers, Codes]:
    """Return the sorted labels of the rows with positive weight, and each row's code. Other labels get the code 0."""
    max_range = max(_TABLE_ENTRIES_PER_ROW * len(labels), _MIN_TABLE_SIZE)
    with create_thread_team(None, _LABEL_WORK * len(labels)) as team:
        if (result := renumber_integers(team, labels, weights, max_range)) is not None:
            return result
        ranks, distinct = import_extra("pandas", "formula").factorize(labels, sort=True)
        result = renumber_integers(team, ranks, weights, len(distinct))
    assert result is not None
    return distinct[result[0]].astype(np.int64), result[1]


def _find_integer_codes(levels: Integers, labels: Integers) -> Codes:
    if not len(labels):
        return np.empty(0, np.int32)
    distinct, codes = _factorize_integers(labels, None)
    indices = np.minimum(np.searchsorted(levels, distinct), len(levels) - 1)
    return map_codes(codes, np.append(np.where(levels[indices] == distinct, indices, len(levels)), 0).astype(np.int32))


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupTerm:
    """A call of ``re`` or ``fe``.

    Attributes
    ----------
    name : str
    factors : tuple of GroupFactor
        The groups are the combinations of their levels.
    is_random : bool
    slopes : tuple of Variable
    combinations : ndarray or None
        With several factors: the sorted keys of the combinations that have training rows. See `_combine_codes`.
    is_eliminated : bool
        As in `RandomEffect`.
    requires_elimination : bool
        Whether the variance is too large for effects that have columns.
    """

    name: str
    factors: tuple[GroupFactor, ...]
    is_random: bool
    slopes: tuple[Variable, ...] = ()
    combinations: Integers | None = None
    is_eliminated: bool = False
    requires_elimination: bool = False

    @property
    def variables(self) -> list[Variable]:
        return [*(factor.variable for factor in self.factors), *self.slopes]

    @property
    def group_name(self) -> str:
        return ":".join(factor.variable.name for factor in self.factors)

    @property
    def level_count(self) -> int:
        return len(self.factors[0].levels if self.combinations is None else self.combinations)

    @property
    def slope_names(self) -> tuple[str, ...]:
        return tuple(name for slope in self.slopes for name in list_term_names([(slope, slope.spans_intercept)]))

    def list_levels(self) -> list[Any]:
        """Return the label of each group, which is a tuple if there are several factors."""
        if self.combinations is None:
            return self.factors[0].levels.tolist()
        codes = np.unravel_index(self.combinations, self._key_shape)
        return list(
            zip(*(item.levels[code].tolist() for item, code in zip(self.factors, codes, strict=True)), strict=True)
        )

    def list_column_names(self) -> list[str]:
        return self.create_block(np.empty(0, np.int32), None).build_column_names()

    @property
    def _key_shape(self) -> list[int]:
        return [len(factor.levels) + 1 for factor in self.factors]

    def _combine_codes(self, codes: Sequence[Codes]) -> Integers:
        keys = codes[0].astype(np.int64)
        for factor_codes, count in zip(codes[1:], self._key_shape[1:], strict=True):
            keys *= count
            keys += factor_codes
        return keys

    def fit(self, rows: RowValues) -> tuple[GroupTerm, Codes]:
        """Return the term with the groups of the rows with positive weight, and each row's group."""
        factors, codes = zip(*(factor.fit(rows) for factor in self.factors), strict=True)
        slopes = tuple(
            item.fit(item.evaluate(rows.frame, rows.weights), rows.frame, rows.weights) for item in self.slopes
        )
        term = dataclasses.replace(self, factors=factors, slopes=slopes)
        if len(term.slope_names) > MAX_SLOPE_COUNT:
            raise ValueError(
                f"The term {self.name} has {len(term.slope_names):,} slopes, and the limit is {MAX_SLOPE_COUNT}. "
                "For an intercept for each combination of two factors, write re(a:b)."
            )
        if len(factors) == 1:
            return term, codes[0]
        if math.prod(term._key_shape) > np.iinfo(np.int64).max:
            raise ValueError(f"The term {self.name} has over 2**63 combinations of levels. Combine them in one column.")
        combinations, group_codes = _factorize_integers(term._combine_codes(codes), rows.weights)
        return dataclasses.replace(term, combinations=combinations), group_codes

    def build_block(self, rows: RowValues, unseen: str, codes: Codes | None = None) -> FixedEffect | RandomEffect:
        """Return the block of these rows. `codes` are their groups, if `fit` has computed them."""
        if codes is None:
            factor_codes = [factor.encode_rows(rows) for factor in self.factors]
            codes = factor_codes[0]
            if self.combinations is not None:
                codes = _find_integer_codes(self.combinations, self._combine_codes(factor_codes))
            if not self.is_random and unseen == "error":
                self._reject_new_levels(codes, rows)
        slopes = [self._read_slope(slope, rows, unseen) for slope in self.slopes]
        return self.create_block(codes, np.concatenate(slopes, axis=1, dtype=float) if slopes else None)

    def _reject_new_levels(self, codes: Codes, rows: RowValues) -> None:
        is_new = codes == self.level_count
        if (is_new := is_new if rows.weights is None else is_new & (rows.weights > 0)).any():
            row = int(is_new.argmax())
            labels = (as_coded(factor._read_labels(rows).values) for factor in self.factors)
            level = ", ".join(repr(coded.levels[coded.codes[row]]) for coded in labels)
            raise InvalidRowError(
                f"The term {self.name} has the level {level} in row ",
                row,
                ", which the fit did not see, so it has no "
                'effect. Set unseen="base" to predict it as the average level, or fit a random effect with re().',
            )

    def _read_slope(self, slope: Variable, rows: RowValues, unseen: str) -> FloatArray:
        evaluated, unseen_code = slope.evaluate(rows.frame, rows.weights), slope.base if unseen == "base" else None
        values = slope.encode_values(evaluated, rows.weights, unseen_code, allow_missing=False)
        block = build_term_block([(slope, slope.spans_intercept)], [values])
        if isinstance(block, Factor):
            return block.toarray()
        require_finite(block, f"{slope.name!r} in the term {self.name}", rows.weights)
        return block if rows.weights is None else np.where(rows.weights[:, None] > 0, block, 0)

    def create_block(self, codes: Codes, slopes: FloatArray | None) -> FixedEffect | RandomEffect:
        if not self.is_random:
            return FixedEffect(name=self.name, codes=codes, levels=range(self.level_count))
        return RandomEffect(
            name=self.name,
            codes=codes,
            levels=range(self.level_count) if self.is_eliminated else self.list_level_names(),
            slopes=slopes,
            slope_names=self.slope_names,
            is_eliminated=self.is_eliminated,
        )

    def list_level_names(self) -> list[str]:
        levels = self.list_levels()
        return list(map(str, levels)) if self.combinations is None else [":".join(map(str, item)) for item in levels]
