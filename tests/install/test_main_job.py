"""The main job, with nothing but the required dependencies."""

import numpy as np
from numpy.testing import assert_allclose

import probreg as pr

rng = np.random.default_rng(0)
X = rng.normal(size=(20_000, 3))
COEF = np.array([[0.5, -0.3, 0.0], [0.1, 0.2, 0.4]])
Y = X @ COEF.T + rng.normal(size=(len(X), 2)) / np.sqrt(rng.chisquare(4, (len(X), 1)) / 4)
COUNTS = rng.poisson(np.exp(X @ COEF[0]))


def test_normal_fit_recovers_coef():
    assert_allclose(pr.fit_normal(X, Y, fit_intercept=False).coef, np.linalg.lstsq(X, Y)[0].T, rtol=1e-9)


def test_student_t_fit_gives_risk_measures():
    fit = pr.fit_student_t(X, Y)
    assert_allclose(fit.coef, COEF, atol=0.03)
    assert_allclose(fit.df, 4, atol=0.2)
    losses = fit.predict_dist(X).project([0.5, 0.5]).value_at_risk(0.99, tail="lower")
    assert_allclose(np.mean(-Y.mean(axis=1) > losses), 0.01, atol=0.003)


def test_glm_estimator_is_saved_and_loaded(tmp_path):
    model = pr.GLMRegressor(family="poisson").fit(X, COUNTS)
    assert (abs(model.coef_ - COEF[0]) < 4 * model.std_errors_).all()
    assert "poisson" in str(model.summary()).lower()
    pr.save(model, tmp_path / "model")
    assert_allclose(pr.load(tmp_path / "model").predict(X), model.predict(X), rtol=0)


def test_show_config_prints_environment(capsys):
    pr.show_config()
    assert np.__version__ in capsys.readouterr().out
