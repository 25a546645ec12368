"""The keys of Wald tests, the size limits of inference, and the classes in a summary."""

import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probreg as pr
from probreg.inference import infer, summarize

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"age": RNG.uniform(18, 80, 200), "area": RNG.choice(list("abc"), 200)})
DATA["wage"], DATA["band"], DATA["y"] = RNG.uniform(1, 2, 200), RNG.integers(4, size=200), RNG.normal(size=200)


@pytest.mark.parametrize(
    ("column", "terms"),
    [
        ("age", "bs(age, df=5)"),
        ("age", "poly(age, 3)"),
        ("age", "log(age) + I(age**2)"),
        ("age", "age:area"),
        ("age", "bs(age, df=4) * area"),
        ("age", "I(age / wage)"),
        ("band", "C(band)"),
        ("band", "C(band, contr.sum) * area"),
    ],
)
def test_wald_test_of_transformed_column_equals_nested_f_test(column, terms):
    model = pr.NormalRegressor(formula=f"y ~ log(wage) + area + {terms}").fit(DATA)
    reduced = pr.NormalRegressor(formula="y ~ log(wage) + area").fit(DATA)
    df, df_residual = model.coef_.size - reduced.coef_.size, len(DATA) - model.coef_.size - 1
    statistic = (reduced.scatter_.item() / model.scatter_.item() - 1) * df_residual / df
    for test in model.wald_test(column), infer(model).wald_test(column):
        assert_allclose([test.df, test.p_value], [df, stats.f.sf(statistic, df, df_residual)])


def test_wald_test_of_distributional_fit_finds_transformed_column():
    model = pr.DistributionalRegressor(formula={"loc": "y ~ age", "scale": "~ poly(age, 2)"}).fit(DATA)
    assert_allclose(model.wald_test(("scale", "age")).statistic, model.wald_test(np.eye(5)[3:]).statistic)


def test_wald_test_of_transformed_column_with_robust_errors_survives_saving(tmp_path):
    model = pr.NormalRegressor(formula="y + wage ~ poly(age, 2)", cov_type="HC1").fit(DATA)
    pr.save(model.inference_, tmp_path / "inference.probreg")
    inference = pr.load(tmp_path / "inference.probreg")
    assert inference.wald_test("age").df == 4
    assert_allclose(inference.wald_test(("wage", "age")).statistic, model.wald_test(np.eye(6)[4:]).statistic)


@pytest.mark.parametrize(("output_count", "message"), [(20_001, "limit is 20,000"), (5000, "too few to test")])
def test_wald_test_of_too_many_outputs_raises_before_allocating(output_count, message):
    fit = pr.fit_normal(DATA[["age"]][:10], RNG.normal(size=(10, output_count)), structure="diagonal")
    inference = infer(fit)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            inference.wald_test("intercept")
        assert tracemalloc.get_traced_memory()[1] < 2e7
    finally:
        tracemalloc.stop()


def test_robust_errors_past_size_limit_raise():
    X, y = RNG.normal(size=(320, 300)), RNG.normal(size=(320, 4500))
    with pytest.raises(ValueError, match="Fit fewer outputs in each call"):
        pr.NormalRegressor(structure="diagonal", cov_type="HC0").fit(X, y)


@pytest.mark.parametrize(
    ("labels", "alpha", "pattern"),
    [
        (np.where(DATA["y"] > 0, "ill", "healthy"), 0, r"Modeled class +ill\nReference class +healthy\n"),
        (pd.Categorical(np.where(DATA["y"] > 0, "case", "control"), ["control", "case"], True), 0, r"class +case\nRef"),
        (DATA["area"], 0, r"Modeled classes +a(,| and) b\nReference class +c\n"),
        (DATA["area"], 0.1, r"Modeled classes +a, b(,| and) c\nReference class +none"),
    ],
)
def test_classifier_summary_names_modeled_and_reference_classes(labels, alpha, pattern):
    model = pr.GLMClassifier(alpha=alpha).fit(DATA[["age"]], labels)
    assert re.search(pattern, model.summary())
    assert summarize(model) == model.summary()


@pytest.mark.parametrize("options", [{}, {"structure": "diagonal"}, {"structure": "factor", "n_factors": 1}])
def test_wald_test_same_terms_in_several_outputs_equals_matrix_form(options):
    rng = np.random.default_rng(0)
    model = pr.NormalRegressor(**options).fit(rng.normal(size=(80, 2)), rng.normal(size=(80, 5)))
    for keys, indices in [
        (["x1", "intercept"], [2, 5, 8, 11, 14, 0, 3, 6, 9, 12]),
        ([("y3", "x0"), ("y1", "x0")], [10, 4]),
    ]:
        values = np.linspace(0, 0.3, len(indices))
        expected = model.wald_test(np.eye(15)[indices], values)
        assert model.wald_test(keys, values).statistic == pytest.approx(expected.statistic)
