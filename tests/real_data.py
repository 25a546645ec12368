"""Real data sets in ../shared. A test that needs one skips where that directory is absent."""

import functools
import os
from pathlib import Path

import pandas as pd
import pytest

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def get_data_path(name):
    if not (DATA / name).exists():
        is_required = os.environ.get("CI") == "true" and DATA.parent.exists()
        (pytest.fail if is_required else pytest.skip)(f"../shared/data/{name} is absent")
    return DATA / name


@functools.cache
def _read(name):
    # The default parser can miss a float's last bit, which certified answers show.
    return pd.read_csv(get_data_path(name), engine="pyarrow")


def read_table(name):
    return _read(name).copy()


def read_stock_panel():
    """Return the sector returns (3850 x 10) and the stock returns (3850 x 392)."""
    tables = (_read(f"sp500_daily/{name}_returns.csv.gz") for name in ("sector", "stock"))
    return tuple(table.drop(columns="date").to_numpy().copy(order="C") for table in tables)
