"""A 2-D y, and groups."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probreg as pr
from tests.linear.glm.problems import (
    assert_matches_statsmodels,
    assert_same_fit,
    create_mixed_design,
    simulate_glm,
    simulate_response,
)


@pytest.mark.parametrize("family", ["normal", "poisson", "gamma", "tweedie", "negative_binomial"])
@pytest.mark.parametrize("columns", [1, 3])
def test_batch_columns_equal_single_fits(family, columns):
    rng = np.random.default_rng(0)
    X, exposure = rng.normal(size=(200, 2)), rng.uniform(1, 2, 200)
    y = simulate_response(family, X @ rng.normal(0, 0.3, (2, columns)), rng)
    fits = pr.fit_glm(X, y, family=family, exposure=exposure, parameter_uncertainty=False)
    means, scores = fits.predict(X, exposure=exposure), fits.predict_dist(X, exposure=exposure).log_score(y)
    assert fits.coef.shape == (columns, 2) and means.shape == scores.shape == y.shape
    assert_allclose(scores.sum(axis=0), fits.logliks)
    for column in range(columns):
        single_fit = pr.fit_glm(X, y[:, column], family=family, exposure=exposure)
        assert_same_fit(fits[column], single_fit, rtol=1e-12)
        assert_allclose(fits[column].information.std_errors(), single_fit.information.std_errors())
        assert_allclose(means[:, column], single_fit.predict(X, exposure=exposure))


@pytest.mark.parametrize("family", ["binomial", "gamma", "multinomial"])
@pytest.mark.parametrize("options", [{}, {"alpha": 0.01, "l1_ratio": 0.5, "fit_intercept": False}])
def test_batch_groups_equal_single_fits(family, options):
    design, rng = create_mixed_design(1500), np.random.default_rng(1)
    y, groups, weights = simulate_glm(family, 1500)[1], rng.choice(["x", "y", "z"], 1500), rng.random(1500)
    options = options | {"family": family, "weight_type": "relative", "parameter_uncertainty": False}
    fits = pr.fit_glm(design, y, groups=groups, sample_weight=weights, **options)
    assert_allclose(fits.predict_dist(design, groups=groups).log_score(y) @ weights, fits.loglik)
    for label in fits:
        rows = groups == label
        single_fit = pr.fit_glm(design[rows], y[rows], sample_weight=weights[rows], **options)
        assert_same_fit(fits[label], single_fit, rtol=1e-10)
        assert fits[label].n_obs == pytest.approx(single_fit.n_obs)
        assert_allclose(fits.predict(design, groups=groups)[rows], single_fit.predict(design[rows]))


def test_batch_of_groups_and_columns_accepts_warm_start():
    X, y = simulate_glm("poisson")
    frame, groups = pd.DataFrame({"a": y, "b": y[::-1]}), np.arange(400) // 100
    fits = pr.fit_glm(X, frame, family="poisson", groups=groups)
    assert_same_fit(fits[2]["b"], pr.fit_glm(X[200:300], frame.b[200:300], family="poisson"))
    assert fits.predict(X, groups=groups).shape == (400, 2)
    assert (pr.fit_glm(X, frame, family="poisson", groups=groups, start=fits).n_iter == 1).all()


def test_batch_failure_leaves_other_fits_valid():
    X, y = simulate_glm("poisson")
    responses = np.column_stack([y, y, 0 * y])
    responses[7, 1] = -1
    with pytest.warns(pr.FitWarning, match="1 of 3 fits failed"), pytest.warns(pr.SeparationWarning):
        fits = pr.fit_glm(X, responses, family="poisson")
    assert fits.status.tolist() == ["ok", "ValueError", "SeparationWarning"]
    assert np.isnan(fits.predict(X)[:, 1]).all()
    assert_same_fit(fits[0], pr.fit_glm(X, y, family="poisson"))
    with pytest.raises(ValueError, match="y is -1 in row 7"):
        fits[1]


def test_batch_group_with_zero_weight_is_only_failure():
    X, y = simulate_glm("poisson")
    groups = np.arange(400) % 2
    with pytest.warns(pr.FitWarning, match="weights are zero"):
        fits = pr.fit_glm(X, y, family="poisson", groups=groups, sample_weight=groups)
    assert fits.converged.tolist() == [False, True]
    assert_matches_statsmodels(fits[1], X[1::2], y[1::2])


def test_batch_is_bitwise_independent_of_thread_count():
    X, y = simulate_glm("gamma", 20_000)
    one, three = (pr.fit_glm(X, y, family="gamma", groups=np.arange(20_000) % 40, n_threads=count) for count in (1, 3))
    assert_array_equal(one.coef, three.coef)


def test_batch_and_path_round_trip_through_storage(tmp_path):
    X, y = simulate_glm("gamma")
    for model in (pr.fit_glm(X, np.c_[y, 2 * y], family="gamma"), pr.fit_glm_path(X, y, family="gamma", n_alphas=3)):
        pr.save(model, tmp_path / "model")
        assert_array_equal(pr.load(tmp_path / "model")[1].predict(X), model[1].predict(X))
