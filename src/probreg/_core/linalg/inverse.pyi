import numpy as np

from probreg._core.runtime.thread_team import ThreadTeam

def compute_lower_inverse(team: ThreadTeam, lower: np.ndarray) -> np.ndarray: ...
