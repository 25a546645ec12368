import numpy as np
from numpy.typing import NDArray

from probreg._core.effects.sparse_pattern import SparsePattern
from probreg._core.runtime.thread_team import ThreadTeam

def factor_dense(
    team: ThreadTeam, matrix: NDArray[np.float64], thresholds: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]: ...

class SparseCholesky:
    values: NDArray[np.float64]
    log_determinant: float
    def __init__(
        self, team: ThreadTeam, pattern: SparsePattern, values: NDArray[np.float64], thresholds: NDArray[np.float64]
    ) -> None: ...
    def solve(self, right: NDArray[np.float64]) -> NDArray[np.float64]: ...
    def invert(self, team: ThreadTeam) -> NDArray[np.float64]: ...
