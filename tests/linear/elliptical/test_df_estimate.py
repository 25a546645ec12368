"""df="auto" maximizes the penalized profile likelihood of docs/developer/normal-and-t.md, in every path."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize

import probreg as pr
from tests.linear.elliptical.simulated import simulate
from tests.real_data import read_stock_panel

PANEL_OPTIONS = {
    "full": {"missing": "marginalize"},
    "diagonal": {"structure": "diagonal", "missing": "marginalize"},
    "factor": {"structure": "factor", "n_factors": 1, "missing": "marginalize"},
}


def compute_penalty_slope(df, n, k, d, q):
    """The arguments are named as in docs/developer/normal-and-t.md."""
    c = min((2 * q / d - 2) / (n - k), 0.9)
    x = k / ((n - k) * (1 - c))
    pole = d * k / (n - k) * (c * (1 + min(x, 1)) + (1 - c) * (1 + min(x, 1) ** 3) / np.sqrt(d))
    coefficient_term = k * d * (d + 2) / (df * (df + d) * (df + d + 4)) * (1 + x) * (df / (df - pole)) ** 2
    return coefficient_term - (q - 1) / ((df + d) * (df + d + 2)) + 1 / df - 0.1


def maximize_penalized_profile(X, y, start_df, counts, **options):
    def compute_loss(df):
        penalty = integrate.quad(compute_penalty_slope, start_df, df, args=counts)[0]
        return -pr.fit_student_t(X, y, df=df, **options).loglik - penalty

    return optimize.minimize_scalar(compute_loss, (0.9 * start_df, start_df, 1.1 * start_df), tol=1e-6).x


def estimate_dfs(shape, true_df, sample_count, **options):
    samples = (simulate(*shape, df=true_df, seed=seed) for seed in range(sample_count))
    return np.array([pr.fit_student_t(X, y, **options).df for X, y in samples])


def assert_same_parameters(actual, expected):
    assert_allclose(actual.df, expected.df, rtol=1e-5)
    assert_allclose(actual.coef, expected.coef, atol=1e-5)
    assert_allclose(actual.scatter, expected.scatter, atol=1e-5)
    assert_allclose(actual.loglik, expected.loglik, rtol=1e-7)


@pytest.mark.parametrize("shape", [(20, 3, 1), (100, 30, 1), (900, 4, 3), (60, 4, 20), (260, 2, 70)])
def test_auto_df_full_scatter_maximizes_penalized_profile(shape):
    X, y = simulate(*shape)
    row_count, feature_count, output_count = shape
    fit = pr.fit_student_t(X, y)
    counts = row_count, feature_count + 1, output_count, output_count * (output_count + 1) / 2
    assert_allclose(fit.df, maximize_penalized_profile(X, y, fit.df, counts), rtol=1e-4)
    assert_same_parameters(fit, pr.fit_student_t(X, y, df=fit.df))


@pytest.mark.parametrize(("structure", "scatter_parameter_count"), [("full", 15), ("diagonal", 5), ("factor", 10)])
def test_auto_df_missing_values_maximizes_penalized_profile(structure, scatter_parameter_count):
    X, y = simulate(80, 6, 5)
    y[:20, 1] = y[30:40, 3] = np.nan
    options, mean_output_count = PANEL_OPTIONS[structure], np.isfinite(y).sum() / 80
    fit = pr.fit_student_t(X, y, **options)
    counts = 80, 7 * 5 / mean_output_count, mean_output_count, scatter_parameter_count
    assert_allclose(fit.df, maximize_penalized_profile(X, y, fit.df, counts, **options), rtol=1e-4)
    assert_same_parameters(fit, pr.fit_student_t(X, y, df=fit.df, **options))


@pytest.mark.parametrize("alpha", [0, 0.3])
@pytest.mark.parametrize("df", ["auto", "mle"])
def test_estimated_df_one_output_panel_solver_matches_full_solver(df, alpha):
    X, y = simulate(150, 12, 1)
    X[:, 0] *= 50
    expected = pr.fit_student_t(X, y, df=df, alpha=alpha)
    assert_same_parameters(pr.fit_student_t(X, y, df=df, alpha=alpha, structure="diagonal"), expected)


@pytest.mark.parametrize(
    ("shape", "true_df", "median_range"),
    [
        ((100, 30, 1), 5, (4, 10)),
        ((100, 30, 1), 1, (0.8, 1.6)),
        ((200, 20, 1), 1.5, (1.2, 1.8)),
        ((120, 5, 60), 5, (4, 7)),
        ((80, 40, 1), np.inf, (10, 30)),
    ],
)
def test_auto_df_many_coefficients_recovers_true_df(shape, true_df, median_range):
    assert median_range[0] < np.median(estimate_dfs(shape, true_df, 15)) < median_range[1]


@pytest.mark.parametrize("options", [{}, {"structure": "diagonal"}])
def test_auto_df_small_normal_samples_keeps_variance_finite(options):
    assert np.mean(estimate_dfs((20, 3, 1), np.inf, 100, **options) <= 2) <= 0.03


@pytest.mark.parametrize("output_count", [1, 10])
def test_auto_df_large_samples_approaches_mle(output_count):
    X, y = simulate(20_000, 3, output_count)
    assert_allclose(pr.fit_student_t(X, y).df, pr.fit_student_t(X, y, df="mle").df, rtol=2e-3)
    assert estimate_dfs((20_000, 3, output_count), np.inf, 4).min() > 30


def test_auto_df_wide_ridge_converges():
    for seed in range(12):
        X, y = simulate(50, 100, 1, df=1.2, seed=seed)
        fit = pr.fit_student_t(X, y, alpha=0.1)
        assert fit.converged
        assert fit.df > 2


@pytest.mark.parametrize("df", ["auto", "mle"])
@pytest.mark.parametrize("weight_type", ["frequency", "relative"])
def test_estimated_df_batches_and_chunks_match_single_fits(weight_type, df):
    X, y = simulate(240, 5, 2)
    weights = np.random.default_rng(0).integers(0, 4, 240).astype(float)
    options = {"df": df, "weight_type": weight_type}
    groups = pr.fit_student_t(X, y, groups=np.arange(240) % 2, sample_weight=weights, **options)
    assert_same_parameters(groups[1], pr.fit_student_t(X[1::2], y[1::2], sample_weight=weights[1::2], **options))
    chunks = (da.from_array(array, chunks=(120, *array.shape[1:])) for array in (X, y, weights))
    expected = pr.fit_student_t(X, y, sample_weight=weights, **options)
    assert_same_parameters(
        pr.fit_student_t(next(chunks), next(chunks), sample_weight=next(chunks), **options), expected
    )
    y[:50, 0] = np.nan
    columns = pr.fit_student_t(X, y, joint=False, missing="marginalize", sample_weight=weights, **options)
    assert_same_parameters(columns[0], pr.fit_student_t(X[50:], y[50:, 0], sample_weight=weights[50:], **options))


@pytest.mark.parametrize("output_count", [1, 10])
@pytest.mark.parametrize("true_df", [4, np.inf])
def test_auto_df_rolling_windows_match_single_fits(true_df, output_count):
    X, y = simulate(260, 2, output_count, df=true_df)
    for start, fit in enumerate(pr.fit_rolling(pr.fit_student_t, X, y, window=150)):
        assert_same_parameters(fit, pr.fit_student_t(X[start : start + 150], y[start : start + 150]))


@pytest.mark.parametrize("df", ["auto", "mle"])
def test_estimated_df_small_panel_with_one_missing_value_does_not_degenerate(df):
    for seed in range(4):
        X, y = simulate(60, 4, 20, df=1.5, seed=seed)
        complete = pr.fit_student_t(X, y, df=df)
        y[0, 0] = np.nan
        fit = pr.fit_student_t(X, y, df=df, missing="marginalize")
        assert fit.converged
        assert fit.df_estimated
        assert_allclose(fit.df, complete.df, rtol=0.25)


def test_auto_df_stock_panel_needs_no_more_iterations_than_mle():
    X, y = (array[:750] for array in read_stock_panel())
    fit, mle = pr.fit_student_t(X, y), pr.fit_student_t(X, y, df="mle")
    assert mle.df < fit.df < 1.2 * mle.df
    assert fit.n_iter <= mle.n_iter


def test_auto_df_near_normal_data_needs_no_extra_iterations():
    samples = [simulate(50_000, 2, 1, df=120, seed=seed) for seed in range(6)]
    auto, mle = (sum(pr.fit_student_t(X, y, df=df).n_iter for X, y in samples) for df in ("auto", "mle"))
    assert auto <= mle + 2
