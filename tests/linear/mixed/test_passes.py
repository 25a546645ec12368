"""The passes over B-splines and over codes give the sums of the dense matrix."""

import numpy as np
import pytest
from scipy import interpolate, sparse

import probreg as pr
from probreg._core.glm.row_source import RowSource
from probreg._data import table_source
from probreg._data.mapped_source import map_source, read_hessian
from probreg._data.predictor_variance import compute_predictor_covariance
from probreg._data.term_blocks import SplineMargin
from probreg._runtime.threads import create_thread_team
from probreg.families import get_family
from probreg.linear.glm.problem import make_problem
from tests.linear.mixed.designs import create_random_intercept, create_smooth

ROW_COUNT = 700


def create_blocks(row_count=ROW_COUNT, decimals=15):
    rng = np.random.default_rng(0)
    x, z, w = rng.uniform(-0.2, 1.2, (3, row_count)).round(decimals)
    codes = rng.integers(3, size=row_count)
    return {
        "dense": np.column_stack([w + 10, codes]),
        "factor": pr.Factor(codes, 3),
        "sparse": sparse.random_array((row_count, 3), density=0.3, rng=rng, format="csr"),
        "smooth": create_smooth(x),
        "cyclic": create_smooth(z.astype(np.float32), is_cyclic=True),
        "tensor": create_smooth(x, z, knot_count=3),
        "three_margins": create_smooth(x, z, w, knot_count=2),
        "by_number": create_smooth(z, multiplier=100 * w),
        "by_factor": create_smooth(x, level_codes=codes, level_count=3),
        "random": create_random_intercept(rng.integers(5, size=row_count), 4),
    }


BLOCKS = create_blocks()
DESIGNS = {name: pr.Design([block]) for name, block in BLOCKS.items()} | {"all": pr.Design(list(BLOCKS.values()))}


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-11 * np.abs(expected).max())


def test_spline_margin_matches_scipy_and_extrapolates_along_tangents():
    knots, x = np.array([0, 1, 2.5, 3, 7.0]), np.linspace(-2, 9, 45)
    splines, nearest = interpolate.BSpline(np.pad(knots, 3, "edge"), np.eye(7), 3), x.clip(0, 7)
    assert_close(SplineMargin(x, knots).evaluate(), splines(nearest) + (x - nearest)[:, None] * splines(nearest, 1))


@pytest.mark.parametrize("name", DESIGNS)
def test_design_products_equal_dense_products(name, instruction_set):
    design, rng = DESIGNS[name], np.random.default_rng(1)
    dense, coef, weights = design.to_dense(), rng.normal(size=(design.shape[1], 2)), rng.uniform(size=ROW_COUNT)
    assert_close(design.product(coef), dense @ coef)
    assert_close(design.transposed_product(weights), weights @ dense)
    assert_close(design.gram(weights, coef[:, 0]), (dense - coef[:, 0]).T * weights @ (dense - coef[:, 0]))
    variance = compute_predictor_covariance(coef @ coef.T, [design], [np.zeros(len(coef))], False)
    assert_close(variance[:, 0, 0], np.square(dense @ coef).sum(axis=1))


@pytest.mark.parametrize("names", [("all", "all"), ("all", "tensor"), ("smooth", "sparse"), ("dense", "by_factor")])
@pytest.mark.parametrize("kind", ["hessian", "root"])
def test_mapped_source_with_two_predictors_equals_dense_source(names, kind):
    designs, rng = [DESIGNS[name] for name in names], np.random.default_rng(2)
    kernel, y = get_family("multinomial").encode(np.arange(3))[0].kernel(), rng.integers(3, size=ROW_COUNT) * 1.0
    with create_thread_team(1) as team:
        source = map_source(RowSource(kernel, [design.expanded for design in designs], y), designs, kernel, team)
        dense_source = RowSource(kernel, [pr.Design([design.to_dense()]) for design in designs], y)
        dense_source.scaling, coef = source.scaling, rng.normal(0, 0.01, source.size)
        actual, expected = source.run(team, kernel, kind, coef), dense_source.run(team, kernel, "hessian", coef)
    assert_close(actual[: -(source.size**2)], expected[: -(source.size**2)])
    matrix = actual[-(source.size**2) :].reshape(source.size, -1)
    assert_close(matrix @ matrix.T if kind == "root" else matrix, read_hessian(expected, source.size))


@pytest.mark.parametrize("kind", ["gradient", "hessian", "summary"])
@pytest.mark.parametrize(("fit_intercept", "thread_count"), [(False, 1), (True, 1), (True, 8)])
def test_tables_give_the_sums_of_the_splines(kind, fit_intercept, thread_count, instruction_set, monkeypatch):
    monkeypatch.setattr(table_source, "_MIN_ROWS", 0)
    monkeypatch.setattr(table_source, "_MAX_PAIR_CELLS", 500)
    blocks, rng = create_blocks(6000, decimals=1), np.random.default_rng(3)
    design = pr.Design([block for name, block in blocks.items() if name not in ("sparse", "three_margins")])
    weights, exposure, offset = rng.uniform(size=(3, len(design)))
    inputs = {"sample_weight": weights * (weights > 0.1), "exposure": exposure + 1, "offset": offset}
    problem = make_problem(design, 1 + weights, family="gamma", fit_intercept=fit_intercept, **inputs)
    kernel = problem.create_kernel()
    with create_thread_team(thread_count) as team:
        source = map_source(problem.create_source(kernel), [design], kernel, team)
        tables = table_source.tabulate_source(source, design, problem.observations, kernel, team)
        assert tables is not source
        coef = rng.normal(0, 0.01, source.size)
        assert_close(*(passes.run(team, kernel, kind, coef, estimate=1) for passes in (tables, source)))


@pytest.mark.parametrize("row_count", [300, 50_000])
def test_fit_names_a_nan_in_a_smooth_unless_its_weight_is_zero(row_count):
    x = np.random.default_rng(4).uniform(size=row_count).round(2)
    y, weights = np.sin(6 * x) + np.arange(row_count) % 2, np.arange(row_count) != 7
    x[7] = np.nan
    design = pr.Design([create_smooth(x, name="s(x)")])
    with pytest.raises(ValueError, match=r"s\(x\) contains NaN in row 7"):
        pr.fit_glm(design, y, family="normal")
    actual = pr.fit_glm(design, y, family="normal", sample_weight=weights)
    np.testing.assert_allclose(actual.coef, pr.fit_glm(design[weights], y[weights], family="normal").coef, atol=1e-8)
