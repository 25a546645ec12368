import numpy as np

def eliminate_columns(
    matrix: np.ndarray, signs: np.ndarray, max_growth: float
) -> tuple[np.ndarray, np.ndarray, int]: ...
def add_outer_products(
    matrix: np.ndarray, matrix_factor: float, vectors: np.ndarray, signs: np.ndarray, factor: float
) -> np.ndarray: ...
def update_regression(
    level: np.ndarray, coef: np.ndarray, centre: np.ndarray, innovations: np.ndarray, gains: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...
