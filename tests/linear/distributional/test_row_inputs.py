import numpy as np
import pytest
from numpy.testing import assert_allclose

import probreg as pr
from probreg.families import Gamma, Poisson

RNG = np.random.default_rng(0)
X, Y, WEIGHTS = RNG.normal(size=(200, 2)), RNG.normal(size=(200, 2)), RNG.uniform(0.5, 1, 200)


@pytest.mark.parametrize("unit", [1e-3, 1, 50])
def test_criteria_rescaled_relative_weights_are_unchanged(unit):
    model = pr.DistributionalRegressor(columns={"scale": []}, weight_type="relative").fit(X, Y[:, 0], WEIGHTS * unit)
    reference = pr.NormalRegressor(weight_type="relative").fit(X, Y[:, 0], WEIGHTS)
    assert_allclose([model.aic(), model.bic()], [reference.aic(), reference.bic()], 1e-9)


def test_bic_frequency_weights_summing_to_one_raises():
    model = pr.DistributionalRegressor(weight_type="frequency").fit(X, Y[:, 0], WEIGHTS / WEIGHTS.sum())
    with pytest.raises(ValueError, match="relative"):
        model.bic()


@pytest.mark.parametrize("model", [pr.DistributionalRegressor(), pr.TreeRegressor(), pr.NeuralRegressor(max_epochs=1)])
def test_predict_offset_with_several_outputs_raises(model):
    with pytest.raises(ValueError, match="one location"):
        model.fit(X, Y).predict(X[:1], offset=[100.0])


@pytest.mark.parametrize("family", [Poisson(link="identity"), Gamma(link="identity")])
def test_tree_identity_link_offset_with_nonadditive_errors_raises(family):
    with pytest.raises(ValueError, match="no offset under the identity link"):
        pr.TreeRegressor(family).fit(X, np.arange(200) % 7 + 2, offset=WEIGHTS)
