import numpy as np
from numpy.typing import NDArray

from probreg._core.runtime.thread_team import ThreadTeam

def sum_absolute_moments(
    thread_team: ThreadTeam,
    values: NDArray[np.float64],
    scales: NDArray[np.float64],
    weights: NDArray[np.float64],
    unit_weights: NDArray[np.float64],
) -> NDArray[np.float64]: ...
