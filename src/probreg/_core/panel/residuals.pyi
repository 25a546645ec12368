import numpy as np

from probreg._core.runtime.thread_team import ThreadTeam

class MomentOperator:
    @property
    def matrix(self) -> memoryview | None: ...
    def __init__(
        self,
        thread_team: ThreadTeam,
        residuals: np.ndarray,
        weights: np.ndarray,
        vector_count: int,
        matrix: np.ndarray | None = None,
        product_count: int = ...,
    ) -> None: ...

def gather_submatrix(
    thread_team: ThreadTeam,
    matrix: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    zero_missing: bool,
    out: np.ndarray,
) -> None: ...
def sweep_rows(
    thread_team: ThreadTeam,
    residuals: np.ndarray,
    design: np.ndarray | None = None,
    step: np.ndarray | None = None,
    observed: np.ndarray | None = None,
    weights: np.ndarray | None = None,
    vectors: np.ndarray | None = None,
    scales: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]: ...
def sweep_columns(
    thread_team: ThreadTeam,
    residuals: np.ndarray,
    weights: np.ndarray,
    design: np.ndarray,
    vectors: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]: ...
def compute_leverages(
    thread_team: ThreadTeam, design: np.ndarray, weights: np.ndarray, ridge: np.ndarray | None = None
) -> np.ndarray: ...
