import numpy as np

from probreg._core.panel.monotone_pattern import MonotonePattern

class NestedRegressions:
    def __init__(
        self,
        pattern: MonotonePattern,
        regressor_count: int,
        group_ends: np.ndarray,
        batch_starts: np.ndarray,
        segment_bounds: np.ndarray,
    ) -> None: ...
    def solve(
        self, subproblem: object, current_whitening_matrix: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, int]: ...
