import functools

import pytest

import probreg as pr


@pytest.fixture(params=["boosted", "neural"])
def learner(request):
    """Each estimator, on the default code paths but with less work."""
    if request.param == "boosted":
        return functools.partial(pr.BoostedRegressor, n_folds=3, num_leaves=6, n_estimators=200, random_state=0)
    return functools.partial(
        pr.NeuralRegressor, n_members=3, hidden_layer_sizes=(24, 24), max_epochs=40, random_state=0
    )
