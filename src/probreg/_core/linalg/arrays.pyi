import numpy as np

from probreg._core.runtime.thread_team import ThreadTeam

def compute_gram(
    team: ThreadTeam,
    matrix: np.ndarray,
    weight: np.ndarray | None = None,
    shift: np.ndarray | None = None,
    use_float32: bool = False,
) -> np.ndarray: ...
def apply_affine_map(
    team: ThreadTeam, matrix: np.ndarray, coef: np.ndarray, shift: np.ndarray | None = None
) -> np.ndarray: ...
