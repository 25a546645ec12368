"""Locate the smooths and random effects of a model's designs among its coefficients."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from probreg._data.design import Design
from probreg._data.term_blocks import RandomEffect, Smooth
from probreg._typing import FloatArray


@dataclass(frozen=True, kw_only=True)
class PenalizedTerm:
    """A range of coefficients that have one prior."""

    name: str
    block: Smooth | RandomEffect
    predictor: int
    start: int  # among the columns of the predictor's design
    columns: slice  # among all coefficients, which run predictor by predictor
    fixed_columns: tuple[int, ...]  # among all coefficients: those that are 0 to identify the others

    @property
    def width(self) -> int:
        return self.columns.stop - self.columns.start

    @property
    def penalties(self) -> FloatArray:
        """The diagonal of each penalty, as rows."""
        return self.block.penalties if isinstance(self.block, Smooth) else np.ones((1, self.width))

    @property
    def monotone(self) -> int:
        return self.block.monotone if isinstance(self.block, Smooth) else 0


def find_terms(designs: Sequence[Design], has_intercept: bool) -> list[PenalizedTerm]:
    """Return the terms that have columns. `designs` has one design for each predictor."""
    return list(_iterate_terms(designs, has_intercept))


def _iterate_terms(designs: Sequence[Design], has_intercept: bool) -> Iterator[PenalizedTerm]:
    origin = 0
    for predictor, design in enumerate(designs):
        origin += has_intercept
        for first, block in design._enumerate_blocks():
            if not (isinstance(block, (Smooth, RandomEffect)) and block.shape[1]):
                continue
            names = block.term_names if isinstance(block, Smooth) else [block.name]
            width = block.shape[1] // len(names)
            for start, name in zip(range(first, first + block.shape[1], width), names, strict=True):
                columns = slice(origin + start, origin + start + width)
                base_columns = block.base_columns if isinstance(block, Smooth) and start == first else ()
                yield PenalizedTerm(
                    name=name,
                    block=block,
                    predictor=predictor,
                    start=start,
                    columns=columns,
                    fixed_columns=tuple(columns.start + column for column in base_columns),
                )
        origin += design.shape[1]
