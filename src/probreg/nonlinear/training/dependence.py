"""Detect rows in order of time or of group, and divide them into blocks that are held out whole.

Random folds leak when neighboring rows have similar features and also share noise. Independent rows that are sorted
resemble their neighbors too, but only through a smooth trend, and holding out blocks of them would waste data.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from probreg._typing import BoolArray, IndexArray

type Floats = NDArray[np.floating]


_MIN_ROW_COUNT = 60
# The tests read at most this many contiguous windows of rows.
_WINDOW_COUNT, _WINDOW_LENGTH = 16, 256
_BLOCK_COUNT, _MIN_BLOCKS_PER_LEVEL = 12, 6
# Residuals are serial above either correlation: at lag 1, or at _LAG. Below both, random folds interpolate better.
_MIN_ADJACENT_CORRELATION = 0.35
_LAG, _MIN_CORRELATION = 4, 0.2
# Sorted features with few values suggest a factorial design, whose sweeps mimic short-range autocorrelation.
_MIN_FACTORIAL_CORRELATION = 0.5
_MAX_REGRESSOR_COUNT, _MAX_BASIS_SIZE = 10, 60
_ROUGHNESS_LAG = 8
_MIN_GROUP_COUNT, _MIN_DISTINCT_VALUES = 4, 20


def find_blocks(features: Floats, response: Floats, order: IndexArray, categorical: Sequence[int]) -> IndexArray | None:
    """Return the block index of each row, or None if the rows appear to be independent.

    `order` lists the rows of the scaled `features` and of `response` in the caller's order.
    """
    if len(order) < _MIN_ROW_COUNT or not features.shape[1]:
        return None
    windows = _sample_windows(len(order))
    sampled = order[windows.ravel()]
    columns = features[sampled]
    columns[np.isnan(columns)] = 0
    candidates = np.flatnonzero(_is_autocorrelated(columns, 1))
    if not len(candidates):
        return None
    is_level = np.array([_is_sorted_level(columns[:, j], j in categorical) for j in candidates])
    levels, numeric = candidates[is_level], np.setdiff1d(candidates[~is_level], categorical)
    if not len(numeric):
        return None
    level_runs = _label_runs(features, order, levels)
    groups = _find_groups(features, order, numeric, columns, level_runs)
    if groups is None:
        is_serial = _is_serial(columns, response[sampled], numeric, level_runs[windows.ravel()], len(windows))
    else:
        # Groups are themselves in order of time, as days are, if their features resemble those of nearby groups.
        lag = min(2 * len(order) // (int(groups[-1]) + 1), len(columns) // 2)
        is_serial = bool(_is_autocorrelated(columns[:, numeric], lag).any())
    if is_serial:
        groups = _split_into_blocks(features, order, numeric, level_runs, groups)
    if groups is None or not groups.any():
        return None
    blocks = np.empty_like(groups)
    blocks[order] = groups
    return blocks


def is_block_index(features: Floats, blocks: IndexArray) -> BoolArray:
    """Return, for each column, whether it increases or decreases with the block, as a date or a group's number does."""
    step = len(blocks) // (_WINDOW_COUNT * _WINDOW_LENGTH) + 1
    columns, labels = np.nan_to_num(features[::step]), blocks[::step] - blocks[::step].mean()
    covariances = np.einsum("i,ij->j", labels, columns - columns.mean(axis=0)) / len(labels)
    return np.asarray(np.abs(covariances) > 0.9 * labels.std() * columns.std(axis=0))


def _sample_windows(row_count: int) -> IndexArray:
    """Return row indices, one window of consecutive rows in each row of the result."""
    if row_count <= _WINDOW_COUNT * _WINDOW_LENGTH:
        return np.arange(row_count)[None]
    # Each window is the middle of its stratum, because the first and last rows of a file are often atypical.
    starts = (2 * np.arange(_WINDOW_COUNT) + 1) * row_count // (2 * _WINDOW_COUNT) - _WINDOW_LENGTH // 2
    return starts[:, None] + np.arange(_WINDOW_LENGTH)


def _is_autocorrelated(values: Floats, lag: int, min_correlation: float = _MIN_CORRELATION) -> BoolArray:
    """Return, for each column, whether its autocorrelation at `lag` is both large and significant."""
    centered = values - values.mean(axis=0)
    threshold = max(min_correlation, 4 / math.sqrt(len(values)))
    products = np.einsum("i...,i...->...", centered[lag:], centered[:-lag])
    return np.asarray(products > threshold * np.einsum("i...,i...->...", centered, centered))


def _count_runs(values: Floats) -> int:
    return int(np.count_nonzero(np.diff(values))) + 1


def _is_sorted_level(values: Floats, is_categorical: bool) -> bool:
    """Return True for a categorical column or an indicator whose levels are contiguous. New rows have these levels."""
    run_count = _count_runs(values)
    return run_count == len(np.unique(values)) if is_categorical else run_count <= 3 and len(np.unique(values)) == 2


def _is_sort_key(values: Floats) -> bool:
    """Return True if nearly every change has the same sign, as in a primary or a secondary sort key."""
    signs = np.sign(np.diff(values))
    return bool(abs(signs.sum()) > 0.8 * np.count_nonzero(signs))


def _label_runs(features: Floats, order: IndexArray, column_indices: IndexArray) -> IndexArray:
    """Return for each row of `order` the index of its run of equal values in the columns."""
    is_start = np.zeros(len(order), bool)
    for j in column_indices:
        is_start[1:] |= np.diff(np.nan_to_num(features[order, j])) != 0
    return np.cumsum(is_start)


def _find_groups(
    features: Floats, order: IndexArray, numeric: IndexArray, columns: Floats, level_runs: IndexArray
) -> IndexArray | None:
    """Return the groups that group-level features identify: runs of values that do not recur in other runs."""
    identifying, has_sort_key = [], False
    for j in numeric:
        run_count = _count_runs(columns[:, j])
        if run_count > 0.7 * len(columns):
            continue
        value_count = len(np.unique(columns[:, j]))
        if _is_sort_key(columns[:, j]):
            has_sort_key = True
        elif value_count >= _MIN_DISTINCT_VALUES or _MIN_GROUP_COUNT <= value_count == run_count:
            identifying.append(j)
    # Beside a discrete sort key, one such column may be a function of that key.
    if len(identifying) <= has_sort_key:
        return None
    groups = _label_runs(features, order, np.array(identifying))
    first_rows = order[np.flatnonzero(np.diff(groups, prepend=-1))]
    distinct_count = len(np.unique(np.nan_to_num(features[np.ix_(first_rows, identifying)]), axis=0))
    is_grouped = 0.9 * len(first_rows) <= distinct_count <= 0.7 * len(order)
    # Groups that are levels of a categorical feature recur in new rows.
    return groups if is_grouped and groups[-1] > 2 * level_runs[-1] else None


def _is_serial(
    columns: Floats, response: Floats, numeric: IndexArray, level_runs: IndexArray, window_count: int
) -> bool:
    """Return True if the residuals are autocorrelated, and sorting does not explain that."""
    residuals = _compute_residuals(columns, response, level_runs)
    keys = {j for j in numeric if _is_sort_key(columns[:, j])}
    if keys and all(len(np.unique(columns[:, j])) < _MIN_DISTINCT_VALUES for j in numeric):
        min_correlations = {_LAG: _MIN_FACTORIAL_CORRELATION}
    else:
        min_correlations = {1: _MIN_ADJACENT_CORRELATION, _LAG: _MIN_CORRELATION}
    if not any(_is_autocorrelated(residuals, *item) for item in min_correlations.items()):
        return False
    has_contiguous_classes = _count_runs(response) == len(np.unique(response)) < len(response) / 8
    if not (keys or _is_sort_key(response) or has_contiguous_classes):
        return True
    # Sorted rows are a time series if another feature is serial too, or if the key is a clock and the noise is serial.
    series = [columns[:, j] for j in numeric if j not in keys]
    if any(_has_constant_step(columns[:, j]) for j in keys):
        series.append(residuals)
    return any(_has_local_dependence(values.reshape(window_count, -1)) for values in series)


def _has_constant_step(values: Floats) -> bool:
    steps = np.diff(values)
    median_step = np.median(steps)
    return bool(np.mean(np.abs(steps - median_step) < 0.25 * abs(median_step)) > 0.6)


def _compute_residuals(columns: Floats, response: Floats, level_runs: IndexArray) -> Floats:
    """Return the residuals of an additive, piecewise linear fit to the columns most correlated with `response`."""
    runs = np.unique(level_runs, return_inverse=True)[1]
    target = np.clip(response, *np.quantile(response, [0.005, 0.995]))
    target = target - (np.bincount(runs, target) / np.bincount(runs))[runs]
    target /= np.abs(target).max() or 1
    centered = columns - columns.mean(axis=0)
    strength = np.abs(np.einsum("i,ij->j", target, centered)) / (centered.std(axis=0) + 1e-30)
    selected = centered[:, np.argsort(-strength, kind="stable")[: min(_MAX_REGRESSOR_COUNT, len(target) // 50)]]
    # Few columns get more knots, so that an underfit of the mean does not look like shared noise.
    interval_count = np.clip(min(_MAX_BASIS_SIZE, len(target) // 10) // selected.shape[1], 4, 8)
    knots = np.quantile(selected, np.arange(1, interval_count) / interval_count, axis=0)
    hinges = [np.maximum(selected - knot, 0) for knot in knots]
    basis = np.hstack([selected, *hinges], dtype=float)
    basis -= (np.add.reduceat(basis, np.flatnonzero(np.diff(runs, prepend=-1))) / np.bincount(runs)[:, None])[runs]
    gram = basis.T @ basis + 1e-4 * len(basis) * np.eye(basis.shape[1])
    return target - basis @ np.linalg.solve(gram, target @ basis)


def _has_local_dependence(windows: Floats) -> bool:
    """Return True if adjacent rows predict a value much better than rows a few lags away do.

    Fourth differences cancel a smooth trend, so independent noise around one gives the same error at both lags.
    """
    lag = min(_ROUGHNESS_LAG, windows.size // 50)
    by_lag = windows[:, : windows.shape[1] // lag * lag].reshape(len(windows), -1, lag)
    adjacent_error, lagged_error = (np.abs(np.diff(part, 4, axis=1)).mean() for part in (windows, by_lag))
    # Noise is never as smooth as a noise-free curve.
    return bool(0.05 * lagged_error < adjacent_error < 0.7 * lagged_error and lagged_error > 0.7 * windows.std())


def _split_into_blocks(
    features: Floats, order: IndexArray, numeric: IndexArray, level_runs: IndexArray, groups: IndexArray | None
) -> IndexArray:
    """Return contiguous blocks for the rows of `order`. Each block has rows of every level."""
    if level_runs[-1]:
        lengths = np.bincount(level_runs)
        positions = np.arange(len(order)) - (np.cumsum(lengths) - lengths)[level_runs]
        return positions * max(_BLOCK_COUNT // len(lengths), _MIN_BLOCKS_PER_LEVEL) // lengths[level_runs]
    cuts = np.arange(1, _BLOCK_COUNT) * len(order) // _BLOCK_COUNT
    if groups is not None:
        cuts = np.searchsorted(groups, groups[cuts])
    else:
        # A boundary between groups is where the most features change, and where they change most.
        radius = min(len(order) // (4 * _BLOCK_COUNT), 2 * _WINDOW_LENGTH)
        for index, cut in enumerate(cuts):
            window = np.nan_to_num(features[np.ix_(order[cut - radius - 1 : cut + radius + 1], numeric)])
            steps = np.diff(window, axis=0)
            cuts[index] += np.lexsort((np.square(steps).sum(axis=1), np.count_nonzero(steps, axis=1)))[-1] - radius
    return np.searchsorted(np.unique(cuts[cuts > 0]), np.arange(len(order)), side="right")
