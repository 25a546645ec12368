"""The calls of glum and rustystats."""

from typing import Any

import numpy as np
import pandas as pd

from benchmarks.isolated import PreparedCall

POWER, NB_DISPERSION = 1.5, 0.5


def get_parameters(model: Any) -> np.ndarray:
    return np.r_[np.ravel(model.intercept_), np.ravel(model.coef_)]


def as_categories(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), "category"))


def prepare_glum(
    family: str, X: Any, y: np.ndarray, weights: Any = None, offset: Any = None, **options: Any
) -> PreparedCall:
    from glum import GeneralizedLinearRegressor

    name = {"tweedie": f"tweedie ({POWER})", "negative_binomial": f"negative.binomial ({NB_DISPERSION})"}
    model = GeneralizedLinearRegressor(family=name.get(family, family), **{"gradient_tol": 1e-8} | options)
    return PreparedCall(lambda: model.fit(X, y, weights, offset=offset), get_parameters)


def prepare_glum_on_frame(
    frame: pd.DataFrame, claims: np.ndarray, offset: np.ndarray, formula: str | None, robust: bool, times_text: bool
) -> PreparedCall:
    """Export the fitted means. With `times_text`, the call includes the conversion of text to categories."""
    from glum import GeneralizedLinearRegressor

    categories = as_categories(frame)
    model = GeneralizedLinearRegressor(family="poisson", alpha=0, drop_first=True, formula=formula, gradient_tol=1e-6)
    return PreparedCall(
        lambda: model.fit(
            as_categories(frame) if times_text else categories, claims, offset=offset, store_covariance_matrix=robust
        ),
        lambda fitted: fitted.predict(categories, offset=offset),
    )


def prepare_rustystats_on_frame(frame: pd.DataFrame, y: np.ndarray, family: str) -> PreparedCall:
    """Export the fitted means. Its public interface takes a polars frame, whose conversion is not timed."""
    import polars
    from rustystats import glm_dict

    data = polars.from_pandas(frame.assign(response=y))
    terms = {name: {"type": "linear" if dtype.kind in "fi" else "categorical"} for name, dtype in frame.dtypes.items()}
    name = family.replace("normal", "gaussian")
    return PreparedCall(lambda: glm_dict("response", terms, data, family=name).fit(), lambda fit: fit.predict(data))


def prepare_glum_on_categories(frame: pd.DataFrame, y: np.ndarray, family: str) -> PreparedCall:
    """Export the fitted means. The conversion of text to categories is not timed."""
    categories = as_categories(frame)
    call, _ = prepare_glum(family, categories, y, alpha=0, drop_first=True, gradient_tol=1e-6)
    return PreparedCall(call, lambda fitted: fitted.predict(categories))


def _add_intercept(X: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.column_stack([np.ones(len(X)), X]))


def prepare_rustystats(family: str, X: np.ndarray, y: np.ndarray, weights: Any = None, **options: Any) -> PreparedCall:
    from rustystats._rustystats import fit_glm_py

    design, link = _add_intercept(X), "logit" if family == "binomial" else "log"
    name = family.replace("negative_binomial", "negbinomial")
    return PreparedCall(
        lambda: fit_glm_py(y, design, name, link, POWER, 1 / NB_DISPERSION, weights=weights, **options).params
    )


def prepare_rustystats_loop(family: str, designs: np.ndarray, responses: np.ndarray) -> PreparedCall:
    calls = [prepare_rustystats(family, X, y).call for X, y in zip(designs, responses, strict=True)]
    return PreparedCall(lambda: np.array([call() for call in calls]))


def prepare_rustystats_dispersion(X: np.ndarray, y: np.ndarray) -> PreparedCall:
    from rustystats._rustystats import fit_negbinomial_py

    design = _add_intercept(X)
    return PreparedCall(lambda: fit_negbinomial_py(y, design)[0].params)
