import numpy as np

from probreg._core.panel.residuals import MomentOperator

POWER_STEPS: int

def iterate_subspace(
    moments: MomentOperator, variances: np.ndarray, start: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]: ...
