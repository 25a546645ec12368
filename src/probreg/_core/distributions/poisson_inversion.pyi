import numpy as np
from numpy.typing import NDArray

MAX_INVERTED_MEAN: float

def invert_poisson(means: NDArray[np.float64], uniforms: NDArray[np.float64]) -> NDArray[np.int64]: ...
