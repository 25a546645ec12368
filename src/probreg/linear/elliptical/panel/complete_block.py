"""Find the rows and outputs of an incomplete panel that have almost no missing value, and that represent it."""

from typing import NamedTuple

import numpy as np

from probreg._core.linalg.arrays import compute_gram
from probreg._typing import BoolArray, FloatArray, IndexArray
from probreg.linear.elliptical.panel.diagonal import DiagonalEstimator
from probreg.linear.elliptical.panel.factor import find_significant_components
from probreg.linear.elliptical.panel.scatter_estimator import WeightedProblem
from probreg.linear.elliptical.panel.workspace import PanelWorkspace

_MIN_OUTPUT_COUNT = 8
# Of the outputs times the rows' weight.
_MIN_BLOCK_FRACTION = 0.3
# A block with imputed values replaces one without them if it is larger by this factor.
_MIN_IMPUTED_SIZE_RATIO = 1.3
# Of an output's rows between its first and last value, and of a row's outputs.
_MAX_OUTPUT_MISSING_FRACTION, _MAX_ROW_MISSING_FRACTION = 0.1, 0.2
_MAX_IMPUTATION_FACTORS = 12


class CompleteBlock(NamedTuple):
    weights: FloatArray  # the sample weights, with 0 outside the block
    columns: IndexArray
    missing_fraction: float = 0.0  # of the block's elements

    @property
    def size(self) -> float:
        return float(self.weights.sum() * len(self.columns))


def list_complete_blocks(observed: BoolArray, weights: FloatArray | None, columns: IndexArray) -> list[CompleteBlock]:
    """Return the blocks of `columns` that are large enough, in order of preference. The last may be exact."""
    weights = np.ones(len(observed)) if weights is None else weights
    exact = _find_largest_block(observed, weights, columns)
    candidates = [exact]
    is_spanned = np.logical_or.accumulate(observed) & np.logical_or.accumulate(observed[::-1])[::-1]
    is_interior = is_spanned & ~observed
    if is_interior.any():
        interior_weights, span_weights = (np.einsum("i,ij->j", weights, mask) for mask in (is_interior, is_spanned))
        is_interior &= interior_weights <= _MAX_OUTPUT_MISSING_FRACTION * span_weights
        is_interior &= (is_interior.mean(axis=1) <= _MAX_ROW_MISSING_FRACTION)[:, None]
        block = _find_largest_block(observed | is_interior, weights, columns)
        if block.size > _MIN_IMPUTED_SIZE_RATIO * exact.size:
            missing_weight = np.einsum("i,ij->j", block.weights, is_interior)[block.columns].sum()
            candidates.insert(0, block._replace(missing_fraction=float(missing_weight / block.size)))
    min_size = _MIN_BLOCK_FRACTION * weights.sum() * len(columns)
    return [block for block in candidates if block.size >= min_size and len(block.columns) >= _MIN_OUTPUT_COUNT]


def _find_largest_block(observed: BoolArray, weights: FloatArray, columns: IndexArray) -> CompleteBlock:
    """Return the largest block without missing values that consists of the most complete `columns`."""
    missing_weights = np.einsum("i,ij->j", weights, ~observed)[columns]
    order = np.argsort(missing_weights, kind="stable")
    ordered = observed[:, columns[order]]
    leading_counts = np.where(ordered.all(axis=1), len(columns), ordered.argmin(axis=1))
    block_weights = np.cumsum(np.bincount(leading_counts, weights, len(columns) + 1)[:0:-1])[::-1]
    # Equally complete outputs stay together, so that the block does not depend on their order.
    is_boundary = np.append(np.diff(missing_weights[order]) > 0, True)
    count = (is_boundary * block_weights * np.arange(1, len(columns) + 1)).argmax() + 1
    return CompleteBlock(weights * (leading_counts >= count), np.sort(columns[order[:count]]))


def impute_missing_values(workspace: PanelWorkspace) -> FloatArray:
    """Return a copy of y in which the principal components of the residuals predict the missing values."""
    assert workspace.observed is not None
    subproblem = WeightedProblem(workspace.probabilities, workspace.probabilities)
    coef = DiagonalEstimator(workspace).update_estimate(subproblem, None).coef
    workspace.update_residuals(coef)
    moments = compute_gram(workspace.thread_team, workspace.residuals, workspace.probabilities)
    components = find_significant_components(
        workspace, workspace.probabilities, workspace.observation_probabilities, _MAX_IMPUTATION_FACTORS, moments
    )
    rows, outputs = np.nonzero(~workspace.observed)
    values = np.vecdot(workspace.design[rows], coef[outputs])
    if components is not None:
        scales, directions = np.sqrt(components.variances), components.directions
        scores = workspace.project_residuals(directions / scales[:, None]) * (1 - 1 / components.values)
        values += scales[outputs] * np.vecdot(scores[rows], directions[outputs])
    imputed = np.array(workspace.problem.outputs, dtype=float)
    imputed[workspace.row_indices[rows], workspace.column_indices[outputs]] = values
    return imputed
