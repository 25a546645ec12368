"""The driver of every fit on Dask inputs: a pass reads each chunk as a model's problem, and merges the chunks' sums."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from probreg._core.runtime.thread_team import ThreadTeam
from probreg._data.dask.chunks import Chunk, Chunks
from probreg._runtime.threads import create_thread_team


@dataclass(frozen=True, kw_only=True)
class ChunkPasses[Problem]:
    """The chunks of a fit. The functions, here and in each pass, are sent to the workers, so they must be picklable."""

    chunks: Chunks
    read_problem: Callable[[Chunk], Problem]
    estimate_work: Callable[[Problem], float]

    def run_pass[Sums](
        self, compute_sums: Callable[[Problem, ThreadTeam], Sums], merge_sums: Callable[[list[Sums]], Sums]
    ) -> Sums:
        """Return the merged sums of the chunks that have a row with positive weight."""
        task = functools.partial(_compute_chunk_sums, self.read_problem, self.estimate_work, compute_sums)
        return self.chunks.reduce(task, functools.partial(_merge_chunk_sums, merge_sums))

    def drop_features(self) -> Self:
        """Return the passes of a model without features, which do not compute X."""
        return replace(self, chunks=self.chunks.drop_features())

    def raise_invalid_row(self, diagnose: Callable[[Problem], None]) -> None:
        """Raise the first error of `diagnose` that names a row, if there is one."""
        self.chunks.raise_invalid_row(functools.partial(_diagnose_chunk, self.read_problem, diagnose))


def _compute_chunk_sums[Problem, Sums](
    read_problem: Callable[[Chunk], Problem],
    estimate_work: Callable[[Problem], float],
    compute_sums: Callable[[Problem, ThreadTeam], Sums],
    chunk: Chunk,
) -> Sums:
    problem = read_problem(chunk)
    with create_thread_team(None, estimate_work(problem)) as team:
        return compute_sums(problem, team)


def _merge_chunk_sums[Sums](merge_sums: Callable[[list[Sums]], Sums], parts: list[Sums]) -> Sums:
    # Invalid input makes the sums non-finite, which is how a solver detects it.
    with np.errstate(invalid="ignore", over="ignore"):
        return merge_sums(parts)


def _diagnose_chunk[Problem](
    read_problem: Callable[[Chunk], Problem], diagnose: Callable[[Problem], None], chunk: Chunk
) -> None:
    diagnose(read_problem(chunk))
