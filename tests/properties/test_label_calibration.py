"""Out-of-sample calibration of the probabilities that `predict_dist` gives to class labels."""

import pickle

import dask.array as da
import numpy as np
import pytest
from scipy.special import ndtri, softmax
from sklearn.base import clone
from sklearn.datasets import load_wine

import probreg as pr

pytestmark = pytest.mark.filterwarnings("ignore::probreg.errors.FitWarning")

FAMILIES = {2: "binomial", 3: "multinomial"}
PENALTIES = [{}, {"alpha": 1e-3}, {"alpha": 3e-3, "l1_ratio": 1.0}]


def sample_labels(rng, row_count, feature_count, class_count):
    X = rng.normal(size=(row_count, feature_count))
    logits = X @ rng.normal(0, 0.5 / np.sqrt(feature_count), (feature_count, class_count)) + np.arange(class_count) / 2
    return X, (rng.random((row_count, 1)) > softmax(logits, axis=1).cumsum(axis=1)).sum(axis=1)


def predict_log_scores(fit, X, y, **inputs):
    return fit.predict_dist(X, **inputs).log_score(y)


@pytest.mark.parametrize(("row_count", "feature_count"), [(60, 12), (120, 36), (60, 40)])
@pytest.mark.parametrize("class_count", FAMILIES)
@pytest.mark.parametrize("options", [*PENALTIES, None], ids=str)
def test_predict_dist_overfitted_labels_is_calibrated(options, class_count, row_count, feature_count):
    estimator = pr.DistributionalRegressor(FAMILIES[class_count]) if options is None else pr.GLMClassifier(**options)
    rng, pit_values, gains = np.random.default_rng(0), [], []
    for _ in range(6):
        X, y = sample_labels(rng, row_count + 300, feature_count, class_count)
        model, test = clone(estimator).fit(X[:row_count], y[:row_count]), (X[row_count:], y[row_count:])
        pit_values.append(model.predict_dist(test[0]).pit(test[1], rng=rng))
        frequencies = np.bincount(y[:row_count]) / row_count
        gains.append(model.score(*test) - np.log(frequencies[test[1]]).mean())
    assert 0.865 <= np.mean(np.abs(np.array(pit_values) - 0.5) < 0.45) <= 0.935
    assert np.mean(gains) > -0.08


@pytest.mark.parametrize(("row_count", "feature_count", "rate", "alpha"), [(60, 120, 0.15, 1e-3), (800, 25, 0.02, 0)])
@pytest.mark.parametrize("class_count", FAMILIES)
def test_predict_dist_rare_classes_scores_near_true_probabilities(class_count, row_count, feature_count, rate, alpha):
    rng, gains, plug_in_gains = np.random.default_rng(0), [], []
    probabilities = np.r_[1 - rate * (class_count - 1), [rate] * (class_count - 1)]
    for _ in range(6):
        X, y = rng.normal(size=(row_count + 300, feature_count)), rng.choice(class_count, row_count, p=probabilities)
        model, test_X = pr.GLMClassifier(alpha=alpha).fit(X[:row_count], y), X[row_count:]
        gains.append(np.log(model.predict_dist(test_X).probabilities / probabilities) @ probabilities)
        plug_in_gains.append(np.log(model.predict_proba(test_X) / probabilities) @ probabilities)
    assert np.mean(gains) > 0.25 * np.mean(plug_in_gains)


@pytest.mark.parametrize("options", [{"alpha": 1e-4}, {"alpha": 0.02}, {"alpha": 0.02, "l1_ratio": 1.0}], ids=str)
def test_score_distinct_classes_is_as_high_as_plug_in(options):
    X, y = load_wine(return_X_y=True)
    X, is_test = (X - X.mean(axis=0)) / X.std(axis=0), np.arange(len(y)) % 3 > 0
    model = pr.GLMClassifier(**options).fit(X[~is_test], y[~is_test])
    plug_in = clone(model).set_params(parameter_uncertainty=False).fit(X[~is_test], y[~is_test])
    assert model.score(X[is_test], y[is_test]) > plug_in.score(X[is_test], y[is_test]) - 0.02


@pytest.mark.parametrize("feature_count", [12, 40])
@pytest.mark.parametrize("class_count", FAMILIES)
def test_predict_proba_overfitted_or_separated_ignores_parameter_uncertainty(class_count, feature_count):
    X, y = sample_labels(np.random.default_rng(0), 120, feature_count, class_count)
    default, plug_in = (pr.GLMClassifier(parameter_uncertainty=flag).fit(X[:60], y[:60]) for flag in (True, False))
    np.testing.assert_array_equal(default.predict_proba(X), plug_in.predict_proba(X))
    np.testing.assert_array_equal(plug_in.predict_dist(X).probabilities, plug_in.predict_proba(X))


@pytest.mark.parametrize(("class_count", "row_count"), [(2, 60), (3, 120)])
def test_predict_dist_ten_balanced_rows_per_coefficient_equals_predict_proba(class_count, row_count):
    X, y = np.random.default_rng(0).normal(size=(row_count + class_count, 5)), np.arange(row_count + class_count)
    y %= class_count
    model = pr.GLMClassifier().fit(X, y)
    np.testing.assert_array_equal(model.predict_dist(X).probabilities, model.predict_proba(X))


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("class_count", FAMILIES)
@pytest.mark.parametrize("options", PENALTIES, ids=str)
def test_predict_dist_overfitted_labels_agrees_across_containers(options, class_count, fit_intercept, tmp_path):
    rng = np.random.default_rng(1)
    X, y = sample_labels(rng, 160, 14, class_count)
    offset, weights = rng.normal(0.5, 0.3, 160), rng.uniform(0.5, 1.5, 160)
    if class_count > 2:
        offset = offset[:, None] * np.arange(3 if options else 2)
    options = options | {"family": FAMILIES[class_count], "fit_intercept": fit_intercept, "weight_type": "relative"}
    fit = pr.fit_glm(X[:80], y[:80], offset=offset[:80], sample_weight=weights[:80], **options)
    expected = predict_log_scores(fit, X, y, offset=offset)
    assert np.ptp(expected) < 0.8 * np.ptp(fit.family.distribution(fit.linear_predictor(X, offset=offset)).log_score(y))
    assert predict_log_scores(fit, X[:1], y[:1], offset=offset[:1]) == pytest.approx(expected[:1])
    pr.save(fit, tmp_path / "fit")
    np.testing.assert_array_equal(predict_log_scores(pr.load(tmp_path / "fit"), X, y, offset=offset), expected)

    batch = pr.fit_glm(X, y, groups=np.arange(160) // 80, offset=offset, sample_weight=weights, **options)
    np.testing.assert_allclose(predict_log_scores(batch, X, y, groups=0, offset=offset), expected, atol=1e-3)
    np.testing.assert_allclose(predict_log_scores(batch[0], X, y, offset=offset), expected, atol=1e-3)
    chunks = [da.from_array(values[:80], (40, *values.shape[1:])) for values in (X, y, offset, weights)]
    chunked = pr.fit_glm(*chunks[:2], offset=chunks[2], sample_weight=chunks[3], **options)
    # A lasso measures the features' variances about the solver's centers, which differ for chunks.
    tolerance = 0.03 if "l1_ratio" in options else 1e-3
    np.testing.assert_allclose(predict_log_scores(chunked, X, y, offset=offset), expected, atol=tolerance)


@pytest.mark.parametrize("feature_count", [12, 40])
@pytest.mark.parametrize("estimator", [pr.GLMClassifier(), pr.DistributionalRegressor("multinomial")], ids=repr)
def test_predict_dist_overfitted_labels_does_not_depend_on_units(estimator, feature_count):
    rng = np.random.default_rng(0)
    X, y = sample_labels(rng, 120, feature_count, 3)
    scaled = (X + 3) * 10 ** rng.uniform(-3, 3, feature_count)
    expected, actual = (predict_log_scores(clone(estimator).fit(x[:70], y[:70]), x, y) for x in (X, scaled))
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_predict_dist_overfitted_columns_of_y_equal_single_fits_with_any_trials(link):
    X, y = sample_labels(np.random.default_rng(0), 70, 12, 3)
    labels = np.column_stack([y > 0, y > 1]).astype(float)
    batch, fit = (pr.fit_glm(X, values, family="binomial", link=link) for values in (labels, labels[:, 1]))
    expected = fit.predict_dist(X).mean()
    assert np.std(ndtri(expected)) < 0.9 * np.std(ndtri(fit.predict(X).clip(max=1 - 1e-12)))
    np.testing.assert_allclose(batch.predict_dist(X).mean()[:, 1], expected, 1e-5)
    np.testing.assert_allclose(batch.predict_dist(X, trials=5).mean()[:, 1], 5 * expected, 1e-5)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_predict_dist_overfitted_trials_is_calibrated_for_every_link(link):
    rng, pit_values = np.random.default_rng(0), []
    for _ in range(8):
        X, trials = rng.normal(size=(360, 40)), rng.integers(3, 9, 360)
        successes = rng.binomial(trials, 1 / (1 + np.exp(-0.08 * X.sum(axis=1))))
        fit = pr.fit_glm(X[:60], (successes / trials)[:60], trials=trials[:60], family="binomial", link=link)
        pit_values.append(fit.predict_dist(X[60:], trials=trials[60:]).pit(successes[60:], rng=rng))
        np.testing.assert_allclose(fit.predict_dist(X).mean(), fit.predict_dist(X, trials=1).mean())
    assert 0.865 <= np.mean(np.abs(np.array(pit_values) - 0.5) < 0.45) <= 0.935


@pytest.mark.parametrize("family", ["binomial", "poisson", "negative_binomial", "tweedie"])
def test_distributional_predict_dist_level_without_events_expects_some(family):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(300, 2)), np.arange(300) < 10])
    y = rng.poisson(1, 300) * (1 - X[:, 2])
    y = {"binomial": y.clip(max=1), "tweedie": rng.gamma(3 * y, 1 / 3)}.get(family, y)
    model = pr.DistributionalRegressor(family).fit(X, y)
    assert model.predict(X[:10]).sum() < 1e-6
    assert 0.05 < model.predict_dist(X[:10]).mean().sum() < 2


@pytest.mark.parametrize("row_count", [10, 200])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_predict_dist_group_without_events_expects_half_an_event(family, row_count):
    rng, rows = np.random.default_rng(0), slice(row_count)
    X, groups = rng.normal(size=(400, 2)), (np.arange(400) >= row_count).astype(int)
    y, offset = rng.integers(2, size=400) * groups, rng.normal(0, 0.3, 400)
    batch = pr.fit_glm(X, y, groups=groups, offset=offset, family=family)
    fit = pr.fit_glm(X[rows], y[rows], offset=offset[rows], family=family)
    for model, inputs in ((fit, {}), (batch[0], {}), (batch, {"groups": 0})):
        assert model.predict_dist(X[rows], offset=offset[rows], **inputs).mean().sum() == pytest.approx(0.5, rel=0.1)


@pytest.mark.parametrize("frequencies", [[0.8, 0.2], [0.2, 0.8], [0.15, 0.7, 0.15]], ids=str)
def test_predict_dist_wide_ridge_keeps_frequencies_of_unbalanced_classes(frequencies):
    X = np.random.default_rng(0).normal(size=(1080, 160))
    y = np.repeat(np.arange(len(frequencies)), np.rint(80 * np.array(frequencies)).astype(int))
    probabilities = pr.GLMClassifier(alpha=1e-3).fit(X[:80], y).predict_dist(X[80:]).probabilities
    np.testing.assert_allclose(probabilities.mean(axis=0), frequencies, atol=0.035)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize(
    ("estimator", "has_offset"),
    [
        (pr.GLMRegressor("binomial"), False),
        (pr.GLMRegressor("binomial"), True),
        (pr.GLMRegressor("binomial", alpha=1e-3), False),
        (pr.DistributionalRegressor("binomial"), True),
        (pr.DistributionalRegressor("ordinal"), False),
    ],
    ids=str,
)
def test_predict_dist_rare_events_with_strong_signal_keeps_event_total(estimator, has_offset, link):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 25))
    latent = 2 * X[:, 0] + rng.logistic(size=2000)
    y, inputs = (latent > np.quantile(latent, 0.99)).astype(float), {"offset": X[:, 1] / 4 - 3} if has_offset else {}
    model = clone(estimator).set_params(link=link).fit(X, y, **inputs)
    assert model.predict_dist(X, **inputs).sf(0).sum() == pytest.approx(y.sum(), rel=0.05)


def test_predict_dist_several_rare_classes_keeps_their_totals():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 15))
    y = np.argmax(np.column_stack([np.zeros(2000), 1.5 * X[:, :2] - 5.5]) + rng.gumbel(size=(2000, 3)), axis=1)
    probabilities = pr.GLMClassifier().fit(X, y).predict_dist(X).probabilities
    np.testing.assert_allclose(probabilities.sum(axis=0), np.bincount(y), rtol=0.05)


def test_predict_dist_multinomial_with_offset_keeps_totals_on_new_rows():
    rng = np.random.default_rng(0)
    X, offset = rng.normal(size=(20_400, 20)), np.outer(rng.normal(1, 1.5, 20_400), [1, 0])
    y = np.argmax(np.c_[X[:, :2] + offset - [4, 2], np.zeros(len(X))] + rng.gumbel(size=(len(X), 3)), axis=1)
    model = pr.GLMClassifier().fit(X[:400], y[:400], offset=offset[:400])
    probabilities = model.predict_dist(X[400:], offset=offset[400:]).probabilities
    np.testing.assert_allclose(probabilities.mean(axis=0), np.bincount(y[:400]) / 400, rtol=0.1)


@pytest.mark.parametrize("container", ["single", "groups", "columns", "path", "dask", "distributional"])
def test_predict_dist_more_rows_than_label_sample_keeps_weighted_event_total(container):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(8000, 30)), rng.integers(3, size=8000)
    latent = 2.5 * X[:, 0] + rng.logistic(size=8000)
    y = (latent > np.quantile(latent, 0.996)).astype(float)
    features, options = np.where(weights[:, None] > 0, X, np.nan), {"family": "binomial", "sample_weight": weights}
    match container:
        case "single":
            fit = pr.fit_glm(features, y, **options)
        case "groups":
            fit = pr.fit_glm(features, y, groups=np.arange(8000) * (np.arange(8000) < 9), **options)[0]
        case "columns":
            fit = pr.fit_glm(features, np.c_[X[:, 1] + rng.normal(size=8000) > 0, y], **options)[1]
        case "path":
            fit = pr.fit_glm_path(features, y, alphas=[1e-3, 1e-5], **options)[1]
        case "dask":
            options["sample_weight"] = da.from_array(weights, 3000)
            fit = pr.fit_glm(da.from_array(features, (3000, 30)), da.from_array(y, 3000), **options)
        case _:
            fit = pr.DistributionalRegressor("binomial").fit(features, y, sample_weight=weights).result_
    probabilities = fit.predict_dist(X).mean()
    assert len(fit.label_sample) < 3000
    assert probabilities.max() < fit.predict(X).max()
    assert weights @ probabilities == pytest.approx(weights @ y, rel=0.04)


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("container", ["single", "groups", "distributional"])
@pytest.mark.parametrize("serializer", ["save", "pickle"])
def test_serialized_fit_omits_label_sample_and_predicts_equally(serializer, container, class_count, tmp_path):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(120, 14)), rng.integers(class_count, size=120)
    family, inputs = FAMILIES[class_count], {"groups": np.arange(120) % 2} if container == "groups" else {}

    def fit_model():
        if container == "distributional":
            return pr.DistributionalRegressor(family).fit(X, y).result_
        return pr.fit_glm(X, y, family=family, **inputs)

    fit = fit_model()
    if serializer == "save":
        pr.save(fit, tmp_path / "fit.probreg")
    loaded = pr.load(tmp_path / "fit.probreg") if serializer == "save" else pickle.loads(pickle.dumps(fit))
    assert fit.label_sample is not None and loaded.label_sample is None
    pairs = [(loaded, fit_model(), inputs)] + ([(loaded[1], fit[1], {})] if inputs else [])
    for actual, expected, arguments in pairs:
        scores = (model.predict_dist(X, **arguments).log_score(y) for model in (actual, expected))
        np.testing.assert_allclose(*scores, rtol=1e-6)
