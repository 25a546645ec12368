from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from probreg._core.effects.effect_columns import EffectColumns
from probreg._core.runtime.thread_team import ThreadTeam

class Demeaning:
    max_iteration_count: int
    has_converged: bool
    def __init__(self, team: ThreadTeam, columns: EffectColumns, level_counts: Sequence[int]) -> None: ...
    def build_cell_indices(self) -> NDArray[np.int32]: ...
    def sort_weights(
        self, team: ThreadTeam, weights: NDArray[np.float64]
    ) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]: ...
    def solve(
        self,
        team: ThreadTeam,
        sorted_weights: NDArray[np.float64],
        reciprocals: NDArray[np.float64],
        sums: NDArray[np.float64],
        start: NDArray[np.float64] | None,
        tolerances: NDArray[np.float64],
        relative_tolerance: float,
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]: ...
