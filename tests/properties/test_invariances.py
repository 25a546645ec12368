"""Invariance of fits to units, shifts, the order of rows and features, and the representation of weights."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.properties.models import MODELS, ROWS, WEIGHTS, X, compute_log_scores, get_reference_fit

REAL = ("real", "several", "incomplete")


def parametrize_invariant_models(change, outputs=None):
    names = [name for name, model in MODELS.items() if change not in model.depends_on]
    return pytest.mark.parametrize("name", [name for name in names if not outputs or MODELS[name].outputs in outputs])


def assert_same_scores(name, actual, weighted=False, tolerance=1e-6):
    expected = compute_log_scores(get_reference_fit(name, weighted), X, MODELS[name].y)
    assert np.isfinite(expected).all()
    assert_allclose(actual, expected, rtol=0, atol=tolerance)


@parametrize_invariant_models("x units")
@pytest.mark.parametrize("units", [[1e3, 1e-3, 7], [1e100, 1e-100, 1e12]], ids=["moderate", "extreme"])
def test_fit_is_invariant_to_feature_units(name, units):
    model = MODELS[name]
    assert_same_scores(name, compute_log_scores(model.fit(X * units, model.y), X * units, model.y))


@parametrize_invariant_models("x shift")
def test_fit_is_invariant_to_feature_shift(name):
    model, transformed = MODELS[name], X + np.array([1.7e9, -100, 2000])
    # At Unix time, an intercept's own rounding is about 1e-6.
    assert_same_scores(name, compute_log_scores(model.fit(transformed, model.y), transformed, model.y), tolerance=2e-5)


@parametrize_invariant_models("y units", (*REAL, "positive", "claims"))
@pytest.mark.parametrize("unit", [1e3, 1e40, 1e-40])
def test_fit_is_equivariant_to_output_units(name, unit):
    model = MODELS[name]
    units = unit * np.array([1, 100, 0.01, 3]) if model.y.ndim == 2 else unit
    has_density = model.y > 0 if model.outputs == "claims" else True
    scores = compute_log_scores(model.fit(X, model.y * units), X, model.y * units)
    assert_same_scores(name, scores + np.log(units).sum() * has_density)


@parametrize_invariant_models("y shift", REAL)
def test_fit_is_equivariant_to_output_shift(name):
    model = MODELS[name]
    transformed = np.nan_to_num(model.y) + 1e7
    assert_same_scores(name, compute_log_scores(model.fit(X, model.y + 1e7), X, transformed))


@parametrize_invariant_models("row order")
def test_fit_is_invariant_to_row_order(name):
    model, order = MODELS[name], np.random.default_rng(1).permutation(ROWS)
    assert_same_scores(
        name, compute_log_scores(model.fit(X[order], model.y[order], WEIGHTS[order]), X, model.y), weighted=True
    )


@parametrize_invariant_models("feature order")
def test_fit_is_invariant_to_feature_order(name):
    model = MODELS[name]
    assert_same_scores(name, compute_log_scores(model.fit(X[:, ::-1], model.y), X[:, ::-1], model.y))


@parametrize_invariant_models("repeats")
def test_fit_with_repeated_rows_equals_weighted_fit(name):
    model, rows = MODELS[name], np.repeat(np.arange(ROWS), WEIGHTS.astype(int))
    assert_same_scores(name, compute_log_scores(model.fit(X[rows], model.y[rows]), X, model.y), weighted=True)


@parametrize_invariant_models("weight units")
@pytest.mark.parametrize("weight", [1e-200, 1e200])
def test_fit_is_invariant_to_relative_weight_scale(name, weight):
    model = MODELS[name]
    options = {"weight_type": "relative"} if "weight_type" in model.create_estimator().get_params() else {}
    assert_same_scores(name, compute_log_scores(model.fit(X, model.y, np.full(ROWS, weight), **options), X, model.y))


@parametrize_invariant_models("zero-weight rows")
def test_fit_ignores_invalid_values_in_zero_weight_rows(name):
    model = MODELS[name]
    features, outputs = X.copy(), model.y.copy()
    invalid_values = np.resize([np.nan, np.inf, -1e300, -np.inf], np.count_nonzero(WEIGHTS == 0))
    features.T[..., WEIGHTS == 0], outputs.T[..., WEIGHTS == 0] = invalid_values, invalid_values[::-1]
    assert_same_scores(name, compute_log_scores(model.fit(features, outputs, WEIGHTS), X, model.y), weighted=True)


@pytest.mark.parametrize("name", MODELS)
def test_refit_is_bitwise_identical(name):
    model = MODELS[name]
    assert_array_equal(model.fit(X, model.y).predict(X), get_reference_fit(name).predict(X))
