"""A design whose columns have few distinct values, as codes into tables of its distinct rows (Li and Wood 2020)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from probreg._core.design.groups import factorize_labels
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._data.design import Design, Factor, is_sparse
from probreg._data.term_blocks import GroupedTerm, Smooth, TermBlock
from probreg._runtime.tasks import list_row_spans, map_tasks
from probreg._typing import FloatArray, IndexArray

# Beyond these limits the tables cost more than the passes over B-splines save.
_MIN_ROWS_PER_CODE, _MAX_CODES, _MAX_VARIABLES = 20, 8192, 16
_MAX_BASIS_ELEMENTS, _MAX_PRODUCTS_PER_ROW = 1 << 20, 200


class CodedVariable(NamedTuple):
    """Some columns of a design, which are `basis[codes]`."""

    codes: NDArray[np.uint16]
    basis: FloatArray
    columns: IndexArray


class _BlockGroup(NamedTuple):
    keys: list[NDArray[Any]]  # the vectors that determine the rows of the blocks
    blocks: list[Any]
    columns: list[IndexArray]


def encode_design(design: Design, team: ThreadTeam) -> list[CodedVariable] | None:
    """Return the variables, by decreasing number of codes, or None if there are too many or any row is invalid."""
    if any(map(is_sparse, design.blocks)) or len(groups := _group_blocks(design)) > _MAX_VARIABLES:
        return None
    variables = []
    for group in groups:
        if (variable := _encode_group(team, group, len(design))) is None:
            return None
        variables.append(variable)
    return sorted(variables, key=lambda variable: -len(variable.basis))


def _encode_group(team: ThreadTeam, group: _BlockGroup, row_count: int) -> CodedVariable | None:
    columns = np.concatenate(group.columns)
    max_codes = min(row_count // _MIN_ROWS_PER_CODE, _MAX_CODES, _MAX_BASIS_ELEMENTS // len(columns))
    max_codes = min(max_codes, _MAX_PRODUCTS_PER_ROW * row_count // len(columns) ** 2)
    if (factorized := _factorize_spans(team, group.keys, max_codes)) is None:
        return None
    distinct_rows = Design(group.blocks)[factorized[1]]
    if not np.isfinite(distinct_rows.product(np.ones(len(columns)), 1)).all():
        return None
    return CodedVariable(factorized[0], distinct_rows.product(np.eye(len(columns)), team.size), columns)


def _list_keys(block: Any) -> list[NDArray[Any]]:
    if isinstance(block, np.ndarray):
        return [block[:, 0]]
    codes = block.codes if isinstance(block, (Factor, GroupedTerm)) else None
    if isinstance(block, Smooth):
        codes = block.splines.level_codes
    return (block.get_numeric_columns() if isinstance(block, TermBlock) else []) + ([] if codes is None else [codes])


def _group_blocks(design: Design) -> list[_BlockGroup]:
    """Put each block with the first one that has all its keys, as a main effect goes with its interaction."""
    parts: list[tuple[int, Any]] = []
    for first, block in design._enumerate_blocks():
        if isinstance(block, np.ndarray):
            parts += [(first + column, block[:, column : column + 1]) for column in range(block.shape[1])]
        elif block.shape[1]:
            parts.append((first, block))
    groups: list[_BlockGroup] = []
    for first, block in sorted(parts, key=lambda part: -len(_list_keys(part[1]))):
        keys = _list_keys(block)
        group = next((group for group in groups if set(map(id, keys)) <= set(map(id, group.keys))), None)
        if group is None:
            groups.append(group := _BlockGroup(keys, [], []))
        group.blocks.append(block)
        group.columns.append(np.arange(first, first + block.shape[1]))
    return groups


def _factorize_spans(
    team: ThreadTeam, keys: Sequence[NDArray[Any]], max_codes: int
) -> tuple[NDArray[np.uint16], IndexArray] | None:
    """Return what `_factorize_rows` does, from the codes of each span and those of the spans' first rows."""
    # A continuous column shows in the first rows, before the whole of it is hashed.
    if any(len(factorize_labels(key[: 2 * max_codes])[1]) > max_codes for key in keys):
        return None
    spans = list_row_spans(len(keys[0]))
    results = map_tasks(team, lambda span: _factorize_rows([key[span] for key in keys], max_codes), spans)
    if len(parts := [result for result in results if result is not None]) < len(spans):
        return None
    first_rows = [span.start + rows.astype(np.intp) for span, (_, rows) in zip(spans, parts, strict=True)]
    rows = np.concatenate(first_rows)
    if (merged := _factorize_rows([key[rows] for key in keys], max_codes)) is None:
        return None
    tables = np.split(merged[0].astype(np.uint16), np.cumsum(list(map(len, first_rows))))
    codes = np.empty(len(keys[0]), np.uint16)
    map_tasks(team, lambda i: tables[i].take(parts[i][0], out=codes[spans[i]], mode="clip"), range(len(spans)))
    return codes, rows[merged[1]]


def _factorize_rows(
    keys: Sequence[NDArray[Any]], max_codes: int
) -> tuple[NDArray[np.uint32], NDArray[np.uint32]] | None:
    """Return a code for each combination of the keys' values, and each code's first row."""
    result = None
    for key in keys:
        codes, first_rows, _ = factorize_labels(key)
        if result is not None and len(first_rows) <= max_codes:
            codes, first_rows, _ = factorize_labels(result[0].astype(np.uint64) * len(first_rows) + codes)
        if len(first_rows) > max_codes:
            return None
        result = codes, first_rows
    return result
