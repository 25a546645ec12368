"""Parallel random draws. Each fixed block has its own stream, so the result does not depend on the thread count."""

from collections.abc import Callable

import numpy as np

from probreg._core.runtime.thread_team import ThreadTeam
from probreg._runtime.tasks import list_row_blocks, map_tasks
from probreg._typing import FloatArray

_STREAM_BLOCK_SIZE = 1 << 17


def draw_blocks[Draws](
    thread_team: ThreadTeam,
    rng: np.random.Generator,
    length: int,
    block_length: int,
    draw_block: Callable[[np.random.Generator, slice], Draws],
) -> list[Draws]:
    """Return `draw_block(stream, block)` for each block of `range(length)`."""
    blocks, entropy = list_row_blocks(length, block_length), rng.integers(2**63, size=3).tolist()

    def run_task(index: int) -> Draws:
        stream = np.random.Generator(np.random.SFC64(np.random.SeedSequence(entropy, spawn_key=(index,))))
        return draw_block(stream, blocks[index])

    return map_tasks(thread_team, run_task, range(len(blocks)))


def draw_standard_normals(
    thread_team: ThreadTeam, rng: np.random.Generator, row_count: int, column_count: int
) -> FloatArray:
    """Return standard normal draws, which dominate the cost of sampling a joint distribution."""
    if row_count * column_count <= _STREAM_BLOCK_SIZE:
        return rng.standard_normal((row_count, column_count))
    draws = np.empty(row_count * column_count)
    draw_blocks(
        thread_team, rng, len(draws), _STREAM_BLOCK_SIZE, lambda stream, block: stream.standard_normal(out=draws[block])
    )
    return draws.reshape(row_count, column_count)
