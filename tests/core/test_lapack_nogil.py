import functools
import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg

from probreg._core.linalg.lapack_nogil import compute_jacobi_svd, compute_pivoted_qr, eigh, solve_lower


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("shape", [(1,), (4,), (40,), (4, 3), (40, 7), (5, 0)])
def test_solve_lower_matches_scipy(shape, transpose):
    rng = np.random.default_rng(0)
    lower, right = rng.normal(size=(shape[0], shape[0])) + 9 * np.eye(shape[0]), rng.normal(size=shape)
    expected = linalg.solve_triangular(lower, right, int(transpose), lower=True)
    assert_allclose(solve_lower(lower, right, transpose), expected, atol=1e-15)


@pytest.mark.parametrize("shape", [(1, 1), (6, 1), (5, 5), (300, 170)])
def test_pivoted_qr_matches_scipy(shape):
    matrix = np.random.default_rng(0).normal(size=shape)
    (basis, upper, pivots), expected = compute_pivoted_qr(matrix), linalg.qr(matrix, mode="economic", pivoting=True)
    assert_array_equal(pivots, expected[2])
    assert_allclose(basis, expected[0], atol=1e-12)
    assert_allclose(upper, expected[1], atol=1e-12)


@pytest.mark.parametrize("size", [1, 2, 60])
def test_jacobi_svd_is_accurate_for_tiny_values(size):
    rng = np.random.default_rng(0)
    scales = np.geomspace(1, 1e-80, size)
    matrix = np.linalg.qr(rng.normal(size=(size, size)))[0] * rng.permutation(scales)
    left, values, right = compute_jacobi_svd(matrix)
    assert_allclose(values, scales, rtol=1e-13)
    assert_allclose(left * values @ right.T, matrix, atol=1e-14)


@pytest.mark.parametrize("size", [0, 1, 12, 150])
def test_eigh_reads_lower_triangle(size):
    matrix = np.random.default_rng(0).normal(size=(size, size))
    values, vectors = eigh(matrix)
    assert_allclose(values, np.linalg.eigvalsh(matrix), atol=1e-12)
    assert_allclose(vectors * values @ vectors.T, np.tril(matrix) + np.tril(matrix, -1).T, atol=1e-12)


@pytest.mark.parametrize(
    "routine", [eigh, compute_pivoted_qr, compute_jacobi_svd, lambda matrix: solve_lower(matrix, matrix)]
)
def test_routine_releases_gil(routine, request):
    # NumPy holds the GIL on arrays this small. With this switch interval, the main thread can therefore run only if
    # the routine itself releases the GIL.
    matrix = (np.random.default_rng(0).normal(size=(10, 10)) + 30 * np.eye(10)).tolist()
    request.addfinalizer(functools.partial(sys.setswitchinterval, sys.getswitchinterval()))
    sys.setswitchinterval(1000)
    main_thread_ran, observations = [], []

    def call_until_main_thread_runs():
        for _ in range(50_000):
            if not main_thread_ran:
                routine(matrix)
        observations.append(bool(main_thread_ran))

    thread = threading.Thread(target=call_until_main_thread_runs)
    thread.start()
    main_thread_ran.append(True)
    thread.join()
    assert observations == [True]
