import numpy as np
from numpy.typing import NDArray

from probreg._core.runtime.thread_team import ThreadTeam

def renumber_integers(
    team: ThreadTeam, labels: NDArray[np.integer], weights: NDArray[np.float64] | None, max_range: int
) -> tuple[NDArray[np.int64], NDArray[np.int32]] | None: ...
