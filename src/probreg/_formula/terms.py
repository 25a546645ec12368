"""Build the columns of a model's terms, and assemble them in the layout that the model takes."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
lazy from scipy.sparse import csr_array

from probreg._core.design.levels import map_codes, write_indicators
from probreg._data.design import Design, Factor, create_named_design, create_unchecked_factor
from probreg._data.term_blocks import TermBlock
from probreg._formula.expressions import MAX_DENSE_ELEMENT_COUNT
from probreg._formula.variables import Variable
from probreg._validation import MAX_MATRIX_ORDER
from probreg._validation.named_matrix import NamedMatrix

# A variable in a product, and whether its base level's column is left out.
type TermFactor = tuple[Variable, bool]
type Layout = Literal["dense", "design", "codes"]  # See Encoder.


def _has_indicators(variable: Variable, reduced: bool) -> bool:
    return variable.levels is not None and not (reduced and variable.contrasts is not None)


def _list_column_labels(variable: Variable, reduced: bool) -> list[str]:
    if _has_indicators(variable, reduced):
        retained = [
            level for code, level in enumerate(variable.levels or ()) if not (reduced and code == variable.base)
        ]
    elif variable.labels is None:
        return [variable.name]
    else:
        retained = list(variable.labels[int(reduced and variable.levels is None) :])
    return [f"{variable.name}[{label}]" for label in retained]


def count_term_columns(factors: Sequence[TermFactor]) -> int:
    return math.prod(len(_list_column_labels(*part)) for part in factors)


def check_term_sizes(terms: Sequence[Sequence[TermFactor]]) -> None:
    """Raise for a term with more levels than any fit accepts, which is usually an identifier."""
    for factors in terms:
        if (column_count := count_term_columns(factors)) > MAX_MATRIX_ORDER:
            raise ValueError(
                f"{':'.join(variable.name for variable, _ in factors)!r} needs {column_count:,} coefficients, and "
                f"the limit is {MAX_MATRIX_ORDER:,}. Drop it if it is an identifier, convert it if it holds numbers as "
                "text, merge its rare levels, or write it as re(group) or fe(group) in the formula of a GLMRegressor."
            )


def list_term_names(factors: Sequence[TermFactor]) -> list[str]:
    """Return the names of a term's columns. Levels vary fastest, the last variable's first."""
    if len(factors) == 1:
        return _list_column_labels(*factors[0])
    order = sorted(range(len(factors)), key=lambda index: _has_indicators(*factors[index]))
    combinations = itertools.product(*(_list_column_labels(*factors[index]) for index in order))
    return [":".join(label for _, label in sorted(zip(order, labels, strict=True))) for labels in combinations]


def build_term_block(factors: Sequence[TermFactor], values: Sequence[np.ndarray]) -> Any:
    """Return a term's columns: a Factor for levels, an array for numbers, and a sparse matrix for their product."""
    numbers, factor = None, None
    for (variable, reduced), column in zip(factors, values, strict=True):
        if _has_indicators(variable, reduced):
            # Where no level is left out, unseen levels map to an additional level without a column.
            count = len(variable.levels or ())
            variable_factor = create_unchecked_factor(
                column, count + (not reduced), variable.base if reduced else count
            )
            factor = variable_factor if factor is None else _cross_levels(factor, variable_factor)
        else:
            variable_numbers = _select_numeric_columns(variable, reduced, column)
            numbers = variable_numbers if numbers is None else _cross_numbers(numbers, variable_numbers)
    if numbers is None or factor is None:
        return factor if numbers is None else numbers
    return _cross_numbers_with_levels(numbers, factor)


def write_term_columns(
    factors: Sequence[TermFactor], values: Sequence[np.ndarray], matrix: np.ndarray, span: slice
) -> None:
    """Write the columns of `build_term_block` to the zeros in `matrix[:, span]`, row by row."""
    numbers, level_count = None, 1
    columns: list[int] = [0] * len(matrix)  # negative in the rows of a level without a column
    for (variable, reduced), column in zip(factors, values, strict=True):
        if _has_indicators(variable, reduced):
            count = len(variable.levels or ()) - reduced
            base = variable.base if reduced else count
            for row, code in enumerate(column.tolist()):
                columns[row] = -1 if code == base or columns[row] < 0 else columns[row] * count + code - (code > base)
            level_count *= count
        else:
            variable_numbers = _select_numeric_columns(variable, reduced, column)
            numbers = variable_numbers if numbers is None else _cross_numbers(numbers, variable_numbers)
    for row, index in enumerate(columns if level_count else ()):
        if numbers is None:
            matrix[row, span.start + max(index, 0)] = index >= 0
        else:
            # Where the level has no column, a value that is not finite must still be detected.
            row_numbers = numbers[row] if index >= 0 else np.where(np.isfinite(numbers[row]), 0, np.nan)
            matrix[row, span.start + max(index, 0) : span.stop : level_count] = row_numbers


def _select_numeric_columns(variable: Variable, reduced: bool, column: np.ndarray) -> np.ndarray:
    if variable.contrasts is not None:
        return np.vstack([variable.contrasts, np.zeros(variable.contrasts.shape[1])])[column]
    return column[:, None] if column.ndim == 1 else column[:, int(reduced) :]


def _find_indicator_columns(factor: Factor) -> tuple[np.ndarray, np.ndarray]:
    """Return the column that each row's 1 is in, and whether it has one."""
    return factor.codes.astype(np.int32) - (factor.codes > factor.base), factor.codes != factor.base


def _map_to_columns(factor: Factor, step: int, base_value: int) -> np.ndarray:
    """Return `step` times the column of each row's level, or `base_value` for the base level."""
    assert factor.base is not None
    return map_codes(
        factor.codes, np.insert(step * np.arange(factor.shape[1], dtype=np.int32), factor.base, base_value)
    )


def _cross_levels(first: Factor, second: Factor) -> Factor:
    count = first.shape[1] * second.shape[1]
    # A row in either base level gets at least `count`, which is the code of the product's base.
    outer, inner = _map_to_columns(first, second.shape[1], count), _map_to_columns(second, 1, count)
    outer += inner
    return create_unchecked_factor(np.minimum(outer, count, out=outer), count + 1, count)


def _cross_numbers(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    if first.size * second.shape[1] > MAX_DENSE_ELEMENT_COUNT:
        raise ValueError(
            f"An interaction has {len(first):,} rows of {first.shape[1] * second.shape[1]:,} dense columns, and the "
            f"limit is {MAX_DENSE_ELEMENT_COUNT:,} elements. Use smaller bases, or the default coding of levels."
        )
    with np.errstate(invalid="ignore", over="ignore"):
        products = np.multiply(first[:, :, None], second[:, None, :], dtype=float)
    return products.reshape(len(first), first.shape[1] * second.shape[1])


def _cross_numbers_with_levels(numbers: np.ndarray, factor: Factor) -> Any:
    (row_count, column_count), levels = numbers.shape, factor.shape[1]
    if levels == 0:
        return np.empty((row_count, 0))
    column, has_column = _find_indicator_columns(factor)
    # The base level's rows keep explicit zeros, so that a NaN in them is still detected.
    with np.errstate(invalid="ignore"):
        entries = np.multiply(numbers, has_column[:, None], dtype=float)
    indices = np.where(has_column, column, 0)[:, None] + levels * np.arange(column_count, dtype=np.int32)
    return csr_array(
        (entries.ravel(), indices.ravel(), column_count * np.arange(row_count + 1)), (row_count, levels * column_count)
    )


def as_dense(features: Any) -> Any:
    """Return a design as one matrix, and anything else as it is."""
    if not isinstance(features, Design):
        return features
    names = features.names or tuple(f"x{column}" for column in range(features.shape[1]))
    return assemble_blocks("dense", features.blocks, names, len(features))


def assemble_blocks(
    layout: Layout, blocks: Sequence[Any], names: tuple[str, ...], row_count: int
) -> Design | NamedMatrix:
    """Return the blocks as they are for the layout "design", and else as one matrix."""
    blocks = [block for block in blocks if block.shape[1] or isinstance(block, TermBlock)]
    blocks = blocks or [np.empty((row_count, 0))]
    if layout == "design":
        return create_named_design(blocks, names)
    if len(blocks) == 1 and isinstance(blocks[0], np.ndarray):
        return NamedMatrix(blocks[0], names)
    if row_count * len(names) > MAX_DENSE_ELEMENT_COUNT:
        raise ValueError(
            f"Encoding X gives {row_count:,} rows of {len(names):,} columns, and this model's limit is "
            f"{MAX_DENSE_ELEMENT_COUNT:,} elements. Merge rare levels, or use GLMRegressor, which never expands them."
        )
    matrix = np.empty((row_count, len(names)), order="F")
    first = 0
    for block in blocks:
        columns = matrix[:, first : first + block.shape[1]]
        if isinstance(block, Factor):
            write_indicators(block.codes, block.shape[1] if block.base is None else block.base, columns)
        else:
            columns[:] = block if isinstance(block, np.ndarray) else block.toarray()
        first += block.shape[1]
    return NamedMatrix(matrix, names)
