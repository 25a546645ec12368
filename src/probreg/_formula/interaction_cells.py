"""Record which combinations of an interaction's levels have training rows, and find new rows outside them."""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from probreg._formula.variables import Variable
from probreg._runtime.optional import import_extra
from probreg._typing import FloatArray, IndexArray
from probreg._validation.columns import CodedColumn

# The axes are: lower and upper end, numeric column, and one for each categorical variable.
type CellRanges = FloatArray

_FIRST_BLOCK_ROWS = 2048
_RELATIVE_TOLERANCE = 1e-6  # a value may be passed as float32 in prediction
_BASIS_TOLERANCE = 1e-9  # the rounding error of a basis depends on the batch


def is_complete(ranges: CellRanges) -> bool:
    """Return whether every cell's coefficient was estimated, so that any row can be predicted."""
    return bool(np.all(ranges[0] < ranges[1]))


class Interaction:
    """A product of variables. A cell is a combination of the levels of its categorical ones.

    The product of its numeric variables has one column, or several if there is a basis among them. A cell's range
    covers values that such a column took there. It is empty without training rows, and a single point if they gave no
    slope. Without numeric variables, a cell that has rows gets the range (0, 1).
    """

    def __init__(self, product: tuple[int, ...], variables: Sequence[Variable]) -> None:
        self.product, self._variables = product, variables
        self.categorical_indices = [index for index in product if variables[index].levels is not None]
        self._numeric_indices = [index for index in product if variables[index].levels is None]
        self._shape = tuple(len(variables[index].levels or ()) for index in self.categorical_indices)
        self._has_basis = any(variables[index].labels is not None for index in self._numeric_indices)

    def measure_ranges(
        self, values: Sequence[np.ndarray], weights: FloatArray | None, previous: CellRanges | None
    ) -> CellRanges:
        """Return the cells' ranges over these rows and `previous`. A column is read until its ranges are complete."""
        columns = _list_column_factors([values[index] for index in self._numeric_indices])
        ranges = np.empty((2, len(columns), *self._shape))
        ranges[0], ranges[1] = np.inf, -np.inf
        if previous is not None:
            ranges[tuple(map(slice, previous.shape))] = previous
        lower, upper = ranges.reshape(2, len(columns), -1)
        start, row_count = 0, len(values[self.product[0]])
        while start < row_count and not is_complete(ranges):
            stop = min(max(4 * start, _FIRST_BLOCK_ROWS), row_count)
            rows = slice(start, stop) if weights is None else start + np.flatnonzero(weights[start:stop])
            cells = self._compute_cells(values, rows)
            for column in np.flatnonzero((lower >= upper).any(axis=1)):
                if self._numeric_indices:
                    numbers = _multiply_factors(columns[column], rows)
                    np.fmin.at(lower[column], cells, numbers)
                    np.fmax.at(upper[column], cells, numbers)
                else:
                    lower[column, cells], upper[column, cells] = 0, 1
            start = stop
        return ranges

    def require_observed(
        self, ranges: CellRanges, values: Sequence[np.ndarray], weights: FloatArray | None, has_cell_intercepts: bool
    ) -> None:
        """Raise for the first row whose prediction the training rows do not determine."""
        columns = _list_column_factors([values[index] for index in self._numeric_indices])
        lower, upper = ranges.reshape(2, len(columns), -1)
        # A constant other than 0 gives a slope, unless the cell's own intercept absorbs it.
        is_undetermined = (lower > upper) | ((lower == upper) & ((lower == 0) | has_cell_intercepts))
        cells = self._compute_cells(values, slice(None))
        failures = []
        for column in np.flatnonzero(is_undetermined.any(axis=1)):
            rows = np.flatnonzero(is_undetermined[column][cells])
            rows = rows if weights is None else rows[weights[rows] > 0]
            if self._numeric_indices:
                # A value of 0 needs no coefficient, even in an empty cell.
                observed = np.where(np.isinf(lower[column]), 0, lower[column])[cells[rows]]
                tolerance = _RELATIVE_TOLERANCE * np.abs(observed) + _BASIS_TOLERANCE * self._has_basis
                rows = rows[np.abs(_multiply_factors(columns[column], rows) - observed) > tolerance]
            failures += [(row, lower[column, cells[row]]) for row in rows[:1].tolist()]
        if failures:
            raise ValueError(self._describe_row(*min(failures), values))

    def replace_empty_cells(self, ranges: CellRanges, values: list[np.ndarray]) -> list[np.ndarray]:
        """Return the values with the levels of the first observed cell in the rows of empty cells."""
        is_empty = ranges[0, 0] > ranges[1, 0]
        base_codes = np.unravel_index(is_empty.argmin(), self._shape)
        # The code past the last is that of an unseen level.
        is_replaced = np.pad(is_empty, (0, 1))[tuple(values[index] for index in self.categorical_indices)]
        replaced = list(values)
        for index, code in zip(self.categorical_indices, base_codes, strict=True):
            replaced[index] = np.where(is_replaced, code, values[index])
        return replaced

    def _compute_cells(self, values: Sequence[np.ndarray], rows: slice | IndexArray) -> IndexArray:
        cells = np.zeros(len(values[self.product[0]][rows]), np.intp)
        for index, level_count in zip(self.categorical_indices, self._shape, strict=True):
            cells *= level_count
            cells += values[index][rows]
        return cells

    def _describe_row(self, row: int, observed: float, values: Sequence[np.ndarray]) -> str:
        names = {index: self._variables[index].name for index in self.product}
        cell = " and ".join(
            f"{names[index]}={(self._variables[index].levels or ())[values[index][row]]!r}"
            for index in self.categorical_indices
        )
        if math.isinf(observed):
            cause = f"the fit did not see the combination {cell}"
        else:
            column = "a column of " * self._has_basis + " * ".join(names[index] for index in self._numeric_indices)
            cause = f"{column} was {observed:g} in every training row{cell and f' with {cell}'}"
        return (
            f"The term {':'.join(names.values())!r} has no estimate for row {row}, because {cause}. Merge rare levels, "
            'drop the interaction, or set unseen="base" to predict such rows without a coefficient of their own.'
        )


def _list_column_factors(numeric_values: Sequence[np.ndarray]) -> list[tuple[np.ndarray, ...]]:
    """Return the vectors to multiply for each column in the product of these vectors and bases."""
    return list(itertools.product(*(values.T if values.ndim == 2 else [values] for values in numeric_values)))


def _multiply_factors(factors: Sequence[np.ndarray], rows: slice | IndexArray) -> FloatArray:
    with np.errstate(invalid="ignore", over="ignore"):
        return functools.reduce(np.multiply, (np.asarray(factor[rows], float) for factor in factors))


def find_representative_rows(variables: Sequence[np.ndarray | CodedColumn], weights: FloatArray | None) -> IndexArray:
    """Return the rows that hold the ends of each cell's ranges, in the product of these variables' values."""
    codes = [values.codes for values in variables if isinstance(values, CodedColumn)]
    numbers = [values for values in variables if not isinstance(values, CodedColumn)]
    rows = np.arange(len([*codes, *numbers][0])) if weights is None else np.flatnonzero(weights)
    columns = [_multiply_factors(factors, rows) for factors in _list_column_factors(numbers)] if numbers else [rows]
    keys = [level_codes[rows] for level_codes in codes] or [np.zeros(len(rows), np.int8)]
    frame = import_extra("pandas", "formula").DataFrame(np.nan_to_num(columns).T, rows)
    cells = frame.groupby(keys, sort=False)
    return np.union1d(cells.idxmin(), cells.idxmax())
