"""Dense, sparse and categorical blocks, and the passes over them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import probreg as pr
from probreg._core.glm.pass_source import CallbackSource, merge_sums
from probreg._core.glm.row_source import RowSource
from probreg._runtime.threads import create_thread_team
from probreg.families import get_distributional
from probreg.linear.glm.api import solve_glm
from probreg.linear.glm.problem import make_problem
from tests.linear.glm.problems import (
    assert_matches_statsmodels,
    assert_same_fit,
    create_mixed_design,
    simulate_glm,
    simulate_response,
)
from tests.memory import measure_peak_bytes


@pytest.mark.parametrize("rows", [1, 17, 700])
def test_design_products_match_dense_algebra(rows, instruction_set):
    design, rng = create_mixed_design(rows), np.random.default_rng(1)
    X, weights = design.to_dense(), rng.normal(size=rows)
    coef, values, shift = rng.normal(size=(13, 2)), rng.normal(size=(rows, 3)), rng.normal(size=13)
    assert_allclose(design.product(coef), X @ coef, atol=1e-12)
    assert_allclose(design.transposed_product(values), X.T @ values, atol=1e-11)
    assert_allclose(design.gram(weights, shift), (X - shift).T * weights @ (X - shift), atol=1e-10)
    assert_array_equal(design[::-2].to_dense(), X[::-2])


@pytest.mark.parametrize("family", ["poisson", "gamma", "multinomial"])
@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"alpha": 0.01, "l1_ratio": 0.5}])
def test_fit_on_blocks_matches_dense_fit(family, options, instruction_set):
    design = create_mixed_design(900)
    y = simulate_response(family, design.product(np.linspace(-0.1, 0.1, 13)), np.random.default_rng(1))
    assert_same_fit(*(pr.fit_glm(X, y, family=family, **options) for X in (design, design.to_dense())), rtol=1e-6)


@pytest.mark.parametrize("columns", [1, 7, 8, 9, 33, 70])
def test_fit_is_independent_of_array_layout(columns, instruction_set):
    X, y = simulate_glm("poisson", 2100, columns)
    X = X.astype(np.float32).astype(float)
    expected = pr.fit_glm(X, y, family="poisson")
    assert_matches_statsmodels(expected, X, y)
    reversed_rows = X[::-1].copy()[::-1]
    for equivalent in (
        np.asfortranarray(X),
        X.astype(np.float32),
        X.repeat(2, 1)[:, ::2],
        reversed_rows,
        pr.Design([*X.T]),
    ):
        assert_same_fit(pr.fit_glm(equivalent, y.astype(int), family="poisson"), expected, rtol=1e-9)


def test_fit_on_wide_sparse_design_matches_statsmodels():
    rng = np.random.default_rng(0)
    X = sparse.random_array((2000, 200), density=0.03, rng=rng, format="csc")
    y = simulate_response("poisson", 1 + X @ rng.normal(0, 0.2, 200), rng)
    assert_matches_statsmodels(pr.fit_glm(X, y, family="poisson"), X.toarray(), y)


def test_fit_with_many_levels_predicts_level_means():
    rng = np.random.default_rng(0)
    codes = np.arange(30_000) % 1500
    y = simulate_response("gamma", rng.normal(size=1500)[codes], rng)
    design = pr.Design([pr.Factor(codes, 1500)])
    assert_allclose(pr.fit_glm(design, y, family="gamma").predict(design[:1500]), np.bincount(codes, y) / 20, rtol=1e-7)


@pytest.mark.parametrize("dense", [True, False])
def test_fit_is_bitwise_independent_of_thread_count(dense):
    X = simulate_glm("gamma", 30_000, 45)[0] if dense else create_mixed_design(30_000)
    y = simulate_glm("gamma", 30_000)[1]
    serial, parallel = (pr.fit_glm(X, y, family="gamma", n_threads=count) for count in (1, 3))
    assert_array_equal(serial.coef, parallel.coef)
    assert_array_equal(serial.information.lower, parallel.information.lower)
    assert serial.loglik == parallel.loglik


def test_fit_does_not_copy_features():
    X, y = simulate_glm("poisson", 20_000, 40)
    X = X.astype(np.float32)
    X.flags.writeable = False
    pr.fit_glm(X, y, family="poisson")
    assert measure_peak_bytes(lambda: pr.fit_glm(X, y, family="poisson")) < 2 * y.nbytes


@pytest.mark.parametrize("kind", ["hessian", "root", "working_set"])
def test_pass_with_separate_designs_matches_dense_sums(kind, instruction_set):
    rng, designs = np.random.default_rng(2), [create_mixed_design(300, seed) for seed in (0, 1)]
    y, coef, working_set = rng.normal(size=300), rng.normal(0, 0.1, 28), np.array([1, 4, 6, 12, 14, 15, 18, 27])
    family = get_distributional("normal", y)
    source = RowSource(family.kernel(), designs, y)
    shift, scale, _ = source.scaling
    X = (np.column_stack([part for design in designs for part in (np.ones(300), design.to_dense())]) - shift) * scale
    predictors = (X * coef).reshape(300, 2, 14).sum(axis=2)
    loss, score, packed = family.derivatives(y, predictors, expected=kind == "root")
    information = packed[:, [[0, 1], [1, 2]]].repeat(14, axis=1).repeat(14, axis=2)
    hessian = np.einsum("ia,iab,ib->ab", X, information, X)
    options = {"working_set": working_set} if kind == "working_set" else {"expected": kind == "root"}
    with create_thread_team() as team:
        sums = source.run(team, family.kernel(), kind.replace("working_set", "hessian"), coef, **options)
    expected = hessian[np.ix_(working_set, working_set)] if kind == "working_set" else hessian
    actual = sums[34:].reshape(expected.shape)
    assert_allclose(sums[0], loss.sum())
    assert_allclose(sums[6:34], -(X * score.repeat(14, axis=1)).sum(axis=0), atol=1e-10)
    assert_allclose(np.tril(actual @ actual.T if kind == "root" else actual), np.tril(expected), atol=1e-9)


@pytest.mark.parametrize("column_distance", [1, 1e-7])
def test_callback_source_over_chunks_matches_in_memory_fit(column_distance):
    X, y = simulate_glm("negative_binomial")
    X[:, 2] = X[:, 1] + column_distance * X[:, 2]
    problem = make_problem(X, y, family="negative_binomial")
    kernel = problem.family.kernel()
    first, second = (problem.select_rows(rows).create_source(kernel) for rows in (slice(150), slice(150, None)))
    second.scaling = first.scaling

    def run_pass(kind, coef, **request):
        return merge_sums(kind, len(coef), *(part.run(team, kernel, kind, coef, **request) for part in (first, second)))

    with create_thread_team() as team:
        fit = solve_glm(problem, team, source=CallbackSource(run_pass, len(y), first.scaling, **first.traits))
    assert_same_fit(fit, pr.fit_glm(X, y, family="negative_binomial"), rtol=1e-6)


def test_callback_source_propagates_exception():
    problem = make_problem(*simulate_glm("poisson"), family="poisson")
    rows = problem.create_source(problem.family.kernel())
    source = CallbackSource(lambda *_, **__: 1 / 0, 400, rows.scaling, **rows.traits)
    with pytest.raises(ZeroDivisionError), create_thread_team() as team:
        solve_glm(problem, team, source=source)
