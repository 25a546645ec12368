"""Parameter uncertainty, precision weights and exposure in distributional fits and trees."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import probreg as pr
from probreg.families import LocationScale, MeanDispersion, get_family
from tests.families.continuous_samples import CONTINUOUS_FAMILIES, sample_family

pytestmark = pytest.mark.filterwarnings("ignore::probreg.errors.RankWarning")  # a constant X stands for no features

ESTIMATORS = [pr.DistributionalRegressor, pr.TreeRegressor]
OPTIONS = {"student_t": {"df": 5}, "tweedie": {"power": 1.5}}
FAMILIES = ["normal", "student_t", "gamma", "inverse_gaussian", "tweedie", "negative_binomial", "poisson"]
# The log-density of the average of w outcomes with mean predictor a and log scale or log dispersion b.
AVERAGE_LOG_DENSITY = {
    "normal": lambda y, a, b, w: stats.norm.logpdf(y, a, np.exp(b) / np.sqrt(w)),
    "student_t": lambda y, a, b, w: stats.t.logpdf(y, 5, a, np.exp(b) / np.sqrt(w)),
    "gamma": lambda y, a, b, w: stats.gamma.logpdf(y, w * np.exp(-b), scale=np.exp(a + b) / w),
    "inverse_gaussian": lambda y, a, b, w: stats.invgauss.logpdf(y, np.exp(a + b) / w, scale=w * np.exp(-b)),
    "tweedie": lambda y, a, b, w: pr.distributions.Tweedie(np.exp(a), np.exp(b) / w, 1.5).log_score(y),
    "negative_binomial": lambda y, a, b, w: stats.nbinom.logpmf(
        np.rint(y * w), w * np.exp(-b), 1 / (1 + np.exp(a + b))
    ),
    "poisson": lambda y, a, b, w: stats.poisson.logpmf(np.rint(y * w), w * np.exp(a)),
}


def simulate(name, row_count, feature_count, rng):
    X = rng.normal(size=(row_count, feature_count))
    signal = 0.5 * X.sum(axis=1) / np.sqrt(feature_count)
    if name in ("normal", "student_t"):
        family = LocationScale(df=OPTIONS.get(name, {}).get("df", np.inf))
    else:
        family = MeanDispersion(base=get_family(name, **OPTIONS.get(name, {})))
    predictors = np.c_[1 + signal, -1 + signal / 3][:, : family.n_predictors]
    return X, family.distribution(predictors).sample(rng=rng).astype(float)


@pytest.mark.filterwarnings("ignore::probreg.errors.FitWarning")
@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("name", FAMILIES)
def test_predict_dist_small_sample_is_calibrated(estimator, name):
    rng, pit_values, gains = np.random.default_rng(0), [], []
    for _ in range(16):
        X, y = simulate(name, 300, 8, rng)
        models = [estimator(name, parameter_uncertainty=flag, **OPTIONS.get(name, {})) for flag in (True, False)]
        widened, plug_in = (model.fit(X[:120], y[:120]).predict_dist(X[120:]) for model in models)
        assert_allclose(widened.mean(), models[1].predict(X[120:]), 1e-12)
        pit_values.append(widened.pit(y[120:], rng=rng))
        gains.append(np.mean(widened.log_score(y[120:]) - plug_in.log_score(y[120:])))
    assert 0.865 < np.mean(np.abs(np.array(pit_values) - 0.5) < 0.45) < 0.935
    assert np.mean(gains) > -2 * stats.sem(gains)


@pytest.mark.parametrize("output_count", [1, 3])
def test_predict_dist_constant_scale_equals_exact_t(output_count):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(25, 3)), rng.normal(size=(20, output_count)).cumsum(axis=1)
    design = np.c_[np.ones(25), X]
    coefficients = np.linalg.lstsq(design[:20], y)[0]
    residuals, df = y - design[:20] @ coefficients, 20 - 4 - output_count + 1
    leverages = np.diag(design[20:] @ np.linalg.solve(design[:20].T @ design[:20], design[20:].T))
    new_y = rng.normal(size=(5, output_count))
    expected = [
        stats.multivariate_t.logpdf(row, mean, residuals.T @ residuals / df * (1 + leverage), df)
        for row, mean, leverage in zip(new_y, design[20:] @ coefficients, leverages, strict=True)
    ]
    columns = {"scale": []} | ({"dependence": []} if output_count > 1 else {})
    distribution = pr.DistributionalRegressor(columns=columns).fit(X[:20], y.squeeze()).predict_dist(X[20:])
    assert_allclose(distribution.log_score(new_y.squeeze()), expected, 1e-6)


@pytest.mark.filterwarnings("ignore::probreg.errors.FitWarning")
@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in CONTINUOUS_FAMILIES),
        ("loglogistic", {"scale": 0.9}),
        ("weibull", {"scale": 2}),
        ("generalized_pareto", {"shape": 0.8}),
        ("box_cox_t", {"power": 0.5, "df": 10}),
    ],
)
def test_predict_dist_mean_equals_predict_also_where_infinite(estimator, name, options):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 2))
    model = estimator(name).fit(X, sample_family(name, rng, 1 + X[:, 0] / 2, **options))
    assert_allclose(model.predict_dist(2 * X).mean(), model.predict(2 * X), 1e-9)


@pytest.mark.parametrize("name", ["normal", "poisson", "gamma"])
def test_predict_dist_of_many_rows_equals_that_of_few(name):
    X, y = simulate(name, 2000, 2, np.random.default_rng(0))
    X = np.column_stack([X + 1000, X[:, 0] + 1000])
    model = pr.DistributionalRegressor(name).fit(X[:80], y[:80])
    assert_allclose(model.predict_dist(X).var()[:20], model.predict_dist(X[:20]).var(), 1e-9)


def test_predict_dist_rare_level_has_separate_df():
    y = np.random.default_rng(0).normal(size=3000)
    frame = pd.DataFrame({"level": ["rare"] * 6 + ["a", "b"] * 1497})
    actual = pr.DistributionalRegressor().fit(frame, y).predict_dist(frame[:1]).interval(0.9)
    assert_allclose(np.ravel(actual), stats.t.interval(0.9, 5, y[:6].mean(), y[:6].std(ddof=1) * np.sqrt(7 / 6)), 0.01)


@pytest.mark.parametrize("options", [{}, {"alpha": 0.05}, {"alpha": 0.01, "l1_ratio": 1}])
@pytest.mark.parametrize("name", FAMILIES)
def test_predict_dist_distant_rows_and_saved_model_stay_valid(name, options, tmp_path):
    X, y = simulate(name, 400, 2, np.random.default_rng(0))
    model = pr.DistributionalRegressor(name, **OPTIONS.get(name, {}), **options).fit(X, y)
    pr.save(model, tmp_path / "model")
    assert pr.load(tmp_path / "model").score(X, y) == model.score(X, y)
    assert np.isfinite(model.predict_dist(30 * X[:20]).log_score(y[:20])).all()


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("name", FAMILIES)
def test_fit_precision_weights_maximizes_likelihood_of_averages(estimator, name):
    rng = np.random.default_rng(0)
    weights = rng.integers(1, 9, 300)
    X, outcomes = simulate(name, weights.sum(), 1, rng)
    y = np.add.reduceat(outcomes, np.cumsum(weights) - weights) / weights
    best = optimize.minimize(lambda b: -AVERAGE_LOG_DENSITY[name](y, *b, weights).sum(), [1, -1], jac="3-point")
    model = estimator(name, weight_type="precision", parameter_uncertainty=False, **OPTIONS.get(name, {}))
    model.fit(np.ones((301, 1)), [*y, np.nan], [*weights, 0])
    X = np.ones((300, 1))
    assert_allclose(model.loglik_, -best.fun, 1e-9)
    assert_allclose(model.score(X, y, weights), -best.fun / 300, 1e-9)
    actual = model.predict_dist(X, sample_weight=weights).log_score(y)
    assert_allclose(actual, AVERAGE_LOG_DENSITY[name](y, *best.x, weights), atol=1e-4)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("name", ["normal", "gamma", "tweedie"])
def test_fit_rescaled_precision_weights_gives_same_score(estimator, name):
    rng = np.random.default_rng(0)
    (X, y), weights = simulate(name, 500, 2, rng), rng.uniform(0.5, 2, 500)
    scores = [estimator(name, weight_type="precision").fit(X, y, w).score(X, y, w) for w in (weights, 1e6 * weights)]
    assert_allclose(*scores, 1e-6)


@pytest.mark.parametrize("power", [0, 1.5, 2, 3])
@pytest.mark.parametrize("has_offset", [False, True])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_fit_exposure_and_offset_equals_glm(estimator, has_offset, power):
    name = {0: "normal", 1.5: "tweedie", 2: "gamma", 3: "inverse_gaussian"}[power]
    rng = np.random.default_rng(0)
    inputs = {"exposure": rng.uniform(0.1, 3, 400)} | ({"offset": rng.normal(size=400) / 2} if has_offset else {})
    X, y = np.ones((400, 1)), simulate(name, 400, 1, rng)[1] * inputs["exposure"]
    y[: 40 * (name == "tweedie")] = 0  # keeps the estimated power inside its range
    model = estimator(name, parameter_uncertainty=False).fit(X, y, **inputs)
    expected = pr.fit_glm(None, y, family=name, **inputs).loglik
    assert_allclose([model.loglik_, 400 * model.score(X, y, **inputs)], expected, 1e-6)


@pytest.mark.parametrize("estimator", [pr.BoostedRegressor, pr.NeuralRegressor])
@pytest.mark.parametrize("name", ["normal", "gamma", "tweedie"])
def test_predict_dist_variance_is_proportional_to_exposure(estimator, name):
    rng = np.random.default_rng(0)
    exposure, X = np.exp(rng.uniform(-2, 2, 1500)), rng.normal(size=(1500, 1))
    family = get_family(name, **OPTIONS.get(name, {}))
    y = family.law(np.ones(1500), exposure, 0.5).sample(rng=rng)
    options = {"n_members": 1, "max_epochs": 10} if estimator is pr.NeuralRegressor else {}
    model = estimator(name, random_state=0, **OPTIONS.get(name, {}), **options).fit(X, y, exposure=exposure)
    for value in (0.1, 10):
        expected = family.law(1.0, 1.0, 0.5).var() * value
        assert_allclose(model.predict_dist(X, exposure=value).var().mean(), expected, 0.15)


@pytest.mark.parametrize("estimator", [*ESTIMATORS, pr.BoostedRegressor, pr.NeuralRegressor])
def test_predict_dist_continuous_proportions_requires_trials(estimator):
    X = np.random.default_rng(0).uniform(size=(60, 2))
    model = estimator("binomial").fit(X[:, :1], X[:, 1])
    assert_allclose(model.score(X[:, :1], X[:, 1]), np.log(0.5), atol=0.05)
    with pytest.raises(ValueError, match="without trials"):
        model.predict_dist(X[:, :1])


@pytest.mark.parametrize("estimator", [*ESTIMATORS, pr.BoostedRegressor])
def test_fit_multinomial_follows_declared_class_order(estimator):
    X, classes = np.random.default_rng(0).normal(size=(60, 1)), ["low", "medium", "high"]
    y = pd.Series(pd.Categorical(classes * 20, classes, ordered=True))
    assert list(estimator("multinomial").fit(X, y).predict_dist(X).classes) == classes


@pytest.mark.filterwarnings("ignore::probreg.errors.FitWarning")
@pytest.mark.parametrize(("name", "row_count", "l1_ratio"), [("normal", 60, 1), ("normal", 100, 0), ("gamma", 100, 0)])
def test_predict_dist_weak_penalty_and_few_rows_is_calibrated(name, row_count, l1_ratio, tmp_path):
    rng, pit_values = np.random.default_rng(0), []
    for _ in range(12):
        X, y = simulate(name, row_count + 200, 30, rng)
        model = pr.DistributionalRegressor(name, alpha=0.05, l1_ratio=l1_ratio).fit(X[:row_count], y[:row_count])
        pit_values.append(model.predict_dist(X[row_count:]).cdf(y[row_count:]))
    assert 0.86 < np.mean(np.abs(np.array(pit_values) - 0.5) < 0.45) < 0.95
    pr.save(model, tmp_path / "model")
    assert pr.load(tmp_path / "model").score(X, y) == model.score(X, y)


@pytest.mark.filterwarnings("ignore::probreg.errors.FitWarning")
def test_predict_dist_overfitted_inverse_gaussian_is_calibrated():
    rng, pit_values = np.random.default_rng(0), []
    for _ in range(12):
        X = rng.normal(size=(400, 20))
        y = rng.wald(np.exp(1.5 + X.sum(axis=1) / 9), 20)
        model = pr.DistributionalRegressor("inverse_gaussian").fit(X[:100], y[:100])
        pit_values.append(model.predict_dist(X[100:]).cdf(y[100:]))
    assert np.mean(np.abs(np.array(pit_values) - 0.5) < 0.45) == pytest.approx(0.9, abs=0.035)
    assert np.mean(np.array(pit_values) > 0.99) < 0.025


@pytest.mark.filterwarnings("ignore::probreg.errors.FitWarning")
@pytest.mark.parametrize(
    ("name", "shape", "alpha", "sample_response"),
    [
        ("poisson", (60, 60), 0.001, lambda rng, mean: rng.poisson(mean)),
        ("weibull", (40, 30), 0.01, lambda rng, mean: mean * rng.weibull(2, len(mean))),
        ("inverse_gaussian", (100, 15), 0, lambda rng, mean: rng.wald(mean, 2)),
    ],
)
def test_predict_dist_overfitted_location_with_offset_is_calibrated(name, shape, alpha, sample_response, tmp_path):
    (row_count, feature_count), rng, pit_values = shape, np.random.default_rng(0), []
    for _ in range(24):
        X, offset = rng.normal(size=(row_count + 200, feature_count)), rng.uniform(2, 3, row_count + 200)
        y = sample_response(rng, np.exp(offset - 1 + 0.5 * X.sum(axis=1) / np.sqrt(feature_count)))
        model = pr.DistributionalRegressor(name, alpha=alpha)
        model.fit(X[:row_count], y[:row_count], offset=offset[:row_count])
        pit_values.append(model.predict_dist(X[row_count:], offset=offset[row_count:]).pit(y[row_count:], rng=rng))
    assert np.mean(np.abs(np.array(pit_values) - 0.5) < 0.45) == pytest.approx(0.9, abs=0.035)
    pr.save(model, tmp_path / "model")
    assert pr.load(tmp_path / "model").score(X, y, offset=offset) == model.score(X, y, offset=offset)


@pytest.mark.filterwarnings("ignore::probreg.errors.FitWarning")
def test_score_weighted_negative_binomial_exceeds_plug_in():
    rng, gains = np.random.default_rng(0), []
    for _ in range(8):
        (X, y), weights = simulate("negative_binomial", 320, 10, rng), rng.lognormal(0, 1, 120)
        models = [pr.DistributionalRegressor("negative_binomial", parameter_uncertainty=flag) for flag in (True, False)]
        widened, plug_in = (model.fit(X[:120], y[:120], weights).score(X[120:], y[120:]) for model in models)
        gains.append(widened - plug_in)
    assert np.mean(gains) > 0.1


def test_fit_free_df_without_maximum_fixes_df():
    levels = []
    for seed in (0, 3, 6, 7):  # those of the first eight whose likelihood has no maximum
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(400, 30))
        y = 0.4 * X[:, 0] + rng.standard_t(5, 400)
        model = pr.DistributionalRegressor("student_t", columns={"scale": []})
        with pytest.warns(pr.SeparationWarning, match="fixes df at 4"):
            model.fit(X[:100], y[:100])
        levels.append(model.predict_dist(X[100:]).cdf(y[100:]))
    assert np.mean(abs(np.array(levels) - 0.5) < 0.45) == pytest.approx(0.9, abs=0.04)
