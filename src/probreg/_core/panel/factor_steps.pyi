import numpy as np

from probreg._core.panel.factor_posterior import InverseScatter
from probreg._core.panel.residuals import MomentOperator

MIN_SPECIFIC_VARIANCE: float

class MomentSteps:
    def __init__(
        self,
        moments: MomentOperator,
        variances: np.ndarray,
        inverse: InverseScatter,
        target: tuple[np.ndarray, np.ndarray] | None,
        target_weight: float,
    ) -> None: ...
    def advance(self, point: np.ndarray) -> tuple[float, float, float, np.ndarray, np.ndarray]: ...

def absorb_expansion(
    system: np.ndarray, solution: np.ndarray, coef: np.ndarray, total: float
) -> tuple[np.ndarray, np.ndarray]: ...
def compute_max_difference(before: np.ndarray, after: np.ndarray) -> float: ...
def accelerate_em_step(
    before: tuple[np.ndarray, ...],
    after: tuple[np.ndarray, ...],
    coef_step: float,
    inverse: InverseScatter,
    has_free_scale: bool,
) -> tuple[np.ndarray, float]: ...
