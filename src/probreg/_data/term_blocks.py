"""The blocks of a design that are smooths, random effects or absorbed fixed effects."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
lazy from scipy import sparse

from probreg._core.design.columns import SplineBlock
from probreg._typing import FloatArray

SPLINE_ORDER = 4


@dataclass(frozen=True, eq=False)
class SplineMargin:
    """The `len(knots) + 2` cubic B-splines of one column. Outside the knots they are linear, or else periodic."""

    values: NDArray[Any]  # (rows,), of any numeric dtype and stride; never copied
    knots: FloatArray  # at least 2, strictly increasing
    is_cyclic: bool = False  # values are wrapped into the range of the knots

    @property
    def size(self) -> int:
        return len(self.knots) + 2

    @property
    def polynomials(self) -> FloatArray:
        return _compute_polynomials(np.asarray(self.knots, float).tobytes())

    def evaluate(self) -> FloatArray:
        """Return the B-splines as a dense array of shape (rows, size)."""
        knots, values = self.knots, np.asarray(self.values, float)
        if self.is_cyclic:
            wrapped = knots[0] + (values - knots[0]) % (knots[-1] - knots[0])
            values = np.where(values == knots[-1], values, wrapped)
        piece = np.searchsorted(knots, values, "right")
        interval = (piece - 1).clip(0, len(knots) - 2)
        position = (values - knots[interval]) / np.diff(knots)[interval]
        nonzero = np.einsum("rp,rps->rs", position[:, None] ** np.arange(SPLINE_ORDER), self.polynomials[piece])
        result = np.zeros((len(values), self.size))
        np.put_along_axis(result, interval[:, None] + np.arange(SPLINE_ORDER), nonzero, axis=1)
        return result


@functools.lru_cache(maxsize=64)
def _compute_polynomials(knot_bytes: bytes) -> FloatArray:
    """Return the nonzero B-splines on each piece as polynomials, of shape (pieces, powers, splines).

    The pieces are the left extrapolation, each interval, and the right extrapolation. The variable is the position in
    the nearest interval, from 0 at its left knot to 1 at its right knot.
    """
    knots = np.frombuffer(knot_bytes)
    padded, left, width = np.pad(knots, SPLINE_ORDER - 1, "edge"), knots[:-1, None], np.diff(knots)[:, None]
    first = np.arange(len(width))[:, None] + SPLINE_ORDER - 1
    splines = np.zeros((len(width), SPLINE_ORDER, SPLINE_ORDER))
    splines[:, 0, 0] = 1
    for degree in range(1, SPLINE_ORDER):  # the Cox-de Boor recursion
        indices = first + np.arange(1 - degree, 1)
        low, span = padded[indices], padded[indices + degree] - padded[indices]
        rising = splines[:, :, :degree] * ((left - low) / span)[:, None]
        rising[:, 1:] += splines[:, :-1, :degree] * (width / span)[:, None]
        splines[:, :, :degree] -= rising
        splines[:, :, 1 : degree + 1] += rising
    pieces = np.zeros((len(knots) + 1, SPLINE_ORDER, SPLINE_ORDER))
    pieces[1:-1], pieces[0, :2] = splines, splines[0, :2]
    pieces[-1, 1] = np.arange(SPLINE_ORDER) @ splines[-1]
    pieces[-1, 0] = splines[-1].sum(axis=0) - pieces[-1, 1]
    return pieces


def convert_to_bsplines(knots: FloatArray, evaluate_basis: Callable[[FloatArray], FloatArray]) -> FloatArray:
    """Return the B-spline coefficients, of shape (len(knots) + 2, k), of `k` cubic splines with these knots."""
    padded = np.pad(knots - knots[0], 2, "edge")
    greville_points = (knots[0] + (padded[:-2] + padded[1:-1] + padded[2:]) / 3).clip(knots[0], knots[-1])
    splines = SplineMargin(greville_points, knots).evaluate()
    return np.asarray(np.linalg.solve(splines, evaluate_basis(greville_points)), float)


@dataclass(frozen=True, eq=False, kw_only=True)
class SplineColumns(SplineBlock):
    """The row-wise tensor product of the margins' B-splines, in C order, which the passes evaluate row by row."""

    margins: tuple[SplineMargin, ...]
    multiplier: NDArray[Any] | None = None  # (rows,): a numeric `by`
    level_codes: NDArray[np.integer] | None = None  # (rows,): a factor `by`; each level has its own columns
    level_count: int = 1

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.margins[0].values), self.level_count * math.prod(margin.size for margin in self.margins)

    @property
    def size(self) -> int:
        """The number of nonzero elements."""
        return self.shape[0] * SPLINE_ORDER ** len(self.margins)

    def __getitem__(self, rows: Any) -> Self:
        return dataclasses.replace(
            self,
            margins=tuple(dataclasses.replace(margin, values=margin.values[rows]) for margin in self.margins),
            multiplier=None if self.multiplier is None else self.multiplier[rows],
            level_codes=None if self.level_codes is None else self.level_codes[rows],
        )

    def toarray(self) -> FloatArray:
        row_count = self.shape[0]
        result = np.ones((row_count, 1))
        if self.level_codes is not None:
            result = (self.level_codes[:, None] == np.arange(self.level_count)).astype(float)
        for margin in self.margins:
            width = result.shape[1] * margin.size
            result = (result[:, :, None] * margin.evaluate()[:, None, :]).reshape(row_count, width)
        return result if self.multiplier is None else result * self.multiplier[:, None]


@dataclass(frozen=True, eq=False, kw_only=True)
class TermBlock:
    """A block of a `Design` whose coefficients have a prior, or are eliminated and so have no columns."""

    name: str

    @property
    def shape(self) -> tuple[int, int]:
        raise NotImplementedError

    def __getitem__(self, rows: Any) -> Self:
        raise NotImplementedError

    def build_column_names(self) -> list[str]:
        return []

    def get_numeric_columns(self) -> list[NDArray[Any]]:
        """Return the arrays that must be finite."""
        return []

    def compute_unpenalized_ranges(self) -> FloatArray:
        """Return the approximate range of each column that has no prior, and 0 for the others."""
        return np.zeros(self.shape[1])

    def toarray(self) -> FloatArray:
        return np.zeros(self.shape)


@dataclass(frozen=True, eq=False, kw_only=True)
class Smooth(TermBlock):
    """The columns `splines @ transform`, for each level of a factor `by`, with diagonal penalties."""

    splines: SplineColumns
    transform: FloatArray  # (B-splines of one level, width); it includes any centering
    penalties: FloatArray  # (smoothing parameters, width): the diagonals, exactly 0 on unpenalized columns
    level_names: tuple[str, ...] = ()  # of a factor `by`; each level is a term with its own smoothing parameters
    monotone: int = 0  # 1 for increasing and -1 for decreasing, with one margin
    base_columns: tuple[int, ...] = ()  # fixed at 0 in the first level, because other terms span their sum over levels

    @property
    def shape(self) -> tuple[int, int]:
        return self.splines.shape[0], self.splines.level_count * self.transform.shape[1]

    @property
    def term_names(self) -> list[str]:
        return [f"{self.name}[{level}]" for level in self.level_names] or [self.name]

    def __getitem__(self, rows: Any) -> Self:
        return dataclasses.replace(self, splines=self.splines[rows])

    def build_column_names(self) -> list[str]:
        return [f"{name}[{column}]" for name in self.term_names for column in range(self.transform.shape[1])]

    def get_numeric_columns(self) -> list[NDArray[Any]]:
        multiplier = self.splines.multiplier
        return [margin.values for margin in self.splines.margins] + ([] if multiplier is None else [multiplier])

    def compute_unpenalized_ranges(self) -> FloatArray:
        ranges = 2 * np.abs(self.transform).max(axis=0) * ~self.penalties.any(axis=0)
        if (multiplier := self.splines.multiplier) is not None:
            ranges *= np.abs(multiplier).max(initial=0, where=np.isfinite(multiplier))
        return np.tile(ranges, self.splines.level_count)

    def toarray(self) -> FloatArray:
        splines = self.splines.toarray().reshape(self.shape[0], self.splines.level_count, len(self.transform))
        return (splines @ self.transform).reshape(self.shape)


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupedTerm(TermBlock):
    """Effects for the levels of a factor. The code `len(levels)` is a level that the fit did not see."""

    codes: NDArray[np.integer]  # (rows,)
    levels: Sequence[object]  # may be a range

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.codes), 0

    def __getitem__(self, rows: Any) -> Self:
        return dataclasses.replace(self, codes=self.codes[rows])


@dataclass(frozen=True, eq=False, kw_only=True)
class FixedEffect(GroupedTerm):
    """An absorbed factor. It has no columns."""


@dataclass(frozen=True, eq=False, kw_only=True)
class RandomEffect(GroupedTerm):
    """A normal intercept for each level, and correlated slopes. The columns run level by level."""

    slopes: FloatArray | None = None  # (rows, slopes)
    slope_names: tuple[str, ...] = ()
    is_eliminated: bool = False  # the solver eliminates the effects, and the block has no columns

    @property
    def effect_count(self) -> int:
        """The number of effects of one level."""
        return 1 + len(self.slope_names)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.codes), 0 if self.is_eliminated else len(self.levels) * self.effect_count

    def __getitem__(self, rows: Any) -> Self:
        slopes = None if self.slopes is None else self.slopes[rows]
        return dataclasses.replace(self, codes=self.codes[rows], slopes=slopes)

    def build_column_names(self) -> list[str]:
        suffixes = ["", *(f":{name}" for name in self.slope_names)]
        levels = () if self.is_eliminated else self.levels
        return [f"{self.name}[{level}]{suffix}" for level in levels for suffix in suffixes]

    def get_numeric_columns(self) -> list[NDArray[Any]]:
        return [] if self.slopes is None else [self.slopes]

    def build_covariates(self) -> FloatArray:
        """Return what each row's effects multiply, of shape (rows, effect_count)."""
        ones = np.ones((len(self.codes), 1))
        return ones if self.slopes is None else np.column_stack([ones, self.slopes])

    def build_sparse_matrix(self) -> sparse.csr_array:
        """Return the columns of all levels. The row of a new level is empty."""
        is_known, count = self.codes < len(self.levels), self.effect_count
        columns = self.codes[is_known, None].astype(np.intp) * count + np.arange(count)
        return sparse.csr_array(
            (self.build_covariates()[is_known].ravel(), columns.ravel(), np.r_[0, is_known.cumsum()] * count),
            shape=(len(self.codes), len(self.levels) * count),
        )

    def toarray(self) -> FloatArray:
        return np.zeros(self.shape) if self.is_eliminated else self.build_sparse_matrix().toarray()
