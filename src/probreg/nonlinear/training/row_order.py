"""Put training rows in an order that depends on their values alone, and merge duplicates."""

import numpy as np

from probreg._core.runtime.thread_team import ThreadTeam
from probreg._runtime.tasks import map_tasks
from probreg.nonlinear.training.scaling import compute_column_ranges, list_row_chunks

_MIN_DISTINCT_ROW_COUNT = 8
# Repeated rows are duplicates if independent draws would explain at most this fraction of them.
_MAX_CHANCE_FRACTION = 0.1
_MAX_SAMPLED_ROW_COUNT = 2048
# Fewer duplicates than this barely delay early stopping, and new rows from the same source may repeat them too.
_MIN_MERGED_FRACTION = 0.15


def canonicalize_rows(
    team: ThreadTeam,
    features: np.ndarray,
    responses: np.ndarray,
    weights: np.ndarray | None,
    fold_keys: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Return the indices of the rows with positive weight, sorted by their first outcome, and their weights.

    Duplicates leak across folds, so those of one row become one weighted row. If they are few they stay separate, and
    the third result marks them, so that calibration can ignore them. Rows with different `fold_keys` stay separate.
    """
    weights = np.ones(len(responses)) if weights is None else weights
    rows = np.flatnonzero(weights)
    rows = rows[np.argsort(responses[rows, 0])]
    if np.diff(responses[rows, 0]).all():
        return rows, weights[rows], None
    feature_keys = _compute_row_keys(team, features, rows) + (0 if fold_keys is None else fold_keys[rows])
    order = np.lexsort((weights[rows], _compute_row_keys(team, responses, rows), feature_keys, responses[rows, 0]))
    rows, feature_keys = rows[order], feature_keys[order]
    is_new = np.r_[True, (np.diff(feature_keys) != 0) | np.diff(responses[rows], axis=0).any(axis=1)]
    firsts, repeats = np.flatnonzero(is_new), np.flatnonzero(~is_new)
    repeated_count = int(is_new[repeats - 1].sum())
    has_duplicates = (
        repeated_count
        and len(firsts) >= _MIN_DISTINCT_ROW_COUNT
        and not _are_chance_repeats(team, features, responses, rows[firsts], feature_keys[firsts], repeated_count)
        and np.array_equal(features[rows[repeats]], features[rows[repeats - 1]], equal_nan=True)
    )
    if not has_duplicates:
        return rows, weights[rows], None
    if len(repeats) < _MIN_MERGED_FRACTION * len(rows):
        return rows, weights[rows], ~(is_new & np.roll(is_new, -1))
    return np.minimum.reduceat(rows, firsts), np.add.reduceat(weights[rows], firsts), None


def _are_chance_repeats(
    team: ThreadTeam,
    features: np.ndarray,
    responses: np.ndarray,
    rows: np.ndarray,
    feature_keys: np.ndarray,
    repeated_count: int,
) -> bool:
    """Return True if discrete data explain why `repeated_count` of the distinct `rows` occur more than once."""
    sampled = rows[:: -(-len(rows) // _MAX_SAMPLED_ROW_COUNT)]
    # Pairs with equal features and different outcomes imply a number of pairs whose outcomes are equal too.
    discordant_count = _count_equal_pairs(feature_keys)
    tie_probability = _compute_tie_probability(_compute_row_keys(team, responses, sampled))
    if discordant_count * tie_probability > _MAX_CHANCE_FRACTION * repeated_count * (1 - tie_probability):
        return True
    # An outcome that the features determine has no such pairs. Its rows repeat if they fill a grid of feature values.
    grid_density = len(rows) * np.prod([_compute_tie_probability(column) for column in features[sampled].T])
    return bool(2 * discordant_count < repeated_count and grid_density > _MAX_CHANCE_FRACTION)


def _count_equal_pairs(values: np.ndarray) -> int:
    counts = np.unique_counts(values).counts
    return int((counts * (counts - 1)).sum() // 2)


def _compute_tie_probability(values: np.ndarray) -> float:
    return 2 * _count_equal_pairs(values) / (len(values) * (len(values) - 1))


def _compute_row_keys(team: ThreadTeam, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return a number for each row that distinguishes it from the others, independently of the columns' units."""
    low, span = compute_column_ranges(team, values, rows)
    factor = np.random.default_rng(0).uniform(1, 2, len(span)) / np.where(span > 0, span, 1)

    def compute_keys(chunk: slice) -> np.ndarray:
        # Not a matrix product, whose rounding depends on the row's index.
        return np.fmax(np.ascontiguousarray((values[rows[chunk]] - low) * factor), -np.pi).sum(axis=1)

    return np.concatenate(map_tasks(team, compute_keys, list_row_chunks(len(rows), len(span))))
