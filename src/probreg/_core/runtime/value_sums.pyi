import numpy as np
from numpy.typing import NDArray

from probreg._core.runtime.thread_team import ThreadTeam

CHECKSUM_WORK: int

def sum_values(
    team: ThreadTeam,
    values: np.ndarray,
    weights: np.ndarray | None,
    bounds: NDArray[np.intp] | None = None,
    is_separate: bool = False,
) -> NDArray[np.float64]: ...
