import numpy as np
from numpy.typing import NDArray

from probreg._core.families.family_arrays import FamilyRows
from probreg._typing import FloatArray, IndexArray

def sum_tables(
    rows: FamilyRows,
    offset: FloatArray | None,
    codes: NDArray[np.uint16],
    starts: IndexArray,
    values: FloatArray,
    pairs: IndexArray,
    bases: FloatArray,
    pair_size: int,
    *,
    is_summary: bool,
    expected: bool,
    estimate: int,
    shape: tuple[float, float],
) -> FloatArray: ...
