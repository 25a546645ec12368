import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from probreg import SingularScatterError
from probreg._linalg.row_scatter import RowScatter
from probreg._linalg.scatter import DiagonalScatter, FactorScatter, FullScatter

ROWS = 150


def make_scatter(kind, size, rng):
    units = 10.0 ** rng.integers(-6, 7, size)
    variances, loadings = rng.uniform(0.5, 2, size) * units**2, rng.normal(size=(size, 3)) * units[:, None]
    factor = FactorScatter(loadings, variances)
    if kind == "rows":
        return RowScatter.from_matrices(np.stack([factor.to_dense(), np.diag(variances)]), rng.integers(2, size=ROWS))
    return {"full": FullScatter(factor.to_dense()), "diagonal": DiagonalScatter(variances), "factor": factor}[kind]


def compute_reference(matrix, residual):
    observed = ~np.isnan(residual)
    scales = np.sqrt(matrix.diagonal()[observed])
    correlation, z = matrix[np.ix_(observed, observed)] / np.outer(scales, scales), residual[observed] / scales
    return (
        z @ np.linalg.solve(correlation, z),
        np.linalg.slogdet(correlation)[1] + 2 * np.log(scales).sum(),
        observed.sum(),
    )


@pytest.mark.parametrize("kind", ["full", "diagonal", "factor", "rows"])
@pytest.mark.parametrize("size", [1, 5, 37])
@pytest.mark.parametrize("has_missing", [False, True])
def test_distances_match_direct_solves(kind, size, has_missing, instruction_set):
    rng = np.random.default_rng(size)
    scatter = make_scatter(kind, size, rng)
    loc, y = rng.normal(size=(2, ROWS, size)) * np.sqrt(scatter.diagonal())
    if has_missing:
        y[rng.random(y.shape) < np.linspace(0, 1, ROWS)[:, None]] = np.nan
        y[:20, 0] = np.nan
    matrices = np.broadcast_to(scatter.to_dense(), (ROWS, size, size))
    for center in (loc, loc[0]):
        expected = np.transpose([compute_reference(*pair) for pair in zip(matrices, y - center, strict=True)])
        assert_allclose(np.broadcast_arrays(*scatter.compute_distances(y, center)), expected, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("kind", ["full", "diagonal", "factor", "rows"])
def test_condition_splits_distance_and_determinant(kind):
    rng = np.random.default_rng(0)
    scatter, indices = make_scatter(kind, 6, rng), np.array([4, 1])
    y = rng.normal(size=(ROWS, 6)) * np.sqrt(scatter.diagonal())
    shift, conditional = scatter.condition(indices, y[:, indices])
    first, second = (
        scatter.marginal(indices).compute_distances(y[:, indices]),
        conditional.compute_distances(y[:, [0, 2, 3, 5]], shift),
    )
    assert_allclose(first.squared + second.squared, scatter.compute_distances(y).squared, rtol=1e-11)
    assert_allclose(first.log_det + second.log_det, scatter.log_det, rtol=1e-11)


def test_distances_do_not_depend_on_thread_count_or_memory_order():
    rng = np.random.default_rng(1)
    scatter, y = make_scatter("full", 60, rng), rng.normal(size=(3000, 60))
    y[rng.random(y.shape) < 0.01] = np.nan
    assert_array_equal(
        scatter.compute_distances(y, n_threads=1), scatter.compute_distances(np.asfortranarray(y), n_threads=3)
    )


def test_singularity_is_decided_on_scaled_columns():
    root = np.array([[1e-9, 0], [1e9, 1e9], [0, 3.0]])
    assert len(FullScatter(root[:2] @ root[:2].T).dependent) == 0
    with pytest.raises(SingularScatterError, match="column 'c'"):
        FullScatter(root @ root.T).check_nonsingular(["a", "b", "c"])


def test_distance_of_infinite_output_is_infinite():
    y = np.array([[np.inf, np.inf], [np.nan, -np.inf], [1e300, 0], [0, 0]])
    assert_array_equal(
        FullScatter(np.array([[2.0, 1], [1, 2]])).compute_distances(y).squared, [np.inf, np.inf, np.inf, 0]
    )
