"""The estimators: from data frames against glum, and on arrays against their own functions."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

import probreg as pr
from benchmarks.harness import DATA, Case, Comparison
from benchmarks.isolated import IsolatedPeer
from benchmarks.isolated.glms import as_categories, prepare_glum, prepare_glum_on_frame

FORMULA = "bs(DrivAge, df=6) + np.log(BonusMalus) + np.log(Density) + VehAge + Area * VehGas + VehBrand + Region"


@functools.cache
def load_french_motor() -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    data = pd.read_csv(DATA / "insurance" / "freMTPL2freq.csv.gz")
    return data.drop(columns=["IDpol", "ClaimNb", "Exposure"]), data["ClaimNb"].to_numpy(), data["Exposure"].to_numpy()


def simulate_frame(rows: int, numbers: int, level_counts: list[int]) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({f"x{index}": rng.normal(size=rows) for index in range(numbers)}, range(rows))
    predictor = frame.to_numpy(float) @ rng.normal(0, 0.1, numbers)
    for index, count in enumerate(level_counts):
        codes = rng.integers(count, size=rows)
        frame[f"group{index}"] = np.array([f"level {level:04}" for level in range(count)], object)[codes]
        predictor += rng.normal(0, 0.2, count)[codes]
    exposure = rng.uniform(0.2, 1, rows)
    return frame, rng.poisson(exposure * np.exp(predictor)), exposure


def as_polars(frame: pd.DataFrame) -> Any:
    import polars

    return polars.from_pandas(frame)


def as_arrow(frame: pd.DataFrame) -> Any:
    import pyarrow

    return pyarrow.table(frame)


def compare_with_glum(
    data: Callable[[], Any], form: Callable[[Any], Any], formula: str | None = None, robust: bool = False
) -> Comparison:
    """glum takes categorical columns. Where probreg gets text, its time includes pandas' conversion of that text."""
    frame, claims, exposure = data()
    features, times_text = form(frame), form is not as_categories
    model = pr.GLMRegressor("poisson", formula=formula, cov_type="robust" if robust else "model")
    return Comparison(
        lambda: model.fit(features, claims, exposure=exposure),
        {"glum": IsolatedPeer(prepare_glum_on_frame, frame, claims, np.log(exposure), formula, robust, times_text)},
        lambda fitted, means: np.allclose(fitted.predict(features, exposure=exposure), means, rtol=1e-3),
    )


def compare_fixed_effects() -> Comparison:
    frame, y, _ = simulate_frame(500_000, 2, [1000, 5])
    frame = as_categories(frame)
    return Comparison(
        lambda: pr.NormalRegressor().fit(frame, y),
        {"glum": IsolatedPeer(prepare_glum, "normal", frame, y, alpha=0, drop_first=True, gradient_tol=None)},
        lambda result, parameters: np.allclose(result.coef_, parameters[1:], atol=1e-6),
    )


def compare_with_function(kind: str, rows: int, columns: int) -> Comparison:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    predictor = X @ rng.normal(0, 0.5 / np.sqrt(columns), columns)
    if kind == "GLMRegressor":
        y, model, fit = (
            rng.poisson(np.exp(predictor)),
            pr.GLMRegressor("poisson"),
            functools.partial(pr.fit_glm, family="poisson"),
        )
    elif kind == "GLMClassifier":
        y, model, fit = (
            1 * (predictor > rng.logistic(size=rows)),
            pr.GLMClassifier(),
            functools.partial(pr.fit_glm, family="binomial"),
        )
    else:
        y, model = predictor + rng.standard_t(4, rows), getattr(pr, kind)()
        fit = pr.fit_normal if kind == "NormalRegressor" else pr.fit_student_t
    return Comparison(
        lambda: model.fit(X, y), {"its function": lambda: fit(X, y)}, lambda a, b: np.allclose(a.coef_, b.coef)
    )


def compare_clustered_errors(rows: int, columns: int) -> Comparison:
    import statsmodels.api as sm

    rng = np.random.default_rng(0)
    X, y, groups = rng.normal(size=(rows, columns)), rng.normal(size=rows), rng.integers(rows // 20, size=rows)
    with_ones = sm.add_constant(X)
    return Comparison(
        lambda: pr.NormalRegressor().fit(X, y, clusters=groups).std_errors_,
        {"statsmodels": lambda: sm.OLS(y, with_ones).fit(cov_type="cluster", cov_kwds={"groups": groups}).bse[1:]},
        np.allclose,
    )


def create_frame_case(
    name: str, data: Callable[[], Any], form: Callable[[Any], Any], floor: float = 4, **options: Any
) -> Case:
    return Case(name, functools.partial(compare_with_glum, data, form, **options), floor)


CASES = [
    create_frame_case("freMTPL2, pandas categories", load_french_motor, as_categories),
    create_frame_case("freMTPL2, pandas text", load_french_motor, pd.DataFrame),
    create_frame_case("freMTPL2, polars text", load_french_motor, as_polars),
    create_frame_case("freMTPL2, pyarrow text", load_french_motor, as_arrow),
    create_frame_case("freMTPL2, formula", load_french_motor, as_categories, formula=FORMULA),
    create_frame_case("freMTPL2, robust errors", load_french_motor, as_categories, robust=True),
    create_frame_case(
        "frame 300,000, 5 numbers, 4 factors", lambda: simulate_frame(300_000, 5, [3, 10, 30, 100]), pd.DataFrame
    ),
    create_frame_case(
        "frame 327,000, 4 factors", lambda: simulate_frame(327_000, 0, [16, 3, 100, 12]), as_categories, floor=5
    ),
    create_frame_case(
        "frame 500,000, 2 numbers, 1,000 levels", lambda: simulate_frame(500_000, 2, [1000, 5]), as_categories
    ),
    create_frame_case(
        "frame 1,000,000, 20 numbers, 8 factors", lambda: simulate_frame(1_000_000, 20, [8] * 8), as_categories
    ),
    create_frame_case(
        "frame 2,000, 5 numbers, 2 factors", lambda: simulate_frame(2000, 5, [3, 10]), pd.DataFrame, floor=1
    ),
    *(
        Case(
            f"{kind} on arrays, {rows:,} x {columns}",
            functools.partial(compare_with_function, kind, rows, columns),
            1 / 1.1,
        )
        for kind, rows, columns in [
            ("NormalRegressor", 2_000_000, 50),
            ("StudentTRegressor", 1_000_000, 10),
            ("GLMRegressor", 3_000_000, 10),
            ("GLMClassifier", 3_000_000, 10),
        ]
    ),
    Case("least squares, 500,000 rows, 1,000 levels", compare_fixed_effects, 4),
    Case("clustered errors, 500,000 x 20", functools.partial(compare_clustered_errors, 500_000, 20)),
]
