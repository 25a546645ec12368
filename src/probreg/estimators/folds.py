"""The folds of `alpha="cv"` and `rank_families`, which keep dependent rows together as those of the learners do."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np

from probreg._data.design import Design, Factor
from probreg._data.term_blocks import GroupedTerm, Smooth
from probreg._typing import BoolArray, FloatArray, IndexArray
from probreg._validation import as_count
from probreg.nonlinear.training.dependence import find_blocks
from probreg.nonlinear.training.folds import Folds, assign_folds

MAX_SPLIT_COUNT = 1000
_DEFAULT_FOLD_COUNT = 5
# The tests of dependence read at most this many features.
_MAX_COLUMN_COUNT = 32


def create_folds(
    cv: Integral | int | None,
    designs: Sequence[Design],
    response: np.ndarray,
    *,
    weights: FloatArray | None,
    group_codes: IndexArray | None,
    has_class_labels: bool,
    rng: np.random.Generator,
) -> Folds:
    """Return folds that keep each group together. Without groups, a number of folds gives contiguous ones.

    `cv=None` gives random folds that are stratified by `response`, unless the rows are in order of time or of group.
    """
    rows = np.arange(len(response)) if weights is None else np.flatnonzero(weights)
    blocks = None if group_codes is None else group_codes[rows]
    unit, unit_count = ("sample", len(rows)) if blocks is None else ("group", len(np.unique(blocks)))
    if unit_count < 2:
        raise ValueError(
            f"Cross-validation needs at least 2 {unit}s with positive weight, but X has {unit_count} {unit}."
        )
    fold_count = min(_DEFAULT_FOLD_COUNT if cv is None else as_count("cv", cv, 2), unit_count)
    if fold_count > MAX_SPLIT_COUNT:
        raise ValueError(f"cv is {fold_count:,}, and the limit is {MAX_SPLIT_COUNT:,} folds.")
    if blocks is None and cv is None and (blocks := _detect_blocks(designs, response, rows)) is not None:
        fold_count = min(fold_count, len(np.unique(blocks)))
    mask = np.zeros((fold_count, len(response)), bool)
    if blocks is None and cv is not None:
        mask[:, rows] = _assign_contiguous_folds(response[rows] * has_class_labels, fold_count)
    else:
        order = np.argsort(response[rows], kind="stable")
        blocks = None if blocks is None else blocks[order]
        folds = assign_folds(len(rows), fold_count, fold_count, rng, blocks, overlap=False)
        mask[:, rows[order]] = folds.validation_mask
    return Folds(mask, mask)


def _assign_contiguous_folds(classes: FloatArray, fold_count: int) -> BoolArray:
    """Return the validation masks. Each class is divided on its own, since the rows may be sorted by class."""
    order = np.argsort(classes, kind="stable")
    folds = np.arange(len(order)) % fold_count
    indices = np.empty(len(order), np.intp)
    indices[order] = folds[np.lexsort((folds, classes[order]))]
    return indices == np.arange(fold_count)[:, None]


def _detect_blocks(designs: Sequence[Design], response: FloatArray, rows: IndexArray) -> IndexArray | None:
    """Return the block of each of `rows`, or None if they appear to be independent."""
    numbers: list[np.ndarray] = []
    codes: list[np.ndarray] = []
    for block in (block for design in designs for block in design.blocks):
        if isinstance(block, np.ndarray):
            numbers.extend(block.T[:_MAX_COLUMN_COUNT])
        elif isinstance(block, Smooth):
            numbers.extend(block.get_numeric_columns())
        elif isinstance(block, (Factor, GroupedTerm)):
            codes.append(block.codes)
    if not numbers:
        return None
    numbers, selection = numbers[:_MAX_COLUMN_COUNT], slice(None) if len(rows) == len(response) else rows
    columns = numbers + codes[:_MAX_COLUMN_COUNT]
    features = np.empty((len(columns), len(rows)), np.float32)
    # The fit reports invalid values.
    with np.errstate(all="ignore"):
        for index, (feature, column) in enumerate(zip(features, columns, strict=True)):
            values = np.asarray(column[selection], float)
            feature[:] = (values - values.mean()) / (values.std() or 1) if index < len(numbers) else values
        response = np.nan_to_num(response[selection], posinf=0, neginf=0)
        return find_blocks(features.T, response, np.arange(len(rows)), range(len(numbers), len(columns)))
