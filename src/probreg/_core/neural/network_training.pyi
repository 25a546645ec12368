from collections.abc import Sequence

import numpy as np

from probreg._core.families.family import Kernel
from probreg._core.runtime.thread_team import ThreadTeam

class Trainer:
    average: np.ndarray
    def __init__(
        self,
        kernel: Kernel,
        sizes: Sequence[int],
        weights: np.ndarray,
        *,
        inputs: np.ndarray,
        y: np.ndarray,
        weight: np.ndarray | None = None,
        size: np.ndarray | None = None,
        offset: np.ndarray | None = None,
        head_parameters: np.ndarray,
        member_rows: Sequence[np.ndarray],
        seeds: Sequence[int],
        batch_size: int,
        weight_decay: float,
        averaging_fraction: float,
    ) -> None: ...
    def train(self, team: ThreadTeam, learning_rates: np.ndarray) -> None: ...
