import numpy as np
from numpy.typing import NDArray

def summarize_weights(weights: NDArray[np.float64]) -> tuple[float, float, int, bool]: ...
