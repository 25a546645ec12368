"""`alpha="cv"`, against a loop of ordinary fits over the same folds."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats
from sklearn.base import clone
from sklearn.linear_model import LassoCV
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit

import probreg as pr
from probreg.linear.glm.cross_validation import screening

FOLDS = KFold(3, shuffle=True, random_state=0)


def simulate(family, row_count=300, column_count=12, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, column_count))
    predictor, size = 0.3 + X[:, :3] @ [0.5, -0.3, 0.2], rng.integers(1, 4, row_count).astype(float)
    mean = size * np.exp(predictor)
    if family == "binomial":
        return X, rng.binomial(size.astype(int), special.expit(predictor)) / size, {"trials": size}
    y = {
        "normal": rng.normal(size * predictor, np.sqrt(size)),
        "poisson": rng.poisson(mean),
        "gamma": rng.gamma(3 * size, mean / (3 * size)),
        "inverse_gaussian": rng.wald(mean, 5 * size**2),
        "negative_binomial": rng.poisson(rng.gamma(2, mean / 2)),
        "tweedie": rng.gamma(rng.poisson(mean), 1.0),
    }[family]
    return X, y, {"exposure": size}


def compute_loop_score(model, alpha, X, y, splits, inputs):
    """Return the weighted mean held-out score of ordinary fits, whose dispersion must be fixed."""
    scores, totals = [], []
    for training, validation in splits:
        parts = [{name: values[rows] for name, values in inputs.items()} for rows in (training, validation)]
        fit = (
            clone(model).set_params(alpha=alpha, parameter_uncertainty=False).fit(X[training], y[training], **parts[0])
        )
        scores.append(fit.score(X[validation], y[validation], **parts[1]))
        totals.append(parts[1].get("sample_weight", np.ones(len(validation))).sum())
    return np.average(scores, weights=totals)


def check_curve(model, X, y, inputs, tolerance=2e-4):
    results, splits = model.fit(X, y, **inputs).cv_results_, list(model.cv.split(y))
    best = results["mean_score"].argmax()
    assert model.alpha_ == results["alpha"][best]
    for index in {1, best, len(results["alpha"]) - 1}:
        expected = compute_loop_score(model, results["alpha"][index], X, y, splits, inputs)
        assert_allclose(results["mean_score"][index], expected, atol=tolerance)
    for factor in (0.2, 0.7, 1.4, 5):
        score = compute_loop_score(model, factor * model.alpha_, X, y, splits, inputs)
        assert score < results["mean_score"][best] + 0.3 / len(y) + tolerance


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize(
    ("family", "shape"),
    [
        ("normal", {"dispersion": 1.0}),
        ("poisson", {}),
        ("binomial", {}),
        ("gamma", {"dispersion": 0.3}),
        ("inverse_gaussian", {"dispersion": 0.2}),
        ("negative_binomial", {"dispersion": 0.5}),
        ("tweedie", {"dispersion": 2.0, "power": 1.5}),
    ],
)
def test_cv_curve_matches_loop_of_fits(family, shape, l1_ratio):
    X, y, inputs = simulate(family)
    rng = np.random.default_rng(1)
    inputs |= {"sample_weight": rng.integers(0, 3, len(y)).astype(float), "offset": rng.normal(0, 0.1, len(y))}
    check_curve(pr.GLMRegressor(family, alpha="cv", l1_ratio=l1_ratio, cv=FOLDS, **shape), X, y, inputs)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("cv", [FOLDS, TimeSeriesSplit(2), ShuffleSplit(2, test_size=0.3, random_state=0)])
@pytest.mark.parametrize(("family", "shape"), [("poisson", {}), ("normal", {"dispersion": 1.0})])
def test_cv_curve_with_shared_hessians_matches_loop_of_fits(family, shape, cv, l1_ratio):
    X, y, inputs = simulate(family, 10_000, 8)
    check_curve(pr.GLMRegressor(family, alpha="cv", l1_ratio=l1_ratio, cv=cv, **shape), X + 3, y, inputs, 5e-4)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize(("class_count", "row_count"), [(2, 300), (3, 300), (3, 10_000)])
def test_cv_classifier_matches_loop_of_fits(class_count, row_count, l1_ratio):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 6))
    y = np.array(list("abc"))[(X[:, :class_count] + rng.gumbel(size=(row_count, class_count))).argmax(axis=1)]
    check_curve(pr.GLMClassifier(alpha="cv", l1_ratio=l1_ratio, cv=FOLDS), X, y, {})


@pytest.mark.parametrize("shape", [(200, 30), (60, 200)])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_cv_normal_lasso_matches_scikit_learn(shape, fit_intercept):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape)
    y = X[:, :4].sum(axis=1) + rng.normal(size=len(X))
    folds = KFold(4)
    model = pr.GLMRegressor(alpha="cv", l1_ratio=1, cv=folds, fit_intercept=fit_intercept).fit(X, y)
    alphas = model.cv_results_["alpha"]
    peer = LassoCV(alphas=alphas, cv=folds, fit_intercept=fit_intercept, tol=1e-8, max_iter=10**5).fit(X, y)
    assert model.alpha_ == peer.alpha_
    assert_allclose(model.coef_, peer.coef_, atol=1e-5)
    assert_allclose(model.cv_results_["mean_score"], stats.norm.entropy(0, peer.mse_path_.mean(1) ** 0.5) * -1, 1e-3)


@pytest.mark.parametrize(
    ("family", "row_count"),
    [("gamma", 300), ("tweedie", 300), ("negative_binomial", 300), ("negative_binomial", 10_000)],
)
def test_cv_with_estimated_shape_matches_score_of_new_rows(family, row_count):
    X, y, inputs = simulate(family, row_count, 6)
    model = pr.GLMRegressor(family, alpha="cv", l1_ratio=1, cv=3).fit(X, y, **inputs)
    results = model.cv_results_
    X, y, inputs = simulate(family, 10_000, 6, seed=1)
    assert_allclose(results["mean_score"].max(), model.score(X, y, **inputs), atol=4 / row_count**0.5)
    assert_allclose(model.coef_[:3], [0.5, -0.3, 0.2], atol=4 / row_count**0.5)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("kind", ["narrow column", "difference of columns"])
def test_cv_continues_past_local_maximum(kind, l1_ratio):
    rng = np.random.default_rng(0)
    X, signal = rng.normal(size=(500, 40)), rng.normal(size=500)
    X[:, 0] = 1e-4 * signal + (X[:, 1] if kind == "difference of columns" else 0)
    y = signal + rng.normal(size=500)
    assert_allclose(pr.GLMRegressor(alpha="cv", l1_ratio=l1_ratio).fit(X, y).coef_[0], 1e4, rtol=0.2)


def test_cv_choice_ignores_units_threads_and_parameter_uncertainty():
    X, y, _ = simulate("normal")
    model = pr.GLMRegressor(alpha="cv", l1_ratio=1)
    expected = model.fit(X, y).alpha_
    assert clone(model).set_params(n_threads=1, parameter_uncertainty=False).fit(X, y).alpha_ == expected
    assert_allclose(model.fit(1e-6 * X, 1e9 * y, np.full(len(y), 0.01)).alpha_, 1e3 * expected, rtol=1e-3)


def test_cv_input_types_give_same_fit(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=400), "kind": rng.choice(list("abcde"), 400)})
    frame = frame.assign(y=rng.poisson(np.exp(0.3 * frame["x"] + (frame["kind"] == "b"))), site=np.arange(400) // 9)
    matrix = pd.get_dummies(frame[["x", "kind"]]).to_numpy(float)
    model = pr.GLMRegressor("poisson", alpha="cv", cv=GroupKFold(4))
    expected = clone(model).fit(matrix, frame["y"], groups=frame["site"])
    for fit in (
        clone(model).fit(sparse.csc_array(matrix), frame["y"], groups=frame["site"]),
        clone(model).fit(frame, "y", groups="site"),
        model.set_params(formula="y ~ x + kind").fit(frame, groups="site"),
    ):
        assert_allclose(fit.coef_, expected.coef_, atol=1e-3)
    assert_array_equal(clone(model).set_params(alpha=model.alpha_).fit(frame).coef_, model.coef_)
    pr.save(model, tmp_path / "model")
    loaded = pr.load(tmp_path / "model")
    assert (loaded.alpha, loaded.alpha_) == ("cv", model.alpha_)
    assert_array_equal(loaded.cv_results_["mean_score"], model.cv_results_["mean_score"])
    assert_array_equal(loaded.predict(frame), model.predict(frame))


def test_cv_groups_keep_duplicates_in_one_fold():
    rng = np.random.default_rng(0)
    X, y, groups = rng.normal(size=(30, 40)).repeat(5, 0), rng.normal(size=30).repeat(5), np.arange(150) // 5
    model = pr.GLMRegressor(alpha="cv")
    assert model.fit(X, y).alpha_ > 1
    order = np.random.default_rng(0).permutation(len(y))
    X, y, groups = X[order], y[order], groups[order]
    assert model.fit(X, y, groups=groups).alpha_ > 1 > 1e-3 > model.fit(X, y).alpha_


@pytest.mark.parametrize("term", ["s(z, k=5)", "re(site)", "fe(site)"])
def test_cv_with_additive_term_penalizes_linear_columns(term):
    X, y, _ = simulate("normal", 200, 5)
    frame = pd.DataFrame(X, columns=list("abcdz")).assign(y=y, site=np.arange(200) % 7)
    frame.loc[0, "site"] = 99
    model = pr.GLMRegressor(formula=f"y ~ a + b + c + d + {term}", alpha="cv", l1_ratio=1, cv=3).fit(frame)
    assert model.cv_results_["nonzero_count"][-1] == 4
    assert model.coef_[0] > 0.5


def test_cv_several_outputs_add_their_scores():
    X, y, _ = simulate("normal")
    model = pr.GLMRegressor(alpha="cv", l1_ratio=1, cv=FOLDS)
    single, double = clone(model).fit(X, y), model.fit(X, np.column_stack([y, y]))
    assert_allclose(double.alpha_, single.alpha_, rtol=0.1)
    assert_allclose(double.cv_results_["mean_score"][:3], 2 * single.cv_results_["mean_score"][:3])


def test_cv_ignores_rows_of_weight_zero():
    X, y, _ = simulate("poisson")
    model = pr.GLMRegressor("poisson", alpha="cv", l1_ratio=1)
    expected = clone(model).fit(X[1:], y[1:]).alpha_
    X[0] = np.nan
    assert_allclose(model.fit(X, y, np.arange(len(y)) > 0).alpha_, expected, rtol=1e-3)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_cv_degenerate_data_gives_limiting_fit(l1_ratio):
    X, y, _ = simulate("normal", 40, 3)
    model = pr.GLMRegressor(alpha="cv", l1_ratio=l1_ratio)
    assert_allclose(model.fit(X, np.full(40, 2.0)).predict(X), 2)
    assert_allclose(model.fit(np.ones((40, 2)), y).predict(np.ones((1, 2))), y.mean())
    assert_allclose(model.fit(None, y).intercept_, y.mean())
    assert_allclose(model.fit(X, X[:, 0]).coef_, [1, 0, 0], atol=1e-4)
    labels = np.where(np.arange(40) == 0, 2, X[:, 0] > 0)
    assert pr.GLMClassifier(alpha="cv", l1_ratio=l1_ratio).fit(X, labels).score(X, labels) > -0.3


@pytest.mark.parametrize(
    ("options", "inputs", "message"),
    [
        ({"alpha": "auto"}, {}, 'or "cv"'),
        ({"cv": 1}, {}, "cv must be an integer"),
        ({"cv": "five"}, {}, "cv must be a splitter"),
        ({"cv": []}, {}, "no splits"),
        ({}, {"groups": np.zeros(300)}, "at least 2 groups"),
        ({"alpha": 0.1}, {"groups": np.arange(300)}, "defines the folds"),
        ({}, {"offset": np.where(np.arange(300) == 77, np.nan, 0)}, "row 77"),
        ({}, {"offset": da.zeros(300)}, "Dask"),
    ],
)
def test_cv_invalid_input_raises(options, inputs, message):
    X, y, _ = simulate("normal")
    with pytest.raises(ValueError, match=message):
        pr.GLMRegressor(**{"alpha": "cv"} | options).fit(X, y, **inputs)


@pytest.mark.parametrize(
    "fit",
    [
        lambda X, y: pr.fit_glm(X, y, family="normal", alpha="cv"),
        lambda X, y: pr.fit_normal(X, y, alpha="cv"),
        pr.NormalRegressor(alpha="cv").fit,
        pr.StudentTRegressor(alpha="cv").fit,
        pr.DistributionalRegressor(alpha="cv").fit,
    ],
)
def test_cv_in_other_models_names_glm_estimators(fit):
    X, y, _ = simulate("normal")
    with pytest.raises(ValueError, match="GLMRegressor"):
        fit(X, y)


@pytest.mark.parametrize("family", ["normal", "poisson"])
def test_wide_ridge_search_matches_separate_fits_on_any_thread_count(family):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(160, 330))
    y, splits = (
        rng.poisson(np.exp(X[:, :30].sum(axis=1) / 6)),
        [(np.r_[:80], np.r_[80:160]), (np.r_[80:160], np.r_[:80])],
    )
    options = (
        {"dispersion": 1.0, "parameter_uncertainty": False} if family == "normal" else {"parameter_uncertainty": False}
    )
    model, serial = (pr.GLMRegressor(family, alpha="cv", cv=splits, n_threads=n, **options).fit(X, y) for n in (2, 1))
    fold_model = pr.GLMRegressor(family, alpha=model.alpha_, **options)
    expected = np.mean([fold_model.fit(X[train], y[train]).score(X[test], y[test]) for train, test in splits])
    assert model.cv_results_["mean_score"].max() == pytest.approx(expected, rel=1e-4)
    assert_array_equal(model.cv_results_["mean_score"], serial.cv_results_["mean_score"])
    assert model.cv_results_["nonzero_count"][-1] == pytest.approx(330)


@pytest.mark.parametrize(
    ("family", "l1_ratio", "fit_intercept"),
    [("normal", 1, True), ("poisson", 0.5, False), ("negative_binomial", 1, True), ("gamma", 1, True), (None, 1, True)],
)
def test_cv_screened_columns_give_same_curve(family, l1_ratio, fit_intercept, monkeypatch):
    X, y, inputs = simulate(family or "normal", 45, 240)
    inputs["sample_weight"], options = np.arange(45) % 4, {"l1_ratio": l1_ratio, "fit_intercept": fit_intercept}
    model = pr.GLMRegressor(family, alpha="cv", cv=FOLDS, **options)
    if family is None:
        model, y = pr.GLMClassifier(alpha="cv", cv=FOLDS, **options), np.digitize(X[:, 0], [-0.5, 0.5])
        del inputs["exposure"]
    expected = clone(model).fit(X + 3 * fit_intercept, y, **inputs).cv_results_
    monkeypatch.setattr(screening, "_MIN_CELLS", 0)
    actual = model.fit(X + 3 * fit_intercept, y, **inputs).cv_results_
    assert_allclose(actual["alpha"], expected["alpha"], rtol=1e-2)
    assert_allclose(actual["mean_score"], expected["mean_score"], atol=1e-3)


@pytest.mark.parametrize("invalid_value", [1e200, np.nan])
def test_cv_screening_ignores_features_of_zero_weight_rows(invalid_value, monkeypatch):
    X, y, inputs = simulate("poisson", 45, 240)
    inputs["sample_weight"], widths, solve = np.arange(45) % 4, [], screening.ColumnScreen.solve_screened

    def record_widths(self, problem, start, family, solve_subproblem):
        def solve_recorded(subproblem, subproblem_start):
            widths.append(subproblem.design.shape[1])
            return solve_subproblem(subproblem, subproblem_start)

        return solve(self, problem, start, family, solve_recorded)

    monkeypatch.setattr(screening, "_MIN_CELLS", 0)
    model = pr.GLMRegressor("poisson", alpha="cv", l1_ratio=1, cv=FOLDS)
    expected = clone(model).fit(X, y, **inputs).cv_results_
    X[::4] = invalid_value
    monkeypatch.setattr(screening.ColumnScreen, "solve_screened", record_widths)
    assert_allclose(model.fit(X, y, **inputs).cv_results_["mean_score"], expected["mean_score"], atol=1e-3)
    assert 0 < max(widths, default=0) < X.shape[1]
