"""Robust errors, summaries and residuals of distributional regressions."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import probreg as pr
from probreg.inference import fit_statistics, infer, summarize

ROW_COUNT = 400
_RNG = np.random.default_rng(3)
X = _RNG.normal(size=(ROW_COUNT, 2)) + np.array([0, 3])
CLUSTERS = _RNG.integers(30, size=ROW_COUNT)
MEAN = np.exp(1 + 0.3 * X[:, 0])
REAL = X[:, 0] + _RNG.standard_t(4, ROW_COUNT) * np.exp(0.2 * X[:, 0])
POSITIVE = np.exp(0.3 * X[:, 0] + 0.4 * _RNG.logistic(size=ROW_COUNT))
COUNTS = _RNG.poisson(MEAN * _RNG.gamma(2, 0.5, ROW_COUNT)).astype(float)
INFLATED = COUNTS * (_RNG.random(ROW_COUNT) > 0.3)
CLASSES = np.digitize(REAL, [-1, 0, 1])
OUTCOMES = {
    **dict.fromkeys(["normal", "student_t", "skew_t"], REAL),
    **dict.fromkeys(["gamma", "inverse_gaussian", "lognormal", "weibull", "loglogistic", "gb2", "box_cox_t"], POSITIVE),
    **dict.fromkeys(["poisson", "negative_binomial", "hurdle_poisson", "hurdle_negative_binomial"], COUNTS),
    **dict.fromkeys(["zero_inflated_poisson", "zero_inflated_negative_binomial"], INFLATED),
    **dict.fromkeys(["ordinal", "multinomial"], CLASSES),
    "generalized_pareto": POSITIVE**2,
    "tweedie": POSITIVE * INFLATED,
    "beta": POSITIVE / (1 + POSITIVE),
    "binomial": (REAL > 0).astype(float),
}
COV_OPTIONS = [{"cov_type": name} for name in ("HC0", "HC1", "HC2", "HC3", "newey_west")] + [{"clusters": CLUSTERS}]
# From R's glm(y ~ a + b, family = quasipoisson), and its anova(test = "F") against y ~ b.
R_ERRORS = [0.1943517, 0.2299154, 0.2191931, 0.2274467, 0.2274467]
R_TEST = [2.107903, 0.2370389]


def compute_numerical_sandwich(model, y, **censoring):
    """Return HC0 errors from finite differences of the log score of the family's distribution."""
    family, count = model.family_, model.family_.n_predictors
    predictors, steps = model.result_.linear_predictors(X), 2e-4 * np.eye(count)

    def compute_scores(shift):
        return pr.scoring.apply_censoring(y, family.distribution(predictors + shift), **censoring).log_score(y)

    designs = [np.c_[np.ones(ROW_COUNT), X[:, : len(coef)]] for coef in model.coef_.values()]
    slopes = [(compute_scores(step) - compute_scores(-step)) / 4e-4 for step in steps]
    scores = np.hstack([design * slope[:, None] for design, slope in zip(designs, slopes, strict=True)])

    def compute_block(j, k):
        differences = sum(a * b * compute_scores(a * steps[j] + b * steps[k]) for a in (1, -1) for b in (1, -1))
        return designs[j].T * (differences / 4e-4**2) @ designs[k]

    hessian = np.block([[compute_block(j, k) for k in range(count)] for j in range(count)])
    return np.linalg.norm(np.linalg.solve(hessian, scores.T), axis=1)


@pytest.mark.parametrize("family", OUTCOMES)
def test_robust_errors_every_family_match_numerical_sandwich(family):
    model = pr.DistributionalRegressor(family, cov_type="HC0").fit(X, OUTCOMES[family])
    assert_allclose(model.inference_.std_errors, compute_numerical_sandwich(model, OUTCOMES[family]), rtol=5e-3)
    assert "robust (HC0)" in model.summary()
    leverage_errors = infer(model, X, OUTCOMES[family], cov_type="HC3").std_errors
    assert_allclose(leverage_errors / model.inference_.std_errors, 1.12, atol=0.13)


@pytest.mark.parametrize("family", ["normal", "weibull", "gamma", "poisson", "negative_binomial"])
def test_robust_errors_censored_and_truncated_match_numerical_sandwich(family):
    outcomes = OUTCOMES[family] + (family in ("poisson", "negative_binomial"))
    limit = np.quantile(outcomes, 0.8, method="lower")
    censoring = {"right_censored": outcomes >= limit, "truncated_below": outcomes.min() - 0.01}
    y = np.minimum(outcomes, limit)
    model = pr.DistributionalRegressor(family, cov_type="HC0").fit(X, y, **censoring)
    assert_allclose(model.inference_.std_errors, compute_numerical_sandwich(model, y, **censoring), rtol=5e-3)
    with pytest.raises(ValueError, match="censoring and truncation that the fit was given"):
        infer(model, X, y, cov_type="HC0")


@pytest.mark.parametrize("options", COV_OPTIONS)
@pytest.mark.parametrize("weight_type", ["frequency", "relative", "precision"])
@pytest.mark.parametrize(("family", "constant"), [("normal", "scale"), ("gamma", "dispersion"), ("poisson", None)])
def test_robust_errors_constant_scale_equal_glm(family, constant, weight_type, options):
    is_serial = weight_type == "frequency" and options.get("cov_type") == "newey_west"
    inputs = {"sample_weight": None if is_serial else np.arange(ROW_COUNT) % 4, **options}
    fitted = {"sample_weight": inputs["sample_weight"]}
    model = pr.DistributionalRegressor(family, columns={constant: []} if constant else None, weight_type=weight_type)
    actual = infer(model.fit(X, OUTCOMES[family], **fitted), X, OUTCOMES[family], **inputs)
    glm = pr.GLMRegressor(family, weight_type=weight_type).fit(X, OUTCOMES[family], **fitted)
    assert_allclose(actual.std_errors[:3], infer(glm, X, OUTCOMES[family], **inputs).std_errors, rtol=1e-5)
    assert fit_statistics(model).aic == pytest.approx(glm.aic())


def test_clustered_errors_zero_inflated_poisson_match_statsmodels():
    model = pr.DistributionalRegressor("zero_inflated_poisson", columns={"mean": [0, 1], "zero": [1]})
    model.fit(X, INFLATED, clusters=CLUSTERS)
    design = sm.add_constant(X)
    reference = sm.ZeroInflatedPoisson(INFLATED, design, design[:, [0, 2]])
    estimates = np.roll(model.inference_.estimates, 2)
    sums = pd.DataFrame(reference.score_obs(estimates)).groupby(CLUSTERS).sum().to_numpy()
    hessian = sm.tools.numdiff.approx_fprime(estimates, reference.score, centered=True)
    expected = np.linalg.norm(np.linalg.solve(hessian, sums.T), axis=1) * np.sqrt(30 / 29 * 399 / 396)
    assert_allclose(np.roll(model.inference_.std_errors, 2), expected, rtol=1e-5)
    assert_allclose(model.std_errors_["zero"], expected[1:2], rtol=1e-5)
    assert model.inference_.terms == ("intercept", "x0", "x1", "intercept", "x1")
    assert model.aic() == pytest.approx(10 - 2 * reference.loglike(estimates))


def create_frame():
    return pd.DataFrame(
        {"x": X[:, 0], "z": X[:, 1], "area": np.array(list("abc"))[CLUSTERS % 3], "firm": CLUSTERS, "y": POSITIVE}
    )


@pytest.mark.parametrize("cov_type", ["HC1", "HC3", "newey_west"])
def test_robust_errors_factors_equal_indicator_columns(cov_type):
    frame = create_frame()
    model = pr.DistributionalRegressor("gamma", formula={"mean": "y ~ x + area", "dispersion": "~ z + area"})
    dense = pr.DistributionalRegressor("gamma", columns={"mean": [0, 2, 3], "dispersion": [1, 2, 3]}, cov_type=cov_type)
    dense.fit(np.c_[X, CLUSTERS % 3 == 1, CLUSTERS % 3 == 2], POSITIVE)
    assert_allclose(infer(model.fit(frame), frame, cov_type=cov_type).std_errors, dense.inference_.std_errors, 1e-6)


def test_clustered_errors_absorbed_effects_are_proportional_to_factor():
    frame = create_frame()
    absorbed, factor = (
        pr.DistributionalRegressor("normal", formula={"loc": f"y ~ x + {term}", "scale": "~ 1"}, cov_type="cluster")
        for term in ("fe(area)", "area")
    )
    for model in (absorbed, factor):
        model.fit(frame, clusters="firm")
    assert absorbed.std_errors_["loc"][0] == pytest.approx(factor.std_errors_["loc"][0], rel=0.01)


def test_robust_errors_smooths_stay_near_model_based():
    frame = create_frame()
    model = pr.DistributionalRegressor("loglogistic", formula={"loc": "y ~ s(x) + area", "scale": "~ s(z)"}).fit(frame)
    robust = infer(model, frame, cov_type="robust")
    assert_allclose(robust.std_errors, model.inference_.std_errors, rtol=0.3)
    assert "s(z)" in summarize(model, robust)
    with pytest.raises(ValueError, match="needs maximum-likelihood fits"):
        pr.inference.likelihood_ratio_test(model, model)


def test_clustered_errors_single_treated_cluster_are_nan():
    frame = create_frame().assign(treated=(CLUSTERS == 0) * 1.0)
    model = pr.DistributionalRegressor("lognormal", formula={"loc": "y ~ x + treated", "scale": "~ 1"})
    model.fit(frame, clusters="firm")
    assert np.isnan(model.std_errors_["loc"]).tolist() == [False, True]
    assert "treated of loc" in model.summary()
    assert np.isnan(model.predict_mean_interval(frame)[0]).tolist() == (CLUSTERS == 0).tolist()


def test_mean_interval_clustered_equals_glm():
    model = pr.DistributionalRegressor("gamma", columns={"dispersion": []}).fit(X, POSITIVE, clusters=CLUSTERS)
    expected = pr.GLMRegressor("gamma").fit(X, POSITIVE, clusters=CLUSTERS).predict_mean_interval(X[:5])
    assert_allclose(model.predict_mean_interval(X[:5]), expected, rtol=1e-6)


def test_clustered_intervals_dependent_censored_rows_have_nominal_coverage():
    rng, codes, covered = np.random.default_rng(0), np.arange(400) // 8, []
    for _ in range(200):
        x = rng.normal(size=(50, 1))[codes]
        y = np.exp(x[:, 0] + 0.7 * (rng.normal(size=50)[codes] + rng.normal(size=400)))
        model = pr.DistributionalRegressor("lognormal", columns={"scale": []})
        model.fit(x, np.minimum(y, 3), right_censored=y > 3, clusters=codes)
        lower, upper = model.inference_.conf_int(0.9)[1]
        covered.append(lower < 1 < upper)
    assert 0.83 < np.mean(covered) < 0.96


@pytest.mark.parametrize("estimator", [pr.GLMRegressor, pr.DistributionalRegressor])
@pytest.mark.parametrize("weight_type", ["auto", "precision"])
def test_quasi_poisson_rates_with_weights_match_statsmodels(estimator, weight_type):
    exposure = np.linspace(0.1, 1, ROW_COUNT)
    reference = sm.GLM(COUNTS, sm.add_constant(X), sm.families.Poisson(), exposure=exposure).fit(scale="X2", use_t=True)
    counts = estimator("poisson", cov_type="quasi", weight_type=weight_type).fit(X, COUNTS, exposure=exposure)
    rates = estimator("poisson", cov_type="quasi", weight_type=weight_type).fit(X, COUNTS / exposure, exposure)
    for model in (counts, rates):
        assert_allclose(model.inference_.std_errors, reference.bse, rtol=1e-6)
        assert_allclose(model.coef_table()["p_value"], reference.pvalues, rtol=1e-3)
    line = next(line for line in counts.summary().splitlines() if line.startswith("Pearson dispersion"))
    assert float(line.split()[-1]) == pytest.approx(reference.scale)


@pytest.mark.parametrize("estimator", [pr.GLMRegressor, pr.DistributionalRegressor])
def test_quasi_poisson_dobson_counts_match_r(estimator):
    frame = pd.DataFrame({"y": [18, 17, 15, 20, 10, 20, 25, 13, 12], "a": list("123") * 3, "b": list("111222333")})
    larger = estimator("poisson", formula="y ~ a + b", cov_type="quasi").fit(frame)
    assert_allclose(larger.inference_.std_errors, R_ERRORS, rtol=1e-5)
    test = pr.inference.likelihood_ratio_test(estimator("poisson", formula="y ~ b").fit(frame), larger)
    assert_allclose([test.statistic, test.p_value], R_TEST, rtol=1e-5)


@pytest.mark.parametrize("estimator", [pr.GLMRegressor, pr.DistributionalRegressor])
def test_quasi_binomial_with_trials_matches_statsmodels(estimator):
    trials = COUNTS + 5
    model = estimator("binomial", cov_type="quasi").fit(X, COUNTS / trials, trials=trials)
    reference = sm.GLM(COUNTS / trials, sm.add_constant(X), sm.families.Binomial(), var_weights=trials).fit(scale="X2")
    assert_allclose(model.inference_.std_errors, reference.bse, rtol=1e-6)


@pytest.mark.parametrize("estimator", [pr.GLMRegressor, pr.DistributionalRegressor])
def test_mean_interval_quasi_with_absorbed_effects_equals_factor(estimator):
    frame = create_frame().assign(y=COUNTS)
    absorbed, factor = (
        estimator("poisson", formula=f"y ~ x + {term}", cov_type="quasi").fit(frame).predict_mean_interval(frame.head())
        for term in ("fe(area)", "area")
    )
    assert_allclose(absorbed, factor, rtol=1e-5)


def test_quasi_family_with_dispersion_raises_and_leaves_no_fit():
    model = pr.DistributionalRegressor("weibull", cov_type="quasi")
    with pytest.raises(ValueError, match="needs a Poisson or binomial"):
        model.fit(X, POSITIVE)
    assert not model.__sklearn_is_fitted__()


def test_summary_count_model_shows_criteria_dispersion_and_parameters():
    model = pr.DistributionalRegressor("negative_binomial", parameter_uncertainty=False).fit(X, COUNTS)
    rows = {line[:20].strip(): line[20:] for line in model.summary().splitlines()}
    assert float(rows["AIC"]) == pytest.approx(12 - 2 * model.loglik_)
    assert float(rows["BIC"]) == pytest.approx(6 * np.log(ROW_COUNT) - 2 * model.loglik_)
    prediction = model.predict_dist(X)
    pearson = (np.square(COUNTS - prediction.mean()) / prediction.var()).sum()
    assert float(rows["Pearson dispersion"]) == pytest.approx(pearson / (ROW_COUNT - 5))
    assert "\nparameter " in model.summary()
    assert next(iter(model.coef_table())) == "output"


def test_quantile_residuals_censored_outcomes_are_standard_normal():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=3000)})
    time = np.exp(frame["x"]) * rng.weibull(2, 3000)
    frame["time"], frame["alive"] = np.minimum(time, 1), time > 1
    model = pr.DistributionalRegressor("weibull", formula="time ~ x", right_censored="alive").fit(frame)
    assert stats.kstest(model.quantile_residuals(frame, rng=0), "norm").pvalue > 0.1


def test_robust_errors_saved_estimator_are_kept(tmp_path):
    model = pr.DistributionalRegressor("negative_binomial").fit(X, COUNTS, clusters=CLUSTERS)
    pr.save(model, tmp_path / "model.probreg")
    assert pr.load(tmp_path / "model.probreg").summary() == model.summary()
