from typing import Any, NamedTuple

import numpy as np

from probreg._core.families.family import Kernel
from probreg._core.glm.pass_source import PassSource
from probreg._core.glm.row_source import RowSource
from probreg._core.runtime.thread_team import ThreadTeam

FLOAT_STATISTICS: tuple[str, ...]
CONVERGED: int
NOT_CONVERGED: int
BAD_INPUT: int
ALIASED: int
SEPARATED: int
ON_BOUNDARY: int
DROPPED: int

class SolverStatistics(NamedTuple):
    status: int
    n_iter: int
    loglik: float
    deviance: float
    null_deviance: float
    pearson: float
    weight_sum: float
    dispersion: float
    power: float
    mean_information: float
    parameter_count: float
    null_intercept: float
    outcome_sum: float
    has_fractional_response: bool

class Solutions:
    coef: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    statistics: np.ndarray
    lower: np.ndarray | None
    flags: np.ndarray
    def get_statistics(self, index: int = 0) -> SolverStatistics: ...

def solve_predictors(team: ThreadTeam, source: PassSource, kernel: Kernel, **options: Any) -> Solutions: ...
def solve_predictor_batch(
    team: ThreadTeam, source: RowSource, kernel: Kernel, bounds: np.ndarray, **options: Any
) -> Solutions: ...
