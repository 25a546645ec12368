import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import probreg as pr

rng = np.random.default_rng(0)
FRAME = pd.DataFrame({"<b>age</b>": rng.normal(size=60), "area": rng.choice(["a", "<script>", "x\x1b[2J"], 60)})
Y = pd.DataFrame(rng.normal(size=(60, 2)), columns=["<i>", "up"])
LINEAR = [pr.NormalRegressor(), pr.StudentTRegressor(4), pr.BayesianRegressor(), pr.GLMRegressor()]


@pytest.mark.parametrize("model", [*LINEAR, pr.StudentTRegressor(4, joint=False)], ids=repr)
@pytest.mark.parametrize("y", [Y, Y["up"]], ids=["two outputs", "one output"])
def test_linear_estimator_has_table_and_escaped_summary(model, y):
    model.fit(FRAME, y)
    table, summary = model.coef_table().to_pandas(), model.summary()
    assert model.std_errors_.shape == model.coef_.shape
    assert np.shape(model.intercept_std_error_) == np.shape(model.intercept_)
    slopes = table[table.index.get_level_values("term") != "intercept"]
    assert_allclose(slopes[["estimate", "std_error"]].T, [model.coef_.ravel(), model.std_errors_.ravel()])
    assert (slopes["std_error"] > 0).all()
    assert "<b>age</b>" in summary
    assert "\x1b" not in summary
    assert "&lt;b&gt;age" in summary._repr_html_()
    assert not any(tag in summary._repr_html_() for tag in ("<b>", "<script>", "<i>"))


def test_coef_table_converts_to_every_frame_library():
    table = pr.NormalRegressor().fit(FRAME, Y).coef_table()
    assert pd.DataFrame(table).shape == pl.DataFrame(table).shape == pa.table(table).shape == (8, 8)


def test_summary_with_long_table_is_truncated_and_picklable():
    rng = np.random.default_rng(1)
    summary = pr.NormalRegressor(structure="diagonal").fit(FRAME, rng.normal(size=(60, 100))).summary()
    assert 200 < len(summary.splitlines()) < 230
    assert pickle.loads(pickle.dumps(summary))._repr_html_() == summary._repr_html_()


def test_conf_int_bayesian_fit_covers_posterior_draws():
    model = pr.BayesianRegressor(prior_variance=1.0).fit(FRAME[:12], Y["up"][:12])
    draws = np.column_stack(model.result_.sample_posterior(40_000, rng=0))
    lower, upper = model.inference_.conf_int(0.9).T
    assert_allclose(((lower < draws) & (draws < upper)).mean(axis=0), 0.9, atol=0.006)


def test_wald_test_variable_name_selects_only_its_columns():
    rng = np.random.default_rng(1)
    model = pr.NormalRegressor(formula="area * x + bs(z, knots=[0.5])").fit(
        FRAME.assign(x=rng.normal(size=60), z=rng.random(60)), Y["up"]
    )
    assert [model.wald_test(name).df for name in ("area", "x", "area:x", "bs(z, knots=[0.5])")] == [2, 1, 2, 4]
    with pytest.raises(ValueError, match="No parameter is named 'are'"):
        model.wald_test("are")
    with pytest.raises(ValueError, match="singular"):
        model.wald_test(np.ones((2, 10)))
