"""Reject a term that repeats another one through a copy of its columns, such as a relabeled factor or other units.

REML would split one variance between the two. The formula's parser rejects those that have the same names.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from probreg._data.design import Design, Factor
from probreg._data.term_blocks import GroupedTerm, Smooth
from probreg._formula.additive.groups import GroupTerm
from probreg._formula.additive.smooths import SmoothMargin, SmoothTerm
from probreg._formula.encoding import Encoder
from probreg.estimators.additive.encoded_rows import EncodedRows, reduce_rows
from probreg.estimators.inputs import Dataset

# Most pairs of columns differ within a sample of this size, so that no pass over all rows is needed.
_SAMPLE_SIZE = 64
# The angle between a column and its copy, which admits rounding to float32.
_MAX_ANGLE = 1e-6


class _Column(NamedTuple):
    """A term's margin, or for `margin=None` its levels or the column of its `by`."""

    term_name: str
    margin: int | None = None


class _Comparison(NamedTuple):
    """The hypothesis that two columns of an encoder are copies. Factors have a `level_count`, and numbers have 0."""

    key: str
    first: _Column
    second: _Column
    level_count: int = 0


class _Candidate(NamedTuple):
    """Two terms, which are the same if all `comparisons` hold."""

    first_name: str
    second_name: str
    comparisons: list[_Comparison]


def reject_repeated_terms(encoders: Mapping[str, Encoder], data: Dataset) -> None:
    candidates = [item for key, encoder in encoders.items() for item in _list_candidates(key, encoder)]
    for max_row_count in (_SAMPLE_SIZE, None):
        if not candidates:
            return
        comparisons = list({comparison: None for item in candidates for comparison in item.comparisons})
        summaries = reduce_rows(
            data,
            functools.partial(_summarize_rows, encoders, comparisons),
            functools.partial(_merge_summaries, comparisons),
            max_row_count,
        )
        copies = set(itertools.compress(comparisons, map(_is_copy, comparisons, summaries, strict=True)))
        candidates = [item for item in candidates if copies.issuperset(item.comparisons)]
    if candidates:
        raise ValueError(
            f"The term {candidates[0].second_name} repeats {candidates[0].first_name}, because their columns differ "
            "only in labels or units. Keep one of them."
        )


def _list_candidates(key: str, encoder: Encoder) -> Iterator[_Candidate]:
    smooths = [term for term in encoder.additive_terms if isinstance(term, SmoothTerm)]
    for first, second in itertools.combinations(smooths, 2):
        yield from _match_smooths(key, first, second)
    groups = [term for term in encoder.additive_terms if isinstance(term, GroupTerm)]
    factors = [(term.name, term.level_count, term.is_random) for term in groups]
    if any(term.is_random for term in groups):
        variables = (product[0] for product in encoder.linear_terms if len(product) == 1)
        factors[:0] = [(item.name, len(item.levels), False) for item in variables if item.levels]
    for (name, count, is_random), (other_name, other_count, is_other_random) in itertools.combinations(factors, 2):
        # Repeated effects without a prior are aliased, which gives the limiting fit.
        if count == other_count and (is_random or is_other_random):
            yield _Candidate(name, other_name, [_Comparison(key, _Column(name), _Column(other_name), count)])


def _match_smooths(key: str, first: SmoothTerm, second: SmoothTerm) -> Iterator[_Candidate]:
    """Yield a candidate for each order of the margins."""
    if len(first.variables) != len(second.variables) or len(first.margins) != len(second.margins):
        return
    if (level_count := len(first.by_levels)) != len(second.by_levels):
        return
    by = [] if first.by is None else [_Comparison(key, _Column(first.name), _Column(second.name), level_count)]
    for order in itertools.permutations(range(len(first.margins))):
        pairs = list(enumerate(order))
        if all(math.isclose(_measure_period(first.margins[i]), _measure_period(second.margins[j])) for i, j in pairs):
            margins = [_Comparison(key, _Column(first.name, i), _Column(second.name, j)) for i, j in pairs]
            yield _Candidate(first.name, second.name, margins + by)


def _measure_period(margin: SmoothMargin) -> float:
    """Return the period relative to the column's range, or 0 if the margin is not cyclic."""
    assert margin.knots is not None and margin.value_range is not None
    return float(np.ptp(margin.knots) / np.ptp(margin.value_range)) if margin.basis == "cc" else 0.0


def _read_column(encoder: Encoder, design: Design, column: _Column) -> np.ndarray | None:
    """Return None for a linear factor that is not encoded by its codes."""
    for block in design.blocks:
        if isinstance(block, GroupedTerm) and block.name == column.term_name:
            return block.codes
        if isinstance(block, Smooth) and block.name == column.term_name:
            splines = block.splines
            if column.margin is not None:
                return splines.margins[column.margin].values
            return splines.multiplier if splines.level_codes is None else splines.level_codes
    span = dict(encoder.list_linear_spans()).get(column.term_name)
    blocks = (block for start, block in design._enumerate_blocks() if span is not None and start == span.start)
    return next((block.codes for block in blocks if isinstance(block, Factor)), None)


def _summarize_rows(
    encoders: Mapping[str, Encoder], comparisons: Sequence[_Comparison], rows: EncodedRows
) -> list[np.ndarray | None]:
    """Return for each comparison a few rows that have the same relation as all rows, or None if it is refuted."""
    summaries: list[np.ndarray | None] = []
    for item in comparisons:
        first, second = (_read_column(encoders[item.key], rows.get_design(item.key), column) for column in item[1:3])
        if first is None or second is None:
            summaries.append(None)
        else:
            columns = [first, second] if item.level_count else [np.ones(len(first)), first, second]
            summaries.append(_compress_rows(item, np.column_stack(columns)))
    return summaries


def _merge_summaries(
    comparisons: Sequence[_Comparison], parts: list[list[np.ndarray | None]]
) -> list[np.ndarray | None]:
    return [
        None if any(summary is None for summary in summaries) else _compress_rows(item, np.vstack(summaries))
        for item, summaries in zip(comparisons, zip(*parts, strict=True), strict=True)
    ]


def _compress_rows(comparison: _Comparison, rows: np.ndarray) -> np.ndarray | None:
    """Return the triangular factor of numbers, or the distinct pairs of codes if each first code has only one."""
    if not comparison.level_count:
        return np.asarray(np.linalg.qr(rows, mode="r"))
    (first, second), mapping = rows.T, np.full(comparison.level_count, -1)
    mapping[first] = second
    if not np.array_equal(mapping[first], second):
        return None
    present = np.flatnonzero(mapping >= 0)
    return np.column_stack([present, mapping[present]])


def _is_copy(comparison: _Comparison, summary: np.ndarray | None) -> bool:
    if summary is None or comparison.level_count:
        return summary is not None
    # A margin may be shifted, and a multiplier may not.
    columns = summary[int(comparison.first.margin is not None) :, 1:]
    if len(columns) < 2:
        return True
    norms = np.hypot.reduce(columns, axis=0)
    # A column that is constant in the sample, up to rounding, refutes nothing.
    if (norms <= 1e-14 * np.hypot.reduce(summary[:, 1:], axis=0)).any():
        return True
    first, second = (columns / norms).T
    return bool(np.linalg.norm(second - (first @ second) * first) <= _MAX_ANGLE)
