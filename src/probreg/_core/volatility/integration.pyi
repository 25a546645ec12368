import numpy as np

JUMP_SCALE: float

def find_modes(
    points: np.ndarray, basis: np.ndarray, df: np.ndarray, mixing_scale: float
) -> tuple[np.ndarray, np.ndarray]: ...
def compute_node_log_densities(
    modes: np.ndarray,
    log_scales: np.ndarray,
    offsets: np.ndarray,
    scale_offsets: np.ndarray,
    components: np.ndarray,
    df: np.ndarray,
    mixing_scale: float,
    jump_probability: float,
    direction_count: int,
) -> np.ndarray: ...
def run_gibbs_sweep(
    free: np.ndarray,
    free_precisions: np.ndarray,
    curvatures: np.ndarray,
    pivot_scores: np.ndarray,
    pivot_precisions: np.ndarray,
    slopes: np.ndarray,
    normals: np.ndarray,
) -> None: ...
