"""An immutable window of recent rows, to which an update appends without copying the earlier ones."""

import dataclasses
from typing import Self

import numpy as np

# The last block grows by copying until it has this many rows.
_MIN_BLOCK_ROWS = 16


def _count_rows(block: dict[str, np.ndarray]) -> int:
    return len(next(iter(block.values())))


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class RowBuffer:
    """The last `capacity` rows of several named arrays. Successive buffers share their blocks."""

    capacity: int
    blocks: tuple[dict[str, np.ndarray], ...] = ()
    row_count: int = 0  # in all blocks, which may exceed the capacity

    def append_rows(self, **arrays: np.ndarray) -> Self:
        blocks, row_count = self.blocks, self.row_count + _count_rows(arrays)
        if blocks and _count_rows(blocks[-1]) < _MIN_BLOCK_ROWS:
            arrays = {name: np.concatenate([blocks[-1][name], values]) for name, values in arrays.items()}
            blocks = blocks[:-1]
        while blocks and row_count - _count_rows(blocks[0]) >= self.capacity:
            blocks, row_count = blocks[1:], row_count - _count_rows(blocks[0])
        return dataclasses.replace(self, blocks=(*blocks, arrays), row_count=row_count)

    def get_rows(self, name: str) -> np.ndarray:
        return np.concatenate([block[name] for block in self.blocks])[-self.capacity :]
