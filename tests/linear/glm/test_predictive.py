"""Parameter uncertainty, exposures and precision weights in a GLM's predictive distribution."""

import dataclasses

import dask.array as da
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import probreg as pr
from tests.linear.glm.naive import sample_response
from tests.linear.glm.problems import create_mixed_design, simulate_glm

FAMILIES = ["normal", "binomial", "poisson", "gamma", "inverse_gaussian", "tweedie", "negative_binomial"]


def measure_calibration(family, row_count, feature_count, replication_count, **options):
    """Return the coverage of 90% intervals, and the gain in log score over the plug-in distribution."""
    rng, pit_values, gains = np.random.default_rng(0), [], []
    trials = {"trials": 20} if family == "binomial" else {}
    for _ in range(replication_count):
        X = rng.normal(size=(row_count + 150, feature_count))
        predictor, ones = 0.25 * X[:, :4].sum(axis=1), np.ones(len(X))
        mean = {"normal": predictor / 10, "binomial": special.expit(predictor)}.get(family, np.exp(1.5 + predictor))
        y = sample_response(family, mean, trials.get("trials", 1) * ones, ones, rng)
        fit = pr.fit_glm(X[:row_count], y[:row_count], family=family, **trials, **options)
        plug_in = dataclasses.replace(fit, parameter_uncertainty=False).predict_dist(X[row_count:], **trials)
        distribution = fit.predict_dist(X[row_count:], **trials)
        outcomes = np.rint(20 * y[row_count:]) if trials else y[row_count:]
        pit_values.append(distribution.pit(outcomes, rng=rng))
        gains.append(distribution.log_score(outcomes) - plug_in.log_score(outcomes))
    return np.mean(np.abs(np.array(pit_values) - 0.5) < 0.45), np.mean(gains)


@pytest.mark.parametrize("family", FAMILIES)
def test_predict_dist_with_many_features_is_calibrated(family):
    coverage, gain = measure_calibration(family, 80, 20, 30)
    assert 0.865 < coverage < 0.935 and gain > 0.01


@pytest.mark.parametrize(("family", "alpha"), [("normal", 0.01), ("poisson", 0.1), ("gamma", 0.04)])
@pytest.mark.parametrize("l1_ratio", [0.5, 1])
def test_predict_dist_of_wide_lasso_is_calibrated(family, alpha, l1_ratio):
    coverage, gain = measure_calibration(family, 80, 120, 12, alpha=alpha, l1_ratio=l1_ratio)
    assert 0.865 < coverage < 0.935 and gain > 0.01


def test_predict_dist_of_interpolating_count_ridge_is_calibrated():
    coverage, gain = measure_calibration("poisson", 40, 400, 10, alpha=0.003)
    assert 0.865 < coverage < 0.935 and gain > 0.1


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "gamma", "binomial"])
@pytest.mark.parametrize(("row_count", "feature_count"), [(40, 30), (60, 60)])
def test_predict_dist_weak_penalty_near_interpolation_is_calibrated(family, row_count, feature_count):
    coverage, gain = measure_calibration(family, row_count, feature_count, 12, alpha=0.001)
    assert 0.865 < coverage < 0.935 and gain > 1


@pytest.mark.parametrize(("row_count", "feature_count", "alpha"), [(66, 22, 0), (50, 100, 0.002)])
def test_predict_dist_overfitted_skewed_inverse_gaussian_is_calibrated(row_count, feature_count, alpha):
    rng, pit_values = np.random.default_rng(0), []
    for _ in range(15):
        X = rng.normal(size=(row_count + 150, feature_count))
        y = rng.wald(np.exp(1.5 + 0.25 * X[:, :4].sum(axis=1)), 2)
        fit = pr.fit_glm(X[:row_count], y[:row_count], family="inverse_gaussian", alpha=alpha)
        pit_values.append(fit.predict_dist(X[row_count:]).cdf(y[row_count:]))
    assert np.mean(np.abs(np.array(pit_values) - 0.5) < 0.45) == pytest.approx(0.9, abs=0.035)
    assert np.mean(np.array(pit_values) > 0.99) < 0.035


@pytest.mark.parametrize("name", ["offset", "exposure"])
def test_predict_dist_overfitted_mean_scales_with_offset_also_in_batch(name):
    rng = np.random.default_rng(0)
    X, y, factors = rng.normal(size=(40, 36)), rng.poisson(3, (40, 2)), rng.uniform(0.5, 2, 40)
    inputs, doubled = ({name: np.log(values) if name == "offset" else values} for values in (factors, 2 * factors))
    fits = pr.fit_glm(X, y, family="poisson", alpha=0.001, **inputs)
    means = fits[0].predict_dist(-X, **inputs).mean()
    assert np.log(means / factors).std() < np.log(fits[0].predict(-X, **inputs) / factors).std() / 2
    assert_allclose(fits.predict_dist(-X, **doubled).mean()[:, 0], 2 * means)


@pytest.mark.parametrize("name", ["poisson", "negative_binomial", "gamma", "inverse_gaussian", "tweedie"])
def test_build_predictive_huge_error_keeps_upper_quantile_above_mean(name):
    family = pr.families.get_family(name, **({"power": 1.5} if name == "tweedie" else {}))
    distribution = family.build_predictive(np.full(4, 3.0), None, 0.01, np.array([1, 5, 100, 1e8]))
    assert (distribution.ppf(0.95) > 2.5 * np.exp(3)).all()
    assert (np.diff(distribution.var()) > 0).all()


@pytest.mark.parametrize("family", ["normal", "gamma", "inverse_gaussian"])
def test_predict_dist_without_residuals_raises_or_is_nan_in_batch(family):
    rng = np.random.default_rng(0)
    X, y, groups = rng.normal(size=(23, 2)), rng.uniform(1, 2, 23), np.arange(23) < 3
    with pytest.raises(ValueError, match="more observations than coefficients"):
        pr.fit_glm(X[:3], y[:3], family=family).predict_dist(X)
    scores = pr.fit_glm(X, y, family=family, groups=groups).predict_dist(X, groups=groups).log_score(y)
    assert_array_equal(np.isnan(scores), groups)


def test_predict_dist_of_ridge_without_information_is_calibrated():
    coverage, gain = measure_calibration("normal", 100, 2001, 4, alpha=1)
    assert 0.85 < coverage < 0.95 and gain > 1


@pytest.mark.parametrize("is_weighted", [False, True])
def test_normal_prediction_interval_equals_least_squares(is_weighted):
    X, y = simulate_glm("normal", 25)
    weights = np.random.default_rng(1).uniform(0.2, 9, 25) if is_weighted else None
    fit = pr.fit_glm(X, y, family="normal", sample_weight=weights, weight_type="precision")
    reference = sm.WLS(y, sm.add_constant(X), 1.0 if weights is None else weights).fit()
    expected = reference.get_prediction(sm.add_constant(3 * X), weights=1.0 if weights is None else weights)
    interval = fit.predict_dist(3 * X, sample_weight=weights).interval(0.9)
    assert_allclose(np.transpose(interval), expected.conf_int(obs=True, alpha=0.1), rtol=1e-9)


@pytest.mark.parametrize("family", [name for name in FAMILIES if name not in ("binomial", "negative_binomial")])
def test_total_with_exposure_equals_rate_with_precision_weight(family):
    rng = np.random.default_rng(0)
    X, exposure = rng.normal(size=(200, 2)), rng.uniform(0.05, 3, 200)
    y = sample_response(family, np.exp(0.3 * X[:, 0]), exposure, np.ones(200), rng)
    total = pr.fit_glm(X, y, family=family, exposure=exposure)
    rate = pr.fit_glm(X, y / exposure, family=family, sample_weight=exposure, weight_type="precision")
    assert_allclose([*total.coef, total.dispersion], [*rate.coef, rate.dispersion], rtol=1e-6)
    assert_allclose(pr.inference.infer(total).std_errors, pr.inference.infer(rate).std_errors, rtol=1e-6)
    expected = exposure * rate.predict_dist(X, sample_weight=exposure).ppf(0.8)
    assert_allclose(total.predict_dist(X, exposure=exposure).ppf(0.8), expected, rtol=1e-5)


@pytest.mark.parametrize("family", ["normal", "tweedie", "binomial"])
def test_rows_without_exposure_or_trials_are_not_observations(family):
    X, y = simulate_glm(family, 200)
    size, name = np.arange(200) % 3, "trials" if family == "binomial" else "exposure"
    y[size == 0] = 0
    fit = pr.fit_glm(X, y, family=family, **{name: size})
    expected = pr.fit_glm(X[size > 0], y[size > 0], family=family, **{name: size[size > 0]})
    assert_allclose([fit.n_obs, fit.loglik, fit.dispersion], [expected.n_obs, expected.loglik, expected.dispersion])
    assert_allclose(fit.information.std_errors(), expected.information.std_errors(), rtol=1e-6)
    assert_array_equal(fit.predict_dist(X[:2], **{name: 0}).interval(0.9), np.zeros((2, 2)))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("options", [{}, {"alpha": 0.01}, {"alpha": 0.01, "l1_ratio": 0.5}])
@pytest.mark.parametrize(("weight_type", "column_count"), [("relative", 0), ("precision", 1), ("precision", 2)])
def test_batch_predicts_as_its_single_fits(family, options, weight_type, column_count):
    design, rng = create_mixed_design(240), np.random.default_rng(0)
    groups, weights = np.arange(240) % 2, rng.integers(1, 4, 240)
    responses = np.column_stack([simulate_glm(family, 240, seed=seed)[1] for seed in (1, 2)])
    inputs = {"trials" if family == "binomial" else "exposure": 2} | {"sample_weight": weights}
    y = responses[:, :column_count] if column_count else responses[:, 0]
    fits = pr.fit_glm(design, y, family=family, groups=groups, weight_type=weight_type, **inputs, **options)
    inputs["sample_weight"] = 3 if column_count else None
    variance = fits.predict_dist(design, groups=groups, **inputs).var()
    fit = fits[1][-1] if column_count else fits[1]
    assert_allclose(variance.reshape(240, -1)[1::2, -1], fit.predict_dist(design[1::2], **inputs).var(), rtol=1e-6)


def test_dask_prediction_equals_prediction_in_memory():
    X, y = simulate_glm("gamma", 60)
    weights, chunked = np.linspace(0.5, 2, 60), da.from_array(X, (25, -1))
    options = {"family": "gamma", "weight_type": "precision", "sample_weight": weights}
    actual = pr.fit_glm(chunked, y, **options).predict_dist(chunked, sample_weight=weights).ppf(0.9).compute()
    assert_allclose(actual, pr.fit_glm(X, y, **options).predict_dist(X, sample_weight=weights).ppf(0.9), rtol=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("distance", [1e2, 1e6, 1e200])
def test_predict_dist_far_from_training_rows_is_finite(family, distance):
    X, y = simulate_glm(family, 40, 1)
    X, y = np.column_stack([np.tile(X[:, 0], 2), np.repeat([-1, 1], 40)]), np.tile(y, 2)
    fit = pr.fit_glm(X, y, family=family, link="log" if family == "normal" else None)
    fit = dataclasses.replace(fit, coef=fit.coef * [1, 0])
    rows = np.array([[0, distance], [100 / fit.coef[0], distance], [-100 / fit.coef[0], 0]])
    distribution = fit.predict_dist(rows, **({"trials": 5} if family == "binomial" else {}))
    assert np.isfinite([distribution.mean(), *distribution.interval(0.9), distribution.cdf(1)]).all()
    assert not np.isnan(distribution.log_score(1)).any()


@pytest.mark.parametrize("family", ["binomial", "poisson", "tweedie", "negative_binomial"])
def test_separated_and_aliased_coefficients_leave_other_rows_as_without_them(family):
    X, y = simulate_glm(family, 300)
    is_empty, trials = np.arange(300) < 3, {"trials": 4} if family == "binomial" else {}
    y[is_empty], design = 0, np.column_stack([X, X[:, 0], is_empty])
    with pytest.warns(pr.SeparationWarning), pytest.warns(pr.RankWarning):
        distribution = pr.fit_glm(design, y, family=family).predict_dist(design, **trials)
    expected = pr.fit_glm(X[3:], y[3:], family=family).predict_dist(X[3:], **trials)
    assert_allclose(distribution.var()[3:], expected.var(), rtol=0.01)
    assert 0.1 < distribution.sf(0)[:3].sum() < 2


@pytest.mark.filterwarnings("ignore::probreg.SeparationWarning")
@pytest.mark.parametrize("family", ["binomial", "poisson", "tweedie", "negative_binomial", "multinomial"])
@pytest.mark.parametrize("empty_level", [0, 7])
def test_predict_dist_level_without_events_expects_about_one_event(family, empty_level):
    levels, y = np.arange(600) % 20, simulate_glm(family, 600)[1]
    is_empty, X = levels == empty_level, pr.Factor(levels, 20)
    y[is_empty] = y[y != y[0]][0] if family == "multinomial" else 0
    fit = pr.fit_glm(X, y, family=family)
    means = fit.predict_dist(X).mean()
    probabilities = means if family == "multinomial" else fit.predict_dist(X).sf(0)
    assert 0.1 < np.min(probabilities[is_empty].sum(axis=0)) < 3
    assert_allclose(means[~is_empty], fit.predict(X)[~is_empty], atol=1e-9)
    assert np.min(fit.predict(X)[is_empty]) < 1e-9
    groups, stacked_X = np.repeat([0, 1], 600), pr.Factor(np.r_[levels, np.arange(600) // 30], 20)
    fits = pr.fit_glm(stacked_X, np.tile(y, 2), family=family, groups=groups)
    assert_allclose(fits.predict_dist(X, groups=0).mean(), means, rtol=0.02)


def test_predict_dist_completely_separated_classes_has_finite_scores():
    X = np.random.default_rng(0).normal(size=(30, 2))
    with pytest.warns(pr.SeparationWarning):
        fits = [pr.fit_glm(unit * X, X[:, 0] > 0, family="binomial") for unit in (1, 1e6)]
    scores = fits[0].predict_dist(X).log_score(X[:, 0] < 0)
    assert -15 < scores.min() < scores.mean() < -1
    assert_allclose(fits[1].predict_dist(1e6 * X).log_score(X[:, 0] < 0), scores, rtol=0.01)


def test_predict_dist_of_continuous_proportions_raises_and_score_works():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(50, 1)), rng.beta(6, 4, 50)
    model = pr.GLMRegressor("binomial").fit(X, y)
    with pytest.raises(ValueError, match="proportions without trials"):
        model.predict_dist(X)
    assert model.score(X, y) == pytest.approx(model.loglik_ / 50)
    grouped = pr.fit_glm(X, np.rint(7 * y) / 7, family="binomial", sample_weight=7)
    assert_allclose(grouped.predict_dist(X).mean(), grouped.predict(X))


@pytest.mark.parametrize("family", FAMILIES)
def test_score_with_precision_weights_is_mean_loglik(family):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(60, 1)), rng.integers(1, 6, 60)
    y = sample_response(family, np.full(60, 0.6), np.ones(60), weights, rng)
    model = pr.GLMRegressor(family, weight_type="precision", parameter_uncertainty=False).fit(X, y, weights)
    assert model.score(X, y, weights) == pytest.approx(model.loglik_ / 60)


def test_invalid_precision_weights_raise():
    X, y = simulate_glm("multinomial", 30)
    with pytest.raises(ValueError, match="multinomial family has no distribution"):
        pr.fit_glm(X, y, family="multinomial", weight_type="precision")
    with pytest.raises(ValueError, match='requires a fit with weight_type="precision"'):
        pr.fit_glm(X, y, family="poisson").predict_dist(X, sample_weight=2)
    with pytest.raises(ValueError, match=r"sample_weight is 0\.0 in row 0"):
        pr.fit_glm(X, y, family="poisson", weight_type="precision").predict_dist(X, sample_weight=0)


@pytest.mark.parametrize("family", ["binomial", "poisson", "tweedie", "negative_binomial"])
@pytest.mark.parametrize("link", ["identity", "sqrt"])
def test_level_of_zeros_is_flagged_as_boundary(family, link):
    level = np.arange(120) % 3
    for seed in range(4):
        y, X = simulate_glm(family, 120, seed=seed)[1], pr.Factor(level, 3)
        assert not pr.fit_glm(X, y, family=family, link=link).on_boundary
        fit = pr.fit_glm(X, y * (level < 2), family=family, link=link)
        assert fit.converged and fit.boundary_parameters.tolist() == [True, False, True]


@pytest.mark.parametrize("trials", [None, 4])
def test_predict_dist_binomial_fractional_precision_keeps_the_mean(trials):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(200, 2)), rng.uniform(0.3, 3, 200)
    y = rng.binomial(trials or 1, 0.4, 200) / (trials or 1)
    model = pr.GLMRegressor("binomial", weight_type="precision").fit(X, y, sample_weight=weights, trials=trials)
    distribution = model.predict_dist(X, sample_weight=weights, trials=trials)
    assert_allclose(distribution.mean(), model.predict(X) * (trials or 1))
    assert np.isfinite(model.score(X, y, sample_weight=weights, trials=trials))
