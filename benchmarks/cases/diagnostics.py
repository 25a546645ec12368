"""What users call on a fitted model: intervals, residuals, rankings, rating tables, risk measures and files."""

import pickle
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import stats

import probreg as pr
from benchmarks.cases import estimators, glm, multivariate
from benchmarks.harness import Case, Comparison


def simulate_data(family: str, row_count: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(7005)
    X = glm.simulate_features(row_count, 11, rng)
    return X, glm.simulate_response(family, X, rng)


def compare_mean_interval(row_count: int, cov_type: str) -> Comparison:
    X, y = simulate_data("poisson", max(row_count, 3000))
    design = sm.add_constant(X)
    model = pr.GLMRegressor("poisson", cov_type=cov_type).fit(X[:3000], y[:3000])
    peer = sm.GLM(y[:3000], design[:3000], sm.families.Poisson()).fit(cov_type=cov_type.replace("model", "nonrobust"))
    return Comparison(
        partial(model.predict_mean_interval, X[:row_count]),
        {"statsmodels": lambda: peer.get_prediction(design[:row_count]).conf_int().T},
        partial(np.allclose, rtol=1e-5),
    )


def compare_quantile_residuals(family: str) -> Comparison:
    X, y = simulate_data(family, 130_000)
    model = pr.GLMRegressor(family, parameter_uncertainty=False).fit(X, y)
    dispersion, rng = model.result_.dispersion, np.random.default_rng(0)

    def compute_with_scipy() -> np.ndarray:
        mean = np.exp(X @ model.coef_ + model.intercept_)
        if family == "gamma":
            return stats.norm.ppf(stats.gamma.cdf(y, 1 / dispersion, scale=mean * dispersion))
        return stats.norm.ppf(stats.poisson.cdf(y, mean) - rng.random(len(y)) * stats.poisson.pmf(y, mean))

    return Comparison(partial(model.quantile_residuals, X, y), {"scipy.stats": compute_with_scipy})


def compare_ranking() -> Comparison:
    X, y = simulate_data("gamma", 23_000)
    design, families = sm.add_constant(X), (sm.families.Gamma, sm.families.InverseGaussian)
    folds = np.arange(len(y)) % 5

    def score_fold(family: Any, is_held_out: np.ndarray) -> float:
        fit = sm.GLM(y[~is_held_out], design[~is_held_out], family(sm.families.links.Log())).fit()
        return fit.family.loglike(y[is_held_out], fit.predict(design[is_held_out]), scale=fit.scale)

    return Comparison(
        partial(pr.rank_families, ["gamma", "inverse_gaussian"], X, y, cv=5),
        {"statsmodels": lambda: [score_fold(family, folds == fold) for family in families for fold in range(5)]},
    )


def compare_rating_table() -> Comparison:
    """The peer only totals each level's exposure."""
    frame, claims, exposure = estimators.simulate_frame(330_000, 0, [16, 3, 100, 12])
    frame = frame.astype("category")
    model, totals = pr.GLMRegressor("poisson").fit(frame, claims, exposure=exposure), pd.Series(exposure)
    return Comparison(
        partial(model.rating_table, frame, exposure=exposure),
        {"pandas, exposures only": lambda: [totals.groupby(column).sum() for _, column in frame.items()]},
    )


def compare_expected_shortfall(row_count: int) -> Comparison:
    _, scatter, loc = multivariate.simulate_distribution(row_count, 230)
    weights, df = np.full(len(scatter), 1 / len(scatter)), multivariate.DF
    distribution = pr.distributions.MultivariateStudentT(df, loc, scatter)

    def compute_with_scipy() -> np.ndarray:
        quantile = stats.t.ppf(0.99, df)
        tail_mean = stats.t.pdf(quantile, df) * (df + quantile**2) / (df - 1) / 0.01
        return np.sqrt(weights @ scatter @ weights) * tail_mean - loc @ weights

    return Comparison(
        partial(pr.risk.expected_shortfall, distribution, weights, level=0.99),
        {"closed form in SciPy": compute_with_scipy},
        np.allclose,
    )


def compare_round_trip(output_count: int) -> Comparison:
    """pickle validates nothing, so it is the lower bound for a file."""
    rng = np.random.default_rng(0)
    model = pr.StudentTRegressor().fit(rng.normal(size=(1500, 5)), rng.normal(size=(1500, output_count)))

    def save_and_load(is_pickled: bool) -> object:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "model")
            if is_pickled:
                path.write_bytes(pickle.dumps(model))
                return pickle.loads(path.read_bytes())
            pr.save(model, path)
            return pr.load(path)

    return Comparison(partial(save_and_load, False), {"pickle": partial(save_and_load, True)})


CASES = [
    *(
        Case(f"mean interval, {cov_type}, {row_count:,} rows", partial(compare_mean_interval, row_count, cov_type), 2)
        for row_count, cov_type in [(10, "model"), (270_000, "model"), (270_000, "HC0")]
    ),
    *(
        Case(f"quantile residuals, {family}", partial(compare_quantile_residuals, family), 2)
        for family in ("poisson", "gamma")
    ),
    Case("rank_families, 23,000 x 11", compare_ranking, 2),
    Case("rating table, 330,000 rows", compare_rating_table, 2),
    *(
        Case(f"expected shortfall, {row_count:,} x 230", partial(compare_expected_shortfall, row_count), floor)
        for row_count, floor in [(1, 2), (3000, 1)]
    ),
    *(Case(f"save and load, {count} outputs", partial(compare_round_trip, count), 0.1) for count in (3, 400)),
]
