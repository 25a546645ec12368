from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

KINDS: tuple[str, ...]
LINKS: tuple[str, ...]
DISPERSION_FLAG: int
POWER_FLAG: int
MAX_CLASS_COUNT: int
MAX_JOINT_OUTPUT_COUNT: int

class Kernel:
    def __init__(
        self,
        kind: str,
        link: str,
        predictors: int = 1,
        outputs: int = 1,
        *,
        classes: int = 0,
        distributional: bool = False,
        dispersion: float = 1,
        power: float = 1.5,
        df: float = ...,
        empirical: bool = False,
        start: Any = None,
        callbacks: Any = None,
        base: str = "normal",
        shape_link: str = "identity",
        bounds: ArrayLike | None = None,
    ) -> None: ...
    def fix_predictors(self, indices: Iterable[int]) -> None: ...
    def enable_precision_weights(self) -> None: ...
    def raise_if_failed(self) -> None: ...

def compute_binary_probabilities(link: str, predictor: Any) -> np.ndarray: ...
def invert_probability_link(link: str, predictor: Any) -> tuple[np.ndarray, np.ndarray]: ...
