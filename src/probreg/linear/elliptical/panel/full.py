"""The estimator of a full scatter, whose parameter is the whitening matrix: the inverse Cholesky factor."""

import functools

import numpy as np
from scipy.linalg import lapack

from probreg._core.linalg.arrays import compute_gram
from probreg._core.linalg.factorization import factorize
from probreg._core.linalg.inverse import compute_lower_inverse
from probreg._core.linalg.lapack_nogil import solve_lower
from probreg._core.panel.monotone_pattern import MonotonePattern
from probreg._core.panel.nested_regressions import NestedRegressions
from probreg._core.panel.residuals import sweep_columns, sweep_rows
from probreg._linalg.scatter import FullScatter, Scatter
from probreg._runtime.tasks import list_row_blocks
from probreg._validation import check_element_count
from probreg.errors import SingularScatterError, UnboundedLikelihoodError
from probreg.linear.elliptical.panel.scatter_estimator import (
    Estimate,
    Evaluation,
    ScatterEstimator,
    ShrinkageTarget,
    StepProposal,
    WeightedProblem,
)
from probreg.linear.elliptical.panel.workspace import PanelWorkspace, compute_prefix_sums

# The conditional covariances of all patterns of interior missing values are stored at once: 4 GB.
MAX_COVARIANCE_ELEMENTS = 500_000_000
# The cross-products are summed in segments: four up to this matrix size, and two above it.
_MAX_SEGMENT_ELEMENTS = 1 << 22
# Blocks of a triangular matrix skip most of its zeros, and their differences stay in the cache.
_STEP_BLOCK_ROWS = 64
# A precision that grows by this factor after the burn-in iterations is diverging.
_BURN_IN_ITERATIONS, _MAX_PRECISION_GROWTH = 30, 1e3


class FullEstimator(ScatterEstimator):
    """Direct for a monotone missing pattern without a ridge. Interior missing values are imputed by EM."""

    factor_count = None

    def __init__(self, workspace: PanelWorkspace) -> None:
        super().__init__(workspace)
        self._pattern = MonotonePattern(
            workspace.thread_team,
            workspace.matrix,
            workspace.coef_count,
            workspace.row_lengths,
            workspace.dimensions,
            None if workspace.observed is None else workspace.observed.view(np.uint8),
        )
        check_element_count(
            self._pattern.covariance_size,
            MAX_COVARIANCE_ELEMENTS,
            f"Under a full scatter, the {self._pattern.pattern_count:,} patterns of missing values in y",
            'Pass structure="factor", or leave out the sparsest outputs.',
        )
        # The ridge penalty must not enter the scatter, so penalized coefficients take a separate step.
        self._has_ridge = bool(workspace.problem.alpha and workspace.ridge.any())
        self._regressor_count = 0 if self._has_ridge else workspace.coef_count
        self._innovations = np.zeros(workspace.residuals.shape) if self._has_ridge else None
        self.is_direct = not workspace.has_interior_missing and not self._has_ridge
        self._iteration_count, self._burn_in_precisions = 0, np.ones(workspace.output_count)

    @functools.cached_property
    def _regressions(self) -> NestedRegressions:
        """The groups of rows of equal length are solved in batches that share a factorization."""
        workspace, lengths = self.workspace, self.workspace.row_lengths
        group_ends = np.concatenate([(lengths[1:] != lengths[:-1]).nonzero()[0] + 1, [len(lengths)]])
        group_count = len(group_ends)
        # Each batch costs a matrix and a factorization, which is little beside the updates for many short rows.
        short_row_count, order = group_ends[-1] - group_ends[0], workspace.matrix.shape[1]
        has_few_updates = group_count >= 16 and 2 * short_row_count <= order
        batch_count = 2 if has_few_updates or order**2 > _MAX_SEGMENT_ELEMENTS else 4
        has_many_updates = group_count >= 64 and short_row_count >= 4 * order and 4 * order**2 <= _MAX_SEGMENT_ELEMENTS
        starts = np.array(sorted(_divide_evenly(group_count, 16 if has_many_updates else batch_count)))
        row_counts = group_ends[starts[:-1]].tolist()
        bounds = _divide_evenly(row_counts[0], min(batch_count, 2 + row_counts[0] // 1024))
        segment_bounds = np.array(sorted(bounds.union(row_counts)))
        return NestedRegressions(self._pattern, self._regressor_count, group_ends, starts, segment_bounds)

    def create_initial_estimate(self, subproblem: WeightedProblem) -> Estimate:
        return Estimate(self.workspace.coef, (np.eye(self.workspace.output_count),))

    def convert_scatter(self, scatter: Scatter) -> tuple[np.ndarray, ...] | None:
        if len(scatter.dependent):
            return None
        try:
            return (compute_lower_inverse(self.workspace.thread_team, np.linalg.cholesky(scatter.to_dense())),)
        except np.linalg.LinAlgError:
            return None

    def apply_estimate(self, estimate: Estimate, target: ShrinkageTarget | None) -> Evaluation:
        (whitening_matrix,), workspace = estimate.scatter_parameters, self.workspace
        workspace.update_residuals(estimate.coef)
        squared_distances, log_dets, log_det = self._pattern.impute_and_whiten(whitening_matrix, self._innovations)
        distance = 0.0
        if target is not None:
            squares, products = sweep_rows(
                workspace.thread_team, whitening_matrix, weights=target.variances, vectors=target.loadings
            )
            distance = squares.sum() + np.vdot(products, products)
        return Evaluation(estimate, squared_distances, log_dets, log_det, distance)

    def solve_normal(self, subproblem: WeightedProblem) -> Evaluation | None:
        """At the maximum, the squared distances average the rows' dimensions, which therefore replace them."""
        if not self.is_direct:
            return None
        estimate = self.update_estimate(subproblem, None)
        leading = compute_prefix_sums(-2 * np.log(estimate.scatter_parameters[0].diagonal()))
        return Evaluation(
            estimate, self.workspace.dimensions.astype(float), leading[self.workspace.row_lengths], leading[-1], 0.0
        )

    def update_estimate(self, subproblem: WeightedProblem, evaluation: Evaluation | None) -> Estimate:
        current_matrix = None if evaluation is None else evaluation.estimate.scatter_parameters[0]
        whitening_matrix, whitened_coef, singular_column = self._regressions.solve(subproblem, current_matrix)
        if singular_column >= 0:
            raise SingularScatterError(self._describe_singularity(singular_column - self._regressor_count))
        if self._has_ridge:
            assert evaluation is not None
            step = self._compute_ridge_step(subproblem, evaluation)
        else:
            step = -solve_lower(whitening_matrix, whitened_coef)
        return Estimate(self.workspace.coef + step, (whitening_matrix,))

    def _compute_ridge_step(self, subproblem: WeightedProblem, evaluation: Evaluation) -> np.ndarray:
        """Return the ridge regression of the residuals, with each missing value at its conditional mean."""
        workspace = self.workspace
        assert self._innovations is not None
        _, gradient = sweep_columns(workspace.thread_team, self._innovations, subproblem.weights, workspace.design)
        gradient = solve_lower(evaluation.estimate.scatter_parameters[0], gradient)
        gradient -= subproblem.weights.sum() * workspace.coef @ workspace.ridge
        return np.linalg.solve(workspace.compute_design_gram(subproblem.weights), gradient.T).T

    def _describe_singularity(self, output: int) -> str:
        if output < 0:
            return "The rows with sample_weight > 0 do not determine the coefficients. Pass alpha= or shrinkage=."
        singular_output = self.workspace.describe_outputs(np.array([output]))
        return (
            f"The scatter is singular: the features and the other outputs determine {singular_output}. "
            'Pass shrinkage="auto", or leave it out.'
        )

    def check_row_counts(self) -> None:
        """Each output needs more rows than its regression on the earlier outputs has coefficients."""
        workspace = self.workspace
        required_counts = np.arange(workspace.output_count) + 1 + self._regressor_count
        if (is_short := workspace.observation_counts < required_counts).any():
            raise SingularScatterError(
                f"The scatter is singular: too few rows observe {workspace.describe_outputs(is_short)}. Some have only "
                f"{workspace.observation_counts.min()}, and a full scatter needs {required_counts[-1]}. "
                'Pass shrinkage="auto", or leave such outputs out.'
            )

    def solve_scatter(self, evaluation: Evaluation, vectors: np.ndarray) -> np.ndarray:
        (whitening_matrix,) = evaluation.estimate.scatter_parameters
        return whitening_matrix.T @ (whitening_matrix @ vectors)

    def project_imputed_residuals(self, evaluation: Evaluation, vectors: np.ndarray) -> np.ndarray:
        (whitening_matrix,), innovations = (
            evaluation.estimate.scatter_parameters,
            np.zeros(self.workspace.residuals.shape),
        )
        self._pattern.impute_and_whiten(whitening_matrix, innovations)
        return innovations @ lapack.dtrtrs(whitening_matrix.T, vectors)[0]

    def compute_specific_variances(self, estimate: Estimate) -> np.ndarray:
        (whitening_matrix,) = estimate.scatter_parameters
        return 1 / np.einsum("ij,ij->j", whitening_matrix, whitening_matrix)

    def propose_steps(self, evaluation: Evaluation, em_estimate: Estimate, has_free_scale: bool) -> StepProposal:
        previous, current = evaluation.estimate.scatter_parameters[0], em_estimate.scatter_parameters[0]
        step_norm = np.abs(em_estimate.coef - evaluation.estimate.coef).max(initial=0)
        for rows in list_row_blocks(len(current), _STEP_BLOCK_ROWS):
            block = previous[rows, : rows.stop]
            difference = current[rows, : rows.stop] - block
            step_norm = np.sqrt(np.vecdot(difference, difference) / np.vecdot(block, block)).max(initial=step_norm)
        return StepProposal(em_estimate, em_estimate, step_norm)

    def check_boundedness(self, estimate: Estimate) -> None:
        """The likelihood is unbounded if outputs that few rows observe together can be made linearly dependent."""
        workspace, (whitening_matrix,) = self.workspace, estimate.scatter_parameters
        if (
            self.is_direct
            or np.count_nonzero(workspace.dimensions == workspace.output_count) >= workspace.matrix.shape[1]
        ):
            return
        precisions = np.einsum("ij,ij->j", whitening_matrix, whitening_matrix)
        self._iteration_count += 1
        if self._iteration_count <= _BURN_IN_ITERATIONS:
            self._burn_in_precisions = precisions
        elif (is_diverging := precisions > _MAX_PRECISION_GROWTH * self._burn_in_precisions).any():
            raise UnboundedLikelihoodError(
                f"The likelihood has no maximum: too few rows observe {workspace.describe_outputs(is_diverging)} "
                "together with the others, as when one is delisted before another lists. "
                'Pass shrinkage="auto" or structure="factor".'
            )

    def pack_estimate(self, estimate: Estimate) -> np.ndarray:
        whitening_matrix, *vectors = estimate.scatter_parameters
        return np.concatenate([estimate.coef.ravel(), lapack.dtrttp(whitening_matrix.T)[0], *vectors])

    def unpack_estimate(self, vector: np.ndarray) -> Estimate:
        coef, packed = np.split(vector, [self.workspace.coef.size])
        return Estimate(
            coef.reshape(self.workspace.coef.shape), (lapack.dtpttr(self.workspace.output_count, packed)[0].T,)
        )

    def build_scatter(self, estimate: Estimate, order: np.ndarray, scales: np.ndarray) -> Scatter:
        root = compute_lower_inverse(self.workspace.thread_team, np.ascontiguousarray(estimate.scatter_parameters[0]))
        is_ordered = (order[1:] > order[:-1]).all()
        root = root if is_ordered else root[order]
        root *= scales[:, None]
        return FullScatter(compute_gram(self.workspace.thread_team, root.T), root if is_ordered else None)


class MomentEstimator(FullEstimator):
    """For a normal fit with shrinkage and without missing values, whose residuals and `moments` are final."""

    def __init__(self, workspace: PanelWorkspace, moments: np.ndarray) -> None:
        super().__init__(workspace)
        self.is_direct, self._moments = True, moments

    def update_estimate(self, subproblem: WeightedProblem, evaluation: Evaluation | None) -> Estimate:
        assert subproblem.target is not None
        variances, loadings = subproblem.target
        matrix = loadings @ loadings.T
        matrix.flat[:: len(matrix) + 1] += variances
        matrix *= subproblem.target_weight
        matrix += self._moments
        matrix /= subproblem.total_weight
        lower, scale, aliased, _ = factorize(self.workspace.thread_team, matrix)
        if aliased.any():
            raise SingularScatterError(self._describe_singularity(int(aliased.argmax())))
        lower /= scale[:, None]
        self._matrix, self._lower = matrix, lower
        return Estimate(self.workspace.coef, (compute_lower_inverse(self.workspace.thread_team, lower),))

    def build_scatter(self, estimate: Estimate, order: np.ndarray, scales: np.ndarray) -> Scatter:
        """`estimate` must be the latest. A complete panel has the caller's order of outputs."""
        matrix = scales[:, None] * scales
        matrix *= self._matrix
        return FullScatter(matrix, self._lower * scales[:, None])


def _divide_evenly(length: int, part_count: int) -> set[int]:
    """Return the bounds of nearly equal parts of a range."""
    return {part * length // part_count for part in range(part_count + 1)}
