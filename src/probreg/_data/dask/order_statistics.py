"""Exact order statistics of values in chunks, by refining a histogram over the values' leading bits."""

import functools
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from probreg._typing import FloatArray, IndexArray

# It exceeds twice the largest number of ranks in a call, so that each pass resolves more bits.
_MAX_BIN_COUNT = 1 << 17
_SIGN_BIT = np.uint64(1 << 63)


class ValuePasses(Protocol):
    """Passes over a numeric column, or over a matrix with one row for each observation."""

    def __call__[Result](
        self, function: Callable[[FloatArray], Result], merge: Callable[[list[Result]], Result]
    ) -> Result:
        """Return the merged results of a picklable `function` on the values of each chunk."""


class _Histogram(NamedTuple):
    shift: int  # the number of low bits that a bin omits
    bins: NDArray[np.uint64]  # ascending
    counts: IndexArray


def _encode_order(values: FloatArray) -> NDArray[np.uint64]:
    """Return integers that sort as the values do."""
    bits = (values + 0.0).view(np.uint64)
    return np.where(bits & _SIGN_BIT, ~bits, bits | _SIGN_BIT)


def _decode_order(keys: NDArray[np.uint64]) -> FloatArray:
    return np.where(keys & _SIGN_BIT, keys ^ _SIGN_BIT, ~keys).view(float)


def _coarsen_histogram(shift: int, bins: NDArray[np.uint64], counts: IndexArray) -> _Histogram:
    """Return the finest histogram within the size limit. `bins` are sorted, and may repeat."""
    changes, extra_shift = bins[1:] ^ bins[:-1], 0
    if len(changes) >= _MAX_BIN_COUNT:
        extra_shift = int(np.partition(changes, -_MAX_BIN_COUNT)[-_MAX_BIN_COUNT]).bit_length()
    starts = np.flatnonzero(np.r_[True, changes >> extra_shift > 0][: len(bins)])
    return _Histogram(shift + extra_shift, bins[starts] >> np.uint64(extra_shift), np.add.reduceat(counts, starts))


def _count_values(bounds: tuple[float, float], within: _Histogram | None, values: FloatArray) -> _Histogram:
    keys = _encode_order(values[(values >= bounds[0]) & (values <= bounds[1])])
    if within is not None:
        keys = keys[np.isin(keys >> within.shift, within.bins)]
    return _coarsen_histogram(0, np.sort(keys), np.ones(len(keys), np.intp))


def _merge_histograms(parts: list[_Histogram]) -> _Histogram:
    shift = max(part.shift for part in parts)
    bins = np.concatenate([part.bins >> (shift - part.shift) for part in parts])
    order = np.argsort(bins, kind="stable")
    return _coarsen_histogram(shift, bins[order], np.concatenate([part.counts for part in parts])[order])


def select_order_statistics(
    passes: ValuePasses, bounds: tuple[float, float], find_ranks: Callable[[int], IndexArray]
) -> tuple[FloatArray, int]:
    """Return the values within `bounds` that have the ranks `find_ranks(count)`, from 0, and their count.

    This takes one pass if there are few distinct values, and otherwise usually two.
    """
    histogram = passes(functools.partial(_count_values, bounds, None), _merge_histograms)
    if not (count := int(histogram.counts.sum())):
        raise ValueError(f"no value lies between {bounds[0]:g} and {bounds[1]:g}.")
    ranks = find_ranks(count)
    while True:
        ends = histogram.counts.cumsum()
        indices = np.searchsorted(ends, ranks, "right")
        if histogram.shift == 0:
            return _decode_order(histogram.bins[indices]), count
        kept, positions = np.unique(indices, return_inverse=True)
        within = _Histogram(histogram.shift, histogram.bins[kept], histogram.counts[kept])
        ranks = ranks - ends[indices] + within.counts.cumsum()[positions]
        histogram = passes(functools.partial(_count_values, bounds, within), _merge_histograms)


def compute_quantiles(passes: ValuePasses, bounds: tuple[float, float], fractions: FloatArray) -> FloatArray:
    """Return what `numpy.quantile` does by default, for the values within `bounds`."""

    def find_neighbors(count: int) -> IndexArray:
        lower = ((count - 1) * fractions).astype(np.intp)
        return np.array([lower, np.minimum(lower + 1, count - 1)]).ravel()

    values, count = select_order_statistics(passes, bounds, find_neighbors)
    lower, upper = values.reshape(2, -1)
    return lower + (upper - lower) * ((count - 1) * fractions % 1)
