"""A design matrix made of dense, sparse and categorical blocks, none of which is copied or expanded."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from probreg._core.design import algebra
from probreg._core.design.columns import Layout
from probreg._data.column_map import ColumnMap, MapBlock
from probreg._data.term_blocks import RandomEffect, Smooth, SplineColumns, TermBlock
from probreg._runtime.threads import create_thread_team
from probreg._typing import DataLike, FloatArray
from probreg._validation import (
    as_count,
    as_features,
    as_label_array,
    as_new_features,
    as_numbers,
    as_row_values,
    check_matrix_order,
    describe_columns,
    get_column_names,
    reject_dask_input,
    require_finite,
    require_rows,
    require_same_index,
)
from probreg._validation.frames import get_row_index
from probreg._validation.row_errors import InvalidRowError

_CODE_TYPES = frozenset(map(np.dtype, (np.int8, np.uint8, np.int16, np.int32, np.int64)))


@dataclass(frozen=True, eq=False)
class Factor:
    """A categorical column as integer codes. It represents one indicator column for each level but the base.

    Parameters
    ----------
    codes : array of int, shape (rows,)
        Each row's level, from 0.
    levels : int or sequence
        The number of levels, or their names.
    base : int or None
        The code of the level that has no column. None gives every level a column.
    name : str, optional
        Columns are named ``name[level]``.
    """

    codes: Any
    levels: int | Sequence[object]
    base: int | None = 0
    name: str | None = None

    def __post_init__(self) -> None:
        reject_dask_input(self.codes, "codes")
        object.__setattr__(self, "_row_index", get_row_index(self.codes))
        codes = as_label_array(self.codes, "codes")
        if codes.ndim != 1 or (codes.dtype.kind not in "iub" and codes.size):
            raise ValueError(f"codes must be a vector of integers, not {codes.dtype} of shape {codes.shape}.")
        if codes.dtype not in _CODE_TYPES:
            codes = codes.astype(np.int64)
        object.__setattr__(self, "codes", np.require(codes, requirements=["C", "A"]))
        count = as_count("levels", self.n_levels)
        if self.base is not None and as_count("base", self.base, 0) >= count:
            raise ValueError(f"base must be the code of one of the {count} levels, or None, not {self.base!r}.")

    @property
    def n_levels(self) -> int:
        """The number of levels, including the base."""
        return len(self.levels) if isinstance(self.levels, Sized) else self.levels

    @functools.cached_property
    def shape(self) -> tuple[int, int]:
        """The number of rows and of indicator columns."""
        return len(self.codes), self.n_levels - (self.base is not None)

    def _build_column_names(self, default_name: str) -> list[str]:
        levels = self.levels if isinstance(self.levels, Sized) else range(self.n_levels)
        name = default_name if self.name is None else self.name
        return [f"{name}[{level}]" for code, level in enumerate(levels) if code != self.base]

    def __getitem__(self, rows: Any) -> Factor:
        return dataclasses.replace(self, codes=self.codes[rows])

    def toarray(self) -> FloatArray:
        """Return the indicator columns as a new float64 array."""
        column_codes = [code for code in range(self.n_levels) if code != self.base]
        return (self.codes[:, None] == np.array(column_codes, np.int64)).astype(float)


def create_unchecked_factor(codes: np.ndarray, level_count: int, base: int) -> Factor:
    """Return a factor with a valid base. The constructor's checks are skipped if `codes` needs no conversion."""
    if not (codes.dtype in _CODE_TYPES and codes.flags.c_contiguous and codes.flags.aligned):
        return Factor(codes, level_count, base)
    factor = object.__new__(Factor)
    vars(factor).update(
        codes=codes, levels=level_count, base=base, shape=(len(codes), level_count - 1), _row_index=None
    )
    return factor


def is_sparse(block: object) -> bool:
    return hasattr(type(block), "tocsr")  # A failed lookup on a pandas object searches its labels.


def _as_block(block: Any) -> Any:
    if type(block) is np.ndarray:
        return as_features(block)
    if isinstance(block, (Factor, TermBlock, SplineColumns)):
        return block
    if not is_sparse(block):
        return as_features(block)
    if block.ndim != 2 or block.dtype.kind == "c":
        raise ValueError(f"A sparse X must be real and rows x features, not {block.dtype} of shape {block.shape}.")
    rows = block.tocsr()
    indices = rows.indices[: rows.nnz]
    # A negative index is large when it is read as unsigned, so one maximum checks both bounds.
    if (rows.indptr[1:] < rows.indptr[:-1]).any() or (
        rows.nnz and indices.view(f"u{indices.itemsize}").max() >= rows.shape[1]
    ):
        raise ValueError(f"The sparse X has indices outside its shape {rows.shape}. Rebuild it from its entries.")
    is_readable = all(part.flags.c_contiguous and part.flags.aligned for part in (rows.data, indices, rows.indptr))
    if not (is_readable and rows.has_canonical_format):
        rows = rows.copy()
        rows.sum_duplicates()
    return rows if rows.dtype in (np.float64, np.float32) else rows.astype(float)


def _expand_block(block: Any) -> tuple[Any, list[MapBlock]]:
    """Return the block that the passes read, and the blocks of the map from its coefficients."""
    if isinstance(block, Smooth):
        return block.splines, [block.transform] * block.splines.level_count
    if isinstance(block, RandomEffect) and block.shape[1]:
        new_level = len(block.levels)
        block = block.build_sparse_matrix() if block.slope_names else Factor(block.codes, new_level + 1, new_level)
    elif isinstance(block, TermBlock):
        block = np.empty(block.shape)
    return block, [int(block.shape[1])]


class Design:
    """The columns of X as horizontally concatenated blocks. Coefficients follow the order of the blocks.

    Parameters
    ----------
    blocks : sequence
        Each is an array or numeric data frame (a vector is one column), a scipy.sparse matrix, or a `Factor`.
        Arrays and CSR matrices are read without copying. pandas blocks, and the pandas inputs of a fit, must have
        the same index.
    names : sequence of str, optional
        One name for each column. By default frames, series and factors name their own columns.

    Examples
    --------
    >>> design = pr.Design([np.array([0.5, 1.5, 2.5]), pr.Factor([0, 2, 1], ["a", "b", "c"], name="area")])
    >>> design.names
    ('x0', 'area[b]', 'area[c]')
    """

    def __init__(self, blocks: Sequence[DataLike], names: Sequence[str] | None = None) -> None:
        if not isinstance(blocks, (list, tuple)) or not blocks:
            raise ValueError(
                f"blocks must be a list of one or more blocks (arrays, sparse matrices or factors), not {blocks!r:.60}."
            )
        self._set_blocks(tuple(map(_as_block, blocks)), None)
        if len(blocks) == 1 and type(blocks[0]) is np.ndarray and names is None:
            return  # the usual input of a small call, which has no index and no names
        row_indexes = [index for index in map(get_row_index, blocks) if index is not None]
        if len(row_indexes) > 1:
            require_same_index(**{f"blocks[{index}]": block for index, block in enumerate(blocks)})
        self._row_index = row_indexes[0] if row_indexes else None
        self.names = self._infer_names(blocks) if names is None else self._read_names(names)

    def _set_blocks(self, blocks: tuple[Any, ...], names: tuple[str, ...] | None) -> None:
        row_count, column_count, element_count = blocks[0].shape[0], 0, 0
        self.blocks, self.names, self.has_terms, self._is_dense, self._row_index = blocks, names, False, True, None
        for index, block in enumerate(blocks):
            block_rows, block_columns = block.shape
            if block_rows != row_count:
                require_rows(f"Block {index} of the design", block_rows, row_count)
            column_count += block_columns
            if isinstance(block, np.ndarray):
                element_count += block.size
            elif isinstance(block, TermBlock):
                self._is_dense, self.has_terms = False, True
            else:
                self._is_dense = False
                element_count += row_count if isinstance(block, Factor) else block.size
        self.shape: tuple[int, int] = row_count, column_count
        if not self.has_terms:
            self.cells = element_count

    def _read_names(self, names: Sequence[str]) -> tuple[str, ...]:
        if len(texts := tuple(map(str, names))) != self.shape[1]:
            raise ValueError(f"names has {len(texts)} entries, expected one for each of {self.shape[1]} columns.")
        return texts

    def _infer_names(self, inputs: Sequence[DataLike]) -> tuple[str, ...] | None:
        block_names = [
            block.name if isinstance(block, (Factor, TermBlock)) else get_column_names(block) for block in inputs
        ]
        if not any(block_names):
            return None
        names: list[str] = []
        for (first, block), column_names in zip(self._enumerate_blocks(), block_names, strict=True):
            if isinstance(block, Factor):
                names += block._build_column_names(f"x{first}")
            elif isinstance(block, TermBlock):
                names += block.build_column_names()
            else:
                names += column_names or [f"x{first + column}" for column in range(block.shape[1])]
        return tuple(names)

    def _enumerate_blocks(self) -> Iterator[tuple[int, Any]]:
        """Yield each block with the index of its first column."""
        first = 0
        for block in self.blocks:
            yield first, block
            first += block.shape[1]

    def find_linear_columns(self, first: int) -> list[slice]:
        """Return the ranges of columns that belong to no smooth or random effect.

        Parameters
        ----------
        first : int
            The number of the first column.

        Returns
        -------
        list of slice
        """
        if not self.has_terms:
            return [slice(first, first + self.shape[1])]
        return [
            slice(first + start, first + start + block.shape[1])
            for start, block in self._enumerate_blocks()
            if not isinstance(block, TermBlock)
        ]

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"Design({self.shape[0]} rows, {self.shape[1]} columns, {len(self.blocks)} blocks)"

    def __getitem__(self, rows: Any) -> Design:
        """Select rows by a slice, a mask or an array of indices."""
        if not isinstance(rows, slice):
            rows = np.atleast_1d(rows)
        return Design([block[rows] for block in self.blocks], self.names)

    def to_dense(self) -> FloatArray:
        """Return the matrix as a new float64 array, with factors expanded."""
        parts = [block if isinstance(block, np.ndarray) else block.toarray() for block in self.blocks]
        return np.concatenate(parts, axis=1, dtype=float)

    @functools.cached_property
    def _expansion(self) -> tuple[Design, ColumnMap]:
        blocks, maps = zip(*map(_expand_block, self.blocks), strict=True)
        return Design(blocks), ColumnMap(itertools.chain.from_iterable(maps))

    @property
    def expanded(self) -> Design:
        """The design that the passes read, with B-splines in place of smooths and factors for random effects."""
        return self._expansion[0] if self.has_terms else self

    @property
    def column_map(self) -> ColumnMap:
        """The map from this design's coefficients to those of `expanded`."""
        return self._expansion[1] if self.has_terms else ColumnMap([int(self.shape[1])])

    @functools.cached_property
    def cells(self) -> int:
        """The number of stored elements, which a pass has to read."""
        return self.expanded.cells

    def product(self, coef: ArrayLike, n_threads: int | None = None) -> FloatArray:
        """Return ``X @ coef``.

        Parameters
        ----------
        coef : array-like of shape (columns,) or (columns, outputs)
            The coefficients that multiply the columns.
        n_threads : int, optional
            The maximum number of threads.

        Returns
        -------
        ndarray of shape (rows,) or (rows, outputs)
        """
        coef = as_numbers(coef, "coef")
        vectors = as_features(coef).T
        require_rows("coef", vectors.shape[1], self.shape[1])
        result, _ = compute_affine_product(self, vectors, None, None, n_threads)
        return result[:, 0] if coef.ndim == 1 else result

    def transposed_product(self, values: DataLike, n_threads: int | None = None) -> FloatArray:
        """Return ``X.T @ values``.

        Parameters
        ----------
        values : array-like of shape (rows,) or (rows, outputs)
            A row of X whose values are all 0 is ignored, even if it is not finite.
        n_threads : int, optional
            The maximum number of threads.

        Returns
        -------
        ndarray of shape (columns,) or (columns, outputs)
        """
        values = as_numbers(values, "values")
        require_rows("values", len(values), len(self))
        with create_thread_team(n_threads, 4 * self.cells * math.prod(values.shape[1:])) as team:
            result = self.column_map.reduce(
                algebra.compute_transposed_product(team, Layout(self.expanded, False), values)
            )
        return result[:, 0] if values.ndim == 1 else result

    def gram(
        self, weights: DataLike | None = None, shift: ArrayLike | None = None, n_threads: int | None = None
    ) -> FloatArray:
        """Return ``(X - shift).T @ diag(weights) @ (X - shift)``.

        Parameters
        ----------
        weights : float or array-like of shape (rows,), default 1
            A row of weight 0 is ignored, even if it is not finite.
        shift : float or array-like of shape (columns,), default 0
            The value that is subtracted from each column before the product.
        n_threads : int, optional
            The maximum number of threads.

        Returns
        -------
        ndarray of shape (columns, columns)
        """
        return self._compute_moments(weights, shift, n_threads)[1:, 1:]

    def _compute_moments(self, weights: DataLike | None, shift: ArrayLike | None, n_threads: int | None) -> FloatArray:
        """Return `gram` with a column of ones before the others."""
        check_matrix_order(self.shape[1], "columns", "Use fewer columns or levels.")
        weights = as_row_values(1.0 if weights is None else weights, "weights", len(self))
        shift = np.r_[0.0, as_row_values(0.0 if shift is None else shift, "shift", self.shape[1])]
        with create_thread_team(n_threads, 4 * self.cells * (1 + self.cells / max(len(self), 1))) as team:
            column_map = ColumnMap([1, *self.column_map.blocks])
            moments = algebra.compute_gram(team, Layout(self.expanded, True), weights, column_map.expand(shift))
            moments = moments if column_map.is_identity else column_map.reduce_matrix(moments)
        # Shifting sparse columns would fill them in, so their shift is applied to the sums instead.
        for first, block in self._enumerate_blocks():
            if isinstance(block, np.ndarray):
                shift[first + 1 : first + 1 + block.shape[1]] = 0
        if shift.any():
            moments -= np.outer(shift, moments[0])
            moments -= np.outer(moments[:, 0], shift)
        return moments

    def require_finite(self, weights: FloatArray | None = None) -> None:
        """Raise ValueError for a NaN, an infinity or an unknown factor code.

        Parameters
        ----------
        weights : ndarray of shape (rows,), optional
            Rows of weight 0 are not checked.
        """
        for first, block in self._enumerate_blocks():
            labels: Any = range(first, first + block.shape[1]) if self.names is None else self.names[first:]
            if isinstance(block, np.ndarray):
                require_finite(block, "X", weights, labels)
            elif isinstance(block, Factor):
                _require_known_codes(block, first, weights)
            elif isinstance(block, TermBlock):
                for values in block.get_numeric_columns():
                    require_finite(values, f"The term {block.name}", weights)
            else:
                _require_finite_entries(block, labels, weights)


def create_unchecked_design(matrix: np.ndarray, names: tuple[str, ...] | None) -> Design:
    """Return the design of a matrix that the kernels can read, with a name for each column or none."""
    design = object.__new__(Design)
    design._set_blocks((matrix,), names)
    return design


def create_named_design(blocks: Sequence[Any], names: tuple[str, ...]) -> Design:
    """Return the design of blocks that have no pandas index, with a name for each column."""
    design = object.__new__(Design)
    design._set_blocks(tuple(map(_as_block, blocks)), names)
    return design


def compute_affine_product(
    design: Design, slopes: FloatArray, intercepts: FloatArray | None, shift: FloatArray | None, n_threads: int | None
) -> tuple[FloatArray, bool]:
    """Return ``intercepts + (design - shift) @ slopes.T``, rows x outputs, and whether its first column is finite."""
    if shift is not None and not design._is_dense:
        # Shifting sparse columns would fill them in, so the intercepts take their shift.
        is_indexed = np.repeat(
            [not isinstance(block, np.ndarray) for block in design.blocks], [block.shape[1] for block in design.blocks]
        )
        intercepts = (0 if intercepts is None else intercepts) - (slopes * shift).sum(axis=1, where=is_indexed)
    with create_thread_team(n_threads, 2 * (design.cells + 4 * design.shape[0]) * (len(slopes) + 1)) as team:
        slopes = design.column_map.expand(slopes.T).T if design.has_terms else slopes
        return algebra.compute_product(team, Layout(design.expanded, False), slopes, intercepts, shift)


def predict_affine(
    design: Design, slopes: FloatArray, intercepts: FloatArray, shift: FloatArray | None, n_threads: int | None
) -> FloatArray:
    """Return the result of `compute_affine_product`, or raise for a value of the design that is not finite."""
    product, is_finite = compute_affine_product(design, slopes, intercepts, shift, n_threads)
    if not is_finite:
        design.require_finite()
    return product


def _require_known_codes(factor: Factor, first: int, weights: np.ndarray | None) -> None:
    is_unknown = (factor.codes < 0) | (factor.codes >= factor.n_levels)
    if (rows := np.flatnonzero(is_unknown if weights is None else is_unknown & (weights > 0))).size:
        label = f"at column {first}" if factor.name is None else repr(factor.name)
        raise InvalidRowError(
            f"The factor {label} has the code {factor.codes[rows[0]]} in row ",
            rows[0],
            f". Its codes must be from 0 to "
            f"{factor.n_levels - 1}. Give missing values a level of their own, or drop the row.",
        )


def _require_finite_entries(matrix: Any, labels: Any, weights: np.ndarray | None) -> None:
    entries = np.flatnonzero(~np.isfinite(matrix.data))
    for entry, row in zip(entries, np.searchsorted(matrix.indptr, entries, "right") - 1, strict=True):
        if weights is None or weights[row] > 0:
            kind = "NaN" if np.isnan(matrix.data[entry]) else "infinity"
            column = describe_columns([matrix.indices[entry]], labels)
            raise InvalidRowError(f"X contains {kind} in row ", row, f", {column}. Fill it in, or drop the row.")


def find_largest_factor(design: Design) -> tuple[int, int]:
    """Return the index of the block and its number of columns, which is 0 without a factor."""
    widths = [block.shape[1] * isinstance(block, Factor) for block in design.blocks]
    return int(np.argmax(widths)), max(widths)


def square_design(design: Design) -> Design:
    """Return the design of the squared elements."""
    with np.errstate(over="ignore"):
        return Design(
            [
                block
                if isinstance(block, Factor)
                else block.power(2)
                if is_sparse(block)
                else np.square(block, dtype=float)
                for block in design.blocks
            ]
        )


def as_design(X: Any, rows: int | None = None) -> Design:
    """Return any valid X of a fit as a Design. None has no columns."""
    design = X if isinstance(X, Design) else Design([as_features(X, rows) if X is None else X])
    if rows is not None:
        require_rows("X", design.shape[0], rows)
    return design


def as_new_design(X: Any, count: int, names: Sequence[str] | None = None) -> Design:
    """Return the rows to predict for, checked against the fit's columns."""
    if type(X) is np.ndarray or not (isinstance(X, (Design, Factor)) or is_sparse(X)):
        return create_unchecked_design(as_new_features(X, count, names), None if names is None else tuple(names))
    design = as_design(X)
    if design.shape[1] != count:
        raise ValueError(f"X has {design.shape[1]} features, but the model is expecting {count} features as input.")
    if names is not None and design.names is not None and design.names != tuple(names):
        column = next(index for index, name in enumerate(names) if design.names[index] != name)
        raise ValueError(
            f"Column {column} of X is {design.names[column]!r} where the fit had {names[column]!r}. Build the design "
            "with the same blocks and levels, in the same order."
        )
    return design
