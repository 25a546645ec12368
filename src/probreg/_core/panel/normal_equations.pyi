import numpy as np

from probreg._core.panel.factor_posterior import InverseScatter
from probreg._core.runtime.thread_team import ThreadTeam

class NormalEquations:
    squares: np.ndarray
    right: np.ndarray
    solution: np.ndarray
    system: np.ndarray
    prior: np.ndarray
    def __init__(self, squares: np.ndarray, products: np.ndarray, coef_count: int) -> None: ...
    def add_target(
        self,
        variances: np.ndarray,
        loadings: np.ndarray,
        target_weight: float,
        prior_weight: float,
        inverse: InverseScatter | None,
    ) -> None: ...
    def solve(self, complete_count: int) -> None: ...
    def solve_incomplete(self, thread_team: ThreadTeam, systems: np.ndarray, first_output: int) -> None: ...
    def compute_residual_squares(self) -> np.ndarray: ...

def accumulate_systems(
    total: np.ndarray,
    regressors: np.ndarray,
    weighted: np.ndarray,
    counts: np.ndarray,
    covariances: np.ndarray | None,
    ends: np.ndarray,
) -> np.ndarray: ...
