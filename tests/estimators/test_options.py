import numpy as np
import pandas as pd
import pytest

import probreg as pr
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._runtime import threads as _threads
from probreg.distributions import univariate, vectorized
from probreg.scoring import scorer

X = np.random.default_rng(0).normal(size=(200_000, 3))
Y = X[:, 0] + np.random.default_rng(1).normal(size=len(X))
NONLINEAR = [pr.DistributionalRegressor, pr.TreeRegressor, pr.BoostedRegressor, pr.NeuralRegressor]


@pytest.mark.parametrize("estimator", [pr.GLMRegressor, *NONLINEAR])
def test_fit_rejects_array_as_family(estimator):
    with pytest.raises(ValueError, match="family must be one of"):
        estimator(family=Y[:9]).fit(X[:50], Y[:50])


def test_fit_rejects_array_as_link():
    with pytest.raises(ValueError, match="link must be one of"):
        pr.DistributionalRegressor(link=Y[:9]).fit(X[:50], Y[:50])


@pytest.mark.parametrize("estimator", NONLINEAR)
def test_fit_normal_family_rejects_varying_df(estimator):
    with pytest.raises(ValueError, match="df"):
        estimator(family="normal", df="varying").fit(X[:50], Y[:50])


@pytest.fixture
def team_sizes(monkeypatch):
    """The size of each large call's team, where the default is 3."""
    sizes, team = set(), _threads.ProgressThreadTeam
    monkeypatch.setattr(_threads, "ProgressThreadTeam", lambda size, guard: sizes.add(size) or team(size, guard))
    for module in (univariate, vectorized):
        monkeypatch.setattr(module, "ThreadTeam", lambda size: sizes.add(size) or ThreadTeam(size))
    with _threads.limit_task_threads(3):
        yield sizes


@pytest.mark.parametrize("estimator", [pr.StudentTRegressor, pr.GLMRegressor, pr.BayesianRegressor, pr.TreeRegressor])
def test_predict_respects_n_threads(estimator, team_sizes):
    model = estimator(n_threads=1).fit(X[:200], Y[:200])
    model.predict(X), model.predict_dist(X)
    assert team_sizes == {1}


@pytest.mark.parametrize("estimator", [pr.StudentTRegressor, pr.GLMRegressor])
def test_score_and_scorer_respect_n_threads(estimator, team_sizes):
    model = estimator(n_threads=1).fit(X[:200], Y[:200])
    model.score(X, Y), scorer("crps")(model, X, Y)
    assert team_sizes == {1}


def test_predict_parameters_and_quantile_residuals_respect_n_threads(team_sizes):
    model = pr.DistributionalRegressor("gamma", n_threads=1).fit(X[:200], np.exp(Y[:200]))
    model.predict_parameters(X), model.quantile_residuals(X, np.exp(Y))
    assert team_sizes == {1}


@pytest.mark.parametrize("estimator", [pr.GLMRegressor, pr.DistributionalRegressor])
def test_fit_with_smooth_and_clusters_respects_n_threads(estimator, team_sizes):
    frame = pd.DataFrame({"x": X[:, 0].round(1), "y": Y, "cluster": np.arange(len(Y)) % 50})[:50_000]
    estimator(family="normal", formula="y ~ s(x)", n_threads=1).fit(frame, clusters="cluster").summary()
    assert team_sizes == {1}


def test_encoding_of_text_and_labels_respects_n_threads(team_sizes):
    rows = np.arange(60_000)
    frame = pd.DataFrame({"x": 1.0 + rows % 7, "y": Y[:60_000], "level": rows % 50, "text": (rows % 3).astype(str)})
    pr.GLMRegressor(formula="y ~ log(x) + C(text) + fe(level)", n_threads=1).fit(frame, clusters="text").predict(frame)
    assert team_sizes == {1}


@pytest.mark.parametrize("fit_function", [pr.fit_normal, pr.fit_joint])
def test_predict_dist_of_many_outputs_respects_n_threads(fit_function, team_sizes):
    outputs = np.random.default_rng(2).normal(size=(200, 50))
    fit_function(X[:200], outputs, n_threads=1).predict_dist(X[:5], n_threads=1)
    assert team_sizes == {1}
