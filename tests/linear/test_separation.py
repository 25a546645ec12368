"""An outcome that some rows never had keeps a positive predictive probability: about half an event in those rows."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import probreg as pr

pytestmark = pytest.mark.filterwarnings("ignore::probreg.errors.FitWarning")

ROW_COUNT = 200
LEVELS = np.arange(ROW_COUNT) % 5
FEATURE = np.random.default_rng(0).normal(size=ROW_COUNT)
X = np.column_stack([FEATURE, np.eye(5)[LEVELS, 1:]])
FRAME = pd.DataFrame({"x": FEATURE, "g": pd.Categorical(LEVELS), "h": pd.Categorical(np.arange(ROW_COUNT) // 25)})
ZEROS = np.zeros(ROW_COUNT)
GLM_FAMILIES = ["poisson", "negative_binomial", "tweedie", "binomial"]
ZERO_MODIFIED = [f"{kind}_{base}" for kind in ("zero_inflated", "hurdle") for base in ("poisson", "negative_binomial")]
LINKS = [("binomial", link) for link in ("probit", "cloglog", "log")] + [("poisson", "identity"), ("poisson", "sqrt")]


def simulate(family, empty_level):
    """Return outcomes that are 0 in every row of one level."""
    rng = np.random.default_rng(1)
    y = rng.poisson(rng.gamma(2, 0.6, ROW_COUNT)) * (empty_level != LEVELS)
    return y.clip(max={"binomial": 1, "ordinal": 2, "multinomial": 2}.get(family)).astype(float)


def count_events(distribution, rows=slice(None)):
    return (1 - distribution.cdf(0))[rows].sum()


@pytest.mark.parametrize("options", [{}, {"alpha": 0.1}, {"alpha": 0.1, "l1_ratio": 1.0}], ids=str)
@pytest.mark.parametrize(("family", "link"), [(family, None) for family in GLM_FAMILIES] + LINKS)
def test_glm_predict_dist_no_events_expects_half_an_event(family, link, options):
    fit = pr.fit_glm(X, ZEROS, family=family, link=link, **options)
    assert count_events(fit.predict_dist(X)) == pytest.approx(0.5, abs=0.1)
    assert np.all(fit.predict_dist(X).log_score(1.0) > -15)
    assert fit.predict(X).max() < 1e-6


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "log"])
@pytest.mark.parametrize("estimator", [pr.GLMRegressor, pr.DistributionalRegressor])
def test_predict_dist_only_successes_expects_half_a_failure(estimator, link):
    model = estimator("binomial", link=link).fit(X, ZEROS + 1)
    assert model.predict_dist(X).cdf(0).sum() == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.parametrize("family", GLM_FAMILIES[:2])
@pytest.mark.parametrize("estimator", [pr.GLMRegressor, pr.DistributionalRegressor])
def test_predict_dist_no_events_does_not_depend_on_exposure_unit(estimator, family, unit):
    exposure = unit * (1 + LEVELS)
    for inputs in {"exposure": exposure}, {"offset": np.log(exposure)}:
        means = estimator(family).fit(X, ZEROS, **inputs).predict_dist(X, **inputs).mean()
        assert_allclose(means, 0.5 * exposure / exposure.sum(), rtol=0.01)


@pytest.mark.parametrize("family", GLM_FAMILIES)
def test_predict_dist_no_events_agrees_across_containers(family, tmp_path):
    fit = pr.fit_glm(X, ZEROS, family=family)
    expected, y = fit.predict_dist(X).log_score(1.0), simulate(family, None)
    pr.save(fit, tmp_path / "fit")
    columns = pr.fit_glm(X, np.column_stack([y, ZEROS]), family=family)
    groups = pr.fit_glm(np.vstack([X, X]), np.r_[y, ZEROS], family=family, groups=np.repeat([0, 1], ROW_COUNT))
    chunked = pr.fit_glm(da.from_array(X, (100, 5)), da.from_array(ZEROS, 100), family=family)
    for other in (pr.load(tmp_path / "fit"), columns[1], groups[1], chunked):
        assert_allclose(other.predict_dist(X).log_score(1.0), expected, rtol=0.01)
    assert_allclose(columns.predict_dist(X).log_score(1.0)[:, 1], expected, rtol=0.01)
    assert_allclose(groups.predict_dist(X, groups=1).log_score(1.0), expected, rtol=0.01)
    assert_allclose(groups.predict_dist(X, groups=0).mean(), groups.predict(X, groups=0))
    path = pr.fit_glm_path(X, ZEROS, family=family, alphas=[0.1, 0.01])
    assert count_events(path.fits[1].predict_dist(X)) == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("formula", ["~ s(x)", "~ x + re(g)"])
@pytest.mark.parametrize(
    ("estimator", "family"),
    [(pr.GLMRegressor, family) for family in ("poisson", "negative_binomial", "binomial")]
    + [(pr.DistributionalRegressor, family) for family in GLM_FAMILIES[:2]],
)
def test_predict_dist_no_events_with_terms_expects_half_an_event(estimator, family, formula):
    model = estimator(family, formula=formula).fit(FRAME, ZEROS)
    assert count_events(model.predict_dist(FRAME)) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("empty_level", [0, 2])
@pytest.mark.parametrize("family", ["poisson", "binomial", "multinomial"])
def test_predict_dist_empty_level_is_equal_in_glm_and_distributional_fits(family, empty_level):
    y = simulate(family, empty_level)
    expected = pr.fit_glm(X, y, family=family).predict_dist(X)
    actual = pr.DistributionalRegressor(family).fit(X, y).predict_dist(X)
    assert_allclose(actual.log_score(np.ones(ROW_COUNT)), expected.log_score(np.ones(ROW_COUNT)), atol=0.02)


@pytest.mark.parametrize("empty_level", [0, 2])
@pytest.mark.parametrize("family", [*GLM_FAMILIES, *ZERO_MODIFIED, "ordinal"])
def test_distributional_predict_dist_empty_level_expects_about_half_an_event(family, empty_level):
    options = {"power": 1.3} if family == "tweedie" else {}
    model = pr.DistributionalRegressor(family, **options).fit(X, simulate(family, empty_level))
    assert 0.15 < count_events(model.predict_dist(X), empty_level == LEVELS) < 1.5


@pytest.mark.parametrize("formula", ["~ g + s(x)", "~ g + fe(h)", "~ g + re(h)"])
@pytest.mark.parametrize("empty_level", [0, 2])
@pytest.mark.parametrize("estimator", [pr.GLMRegressor, pr.DistributionalRegressor])
def test_predict_dist_empty_level_with_terms_expects_about_half_an_event(estimator, empty_level, formula):
    model, is_empty = (
        estimator("poisson", formula=formula).fit(FRAME, simulate("poisson", empty_level)),
        empty_level == LEVELS,
    )
    assert 0.3 < count_events(model.predict_dist(FRAME), is_empty) < 1.5
    assert_allclose(model.predict_dist(FRAME).mean()[~is_empty], model.predict(FRAME)[~is_empty])


@pytest.mark.parametrize(("family", "link"), [*LINKS, ("tweedie", "identity")])
@pytest.mark.parametrize("estimator", [pr.GLMRegressor, pr.DistributionalRegressor])
def test_predict_dist_empty_level_under_other_links_expects_events(estimator, family, link):
    if family == "tweedie" and estimator is pr.DistributionalRegressor:
        family = "negative_binomial"
    model = estimator(family, link=link).fit(X[:, 1:], simulate(family, 2))
    assert 0.05 < count_events(model.predict_dist(X[:, 1:]), LEVELS == 2) < 1.5


@pytest.mark.parametrize("options", [{}, {"alpha": 0.05}, {"alpha": 0.05, "l1_ratio": 1.0}], ids=str)
@pytest.mark.parametrize("missing_class", [0, 2])
def test_predict_dist_class_without_rows_expects_about_one(missing_class, options):
    y, family = simulate("binomial", None) + (missing_class == 0), pr.families.Multinomial(classes=(0, 1, 2))
    batch = pr.fit_glm(X, y, family=family, groups=np.zeros(ROW_COUNT), **options)
    distributions = [pr.fit_glm(X, y, family=family, **options).predict_dist(X), batch.predict_dist(X, groups=0)]
    for declared in (family, pr.families.Ordinal(classes=(0, 1, 2))):
        distributions.append(pr.DistributionalRegressor(declared, **options).fit(X, y).predict_dist(X))
    for distribution in distributions:
        assert 0.01 < distribution.probabilities[:, missing_class].sum() < 3


@pytest.mark.parametrize("rows", [LEVELS == 0, LEVELS == 2, LEVELS >= 0], ids=["base", "level", "all"])
def test_hurdle_predict_dist_unseen_zeros_or_large_counts_are_possible(rows):
    y = simulate("poisson", None)
    without_zeros = pr.DistributionalRegressor("hurdle_poisson").fit(X, y + rows).predict_dist(X)
    assert 0.1 < without_zeros.cdf(0)[rows].sum() < 3
    only_ones = pr.DistributionalRegressor("hurdle_poisson").fit(X, np.where(rows, y > 0, y)).predict_dist(X)
    assert 0.1 < only_ones.sf(1)[rows].sum() < 3


@pytest.mark.parametrize("empty_level", [0, 2])
@pytest.mark.parametrize(("limit", "power"), [(1.0, 1.0), (1.0, 0.05), (30.0, 1.0)])
@pytest.mark.parametrize("family", ["weibull", "lognormal", "normal", "gamma"])
def test_predict_dist_censored_level_expects_about_half_an_event(family, limit, power, empty_level):
    is_empty, times = empty_level == LEVELS, np.random.default_rng(0).weibull(1.5, ROW_COUNT)
    is_censored, y = is_empty | (times > 1.5), np.where(is_empty, limit, times.clip(max=1.5)) ** power
    counts = []
    for unit in (1, 1e4):
        model = pr.DistributionalRegressor(family).fit(X, unit * y, right_censored=is_censored)
        counts.append(model.predict_dist(X).cdf(unit * y)[is_empty].sum())
    assert 0.05 < counts[0] < 3
    assert counts[1] == pytest.approx(counts[0], rel=0.1)


@pytest.mark.parametrize("estimator", [pr.GLMRegressor, pr.DistributionalRegressor])
def test_predict_dist_duplicated_separating_column_equals_single_column(estimator):
    y, duplicated = simulate("poisson", 2), np.column_stack([X, X[:, 2]])
    expected, actual = (estimator("poisson").fit(x, y).predict_dist(x).mean() for x in (X, duplicated))
    assert_allclose(actual, expected, rtol=0.01)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "tweedie", "hurdle_poisson", "ordinal"])
def test_distributional_predict_dist_empty_fixed_effect_expects_half_an_event(family):
    y, is_empty, options = simulate(family, 2), LEVELS == 2, {"power": 1.3} if family == "tweedie" else {}
    formula = {"dispersion": "~ 1"} if family in ("negative_binomial", "tweedie") else {}
    location = "loc" if family == "ordinal" else "mean"
    fixed, columns = (
        pr.DistributionalRegressor(family, formula=formula | {location: f"~ x + {term}"}, **options).fit(FRAME, y)
        for term in ("fe(g)", "g")
    )
    assert 0.3 < count_events(fixed.predict_dist(FRAME), is_empty) < 0.7
    assert_allclose(fixed.predict(FRAME), columns.predict(FRAME), atol=0.02)


@pytest.mark.parametrize("side", ["right_censored", "left_censored"])
@pytest.mark.parametrize(("family", "unit"), [("weibull", 1), ("lognormal", 1), ("normal", 1e4)])
def test_predict_dist_censored_fixed_effect_expects_half_an_event(family, unit, side):
    is_empty, y = LEVELS == 2, unit * np.random.default_rng(0).weibull(1.5, ROW_COUNT)
    model = pr.DistributionalRegressor(family, formula="~ x + fe(g)").fit(FRAME, y, **{side: is_empty})
    below = model.predict_dist(FRAME).cdf(y)[is_empty]
    assert 0.2 < np.sum(below if side == "right_censored" else 1 - below) < 2


@pytest.mark.parametrize("side", ["right_censored", "left_censored"])
@pytest.mark.parametrize(("family", "link"), [("normal", "identity"), ("gamma", "identity"), ("weibull", "log")])
def test_censored_fixed_effect_predictions_and_errors_do_not_depend_on_units(family, link, side):
    is_empty, y = LEVELS == 2, np.random.default_rng(0).gamma(30, size=ROW_COUNT)
    estimator = pr.DistributionalRegressor(family, link=link, formula="~ x + fe(g)", cov_type="HC0")
    model, scaled = (clone(estimator).fit(FRAME, unit * y, **{side: is_empty}) for unit in (1, 1e4))
    assert_allclose(scaled.predict(FRAME), 1e4 * model.predict(FRAME), rtol=1e-4)
    assert model.predict(FRAME).min() > 0
    expected = clone(estimator).fit(FRAME[~is_empty], 1e4 * y[~is_empty]).std_errors_
    for name, errors in scaled.std_errors_.items():
        assert_allclose(errors, expected[name], rtol=1e-3)


@pytest.mark.parametrize("term", ["g", "fe(g)"])
@pytest.mark.parametrize("family", ["poisson", "normal"])
def test_predict_mean_interval_separated_level_is_nan(family, term):
    inputs = {"left_censored": LEVELS == 2} if family == "normal" else {}
    model = pr.DistributionalRegressor(family, formula=f"~ x + {term}").fit(FRAME, simulate(family, 2), **inputs)
    assert_array_equal(np.isnan(model.predict_mean_interval(FRAME)), [LEVELS == 2] * 2)


@pytest.mark.parametrize("missing_classes", [[0], [1], [2], [0, 2], [1, 2]], ids=str)
@pytest.mark.parametrize("estimator", [pr.GLMClassifier(), pr.DistributionalRegressor("multinomial")], ids=repr)
def test_predict_dist_fixed_effect_without_class_expects_half_a_row(estimator, missing_classes):
    y, rows = simulate("multinomial", None), LEVELS == 2
    y[rows] = np.resize(np.setdiff1d(range(3), missing_classes), rows.sum())
    probabilities = clone(estimator).set_params(formula="~ x + fe(g)").fit(FRAME, y).predict_dist(FRAME).probabilities
    counts = probabilities[rows].sum(axis=0)[missing_classes]
    assert counts.min() > 0.01 and 0.4 < counts.sum() < 1.1


def test_hurdle_predict_dist_fixed_effect_without_zeros_expects_half_a_zero():
    rows = LEVELS == 2
    model = pr.DistributionalRegressor("hurdle_poisson", formula="~ x + fe(g)").fit(
        FRAME, simulate("poisson", None) + rows
    )
    assert 0.3 < model.predict_dist(FRAME).cdf(0)[rows].sum() < 1.5


@pytest.mark.parametrize("options", [{}, {"alpha": 0.02}], ids=str)
def test_predict_dist_overfitted_labels_is_equal_in_glm_and_distributional_fits(options):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(80, 12))
    y = (features[:, 0] + 2 * rng.normal(size=80) > 1).astype(float)
    expected = pr.fit_glm(features, y, family="binomial", **options).predict_dist(features).mean()
    actual = pr.DistributionalRegressor("binomial", **options).fit(features, y).predict_dist(features).mean()
    assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def test_predict_dist_wide_ridge_without_events_or_class_expects_some(convert):
    rng = np.random.default_rng(0)
    features = convert(rng.normal(size=(20, 2100)) * (rng.random((20, 2100)) < 0.05))
    fit = pr.fit_glm(features, np.zeros(20), family="poisson", alpha=10.0)
    assert count_events(fit.predict_dist(features)) == pytest.approx(0.5, abs=0.05)
    features, family = features[:, :700], pr.families.Multinomial(classes=(0, 1, 2))
    fit = pr.fit_glm(features, np.arange(20) % 2, family=family, alpha=10.0)
    assert 0.05 < fit.predict_dist(features).probabilities[:, 2].sum() < 2
