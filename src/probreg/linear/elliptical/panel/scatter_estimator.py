"""The interface between the panel iteration and a scatter structure."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from probreg._core.panel.factor_posterior import InverseScatter
from probreg._core.panel.factor_steps import MomentSteps
from probreg._linalg.scatter import Scatter
from probreg.linear.elliptical.panel.workspace import PanelWorkspace


class Estimate(NamedTuple):
    """Parameters in the workspace's output order and scales. Each estimator defines `scatter_parameters`."""

    coef: np.ndarray
    scatter_parameters: tuple[np.ndarray, ...]


class ShrinkageTarget(NamedTuple):
    """The matrix loadings @ loadings' + diag(variances)."""

    variances: np.ndarray
    loadings: np.ndarray


class WeightedProblem(NamedTuple):
    """A weighted normal maximum-likelihood problem.

    Without missing values, its scatter is (sum(weights r r') + target_weight target) / (sum(sample_weights) +
    prior_weight).
    """

    weights: np.ndarray
    sample_weights: np.ndarray
    target: ShrinkageTarget | None = None
    target_weight: float = 0.0
    prior_weight: float = 0.0

    @property
    def total_weight(self) -> float:
        return self.sample_weights.sum() + self.prior_weight


class FactorPosterior(NamedTuple):
    """The posterior of each row's latent factors."""

    means: np.ndarray  # rows x factors
    covariances: np.ndarray | None  # rows x factors x factors, if values are missing
    scatter: InverseScatter


class Evaluation(NamedTuple):
    """The rows' squared distances and log-determinants over their observed outputs, at one estimate."""

    estimate: Estimate
    squared_distances: np.ndarray
    log_dets: np.ndarray | float
    log_det: float  # of the whole scatter
    target_distance: float  # trace(inverse(scatter) target)
    posterior: FactorPosterior | None = None
    rounding: float = 0.0  # the rounding error of the squared distances, if it is not negligible


class StepProposal(NamedTuple):
    accelerated: Estimate  # tried first
    fallback: Estimate  # the EM step, which cannot decrease the objective
    step_norm: float  # the distance of the evaluated estimate from stationarity


class ScatterEstimator(ABC):
    """Estimates the coefficients and a scatter of one structure from the residuals in `workspace`.

    An estimator `is_direct` if one update solves a weighted normal problem. Otherwise each update is an EM step, and it
    must also implement `propose_steps`, `pack_estimate` and `unpack_estimate`. `factor_count` is 0 for a diagonal
    scatter, and None for a full one.

    All estimators of a fit share the workspace. Methods that modify its residuals say so.
    """

    is_direct: bool
    factor_count: int | None

    def __init__(self, workspace: PanelWorkspace) -> None:
        self.workspace = workspace

    @property
    def is_full(self) -> bool:
        """Whether the scatter is unstructured."""
        return self.factor_count is None

    @abstractmethod
    def create_initial_estimate(self, subproblem: WeightedProblem) -> Estimate:
        """Return a start for EM. The workspace's residuals must have about unit variance."""

    @abstractmethod
    def apply_estimate(self, estimate: Estimate, target: ShrinkageTarget | None) -> Evaluation:
        """Update the workspace's residuals to `estimate`, and return the rows' distances."""

    @abstractmethod
    def update_estimate(self, subproblem: WeightedProblem, evaluation: Evaluation | None) -> Estimate:
        """Return the next estimate. It may update the workspace's residuals to other coefficients.

        Unless the estimator is direct, `evaluation` must be the latest result of `apply_estimate` on the workspace.
        """

    @abstractmethod
    def build_scatter(self, estimate: Estimate, order: np.ndarray, scales: np.ndarray) -> Scatter:
        """Return the scatter of the outputs taken in `order` and then multiplied by `scales`."""

    @abstractmethod
    def solve_scatter(self, evaluation: Evaluation, vectors: np.ndarray) -> np.ndarray:
        """Return inverse(scatter) @ vectors."""

    def project_imputed_residuals(self, evaluation: Evaluation, vectors: np.ndarray) -> np.ndarray:
        """Return residuals @ vectors, with each missing value at its conditional mean."""
        return self.workspace.project_residuals(vectors)

    def compute_specific_variances(self, estimate: Estimate) -> np.ndarray:
        """Return the part of each output's variance that the other outputs or the factors do not explain."""
        return estimate.scatter_parameters[-1]

    def check_row_counts(self) -> None:  # noqa: B027
        """Raise SingularScatterError if the rows are too few for a fit without shrinkage."""

    def solve_normal(self, subproblem: WeightedProblem) -> Evaluation | None:
        """Return the unpenalized normal fit if it needs no pass to evaluate it, and otherwise None."""
        return None

    def create_moment_steps(
        self, subproblem: WeightedProblem, start: Estimate | None
    ) -> tuple[MomentSteps, Estimate] | None:
        """Return compiled EM steps for fixed row weights and their first estimate, or None if there are none.

        The estimate's coefficients are final, and the workspace's residuals are updated to them.
        """
        return None

    def convert_scatter(self, scatter: Scatter) -> tuple[np.ndarray, ...] | None:
        """Return an earlier fit's scatter as `scatter_parameters`, or None if its structure is incompatible."""
        return None

    def propose_steps(self, evaluation: Evaluation, em_estimate: Estimate, has_free_scale: bool) -> StepProposal:
        """Return the steps to try, given the EM estimate. With `has_free_scale`, the likelihood fits the scale."""
        raise NotImplementedError

    def check_boundedness(self, estimate: Estimate) -> None:  # noqa: B027
        """Raise if the successive estimates of an unpenalized fit diverge."""

    def pack_estimate(self, estimate: Estimate) -> np.ndarray:
        """Return the parameters in coordinates in which they can be extrapolated."""
        raise NotImplementedError

    def unpack_estimate(self, vector: np.ndarray) -> Estimate:
        raise NotImplementedError
