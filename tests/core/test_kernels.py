import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from probreg._core.distributions import special
from probreg._core.linalg.arrays import apply_affine_map, compute_gram
from probreg._data.design import Design, Factor, compute_affine_product
from probreg._runtime.threads import create_thread_team

pytestmark = pytest.mark.usefixtures("instruction_set")

LAYOUTS = {
    "c": np.ascontiguousarray,
    "fortran": np.asfortranarray,
    "float32": lambda a: a.astype(np.float32),
    "strided": lambda a: np.repeat(a, 2, axis=1)[:, ::2],
    "column slice": lambda a: np.c_[a, a][:, : a.shape[1]],
    "reversed": lambda a: a[::-1, ::-1],
    "int64": lambda a: (9 * a).astype(np.int64),
    "int16": lambda a: (9 * a).astype(np.int16),
    "bool": lambda a: a > 0,
}


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p"])
def test_elementary_functions_match_libm(name):
    rng = np.random.default_rng(0)
    size = 10.0 ** rng.uniform(-320, 308, 5001)
    edges = [0, -1, 1, np.inf, -np.inf, np.nan, 709.78, 709.79, -745, -746, 5e-324]
    x = np.r_[size, -size, rng.uniform(-750, 720, 5000), rng.uniform(-2, 2, 5000), edges]
    with np.errstate(all="ignore"):
        assert_allclose(getattr(special, name)(x), getattr(np, name)(x), rtol=7e-16, atol=5e-324)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_products_match_numpy_in_every_layout(layout):
    rng = np.random.default_rng(1)
    for rows, columns, outputs in [(1, 1, 1), (17, 2, 3), (700, 7, 5), (1030, 13, 13), (300, 32, 2)]:
        matrix = LAYOUTS[layout](rng.normal(size=(rows, columns)))
        weight, shift = rng.normal(size=rows), rng.normal(size=columns)
        coef = rng.normal(size=(outputs, columns))
        centred = matrix - shift
        with create_thread_team() as team:
            assert_allclose(compute_gram(team, matrix, weight, shift), centred.T * weight @ centred, atol=1e-9)
            assert_allclose(
                compute_gram(team, matrix, None, shift, use_float32=True), centred.T @ centred, rtol=1e-5, atol=1e-3
            )
            assert_allclose(apply_affine_map(team, matrix, coef, shift), centred @ coef.T, atol=1e-12)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_affine_product_of_one_output_is_bitwise_that_of_several(layout):
    rng = np.random.default_rng(2)
    for row_count, column_count in itertools.product([0, 1, 8, 23, 520], [0, 1, 3, 4, 7, 8, 9, 21]):
        matrix = LAYOUTS[layout](rng.normal(size=(row_count, column_count)))
        slopes, intercepts = rng.normal(size=(11, column_count)), rng.normal(size=11)
        shift, design = rng.normal(size=column_count), Design([matrix])
        several, _ = compute_affine_product(design, slopes, intercepts, shift, None)
        assert_allclose(several, (matrix - shift) @ slopes.T + intercepts, atol=1e-12)
        assert_array_equal(compute_affine_product(design, slopes[:1], intercepts[:1], shift, None)[0], several[:, :1])


def test_design_product_with_mixed_blocks_matches_dense_matrix():
    rng = np.random.default_rng(3)
    blocks = [convert(rng.normal(size=(531, 5))) for convert in LAYOUTS.values()]
    design = Design([*blocks[:4], Factor(rng.integers(6, size=531), 6), *blocks[4:]])
    coef = rng.normal(size=design.shape[1])
    assert_allclose(design.product(coef), design.to_dense() @ coef, atol=1e-12)


def test_kernels_are_bitwise_identical_across_thread_counts():
    matrix = np.random.default_rng(2).normal(size=(20_000, 9))
    results = []
    for n_threads in (1, 2, 5):
        with create_thread_team(n_threads) as team:
            results.append(compute_gram(team, matrix))
    assert_array_equal(results[0], results[1])
    assert_array_equal(results[0], results[2])
