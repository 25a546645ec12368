import numpy as np

from probreg._core.runtime.thread_team import ThreadTeam

MISSING_RANK: int

class NodeSplits:
    feature: np.ndarray
    gain: np.ndarray
    adjacent_rows: np.ndarray
    missing_side: np.ndarray
    child_parent: np.ndarray
    child_first: np.ndarray
    child_end: np.ndarray

def split_nodes(
    team: ThreadTeam,
    entries: np.ndarray,
    categorical: np.ndarray,
    first: np.ndarray,
    end: np.ndarray,
    weighted_scores: np.ndarray,
    totals: np.ndarray,
    min_weight: float,
) -> NodeSplits: ...
