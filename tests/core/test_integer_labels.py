import numpy as np
import pytest
from numpy.testing import assert_array_equal

from probreg._core.design.integer_labels import renumber_integers
from probreg._runtime.threads import create_thread_team


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("row_count", [1, 50_000])
def test_renumber_integers_weighted_rows_match_unique(dtype, row_count):
    rng = np.random.default_rng(0)
    for lowest in (-20, np.iinfo(dtype).min, np.iinfo(dtype).max - 40_000):
        labels, is_active = lowest + rng.integers(40_000, size=row_count, dtype=dtype), np.arange(row_count) % 3 < 2
        with create_thread_team(3) as team:
            levels, codes = renumber_integers(team, labels, 1.0 * is_active, 40_000)
        expected_levels, expected_codes = np.unique(labels[is_active], return_inverse=True)
        assert_array_equal(levels, expected_levels)
        assert_array_equal(codes[is_active], expected_codes)
        assert not codes[~np.isin(labels, levels)].any()


def test_renumber_integers_wide_range_returns_none():
    limits = np.iinfo(np.int64)
    with create_thread_team(1) as team:
        assert renumber_integers(team, np.array([limits.max, limits.min]), None, 100) is None
