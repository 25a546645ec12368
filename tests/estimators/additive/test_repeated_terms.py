"""A term that repeats another gives the limiting fit, or an error that names both."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg as pr


def create_frame(row_count=1200):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((row_count, 3)), columns=["x", "z", "w"])
    frame["g"], frame["h"] = np.arange(row_count) % 4, rng.integers(60, size=row_count)
    frame["f"], frame["f_copy"] = np.array(list("abcd"))[frame["g"]], np.array(list("zxwy"))[frame["g"]]
    frame = frame.assign(h_copy=1000 - 7 * frame["h"], x_copy=frame["x"].astype(np.float32), row=frame.index)
    # It equals g in the first rows and in any small sample.
    frame["near_g"] = np.where(frame["row"] == row_count - 1, 0, frame["g"])
    mean = np.sin(5 * frame["x"]) + frame["g"] * (frame["x"] + 1) + frame["z"] + rng.normal(size=60)[frame["h"]]
    return frame.assign(y=mean + rng.normal(size=row_count), pair=frame["row"] // 2, time=frame["row"] % 2)


FRAME = create_frame()


def fit_formula(formula, is_chunked=False):
    return pr.GLMRegressor(formula=f"y ~ {formula}").fit(dd.from_pandas(FRAME, 2) if is_chunked else FRAME)


@pytest.mark.parametrize(
    ("first", "second", "is_chunked"),
    [
        ("re(g)", "re(f_copy)", False),
        ("re(h)", "re(h_copy)", True),
        ("re(h, x)", "re(h_copy, z)", False),
        ("re(g)", "re(g:f)", False),
        ("fe(h)", "re(h_copy)", False),
        ("f_copy", "re(g)", True),
        ("s(x)", "s(x_copy)", True),
        ("s(x)", "s(I(32 - 2 * x))", False),
        ("te(x, z)", "te(z, x_copy)", False),
        ("s(x, by=f)", "s(x, by=f_copy)", False),
        ("s(x, by=w)", "s(x, by=I(3 * w))", False),
    ],
)
def test_fit_with_copied_columns_names_both_terms(first, second, is_chunked):
    with pytest.raises(ValueError, match="differ only in labels or units") as error:
        fit_formula(f"{first} + {second}", is_chunked)
    assert f"{second} repeats {first}" in str(error.value)


def test_distributional_fit_with_copied_columns_names_both_terms():
    with pytest.raises(ValueError, match=r"s\(x_copy\) repeats s\(x\)"):
        pr.DistributionalRegressor(formula={"loc": "y ~ s(x)", "scale": "s(x) + s(x_copy)"}).fit(FRAME)


@pytest.mark.parametrize("is_chunked", [False, True])
def test_fit_with_factors_that_differ_in_one_row_succeeds(is_chunked):
    assert fit_formula("re(g) + re(near_g)", is_chunked).converged_


@pytest.mark.parametrize(
    ("formula", "expected_formula"),
    [
        ("x + s(x)", "s(x)"),
        ("fe(h) + fe(h_copy) + x", "fe(h) + x"),
        ("f + x + s(x, by=f)", "f + s(x, by=f)"),
        ("f * x + s(x, by=f)", "f + s(x, by=f)"),
        ("x + fe(f) + x:f + s(x, by=f)", "f + s(x, by=f)"),
    ],
)
def test_fit_with_spanned_term_equals_fit_without_it(formula, expected_formula):
    actual, expected = fit_formula(formula), fit_formula(expected_formula)
    assert_allclose(actual.predict(FRAME), expected.predict(FRAME), atol=2e-3)
    assert actual.edf_ == pytest.approx(expected.edf_, abs=0.02)


@pytest.mark.parametrize(
    ("formula", "is_chunked"),
    [
        ("f + s(x) + s(x, by=f)", False),
        ("f + s(x, by=f) + s(x)", True),
        ("re(f) + re(h) + s(x) + s(x, by=f)", False),
        ("f + s(x) + s(z) + te(x, z) + s(x, by=f)", False),
        ("re(f) + s(x, by=f) + te(x, z, by=f, k=3)", False),
    ],
)
def test_fit_with_overlapping_smooths_has_full_rank(formula, is_chunked):
    model = fit_formula(formula, is_chunked)
    assert model.converged_
    assert np.isfinite(model.std_errors_).all()
    assert np.isfinite(model.term_table()["p_value"]).all()
    grid = pd.DataFrame({"x": [0.2, 0.8] * 4, "f": np.repeat(list("abcd"), 2), "z": 0.5, "h": 0})
    assert_allclose(np.diff(model.predict(grid))[::2], np.sin(4) - np.sin(1) + 0.6 * np.arange(4), atol=0.8)


def test_distributional_fit_with_smooth_and_its_levels_has_full_rank():
    model = pr.DistributionalRegressor(formula=dict.fromkeys(("loc", "scale"), "f + s(x) + s(x, by=f)"))
    assert np.isfinite(model.fit(FRAME, "y").term_table()["p_value"]).all()


@pytest.mark.parametrize(
    ("family", "formula"),
    [("normal", "y ~ re(row)"), ("normal", "y ~ re(pair, time)"), ("binomial", "I(y > 2) ~ re(row)")],
)
def test_fit_with_one_effect_for_each_row_names_term(family, formula):
    with pytest.raises(ValueError, match=r"re\(.*\) has one (level|effect) for each row"):
        pr.GLMRegressor(family, formula=formula).fit(FRAME)
