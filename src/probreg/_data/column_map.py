"""The linear map from the coefficients of a design to those of the columns that its passes evaluate."""

import itertools
from collections.abc import Iterable

import numpy as np

from probreg._typing import FloatArray

# A transform of shape (expanded columns, columns), or a number of columns that are not transformed.
type MapBlock = FloatArray | int


class ColumnMap:
    """A block-diagonal matrix `T`, such that a design is its expanded design times `T`."""

    def __init__(self, blocks: Iterable[MapBlock]) -> None:
        self.blocks = list(blocks)
        shapes = [(block, block) if isinstance(block, int) else block.shape for block in self.blocks]
        self.expanded_spans, self.spans = (_compute_spans([shape[axis] for shape in shapes]) for axis in (0, 1))
        self.is_identity = all(isinstance(block, int) for block in self.blocks)

    def expand(self, coef: FloatArray) -> FloatArray:
        """Return `T @ coef`."""
        if self.is_identity:
            return coef
        pairs = zip(self.blocks, self.spans, strict=True)
        return np.concatenate([coef[span] if isinstance(block, int) else block @ coef[span] for block, span in pairs])

    def reduce(self, sums: FloatArray) -> FloatArray:
        """Return `T.T @ sums`."""
        if self.is_identity:
            return sums
        pairs = zip(self.blocks, self.expanded_spans, strict=True)
        return np.concatenate([sums[span] if isinstance(block, int) else block.T @ sums[span] for block, span in pairs])

    def reduce_matrix(self, matrix: FloatArray) -> FloatArray:
        """Return `T.T @ matrix @ T` for a symmetric matrix."""
        return self.reduce(self.reduce(matrix).T)


def _compute_spans(widths: list[int]) -> list[slice]:
    return list(itertools.starmap(slice, itertools.pairwise([0, *itertools.accumulate(widths)])))
