"""Fit all the smooths and grouped effects of one formula, which depend on each other and on its linear terms."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from probreg._data.term_blocks import TermBlock
from probreg._formula.additive.groups import Codes, GroupTerm
from probreg._formula.additive.options import AdditiveTerm
from probreg._formula.additive.smooths import InMemoryRows, Monomial, RowValues, SmoothTerm, TrainingRows, fit_smooths
from probreg._formula.variables import Variable
from probreg._typing import FloatArray

_MAX_RETAINED_EFFECTS = 200
_MIN_GROUP_SIZE = 200

type Products = Sequence[Sequence[Variable]]


def fit_additive_terms(
    terms: Sequence[AdditiveTerm], rows: RowValues, linear_terms: Products, intercept: bool
) -> tuple[tuple[AdditiveTerm, ...], list[TermBlock]]:
    """Return the fitted terms, with the smooths before the groups, and their blocks for the training rows."""
    terms = [term.fit_variables(rows) if isinstance(term, SmoothTerm) else term for term in terms]
    smooths = refit_smooths(terms, InMemoryRows(rows), linear_terms, intercept)
    groups: list[GroupTerm] = []
    codes: list[Codes] = []
    for term in terms:
        if isinstance(term, GroupTerm):
            _reject_repeated_factor(term, linear_terms)
            group, group_codes = term.fit(rows)
            groups.append(group)
            codes.append(group_codes)
    groups = select_eliminated(groups, InMemoryRows(rows))
    blocks: list[TermBlock] = [term.build_block(rows, "error") for term in smooths]
    blocks += [term.build_block(rows, "error", term_codes) for term, term_codes in zip(groups, codes, strict=True)]
    return (*smooths, *groups), blocks


def refit_smooths(
    terms: Sequence[AdditiveTerm], rows: TrainingRows, linear_terms: Products, intercept: bool
) -> list[SmoothTerm]:
    """Return the smooths with the knots and constraints of `rows`, and without what the linear terms span."""
    monomials: set[Monomial] = {frozenset()} if intercept else set()
    for product in linear_terms:
        if all(variable.contrasts is None and variable.labels is None for variable in product):
            monomials.add(frozenset(variable.name for variable in product))
    for term in terms:
        if isinstance(term, GroupTerm) and not term.is_random:
            monomials |= {frozenset(), frozenset(factor.variable.name for factor in term.factors)}
    return fit_smooths([term for term in terms if isinstance(term, SmoothTerm)], rows, monomials)


def _reject_repeated_factor(term: GroupTerm, linear_terms: Products) -> None:
    names = {name for factor in term.factors for name in (factor.variable.name, f"C({factor.variable.name})")}
    for product in linear_terms:
        if len(product) == len(term.factors) and all(item.levels and item.name in names for item in product):
            label = ":".join(variable.name for variable in product)
            raise ValueError(f"The term {term.name} repeats the factor {label}. Keep one of them.")


def select_eliminated(groups: Sequence[GroupTerm], rows: TrainingRows) -> list[GroupTerm]:
    """Give the random effects columns only if they are a few intercepts of large groups, without a fixed effect.

    Effects with columns are fitted at their joint mode, which biases the variances of small groups.
    """
    for term in groups:
        if term.is_random and term.level_count < 2:
            raise ValueError(f"The term {term.name} has one level, so its variance cannot be estimated. Remove it.")
    level_counts = [term.level_count for term in groups]
    is_eliminated = sum(level_counts) > _MAX_RETAINED_EFFECTS or any(
        term.slopes or term.requires_elimination or not term.is_random for term in groups
    )
    if groups and not is_eliminated:
        row_count, weight_sum, fraction_count = rows.sum_rows(_sum_weights)
        is_eliminated = bool((row_count if fraction_count else weight_sum) < _MIN_GROUP_SIZE * max(level_counts))
    return [dataclasses.replace(term, is_eliminated=is_eliminated and term.is_random) for term in groups]


def _sum_weights(rows: RowValues) -> FloatArray:
    """Return the number of positive weights, their sum, and the number that are not frequencies."""
    if (weights := rows.weights) is None:
        return np.array([rows.frame.row_count, rows.frame.row_count, 0], float)
    return np.array([np.count_nonzero(weights), weights.sum(), np.count_nonzero(weights != np.rint(weights))])
