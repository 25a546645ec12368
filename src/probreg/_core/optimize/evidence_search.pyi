import numpy as np

def compute_costs(
    grid: np.ndarray,
    values: np.ndarray,
    squares: np.ndarray,
    residual: np.ndarray,
    df: float,
    prior_variance: np.ndarray | None,
    noise_variance: np.ndarray | None,
) -> np.ndarray: ...
def refine_maxima(
    grid: np.ndarray,
    cost: np.ndarray,
    values: np.ndarray,
    squares: np.ndarray,
    residual: np.ndarray,
    df: float,
    prior_variance: np.ndarray | None,
    noise_variance: np.ndarray | None,
) -> tuple[np.ndarray, int]: ...
