from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from probreg._core.effects.effect_columns import EffectColumns
from probreg._core.families.family_arrays import FamilyRows
from probreg._typing import FloatArray

def sum_effect_rows(
    rows: FamilyRows,
    columns: EffectColumns,
    offset: FloatArray | None,
    matrices: Sequence[NDArray[Any]],
    scaling: FloatArray,
    coef: FloatArray,
    effects: FloatArray,
    *,
    cross_width: int,
    min_fraction: float,
    information: FloatArray | None = None,
) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]: ...
