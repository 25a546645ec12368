from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probreg._core.runtime.thread_team import ThreadTeam

def write_indices(
    team: ThreadTeam,
    codes: NDArray[np.int32],
    level_count: int,
    start: int,
    is_active: NDArray[np.bool_] | None,
    out: NDArray[np.int32],
) -> None: ...

class EffectColumns:
    indices: NDArray[np.int32]
    values: NDArray[np.float64] | None
    predictors: NDArray[np.int32]
    predictor_count: int
    def __init__(
        self,
        indices: NDArray[np.int32],
        values: NDArray[np.float64] | None,
        predictors: NDArray[np.int32],
        effect_count: int,
        predictor_count: int,
    ) -> None: ...
    def add_product(self, team: ThreadTeam, effects: NDArray[np.float64], out: NDArray[np.float64]) -> None: ...
    def add_sums(
        self,
        team: ThreadTeam,
        weights: NDArray[np.float64],
        weight_rows: Sequence[int],
        sums: NDArray[np.float64],
        *,
        matrices: Sequence[NDArray[Any]] = (),
        shift: NDArray[np.float64] | None = None,
        levels: NDArray[np.int32] | None = None,
        projection: tuple[EffectColumns, NDArray[np.float64], int] | None = None,
    ) -> None: ...
