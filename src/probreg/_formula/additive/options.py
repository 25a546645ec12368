"""Create the smooth and group terms of a formula from its calls, and check their options."""

import dataclasses
import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from probreg._formula.additive.bases import MIN_BASIS_SIZES, Bounds
from probreg._formula.additive.groups import GroupFactor, GroupTerm
from probreg._formula.additive.smooths import SmoothMargin, SmoothTerm
from probreg._formula.additive.syntax import GROUP_FUNCTIONS, TermCall, create_variable
from probreg._formula.expressions import evaluate_constant, list_required_columns
from probreg._formula.transforms import MAX_BASIS_COLUMNS

type AdditiveTerm = SmoothTerm | GroupTerm

DEFAULT_BASIS_SIZE, _DEFAULT_MARGIN_SIZE = 10, 5
_MAX_MARGIN_COUNT = 3
_SMOOTH_OPTIONS = ("k", "basis", "by", "monotone", "bounds")
_DIRECTIONS = {None: 0, "increasing": 1, "decreasing": -1, 0: 0, 1: 1, -1: -1}


@dataclasses.dataclass
class TermRevision:
    """Changes to the terms of one formula, which a fit showed to be necessary."""

    basis_sizes: dict[str, int] = dataclasses.field(default_factory=dict)  # by the name of a smooth
    requires_elimination: bool = False  # of the random effects

    def apply(self, term: AdditiveTerm) -> AdditiveTerm:
        if isinstance(term, GroupTerm):
            return dataclasses.replace(term, requires_elimination=self.requires_elimination)
        if term.name not in self.basis_sizes:
            return term
        return dataclasses.replace(
            term, margins=tuple(dataclasses.replace(item, size=self.basis_sizes[term.name]) for item in term.margins)
        )


def create_terms(calls: Sequence[TermCall]) -> list[AdditiveTerm]:
    """Return an unfitted term for each call, or raise for one that repeats another."""
    terms: dict[object, AdditiveTerm] = {}
    texts: dict[object, str] = {}
    for call in calls:
        term = _create_group_term(call) if call.function in GROUP_FUNCTIONS else _create_smooth_term(call)
        if (key := _get_identity(term)) in terms:
            raise ValueError(f"The term {call.text} repeats {texts[key]}. Keep one of them.")
        if any(term.name == other.name for other in terms.values()):
            term = dataclasses.replace(term, name=call.text)
        terms[key], texts[key] = term, call.text
    return list(terms.values())


def _get_identity(term: AdditiveTerm) -> object:
    """A trend and cycles of different periods are different terms, even if they read the same column."""
    if isinstance(term, GroupTerm):
        return frozenset(factor.variable.name for factor in term.factors)
    margins = frozenset((item.variable.name, item.basis == "cc" and item.bounds) for item in term.margins)
    return margins, term.by and term.by.name


def _require_columns(call: TermCall, expressions: Sequence[str]) -> None:
    for expression in expressions:
        if not list_required_columns(expression):
            raise ValueError(f"In the term {call.text}, {expression} is a constant. Pass a column.")
    names = [create_variable(expression).name for expression in expressions]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"The term {call.text} has {repeated[0]} twice. Remove one.")


def _create_group_term(call: TermCall) -> GroupTerm:
    _require_columns(call, [*call.group, *call.arguments])
    return GroupTerm(
        name=call.text,
        factors=tuple(GroupFactor(variable=create_variable(factor)) for factor in call.group),
        is_random=call.function == "re",
        slopes=tuple(map(create_variable, call.arguments)),
    )


def _create_smooth_term(call: TermCall) -> SmoothTerm:
    columns, texts = _bind_arguments(call)
    by = None if (by_text := texts.pop("by", "None")) == "None" else create_variable(by_text)
    _require_columns(call, columns if by is None else [*columns, by_text])
    options = {name: _evaluate_option(call, name, text) for name, text in texts.items()}
    bounds = options.get("bounds")
    is_one_pair = isinstance(bounds, list) and len(columns) == 1 and len(bounds) != 1
    default_size = DEFAULT_BASIS_SIZE if call.function == "s" else _DEFAULT_MARGIN_SIZE
    sizes = _list_by_margin(call, "k", options.get("k", default_size), len(columns))
    bases = _list_by_margin(call, "basis", options.get("basis", "cr"), len(columns))
    all_bounds = _list_by_margin(call, "bounds", [bounds] if is_one_pair else bounds, len(columns))
    margins = tuple(
        _create_margin(call, column, size, basis, margin_bounds)
        for column, size, basis, margin_bounds in zip(columns, sizes, bases, all_bounds, strict=True)
    )
    direction = options.get("monotone")
    if isinstance(direction, (bool, list, dict, np.ndarray)) or direction not in _DIRECTIONS:
        raise ValueError(f'In the term {call.text}, monotone must be "increasing" or "decreasing", not {direction!r}.')
    if _DIRECTIONS[direction] and (len(margins) > 1 or bases[0] == "cc"):
        raise ValueError(f"The term {call.text} cannot be monotone. Only a non-cyclic smooth of one column can be.")
    arguments = [margin.variable.name for margin in margins] + ([] if by is None else [f"by={by.name}"])
    return SmoothTerm(
        name=f"{call.function}({', '.join(arguments)})",
        margins=margins,
        by=by,
        monotone=_DIRECTIONS[direction],
        is_interaction=call.function == "ti",
        has_default_size=call.function == "s" and "k" not in options,
    )


def _bind_arguments(call: TermCall) -> tuple[list[str], dict[str, str]]:
    """Return the expressions that are smoothed, and the options, which may follow them without their names."""
    count = next((i for i, text in enumerate(call.arguments) if i and not list_required_columns(text)), None)
    columns = list(call.arguments[:count])
    positional = dict(zip(_SMOOTH_OPTIONS, call.arguments[len(columns) :], strict=False))
    for name, _ in call.options:
        if name not in _SMOOTH_OPTIONS:
            raise ValueError(
                f"The term {call.text} has the unknown option {name}. The options are {', '.join(_SMOOTH_OPTIONS)}. "
                "k is the largest number of basis functions, and REML selects the smoothness."
            )
        if name in positional:
            raise ValueError(f"The term {call.text} has the option {name} twice. Remove one.")
    if len(call.arguments) > len(columns) + len(positional):
        raise ValueError(f"The term {call.text} has too many arguments. The options are {', '.join(_SMOOTH_OPTIONS)}.")
    if call.function == "s" and len(columns) > 1:
        raise ValueError(f"The term {call.text} has several columns. Write te({', '.join(columns)}) for a surface.")
    if len(columns) > _MAX_MARGIN_COUNT:
        raise ValueError(f"The term {call.text} has {len(columns)} columns, and the limit is {_MAX_MARGIN_COUNT}.")
    return columns, positional | dict(call.options)


def _evaluate_option(call: TermCall, name: str, text: str) -> Any:
    if list_required_columns(text):
        raise ValueError(
            f"In the term {call.text}, {name} must be a number, quoted text or a tuple of them, not {text}."
        )
    try:
        return evaluate_constant(text)
    except (ValueError, TypeError, ArithmeticError) as error:
        raise ValueError(f"In the term {call.text}, {name} cannot be evaluated: {error}") from error


def _list_by_margin(call: TermCall, name: str, value: Any, margin_count: int) -> list[Any]:
    if not isinstance(value, list):
        return [value] * margin_count
    if len(value) != margin_count:
        raise ValueError(f"In the term {call.text}, {name} has {len(value)} entries, expected one for each column.")
    return value


def _create_margin(call: TermCall, column: str, size: Any, basis: Any, bounds: Any) -> SmoothMargin:
    if not isinstance(basis, str) or basis not in MIN_BASIS_SIZES:
        raise ValueError(
            f'In the term {call.text}, basis must be "cr" (cubic), "ps" (P-spline) or "cc" (cyclic), not {basis!r}. '
            "For several columns write te(x, z), and for a smooth in each level s(x, by=group)."
        )
    if not isinstance(size, Integral) or not MIN_BASIS_SIZES[basis] <= int(size) <= MAX_BASIS_COLUMNS:
        raise ValueError(
            f"In the term {call.text}, k must be an integer from {MIN_BASIS_SIZES[basis]} to {MAX_BASIS_COLUMNS:,}, "
            f"not {size!r}."
        )
    return SmoothMargin(
        variable=create_variable(column),
        basis=basis,  # type: ignore[arg-type]
        size=int(size),
        bounds=None if bounds is None else _read_bounds(call, bounds),
    )


def _read_bounds(call: TermCall, bounds: Any) -> Bounds:
    is_pair = isinstance(bounds, list) and len(bounds) == 2 and all(isinstance(bound, Real) for bound in bounds)
    if not (is_pair and -math.inf < bounds[0] < bounds[1] < math.inf):
        raise ValueError(
            f"In the term {call.text}, bounds must be (lower, upper) with finite lower < upper, not {bounds!r}. A "
            "tensor product takes such a pair, or None, for each column."
        )
    return float(bounds[0]), float(bounds[1])
