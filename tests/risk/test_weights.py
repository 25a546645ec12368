import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from probreg import weights


def test_decay_halves_with_each_half_life():
    assert_allclose(weights.exponential_decay(3, 1), np.array([1, 2, 4]) / 7)
    assert_allclose(weights.exponential_decay([1e9 + 4, 1e9, 1e9 + 6], 2), np.array([4, 1, 8]) / 13)
    assert_allclose(weights.exponential_decay(4, np.inf), 0.25)


def test_decay_accepts_date_types():
    dates = pd.to_datetime(["2020-01-01", "2020-01-05", "2020-01-07"])
    zoned = dates.tz_localize("UTC")
    for times in (
        dates,
        zoned,
        pd.Series(zoned),
        list(dates.date),
        dates.to_period("D"),
        pl.Series(zoned),
        pa.array(dates).dictionary_encode(),
    ):
        assert_allclose(weights.exponential_decay(times, pd.Timedelta(days=2)), np.array([1, 4, 8]) / 13)


def test_decay_rejects_null_in_dictionary_column():
    with pytest.raises(ValueError, match="row 1"):
        weights.exponential_decay(pa.array([1, None, 3]).dictionary_encode(), 2)


def test_effective_size_of_long_decay_equals_closed_form():
    rate = 0.5 ** (1 / 120)
    assert_allclose(weights.effective_size(weights.exponential_decay(10_000, 120)), (1 + rate) / (1 - rate))
    assert weights.effective_size([1e-300, 1e-300, 0]) == 2


def test_kernel_is_gaussian_with_scotts_bandwidth():
    state = np.random.default_rng(0).normal(size=(200, 2)) * [1e-8, 1e8]
    expected = stats.norm(state[-1], state.std(axis=0) * 200 ** (-1 / 6)).pdf(state).prod(axis=1)
    assert_allclose(weights.kernel(state), expected / expected.sum())


def test_kernel_takes_named_and_distant_targets():
    frame = pd.DataFrame({"vix": [10, 20, 30], "rate": [1, 1, 1]})
    assert_allclose(weights.kernel(frame, {"rate": 2, "vix": 12}, 10), weights.kernel([10, 20, 30], 12, 10))
    assert_allclose(weights.kernel(frame, [1e6, 5]), [0, 0, 1])


def test_combine_tiny_weights_does_not_underflow():
    assert_allclose(weights.combine([1e-200, 2e-200, 1], [3e-200, 1e-200, 1], [True, True, False]), [0.6, 0.4, 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: weights.exponential_decay(0, 5), "number of rows"),
        (lambda: weights.exponential_decay(5, 0), "half_life"),
        (lambda: weights.exponential_decay(pd.date_range("2020", periods=3), 5), "duration"),
        (lambda: weights.kernel([1, np.nan]), "NaN in row 1"),
        (lambda: weights.kernel([1, 2], 1, 0), "bandwidth must be positive"),
        (lambda: weights.kernel([1, 2], [1, 2]), "target must be"),
        (lambda: weights.combine([1, 0], [0, 1]), "No row"),
        (lambda: weights.combine([1, 1], [1]), "one length"),
        (lambda: weights.effective_size([1, -1]), "row 1"),
    ],
)
def test_weights_invalid_argument_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
