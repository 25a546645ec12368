"""Choose the rows that each member of an ensemble holds out."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from probreg._data.grouping import group_rows

type Splits = Iterable[tuple[ArrayLike, ArrayLike]]


@dataclass(frozen=True, eq=False)
class Folds:
    """Masks of shape (members, rows). A member trains on the rows that are not in its `excluded_mask`."""

    validation_mask: NDArray[np.bool_]
    excluded_mask: NDArray[np.bool_]
    blocks: NDArray[np.intp] | None = None  # for each row, a label that it shares with the rows that it depends on

    def select_rows(self, rows: NDArray[np.intp]) -> Folds:
        """Return the folds of some rows. Rows that the same member holds out form a block."""
        validation_mask = self.validation_mask.take(rows, axis=1)
        return Folds(validation_mask, self.excluded_mask.take(rows, axis=1), validation_mask.argmax(axis=0))

    def compute_row_keys(self) -> NDArray[np.float64]:
        """Return a number for each row, which is equal for rows that every member treats identically."""
        masks = [*self.validation_mask, *self.excluded_mask]
        factors = np.random.default_rng(0).uniform(1, 2, len(masks))
        return sum(map(np.multiply, masks, factors, strict=True), np.zeros(self.validation_mask.shape[1]))


def assign_folds(
    row_count: int,
    member_count: int,
    fold_count: int,
    rng: np.random.Generator,
    blocks: NDArray[np.intp] | None,
    overlap: bool = True,
) -> Folds:
    """Give each member one of `fold_count` random folds, which do not divide `blocks`.

    Without blocks the folds are stratified along the order of the rows, and with `overlap` a second member holds out
    a few rows too, which measures the members' disagreement on a new row.
    """
    if blocks is not None:
        _, blocks, sizes = np.unique(blocks, return_inverse=True, return_counts=True)
        fold_count, order = min(fold_count, len(sizes)), rng.permutation(len(sizes))
        # Stratifying by size balances the folds.
        block_folds = np.empty(len(sizes), np.int32)
        block_folds[order[np.argsort(-sizes[order], kind="stable")]] = _draw_fold_indices(len(sizes), fold_count, rng)
        validation_mask = block_folds[blocks] == np.arange(member_count)[:, None] % fold_count
        return Folds(validation_mask, validation_mask, blocks)
    fold_count = min(fold_count, row_count)
    fold = _draw_fold_indices(row_count, fold_count, rng)
    validation_mask = fold == np.arange(member_count)[:, None] % fold_count
    if overlap and 1 < member_count <= fold_count:
        candidates = np.flatnonzero(fold < member_count)
        shared = rng.choice(candidates, min(len(candidates) // 8, 1000), replace=False)
        validation_mask[(fold[shared] + rng.integers(1, member_count, len(shared))) % member_count, shared] = True
    return Folds(validation_mask, validation_mask)


def _draw_fold_indices(count: int, fold_count: int, rng: np.random.Generator) -> NDArray[np.int32]:
    strata = np.tile(np.arange(fold_count, dtype=np.int32), (-(-count // fold_count), 1))
    return rng.permuted(strata, axis=1).ravel()[:count]


def encode_groups(groups: ArrayLike, row_count: int) -> NDArray[np.intp]:
    """Return the rank of each row's label among the distinct labels."""
    grouping, codes = group_rows(groups, row_count), np.empty(row_count, np.intp)
    codes[grouping.sort_rows(np.arange(row_count))] = np.repeat(
        np.arange(len(grouping.labels)), np.diff(grouping.bounds)
    )
    return codes


def read_splits(splits: Splits, row_count: int, weights: NDArray[np.float64] | None, max_split_count: int) -> Folds:
    """Return the folds that pairs of training and validation indices into `row_count` rows define."""
    masks, has_weight = [], True if weights is None else weights > 0
    for index, split in enumerate(splits):
        if index == max_split_count:
            raise ValueError(f"cv yields more than {max_split_count} splits, which is the limit. Use fewer splits.")
        if not isinstance(split, (tuple, list)) or len(split) != 2:
            raise ValueError(f"Split {index} of cv must be a pair of training indices and validation indices.")
        training, validation = (_build_mask(indices, row_count, index) & has_weight for indices in split)
        if not (training.any() and validation.any()):
            raise ValueError(f"Split {index} of cv needs training rows and validation rows with positive weight.")
        if (shared := training & validation).any():
            raise ValueError(f"Split {index} of cv has row {shared.argmax()} in both training and validation.")
        masks.append((validation, ~training))
    if not masks:
        raise ValueError("cv yields no splits. Pass a splitter or a list; a generator is exhausted after one fit.")
    validation_mask, excluded_mask = map(np.array, zip(*masks, strict=True))
    return Folds(validation_mask, excluded_mask)


def _build_mask(indices: ArrayLike, row_count: int, split_index: int) -> NDArray[np.bool_]:
    values, mask = np.asarray(indices), np.zeros(row_count, bool)
    if values.dtype == bool and values.shape == mask.shape:
        return values
    if values.size and (values.dtype.kind not in "iu" or values.min() < 0 or values.max() >= row_count):
        raise ValueError(f"Split {split_index} of cv must hold integer row indices from 0 to {row_count - 1}.")
    mask[values.astype(np.intp)] = True
    return mask
