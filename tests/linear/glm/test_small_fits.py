"""Small arrays are fitted with cached options, and must give the result of the general path."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_equal

import probreg as pr

X = np.random.default_rng(0).normal(size=(60, 3))
COUNTS = np.random.default_rng(1).negative_binomial(2, 1 / (1 + np.exp(0.3 * X[:, 0])))


@pytest.mark.parametrize(
    ("family", "y", "options"),
    [
        ("poisson", COUNTS, {}),
        ("poisson", COUNTS + 1, {"link": "sqrt", "tol": 1e-3, "weight_type": "relative"}),
        ("binomial", COUNTS.clip(max=2) / 2, {"link": "probit", "parameter_uncertainty": False}),
        ("normal", COUNTS, {"weight_type": "precision"}),
        ("gamma", COUNTS + 0.5, {"dispersion": 2}),
        ("tweedie", COUNTS * 1.3, {"power": 1.4}),
        ("negative_binomial", COUNTS, {}),
        ("multinomial", COUNTS % 3, {}),
    ],
)
@pytest.mark.parametrize("X", [X, pr.Design([X[:, :2], pr.Factor(X[:, 2] > 0, ["no", "yes"], name="flag")])])
def test_fit_glm_small_arrays_equals_general_path(X, family, y, options):
    # Any value of n_threads selects the general path.
    actual, expected = (pr.fit_glm(X, y, family=family, n_threads=n_threads, **options) for n_threads in (None, 1))
    assert vars(actual).keys() == {field.name for field in dataclasses.fields(actual)}
    assert_equal(dataclasses.asdict(actual), dataclasses.asdict(expected))


def test_fit_glm_small_arrays_with_repeated_column_warns():
    with pytest.warns(pr.RankWarning):
        assert pr.fit_glm(X[:, [0, 1, 0]], COUNTS, family="poisson").aliased.tolist() == [False, False, True]


@pytest.mark.parametrize("options", [{"tol": [1e-8]}, {"max_iter": True}, {"max_iter": 1.0}, {"alpha": np.zeros(2)}])
def test_fit_glm_small_arrays_with_invalid_option_raises(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        pr.fit_glm(X, COUNTS, family="poisson", **options)
