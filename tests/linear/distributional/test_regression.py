"""DistributionalRegressor against direct maximization of SciPy's log-densities."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from sklearn.utils.estimator_checks import check_estimator

import probreg as pr
from probreg.families import LocationScale, MeanDispersion, get_family

LOG_DENSITY = {
    "normal": lambda y, a, b: stats.norm.logpdf(y, a, np.exp(b)),
    "student_t": lambda y, a, b: stats.t.logpdf(y, 4, a, np.exp(b)),
    "gamma": lambda y, a, b: stats.gamma.logpdf(y, np.exp(-b), scale=np.exp(a + b)),
    "inverse_gaussian": lambda y, a, b: stats.invgauss.logpdf(y, np.exp(a + b), scale=np.exp(-b)),
    "negative_binomial": lambda y, a, b: stats.nbinom.logpmf(y, np.exp(-b), 1 / (1 + np.exp(a + b))),
    "tweedie": lambda y, a, b: pr.distributions.Tweedie(np.exp(a), np.exp(b), 1.4).log_score(y),
}
OPTIONS = {"student_t": {"df": 4}, "tweedie": {"power": 1.4}}
TRUTH = np.array([1, 0.5, -0.3, -0.4, 0.4])


def simulate(name, rows=600, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 2))
    if name in ("normal", "student_t"):
        family = LocationScale(df=4 if name == "student_t" else np.inf)
    else:
        family = MeanDispersion(base=get_family(name, **OPTIONS.get(name, {})))
    return X, family.distribution(np.column_stack(compute_predictors(TRUTH, X))).sample(rng=rng).astype(float)


def compute_predictors(b, X):
    return b[0] + X @ b[1:3], b[3] + X[:, 1] * b[4]


def create_model(name, **options):
    scale_name = "scale" if name in ("normal", "student_t") else "dispersion"
    return pr.DistributionalRegressor(name, columns={scale_name: [1]}, **OPTIONS.get(name, {}) | options)


@pytest.mark.parametrize("name", LOG_DENSITY)
def test_fit_weighted_rows_maximizes_likelihood(name):
    X, y = simulate(name)
    weights = np.linspace(0.2, 2, len(y))
    model = create_model(name, parameter_uncertainty=False).fit(X, y, weights)
    best = optimize.minimize(lambda b: -weights @ LOG_DENSITY[name](y, *compute_predictors(b, X)), TRUTH, jac="3-point")
    assert_allclose(model.inference_.estimates, best.x, 0, 1e-6)
    assert_allclose(model.loglik_, -best.fun, 1e-11)
    assert_allclose(model.score(X, y, weights), -best.fun / weights.sum(), 1e-11)


@pytest.mark.parametrize("name", LOG_DENSITY)
def test_std_errors_large_sample_match_score_covariance(name):
    X, y = simulate(name, 30_000)
    inference = create_model(name).fit(X, y).inference_

    def compute_scores(b):
        return LOG_DENSITY[name](y, *compute_predictors(b, X))

    slopes = np.array(
        [compute_scores(inference.estimates + h) - compute_scores(inference.estimates - h) for h in 1e-5 * np.eye(5)]
    )
    assert_allclose(inference.std_errors, np.sqrt(np.diag(np.linalg.inv(slopes @ slopes.T / 4e-10))), 0.05)
    assert np.abs(slopes.sum(axis=1) / 2e-5 * inference.std_errors).max() < 1e-4


@pytest.mark.parametrize("name", ["normal", "gamma", "negative_binomial", "tweedie", "poisson"])
def test_fit_constant_dispersion_equals_glm(name):
    X, y = simulate("negative_binomial" if name == "poisson" else name)
    exposure = None if name == "normal" else np.linspace(0.5, 2, len(y))
    columns = {} if name == "poisson" else {"scale" if name == "normal" else "dispersion": []}
    model = pr.DistributionalRegressor(name, columns=columns).fit(X, y, exposure=exposure)
    glm = pr.fit_glm(X, y, family=name, exposure=exposure)
    assert_allclose(model.predict(X, exposure=exposure), glm.predict(X, exposure=exposure), 1e-5)
    assert_allclose(model.loglik_, glm.loglik, 1e-9)
    assert_allclose(model.aic(), pr.GLMRegressor(name).fit(X, y, exposure=exposure).aic(), 1e-9)


@pytest.mark.parametrize("outputs", [1, 3])
def test_fit_constant_scales_equals_t_regression(outputs):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(500, 2))
    y = X[:, :1] + rng.normal(size=(500, outputs)).cumsum(axis=1) / np.sqrt(rng.gamma(2, 0.5, (500, 1)))
    y = y[:, 0] if outputs == 1 else y
    constant = {"scale": []} | ({"dependence": []} if outputs > 1 else {})
    model = pr.DistributionalRegressor("student_t", columns=constant, parameter_uncertainty=False).fit(X, y)
    expected = pr.fit_student_t(X, y, df="mle", parameter_uncertainty=False)
    assert_allclose(np.exp(model.intercept_["df"]), expected.df, 1e-5)
    assert_allclose(model.predict_dist(X).log_score(y), expected.predict_dist(X).log_score(y), 0, 1e-5)


def test_fit_varying_df_and_dependence_recovers_coefficients():
    rng = np.random.default_rng(2)
    x = rng.uniform(-1, 1, (8000, 1))
    intercepts, slopes = np.array([0, 1, 0, 0, 0.2, 1.3]), np.array([1, 0, 0.5, -0.5, 0.8, 0.6])
    y = pd.DataFrame(LocationScale(outputs=2, df=None).distribution(intercepts + slopes * x).sample(rng=rng))
    model = pr.DistributionalRegressor("student_t", df="varying").fit(x, y.set_axis(["a", "b"], axis=1))
    errors = (model.inference_.estimates - np.column_stack([intercepts, slopes]).ravel()) / model.inference_.std_errors
    assert np.abs(errors).max() < 3.5
    assert model.predict_dist(x[:2]).names == ("a", "b")


def test_fit_student_t_light_tails_equals_normal():
    X = np.random.default_rng(3).uniform(size=(500, 3))
    model = pr.DistributionalRegressor("student_t").fit(X[:, 1:], X[:, 0])
    assert_allclose(model.loglik_, pr.DistributionalRegressor().fit(X[:, 1:], X[:, 0]).loglik_, 1e-12)


def test_fit_formulas_equals_dense_columns():
    X, y = simulate("normal")
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "area": np.array(["n", "s", "w"])[np.arange(600) % 3], "y": y})
    model = pr.DistributionalRegressor(formula={"loc": "y ~ a + area", "scale": "~ b + I(b**2)"}).fit(frame)
    dense = np.column_stack([X[:, 0], frame.area == "s", frame.area == "w", X[:, 1], X[:, 1] ** 2])
    expected = pr.DistributionalRegressor(columns={"loc": [0, 1, 2], "scale": [3, 4]}, parameter_uncertainty=False).fit(
        dense, y
    )
    assert_allclose(model.inference_.std_errors, expected.inference_.std_errors, 1e-6)
    assert_allclose(model.predict_parameters(frame)["scale"], expected.predict_dist(dense).std(), 1e-6)
    assert model.coef_table()["output"] == ["loc"] * 4 + ["scale"] * 3
    assert "area" in model.summary()


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_fit_penalty_satisfies_kkt_conditions(l1_ratio):
    X, y = simulate("normal")
    model = pr.DistributionalRegressor(alpha={"scale": 0.2}, l1_ratio=l1_ratio, parameter_uncertainty=False).fit(X, y)
    distribution, coef = model.predict_dist(X), model.coef_["scale"]
    z = (y - distribution.mean()) / distribution.std()
    assert_allclose(X.T @ (z / distribution.std()) / len(y), 0, 0, 1e-6)
    gradient = X.T @ (z * z - 1) / len(y) - 0.2 * (1 - l1_ratio) * coef
    assert_allclose(
        gradient,
        np.where(coef, 0.2 * l1_ratio * np.sign(coef), gradient.clip(-0.2 * l1_ratio, 0.2 * l1_ratio)),
        0,
        1e-6,
    )
    assert (coef[0] == 0) == (l1_ratio > 0)


@pytest.mark.parametrize("name", ["normal", "student_t", "gamma", "tweedie"])
@pytest.mark.parametrize("unit", [1e-18, 1e18])
def test_fit_rescaled_data_is_equivariant(name, unit):
    X, y = simulate(name)
    reference, transformed = create_model(name).fit(X, y), create_model(name).fit(1.7e9 + 1e3 * X, y * unit)
    assert_allclose(transformed.predict_dist(1.7e9 + 1e3 * X).std(), unit * reference.predict_dist(X).std(), 1e-6)


def test_fit_many_rows_is_invariant_to_threads_order_and_signal():
    X, y = simulate("normal", 50_000)
    reference = create_model("normal", n_threads=1).fit(X, y)
    assert_array_equal(create_model("normal", n_threads=2).fit(X, y).coef_["scale"], reference.coef_["scale"])
    order = np.argsort(y)
    assert_allclose(
        create_model("normal").fit(X[order], (y + 1e7 * X[:, 0])[order]).coef_["scale"], reference.coef_["scale"], 1e-6
    )


@pytest.mark.parametrize("name", ["normal", "student_t", "gamma"])
@pytest.mark.parametrize("level", ["a", "z"])
def test_fit_single_row_level_keeps_scale_positive(name, level):
    X, y = simulate(name)
    frame = pd.DataFrame({"x": X[:, 1], "area": [level] + ["m", "n"] * 299 + ["m"]})
    with pytest.warns(pr.SeparationWarning, match="area"):
        model = pr.DistributionalRegressor(name, **OPTIONS.get(name, {})).fit(frame, y)
    without = pr.DistributionalRegressor(name, **OPTIONS.get(name, {})).fit(frame[1:], y[1:])
    assert_allclose(model.predict_dist(frame[1:]).std(), without.predict_dist(frame[1:]).std(), 0.02)
    assert model.predict_dist(frame[:1]).std()[0] > 0.02


@pytest.mark.parametrize("name", ["poisson", "negative_binomial", "tweedie"])
@pytest.mark.parametrize("rows", [600, 30_000])
def test_fit_level_of_zeros_reports_separation(name, rows):
    X, y = simulate("negative_binomial" if name == "poisson" else name, rows)
    level = np.isin(np.arange(rows), [100, 200, 301])
    columns = {} if name == "poisson" else {"dispersion": [1]}
    model = pr.DistributionalRegressor(name, columns=columns, **OPTIONS.get(name, {}))
    without = model.fit(X[~level], y[~level]).coef_["mean"]
    with pytest.warns(pr.SeparationWarning, match="column 2 of mean"):
        model.fit(np.column_stack([X, level]), y * ~level)
    assert_allclose(model.coef_["mean"][:2], without, 1e-6)
    assert model.std_errors_["mean"][2] == np.inf


@pytest.mark.parametrize("estimator", [pr.DistributionalRegressor, pr.TreeRegressor])
def test_fit_student_t_extreme_outlier_has_no_effect(estimator):
    X, y = simulate("student_t")
    moderate, extreme = (
        estimator("student_t", df=4).fit(X, np.append(value, y[1:])).predict_dist(X) for value in (1e6, 1e60)
    )
    assert_allclose(extreme.log_score(y), moderate.log_score(y), 0, 1e-3)


def test_fit_underdispersed_counts_approaches_poisson():
    X, _ = simulate("normal")
    y = np.random.default_rng(4).binomial(6, 0.5, len(X))
    with pytest.warns(pr.SeparationWarning, match="Poisson limit"):
        model = pr.DistributionalRegressor("negative_binomial").fit(X, y)
    assert_allclose(model.loglik_, pr.fit_glm(X, y, family="poisson").loglik, 0, 0.5)


def test_predict_dist_exact_fit_raises():
    X, _ = simulate("normal")
    with pytest.warns(pr.SingularScatterWarning):
        model = pr.DistributionalRegressor().fit(X, 1 + X[:, 0])
    assert_allclose(model.predict(X), 1 + X[:, 0], 0, 1e-12)
    with pytest.raises(pr.SingularScatterError):
        model.predict_dist(X)


def test_fit_collinear_columns_or_iteration_limit_warns():
    X, y = simulate("normal")
    with pytest.warns(pr.RankWarning, match="column 2 of loc and column 2 of scale"):
        model = pr.DistributionalRegressor().fit(X[:, [0, 1, 1]], y)
    assert_allclose(model.loglik_, pr.DistributionalRegressor().fit(X, y).loglik_, 1e-12)
    with pytest.warns(pr.ConvergenceWarning):
        assert not pr.DistributionalRegressor(max_iter=1).fit(X, y).converged_


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": {"sigma": [0]}}, "no parameter 'sigma'"),
        ({"alpha": {"sigma": 1}}, "alpha names 'sigma'"),
        ({"columns": [0]}, "dict by parameter"),
        ({"family": "gamma"}, "needs y to be positive"),
        ({"df": 4}, "df belongs to"),
        ({"family": pr.families.Normal(dispersion=2)}, "family fixes it"),
        ({"family": "cauchy"}, "family must be one of"),
        ({"family": "student_t", "df": 0}, "df must be"),
    ],
)
def test_fit_invalid_options_raises(options, message):
    with pytest.raises(ValueError, match=message):
        pr.DistributionalRegressor(**options).fit(*simulate("normal"))


def test_fit_probability_weights_are_relative():
    X, y = simulate("normal")
    weights = np.full(len(y), 1 / len(y))
    relative = create_model("normal").fit(X, y, weights)
    assert_allclose(relative.inference_.std_errors, create_model("normal").fit(X, y).inference_.std_errors, 1e-6)
    with pytest.raises(ValueError, match="relative"):
        create_model("normal", weight_type="frequency").fit(X, y, weights).summary()


@pytest.mark.parametrize("name", ["binomial", "multinomial"])
def test_fit_family_without_dispersion_equals_glm(name):
    X, y = simulate("negative_binomial")
    extras = {"trials": np.full(len(y), 2), "offset": X[:, 0] ** 2} if name == "binomial" else {}
    y = y.clip(max=2) / (2 if name == "binomial" else 1)
    model = pr.DistributionalRegressor(name, parameter_uncertainty=False).fit(X, y, **extras)
    glm = pr.fit_glm(X, y, family=name, **extras)
    assert_allclose(model.predict(X, **extras), glm.predict(X, **extras), 1e-7)
    assert_allclose(model.score(X, y, **extras) * len(y), glm.loglik, 1e-10)


def test_fit_offset_shifts_location():
    X, y = simulate("student_t")
    offset = 50 + X[:, 0] ** 2
    transformed = create_model("student_t").fit(X, y + offset, offset=offset).predict_dist(X, offset=offset)
    assert_allclose(
        transformed.log_score(y + offset), create_model("student_t").fit(X, y).predict_dist(X).log_score(y), 0, 1e-6
    )


@pytest.mark.filterwarnings("ignore::probreg.errors.FitWarning", "ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("estimator", [pr.DistributionalRegressor, pr.TreeRegressor])
@pytest.mark.parametrize("name", ["student_t", "gamma"])
def test_check_estimator_other_families_passes(estimator, name):
    check_estimator(estimator(name))


def test_fit_nan_feature_reports_row_and_column():
    X, y = simulate("normal", 30_000)
    X[29_001, 1] = np.nan
    with pytest.raises(ValueError, match="row 29001, column 1"):
        pr.DistributionalRegressor(columns={"loc": [0], "scale": [0, 1]}).fit(X, y)


@pytest.mark.parametrize(
    ("family", "formula", "expected"),
    [
        ("student_t", {"mu": "y ~ x", "sigma": "~ x"}, "no parameter 'mu'.*'loc', 'scale', 'df'"),
        ("normal", {"mean": "y ~ x"}, "no parameter 'mean'.*'loc', 'scale'"),
        ("gamma", {"loc": "y ~ x"}, "no parameter 'loc'.*'mean', 'dispersion'"),
        ("poisson", {"mean": "y ~ x", "dispersion": "~ absent"}, r"no parameter 'dispersion'.*among 'mean'\."),
    ],
)
def test_fit_unknown_formula_key_lists_valid_keys(family, formula, expected):
    with pytest.raises(ValueError, match=expected):
        pr.DistributionalRegressor(family, formula=formula).fit(pd.DataFrame({"x": [1.0, 2], "y": [1.0, 2]}))


def test_fit_left_side_in_scale_formula_supplies_y():
    X, y = simulate("normal")
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y})
    model = pr.DistributionalRegressor(formula={"scale": "y ~ b"}).fit(frame)
    assert_allclose(model.loglik_, create_model("normal").fit(X, y).loglik_, 1e-12)
