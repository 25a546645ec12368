"""EM with over-relaxed imputation, for a full scatter with shrinkage and few interior missing values.

An imputed value pulls its own prediction toward itself by its leverage h, so EM reduces its error only by the factor h.
Dividing its step by 1 - h is a diagonal Newton step. Up to h = 1/2, that step cannot decrease the lower bound that EM
maximizes: Neal and Hinton (1998), A view of the EM algorithm that justifies incremental, sparse, and other variants.
"""

import numpy as np

from probreg._linalg.scatter import FactorScatter
from probreg.linear.elliptical.panel.full import FullEstimator
from probreg.linear.elliptical.panel.scatter_estimator import Estimate, Evaluation, ShrinkageTarget, WeightedProblem
from probreg.linear.elliptical.panel.workspace import PanelWorkspace

_MAX_LEVERAGE = 0.5
# With more missing values, their conditional covariances limit the rate instead.
_MIN_ELEMENTS_PER_MISSING_VALUE = 16
# The imputed values are extrapolated with the parameters, at a scale at which they do not affect that extrapolation.
_PACKING_SCALE = 2.0**-40


def has_few_interior_missing(workspace: PanelWorkspace) -> bool:
    """Return True if there are some, and their rows of the design take less memory than the residuals."""
    missing_count = (workspace.row_lengths - workspace.dimensions).sum()
    return bool(0 < missing_count * max(workspace.coef_count, _MIN_ELEMENTS_PER_MISSING_VALUE) <= workspace.matrix.size)


class OverRelaxedEstimator(FullEstimator):
    """The second of an update's `scatter_parameters` holds the imputed residuals that it was fitted to."""

    def __init__(self, workspace: PanelWorkspace) -> None:
        super().__init__(workspace)
        assert workspace.observed is not None
        is_interior = np.arange(workspace.output_count) < workspace.row_lengths[:, None]
        self._rows, self._outputs = np.divmod(np.flatnonzero(is_interior > workspace.observed), workspace.output_count)
        self._design_rows = workspace.design[self._rows]
        # The regression of an output uses the rows that are longer than its index.
        self._regression_row_counts = np.searchsorted(-workspace.row_lengths, -self._outputs)
        self._previous_values: np.ndarray | None = None

    def create_initial_estimate(self, subproblem: WeightedProblem) -> Estimate:
        assert subproblem.target is not None
        parameters = self.convert_scatter(FactorScatter(subproblem.target.loadings, subproblem.target.variances))
        return Estimate(self.workspace.coef, parameters) if parameters else super().create_initial_estimate(subproblem)

    def apply_estimate(self, estimate: Estimate, target: ShrinkageTarget | None) -> Evaluation:
        whitening_matrix, *imputed = estimate.scatter_parameters
        self._previous_values = imputed[0] if imputed else None
        return super().apply_estimate(Estimate(estimate.coef, (whitening_matrix,)), target)

    def update_estimate(self, subproblem: WeightedProblem, evaluation: Evaluation | None) -> Estimate:
        assert evaluation is not None
        workspace = self.workspace
        values = workspace.residuals[self._rows, self._outputs]
        if self._previous_values is not None:
            leverages = self._estimate_leverages(subproblem, evaluation)
            values += (values - self._previous_values) * (leverages / (1 - leverages))
            workspace.residuals[self._rows, self._outputs] = values
        coef, (whitening_matrix,) = super().update_estimate(subproblem, evaluation)
        values -= np.vecdot(self._design_rows, (coef - workspace.coef)[self._outputs])
        return Estimate(coef, (whitening_matrix, values))

    def _estimate_leverages(self, subproblem: WeightedProblem, evaluation: Evaluation) -> np.ndarray:
        """Return each missing value's leverage through the coefficients, plus that through the scatter."""
        weights = subproblem.weights
        leverages = (weights * self.workspace.compute_leverages(weights))[self._rows]
        # In a regression on a fraction of the weight, the odds of a row's leverage grow in inverse proportion.
        fractions = weights.cumsum()[self._regression_row_counts - 1] / weights.sum()
        leverages /= leverages + fractions * (1 - leverages)
        leverages += (weights * evaluation.squared_distances)[self._rows] / subproblem.total_weight
        return np.fmin(leverages, _MAX_LEVERAGE)

    def pack_estimate(self, estimate: Estimate) -> np.ndarray:
        """The last element is positive if the estimate has imputed values."""
        whitening_matrix, *imputed = estimate.scatter_parameters
        values = np.append(imputed[0], 1) if imputed else np.zeros(len(self._rows) + 1)
        return super().pack_estimate(Estimate(estimate.coef, (whitening_matrix, _PACKING_SCALE * values)))

    def unpack_estimate(self, vector: np.ndarray) -> Estimate:
        parameter_count = len(vector) - len(self._rows) - 1
        coef, (whitening_matrix,) = super().unpack_estimate(vector[:parameter_count])
        imputed = [vector[parameter_count:-1] / _PACKING_SCALE] if vector[-1] > 0 else []
        return Estimate(coef, (whitening_matrix, *imputed))
