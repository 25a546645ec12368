"""The estimator of a diagonal scatter, whose parameters are the variances."""

import numpy as np

from probreg._linalg.scatter import DiagonalScatter, Scatter
from probreg.errors import SingularScatterError
from probreg.linear.elliptical.panel.regression import regress_outputs
from probreg.linear.elliptical.panel.scatter_estimator import (
    Estimate,
    Evaluation,
    ScatterEstimator,
    ShrinkageTarget,
    WeightedProblem,
)

# If the regression explains more than this fraction, the residuals are updated first, to avoid cancellation.
_MAX_EXPLAINED_FRACTION = 0.999


class DiagonalEstimator(ScatterEstimator):
    is_direct = True
    factor_count = 0

    def create_initial_estimate(self, subproblem: WeightedProblem) -> Estimate:
        return self.update_estimate(subproblem, None)

    def apply_estimate(self, estimate: Estimate, target: ShrinkageTarget | None) -> Evaluation:
        (variances,), workspace = estimate.scatter_parameters, self.workspace
        if not (is_positive := variances > 1e-300).all():
            raise SingularScatterError(
                f"The variance of {workspace.describe_outputs(~is_positive)} is 0. Leave such outputs out."
            )
        squared_distances, _ = workspace.update_residuals(estimate.coef, 1 / variances)
        log_variances = np.log(variances)
        distance = 0.0 if target is None else float((target.variances / variances).sum())
        log_dets = workspace.compute_log_dets(log_variances)
        return Evaluation(estimate, squared_distances, log_dets, log_variances.sum(), distance)

    def update_estimate(self, subproblem: WeightedProblem, evaluation: Evaluation | None) -> Estimate:
        workspace = self.workspace
        fit = regress_outputs(workspace, subproblem, workspace.coef)
        for _ in range(2):
            if (np.abs(fit.squares - fit.residual_squares) > _MAX_EXPLAINED_FRACTION * fit.squares).any():
                workspace.update_residuals(workspace.coef + fit.solution)
                fit = regress_outputs(workspace, subproblem, workspace.coef)
        return Estimate(workspace.coef + fit.solution, (fit.variances,))

    def solve_scatter(self, evaluation: Evaluation, vectors: np.ndarray) -> np.ndarray:
        return vectors / evaluation.estimate.scatter_parameters[0][:, None]

    def build_scatter(self, estimate: Estimate, order: np.ndarray, scales: np.ndarray) -> Scatter:
        return DiagonalScatter(estimate.scatter_parameters[0][order] * scales**2)
