"""Scores and residuals of censored and truncated outcomes."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import stats
from sklearn.model_selection import KFold, cross_val_score

import probreg as pr
from probreg.scoring import apply_censoring


def test_apply_censoring_continuous_rows_match_scipy():
    y, reference = np.array([1.0, 2, 0.7, 1.5]), stats.lognorm(0.8)
    recorded = apply_censoring(
        y,
        pr.distributions.LogNormal(0, 0.8),
        right_censored=[0, 1, 0, 0],
        left_censored=[0, 0, 1, 0],
        y_upper=[1, np.nan, np.nan, 3],
        truncated_below=0.5,
    )
    expected = [reference.pdf(1), reference.sf(2), *np.diff(reference.cdf([[0.5, 0.7], [1.5, 3]])).ravel()]
    np.testing.assert_allclose(recorded.log_score(y), np.log(expected) - reference.logsf(0.5), rtol=1e-12)


def test_apply_censoring_counts_include_censoring_point_and_exclude_lower_truncation():
    y, reference = np.array([2, 2, 2, 2]), stats.poisson(1.7)
    options = {"right_censored": [1, 0, 0, 0], "left_censored": [0, 1, 0, 0], "y_upper": [2, 2, 3, 2]}
    recorded = apply_censoring(y, pr.distributions.Poisson(1.7), truncated_below=0, truncated_above=4, **options)
    expected = [reference.pmf(counts).sum() for counts in ([2, 3, 4], [1, 2], [2, 3], [2])]
    np.testing.assert_allclose(recorded.pmf(y), expected / reference.pmf([1, 2, 3, 4]).sum(), rtol=1e-12)


@pytest.mark.parametrize(
    "distribution",
    [pr.distributions.Gamma(3, 0.5), pr.distributions.Poisson(3), pr.distributions.Tweedie(3, 2, 1.5)],
    ids=repr,
)
@pytest.mark.parametrize("truncated_below", [None, 0, 1])
def test_apply_censoring_correct_model_gives_uniform_pit(distribution, truncated_below):
    rng = np.random.default_rng(0)
    outcomes = distribution.sample(3000, rng)
    outcomes = outcomes if truncated_below is None else outcomes[outcomes > truncated_below]
    limit = rng.integers(3, 7, len(outcomes))
    y = np.clip(outcomes, 2, limit)
    options = {"left_censored": outcomes <= 2, "right_censored": outcomes >= limit, "truncated_below": truncated_below}
    recorded = apply_censoring(y, distribution, **options)
    pit = recorded.pit(y, rng=1)
    assert stats.kstest(pit, "uniform").pvalue > 0.005
    np.testing.assert_allclose(recorded.quantile_residuals(y, rng=1), stats.norm.ppf(pit), atol=1e-8)


def test_crps_censored_outcomes_raises():
    recorded = apply_censoring([1.0, 2.0], pr.distributions.Normal(0, 1), right_censored=[True, False])
    with pytest.raises(ValueError, match='Use the metric "log_score"'):
        pr.scoring.crps([1.0, 2.0], recorded)


@pytest.mark.parametrize("estimator_type", [pr.DistributionalRegressor, pr.TreeRegressor])
def test_cross_validation_routed_values_and_column_names_match_manual_folds(estimator_type):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=300)})
    outcomes = rng.normal(frame["x"])
    y, is_censored, folds, expected = np.minimum(outcomes, 0.5), outcomes > 0.5, KFold(3), []
    for train, test in folds.split(frame):
        model = estimator_type().fit(frame.iloc[train], y[train], right_censored=is_censored[train])
        predicted = model.predict_dist(frame.iloc[test])
        expected.append(np.where(is_censored[test], predicted.logsf(y[test]), predicted.logpdf(y[test])).mean())
    table = frame.assign(censored=is_censored)
    for scoring in (None, pr.scoring.scorer()):
        named = estimator_type(right_censored="censored")
        np.testing.assert_allclose(cross_val_score(named, table, y, cv=folds, scoring=scoring), expected)
        options = {"cv": folds, "scoring": scoring, "params": {"right_censored": "censored"}}
        np.testing.assert_allclose(cross_val_score(estimator_type(), table, y, **options), expected)
        with sklearn.config_context(enable_metadata_routing=True):
            routed = estimator_type().set_fit_request(right_censored=True).set_score_request(right_censored=True)
            options["params"] = {"right_censored": is_censored}
            np.testing.assert_allclose(cross_val_score(routed, frame, y, **options), expected)
    assert named.fit(table, y).predict(frame).shape == (300,)
