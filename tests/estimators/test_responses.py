import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import special

import probreg as pr

LEARNERS = {
    "linear": lambda family: pr.DistributionalRegressor(family),
    "tree": lambda family: pr.TreeRegressor(family),
    "boosted": lambda family: pr.BoostedRegressor(family, n_folds=2, n_estimators=10, random_state=0),
    "net": lambda family: pr.NeuralRegressor(family, hidden_layer_sizes=8, n_members=2, max_epochs=5, random_state=0),
}


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=300), "years": rng.uniform(0.3, 2, 300)})
    frame["claims"] = rng.poisson(frame["years"] * np.exp(frame["x"] / 2) * rng.gamma(2, 0.5, 300))
    return frame.assign(rate=frame["claims"] / frame["years"], grade=np.minimum(frame["claims"], 2))


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "binomial"])
def test_score_rates_and_proportions_equals_fitted_likelihood(data, family):
    X, y = data[["x"]], data["rate"] / (1 + data["rate"]) if family == "binomial" else data["rate"]
    for model in (pr.GLMRegressor(family=family), pr.DistributionalRegressor(family), pr.TreeRegressor(family)):
        model.set_params(parameter_uncertainty=False).fit(X, y, sample_weight=data["years"])
        for score in (model.score(X, y, data["years"]), pr.scoring.scorer()(model, X, y, data["years"])):
            assert score == pytest.approx(model.loglik_ / data["years"].sum(), rel=1e-8)


def test_score_ensemble_rates_averages_member_masses(data):
    X, y = data[["x"]], data["rate"].to_numpy()
    model = LEARNERS["net"]("poisson").fit(X, y)
    masses = [part.mu**y * np.exp(-part.mu) / special.gamma(y + 1) for part in model.predict_dist(X).components]
    assert model.score(X, y) == pytest.approx(np.log(np.mean(masses, axis=0)).mean())


@pytest.mark.parametrize("make_learner", LEARNERS.values(), ids=LEARNERS)
def test_fit_string_labels_equals_integer_labels(data, make_learner, tmp_path):
    X, weights = data[["x"]], np.arange(300) % 3
    labels = data["grade"].map({0: "a", 1: "b", 2: "c"})
    numbered = make_learner("multinomial").fit(X, data["grade"], weights)
    named = pl.DataFrame({"x": data["x"], "y": labels.tolist()})
    for arguments in ((X, labels), (X, labels.tolist()), (named, "y")):
        pr.save(make_learner("multinomial").fit(*arguments, weights), tmp_path / "model")
        model = pr.load(tmp_path / "model")
        assert model.predict_dist(X).classes == ("a", "b", "c")
        np.testing.assert_allclose(model.predict(X), numbered.predict(X))
        assert model.score(*arguments, weights) == pytest.approx(numbered.score(X, data["grade"], weights))
    with pytest.raises(ValueError, match="row 5"):
        make_learner("multinomial").fit(X, labels.mask(labels.index == 5))


def test_fit_y_as_column_names_equals_values(data):
    outputs = ["claims", "rate"]
    model = pr.NormalRegressor().fit(data[["x", *outputs]], outputs)
    expected = pr.NormalRegressor().fit(data[["x"]], data[outputs])
    np.testing.assert_allclose(model.coef_, expected.coef_)
    assert model.score(data) == pytest.approx(expected.score(data, data[outputs]))
    assert model.score(data, outputs) == model.score(data)
    with pytest.raises(ValueError, match="lacks column 'rat'"):
        pr.NormalRegressor().fit(data, ["claims", "rat"])


def test_fit_formula_with_lag_raises(data):
    with pytest.raises(ValueError, match="shift"):
        pr.TreeRegressor(formula="rate ~ lag(x)").fit(data)


@pytest.mark.parametrize("family", ["student_t", "poisson", "tweedie", "binomial"])
def test_log_score_batch_matches_outputs_by_name(data, family, tmp_path):
    X = data[["x"]]
    y = pd.DataFrame({"a": data["claims"] > 0, "b": data["claims"] > 1, "c": data["years"] > 1}).astype(float)
    if family == "poisson":
        y = y.mul(data["claims"], axis=0)
    elif family != "binomial":
        y = y.add(data["years"], axis=0)
    fits = pr.fit_student_t(X, y, joint=False) if family == "student_t" else pr.fit_glm(X, y, family=family)
    pr.save(fits.predict_dist(X), tmp_path / "distribution")
    distribution, reordered = pr.load(tmp_path / "distribution"), y[["c", "a", "b"]]
    expected = np.column_stack([fits[j].predict_dist(X).log_score(y[name]) for j, name in enumerate(y)])
    np.testing.assert_allclose(distribution.log_score(reordered), expected)
    np.testing.assert_allclose(distribution[:9].log_score(reordered[:9]), expected[:9])
    np.testing.assert_allclose(distribution[4].log_score(reordered.iloc[4]), expected[4])
    np.testing.assert_allclose(distribution[:, 1:].log_score(reordered), expected[:, 1:])
    np.testing.assert_allclose(distribution[:, 1].log_score(y["b"]), expected[:, 1])
    for metric in (pr.scoring.crps, pr.scoring.interval_coverage, pr.scoring.interval_score):
        assert metric(reordered, distribution) == pytest.approx(metric(y.to_numpy(), distribution))
