"""Checksums of observations that span several tasks."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from probreg._core.runtime.thread_team import ThreadTeam
from probreg._core.runtime.value_sums import sum_values
from probreg._data.checksums import sum_observations
from probreg._data.observations import ObservationData
from probreg._data.responses import read_responses


def test_sum_observations_of_many_rows_equals_direct_sums_on_1_and_16_threads():
    rng = np.random.default_rng(0)
    y, weights, is_censored = rng.exponential(size=100_000), rng.integers(0, 3, 100_000), rng.random(100_000) < 0.3
    observations = ObservationData(y=y, sample_weight=weights, right_censored=is_censored)
    data, results = read_responses(observations, "weibull", "frequency"), []
    for thread_count in (1, 16):
        with ThreadTeam(thread_count) as team:
            results.append(sum_observations(team, data))
    for name, rows in (("y", ~is_censored), ("censoring", is_censored)):
        assert_array_equal(results[1][name], results[0][name])
        assert_allclose(results[0][name][0, :3], [y, np.sqrt(y), np.ones(len(y))] @ (weights * rows))


@pytest.mark.parametrize("sizes", [[30] * 40, [20_000, 0, 7, 300]])
def test_sum_values_of_groups_is_equal_for_any_thread_count(sizes):
    rng, bounds = np.random.default_rng(0), np.cumsum([0, *sizes], dtype=np.intp)
    values, weights = rng.normal(size=(bounds[-1], 3)), rng.random(bounds[-1])
    with ThreadTeam(3) as team:
        actual = sum_values(team, values, weights, bounds, True)
    assert_array_equal(actual, sum_values(ThreadTeam(1), values, weights, bounds, True))
    expected = [weights[start:end] @ values[start:end] for start, end in itertools.pairwise(bounds)]
    assert_allclose(actual[:, 0, 0], np.ravel(expected), atol=1e-10)
