"""A matrix with column names, in which the estimators pass encoded features to the fit functions."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class NamedMatrix:
    """An array with column names, which the fit functions take as they take a numeric data frame."""

    values: np.ndarray
    columns: tuple[str, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __len__(self) -> int:
        return len(self.values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype, copy=copy)

    def __getitem__(self, rows: Any) -> NamedMatrix:
        return NamedMatrix(self.values[rows], self.columns)
