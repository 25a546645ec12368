"""Degrees of freedom in mixed models, against the exact analysis of variance of balanced designs."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probreg as pr

GROUP_COUNT = 8


def generate_groups(group_size):
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(GROUP_COUNT), group_size)
    frame = pd.DataFrame({"group": groups, "treated": 5.0 + groups % 2, "time": np.arange(len(groups)) % group_size})
    return frame.assign(y=rng.normal(size=GROUP_COUNT)[groups] + rng.normal(size=len(groups)))


# The effects of small groups are eliminated, and those of large ones have columns.
@pytest.mark.parametrize("group_size", [10, 300])
@pytest.mark.parametrize("weight", [None, 0.3])
def test_group_level_column_has_t_test_of_group_means(group_size, weight):
    frame = generate_groups(group_size)
    model = pr.GLMRegressor(formula="y ~ treated + time + re(group)", weight_type="precision" if weight else "auto")
    model.fit(frame, sample_weight=weight and np.full(len(frame), weight))

    means = frame.groupby("group")["y"].mean()
    expected = stats.ttest_ind(means[1::2], means[::2])
    table = model.coef_table()
    assert_allclose(model.inference_.coefficient_df[1:3], [expected.df, len(frame) - GROUP_COUNT - 1], rtol=0.02)
    assert_allclose([table["p_value"][1], model.term_table()["p_value"][0]], expected.pvalue, rtol=0.01)
    assert_allclose([table["lower"][1], table["upper"][1]], expected.confidence_interval(), rtol=0.01)


def test_mean_of_random_slopes_has_one_df_less_than_groups():
    frame = generate_groups(10)
    frame["y"] += np.random.default_rng(1).normal(size=GROUP_COUNT)[frame["group"]] * frame["time"]
    model = pr.GLMRegressor(formula="y ~ time + re(group, time)").fit(frame)
    assert_allclose(model.inference_.coefficient_df[1], GROUP_COUNT - 1, rtol=0.15)


@pytest.mark.parametrize("group_size", [10, 300])
@pytest.mark.parametrize("estimator", [pr.GLMRegressor, pr.DistributionalRegressor])
def test_group_level_column_of_count_model_has_df_of_groups(estimator, group_size):
    frame = generate_groups(group_size)
    frame["y"] = np.random.default_rng(1).poisson(np.exp(2 + frame.groupby("group")["y"].transform("mean")))
    model = estimator("poisson", formula="y ~ treated + re(group)").fit(frame)
    assert_allclose(model.inference_.coefficient_df[1], GROUP_COUNT - 2, rtol=0.05)
