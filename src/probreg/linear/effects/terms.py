"""Number the eliminated effects of a model's designs, and build their columns for some rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from probreg._core.effects.effect_columns import EffectColumns, write_indices
from probreg._data.design import Design
from probreg._data.term_blocks import GroupedTerm, RandomEffect
from probreg._runtime.threads import create_thread_team
from probreg._typing import BoolArray, FloatArray
from probreg._validation import as_contiguous

ENTRY_WORK = 20  # the operations for one entry of the columns


@dataclass(frozen=True, eq=False, kw_only=True)
class EffectTerm:
    """The effects of one block of a design. They run level by level, each as its intercept and then its slopes.

    The slopes multiply their columns after these are standardized by `slope_center` and `slope_scale`.
    """

    name: str
    predictor: int
    is_random: bool
    level_count: int
    start: int  # among all effects
    slope_center: FloatArray
    slope_scale: FloatArray

    @property
    def width(self) -> int:
        """The number of effects of one level."""
        return 1 + len(self.slope_center)

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.level_count * self.width)

    @property
    def unit_matrix(self) -> FloatArray:
        """The matrix that converts one level's effects to the units of the data."""
        matrix = np.diag(np.r_[1, 1 / self.slope_scale])
        matrix[0, 1:] = -self.slope_center / self.slope_scale
        return matrix

    def select(self, values: FloatArray) -> FloatArray:
        """Return a view of the term's part of `values`, with one axis for the levels and one for their effects."""
        return values[self.span].reshape(self.level_count, self.width, *values.shape[1:])

    def find_block(self, designs: Sequence[Design | None]) -> GroupedTerm | None:
        """Return the term's block, or None if its predictor has no design."""
        design = designs[self.predictor] if self.predictor < len(designs) else None
        if design is None:
            return None
        for block in list_eliminated_blocks(design):
            if block.name == self.name and len(block.levels) == self.level_count:
                return block
        raise ValueError(f"X has no block for the term {self.name} with its {self.level_count:,} levels.")


def list_eliminated_blocks(design: Design) -> list[GroupedTerm]:
    return [block for block in design.blocks if isinstance(block, GroupedTerm) and not block.shape[1]]


def has_eliminated_terms(designs: Sequence[Design]) -> bool:
    return any(map(list_eliminated_blocks, designs))


def find_effect_terms(designs: Sequence[Design]) -> tuple[EffectTerm, ...]:
    """Return the terms in the order of elimination, from the most levels down. Their slopes are not standardized."""
    blocks = [
        (predictor, block) for predictor, design in enumerate(designs) for block in list_eliminated_blocks(design)
    ]
    terms, start = [], 0
    for predictor, block in sorted(blocks, key=lambda pair: -len(pair[1].levels)):
        slope_count = len(block.slope_names) if isinstance(block, RandomEffect) else 0
        terms.append(
            EffectTerm(
                name=block.name,
                predictor=predictor,
                is_random=isinstance(block, RandomEffect),
                level_count=len(block.levels),
                start=start,
                slope_center=np.zeros(slope_count),
                slope_scale=np.ones(slope_count),
            )
        )
        start = terms[-1].span.stop
    return tuple(terms)


def count_effects(terms: Sequence[EffectTerm]) -> int:
    return terms[-1].span.stop


def list_entry_spans(terms: Sequence[EffectTerm]) -> list[slice]:
    """Return each term's range among the entries of one row of the columns."""
    ends = np.cumsum([term.width for term in terms]).tolist()
    return [slice(end - term.width, end) for term, end in zip(terms, ends, strict=True)]


def encode_level_pairs(terms: Sequence[EffectTerm], indices: np.ndarray) -> np.ndarray:
    """Return one integer for each row's levels of the two largest fixed effects. It is negative if a level is new."""
    first, second = (indices[entry].astype(np.int64) for entry in list_fixed_entries(terms)[:2])
    return np.where(second < 0, -1, first * count_effects(terms) + second)


def list_fixed_entries(terms: Sequence[EffectTerm]) -> list[int]:
    return [span.start for term, span in zip(terms, list_entry_spans(terms), strict=True) if not term.is_random]


def build_columns(
    terms: Sequence[EffectTerm],
    designs: Sequence[Design | None],
    row_count: int,
    predictor_count: int,
    is_active: BoolArray | None = None,
    *,
    n_threads: int | None,
) -> EffectColumns:
    """Return the columns of the effects. A new level has no entry, and neither has a row that is not active."""
    spans = list_entry_spans(terms)
    indices = np.empty((spans[-1].stop, row_count), np.int32)
    values = np.ones(indices.shape) if len(indices) > len(terms) else None
    for term, span in zip(terms, spans, strict=True):
        if (block := term.find_block(designs)) is None:
            indices[span] = -1
            continue
        with create_thread_team(n_threads, ENTRY_WORK * indices[span].size) as team:
            write_indices(
                team, as_contiguous(block.codes, np.int32), term.level_count, term.start, is_active, indices[span]
            )
        if values is not None and isinstance(block, RandomEffect) and block.slopes is not None:
            values[span][1:] = ((block.slopes - term.slope_center) / term.slope_scale).T
    predictors = np.repeat([term.predictor for term in terms], [term.width for term in terms]).astype(np.int32)
    return EffectColumns(indices, values, predictors, count_effects(terms), predictor_count)


def replace_entries(
    columns: EffectColumns, effect_count: int, indices: np.ndarray, values: FloatArray | None
) -> EffectColumns:
    """Return columns for the same terms, such as those of some rows."""
    values = None if values is None else np.ascontiguousarray(values)
    indices = np.ascontiguousarray(indices)
    return EffectColumns(indices, values, columns.predictors, effect_count, columns.predictor_count)
