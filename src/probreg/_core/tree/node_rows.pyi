import numpy as np

from probreg._core.runtime.thread_team import ThreadTeam

def gather_node_rows(
    team: ThreadTeam, values: np.ndarray, entries: np.ndarray, first: np.ndarray, bounds: np.ndarray
) -> np.ndarray: ...
