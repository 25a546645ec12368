import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import TimeSeriesSplit, cross_val_score

import probreg as pr
from tests.timeseries.volatility.panels import simulate_panel, take_rows

X, Y = simulate_panel(130, 4, 2)


@pytest.mark.parametrize("factors", [None, X])
@pytest.mark.parametrize("y", [Y, Y["asset0"]])
def test_partial_fit_matches_update(factors, y):
    model, fit = (
        pr.DynamicRegressor(refit_interval=10),
        pr.fit_dynamic(take_rows(factors, 0, 100), y.iloc[:100], refit_interval=10),
    )
    model.partial_fit(take_rows(factors, 0, 100), y.iloc[:100]).partial_fit(take_rows(factors, 100), y.iloc[100:])
    fit = fit.update(take_rows(factors, 100), y.iloc[100:])
    assert (model.n_obs_, model.last_date_) == (130, Y.index[-1])
    assert_array_equal(model.predict_dist(None).ppf(0.01), fit.predict_dist(None).ppf(0.01))
    assert_array_equal(model.predict(take_rows(factors, 0, 3)), fit.predict(take_rows(factors, 0, 3)))


def test_estimator_reads_outputs_by_name_and_single_rows():
    frame = X.join(Y)
    by_name = pr.DynamicRegressor().fit(frame.iloc[:129], list(Y)).partial_fit(frame.iloc[129:])
    by_row = pr.DynamicRegressor().fit(X.iloc[:129], Y.iloc[:129]).partial_fit(X.iloc[129], Y.iloc[129])
    assert by_name.last_date_ == by_row.last_date_ == Y.index[-1]
    assert_array_equal(by_name.predict(X.iloc[:2]), by_row.predict(X.iloc[:2]))


def test_score_forecasts_each_row_from_the_rows_before_it():
    model = pr.DynamicRegressor().fit(X.iloc[:126], Y.iloc[:126])
    expected = [
        pr.fit_dynamic(X.iloc[:row], Y.iloc[:row]).predict_dist(X.iloc[row]).log_score(Y.iloc[row])
        for row in range(126, 130)
    ]
    assert_allclose(model.score(X.iloc[126:], Y.iloc[126:]), np.mean(expected), rtol=1e-6)
    assert model.n_obs_ == 126
    assert_allclose(
        cross_val_score(clone(model), X, Y, cv=TimeSeriesSplit(2, test_size=4))[-1], np.mean(expected), rtol=1e-6
    )


def test_rejected_rows_leave_estimator_usable():
    with pytest.raises(NotFittedError):
        pr.DynamicRegressor().predict_dist(None)
    model = pr.DynamicRegressor().fit(None, Y.iloc[:120])
    with pytest.raises(ValueError, match="too short"):
        model.fit(None, Y.iloc[:20])
    with pytest.raises(ValueError, match="not after the last date"):
        model.partial_fit(None, Y.iloc[110:])
    with pytest.raises(ValueError, match="did not have"):
        model.partial_fit(None, Y.iloc[120:].assign(new=0.0))
    assert model.partial_fit(None, Y.iloc[120:]).n_obs_ == 130
