"""Invariances, degenerate data and invalid inputs of boosting and neural nets."""

import _thread
import pickle
import signal
import threading

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probreg as pr

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 3))
NOISE = RNG.normal(size=400)
Y = 2 * X[:, 0] + np.exp(X[:, 1] / 2) * NOISE / 2


def compute_scores(model, X=X, y=Y):
    return model.predict_dist(X).log_score(y)


def test_fit_any_thread_count_and_row_order_is_bitwise_identical(learner, capfd):
    y, order = Y.round(1), np.random.default_rng(1).permutation(len(Y))
    expected = compute_scores(learner(n_threads=1).fit(X, y))
    assert_array_equal(compute_scores(learner(n_threads=2).fit(np.asfortranarray(X[order]), y[order])), expected)
    assert not np.array_equal(compute_scores(learner(random_state=1).fit(X, y)), expected)
    assert capfd.readouterr() == ("", "")


def test_boosting_lightgbm_threads_are_bitwise_identical():
    features = np.random.default_rng(0).normal(size=(12_000, 10))
    models = (pr.BoostedRegressor(n_folds=1, n_estimators=10, random_state=0, n_threads=n) for n in (1, 2))
    assert_array_equal(*(compute_scores(model.fit(features, features[:, 0] ** 2), features[:400]) for model in models))


@pytest.mark.parametrize("family", ["normal", "student_t"])
@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_fit_rescaled_data_is_equivariant(learner, family, unit):
    transformed = X * [unit, 1 / unit, 1] + [0, 0, 1.7e9]
    score = learner(family=family).fit(transformed, (Y + 1e6) * unit).score(transformed, (Y + 1e6) * unit)
    assert_allclose(score + np.log(unit), learner(family=family).fit(X, Y).score(X, Y), atol=0.02)


def test_fit_integer_weights_equals_repeated_rows(learner):
    weights = np.random.default_rng(1).integers(0, 4, len(Y))
    invalid_inputs = np.where(weights[:, None] > 0, X, np.inf), np.where(weights > 0, Y, np.nan)
    repeated = learner().fit(X.repeat(weights, axis=0), Y.repeat(weights))
    assert_array_equal(compute_scores(learner().fit(*invalid_inputs, sample_weight=weights)), compute_scores(repeated))


def test_fit_tiny_weights_predicts_weighted_mean(learner):
    y, weights = (NOISE > 0) + 0.0, np.where(NOISE > 0, 3e-30, 1e-30)
    mean = learner(family="binomial").fit(X, y, sample_weight=weights).predict(X).mean()
    assert_allclose(mean, np.average(y, weights=weights), atol=0.03)


def test_fit_repeated_discrete_rows_are_not_merged(learner):
    indicators = (X[:, :2] > 0).astype(int)
    y = indicators[:, 0] ^ indicators[:, 1]
    assert_allclose(learner().fit(indicators, y).predict(indicators), y, atol=0.02)


@pytest.mark.parametrize("family", ["normal", "student_t", "gamma", "poisson", "negative_binomial", "tweedie"])
@pytest.mark.parametrize("rows", [2, 9])
def test_fit_tiny_sample_gives_finite_scores(learner, family, rows):
    y = np.arange(1.0, rows + 1)
    assert compute_scores(learner(family=family).fit(X[:rows], y), X[:rows], y).min() > -8


@pytest.mark.parametrize("features", [None, np.ones((400, 2))])
def test_fit_without_usable_features_predicts_marginal_distribution(learner, features):
    distribution = learner().fit(features, Y).predict_dist(features)
    assert_allclose(distribution.mean(), Y.mean(), atol=0.1)
    assert_allclose(distribution.std(), Y.std(), rtol=0.05)


@pytest.mark.parametrize("family", ["normal", "student_t"])
@pytest.mark.parametrize("y", [np.maximum(Y - 1.5, 0), np.sign(X[:, 0]), Y.round()], ids=["zeros", "exact", "rounded"])
def test_fit_tied_outputs_keeps_scale_positive(learner, family, y):
    distribution = learner(family=family).fit(X[:300], y[:300]).predict_dist(X[300:])
    assert np.isfinite(distribution.log_score(y[300:])).all()
    assert np.median(distribution.log_score(y[300:])) > -1.5


def test_fit_outliers_in_x_and_y_preserves_score(learner):
    features, y = X.copy(), Y.copy()
    features[0, 0], y[1] = 1e200, 1e9
    model = learner(family="student_t").fit(features, y)
    assert model.score(X[2:], Y[2:]) > -1.1
    assert np.isfinite(compute_scores(model, X * 1e300)).all()


def test_fit_frame_with_levels_recovers_rates_and_round_trips(learner, tmp_path):
    level = np.random.default_rng(1).integers(0, 6, len(Y))
    frame = pd.DataFrame({"x": X[:, 0], "area": np.array(list("abcdef"))[level], "years": np.exp(X[:, 1] / 2)})
    rate = np.array([3, 20, 5, 40, 2, 10])[level]
    frame["claims"] = np.random.default_rng(2).poisson(rate * frame["years"])
    model = learner(family="poisson", exposure="years").fit(frame, "claims")
    assert np.abs(np.log(model.predict(frame.iloc[:, ::-1]) / (rate * frame["years"]))).mean() < 0.12
    pr.save(model, tmp_path / "model")
    for copy in (pr.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert copy.score(frame) == model.score(frame)


def test_load_joint_outputs_keeps_names(learner, tmp_path):
    y = pd.DataFrame({"a": Y, "b": 100 + NOISE})
    model = learner(family="student_t").fit(X, y)
    pr.save(model, tmp_path / "model")
    assert_array_equal(
        compute_scores(pr.load(tmp_path / "model"), X, y[["b", "a"]]), compute_scores(model, X, y.to_numpy())
    )


@pytest.mark.parametrize(
    ("options", "inputs", "message"),
    [
        ({}, {"X": np.where(X > 2.5, np.inf, X)}, "X contains infinity in row"),
        ({}, {"y": np.r_[Y[:-1], np.nan]}, "y contains NaN in row 399"),
        ({}, {"y": np.ones(400)}, "no spread"),
        ({"family": "gamma"}, {}, "gamma family needs y to be"),
        ({"family": "poisson"}, {"y": np.ones(400), "exposure": -np.ones(400)}, "exposure is -1.0 in row 0"),
        ({"family": "poisson"}, {"y": np.ones(400), "trials": np.ones(400)}, "takes no trials"),
        ({"learning_rate": 0}, {}, "learning_rate must be"),
        ({"random_state": "a"}, {}, "must be a non-negative integer"),
    ],
)
def test_fit_invalid_input_raises(learner, options, inputs, message):
    with pytest.raises(ValueError, match=message):
        learner(**options).fit(**{"X": X, "y": Y} | inputs)


def test_predict_after_offset_fit_requires_offset(learner):
    model = learner().fit(X, Y + 100 * NOISE, offset=100 * NOISE)
    assert_allclose(model.predict(X, offset=7.0), model.predict(X, offset=0.0) + 7)
    assert model.score(X, Y + 100 * NOISE, offset=100 * NOISE) > -1.1
    with pytest.raises(ValueError, match="need offset="):
        model.predict(X)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("NeuralRegressor", {"max_epochs": 10**6, "early_stopping": False}),
        ("BoostedRegressor", {"n_estimators": 10**6, "early_stopping_rounds": None}),
    ],
)
def test_fit_keyboard_interrupt_stops(name, options):
    # A job that a shell starts in the background ignores SIGINT, and this fit would never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    getattr(pr, name)().fit(X[:5], Y[:5])
    threading.Timer(0.2, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        getattr(pr, name)(**options).fit(X, Y)
