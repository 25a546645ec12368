from probreg._core.families.family import Kernel
from probreg._core.glm.pass_source import PassSource
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._typing import FloatArray

class ShapeSearch:
    kernel: Kernel
    estimate: int
    shape: tuple[float, float]
    loss_scale: float
    has_scale_dispersion: bool
    has_precision_weights: bool
    is_quadratic: bool
    def __init__(self, kernel: Kernel, estimate: int) -> None: ...
    def fit(self, team: ThreadTeam, source: PassSource, coef: FloatArray) -> float: ...
