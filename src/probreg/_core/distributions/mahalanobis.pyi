import numpy as np

from probreg._core.runtime.thread_team import ThreadTeam

def compute_squared_distances(
    team: ThreadTeam,
    y: np.ndarray,
    loc: np.ndarray | None = None,
    whitener: np.ndarray | None = None,
    scale: np.ndarray | None = None,
    posterior_mean_map: np.ndarray | None = None,
    negative_loadings: np.ndarray | None = None,
) -> np.ndarray: ...
def apply_scatter_root(
    team: ThreadTeam,
    noise: np.ndarray,
    loc: np.ndarray,
    radius: np.ndarray | None = None,
    lower: np.ndarray | None = None,
    scales: np.ndarray | None = None,
    factor_draws: np.ndarray | None = None,
    loadings: np.ndarray | None = None,
) -> None: ...
def convert_to_log_densities(
    squared: np.ndarray, scale: np.ndarray, df: float, output_count: float, constant: float
) -> bool: ...
