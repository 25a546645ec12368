from collections.abc import Sequence

import numpy as np

from probreg._core.families.family import Kernel
from probreg._core.glm.pass_source import PassSource
from probreg._data.design import Design

class RowSource(PassSource):
    def __init__(
        self,
        kernel: Kernel,
        designs: Sequence[Design],
        y: np.ndarray,
        weights: np.ndarray | None = None,
        offset: np.ndarray | None = None,
        size: np.ndarray | None = None,
        intercept: bool = True,
    ) -> None: ...
