"""Encode a few rows as one dense matrix. A block for each term would cost more than the prediction that follows."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from probreg._formula.arithmetic import NUMBER_TYPES
from probreg._formula.terms import TermFactor, write_term_columns
from probreg._typing import FloatArray
from probreg._validation.frames import FrameReader

MAX_SHORT_ROWS, MAX_SHORT_ELEMENTS = 16, 1 << 14


class TermColumns(NamedTuple):
    term_index: int
    factors: Sequence[TermFactor] | None  # None if the codes of the term's variable are kept
    span: slice


class ShortFramePlan:
    """The columns of X that are features as they are, which are read together, and the terms that are computed."""

    def __init__(self, terms: Sequence[TermColumns]) -> None:
        numeric_terms = [term for term in terms if is_numeric_column(term.factors)]
        self.computed_terms = [term for term in terms if not is_numeric_column(term.factors)]
        self._numeric_names = tuple(term.factors[0][0].name for term in numeric_terms if term.factors)
        self._numeric_columns = np.array([term.span.start for term in numeric_terms], np.intp)
        self.column_count = terms[-1].span.stop if terms else 0

    def read_numeric_columns(self, frame: FrameReader) -> FloatArray | None:
        """Return the matrix with zeros for `computed_terms`, or None unless the other columns hold plain numbers."""
        if not self._numeric_names:
            return np.zeros((frame.row_count, self.column_count))
        columns = list(map(frame.list_values, self._numeric_names))
        if not NUMBER_TYPES.issuperset(map(type, itertools.chain.from_iterable(columns))):
            return None
        try:
            numbers = np.array(columns, float).T
        except OverflowError:
            return None
        if not self.computed_terms:
            return numbers
        matrix = np.zeros((frame.row_count, self.column_count))
        matrix[:, self._numeric_columns] = numbers
        return matrix


def is_numeric_column(factors: Sequence[TermFactor] | None) -> bool:
    """Return True if a term is a column of numbers as it is."""
    if factors is None or len(factors) != 1:
        return False
    variable, _ = factors[0]
    return variable.levels is None and not variable.is_expression


def write_term(matrix: FloatArray, term: TermColumns, values: Sequence[np.ndarray]) -> None:
    """Write a term's columns, which hold zeros, from the encoded values of its variables."""
    if term.factors is None:
        matrix[:, term.span.start] = np.where(values[0] < 0, np.nan, values[0])
    else:
        write_term_columns(term.factors, values, matrix, term.span)
