from typing import NamedTuple

import numpy as np

from probreg._core.elliptical.chunk_pass import ChunkedRows
from probreg._core.runtime.thread_team import ThreadTeam

OK: int
NOT_CONVERGED: int
BAD_INPUT: int
SINGULAR: int
UNBOUNDED: int

class Solution:
    coef: np.ndarray
    centre: np.ndarray
    level: np.ndarray
    scatter: np.ndarray
    root: np.ndarray
    information: np.ndarray
    information_scale: np.ndarray
    aliased: np.ndarray
    status: int
    df: float
    loglik: float
    weight_sum: float
    n_iter: int

class WarmStart(NamedTuple):
    coef: np.ndarray
    centre: np.ndarray
    level: np.ndarray
    root: np.ndarray
    df: float | np.ndarray

class SolverOptions:
    def __init__(
        self,
        *,
        fit_intercept: bool,
        alpha: float,
        df: float | None,
        tol: float,
        max_iter: int,
        adjusts_df: bool,
        observation_count: float,
        concentration: float,
        has_relative_weights: bool,
    ) -> None: ...

class RollingState:
    def __init__(self, removed_row_count: int) -> None: ...

def fit_source(
    team: ThreadTeam,
    data: ChunkedRows | tuple[np.ndarray, np.ndarray, np.ndarray | None],
    options: SolverOptions,
    start: WarmStart | None = None,
    rolling_state: RollingState | None = None,
) -> Solution: ...
