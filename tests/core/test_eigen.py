import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from probreg._core.linalg.eigen import decompose_symmetric
from probreg._runtime.threads import create_thread_team

pytestmark = pytest.mark.usefixtures("instruction_set")


def create_matrix(kind, size):
    rng = np.random.default_rng(size)
    rotation = np.linalg.qr(rng.normal(size=(size, size)))[0]
    values = {
        "indefinite": rng.normal(size=size),
        "graded": np.geomspace(1e-18, 1, size),
        "singular": np.arange(size) % 2 * rng.random(size),
        "close": np.arange(size) // 2 + 2e-7 * size * (np.arange(size) % 2),
    }
    if kind in values:
        return rotation * values[kind] @ rotation.T
    coupling = np.eye(size, k=1) + np.eye(size, k=-1)
    return {
        "zero": np.zeros((size, size)),
        "diagonal": np.diag(rng.permutation(size) * 1.0),
        "path": coupling,
        "constant": np.ones((size, size)),
        "identity": np.eye(size),
        "wilkinson": coupling + np.diag(np.abs(np.arange(size) - size // 2)),
    }[kind]


@pytest.mark.parametrize("size", [1, 2, 3, 24, 25, 26, 75])
@pytest.mark.parametrize(
    "kind",
    ["indefinite", "graded", "singular", "close", "zero", "diagonal", "path", "constant", "identity", "wilkinson"],
)
def test_decompose_symmetric_reconstructs_matrix_at_any_scale(kind, size):
    matrix = create_matrix(kind, size)
    for unit in (1, 1e-200, 1e200):
        with create_thread_team(1) as thread_team:
            values, vectors = decompose_symmetric(thread_team, np.tril(matrix) * unit)
        assert_allclose(values / unit, np.linalg.eigvalsh(matrix), atol=1e-12)
        assert_allclose(vectors.T @ vectors, np.eye(size), atol=1e-8)
        assert_allclose(matrix @ vectors, vectors * (values / unit), atol=1e-12)


@pytest.mark.parametrize("kind", ["indefinite", "singular"])
def test_decompose_symmetric_is_independent_of_thread_count(kind):
    matrix, results = create_matrix(kind, 301), []
    for thread_count in (1, 3):
        with create_thread_team(thread_count) as thread_team:
            results.append(decompose_symmetric(thread_team, matrix)[1])
    assert_array_equal(*results)
    assert_allclose(results[0].T @ matrix @ results[0], np.diag(np.linalg.eigvalsh(matrix)), atol=1e-8)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("index", [(0, 0), (4, 0), (4, 3), (4, 4)])
def test_decompose_symmetric_rejects_non_finite_element(index, value):
    matrix = np.eye(5)
    matrix[index] = value
    with create_thread_team(1) as thread_team, pytest.raises(np.linalg.LinAlgError, match="not finite"):
        decompose_symmetric(thread_team, matrix)


@pytest.mark.parametrize("shape", [(0, 0), (2, 3)])
def test_decompose_symmetric_rejects_non_square_shape(shape):
    with create_thread_team(1) as thread_team, pytest.raises(ValueError, match="square"):
        decompose_symmetric(thread_team, np.ones(shape))
