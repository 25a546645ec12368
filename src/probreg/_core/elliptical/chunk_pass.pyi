from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from probreg._core.runtime.thread_team import ThreadTeam

class PassRequest(NamedTuple):
    intercept: int
    outputs: int
    weight_scale: float
    shift: np.ndarray
    scale: np.ndarray
    negative_coef: np.ndarray | None
    feature_map: np.ndarray | None
    whitener: np.ndarray | None
    weighting: int
    df: float
    sums_moments: bool

def compute_chunk_sums(
    team: ThreadTeam, request: PassRequest, features: np.ndarray, outputs: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray: ...

class ChunkedRows:
    def __init__(
        self,
        run: Callable[[PassRequest], np.ndarray],
        row_count: int,
        features: np.ndarray,
        outputs: np.ndarray,
        weights: np.ndarray | None = None,
    ) -> None: ...
