import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import probreg as pr
from probreg._data.predictor_variance import compute_predictor_covariance, compute_predictor_variance


def create_design(kinds, rng, row_count=700):
    blocks = {
        "dense": lambda: 50 + rng.normal(size=(row_count, 3)),
        "wide": lambda: rng.normal(size=(row_count, 45)).astype(np.float32),
        "sparse": lambda: sparse.random_array((row_count, 6), density=0.3, format="csr", rng=rng),
        "factor": lambda: pr.Factor(rng.integers(0, 5, row_count), 5),
        "empty": lambda: np.empty((row_count, 0)),
    }
    return pr.Design([blocks[kind]() for kind in kinds.split()])


def expand_design(design, has_intercept, center=0.0):
    return np.column_stack([np.ones((len(design), int(has_intercept))), design.to_dense() - center])


@pytest.mark.parametrize("has_intercept", [True, False])
@pytest.mark.parametrize("kinds", ["dense", "wide dense", "sparse", "factor", "factor dense sparse wide factor"])
def test_predictor_variance_equals_hat_diagonal(kinds, has_intercept, instruction_set):
    rng = np.random.default_rng(0)
    design = create_design(kinds, rng)
    y = rng.normal(size=len(design))
    expected = np.square(np.linalg.qr(expand_design(design, has_intercept))[0]).sum(axis=1)
    # The rows to predict for need not be stored as the training rows were.
    for training, new in itertools.product([design, pr.Design([design.to_dense()])], repeat=2):
        information = pr.fit_glm(training, y, family="normal", fit_intercept=has_intercept).information
        assert_allclose(compute_predictor_variance(information, new), expected, rtol=1e-5, atol=1e-14)


def test_predictor_variance_ignores_aliased_columns():
    X = np.random.default_rng(0).normal(size=(50, 2))
    collinear = np.column_stack([X[:, 0], 2 * X[:, 0], X[:, 1]])
    with pytest.warns(pr.RankWarning):
        information = pr.fit_normal(collinear, X[:, 0] ** 2).information
    expected = np.square(np.linalg.qr(np.c_[np.ones(50), X])[0]).sum(axis=1)
    for features in collinear, sparse.csr_array(collinear):
        assert_allclose(compute_predictor_variance(information, pr.Design([features])), expected)


@pytest.mark.parametrize("row_count", [0, 1, 5000])
def test_predictor_covariance_equals_dense_product(row_count, instruction_set):
    rng = np.random.default_rng(1)
    designs = [create_design(kinds, rng, row_count) for kinds in ("factor dense", "empty", "sparse wide", "empty")]
    has_intercepts = [True, True, False, False]
    centers = [rng.normal(size=design.shape[1]) * flag for design, flag in zip(designs, has_intercepts, strict=True)]
    matrices = list(map(expand_design, designs, has_intercepts, centers, strict=True))
    root = rng.normal(size=(sum(matrix.shape[1] for matrix in matrices), 80))
    parts = np.split(root, np.cumsum([matrix.shape[1] for matrix in matrices])[:-1])
    projections = np.stack([matrix @ part for matrix, part in zip(matrices, parts, strict=True)], axis=1)
    actual = [compute_predictor_covariance(root @ root.T, designs, centers, has_intercepts, n) for n in (1, 2)]
    assert_allclose(actual[0], projections @ projections.mT, rtol=1e-9, atol=1e-7)
    assert_array_equal(*actual)
