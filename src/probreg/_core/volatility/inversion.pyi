import numpy as np

LOG_DENSITY: int
LOG_TAIL: int
EXCESS: int
QUANTILE: int
NODE_STEP: float
RAY_ANGLE: float
PHASE_COUNT: int
NODE_RADII: np.ndarray
TABLE_LOG_RADII: np.ndarray

def multiply_transforms(
    table: np.ndarray, positions: np.ndarray, exposures: np.ndarray, is_signed: bool
) -> np.ndarray: ...
def invert_transforms(
    function: int, transforms: np.ndarray, indices: np.ndarray, x: np.ndarray, is_reflected: bool
) -> np.ndarray: ...
