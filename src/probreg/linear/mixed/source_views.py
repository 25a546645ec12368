"""Sources that answer a solver's requests with less work than the source that they wrap."""

from typing import Any

import numpy as np

from probreg._core.families.family import Kernel
from probreg._core.glm.pass_source import CallbackSource, PassSource
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._typing import FloatArray


def select_subsample(source: PassSource, kernel: Kernel, team: ThreadTeam, stride: int) -> PassSource:
    """Return the source of about one row in `stride`."""

    def run_pass(kind: str, coef: FloatArray, **options: Any) -> FloatArray:
        options["subsample_stride"] = stride
        return source.run(team, kernel, kind, coef, **options)

    return CallbackSource(run_pass, source.rows // stride, source.scaling, sample_rows=1, **source.traits)


def select_intercepts(source: PassSource, kernel: Kernel, team: ThreadTeam) -> PassSource:
    """Return the source of the model without features."""

    def run_pass(kind: str, coef: FloatArray, **options: Any) -> FloatArray:
        options["constant"] = True
        return source.run(team, kernel, kind, coef, **options)

    count = len(source.traits["widths"])
    traits: dict[str, Any] = source.traits | {
        "widths": [1] * count,
        "hessian_cost": 0,
        "dense": True,
        "prefers_float32": False,
    }
    return CallbackSource(run_pass, source.rows, np.repeat([[0.0], [1], [1]], count, axis=1), sample_rows=1, **traits)


def reuse_hessian(
    source: PassSource, kernel: Kernel, team: ThreadTeam, center: FloatArray, hessian: FloatArray, radius: float
) -> PassSource:
    """Return a source that has this `hessian` within the squared distance `radius` of `center`, in its metric."""

    def run_pass(kind: str, coef: FloatArray, **options: Any) -> FloatArray:
        is_whole = not options["constant"] and options["working_set"] is None and options["subsample_stride"] == 1
        if kind == "hessian" and is_whole and (coef - center) @ hessian @ (coef - center) < radius:
            return np.concatenate([source.run(team, kernel, "gradient", coef, **options), hessian.ravel()])
        return source.run(team, kernel, kind, coef, **options)

    return CallbackSource(run_pass, source.rows, source.scaling, sample_rows=source.sample_rows, **source.traits)
