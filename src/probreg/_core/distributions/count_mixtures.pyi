import numpy as np
from numpy.typing import NDArray

def sum_count_crps(parameters: NDArray[np.float64], outcomes: NDArray[np.float64]) -> NDArray[np.float64]: ...
