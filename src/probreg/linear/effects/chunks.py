"""Run the passes of a model with eliminated effects on the chunks of a Dask input."""

import functools
import operator
from collections.abc import Callable

from probreg._core.runtime.thread_team import ThreadTeam
from probreg._data.dask.chunks import Chunk
from probreg._data.dask.passes import ChunkPasses
from probreg.linear.effects.rows import EffectRows


class ChunkRows:
    """The `RowPasses` of chunks. `read_rows` converts a chunk's problem, and must be picklable."""

    def __init__[Problem](self, passes: ChunkPasses[Problem], read_rows: Callable[[Problem], EffectRows]) -> None:
        read_chunk = functools.partial(_read_chunk, passes.read_problem, read_rows)
        self._passes = ChunkPasses(
            chunks=passes.chunks, read_problem=read_chunk, estimate_work=operator.attrgetter("work")
        )

    def run_pass[Result](
        self,
        compute: Callable[[EffectRows, ThreadTeam], Result],
        merge: Callable[[list[Result]], Result],
        team: ThreadTeam,
    ) -> Result:
        return self._passes.run_pass(compute, merge)


def _read_chunk[Problem](
    read_problem: Callable[[Chunk], Problem], read_rows: Callable[[Problem], EffectRows], chunk: Chunk
) -> EffectRows:
    return read_rows(read_problem(chunk))
