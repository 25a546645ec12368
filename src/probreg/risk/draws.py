"""An array of draws that carries its column names, so that holdings are never matched to it by position."""

from collections.abc import Sequence
from typing import Any

import numpy as np


class NamedDraws(np.ndarray):
    """Draws x outputs with the outputs' names, which every operation that preserves the columns propagates."""

    columns: tuple[str, ...] | None = None

    def __getitem__(self, index: Any) -> Any:
        selection = self.view(np.ndarray)[index]
        column_keys = index[1:] if isinstance(index, tuple) else ()
        has_all_columns = all(isinstance(key, slice) and key == slice(None) for key in column_keys)
        keeps_names = has_all_columns and np.ndim(selection) == self.ndim == 2 and selection.shape[1] == self.shape[1]
        return name_draws(selection, self.columns) if keeps_names else selection

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        base_array = array.view(np.ndarray)
        if context is not None and context[0].signature is None and base_array.shape == self.shape:
            return name_draws(base_array, self.columns)
        return base_array[()] if return_scalar else base_array

    def copy(self, order: Any = "C") -> Any:
        return name_draws(super().copy(order), self.columns)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return name_draws, (self.view(np.ndarray), self.columns)

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))


def name_draws(draws: np.ndarray, names: Sequence[str] | None) -> np.ndarray:
    """Return a view of the draws that has `columns`, or an ordinary array if there are no names."""
    if not names:
        return draws.view(np.ndarray)
    named = draws.view(NamedDraws)
    named.columns = tuple(names)
    return named
