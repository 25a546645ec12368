"""What the estimators report about their smooths and grouped effects."""

import copy
import dataclasses
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import cross_val_score

import probreg as pr
from tests.estimators.additive.samples import simulate_frame

FRAME = simulate_frame()
MANY_GROUPS = simulate_frame(1200, 300)
FORMULAS = [
    "kind * w + s(x) + re(group)",
    "kind + s(x, by=kind, k=5) + s(z, by=w, basis='ps', k=6)",
    "s(x, basis='cc', bounds=(0, 1)) + s(z, monotone='increasing')",
    "s(x) + s(z) + ti(x, z, k=3) + w + re(group, w)",
    "te(x, log(z), k=4) + cut(z, [0.3, 0.6]) + re(kind/group)",
    "w + fe(group) + fe(kind, z > 0.5)",
    "s(x) + fe(group)",
]


def sum_terms(terms):
    return sum(term.estimate for term in terms.values())


@pytest.fixture(scope="module", params=FORMULAS)
def model(request):
    return pr.GLMRegressor("poisson", formula=f"count ~ {request.param}").fit(FRAME)


def copy_without_posterior(model):
    """Return a copy that predicts known levels at their modes."""
    result, effects = copy.copy(model), model.result_.effects
    result.result_ = dataclasses.replace(
        model.result_, effects=effects and dataclasses.replace(effects, mean_shifts=None)
    )
    return result


def test_terms_add_up_to_the_linear_predictor(model):
    expected = np.log(copy_without_posterior(model).predict(FRAME))
    assert_allclose(model.intercept_ + sum_terms(model.predict_terms(FRAME)), expected, atol=1e-9)


def test_term_table_adds_up_to_the_total_edf(model):
    assert isinstance(model.edf_, float)
    assert model.term_table()["edf"].sum() == pytest.approx(model.edf_ - 1, abs=1e-6)
    assert model.aic() == pytest.approx(2 * model.edf_ - 2 * model.loglik_)


def test_summary_has_one_row_for_each_term(model):
    summary = model.summary()
    for name in model.term_table()["term"]:
        assert f"\n{name} " in summary
    assert "s(x)[0]" not in summary
    assert "re(group)[0]" not in summary


def test_saved_and_pickled_models_report_the_same(model, tmp_path):
    pr.save(model, tmp_path / "model")
    for loaded in (pr.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(loaded.predict_dist(FRAME).ppf(0.9), model.predict_dist(FRAME).ppf(0.9))
        assert loaded.summary() == model.summary()


def test_prediction_depends_on_neither_the_batch_nor_the_library(model):
    rows = pl.from_pandas(FRAME[7:10])
    assert_allclose(model.predict(rows), model.predict(FRAME)[7:10], rtol=1e-12)
    assert model.predict(FRAME[:0]).shape == (0,)


@pytest.mark.parametrize("formula", FORMULAS)
def test_frequency_weights_equal_repeated_rows(formula):
    weights = np.arange(len(FRAME)) % 3
    weighted, repeated = pr.GLMRegressor(formula=f"y ~ {formula}"), pr.GLMRegressor(formula=f"y ~ {formula}")
    weighted.fit(FRAME.assign(x=FRAME["x"].where(weights > 0)), sample_weight=weights)
    repeated.fit(FRAME.loc[FRAME.index.repeat(weights)])
    assert_allclose(weighted.predict(FRAME), repeated.predict(FRAME), atol=2e-3)
    assert_allclose(weighted.coef_table()["std_error"], repeated.coef_table()["std_error"], rtol=2e-3)


@pytest.mark.parametrize("formula", [formula for formula in FORMULAS if "bounds" not in formula])
def test_fit_does_not_depend_on_units(formula):
    rescaled = FRAME.assign(x=1.7e9 + 1e6 * FRAME["x"], w=1e-6 * FRAME["w"], y=1e5 * FRAME["y"])
    expected, actual = (pr.GLMRegressor(formula=f"y ~ {formula}").fit(rows).predict(rows) for rows in (FRAME, rescaled))
    assert_allclose(actual / 1e5, expected, atol=2e-3)


@pytest.mark.parametrize("basis", ["cr", "ps"])
def test_smooth_extrapolates_along_its_tangent(basis):
    model = pr.GLMRegressor(formula=f"y ~ s(x, basis='{basis}', bounds=(0, 1))").fit(FRAME)
    for points in ([1.002, 1.002 + 1e-6, 2, 50], [-0.002, -0.002 - 1e-6, -1, -50]):
        slopes = np.diff(model.predict(pd.DataFrame({"x": points}))) / np.diff(points)
        assert_allclose(slopes, slopes[0], rtol=1e-6)


def test_cyclic_smooth_repeats_with_its_period():
    model = pr.GLMRegressor(formula="y ~ s(x, basis='cc', bounds=(0, 1))").fit(FRAME)
    assert_allclose(model.predict(FRAME.assign(x=FRAME["x"] - 3)), model.predict(FRAME), atol=1e-12)


@pytest.mark.parametrize("basis", ["cr", "ps"])
@pytest.mark.parametrize(("direction", "sign"), [("increasing", 1), ("decreasing", -1)])
def test_monotone_smooth_is_monotone(basis, direction, sign):
    model = pr.GLMRegressor(formula=f"y ~ s(x, basis='{basis}', monotone='{direction}')").fit(FRAME)
    assert (sign * np.diff(model.predict(pd.DataFrame({"x": np.linspace(-1, 2, 600)}))) > -1e-7).all()


@pytest.mark.parametrize("basis", ["cr", "ps"])
def test_smooth_of_few_tied_values_approaches_their_means(basis):
    dose = np.arange(400) % 4
    y = np.array([0.0, 3, 1, 2])[dose] + 0.01 * FRAME["y"]
    model = pr.GLMRegressor(formula=f"s(dose, basis='{basis}')").fit(pd.DataFrame({"dose": dose}), y)
    assert_allclose(model.predict(pd.DataFrame({"dose": range(4)})), y.groupby(dose).mean(), atol=1e-4)
    assert model.edf_ == pytest.approx(4, abs=0.01)


@pytest.mark.parametrize(
    ("formula", "equivalent"),
    [("x + s(x)", "s(x)"), ("w + s(x, by=w)", "s(x, by=w)"), ("x * z + te(x, z, k=4)", "te(x, z, k=4)")],
)
def test_linear_term_inside_a_smooth_changes_nothing(formula, equivalent):
    actual, expected = (pr.GLMRegressor(formula=f"y ~ {text}").fit(FRAME) for text in (formula, equivalent))
    assert_allclose(actual.predict(FRAME), expected.predict(FRAME), atol=2e-3)


def test_smooth_inside_a_tensor_product_aliases_no_coefficient():
    assert np.isfinite(pr.GLMRegressor(formula="y ~ te(x, z) + s(x) + s(z)").fit(FRAME).std_errors_).all()


@pytest.mark.parametrize("frame", [simulate_frame(2400), MANY_GROUPS], ids=["large_groups", "small_groups"])
@pytest.mark.parametrize("slopes", [[], ["w"]])
def test_random_effects_solve_the_mixed_model_equations(frame, slopes):
    model = pr.GLMRegressor(formula=f"y ~ w + re({', '.join(['group', *slopes])})").fit(frame)
    covariance, dispersion = model.variance_components_["group"], model.result_.additive.dispersion
    indicators, covariates = pd.get_dummies(frame["group"]).to_numpy(), np.c_[np.ones(len(frame)), frame[slopes]]
    Z = (indicators[:, :, None] * covariates[:, None]).reshape(len(frame), -1)
    design = np.c_[np.ones(len(frame)), frame["w"], Z]
    information = design.T @ design / dispersion
    information[2:, 2:] += np.kron(np.eye(indicators.shape[1]), np.linalg.inv(covariance))
    posterior = np.linalg.inv(information)
    effects, table = (posterior @ design.T @ frame["y"] / dispersion)[2:], model.random_effects_["group"]
    assert_allclose(table["estimate"], effects, atol=1e-4)
    assert_allclose(table["std_error"], np.sqrt(np.diag(posterior)[2:]), rtol=1e-3)
    assert table.to_pandas().index[-1] == ((frame["group"].max(), "w") if slopes else frame["group"].max())
    std_errors = list(model.predict_terms(frame).values())[-1].std_error
    assert_allclose(std_errors, np.sqrt(np.vecdot(Z @ posterior[2:, 2:], Z)), rtol=1e-3)

    new_rows = frame[:5].assign(group=-1)
    estimate, std_errors = list(model.predict_terms(new_rows).values())[-1]
    assert_array_equal(estimate, 0)
    assert_allclose(std_errors**2, np.vecdot(covariates[:5] @ covariance, covariates[:5]))
    assert_allclose(model.predict(new_rows), model.intercept_ + model.coef_[0] * new_rows["w"])
    assert_allclose(model.predict_dist(new_rows).var(), dispersion + std_errors**2, rtol=0.08)


def test_fixed_effects_equal_indicator_coefficients():
    absorbed = pr.GLMRegressor(formula="y ~ w + fe(kind)").fit(FRAME)
    expanded = pr.GLMRegressor(formula="y ~ 0 + kind + w").fit(FRAME)
    assert absorbed.feature_names_ == ["w"]
    assert_allclose(np.r_[absorbed.coef_, absorbed.std_errors_], [expanded.coef_[-1], expanded.std_errors_[-1]])
    effects = absorbed.fixed_effects_["kind"].to_pandas()["estimate"]
    assert_allclose(absorbed.intercept_ + effects[list("abc")], expanded.coef_[:3])


def test_fixed_effect_replaces_a_removed_intercept():
    actual, expected = (pr.GLMRegressor(formula=f"y ~ {flag} + kind + fe(group)").fit(FRAME) for flag in (0, 1))
    assert_allclose(actual.coef_, expected.coef_)


def test_likelihood_ratio_test_rejects_penalized_terms():
    smaller, larger = (pr.GLMRegressor(formula=formula).fit(FRAME) for formula in ("y ~ x", "y ~ s(x)"))
    with pytest.raises(ValueError, match="term_table"):
        pr.inference.likelihood_ratio_test(smaller, larger)


def test_two_way_clusters_may_be_named():
    model = pr.GLMRegressor(formula="y ~ w + z + fe(group)")
    expected = model.fit(FRAME, clusters=FRAME[["group", "kind"]]).std_errors_
    assert_allclose(model.fit(FRAME, clusters=["group", "kind"]).std_errors_, expected)
    assert not np.allclose(model.fit(FRAME, clusters="group").std_errors_, expected)


@pytest.mark.parametrize("X", [FRAME[["x", "z"]], FRAME[["x", "z"]].to_numpy(), FRAME[["x", "kind"]]])
def test_terms_of_a_linear_model_follow_its_coefficients(X):
    model = pr.GLMRegressor().fit(X, FRAME["y"])
    terms, table = model.predict_terms(X), model.term_table()
    assert_allclose(next(iter(terms.values())).std_error, model.std_errors_[0] * FRAME["x"])
    assert_allclose(model.intercept_ + sum_terms(terms), model.predict(X))
    assert table["p_value"][1] == pytest.approx(model.wald_test(table["term"][1]).p_value)
    assert (model.edf_, model.variance_components_) == (1 + len(model.coef_), {})


@pytest.mark.parametrize("term", ["re(group)", "fe(group)"])
def test_predict_terms_with_several_linear_terms_includes_grouped_effects(term):
    model = pr.GLMRegressor(formula=f"y ~ C(x > 0.5) + I(2 * x) + w + {term}").fit(FRAME)
    assert_allclose(model.intercept_ + sum_terms(model.predict_terms(FRAME)), model.predict(FRAME), atol=1e-9)


def test_predict_terms_needs_no_exposure_column():
    model = pr.GLMRegressor("poisson", formula="count ~ s(x)", exposure="w").fit(FRAME)
    assert list(model.predict_terms(FRAME[["x"]])) == ["s(x)"]


@pytest.mark.parametrize("class_count", [2, 3])
def test_classifier_terms_add_up_to_the_log_odds(class_count):
    model = pr.GLMClassifier(formula="s(x) + re(group)").fit(FRAME, pd.qcut(FRAME["y"], class_count, labels=False))
    terms, logs = model.predict_terms(FRAME), copy_without_posterior(model).predict_log_proba(FRAME)
    if class_count == 2:
        assert_allclose(model.intercept_ + sum_terms(terms), logs[:, 1] - logs[:, 0], atol=1e-9)
    else:
        assert_allclose(model.intercept_[1] + sum_terms(terms["1"]), logs[:, 1] - logs[:, 2], atol=1e-9)
    assert model.term_table()["edf"].sum() == pytest.approx(model.edf_ - class_count + 1)


def test_distributional_model_reports_each_parameter(tmp_path):
    formula = {"loc": "y ~ kind + s(x) + re(group)", "scale": "~ s(z) + re(group)"}
    pr.save(pr.DistributionalRegressor("student_t", df=8, formula=formula).fit(FRAME), tmp_path / "model")
    model = pr.load(tmp_path / "model")
    terms, parameters = model.predict_terms(FRAME), model.predict_parameters(FRAME)
    assert_allclose(model.intercept_["loc"] + sum_terms(terms["loc"]), parameters["loc"], atol=1e-9)
    assert_allclose(model.intercept_["scale"] + sum_terms(terms["scale"]), np.log(parameters["scale"]), atol=1e-9)
    assert list(model.variance_components_) == list(model.random_effects_) == ["group", "scale: group"]
    assert model.term_table()["edf"].sum() == pytest.approx(model.edf_ - 2)
    assert model.coef_table()["term"] == ["intercept", "kind[b]", "kind[c]", "intercept"]
    assert "scale: group" in model.summary()


def test_cross_validation_predicts_new_levels():
    scores = [
        cross_val_score(pr.GLMRegressor(formula=formula), MANY_GROUPS, MANY_GROUPS["y"], cv=2, error_score="raise")
        for formula in ("x", "s(x) + re(group)")
    ]
    assert (scores[1] > scores[0]).all()


def test_save_rejects_code_inside_a_term(tmp_path):
    model = pr.GLMRegressor(formula="y ~ s(x.round(2))").fit(FRAME)
    with pytest.raises(ValueError, match="would run code"):
        pr.save(model, tmp_path / "model")


@pytest.mark.parametrize("row_count", [200, 2000])
def test_coef_with_small_or_large_groups_omits_random_effects(row_count):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=row_count), "group": np.arange(row_count) % 5})
    frame["y"] = rng.normal(frame["x"] + frame["group"])
    glm = pr.GLMRegressor(formula="y ~ x + re(group)").fit(frame)
    distributional = pr.DistributionalRegressor(formula={"loc": "y ~ x + re(group)", "scale": "re(group)"}).fit(frame)

    assert (glm.feature_names_, distributional.feature_names_) == (["x"], {"loc": ["x"], "scale": []})
    assert (glm.coef_.shape, glm.std_errors_.shape, distributional.std_errors_["scale"].shape) == ((1,), (1,), (0,))
    expected = [*glm.coef_, *glm.std_errors_]
    assert_allclose([*distributional.coef_["loc"], *distributional.std_errors_["loc"]], expected, rtol=0.1)
    assert len(distributional.random_effects_["group"]["estimate"]) == 5
