import pickle
import tracemalloc

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from threadpoolctl import threadpool_limits

from probreg import SingularScatterError
from probreg._linalg.scatter import DiagonalScatter, FactorScatter, FullScatter
from probreg.distributions import MultivariateNormal, MultivariateStudentT, Normal, StudentT

KINDS = ["full", "diagonal", "factor", "by row", "scaled", "scaled by output"]
ROWS, SIZE = 5, 4


def make_distribution(kind, df, seed=0):
    """Return a distribution, and an independent computation of each row's scatter."""
    rng = np.random.default_rng(seed)
    loc, loadings, variances = rng.normal(size=(ROWS, SIZE)), rng.normal(size=(SIZE, 2)), rng.uniform(0.5, 2, SIZE)
    matrix, scales = loadings @ loadings.T + np.diag(variances), rng.uniform(0.5, 2, (ROWS, SIZE))
    stack = matrix * scales[:, :, None] * scales[:, None]
    if kind == "scaled by output":
        return MultivariateStudentT.from_fit(loc, FullScatter(matrix), df=df, scale=scales), stack
    if kind == "scaled":
        return MultivariateStudentT(df, loc, matrix, scale=scales[:, 0]), matrix * scales[:, :1, None] ** 2
    scatter, dense = {
        "full": (matrix, matrix),
        "diagonal": (DiagonalScatter(variances), np.diag(variances)),
        "factor": (FactorScatter(loadings, variances), matrix),
        "by row": (stack, stack),
    }[kind]
    distribution = MultivariateNormal(loc, scatter) if df == np.inf else MultivariateStudentT(df, loc, scatter)
    return distribution, np.broadcast_to(dense, stack.shape)


def compute_scipy_scores(df, loc, stack, y):
    observed = ~np.isnan(y)
    return [
        stats.multivariate_t(m[s], S[np.ix_(s, s)], df).logpdf(v[s]) if s.any() else 0.0
        for m, S, v, s in zip(loc, stack, y, observed, strict=True)
    ]


@pytest.mark.parametrize("df", [3.5, np.inf])
@pytest.mark.parametrize("kind", KINDS)
class TestEveryScatter:
    y = np.random.default_rng(1).normal(size=(ROWS, SIZE))

    def test_log_score_marginalizes_nan(self, kind, df):
        distribution, stack = make_distribution(kind, df)
        for y in (self.y, np.where(np.tri(ROWS, SIZE, -1), np.nan, self.y)):
            assert_allclose(
                distribution.log_score(y), compute_scipy_scores(df, distribution.loc, stack, y), rtol=1e-11, atol=1e-13
            )

    def test_rows_can_be_selected_pickled_and_broadcast(self, kind, df):
        distribution, _ = make_distribution(kind, df)
        scores = distribution.log_score(self.y)
        assert_allclose(pickle.loads(pickle.dumps(distribution[[3, 0]])).log_score(self.y[[3, 0]]), scores[[3, 0]])
        assert_allclose(distribution[2].log_score(self.y[2]), scores[2])
        assert_allclose(distribution.log_score(self.y[:, None]).diagonal(), scores)
        assert distribution[:0].log_score(self.y[:0]).shape == (0,)
        assert distribution[:0].sample(2).shape == (2, 0, SIZE)
        assert distribution[1].sample(rng=0).shape == (SIZE,)

    def test_density_factors_into_marginal_and_conditional(self, kind, df):
        distribution, _ = make_distribution(kind, df)
        for selection in (distribution, distribution[1]):
            conditional = selection.condition({3: self.y[:, 3], 0: self.y[:, 0]})
            split = selection.marginal([3, 0]).log_score(self.y[:, [3, 0]]) + conditional.log_score(self.y[:, 1:3])
            assert_allclose(split, selection.log_score(self.y), rtol=1e-11)

    def test_project_matches_dense_formula(self, kind, df):
        (distribution, stack), weights = make_distribution(kind, df), self.y[:2]
        expected = compute_scipy_scores(df, distribution.loc @ weights.T, weights @ stack @ weights.T, self.y[:, :2])
        assert_allclose(distribution.project(weights).log_score(self.y[:, :2]), expected, rtol=1e-11)
        assert_allclose(distribution[0].project(weights).log_score(self.y[0, :2]), expected[0], rtol=1e-11)
        assert_allclose(
            np.broadcast_to(distribution.project(weights[0]).scale ** 2, ROWS), weights[0] @ stack @ weights[0]
        )
        by_row = distribution.project(self.y, by_row=True)
        assert_allclose(by_row.scale**2, np.einsum("ri,rij,rj->r", self.y, stack, self.y))
        assert_allclose(by_row.mean(), (distribution.loc * self.y).sum(axis=1))

    def test_moments_and_marginal_quantiles_match_scipy(self, kind, df):
        distribution, stack = make_distribution(kind, df)
        assert_allclose(distribution.cov(), stack / (1 - 2 / df), atol=1e-14)
        scales = np.sqrt(stack.diagonal(axis1=1, axis2=2))
        assert_allclose(distribution.interval(0.9), stats.t(df, distribution.loc, scales).interval(0.9), rtol=1e-9)
        assert_allclose(distribution.cdf(self.y)[:, 2], distribution.marginal(2).cdf(self.y[:, 2]))

    def test_sample_matches_distribution(self, kind, df):
        distribution, stack = make_distribution(kind, df)
        residuals = distribution.sample(4000, rng=0) - distribution.loc
        distance = np.einsum("nri,rij,nrj->nr", residuals, np.linalg.inv(stack), residuals).ravel()
        assert stats.kstest(distance / SIZE, stats.f(SIZE, min(df, 1e8)).cdf).pvalue > 1e-3

    def test_energy_score_matches_simulation(self, kind, df):
        distribution, _ = make_distribution(kind, df)
        y = self.y.copy()
        y[0, 1] = y[3] = np.nan
        first, second = distribution.sample(40_000, rng=0).reshape(2, -1, ROWS, SIZE) * ~np.isnan(y)
        terms = np.linalg.norm(first - np.nan_to_num(y), axis=2) - np.linalg.norm(first - second, axis=2) / 2
        assert (np.abs(distribution.energy_score(y) - terms.mean(axis=0)) <= 4 * stats.sem(terms)).all()


@pytest.mark.parametrize("df", [1.2, 4, 1e9, np.inf])
def test_energy_score_of_one_output_equals_crps(df):
    y = np.array([0.3e-9, -40e-9, 1.0])
    expected = (Normal(1e-9, 2e-9) if df == np.inf else StudentT(df, 1e-9, 2e-9)).crps(y)
    assert_allclose(MultivariateStudentT(df, [1e-9], [[4e-18]]).energy_score(y), expected, rtol=1e-8)


@pytest.mark.parametrize("df", [1e-3, 1, 30, 1e8, 1e15, 1e300])
@pytest.mark.parametrize("y", [0.5, 1e200])
def test_log_score_at_extreme_df_and_distance_matches_mpmath(df, y):
    with mpmath.workdps(400):
        nu, squared = mpmath.mpf(df), 3 * mpmath.mpf(y) ** 2 / 2
        expected = mpmath.loggamma((nu + 3) / 2) - mpmath.loggamma(nu / 2) - 1.5 * mpmath.log(2 * nu * mpmath.pi)
        expected -= (nu + 3) / 2 * mpmath.log1p(squared / nu)
    assert_allclose(MultivariateStudentT(df, 0, 2 * np.eye(3)).log_score([y] * 3), float(expected), rtol=1e-13)


def test_methods_accept_df_by_row():
    df, y = np.array([0.5, 1.5, 5, np.inf]), np.ones((4, 2))
    distribution = MultivariateStudentT(df, [1, 2], np.eye(2))
    assert_allclose(distribution.log_score(y), [stats.multivariate_t([1, 2], df=value).logpdf([1, 1]) for value in df])
    assert_allclose(distribution.cov()[:, 0, 0], [np.nan, np.inf, 5 / 3, 1])
    assert np.isfinite(distribution.mean()).all(axis=1).tolist() == [False, True, True, True]
    assert np.isinf(distribution.energy_score(y)).tolist() == [True, False, False, False]
    assert np.isfinite(distribution.sample(10, rng=0)).all()


@given(st.integers(0, 10_000), st.integers(-100, 100))
def test_log_score_of_rescaled_outputs_changes_by_jacobian(seed, power):
    (distribution, stack), units = make_distribution("full", 4, seed), 10.0 ** np.array([power, -power, 0, 3])
    rescaled, y = (
        MultivariateStudentT(4, distribution.loc * units, stack[0] * np.outer(units, units)),
        distribution.sample(rng=seed),
    )
    assert_allclose(rescaled.log_score(y * units) + np.log(units).sum(), distribution.log_score(y), rtol=1e-10)


def test_singular_covariance_supports_sample_project_and_condition():
    root = np.array([[1.0, 0], [0, 0], [1, 2], [2, 2]])
    distribution = MultivariateNormal(0, root @ root.T, names=list("abcd"))
    with pytest.raises(SingularScatterError, match="columns 'b', 'd'"):
        distribution.log_score(np.zeros(4))
    draws = distribution.sample(5000, rng=0)
    assert_allclose(draws[:, 0] + draws[:, 2], draws[:, 3], atol=1e-13)
    assert_allclose(np.cov(draws.T), root @ root.T, rtol=0.1)
    assert_allclose(distribution.project([1, 1, 1, 0]).var(), 8)
    conditional = distribution.condition({"a": 1, "c": 2})
    assert_allclose(conditional.sample(rng=0), [0, 3])
    with pytest.raises(SingularScatterError, match="column 'b'"):
        distribution.condition({"b": 0})


def test_factor_scatter_uses_linear_memory():
    rng = np.random.default_rng(0)
    distribution = MultivariateStudentT(5, 0, FactorScatter(rng.normal(size=(10_000, 5)), np.ones(10_000)))
    tracemalloc.start()
    y = distribution.sample(10, rng=rng)
    y[:5, :100] = np.nan
    scores, conditional = distribution.log_score(y), distribution.condition(dict(enumerate(y[9, :5000])))
    risk = conditional.project(np.ones(5000)).std()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
    assert np.isfinite(risk)
    assert_allclose(scores[:5], distribution.marginal(slice(100, None)).log_score(y[:5, 100:]))


def test_scatter_is_shared_and_read_only():
    matrix = np.eye(3)
    distribution = MultivariateStudentT(5, np.zeros((100, 3)), matrix, scale=np.arange(1, 101))
    matrix[0, 0] = 9
    assert distribution[10:].base is distribution.base
    assert_array_equal(distribution[0].scatter, np.eye(3))
    with pytest.raises(ValueError, match="read-only"):
        distribution[0].scatter[0, 0] = 2


def test_large_sample_does_not_depend_on_thread_count():
    distribution = MultivariateNormal(0, np.eye(4))
    draws = distribution.sample(100_000, rng=0)
    with threadpool_limits(1):
        assert_array_equal(distribution.sample(100_000, rng=0), draws)
    assert len(np.unique(draws)) == draws.size
    assert stats.kstest(draws.ravel(), "norm").pvalue > 1e-3
