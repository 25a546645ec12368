import numpy as np

from probreg._core.runtime.thread_team import ThreadTeam

def mask_stale_values(values: np.ndarray, run_lengths: np.ndarray) -> None: ...
def filter_magnitudes(
    team: ThreadTeam | None,
    state: np.ndarray,
    values: np.ndarray,
    rates: np.ndarray,
    level_count: int,
    reference: int,
    has_soft_clip: bool,
) -> np.ndarray: ...
def filter_averages(
    team: ThreadTeam | None, state: np.ndarray, values: np.ndarray, rates: np.ndarray
) -> np.ndarray: ...
def sum_lagged_rows(
    history: np.ndarray, positions: np.ndarray, lags: np.ndarray, group_ends: np.ndarray
) -> np.ndarray: ...
def filter_correlations(
    moments: np.ndarray, innovations: np.ndarray, gains: np.ndarray, decays: np.ndarray, vectors: np.ndarray
) -> np.ndarray: ...
