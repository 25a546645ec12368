from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from probreg._core.families.family_arrays import FamilyRows

def fit_constants(
    rows: FamilyRows, bounds: Any, start: np.ndarray, precisions: ArrayLike = 0.0
) -> tuple[np.ndarray, np.ndarray]: ...
