"""A grouped fit on zoned times, which format 1 stored as naive UTC. The version of that format wrote the fixture."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from numpy.testing import assert_allclose

import probreg as pr

FIXTURE_PATH = Path(__file__).parent / "format_1_groups.probreg"
HOURS = pl.Series(pd.date_range("2021-01-01", periods=3, freq="h", tz="Europe/Paris").repeat(4))
Y = np.arange(12.0) ** 2


def test_load_format_1_zoned_groups_match_by_instant():
    actual = pr.load(FIXTURE_PATH).predict(np.empty((len(Y), 0)), groups=HOURS)
    assert_allclose(actual, Y.reshape(3, 4).mean(axis=1).repeat(4))
