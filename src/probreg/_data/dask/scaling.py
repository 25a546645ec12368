"""Merge the chunks' column centres and scales into one centre and one scale for each column."""

from dataclasses import dataclass

import numpy as np

from probreg._core.glm.pass_source import PassSource
from probreg._data.design import Design


@dataclass(frozen=True)
class ColumnRange:
    """The range of each parameter's column over `chunk_count` chunks. Only dense columns are shifted and scaled."""

    chunk_count: int
    dense: np.ndarray
    centre: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, design: Design, source: PassSource) -> ColumnRange:
        shift, scale, max_abs_value = source.scaling
        dense_flags = [np.full(block.shape[1], isinstance(block, np.ndarray)) for block in design.expanded.blocks]
        dense = np.concatenate([np.zeros(int(source.traits["intercept"]), bool), *dense_flags])
        dense = np.tile(dense, len(source.traits["widths"]))
        # A dense column that varies has max_abs_value < 1, and a constant one has exactly 1.
        with np.errstate(invalid="ignore", over="ignore"):
            half_range = np.where(dense & (max_abs_value == 1), 0, max_abs_value / scale)
            return cls(1, dense, shift, shift - half_range, shift + half_range)

    @classmethod
    def merge(cls, parts: list[ColumnRange]) -> ColumnRange:
        """The centre is a median, so that it is robust to one chunk of outliers."""
        centres, counts = np.array([part.centre for part in parts]), np.array([part.chunk_count for part in parts])
        order = np.argsort(centres, axis=0)
        middle = (2 * counts[order].cumsum(axis=0) < counts.sum()).sum(axis=0)
        centre = np.take_along_axis(centres, order, 0)[middle, np.arange(len(middle))]
        low, high = np.min([part.low for part in parts], axis=0), np.max([part.high for part in parts], axis=0)
        return cls(int(counts.sum()), parts[0].dense, centre, low, high)

    def scaling(self) -> np.ndarray:
        """Return the shift, the scale and the largest absolute scaled value, as a `PassSource` takes them."""
        with np.errstate(invalid="ignore", over="ignore"):
            half_range = np.maximum(self.high - self.centre, self.centre - self.low)
        varies = np.isfinite(half_range) & (half_range > 1e-300)
        half_range = np.where(varies, half_range, 1)
        scale = np.where(self.dense & varies, np.ldexp(1.0, -np.frexp(half_range)[1]), 1)
        return np.array([self.centre, scale, half_range * scale])
