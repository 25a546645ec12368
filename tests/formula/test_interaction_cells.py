"""Rows whose prediction the training rows do not determine, and bases on rows that arrive in chunks."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg as pr

pytestmark = pytest.mark.filterwarnings("ignore::probreg.errors.RankWarning")

rng = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "area": np.sort(rng.choice(list("abc"), 300)),
        "fuel": rng.choice(["diesel", "petrol"], 300),
        "dose": rng.integers(0, 2, 300),
        "age": np.sort(rng.uniform(18, 80, 300))[::-1],
        "cost": rng.gamma(5, 200, 300),
    }
)


def fit_in_memory(formula, frame):
    return pr.NormalRegressor(formula=formula).fit(frame)


def fit_on_dask(formula, frame):
    return pr.NormalRegressor(formula=formula).fit(dd.from_pandas(frame.reset_index(drop=True), npartitions=3))


def fit_in_chunks(formula, frame):
    model = pr.NormalRegressor(formula=formula)
    for start in range(0, len(frame), 70):
        model.partial_fit(frame[start : start + 70])
    return model


FITS = [fit_in_memory, fit_on_dask, fit_in_chunks]


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize(
    ("terms", "excluded"),
    [
        ("0 + area:fuel", "area == 'c' and fuel == 'petrol'"),
        ("area:fuel", "area == 'a' and fuel == 'diesel'"),
        ("area * fuel", "area == 'b' and fuel == 'diesel'"),
        ("age:area:fuel", "area == 'c' and fuel == 'petrol'"),
        ("area * dose", "area == 'c' and dose == 1"),
        ("area * dose", "area == 'a' and dose == 0"),
        ("dose:area", "area == 'b' and dose == 1"),
        ("fuel * bs(age, knots=[40], lower_bound=18, upper_bound=80)", "fuel == 'petrol' and age > 40"),
        ("dose * I((age > 50) * 1)", "age > 50 and dose == 1"),
    ],
)
def test_predict_row_outside_training_row_space_raises(fit, terms, excluded):
    is_excluded = ROWS.eval(excluded)
    training = ROWS[~is_excluded]
    model = fit(f"cost ~ {terms}", training)
    design = np.asarray(pytest.importorskip("formulaic").model_matrix(terms, ROWS), float)
    known = design[~is_excluded]
    assert np.linalg.matrix_rank(known) < np.linalg.matrix_rank(design)
    assert_allclose(model.predict(training), known @ np.linalg.lstsq(known, training["cost"])[0], rtol=1e-7)
    with pytest.raises(ValueError, match=f"no estimate for row {is_excluded.argmax()}"):
        model.predict(ROWS)
    assert np.isfinite(model.score(ROWS, sample_weight=~is_excluded * 1.0))
    assert np.all(model.set_params(unseen="base").predict(ROWS) > 100)


TRAINING = ROWS.query("area != 'c' or fuel != 'petrol'")
EMPTY_CELL = pd.DataFrame({"area": ["c"], "fuel": ["petrol"]})
CELL_MEANS = TRAINING.groupby(["area", "fuel"])["cost"].mean()


def test_predict_unseen_base_without_intercept_gives_first_cell():
    model = pr.GLMRegressor("gamma", formula="cost ~ 0 + area:fuel", unseen="base").fit(TRAINING)
    assert_allclose(model.predict(EMPTY_CELL), CELL_MEANS["a", "diesel"])


def test_predict_penalized_empty_cell_needs_lower_order_terms():
    model = pr.GLMRegressor("gamma", formula="cost ~ area * fuel", alpha=0.1).fit(TRAINING)
    coefficients = dict(zip(model.feature_names_, model.coef_, strict=True))
    main_effects = model.intercept_ + coefficients["area[c]"] + coefficients["fuel[petrol]"]
    assert_allclose(model.predict(EMPTY_CELL), np.exp(main_effects))
    with pytest.raises(ValueError, match="area='c' and fuel='petrol'"):
        model.set_params(formula="cost ~ 0 + area:fuel").fit(TRAINING).predict(EMPTY_CELL)


def test_predict_cell_with_only_unweighted_rows_raises_after_loading(tmp_path):
    model = pr.GLMRegressor("gamma", formula="cost ~ area * fuel")
    pr.save(model.fit(ROWS, sample_weight=ROWS.index.isin(TRAINING.index) * 1.0), tmp_path / "model")
    with pytest.raises(ValueError, match="did not see the combination"):
        pr.load(tmp_path / "model").predict(EMPTY_CELL)


def test_predict_cell_first_seen_in_last_row_gives_its_mean():
    frame = pd.concat([*[TRAINING] * 40, EMPTY_CELL.assign(cost=7.0)])
    assert_allclose(fit_in_memory("cost ~ area * fuel", frame).predict(EMPTY_CELL), 7)


@pytest.mark.parametrize("fit", FITS[1:])
@pytest.mark.parametrize("transform", ["bs", "cr", "cc"])
def test_chunked_fit_fixed_spline_equals_fit_in_memory(fit, transform):
    formula = f"cost ~ {transform}(age, knots=[30, 50], lower_bound=18, upper_bound=80) + scale(dose, 0.5, 2)"
    actual, expected = fit(formula, ROWS), fit_in_memory(formula, ROWS)
    assert actual.feature_names_ == expected.feature_names_
    assert_allclose(actual.predict(ROWS), expected.predict(ROWS), rtol=1e-7)


@pytest.mark.parametrize(
    "formula",
    [
        "cost ~ bs(age, df=5)",
        "cost ~ bs(age, knots=[70], upper_bound=80)",
        "cost ~ bs(age, df=4, lower_bound=18, upper_bound=80)",
        "cost ~ cr(age, knots=[70], lower_bound=18, upper_bound=80, constraints='center')",
        "cost ~ center(age):dose",
        "cost ~ I(center(age) ** 2)",
        "cost ~ 0 + poly(age, 2)",
        "center(cost) ~ age",
    ],
)
def test_learned_term_raises_in_partial_fit_and_matches_memory_on_dask(formula):
    with pytest.raises(ValueError, match="lower_bound="):
        fit_in_chunks(formula, ROWS)
    assert_allclose(fit_on_dask(formula, ROWS).predict(ROWS), fit_in_memory(formula, ROWS).predict(ROWS), rtol=1e-7)


@pytest.mark.parametrize("terms", ["poly(age, 2)", "scale(age) * fuel"])
def test_partial_fit_reparametrizing_transform_equals_fit_in_memory(terms):
    actual, expected = fit_in_chunks(f"cost ~ {terms}", ROWS), fit_in_memory(f"cost ~ {terms}", ROWS)
    assert_allclose(actual.predict(ROWS), expected.predict(ROWS), rtol=1e-7)
