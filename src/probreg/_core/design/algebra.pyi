import numpy as np

from probreg._core.design.columns import Layout
from probreg._core.runtime.thread_team import ThreadTeam

def compute_product(
    team: ThreadTeam,
    layout: Layout,
    coef: np.ndarray,
    intercept: np.ndarray | None = None,
    shift: np.ndarray | None = None,
) -> tuple[np.ndarray, bool]: ...
def compute_transposed_product(team: ThreadTeam, layout: Layout, values: np.ndarray) -> np.ndarray: ...
def compute_gram(team: ThreadTeam, layout: Layout, weights: np.ndarray, shift: np.ndarray) -> np.ndarray: ...
