import numpy as np
from numpy.typing import NDArray

from probreg._core.effects.effect_columns import EffectColumns
from probreg._core.effects.sparse_pattern import SparsePattern
from probreg._core.runtime.thread_team import ThreadTeam

def compute_row_covariances(
    team: ThreadTeam,
    pattern: SparsePattern,
    factor: NDArray[np.float64],
    inverse: NDArray[np.float64],
    columns: EffectColumns,
) -> NDArray[np.float64]: ...
