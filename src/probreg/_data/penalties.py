"""Penalties on the terms of a design. A fit minimizes the mean loss plus the sum of its terms' penalties."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from probreg._core.glm.penalty import CompiledPenalty
from probreg._typing import FloatArray


class Penalty(Protocol):
    """A penalty on the coefficients of one term. `CompiledPenalty` gives the value, gradient and Hessian of a sum."""

    def multiply_strength(self, factor: float) -> Penalty:
        """Return this penalty times `factor`."""

    def add_to_total(self, total: CompiledPenalty, columns: slice) -> None:
        """Add this penalty on the parameters `columns` to `total`."""


@dataclass(slots=True)
class Ridge:
    """sum(strength * coef**2) / 2, with one strength for the term or one for each of its columns."""

    strength: float | FloatArray

    def multiply_strength(self, factor: float) -> Ridge:
        return Ridge(factor * self.strength)

    def add_to_total(self, total: CompiledPenalty, columns: slice) -> None:
        total.add_ridge(columns, self.strength)


@dataclass(slots=True)
class Lasso:
    """strength * sum(abs(coef))."""

    strength: float

    def multiply_strength(self, factor: float) -> Lasso:
        return Lasso(factor * self.strength)

    def add_to_total(self, total: CompiledPenalty, columns: slice) -> None:
        total.add_lasso(columns, self.strength)


class Term(NamedTuple):
    """A range of parameters and their penalty. Terms may overlap, and a parameter in no term is unpenalized.

    Parameters are numbered predictor by predictor, each as its intercept and then its design's columns.
    """

    columns: slice
    penalty: Penalty


def create_elastic_net(columns: slice, alpha: float, l1_ratio: float) -> list[Term]:
    """Return the terms of an elastic net on `columns`, omitting a part whose strength is 0."""
    terms = [Term(columns, Ridge(alpha * (1 - l1_ratio)))] if alpha and l1_ratio < 1 else []
    if alpha and l1_ratio:
        terms.append(Term(columns, Lasso(alpha * l1_ratio)))
    return terms


def select_terms(terms: Sequence[Term], columns: slice, factor: float = 1.0) -> list[Term]:
    """Return the terms that lie within `columns`, renumbered from its start, with their penalties times `factor`."""
    start, stop = columns.start, columns.stop
    return [
        Term(slice(span.start - start, span.stop - start), penalty.multiply_strength(factor))
        for span, penalty in terms
        if start <= span.start and span.stop <= stop
    ]


def compile_terms(terms: Sequence[Term], parameter_count: int) -> CompiledPenalty | None:
    """Return the sum of the terms' penalties for the solver, or None if there are no terms."""
    if not terms:
        return None
    total = CompiledPenalty(parameter_count)
    for columns, penalty in terms:
        penalty.add_to_total(total, columns)
    return total
