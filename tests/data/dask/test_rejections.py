"""Bad input names its row among all the chunks, and nothing computes a whole Dask array unasked."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import probreg as pr
from probreg.distributions import MultivariateNormal, Normal
from tests.data.dask.samples import ROWS, every_fit, forbid_computation, hide_sizes, simulate_data, split_array

FEATURES, OUTPUTS = simulate_data("gamma")


@every_fit
@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize(
    ("spoiled", "value", "message"),
    [
        (0, np.nan, "X contains NaN in row 2600, column 0"),
        (0, np.inf, "X contains infinity in row 2600, column 0"),
        (1, np.nan, "y contains NaN in row 2600"),
        (2, -1, "sample_weight is -1.0 in row 2600"),
    ],
)
def test_fit_rejects_non_finite_value(fit, known, spoiled, value, message):
    arrays = [*simulate_data("gamma"), np.ones(ROWS)]
    arrays[spoiled][[2600, 2999]] = value
    X, y, weights = (split_array(array) if known else hide_sizes(split_array(array)) for array in arrays)
    with pytest.raises(ValueError, match=message):
        fit(X, y, sample_weight=weights)


@every_fit
def test_fit_rejects_text_column(fit):
    frame = pd.DataFrame({"x": np.arange(40.0), "size": pd.Series([1] * 33 + ["big"] * 7, dtype=object)})
    with (
        dask.config.set({"dataframe.convert-string": False}),
        pytest.raises(ValueError, match="'big' in row 33, column 'size'"),
    ):
        fit(dd.from_pandas(frame, npartitions=4), np.arange(1.0, 41))


@pytest.mark.parametrize(
    ("name", "message"), [("y", "y is -1 in row 2600"), ("exposure", "exposure is -1.0 in row 2600")]
)
def test_fit_rejects_response_outside_domain(name, message):
    X, y = simulate_data("poisson")
    inputs = {"y": y, "exposure": np.ones(ROWS)}
    inputs[name][2600] = -1
    with pytest.raises(ValueError, match=message):
        pr.fit_glm(split_array(X), family="poisson", **inputs)


def test_fit_rejects_missing_label():
    X, y = simulate_data("poisson")
    with pytest.raises(ValueError, match="no label in row 1500"):
        pr.fit_glm(split_array(X), np.where(np.arange(ROWS) == 1500, np.nan, y), family="multinomial")


@every_fit
def test_fit_rejects_invalid_shapes(fit):
    X, y = simulate_data("gamma")
    for other in (y[1:], split_array(y[1:], 500), hide_sizes(split_array(y[1:], 1000))):
        with pytest.raises(ValueError, match="y has 2999 rows where 3000"):
            fit(split_array(X, 1000), other)
    with pytest.raises(ValueError, match="weights are zero"):
        fit(split_array(X), y, sample_weight=np.zeros(ROWS))
    with pytest.raises(ValueError, match="no rows"):
        fit(split_array(X)[:0], y[:0])
    with pytest.raises(ValueError, match="y is None"):
        fit(split_array(X), None)
    with pytest.raises(ValueError, match="3 axes"):
        fit(split_array(X)[:, :, None], y)
    with pytest.raises(ValueError, match="is a Delayed"):
        fit(dask.delayed(np.copy)(X), y)


@pytest.mark.parametrize(
    "call",
    [
        lambda X, y: pr.fit_student_t(X, y, structure="diagonal"),
        lambda X, y: pr.fit_normal(X, y, structure="diagonal", shrinkage="auto"),
        lambda X, y: pr.fit_normal(X, y, shrinkage=0.1, weight_type="precision"),
        lambda X, y: pr.fit_normal(X, y, groups=np.arange(ROWS) % 2),
        lambda X, y: pr.fit_student_t(X, y, missing="marginalize"),
        lambda X, y: pr.fit_student_t(X, X, joint=False),
        lambda X, y: pr.fit_glm(X, y, family="gamma", groups=y > 1),
        lambda X, y: pr.fit_glm(X, X, family="normal"),
        lambda X, y: pr.plots.pit_histogram(y, pr.fit_normal(FEATURES, OUTPUTS).predict_dist(X)),
    ],
)
def test_fit_rejects_options_needing_all_rows(call):
    X, y = map(split_array, simulate_data("gamma"))
    with forbid_computation(), pytest.raises(ValueError, match="cannot work on Dask inputs"):
        call(X, y)


@pytest.mark.parametrize("as_frame", [False, True])
@pytest.mark.parametrize(
    "call",
    [
        lambda X, y: pr.fit_joint(X, y),
        lambda X, y: pr.fit_rolling(pr.fit_normal, X, y, window=100),
        lambda X, y: pr.fit_rolling(pr.fit_normal, FEATURES, OUTPUTS, window=100, sample_weight=y),
        lambda X, y: pr.fit_normal(FEATURES, OUTPUTS, groups=y),
        lambda X, y: pr.fit_normal([y, y], [1, 2]),
        lambda X, y: pr.Design([X]),
        lambda X, y: pr.Factor(y.astype(int), 100),
        lambda X, y: pr.TreeRegressor().fit(X, y),
        lambda X, y: pr.JointNormal().fit(X, y),
        lambda X, y: pr.BoostedRegressor().fit(X, y),
        lambda X, y: pr.NeuralRegressor().fit(FEATURES, y),
        lambda X, y: pr.NormalRegressor().partial_fit(X, y),
        lambda X, y: pr.NormalRegressor().fit(FEATURES, OUTPUTS).quantile_residuals(X, y),
        lambda X, y: pr.NormalRegressor().fit(FEATURES, OUTPUTS, clusters=y),
        lambda X, y: pr.risk.backtest(pr.fit_normal, None, X, window=100, weights=np.ones(4)),
        lambda X, y: pr.weights.effective_size(y),
        lambda X, y: pr.weights.exponential_decay(y, 10),
        lambda X, y: pr.scoring.log_score(y, Normal(0, 1)),
        lambda X, y: Normal(y, 1),
        lambda X, y: Normal(0, 1).cdf(y),
        lambda X, y: MultivariateNormal(np.zeros(4), np.eye(4)).log_score(X),
    ],
)
def test_unsupported_calls_compute_nothing(call, as_frame):
    X, y = split_array(FEATURES, 1000), split_array(OUTPUTS, 1000)
    if as_frame:
        X, y = dd.from_dask_array(X, list("abcd")), dd.from_dask_array(y)
    with forbid_computation(), pytest.raises(ValueError, match="Dask"):
        call(X, y)
