import numpy as np

from probreg._core.families.family import Kernel
from probreg._core.runtime.thread_team import ThreadTeam

class FamilyRows:
    def __init__(
        self,
        team: ThreadTeam | None,
        kernel: Kernel,
        y: np.ndarray,
        weights: np.ndarray | None = None,
        size: np.ndarray | None = None,
    ) -> None: ...
    def loss(self, predictors: np.ndarray) -> float: ...
    def derivatives(
        self, predictors: np.ndarray, expected: bool = False, diagonal: bool = False
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
    def find_invalid_response(self) -> int: ...
    def start(self) -> np.ndarray: ...
    def fit_shape(
        self, predictors: np.ndarray, estimate: int = 0, warm: bool = False
    ) -> tuple[float, float, float, float, float]: ...
