"""A solver's request for the sums of one pass, and the merging of the chunks' sums."""

import functools
from typing import Any, NamedTuple

import numpy as np

from probreg._core.families.family import Kernel
from probreg._core.glm.pass_source import PassSource, merge_sums
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._runtime.threads import create_thread_team

# Processor cycles to fetch an element, and to schedule a task. They make a Hessian cost less than extra passes.
_FETCH_CYCLES, _TASK_CYCLES = 20, 1e7


class PassRequest(NamedTuple):
    """The arguments of one pass over all rows."""

    kind: str
    coef: np.ndarray
    options: dict[str, Any]

    @property
    def key(self) -> tuple[Any, ...]:
        """All that the sums depend on."""
        names = ("shape", "estimate") if self.kind == "summary" else self.options
        return self.kind, self.coef.tobytes(), *(np.asarray(self.options[name], float).tobytes() for name in names)

    def run(self, source: PassSource, team: ThreadTeam, kernel: Kernel) -> np.ndarray:
        return source.run(team, kernel, self.kind, self.coef, **self.options)


def merge_pass_sums(kind: str, size: int, parts: list[np.ndarray]) -> np.ndarray:
    """Return the sums of several chunks together, for a source of `size` parameters."""
    with np.errstate(invalid="ignore", over="ignore"), create_thread_team(1, size**3 if kind == "root" else 0):
        return functools.reduce(functools.partial(merge_sums, kind, size), parts)


def add_transfer_cost(traits: dict[str, Any], column_count: int, chunk_count: int, row_count: int) -> dict[str, Any]:
    """Return a source's traits with the cost, for each row, of reading the chunks."""
    cost = _FETCH_CYCLES * column_count + _TASK_CYCLES * chunk_count / row_count
    return traits | {"gradient_cost": traits["gradient_cost"] + cost}
