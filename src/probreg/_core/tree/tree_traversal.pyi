import numpy as np

from probreg._core.runtime.thread_team import ThreadTeam

def find_leaves(
    team: ThreadTeam,
    X: np.ndarray,
    feature: np.ndarray,
    left: np.ndarray,
    threshold: np.ndarray,
    missing_left: np.ndarray,
    level_start: np.ndarray,
    level_left: np.ndarray,
) -> np.ndarray: ...
