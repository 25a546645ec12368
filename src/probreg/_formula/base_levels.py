"""Select each factor's base level by its total exposure, which gives the most precise relativities."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from probreg._core.design.levels import sum_by_code
from probreg._formula.expressions import VariableValues
from probreg._formula.variables import Variable
from probreg._typing import FloatArray


def sum_level_weights(
    variables: Sequence[Variable], evaluated: Sequence[VariableValues], values: Sequence[np.ndarray], sizes: FloatArray
) -> list[FloatArray]:
    """Return the sum of `sizes` in each level. It is empty for numbers, and where the formula specifies a coding."""
    return [
        sum_by_code(codes, len(variable.levels), sizes) if variable.levels and item.contrasts is None else np.empty(0)
        for variable, item, codes in zip(variables, evaluated, values, strict=True)
    ]


def select_base_levels(variables: Sequence[Variable], level_totals: Sequence[FloatArray]) -> tuple[Variable, ...]:
    return tuple(
        dataclasses.replace(variable, base=int(totals.argmax())) if len(totals) else variable
        for variable, totals in zip(variables, level_totals, strict=True)
    )
