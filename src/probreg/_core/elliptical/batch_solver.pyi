import numpy as np

from probreg._core.elliptical.solver_calls import Solution, SolverOptions, WarmStart
from probreg._core.runtime.thread_team import ThreadTeam

def fit_batch(
    team: ThreadTeam,
    data: tuple[np.ndarray, np.ndarray, np.ndarray | None],
    options: SolverOptions,
    start: WarmStart | None,
    *,
    bounds: np.ndarray,
    order: np.ndarray | None,
    is_separate: bool,
    skips_missing: bool,
    is_sequential: bool,
) -> tuple[Solution, np.ndarray]: ...
