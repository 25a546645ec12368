import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from probreg._core.linalg.factorization import factorize
from probreg._linalg.information import Information
from probreg._runtime.threads import create_thread_team


def compute_factor(design, householder, threads=1):
    matrix = np.linalg.qr(design, mode="r").T if householder else design.T @ design
    with create_thread_team(threads) as team:
        return factorize(team, matrix, householder)


@pytest.mark.parametrize("householder", [False, True])
@pytest.mark.parametrize("size", [6, 33, 230, 330])
def test_factorize_skips_later_aliased_columns(size, householder, instruction_set):
    rng = np.random.default_rng(size)
    design = rng.normal(size=(2 * size, size))
    design[:, 1], design[:, 3] = 0, design[:, 0] - design[:, 2]
    design[:, -1] = design[:, :-1].sum(1)
    design *= 10.0 ** rng.integers(-8, 8, size)
    lower, scale, aliased, condition = compute_factor(design, householder)
    assert_array_equal(np.flatnonzero(aliased), [1, 3, size - 1])
    scaled = design * scale
    assert_allclose(lower[:, ~aliased] @ lower[:, ~aliased].T, scaled.T @ scaled, atol=1e-12)
    assert 0.5 < condition * np.linalg.svd(scaled[:, ~aliased], compute_uv=False)[-1] < 1.01
    assert_array_equal(compute_factor(design, householder, 2)[0], lower)


def test_information_of_several_predictors_matches_dense_inverse():
    rng = np.random.default_rng(0)
    X = rng.normal(3, 2, size=(40, 2))
    mixing = np.array([[1.0, 0.0], [0.5, 2.0]])
    raw, centred = (np.kron(mixing, np.c_[np.ones(40), features]) for features in (X, X - X.mean(0)))
    information = Information(*compute_factor(centred, False)[:3], X.mean(0), True)
    expected = np.linalg.inv(raw.T @ raw)
    assert information.n_predictors == 2
    assert_allclose(information.covariance(), expected, rtol=1e-10)
    assert_allclose(information.std_errors(), np.sqrt(np.diag(expected)), rtol=1e-10)
