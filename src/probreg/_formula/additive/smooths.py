"""A smooth term of a formula: its options, the basis that it learns from the training rows, and its design block."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from probreg._data.design import Design
from probreg._data.term_blocks import Smooth, SplineColumns, SplineMargin
from probreg._formula.additive.bases import BasisName, Bounds, build_basis, select_knots
from probreg._formula.variables import Variable
from probreg._runtime.tasks import map_row_spans
from probreg._runtime.threads import blas_guard
from probreg._typing import FloatArray
from probreg._validation import require_finite
from probreg._validation.columns import CodedColumn
from probreg._validation.frames import FrameReader
from probreg._validation.numeric_text import reject_numeric_text

MAX_SPLINE_COLUMNS = 5000
_MIN_DISTINCT_VALUES = 3

# The names of the variables in a product. The empty set is the intercept.
type Monomial = frozenset[str]
# In a monomial, marks a line that is 0 at its column's mean. No variable has this name.
_CENTERED = ""


class RowValues:
    """The rows of a frame with their weights. Each variable is evaluated once for all the stages of a fit."""

    def __init__(self, frame: FrameReader, weights: FloatArray | None) -> None:
        self.frame, self.weights = frame, weights
        self._numbers: dict[Variable, np.ndarray] = {}

    def read_numbers(self, variable: Variable, term_name: str) -> np.ndarray:
        """Return a finite number for each row with positive weight."""
        if variable not in self._numbers:
            numbers = variable.encode_values(variable.evaluate(self.frame, self.weights), self.weights, None, False)
            if numbers.ndim != 1:
                raise ValueError(f"In the term {term_name}, {variable.name} has several columns. Pass one column.")
            require_finite(numbers, f"{variable.name!r} in the term {term_name}", self.weights)
            self._numbers[variable] = numbers
        return self._numbers[variable]

    def find_distinct_values(self, variable: Variable, term_name: str) -> FloatArray:
        """Return the sorted distinct values of the rows with positive weight."""
        numbers = self.read_numbers(variable, term_name)
        numbers = numbers if self.weights is None or self.weights.all() else numbers[self.weights > 0]
        parts = map_row_spans(lambda rows: _sort_distinct(numbers[rows]), len(numbers), None)
        return (parts[0] if len(parts) == 1 else _sort_distinct(np.concatenate(parts))).astype(float, copy=False)


def _sort_distinct(values: np.ndarray) -> np.ndarray:
    ordered = np.sort(values)
    return ordered[np.r_[True, ordered[1:] != ordered[:-1]]]


class TrainingRows(Protocol):
    """The passes over the training rows, which are in memory or in chunks."""

    def find_distinct_values(self, variables: Sequence[tuple[Variable, str]]) -> Iterable[FloatArray]:
        """Return each variable's sorted distinct values, or a sample that has the extremes. The text names a term."""

    def sum_rows(self, function: Callable[[RowValues], FloatArray]) -> FloatArray:
        """Return the sum of the function's results over all parts of the rows."""


@dataclass(frozen=True)
class InMemoryRows:
    rows: RowValues

    def find_distinct_values(self, variables: Sequence[tuple[Variable, str]]) -> Iterable[FloatArray]:
        return itertools.starmap(self.rows.find_distinct_values, variables)

    def sum_rows(self, function: Callable[[RowValues], FloatArray]) -> FloatArray:
        return function(self.rows)


@dataclass(frozen=True, eq=False, kw_only=True)
class SmoothMargin:
    """One column of a smooth. `size` is the option `k`, and `knots` is None before the fit."""

    variable: Variable
    basis: BasisName
    size: int
    bounds: Bounds | None = None
    knots: FloatArray | None = None
    value_range: Bounds | None = None  # of the training rows

    def build_splines(self, values: np.ndarray) -> SplineMargin:
        assert self.knots is not None
        return SplineMargin(values, self.knots, self.basis == "cc")


@dataclass(frozen=True, eq=False, kw_only=True)
class SmoothTerm:
    """A call of ``s``, ``te`` or ``ti``.

    Attributes
    ----------
    name : str
    margins : tuple of SmoothMargin
    by : Variable or None
        A number that multiplies the smooth, or a factor with a smooth for each level.
    monotone : {0, 1, -1}
    is_interaction : bool
        Whether the margins are centered before they are multiplied, which removes the main effects.
    transform, penalties : ndarray
        As in `Smooth`. They are empty before the fit.
    base_columns : tuple of int
        As in `Smooth`.
    has_default_size : bool
        Whether the formula leaves `k` open, so that a fit may enlarge the basis.
    """

    name: str
    margins: tuple[SmoothMargin, ...]
    by: Variable | None = None
    monotone: int = 0
    is_interaction: bool = False
    transform: FloatArray = dataclasses.field(default_factory=lambda: np.empty((0, 0)))
    penalties: FloatArray = dataclasses.field(default_factory=lambda: np.empty((0, 0)))
    base_columns: tuple[int, ...] = ()
    has_default_size: bool = False

    @property
    def variables(self) -> list[Variable]:
        return [margin.variable for margin in self.margins] + ([] if self.by is None else [self.by])

    @property
    def by_levels(self) -> tuple[Any, ...]:
        """The levels of a factor `by`, or else nothing."""
        return () if self.by is None else self.by.levels or ()

    def list_column_names(self) -> list[str]:
        return self.create_block([np.empty(0)] * len(self.margins), np.empty(0, np.int32)).build_column_names()

    def fit_variables(self, rows: RowValues) -> SmoothTerm:
        """Check that the margins are numbers, and return the term with the levels of a factor `by`."""
        for variable in (margin.variable for margin in self.margins):
            if variable.is_expression or not isinstance(coded := rows.frame[variable.name], CodedColumn):
                continue
            reject_numeric_text(coded, coded.levels, variable.name)
            raise ValueError(
                f"The term {self.name} needs numbers, but {variable.name!r} has levels. Write re({variable.name}) for "
                f"a random effect, or s(x, by={variable.name}) for one smooth of x in each level."
            )
        if self.by is None:
            return self
        by = self.by.fit(self.by.evaluate(rows.frame, rows.weights), rows.frame, rows.weights)
        return dataclasses.replace(self, by=by)

    def build_block(self, rows: RowValues, unseen: str) -> Smooth:
        values = [rows.read_numbers(margin.variable, self.name) for margin in self.margins]
        if self.by is None or not self.by_levels:
            return self.create_block(values, None if self.by is None else rows.read_numbers(self.by, self.name))
        evaluated, unseen_code = self.by.evaluate(rows.frame, rows.weights), self.by.base if unseen == "base" else None
        codes = self.by.encode_values(evaluated, rows.weights, unseen_code, allow_missing=False)
        return self.create_block(values, codes.astype(np.int32, copy=False))

    def create_block(self, values: Sequence[np.ndarray], by_values: np.ndarray | None) -> Smooth:
        """Return the block for these values of the margins, and the numbers or level codes of `by`."""
        splines = SplineColumns(
            margins=tuple(map(SmoothMargin.build_splines, self.margins, values, strict=True)),
            multiplier=None if self.by is None or self.by_levels else by_values,
            level_codes=by_values if self.by_levels else None,
            level_count=len(self.by_levels) or 1,
        )
        return Smooth(
            name=self.name,
            splines=splines,
            transform=self.transform,
            penalties=self.penalties,
            level_names=tuple(map(str, self.by_levels)),
            monotone=self.monotone,
            base_columns=self.base_columns,
        )


def fit_smooths(terms: Sequence[SmoothTerm], rows: TrainingRows, monomials: set[Monomial]) -> list[SmoothTerm]:
    """Return the terms with their knots and constraints, without the `monomials` that the model has already."""
    if not terms:
        return []
    terms = _fit_knots(terms, rows)
    sums = rows.sum_rows(functools.partial(_sum_splines, terms))
    sizes = [math.prod(_count_splines(margins)) for term in terms for margins in _list_centered_products(term)]
    means = iter(np.split(sums[:-1] / sums[-1], np.cumsum(sizes)))
    term_means = [[next(means) for _ in _list_centered_products(term)] for term in terms]
    # As in mgcv, a function that two terms share stays in the one with fewer margins, or without `by`.
    fitted, monomials = {}, set(monomials)
    order = sorted(range(len(terms)), key=lambda index: (len(terms[index].margins), len(terms[index].variables)))
    # LAPACK would start threads for a large basis, which spin afterward and slow the fit.
    with blas_guard:
        for index in order:
            fitted[index] = _fit_basis(terms[index], term_means[index], monomials)
    return [fitted[index] for index in range(len(terms))]


def _count_splines(margins: Sequence[SmoothMargin]) -> list[int]:
    return [margin.build_splines(np.empty(0)).size for margin in margins]


def _fit_knots(terms: Sequence[SmoothTerm], rows: TrainingRows) -> list[SmoothTerm]:
    """Only one variable's distinct values are in memory at a time."""
    margins = [(margin, term.name) for term in terms for margin in term.margins]
    variables = {margin.variable.name: (margin.variable, term_name) for margin, term_name in margins}
    fitted = {
        margin: _fit_margin(margin, values, term_name)
        for name, values in zip(variables, rows.find_distinct_values(list(variables.values())), strict=True)
        for margin, term_name in margins
        if margin.variable.name == name
    }
    terms = [dataclasses.replace(term, margins=tuple(fitted[margin] for margin in term.margins)) for term in terms]
    for term in terms:
        if (column_count := math.prod(_count_splines(term.margins)) * (len(term.by_levels) or 1)) > MAX_SPLINE_COLUMNS:
            raise ValueError(
                f"The term {term.name} needs {column_count:,} spline columns, and the limit is {MAX_SPLINE_COLUMNS:,}. "
                "Lower k, or merge levels of by."
            )
    return terms


def _fit_margin(margin: SmoothMargin, values: FloatArray, term_name: str) -> SmoothMargin:
    name = margin.variable.name
    if len(values) < _MIN_DISTINCT_VALUES:
        raise ValueError(
            f"The term {term_name} needs at least {_MIN_DISTINCT_VALUES} distinct values of {name}, which has "
            f"{len(values)}. Write {name} as a linear term, or as by={name} in the smooth of another column."
        )
    knots = select_knots(margin.basis, margin.size, values, margin.bounds)
    if len(knots) < 3 - (margin.basis == "ps") or not (np.diff(knots) > 0).all():
        raise ValueError(f"In the term {term_name}, {name} varies only by rounding error. Subtract a constant from it.")
    return dataclasses.replace(margin, knots=knots, value_range=(float(values[0]), float(values[-1])))


def _list_centered_products(term: SmoothTerm) -> list[tuple[SmoothMargin, ...]]:
    """Return the products of margins whose means the term subtracts. A numeric `by` needs no constraint."""
    if term.is_interaction:
        return [(margin,) for margin in term.margins]
    return [term.margins] if term.by is None or term.by_levels else []


def _sum_splines(terms: Sequence[SmoothTerm], rows: RowValues) -> FloatArray:
    """Return the weighted sums of the B-splines that are centered, followed by the sum of the weights."""
    blocks = [
        SplineColumns(
            margins=tuple(item.build_splines(rows.read_numbers(item.variable, term.name)) for item in margins)
        )
        for term in terms
        for margins in _list_centered_products(term)
    ]
    weights = np.ones(rows.frame.row_count) if rows.weights is None else rows.weights
    return np.append(Design(blocks).transposed_product(weights) if blocks else [], weights.sum())


def _fit_basis(term: SmoothTerm, means: list[FloatArray], monomials: set[Monomial]) -> SmoothTerm:
    """Return the term with its transform and penalties, and add its unpenalized functions to `monomials`."""
    bases = [
        build_basis(
            margin.basis,
            margin.build_splines(np.empty(0)).knots,
            is_tensor_margin=len(term.margins) > 1,
            spline_means=means[index] if term.is_interaction else None,
        )
        for index, margin in enumerate(term.margins)
    ]
    transform: np.ndarray = np.ones((1, 1))
    for basis in bases:
        transform = np.kron(transform, basis.splines)
    penalties = np.reshape(np.meshgrid(*(basis.penalty for basis in bases), indexing="ij"), (len(bases), -1))
    is_retained = np.ones([len(basis.penalty) for basis in bases], bool)
    if means and not term.is_interaction:
        is_retained.flat[0] = False  # the constant
        transform = transform - means[0] @ transform  # the B-splines add up to 1
    is_base_fixed = np.zeros(is_retained.shape, bool)
    for index, names in _list_unpenalized_functions(term, [basis.degrees for basis in bases]):
        if _register_function(term, names, None if term.by is None else term.by.name, monomials):
            _reject_monotone_term(term, names)
            is_retained[index] = False
        elif term.by_levels and not term.monotone:
            # The levels' functions add up to the one without `by`.
            is_base_fixed[index] = _register_function(term, names, None, monomials)
    is_retained = is_retained.ravel()
    return dataclasses.replace(
        term,
        transform=transform[:, is_retained],
        penalties=penalties[:, is_retained],
        base_columns=tuple(np.flatnonzero(is_base_fixed.ravel()[is_retained]).tolist()),
    )


def _list_unpenalized_functions(
    term: SmoothTerm, degrees: list[tuple[int, ...]]
) -> Iterator[tuple[tuple[int, ...], list[str]]]:
    """Yield the index of each product of lines that the term has, with the names of their columns."""
    for index in np.ndindex(*map(len, degrees)):
        names = [margin.variable.name for margin, item, i in zip(term.margins, degrees, index, strict=True) if item[i]]
        if names or (term.by is not None and not term.by_levels):
            yield index, names


def _register_function(term: SmoothTerm, names: list[str], by_name: str | None, monomials: set[Monomial]) -> bool:
    """Return True if `monomials` span the product of the centered columns and of `by_name`, and else add it."""
    multiplier = frozenset([] if by_name is None else [by_name])
    # A product of centered columns also contains every product of fewer of them.
    subsets = (itertools.combinations(names, count) for count in range(len(names)))
    lower_order = {multiplier.union(subset) for subset in itertools.chain.from_iterable(subsets)}
    monomial = multiplier.union(names)
    if not lower_order <= monomials:
        if len(names) > 1 or (term.by is not None and not term.by_levels):
            return False
        # Only the same line, centered alike, repeats this one.
        monomial |= {_CENTERED}
    is_spanned = monomial in monomials
    monomials.add(monomial)
    return is_spanned


def _reject_monotone_term(term: SmoothTerm, names: list[str]) -> None:
    if term.monotone:
        label = ":".join(sorted([*names, *([] if term.by is None else [term.by.name])]))
        raise ValueError(
            f"The monotone term {term.name} contains the linear term {label}, which the formula has too. Remove the "
            "linear term."
        )
