"""What follows a fit: predictions, summaries, and the distributions' remaining methods."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import stats
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, SplineTransformer

import probreg as pr
from benchmarks.cases import elliptical, estimators, glm
from benchmarks.harness import Case, Comparison

ROWS = (40, 9_000, 700_000)
COLUMNS = 14


def simulate_data(family: str, rows: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(7003)
    X = glm.simulate_features(rows, COLUMNS, rng)
    return X, glm.simulate_response(family, X, rng)


def compare_prediction(model: str, rows: int, frame: bool) -> Comparison:
    candidate, peer, family, method = {
        "normal": (pr.NormalRegressor(), LinearRegression(), "gamma", "predict"),
        "poisson": (pr.GLMRegressor(family="poisson"), PoissonRegressor(alpha=0), "poisson", "predict"),
        "classifier": (pr.GLMClassifier(), LogisticRegression(alpha=0), "binomial", "predict_proba"),
    }[model]
    X, y = simulate_data(family, max(rows, 2000))
    X = pd.DataFrame(X).add_prefix("x") if frame else X
    candidate, peer = (partial(getattr(each.fit(X[:2000], y[:2000]), method), X[:rows]) for each in (candidate, peer))
    return Comparison(candidate, {"scikit-learn": peer}, partial(np.allclose, rtol=1e-2))


def compare_wide_frame(row_count: int, convert: Callable[[pd.DataFrame], Any]) -> Comparison:
    rng = np.random.default_rng(7006)
    frame, y = pd.DataFrame(rng.normal(size=(1200, 1000))).add_prefix("x"), rng.normal(size=1200)
    candidate, peer = (
        partial(each.fit(frame, y).predict, convert(frame[:row_count]))
        for each in (pr.NormalRegressor(), LinearRegression())
    )
    return Comparison(candidate, {"scikit-learn": peer}, np.allclose)


def compare_frame_row(has_formula: bool, convert: Callable[[pd.DataFrame], Any] = pd.DataFrame) -> Comparison:
    """The peer is a pipeline that encodes the same columns of a pandas row."""
    frame, claims, _ = estimators.simulate_frame(2000, 4, [3, 6, 11, 22])
    formula = "bs(x0, df=5) + x1 + x2 + exp(x3) + group0 + group1 + group2 + group3" if has_formula else None
    steps = [(OneHotEncoder(drop="first"), list(frame.columns[4:]))]
    if has_formula:
        splines = SplineTransformer(4, knots="quantile", include_bias=False)
        steps += [(splines, ["x0"]), (FunctionTransformer(np.exp), ["x3"])]
    encoder = make_column_transformer(*steps, remainder="passthrough")
    peer = make_pipeline(encoder, PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-8)).fit(frame, claims)
    model, row = pr.GLMRegressor("poisson", formula=formula).fit(frame, claims), frame.iloc[:1]
    return Comparison(
        partial(model.predict, convert(row)),
        {"scikit-learn": partial(peer.predict, row)},
        partial(np.allclose, rtol=1e-2),
    )


def compare_panel_prediction() -> Comparison:
    X, y = elliptical.simulate_data(5_300, 440)
    fit = pr.fit_normal(X, y)
    return Comparison(partial(fit.predict, X), {"NumPy": lambda: X @ fit.coef.T + fit.intercept}, np.allclose)


def compare_summary(rows: int) -> Comparison:
    X, y = simulate_data("poisson", rows)
    design = sm.add_constant(X)
    return Comparison(
        lambda: str(pr.GLMRegressor(family="poisson").fit(X, y).summary()),
        {"statsmodels": lambda: str(sm.GLM(y, design, sm.families.Poisson()).fit().summary())},
    )


def compare_distribution_method(distribution: str, method: str) -> Comparison:
    rng = np.random.default_rng(7004)
    mean = rng.gamma(3, 2, 130_000)
    candidate, peer = {
        "t": (pr.distributions.StudentT(5, mean, 2), stats.t(5, mean, 2)),
        "gamma": (pr.distributions.Gamma(mean, 0.5), stats.gamma(2, scale=mean / 2)),
        "poisson": (pr.distributions.Poisson(mean), stats.poisson(mean)),
    }[distribution]
    if method == "sample":
        return Comparison(
            partial(candidate.sample, 4, rng=rng), {"scipy.stats": partial(peer.rvs, (4, len(mean)), rng)}
        )
    arguments = {"interval": (0.9,), "logsf": (np.ceil(rng.permutation(mean)),), "var": ()}[method]
    candidate, peer = (partial(getattr(each, method), *arguments) for each in (candidate, peer))
    return Comparison(candidate, {"scipy.stats": peer}, np.allclose)


CASES = [
    # The first release was about 10 times faster than this peer, so the floor is four times its speed.
    *(
        Case(f"predict one {name} row{', formula' * has_formula}", partial(compare_frame_row, has_formula, convert), 40)
        for name, convert in [("frame", pd.DataFrame), ("polars", estimators.as_polars)]
        for has_formula in (False, True)
    ),
    *(
        Case(f"{model}, {rows:,} rows{', frame' * frame}", partial(compare_prediction, model, rows, frame), 2)
        for model in ("normal", "poisson", "classifier")
        for rows in ROWS
        for frame in (False, True)
    ),
    # Both libraries spend most of their time in polars' own conversion of a wide frame.
    *(
        Case(f"normal, 100 x 1,000, {name}", partial(compare_wide_frame, 100, convert), floor)
        for name, convert, floor in [("frame", pd.DataFrame, 2), ("polars", estimators.as_polars, 1)]
    ),
    Case("normal, 5,300 x 440", compare_panel_prediction, 2),
    *(Case(f"Poisson fit and summary, {rows:,} rows", partial(compare_summary, rows), 2) for rows in (400, 90_000)),
    *(
        Case(f"{distribution} {method}, 130,000 rows", partial(compare_distribution_method, distribution, method), 2)
        for distribution in ("t", "gamma", "poisson")
        for method in ("interval", "logsf", "var", "sample")
    ),
]
