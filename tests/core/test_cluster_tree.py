import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import cophenet, linkage
from scipy.spatial.distance import squareform

from probreg._core.volatility.cluster_tree import convert_to_cophenetic


@pytest.mark.parametrize("size", [2, 3, 4, 17, 120])
@pytest.mark.parametrize("kind", ["random", "clipped", "constant", "chain"])
def test_convert_to_cophenetic_matches_scipy(kind, size):
    rng, points = np.random.default_rng(size), 0.9 ** np.arange(size)
    matrix = {
        "random": rng.uniform(0, 2, (size, size)),
        "clipped": rng.uniform(-1, 3, (size, size)),
        "constant": np.full((size, size), 0.7),
        "chain": np.abs(points - points[:, None]),
    }[kind]
    expected = cophenet(linkage(squareform(matrix, checks=False).clip(0, 2), "average"))
    convert_to_cophenetic(matrix)
    assert_array_equal(matrix, matrix.T)
    assert_allclose(squareform(matrix, checks=False), expected, rtol=1e-13)


def test_convert_to_cophenetic_nan_counts_as_zero():
    matrix = np.full((5, 5), np.nan)
    convert_to_cophenetic(matrix)
    assert_array_equal(squareform(matrix, checks=False), 0)


def test_convert_to_cophenetic_rejects_non_square_shape():
    with pytest.raises(ValueError, match="square"):
        convert_to_cophenetic(np.ones((2, 3)))
