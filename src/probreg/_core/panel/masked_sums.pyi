import numpy as np

from probreg._core.runtime.thread_team import ThreadTeam

def sum_selected_rows(thread_team: ThreadTeam, mask: np.ndarray, values: np.ndarray) -> np.ndarray: ...
def pack_row_products(
    thread_team: ThreadTeam,
    regressors: np.ndarray,
    weights: np.ndarray,
    sample_weights: np.ndarray,
    covariances: np.ndarray | None,
) -> np.ndarray: ...
def count_trailing_missing(observed: np.ndarray, order: np.ndarray) -> np.ndarray: ...
