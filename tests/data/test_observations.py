import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from probreg._data.observations import ObservationData


@pytest.mark.parametrize("container", [list, np.array, pd.Series, pl.Series])
@pytest.mark.parametrize("rows", [slice(1, 3), np.array([1, 2])], ids=["slice", "indices"])
def test_select_rows_keeps_scalars_and_column_names(container, rows):
    selected = ObservationData(y=container([4, 5, 6, 7]), exposure=2.0, offset="base").select_rows(rows)
    assert_array_equal(selected.y, [5, 6])
    assert selected.get_arguments(("offset", "exposure", "trials")) == {"offset": "base", "exposure": 2.0}


def test_from_arguments_ignores_other_options():
    assert ObservationData.from_arguments({"trials": 3, "alpha": 1.0}).get_arguments() == {"trials": 3}


def test_check_indexes_rejects_disagreement():
    values = pd.Series([1.0, 2.0])
    with pytest.raises(ValueError, match="indexes of X and exposure disagree"):
        ObservationData(exposure=values[::-1]).check_indexes(values)
