"""A classifier's coefficients follow the declared class order, and scikit-learn's metrics stay right."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import get_scorer

import probreg as pr

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 1))
LATENT = 2 * X[:, 0] + RNG.logistic(size=300)
SERIES_TYPES = {
    "pandas": lambda codes, order: pd.Series(pd.Categorical.from_codes(codes, [*order, "unused"])),
    "polars": lambda codes, order: pl.Series(np.array(order)[codes], dtype=pl.Enum(order)),
    "pyarrow": lambda codes, order: pa.DictionaryArray.from_arrays(codes, order, ordered=True),
}
orders = pytest.mark.parametrize("order", [["control", "case"], ["low", "medium", "high"]], ids=len)


def make_codes(order):
    return np.digitize(LATENT, [-1, 1][: len(order) - 1])


@orders
@pytest.mark.parametrize("make_series", SERIES_TYPES.values(), ids=SERIES_TYPES)
def test_classifier_declared_order_equals_fit_on_codes(order, make_series, tmp_path):
    codes = make_codes(order)
    pr.save(pr.GLMClassifier().fit(X, make_series(codes, order)), tmp_path / "model")
    model, expected = pr.load(tmp_path / "model"), pr.GLMClassifier().fit(X, codes)
    assert (model.class_order_.tolist(), model.classes_.tolist()) == (order, sorted(order))
    assert_allclose(model.coef_, expected.coef_)
    assert_array_equal(model.predict(X), np.array(order)[expected.predict(X)])
    assert_allclose(model.predict_dist(X).cdf(order[0]), expected.predict_proba(X)[:, 0])
    assert_allclose(model.score(X, np.array(order)[codes]), expected.score(X, codes))


@orders
@pytest.mark.parametrize("metric", ["neg_log_loss", "roc_auc_ovr", "accuracy"])
def test_scikit_learn_scorer_declared_order_equals_sorted_order(order, metric):
    y = SERIES_TYPES["pandas"](make_codes(order), order)
    scorer = get_scorer("roc_auc" if (metric, len(order)) == ("roc_auc_ovr", 2) else metric)
    expected = scorer(pr.GLMClassifier().fit(X, y.astype(str)), X, y.astype(str))
    assert_allclose(scorer(pr.GLMClassifier().fit(X, y), X, y), expected)


@pytest.mark.parametrize("options", [{}, {"link": "cloglog"}, {"cov_type": "HC1"}])
def test_classifier_formula_models_and_names_second_declared_class(options):
    order = ["control", "case"]
    frame = pd.DataFrame({"dose": X[:, 0], "status": SERIES_TYPES["pandas"](make_codes(order), order)})
    model = pr.GLMClassifier(formula="status ~ dose", **options).fit(frame)
    expected = pr.GLMRegressor("binomial", **options).fit(X, frame["status"] == "case")
    assert_allclose([model.coef_, model.std_errors_], [expected.coef_, expected.std_errors_])
    assert ["Modeled", "class", "case"] in [line.split() for line in model.summary().splitlines()]


def test_fit_glm_multinomial_follows_declared_order():
    order = ["low", "medium", "high"]
    fit = pr.fit_glm(X, SERIES_TYPES["polars"](make_codes(order), order), family="multinomial")
    assert fit.classes == tuple(order)
    assert_allclose(fit.coef, pr.fit_glm(X, make_codes(order), family="multinomial").coef)


@orders
def test_classifier_dask_follows_declared_order(order):
    dask_frames = pytest.importorskip("dask.dataframe")
    frame = pd.DataFrame({"dose": X[:, 0], "status": SERIES_TYPES["pandas"](make_codes(order), order)})
    chunks = dask_frames.from_pandas(frame, npartitions=2)
    expected = pr.GLMClassifier().fit(X, make_codes(order)).coef_
    assert_allclose(pr.GLMClassifier().fit(chunks[["dose"]], chunks["status"]).coef_, expected, rtol=1e-6)
    assert_allclose(pr.GLMClassifier().fit(chunks, "status").coef_, expected, rtol=1e-6)
