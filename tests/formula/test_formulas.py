"""Formulas, against formulaic's own matrices."""

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import probreg as pr
from probreg._data.design import Factor
from probreg._formula.encoding import fit_encoder

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "x": rng.normal(size=80),
        "car age": rng.uniform(1, 9, 80),
        "k": rng.integers(100, 104, 80).astype(np.int8),
        "g": rng.choice(list("abc"), 80),
        "h": pd.Categorical(rng.choice(list("uv"), 80), ["v", "u"]),
    }
)


def sort_columns(matrix):
    return matrix[:, np.argsort(np.sin(np.arange(len(matrix))) @ matrix)]


@pytest.mark.parametrize(
    "formula",
    [
        "x + g",
        "0 + g + h",
        "x * g",
        "x:g",
        "g:h",
        "0 + g:h",
        "g * h * x",
        "C(k) + np.log(`car age`) + I(x**2)",
        "poly(x, 3) + bs(`car age`, df=5):h",
        "bs(x, df=5, include_intercept=True) + scale(`car age`) * center(x)",
        "cr(x, df=4, constraints='center') + g",
        "C(g, contr.treatment('b')) * x",
        "C(g, contr.sum) * h + C(k, contr.poly)",
        "C(g, levels=['c', 'a', 'b'])",
        "I(x.clip(0, 1)) + np.hypot(x, k) + C(g.str.upper())",
        "bs(k, df=4, degree=2) + bs(I(k + 1), 5, lower_bound=100)",
        "bs(np.round(x), df=5)",
        ".",
    ],
)
def test_encoder_columns_equal_formulaic(formula):
    reference = formulaic.model_matrix(formula, FRAME)
    encoder, design = fit_encoder(FRAME, "design", formula=formula)
    assert encoder.intercept == ("Intercept" in reference)
    expected = reference.drop(columns="Intercept", errors="ignore").to_numpy(float)
    assert_allclose(sort_columns(design.to_dense()), sort_columns(expected), atol=1e-12)
    assert_allclose(fit_encoder(FRAME, "dense", formula=formula)[1], design.to_dense())
    assert_allclose(encoder.transform(pl.from_pandas(FRAME[5:7])).to_dense(), design.to_dense()[5:7], atol=1e-12)


def test_encoder_interaction_name_matches_column():
    encoder, matrix = fit_encoder(FRAME, "dense", formula="g * h * poly(x, 2, raw=True)")
    column = encoder.names.index("g[c]:h[u]:poly(x, 2, raw=True)[2]")
    assert_allclose(np.asarray(matrix)[:, column], (FRAME["g"] == "c") * (FRAME["h"] == "u") * FRAME["x"] ** 2)


def test_encoder_design_layout_keeps_level_codes():
    _, design = fit_encoder(FRAME, "design", formula="g * h + C(k)")
    assert all(isinstance(block, Factor) for block in design.blocks)


def test_expression_int8_column_does_not_overflow():
    assert_allclose(fit_encoder(FRAME, "dense", formula="I(k * k)")[1], FRAME[["k"]].astype(float) ** 2)


def test_cr_with_intercept_has_full_rank():
    matrix = np.column_stack([np.ones(80), fit_encoder(FRAME, "dense", formula="cr(x, df=4)")[1]])
    assert matrix.shape[1] == np.linalg.matrix_rank(matrix) == 4


def test_bs_extend_continues_outer_polynomials():
    encoder, basis = fit_encoder(FRAME, "dense", formula="bs(x, df=5, extrapolation='extend')")
    coef = np.linalg.lstsq(np.column_stack([np.ones(80), basis]), FRAME["x"] ** 3)[0]
    assert_allclose(coef[0] + np.asarray(encoder.transform(pd.DataFrame({"x": [-5, 5]}))) @ coef[1:], [-125, 125])


def test_bs_zero_weight_rows_do_not_affect_knots():
    invalid_frame = pd.concat([FRAME, pd.DataFrame({"x": [np.nan, 1e9], "g": ["z", None]})], ignore_index=True)
    formula = "bs(x, df=5) + I(g == 'a') + C(g):x"
    _, weighted = fit_encoder(invalid_frame, "dense", formula=formula, weights=np.r_[np.ones(80), 0, 0])
    assert_allclose(np.asarray(weighted)[:80], fit_encoder(FRAME, "dense", formula=formula)[1])


def test_transform_unseen_level_in_interaction_raises_with_name():
    encoder, _ = fit_encoder(FRAME, "design", formula="x:C(k)")
    with pytest.raises(ValueError, match=r"'C\(k\)' has the level 7"):
        encoder.transform(FRAME.assign(k=7))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("x + agee", "lacks column 'agee'"),
        ("log(agee)", "lacks column 'agee'"),
        ("x + (", "cannot be read"),
        ("x | g", "several parts"),
        ("2:x", "constant 2"),
        ("spline(x)", "'spline' is not defined"),
        ("log(g)", r"'log\(g\)' cannot be evaluated"),
        ("I(missing > 0)", "'missing' contains NaN in row 0"),
        ("I(3)", "cannot be evaluated"),
        ("I(x - x.mean())", "depends on the other rows"),
        ("I(x > x.median())", "depends on the other rows"),
        ("poly(x, 10000000)", "past the limit"),
        ("offset(x)", "offset= or exposure="),
    ],
)
def test_encoder_invalid_formula_raises_with_cause(formula, message):
    with pytest.raises(ValueError, match=message):
        fit_encoder(FRAME.assign(missing=np.nan), "design", formula=formula)


def test_encoder_date_levels_match_across_libraries():
    frame = pd.DataFrame({"day": pd.date_range("2020-01-30", periods=3).repeat(2)})
    encoder, matrix = fit_encoder(frame, "dense", formula="C(day)")
    assert encoder.names == ("C(day)[2020-01-31]", "C(day)[2020-02-01]")
    for new in pl.from_pandas(frame).cast(pl.Date), frame.assign(day=frame["day"].dt.date):
        assert_allclose(encoder.transform(new), matrix)


def test_formula_statsmodels_quoting_selects_column():
    quoted = fit_encoder(FRAME, "dense", formula="""Q("car age") + log(Q('car age')):x""")[1]
    assert_allclose(np.asarray(quoted), np.column_stack([FRAME["car age"], np.log(FRAME["car age"]) * FRAME["x"]]))


def test_score_named_y_overrides_formula_left_side():
    model = pr.NormalRegressor(formula="k ~ x", parameter_uncertainty=False).fit(FRAME, "car age")
    assert_allclose(model.score(FRAME), pr.fit_normal(FRAME[["x"]], FRAME["car age"]).loglik / len(FRAME))


def test_score_y_with_transformed_left_side_raises():
    frame = pd.DataFrame({"x": np.arange(9.0), "price": np.exp(np.sin(np.arange(9.0)))})
    model = pr.NormalRegressor(formula="log(price) ~ x").fit(frame)
    with pytest.raises(ValueError, match="Leave y out"):
        model.score(frame, frame.price)
