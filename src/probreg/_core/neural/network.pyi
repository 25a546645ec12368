from collections.abc import Sequence

import numpy as np

from probreg._core.runtime.thread_team import ThreadTeam

MAX_HIDDEN_LAYERS: int

def allocate_aligned_zeros(rows: int, columns: int) -> np.ndarray: ...
def count_weights(sizes: Sequence[int]) -> int: ...
def get_layer_views(sizes: Sequence[int], weights: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]: ...
def compute_head_outputs(
    team: ThreadTeam,
    sizes: Sequence[int],
    weights: np.ndarray,
    inputs: np.ndarray,
    rows: np.ndarray,
    members: np.ndarray,
) -> np.ndarray: ...
