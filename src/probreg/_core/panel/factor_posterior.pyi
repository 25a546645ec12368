import numpy as np

class InverseScatter:
    precisions: np.ndarray
    log_variances: np.ndarray
    scaled_loadings: np.ndarray
    root: np.ndarray
    covariance: np.ndarray
    posterior_mean_map: np.ndarray
    variance_ratios: np.ndarray
    log_det: float
    rounding: float
    def __init__(self, loadings: np.ndarray, variances: np.ndarray) -> None: ...

def compute_inverse_roots(information: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...
def infer_factors(
    squares: np.ndarray, projections: np.ndarray, roots: np.ndarray, starts: np.ndarray | None = None
) -> None: ...
