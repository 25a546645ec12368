from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from probreg._core.families.family import Kernel
from probreg._core.runtime.thread_team import ThreadTeam

KINDS: tuple[str, ...]

class PassSource:
    rows: int
    sample_rows: int
    total_count: int
    size: int
    scaling: np.ndarray
    traits: dict[str, Any]
    def run(
        self,
        team: ThreadTeam,
        kernel: Kernel,
        kind: str,
        coef: np.ndarray,
        *,
        expected: bool = False,
        subsample_stride: int = 1,
        working_set: np.ndarray | None = None,
        estimate: int = 0,
        smoothing: float = 0.0,
        smoothing_target: float = 0.0,
        constant: bool = False,
        use_float32: bool = False,
        shape: tuple[float, float] | None = None,
    ) -> np.ndarray: ...

class CallbackSource(PassSource):
    def __init__(
        self,
        function: Callable[..., np.ndarray],
        rows: int,
        scaling: np.ndarray,
        *,
        widths: Sequence[int],
        intercept: bool,
        has_offset: bool,
        gradient_cost: float,
        hessian_cost: float,
        dense: bool,
        prefers_float32: bool,
        sample_rows: int = 0,
    ) -> None: ...

def merge_sums(kind: str, size: int, first: np.ndarray, second: np.ndarray) -> np.ndarray: ...
