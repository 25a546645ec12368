"""A family as a booster's objective, against the built-in objectives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from probreg.families import BoostingObjective, LocationScale, Tweedie

RNG = np.random.default_rng(0)
X, WEIGHTS = RNG.normal(size=(500, 3)), RNG.uniform(0.5, 2, 500)
Y = RNG.poisson(np.exp(0.5 * X[:, 0])) * RNG.gamma(4, 0.25, 500)
TWEEDIE = BoostingObjective(Tweedie(power=1.5), expected=False)
HETEROSKEDASTIC_Y = RNG.normal(size=500) * np.where(X[:, 0] > 0, 2, 0.5)


def test_objective_matches_lightgbm():
    lightgbm = pytest.importorskip("lightgbm")
    options = {"verbosity": -1, "boost_from_average": False, "n_jobs": 1, "num_leaves": 4, "min_child_samples": 0}

    def train(objective, y=Y, rounds=5, **more):
        return lightgbm.train(options | more | {"objective": objective}, lightgbm.Dataset(X, y, weight=WEIGHTS), rounds)

    expected_values = train("tweedie").predict(X, raw_score=True)
    assert_allclose(train(TWEEDIE).predict(X), expected_values, 0, 1e-6)
    model = lightgbm.LGBMRegressor(objective=TWEEDIE, n_estimators=5, **options).fit(X, Y, WEIGHTS)
    assert_allclose(model.predict(X), expected_values, 0, 1e-6)
    name, value, higher_is_better = TWEEDIE.metric(expected_values, lightgbm.Dataset(X, Y).construct())
    assert (name, higher_is_better) == ("tweedie_loss", False)
    assert value == pytest.approx(TWEEDIE.family.derivatives(Y, expected_values)[0].mean())
    both = train(BoostingObjective(LocationScale()), HETEROSKEDASTIC_Y, 30, num_class=2, min_child_samples=50).predict(
        X
    )
    assert np.median(LocationScale().distribution(both[X[:, 0] > 0]).std()) == pytest.approx(2, rel=0.2)


def test_objective_matches_xgboost():
    xgboost = pytest.importorskip("xgboost")
    data, options = xgboost.DMatrix(X, Y, weight=WEIGHTS), {"max_depth": 2, "n_jobs": 1}
    expected_values = xgboost.train(options | {"objective": "reg:tweedie", "base_score": 1}, data, 5)
    expected_values = expected_values.predict(data, output_margin=True)
    actual = xgboost.train(
        options | {"base_score": 0}, data, 5, obj=TWEEDIE, custom_metric=TWEEDIE.metric, evals=[(data, "train")]
    )
    assert_allclose(actual.predict(data), expected_values, 0, 1e-5)
    model = xgboost.XGBRegressor(objective=TWEEDIE, n_estimators=5, base_score=0, **options)
    assert_allclose(model.fit(X, Y, sample_weight=WEIGHTS).predict(X), expected_values, 0, 1e-5)
    objective = BoostingObjective(LocationScale())
    two = options | {"base_score": 0, "num_class": 2, "objective": "multi:softprob", "disable_default_eval_metric": 1}
    both = xgboost.train(two, xgboost.DMatrix(X, HETEROSKEDASTIC_Y), 10, obj=objective).predict(
        data, output_margin=True
    )
    assert np.median(objective.family.distribution(both[X[:, 0] > 0]).std()) == pytest.approx(2, rel=0.2)


def test_objective_error_names_invalid_row():
    with pytest.raises(ValueError, match="row 1"):
        BoostingObjective("poisson")([1, -1], np.zeros(2))
