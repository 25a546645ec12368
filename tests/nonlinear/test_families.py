"""On simulated data, each learner must achieve most of the true distribution's gain over the constant fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, softmax

import probreg as pr
from probreg import distributions

ROWS = 2000
TRAIN, TEST = slice(ROWS), slice(ROWS, None)
X = np.random.default_rng(0).uniform(-1, 1, (2 * ROWS, 3))
SIGNAL, SCALE = np.sin(2.5 * X[:, 0]), np.exp(X[:, 1] - 0.7)
MEAN, EXPOSURE = np.exp(1 + SIGNAL), np.random.default_rng(1).uniform(0.2, 2, len(X))
TRIALS = np.ceil(4 * EXPOSURE)

CASES = {
    "normal": (stats.norm(SIGNAL, SCALE), {}),
    "student_t": (stats.t(3, SIGNAL, SCALE), {}),
    "poisson": (stats.poisson(MEAN * EXPOSURE), {"exposure": EXPOSURE}),
    "binomial": (stats.binom(TRIALS.astype(int), expit(2 * SIGNAL)), {"trials": TRIALS}),
    "gamma": (stats.gamma(2 / SCALE, scale=MEAN * EXPOSURE * SCALE / 2), {"offset": np.log(EXPOSURE)}),
    "inverse_gaussian": (stats.invgauss(MEAN * SCALE / 9, scale=9 / SCALE), {}),
    "negative_binomial": (stats.nbinom(1 / SCALE, 1 / (1 + 4 * MEAN * EXPOSURE * SCALE)), {"exposure": EXPOSURE}),
}


def select_rows(inputs, rows):
    return {name: values[rows] for name, values in inputs.items()}


def assert_near_truth(learner, y, true_scores, inputs=None, min_fraction=0.85, **options):
    inputs = inputs or {}
    model, null_model = (learner(**options).fit(x[TRAIN], y[TRAIN], **select_rows(inputs, TRAIN)) for x in (X, 0 * X))
    score, baseline = (fit.score(X[TEST], y[TEST], **select_rows(inputs, TEST)) for fit in (model, null_model))
    truth = true_scores[TEST].mean()
    assert truth + 0.02 > score > baseline + min_fraction * (truth - baseline)
    assert abs(model.held_out_score_ - score) < 0.15
    return model


@pytest.mark.parametrize("family", CASES)
def test_fit_one_output_approaches_true_score(learner, family):
    distribution, inputs = CASES[family]
    draws = distribution.rvs(random_state=2)
    scores = distribution.logpmf(draws) if hasattr(distribution.dist, "pmf") else distribution.logpdf(draws)
    model = assert_near_truth(learner, draws / inputs.get("trials", 1), scores, inputs, family=family)
    mean = model.predict_dist(X, **inputs).mean()
    assert_allclose(model.predict(X, **inputs) * inputs.get("trials", 1), mean, rtol=1e-9, atol=1e-12)


def predict_first_component(model):
    distribution = model.predict_dist(X)
    return getattr(distribution, "components", [distribution])[0]


def test_fit_auto_df_is_estimated_from_residuals(learner):
    y = 20 * SIGNAL + stats.t(3).rvs(len(X), random_state=0)
    df = predict_first_component(learner(family="student_t").fit(X, y)).df
    assert np.ptp(df) == 0
    assert 2.4 < df[0] < 4
    assert predict_first_component(learner(family="student_t", df=5).fit(X[:100], y[:100])).df == 5


def test_fit_varying_df_depends_on_features(learner):
    y = stats.t(np.where(X[:, 0] > 0, 1.5, 30)).rvs(random_state=0)
    df = predict_first_component(learner(family="student_t", df="varying").fit(X, y)).df
    assert np.median(df[X[:, 0] > 0.2]) < 2.5 < 4 < np.median(df[X[:, 0] < -0.2])


def test_fit_tweedie_power_is_estimated_given_features(learner):
    distribution = distributions.Tweedie(np.exp(2 * SIGNAL), 1.0, 1.3)
    y = distribution.rvs(random_state=0)
    model = assert_near_truth(learner, y, distribution.log_score(y), family="tweedie")
    assert abs(model.family_.base.power - 1.3) < 0.05


def test_fit_multinomial_approaches_true_score(learner):
    fractions = softmax(np.column_stack([2 * SIGNAL, 2 * X[:, 1], 0 * SIGNAL]), axis=1)
    y = np.random.default_rng(0).multinomial(1, fractions).argmax(axis=1)
    model = assert_near_truth(learner, 10 * y, np.log(fractions[np.arange(len(y)), y]), family="multinomial")
    assert_allclose(model.predict(X).sum(axis=1), 1)


@pytest.mark.parametrize(("family", "df"), [("normal", np.inf), ("student_t", 4)])
def test_fit_varying_correlation_approaches_true_score(learner, family, df):
    spherical = stats.multivariate_t(np.zeros(2), df=df) if df < np.inf else stats.multivariate_normal(np.zeros(2))
    errors, correlation = spherical.rvs(len(X), random_state=0), 0.9 * X[:, 2]
    residual_scale = np.sqrt(1 - correlation**2)
    second = 100 * (X[:, 1] + correlation * errors[:, 0] + residual_scale * errors[:, 1])
    y = np.column_stack([SIGNAL + SCALE * errors[:, 0], second])
    assert_near_truth(learner, y, spherical.logpdf(errors) - np.log(100 * SCALE * residual_scale), family=family)


def test_fit_normal_exposure_large_units_approaches_true_score(learner):
    distribution = stats.norm(1e6 * SIGNAL * EXPOSURE, 1e6 * SCALE * np.sqrt(EXPOSURE))
    y = distribution.rvs(random_state=0)
    assert_near_truth(learner, y, distribution.logpdf(y), {"exposure": EXPOSURE})


def test_fit_constrained_link_raises(learner):
    with pytest.raises(ValueError, match="Use the log link"):
        learner(family=pr.families.Gamma(link="identity")).fit(X, MEAN)


def test_fit_wide_offset_range_approaches_true_score(learner):
    offset = np.tile(30 * X[TRAIN, 2], 2)
    distribution = stats.gamma(4, scale=MEAN * np.exp(offset))
    y = distribution.rvs(random_state=0)
    assert_near_truth(learner, y, distribution.logpdf(y), {"offset": offset}, family="gamma")


def test_score_strongly_correlated_outputs_matches_held_out_score(learner):
    rng = np.random.default_rng(0)
    y = (SIGNAL + rng.normal(size=len(X)))[:, None] + rng.normal(size=(len(X), 3)) / 100
    model = learner().fit(X[TRAIN], y[TRAIN])
    assert model.score(X[TEST], y[TEST]) > max(model.held_out_score_ - 0.1, 4)
