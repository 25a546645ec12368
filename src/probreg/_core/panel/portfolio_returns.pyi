import numpy as np

def compute_portfolio_weights(solved: np.ndarray, vectors: np.ndarray) -> np.ndarray: ...
def leave_out_rows(
    projections: np.ndarray,
    row_weights: np.ndarray,
    leverages: np.ndarray,
    squared_distances: np.ndarray,
    weight_ratios: np.ndarray | None,
    portfolio: object,
) -> np.ndarray: ...
