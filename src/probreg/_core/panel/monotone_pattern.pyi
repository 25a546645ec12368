import numpy as np

from probreg._core.runtime.thread_team import ThreadTeam

class MonotonePattern:
    covariance_size: float
    def __init__(
        self,
        thread_team: ThreadTeam,
        values: np.ndarray,
        coef_count: int,
        lengths: np.ndarray,
        dimensions: np.ndarray,
        observed: np.ndarray | None,
    ) -> None: ...
    @property
    def pattern_count(self) -> int: ...
    def impute_and_whiten(
        self, whitening_matrix: np.ndarray, innovations: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, float]: ...
