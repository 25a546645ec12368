import numpy as np
from numpy.typing import NDArray

from probreg._core.effects.effect_columns import EffectColumns
from probreg._core.runtime.thread_team import ThreadTeam

def analyze_pattern(
    indptr: NDArray[np.int64],
    neighbors: NDArray[np.int32],
    order: NDArray[np.int32],
    later_siblings: NDArray[np.int32],
    max_work: float,
) -> tuple[NDArray[np.int64], NDArray[np.int32]]: ...

class SparsePattern:
    positions: NDArray[np.int32]
    starts: NDArray[np.int64]
    rows: NDArray[np.int32]
    value_count: int
    def __init__(self, positions: NDArray[np.int32], starts: NDArray[np.int64], rows: NDArray[np.int32]) -> None: ...
    def compute_gram(
        self, team: ThreadTeam, columns: EffectColumns, information: NDArray[np.float64]
    ) -> NDArray[np.float64]: ...
    def transform(
        self,
        team: ThreadTeam,
        values: NDArray[np.float64],
        entries: NDArray[np.int32],
        loadings: NDArray[np.float64],
        spans: NDArray[np.int32],
    ) -> NDArray[np.float64]: ...
    def find_elements(self, first: NDArray[np.int32], second: NDArray[np.int32]) -> NDArray[np.intp]: ...
