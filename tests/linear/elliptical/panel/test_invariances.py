"""What must not change a fit, for every combination of options."""

import dataclasses
import itertools

import numpy as np
import pytest

import probreg as pr
from tests.linear.elliptical.panel.samples import STRUCTURES, assert_same_fit, insert_missing_values, simulate_panel

SHAPES = {**STRUCTURES, "factor target": {"n_factors": 1}}
COMBINATIONS = [
    pytest.param(
        (missing_pattern, {"df": df, "shrinkage": shrinkage, **SHAPES[shape]}),
        id=f"{shape}-{missing_pattern}-{shrinkage}-{df}",
    )
    for shape, missing_pattern, (shrinkage, df) in itertools.product(
        SHAPES, ["none", "mixed"], [(0, "auto"), (0.3, 5), ("auto", np.inf), ("auto", "auto")]
    )
    if shrinkage or shape != "factor target"
]


@pytest.fixture(params=COMBINATIONS)
def case(request):
    missing_pattern, options = request.param
    X, y, _ = simulate_panel(90, 5, df=5, seed=2)
    return X, insert_missing_values(y, missing_pattern), {"missing": "marginalize", **options}


def test_fit_is_equivariant_to_scales_and_offsets(case):
    X, y, options = case
    units = np.array([1e-9, 1, 1e12, 3, 1e-3])
    transformed = pr.fit_student_t(X * [1e-6, 1e3] + [0, 1e9], (y + 1e5) * units, **options)
    fit = pr.fit_student_t(X, y, **options)
    np.testing.assert_allclose(transformed.coef * [1e-6, 1e3] / units[:, None], fit.coef, atol=1e-6)
    np.testing.assert_allclose(transformed.scatter / np.outer(units, units), fit.scatter, atol=1e-6)
    assert (transformed.df, transformed.shrinkage) == pytest.approx((fit.df, fit.shrinkage), rel=1e-5)


def test_integer_weights_repeat_rows_and_zero_masks_invalid_values(case):
    X, y, options = case
    counts = np.random.default_rng(0).integers(0, 4, len(y))
    repeated = pr.fit_student_t(np.repeat(X, counts, axis=0), np.repeat(y, counts, axis=0), **options)
    X[counts == 0], y[counts == 0] = np.nan, np.inf
    assert_same_fit(pr.fit_student_t(X, y, sample_weight=counts, **options), repeated, 1e-4)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("missing_pattern", ["none", "mixed"])
def test_warm_start_gives_same_fit(shape, missing_pattern):
    X, y, _ = simulate_panel(200, 6, df=5)
    y, options = (
        insert_missing_values(y, missing_pattern),
        {"df": 5, "shrinkage": 0.1, "missing": "marginalize", **SHAPES[shape]},
    )
    cold = pr.fit_student_t(X, y, **options)
    warm = pr.fit_student_t(X, y, start=cold, **options)
    assert_same_fit(warm, cold)
    assert warm.n_iter <= cold.n_iter
    distant_start = dataclasses.replace(cold, level=cold.level + 1e6)
    assert_same_fit(pr.fit_student_t(X, y, start=distant_start, **options), cold)


@pytest.mark.parametrize("shape", SHAPES)
def test_fit_is_bitwise_identical_across_threads_and_layouts(shape):
    X, y, _ = simulate_panel(700, 40, df=5)
    y = insert_missing_values(y, "late").astype(np.float32)
    options = {"df": 5, "shrinkage": 0.1, "missing": "marginalize", **SHAPES[shape]}
    one = pr.fit_student_t(X, y.astype(float), n_threads=1, **options)
    y = np.asfortranarray(y)
    y.flags.writeable = False
    two = pr.fit_student_t(X, y, n_threads=2, **options)
    np.testing.assert_array_equal(one.scatter, two.scatter)
    np.testing.assert_array_equal(one.coef, two.coef)


def test_relative_weights_are_scale_invariant():
    X, y, _ = simulate_panel(150, 60, df=5)
    weights, options = 0.98 ** np.arange(150.0), {"shrinkage": "auto", "weight_type": "relative"}
    small, large = (pr.fit_student_t(X, y, sample_weight=weights * size, **options) for size in (1e-8, 1e8))
    np.testing.assert_allclose(small.scatter, large.scatter, atol=1e-6)
