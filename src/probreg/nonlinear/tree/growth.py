"""Grow a tree by score tests, prune it by significance, and convert its partitions to split rules."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from probreg._core.runtime.thread_team import ThreadTeam
from probreg._core.tree.node_scores import compute_node_scores
from probreg._core.tree.tree_splits import MISSING_RANK, NodeSplits, split_nodes
from probreg._runtime.tasks import list_row_blocks, map_tasks
from probreg._typing import BoolArray, FloatArray, IndexArray
from probreg.nonlinear.tree.leaves import NodeFitter

# A split below the critical value may precede significant ones, as in an interaction of two features.
_MAX_CONSECUTIVE_WEAK_SPLITS = 3
_TASK_COUNT, _MIN_TASK_ROWS = 16, 8192
_TRANSPOSED_ELEMENT_COUNT = 1 << 15
_PIVOT_SAMPLE_SIZE = 512


@dataclasses.dataclass(kw_only=True, eq=False)
class NodeArrays:
    """Nodes in the order of their creation. Each owns the range from `first` to `end` of the sorted rows."""

    first: IndexArray
    end: IndexArray
    predictors: FloatArray
    weight: FloatArray
    feature: IndexArray
    gain: FloatArray
    left: IndexArray
    adjacent_rows: IndexArray  # nodes x 2: the rows on either side of a numeric cut
    missing_side: IndexArray  # 0 for left, 1 for right, or -1 if the node has no missing value of its feature


class _NodeFits(NamedTuple):
    """The fields of `NodeArrays` that precede the search for splits, for the nodes of one depth."""

    first: IndexArray
    end: IndexArray
    predictors: FloatArray
    weight: FloatArray | IndexArray


def sort_features(
    thread_team: ThreadTeam, features: FloatArray, rows: IndexArray, columns: IndexArray
) -> NDArray[np.int32]:
    """Return (row, rank) pairs sorted by each feature. Without features, return those of one constant feature."""
    if not len(columns):
        return np.column_stack([np.arange(len(rows)), np.zeros(len(rows))]).astype(np.int32)[None]
    entries = np.empty((len(columns), len(rows), 2), np.int32)
    # With few features, each is divided into ranges of values that are sorted independently.
    part_count = max(min(math.ceil(_TASK_COUNT / len(columns)), len(rows) // _MIN_TASK_ROWS), 1)
    # Prediction compares float64 values, which merge large integers. A feature that one task sorts is sorted in place.
    values = entries.view(float)[..., 0] if part_count == 1 else np.empty(entries.shape[:2])
    step = max(_TRANSPOSED_ELEMENT_COUNT // len(columns), 64)

    def transpose_block(block: slice) -> None:
        values[:, block] = features[block if len(rows) == len(features) else rows[block]].T[columns]

    def sort_part(task: int) -> None:
        index, part = divmod(task, part_count)
        part_values, part_rows, start = _select_value_range(values[index], part, part_count)
        order = part_values.argsort()
        part_values, target = part_values[order], entries[index, start : start + len(order)]
        target[:, 0] = order if part_rows is None else part_rows[order]
        ranks = np.full(len(order), start, np.int32)
        ranks[1:] = part_values[1:] != part_values[:-1]
        ranks.cumsum(dtype=np.int32, out=target[:, 1])
        target[part_values.searchsorted(np.nan) :, 1] = MISSING_RANK

    map_tasks(thread_team, transpose_block, list_row_blocks(len(rows), step))
    map_tasks(thread_team, sort_part, range(len(columns) * part_count))
    return entries


def _select_value_range(values: FloatArray, part: int, part_count: int) -> tuple[FloatArray, IndexArray | None, int]:
    """Return the values between two sample quantiles, their indices, and the count below. NaN is in the last part."""
    if part_count == 1:
        return values, None, 0
    sample = np.fmin(np.sort(values[:: len(values) // _PIVOT_SAMPLE_SIZE]), np.inf)
    is_below = values < (sample[len(sample) * part // part_count] if part else -np.inf)
    is_selected = ~is_below
    if part + 1 < part_count:
        is_selected &= values < sample[len(sample) * (part + 1) // part_count]
    indices = np.flatnonzero(is_selected)
    return values[indices], indices, int(np.count_nonzero(is_below))


def grow_tree(
    fitter: NodeFitter,
    entries: NDArray[np.int32],
    categorical: BoolArray,
    max_depth: float,
    min_weight: float,
    critical_value: float,
) -> NodeArrays:
    """Split all the nodes of one depth at a time."""
    first, end, start, weak_split_count = np.array([0]), np.array([entries.shape[1]]), fitter.root[None], np.array([0])
    fits: list[_NodeFits] = []
    searches: list[tuple[IndexArray, NodeSplits]] = []
    flags, node_count = np.append(categorical, False).view(np.uint8), 0
    has_unit_counts = fitter.data.has_precisions or np.all(fitter.data.sample_weight == 1)
    while len(first):
        subset, bounds = fitter.gather_rows(entries[0], first, end)
        assert subset.sample_weight is not None
        rows = fitter.create_rows(subset)
        predictors, has_maximum = fitter.fit(subset, rows, bounds, start)
        counts = np.ones(len(subset.y)) if subset.has_precisions else subset.sample_weight
        weight = end - first if has_unit_counts else np.add.reduceat(counts, bounds[:-1])
        fits.append(_NodeFits(first, end, predictors, weight))
        is_splittable = (weight >= 2 * min_weight * (1 - 1e-12)) & (weak_split_count < _MAX_CONSECUTIVE_WEAK_SPLITS)
        (indices,) = (is_splittable if subset.family.is_categorical else is_splittable & has_maximum).nonzero()
        if not len(indices) or len(searches) >= max_depth:
            break
        first, end, predictors = first[indices], end[indices], predictors[indices]
        scores = compute_node_scores(
            rows, subset.has_precisions, counts, predictors, entries[0], first, end, bounds[indices]
        )
        splits = split_nodes(fitter.thread_team, entries, flags, first, end, *scores, min_weight)
        searches.append((node_count + indices, splits))
        node_count += len(weight)
        first, end, start = splits.child_first, splits.child_end, predictors[splits.child_parent]
        weak_split_count = ((weak_split_count[indices] + 1) * (splits.gain < critical_value))[splits.child_parent]
    return _join_depths(fits, searches)


def _join_depths(fits: list[_NodeFits], searches: list[tuple[IndexArray, NodeSplits]]) -> NodeArrays:
    """Return all nodes, given each depth's fits, and the indices and splits of the nodes that were searched."""
    first, end, predictors, weight = map(np.concatenate, zip(*fits, strict=True))
    feature, gain = np.full(len(first), -1), np.zeros(len(first))
    adjacent_rows, missing_side = np.zeros((len(first), 2), np.intp), np.full(len(first), -1)
    for indices, splits in searches:
        feature[indices], gain[indices] = splits.feature, splits.gain
        adjacent_rows[indices], missing_side[indices] = splits.adjacent_rows, splits.missing_side
    return NodeArrays(
        first=first,
        end=end,
        predictors=predictors,
        weight=weight.astype(float),
        feature=feature,
        gain=gain,
        left=np.where(feature >= 0, 2 * np.cumsum(feature >= 0) - 1, -1),
        adjacent_rows=adjacent_rows,
        missing_side=missing_side,
    )


def prune_tree(nodes: NodeArrays, critical_value: float) -> NodeArrays:
    """Keep the subtrees whose splits exceed the critical value on average."""
    left, net_gain = nodes.left.tolist(), np.where(nodes.left >= 0, nodes.gain - critical_value, 0).tolist()
    parents = np.flatnonzero(nodes.left >= 0).tolist()
    for node in reversed(parents):
        net_gain[node] = max(net_gain[node] + net_gain[left[node]] + net_gain[left[node] + 1], 0)
    retained = [0]
    # The list grows while it is read, in the order of the nodes' creation.
    for node in retained:
        if net_gain[node] > 0:
            retained += left[node], left[node] + 1
    is_retained = np.zeros(len(left), bool)
    is_retained[retained] = True
    split = np.array(net_gain)[is_retained] > 0
    pruned = NodeArrays(**{name: values[is_retained] for name, values in vars(nodes).items()})
    pruned.left = np.where(split, np.cumsum(is_retained)[pruned.left] - 1, -1)
    pruned.feature[~split], pruned.gain[~split] = -1, 0
    return pruned


def build_split_rules(
    nodes: NodeArrays, features: FloatArray, rows: IndexArray, order: NDArray[np.int32], categorical: Sequence[int]
) -> tuple[FloatArray, BoolArray, IndexArray, BoolArray]:
    """Return the `TreeFit` arrays threshold, missing_left, level_start and level_left for the nodes' partitions.

    `order` and `nodes.adjacent_rows` index `rows`, which are the training rows of `features`.
    """
    count = len(nodes.feature)
    threshold, missing_left, level_start = np.zeros(count), np.zeros(count, bool), np.full(count, -1)
    level_masks, level_count = [np.zeros(0, bool)], 0
    sizes = {column: int(np.fmax.reduce(features[rows, column], initial=0)) + 1 for column in categorical}
    splits = np.flatnonzero(nodes.feature >= 0)
    is_left_heavier = nodes.weight[nodes.left[splits]] >= nodes.weight[nodes.left[splits] + 1]
    missing_left[splits] = np.where(nodes.missing_side[splits] >= 0, nodes.missing_side[splits] == 0, is_left_heavier)
    is_categorical = np.isin(nodes.feature[splits], categorical)
    numeric = splits[~is_categorical]
    lows, highs = features[rows[nodes.adjacent_rows[numeric].T], nodes.feature[numeric]].astype(float).tolist()
    threshold[numeric] = list(map(_choose_threshold, lows, highs, strict=True))
    for node, heavier_left in zip(splits[is_categorical].tolist(), is_left_heavier[is_categorical], strict=True):
        column = int(nodes.feature[node])
        values = features[rows[order[nodes.first[node] : nodes.end[node]]], column].astype(float, copy=False)
        cut, missing = nodes.end[nodes.left[node]] - nodes.first[node], np.isnan(values)
        level_masks.append(np.full(sizes[column], heavier_left))
        level_masks[-1][values[~missing].astype(np.intp)] = (np.arange(len(values)) < cut)[~missing]
        threshold[node], level_start[node], level_count = sizes[column], level_count, level_count + sizes[column]
    return threshold, missing_left, level_start, np.concatenate(level_masks)


def _choose_threshold(low: float, high: float) -> float:
    """Return a number near the middle with few digits, so that the printed threshold is exact."""
    if math.isnan(high):
        return math.inf
    middle, tolerance = low / 2 + high / 2, (high / 2 - low / 2) / 10
    rounded = round(middle, -math.floor(math.log10(tolerance))) if tolerance > 0 else middle
    return rounded if low <= rounded < high else low
