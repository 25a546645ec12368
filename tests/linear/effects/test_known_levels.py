"""A known level of a random effect is predicted by the mean over the posterior of its effect."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import probreg as pr

LEVEL_COUNT, LEVEL_SIZE = 800, 5


def simulate_levels(family, formula="re(a)"):
    """Return a table of small levels with the outcome y and its true mean."""
    rng, a = np.random.default_rng(0), np.repeat(np.arange(LEVEL_COUNT), LEVEL_SIZE)
    table = pd.DataFrame({"a": a, "b": rng.integers(100, size=len(a)), "c": a // 4, "x": rng.normal(size=len(a))})
    intercepts, slopes = rng.normal(size=(2, LEVEL_COUNT))
    predictor = 0.8 * intercepts[a] + 0.4 * slopes[a] * table["x"].to_numpy() * ("x)" in formula)
    for name in "bc":
        predictor += 0.4 * rng.normal(size=len(a))[table[name]] * (name in formula)
    mean = np.exp(predictor)
    match family:
        case "poisson":
            y = rng.poisson(mean := mean / 3)
        case "negative_binomial":
            y = rng.poisson(rng.gamma(2, mean / 2))
        case "binomial":
            y = rng.binomial(1, mean := special.expit(1.5 * predictor - 2))
        case "gamma":
            y = rng.gamma(2, mean / 2)
        case "lognormal":
            y = mean * rng.lognormal(-0.5, 1, len(a))
        case "weibull":
            y = mean * rng.weibull(1.2, len(a)) / special.gamma(1 + 1 / 1.2)
        case "zero_inflated_poisson":
            y = rng.poisson(mean / 0.7) * (rng.random(len(a)) < 0.7)
        case _:
            mean = special.expit(predictor - 2)
            y = rng.beta(8 * mean, 8 * (1 - mean))
    return table.assign(y=y.astype(float), mean=mean)


def assert_consistent_means(model, rows):
    expected = model.predict(rows)
    assert_allclose(model.predict_dist(rows).mean(), expected, rtol=1e-7)
    assert_allclose(model.predict_mean_interval(rows, 1e-6), [expected, expected], rtol=1e-4)


@pytest.mark.parametrize(
    ("estimator", "family", "formula"),
    [
        (pr.GLMRegressor, "poisson", "re(a)"),
        (pr.GLMRegressor, "poisson", "re(a) + re(b)"),
        (pr.GLMRegressor, "binomial", "re(a)"),
        (pr.GLMRegressor, "gamma", "re(c/a)"),
        (pr.GLMRegressor, "negative_binomial", "x + re(a, x)"),
        *(
            (pr.DistributionalRegressor, family, "re(a)")
            for family in ("gamma", "lognormal", "weibull", "zero_inflated_poisson", "beta")
        ),
    ],
)
def test_predict_for_small_levels_adds_up_to_the_true_means(estimator, family, formula):
    table = simulate_levels(family, formula)
    model = estimator(family, formula=f"y ~ {formula}").fit(table)
    total = model.predict(table).sum()
    # The total of the outcomes differs from the true one by 2% to 4% through their noise.
    assert total == pytest.approx(table["mean"].sum(), rel=0.05)
    assert total == pytest.approx(table["y"].sum(), rel=0.03 if family == "lognormal" else 0.015)
    rows = pd.concat([table[:20], table[:20].assign(a=-1), table[:20].assign(b=-1)])
    assert_consistent_means(model, rows)
    assert_allclose(model.predict_dist(rows).cdf(0.9)[:20], model.predict_dist(rows[:20]).cdf(0.9), atol=1e-8)


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_predict_for_known_level_matches_quadrature_of_its_posterior(family):
    table = simulate_levels(family)
    model = pr.GLMRegressor(family, formula="y ~ re(a)").fit(table)
    effects = np.linspace(-10, 10, 2001)
    means = (np.exp if family == "poisson" else special.expit)(model.intercept_ + effects)
    totals = table.groupby("a")["y"].sum().to_numpy()[:, None]
    likelihood = (
        stats.poisson.pmf(totals, LEVEL_SIZE * means)
        if family == "poisson"
        else stats.binom.pmf(totals, LEVEL_SIZE, means)
    )
    posterior = likelihood * stats.norm.pdf(effects, 0, np.sqrt(model.variance_components_["a"].item()))
    rows = table[::LEVEL_SIZE]
    assert_allclose(model.predict(rows), posterior @ means / posterior.sum(axis=1), rtol=0.01)
    assert_allclose(model.predict_terms(rows)["re(a)"][0], effects[posterior.argmax(axis=1)], atol=0.01)


@pytest.mark.parametrize(
    ("estimator", "family"),
    [(pr.GLMRegressor, "poisson"), *((pr.DistributionalRegressor, name) for name in ("gamma", "weibull"))],
)
def test_predict_for_known_levels_ignores_parameter_uncertainty(estimator, family):
    table = simulate_levels(family)[:500]
    default, plug_in = (
        estimator(family, formula="y ~ re(a)", parameter_uncertainty=flag).fit(table) for flag in (True, False)
    )
    assert_array_equal(plug_in.predict(table), default.predict(table))
    assert_consistent_means(plug_in, table)
    distribution = plug_in.predict_dist(table)
    assert type(distribution).__name__.lower() == family
    assert (distribution.var() < default.predict_dist(table).var()).all()


def test_predict_with_overfitted_scale_ignores_parameter_uncertainty():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 8)), rng.lognormal(size=60)
    default, plug_in = (
        pr.DistributionalRegressor("lognormal", parameter_uncertainty=flag).fit(X, y) for flag in (True, False)
    )
    assert default.result_.pooling_weight > 0
    assert_array_equal(plug_in.predict(X), default.predict(X))


def test_predict_for_row_with_new_and_known_level_multiplies_their_factors():
    table = simulate_levels("poisson", "re(a) + re(b)")
    model = pr.GLMRegressor("poisson", formula="y ~ re(a) + re(b)").fit(table)
    rows = table[::LEVEL_SIZE].assign(b=-1)
    new_total = model.predict(rows.assign(a=-1)).sum()
    assert model.predict(rows).sum() == pytest.approx(new_total, rel=0.02)


def test_predict_proba_for_small_levels_adds_up_to_the_class_counts():
    table = simulate_levels("binomial")
    model = pr.GLMClassifier(formula="y ~ re(a)").fit(table)
    assert model.predict_proba(table)[:, 1].sum() == pytest.approx(table["y"].sum(), rel=0.005)


def test_multinomial_probabilities_for_known_and_new_levels_add_up_to_the_class_counts():
    rng, table = np.random.default_rng(0), simulate_levels("binomial")
    predictors = np.c_[rng.normal(-0.5, 1, (LEVEL_COUNT, 3)), np.zeros(LEVEL_COUNT)][table["a"]]
    table["y"] = (predictors + rng.gumbel(size=predictors.shape)).argmax(axis=1)
    model, counts = pr.GLMClassifier(formula="y ~ re(a)").fit(table), np.bincount(table["y"])
    assert_allclose(model.predict_proba(table).sum(axis=0), counts, rtol=0.015)
    assert_allclose(model.predict_proba(table.assign(a=-1)).sum(axis=0), counts, rtol=0.03)


def test_ordinal_probabilities_for_small_levels_add_up_to_the_class_counts():
    table = simulate_levels("lognormal")
    table["y"] = np.digitize(table["y"], [0.5, 3])
    distribution = pr.DistributionalRegressor("ordinal", formula="y ~ re(a)").fit(table).predict_dist(table)
    assert_allclose(distribution.probabilities.sum(axis=0), np.bincount(table["y"]), rtol=0.02)


def test_predict_on_dask_adds_up_to_the_outcomes():
    table = simulate_levels("poisson")[:1000]
    chunks = dd.from_pandas(table, npartitions=2)
    model = pr.GLMRegressor("poisson", formula="y ~ re(a)").fit(chunks)
    assert float(model.predict(chunks).compute().sum()) == pytest.approx(table["y"].sum(), rel=0.005)
