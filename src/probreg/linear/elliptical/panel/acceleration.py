"""Safeguarded Anderson acceleration of a fixed-point iteration (Walker and Ni 2011, SIAM J. Numer. Anal. 49)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from probreg._core.optimize.anderson import AndersonHistory
from probreg._core.runtime.thread_team import ThreadTeam

_MAX_DEPTH, _DAMPING = 12, 1e-10
_MAX_HISTORY_ELEMENTS = 1 << 24
# Extrapolation starts below this step norm, where the iteration is nearly linear.
_MAX_ACCELERATED_STEP = 0.3


class FixedPointStep[Result](NamedTuple):
    """The result of one evaluation of the fixed-point map."""

    step_norm: float
    accelerated_point: np.ndarray  # the point to try next
    fallback_point: np.ndarray  # a point at which the objective is no worse
    result: Result


# Takes a point and whether it is a trial. Returns None for a trial that is worse than the last accepted step.
type StepFunction[Result] = Callable[[np.ndarray, bool], FixedPointStep[Result] | None]


def find_fixed_point[Result](
    advance: StepFunction[Result],
    point: np.ndarray,
    tol: float,
    max_iter: int,
    min_iter: int,
    thread_team: ThreadTeam | None = None,
) -> tuple[FixedPointStep[Result], int]:
    """Return the last accepted step and the evaluation count, which reaches `min_iter` if `max_iter` allows."""
    accelerator = AndersonHistory(
        len(point), min(max(_MAX_HISTORY_ELEMENTS // len(point), 3), _MAX_DEPTH, len(point)), _DAMPING, thread_team
    )
    step, n_iter = advance(point, False), 1
    assert step is not None
    last_fallback_point = None
    while (step.step_norm > tol or n_iter < min_iter) and n_iter < max_iter:
        trials = [
            accelerator.extrapolate(point, step.accelerated_point)
            if step.step_norm < _MAX_ACCELERATED_STEP
            else step.accelerated_point
        ]
        if last_fallback_point is not None:
            # Anderson acceleration converges to saddle points, and fails while the iteration leaves one. Linear
            # extrapolation doubles the speed there.
            trials += [
                step.fallback_point + step_length * (step.fallback_point - last_fallback_point)
                for step_length in (2.0, 0.5)
            ]
        for attempt, point in enumerate([*trials, step.fallback_point][: max_iter - n_iter]):
            next_step, n_iter = advance(point, attempt < len(trials)), n_iter + 1
            if next_step is not None:
                if attempt:
                    accelerator.clear()
                    last_fallback_point = step.fallback_point
                step = next_step
                break
    return step, n_iter
