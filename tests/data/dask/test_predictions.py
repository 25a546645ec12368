"""Predictions on Dask inputs compute nothing until asked, and then match those in memory."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import probreg as pr
from tests.data.dask.samples import (
    ROWS,
    create_weights_with_zeros,
    forbid_computation,
    hide_sizes,
    simulate_data,
    split_array,
)

MODELS = [
    *((family, lambda X, y, family=family: pr.fit_glm(X, y, family=family)) for family in pr.families.FAMILIES),
    *((data, fit) for data in ("normal", "several") for fit in (pr.fit_student_t, pr.fit_bayes, pr.fit_joint)),
    ("several", lambda X, y: pr.fit_student_t(X, y, joint=False)),
    ("normal", lambda X, y: pr.NeuralRegressor(n_members=2, hidden_layer_sizes=4, max_epochs=1).fit(X, y)),
    ("normal", lambda X, y: pr.BoostedRegressor(n_folds=2, n_estimators=3).fit(X, y)),
]


@pytest.mark.filterwarnings("ignore::probreg.errors.ConvergenceWarning")
@pytest.mark.parametrize(("data", "fit"), MODELS)
def test_lazy_means_and_log_scores_match_in_memory(data, fit):
    X, y = simulate_data(data)
    model = fit(X, y)
    with forbid_computation():
        mean, scores = (
            model.predict(split_array(X, columns=3)),
            model.predict_dist(split_array(X)).log_score(split_array(y, 450)),
        )
    assert mean.shape == model.predict(X).shape
    assert_allclose(mean.compute(), model.predict(X), rtol=1e-5, atol=1e-6)
    assert_allclose(scores.compute(), model.predict_dist(X).log_score(y), rtol=1e-5)


@pytest.fixture(scope="module")
def gamma():
    X, y = simulate_data("gamma")
    exposure = np.linspace(0.5, 2, ROWS)
    fit = pr.fit_glm(X, y, family="gamma", exposure=exposure)
    return fit.predict_dist(split_array(X), exposure=exposure), fit.predict_dist(X, exposure=exposure), y


@pytest.mark.parametrize(
    "ask",
    [
        lambda distribution, y: distribution.cdf(y),
        lambda distribution, y: distribution.crps(y),
        lambda distribution, y: distribution.sf(2.0),
        lambda distribution, y: distribution.ppf(0.9),
        lambda distribution, y: distribution.ppf(y / y.max() / 2),
        lambda distribution, y: distribution.ppf([[0.1], [0.9]]),
        lambda distribution, y: distribution.interval(0.8)[1],
        lambda distribution, y: distribution.std(),
        lambda distribution, y: distribution.mu,
        lambda distribution, y: distribution.expected_shortfall(0.99, tail="upper"),
    ],
)
def test_lazy_distribution_methods_match_in_memory(gamma, ask):
    lazy, distribution, y = gamma
    with forbid_computation():
        actual = ask(lazy, y)
    assert isinstance(actual, da.Array)
    assert_allclose(actual.compute(), ask(distribution, y), rtol=1e-12)


def test_lazy_draws_are_independent_and_reproducible(gamma):
    lazy, distribution, _ = gamma
    draws = lazy.sample(2, rng=0).compute()
    assert_array_equal(draws, lazy.sample(2, rng=0).compute())
    levels = distribution.cdf(draws)
    assert stats.kstest(levels.ravel(), "uniform").pvalue > 1e-3
    assert len(np.unique(levels.round(12))) == levels.size


@pytest.mark.parametrize("metric", ["log_score", "crps", "interval_score", "coverage_error"])
@pytest.mark.parametrize("weights", [None, create_weights_with_zeros()])
def test_lazy_metrics_match_in_memory(gamma, metric, weights):
    lazy, distribution, y = gamma
    score = getattr(pr.scoring, metric)
    assert score(split_array(y, 800), lazy, sample_weight=weights) == pytest.approx(
        score(y, distribution, sample_weight=weights)
    )


def test_lazy_projection_matches_in_memory():
    X, y = simulate_data("several")
    fit = pr.fit_student_t(X, y)
    with forbid_computation():
        risk = fit.predict_dist(split_array(X)).project([0.2, 0.3, 0.5]).value_at_risk(0.99, tail="lower")
    assert_allclose(risk, fit.predict_dist(X).project([0.2, 0.3, 0.5]).value_at_risk(0.99, tail="lower"))


def test_predict_matches_frame_columns_by_name():
    X, y = simulate_data()
    frame = pd.DataFrame(X, columns=list("abcd")).assign(y=y)
    fit, lazy = pr.fit_normal(frame[list("dcba")], y), dd.from_pandas(frame, npartitions=3)
    with forbid_computation():
        scores = fit.predict_dist(lazy).log_score(lazy["y"])
    assert_allclose(scores.compute(), fit.predict_dist(frame).log_score(y))


def test_predict_rejects_invalid_rows_and_columns():
    X, y = simulate_data()
    fit = pr.fit_normal(X, y)
    X[2600, 1] = np.nan
    with forbid_computation(), pytest.raises(ValueError, match="3 features"):
        fit.predict(split_array(X[:, :3]))
    with pytest.raises(ValueError, match="row 2600, column 1"):
        fit.predict(split_array(X)).compute()
    with pytest.raises(ValueError, match="row 600 of chunk 2, column 1"):
        fit.predict(hide_sizes(split_array(X, 1000))).compute()
    with pytest.raises(ValueError, match="differ in length"):
        fit.predict_dist(hide_sizes(split_array(X[:9], (4, 5)))).cdf(split_array(y[:9], (5, 4))).compute()
