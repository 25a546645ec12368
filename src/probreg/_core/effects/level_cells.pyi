from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from probreg._core.effects.effect_columns import EffectColumns
from probreg._core.runtime.thread_team import ThreadTeam

def sort_cells(
    team: ThreadTeam, columns: EffectColumns, level_counts: Sequence[int]
) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.int32], NDArray[np.int32]]: ...
