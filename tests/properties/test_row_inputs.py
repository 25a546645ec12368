"""Offsets, exposures and trials follow their rows, and bad ones are named."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.properties.models import MODELS, OUTPUTS, ROWS, WEIGHTS, X

_rng = np.random.default_rng(3)
INPUTS = {
    "offset": ("poisson", _rng.normal(size=ROWS) / 4),
    "exposure": ("poisson", _rng.uniform(0.5, 2, ROWS)),
    "trials": ("binomial", OUTPUTS["counts"] + _rng.integers(1, 4, ROWS)),
}
COUNTS = OUTPUTS["counts"]
Y = {"offset": COUNTS, "exposure": COUNTS, "trials": COUNTS / INPUTS["trials"][1]}
pytestmark = [
    pytest.mark.parametrize("name", ["glm-poisson", "distributional", "tree", "boosted", "neural"]),
    pytest.mark.parametrize("label", INPUTS),
]


def fit_with_input(name, label, X, y, weights, values):
    return MODELS[name].create_estimator(family=INPUTS[label][0]).fit(X, y, weights, **{label: values})


def test_fit_with_shuffled_repeats_equals_weighted_fit_with_invalid_zero_weight_rows(name, label):
    values = INPUTS[label][1]
    rows = np.random.default_rng(0).permutation(np.repeat(np.arange(ROWS), WEIGHTS.astype(int)))
    repeated = fit_with_input(name, label, X[rows], Y[label][rows], None, values[rows].tolist())
    weighted = fit_with_input(
        name, label, X, Y[label], WEIGHTS, np.where(WEIGHTS > 0, values, np.resize([np.nan, -np.inf], ROWS))
    )
    assert_allclose(weighted.predict(X, **{label: values}), repeated.predict(X, **{label: values}), rtol=1e-6)


def test_fit_and_predict_invalid_row_input_is_named(name, label):
    values = INPUTS[label][1]
    model = fit_with_input(name, label, X, Y[label], None, values)
    numbers = (np.nan, np.inf) if label == "offset" else (np.nan, np.inf, -1)
    cases = [(np.where(np.arange(ROWS) == 7, number, values), f"{label}.* row 7") for number in numbers]
    for bad, message in [*cases, (values[1:], f"{label} has {ROWS - 1} rows")]:
        with pytest.raises(ValueError, match=message):
            fit_with_input(name, label, X, Y[label], None, bad)
        for predict in (model.predict, model.predict_dist):
            with pytest.raises(ValueError, match=message):
                predict(X, **{label: bad})
