"""Student t fits that eliminate a large factor, against fits on the expanded design."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg as pr
from probreg.linear.fixed_effects.normal_levels import LevelsFit

LEVEL_COUNT = 130


def simulate_levels(row_count=2000, output_count=1):
    rng = np.random.default_rng(0)
    codes = np.arange(row_count) % LEVEL_COUNT
    frame = pd.DataFrame(
        {
            "x": 50 + rng.normal(size=row_count),
            "store": pd.Categorical(codes),
            "day": pd.Categorical(rng.integers(0, 4, row_count)),
        }
    )
    errors = rng.normal(size=(row_count, output_count)) / np.sqrt(rng.gamma(2.5, 0.4, (row_count, 1)))
    return frame, np.squeeze((frame["x"].to_numpy() + np.sin(codes))[:, None] + errors)


def fit_both(frame, y, sample_weight=None, **options):
    """Return the fit on the codes, the fit on the expanded design, and that design."""
    model = pr.StudentTRegressor(**options).fit(frame, y, sample_weight)
    assert isinstance(model.result_, LevelsFit)
    expanded = model.encoder_.transform(frame).to_dense()
    return model, pr.StudentTRegressor(**options).fit(expanded, y, sample_weight), expanded


@pytest.mark.parametrize("output_count", [1, 3])
@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, None),
        ({"df": "mle"}, np.arange(2000) % 3),
        ({"df": 4}, np.linspace(0.5, 1.5, 2000)),
        ({"alpha": 0.002}, None),
        ({"df": 6, "fit_intercept": False}, None),
        ({"df": 6, "cov_type": "HC1"}, None),
    ],
)
def test_fit_large_factor_equals_expanded_design(output_count, options, weights):
    frame, y = simulate_levels(output_count=output_count)
    actual, expected, expanded = fit_both(frame, y, weights, **options)
    assert actual.df_ == pytest.approx(expected.df_, rel=1e-5)
    assert actual.loglik_ == pytest.approx(expected.loglik_, rel=1e-7)
    assert_allclose(actual.coef_, expected.coef_, atol=1e-5)
    assert_allclose(actual.predict_dist(frame).log_score(y), expected.predict_dist(expanded).log_score(y), atol=1e-4)
    if "alpha" not in options:
        assert_allclose(actual.std_errors_, expected.std_errors_, rtol=1e-4)


@pytest.mark.parametrize("position", [0, 3])
def test_fit_feature_constant_within_levels_is_aliased(position):
    frame, y = simulate_levels()
    frame.insert(position, "size", np.cos(frame["store"].cat.codes.to_numpy(float)))
    with pytest.warns(pr.RankWarning):
        actual, expected, _ = fit_both(frame, y)
    assert_allclose(actual.coef_, expected.coef_, atol=1e-5)


def test_fit_few_rows_per_level_equals_expanded_design():
    actual, expected, _ = fit_both(*simulate_levels(row_count=4 * LEVEL_COUNT))
    assert actual.df_ == pytest.approx(expected.df_, rel=1e-3)


def test_fit_mostly_single_row_levels_raises_unbounded_likelihood():
    frame, y = simulate_levels(row_count=LEVEL_COUNT + 30)
    with pytest.raises(pr.UnboundedLikelihoodError):
        pr.StudentTRegressor(df=1).fit(frame, y)


def test_save_large_factor_predicts_the_same(tmp_path):
    frame, y = simulate_levels()
    model = pr.StudentTRegressor().fit(frame, y)
    pr.save(model, tmp_path / "model")
    assert_allclose(
        pr.load(tmp_path / "model").predict_dist(frame).log_score(y), model.predict_dist(frame).log_score(y)
    )
