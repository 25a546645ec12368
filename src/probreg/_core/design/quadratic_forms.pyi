import numpy as np
from numpy.typing import NDArray

from probreg._core.design.columns import Layout
from probreg._core.runtime.thread_team import ThreadTeam

def compute_bilinear_forms(
    team: ThreadTeam,
    left: Layout,
    right: Layout,
    matrix: NDArray[np.float64],
    left_shift: NDArray[np.float64],
    right_shift: NDArray[np.float64],
) -> NDArray[np.float64]: ...
def compute_squared_norms(
    team: ThreadTeam, layout: Layout, lower: NDArray[np.float64], shift: NDArray[np.float64]
) -> NDArray[np.float64]: ...
