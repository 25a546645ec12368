import numpy as np
import pytest
from numpy.testing import assert_allclose

from probreg._core.linalg.triangular_product import multiply_lower
from probreg._runtime.threads import create_thread_team

pytestmark = pytest.mark.usefixtures("instruction_set")


@pytest.mark.parametrize("size", [1, 2, 23, 24, 25, 75])
def test_multiply_lower_matches_numpy(size):
    square, vectors = np.random.default_rng(size).normal(size=(2, size, size))
    with create_thread_team(2) as thread_team:
        assert_allclose(multiply_lower(thread_team, np.tril(square), vectors), np.tril(square) @ vectors.T, atol=1e-13)


def test_multiply_lower_rejects_unequal_shapes():
    with create_thread_team(1) as thread_team, pytest.raises(ValueError, match="expected"):
        multiply_lower(thread_team, np.eye(3), np.eye(2))
