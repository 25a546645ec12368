"""The validated data and options of a normal or Student t regression."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Literal

import numpy as np

from probreg._core.runtime.weight_sums import summarize_weights
from probreg._data.dask.sample import resolve_summarized_weights
from probreg._linalg.information import Information
from probreg._linalg.scatter import Scatter
from probreg._results.construction import create_result
from probreg._typing import DataLike
from probreg._validation import (
    as_alpha,
    as_count,
    as_features,
    as_flag,
    as_number,
    as_outputs,
    as_row_values,
    as_weights,
    get_column_names,
    require_choice,
    require_same_index,
)
from probreg._validation.weight_types import ResolvedWeightType, describe_relative_weights, resolve_weight_type
from probreg.linear.elliptical.result import EllipticalFit
lazy from probreg._data.dask.passes import ChunkPasses

_MAX_WEIGHT_SUM = 1e280
# The X, y and sample_weight of a problem that only holds the options for Dask inputs.
PLACEHOLDER_DATA = None, (0.0,), None


@dataclass(slots=True, kw_only=True)
class EllipticalProblem:
    """The arrays are the caller's own memory, in any order and dtype, and are not yet known to be finite."""

    features: np.ndarray  # rows x features
    outputs: np.ndarray  # rows x outputs
    weights: np.ndarray | None
    weight_type: ResolvedWeightType
    n_obs: float
    fit_intercept: bool
    is_univariate: bool  # y was 1-D
    feature_names: tuple[str, ...] | None
    output_names: tuple[str, ...] | None
    alpha: float
    df: float | None  # None is to be estimated, and inf is the normal model
    tol: float
    max_iter: int | None  # None leaves it to the method
    start: object  # validated by the solver that reads it
    n_threads: int | None
    df_method: Literal["auto", "mle"] = "auto"  # the estimator of df, if df is None
    parameter_uncertainty: bool = True
    row_count: float | None = None  # with positive weight, where the arrays only represent the rows
    weight_histogram: np.ndarray | None = None  # of those rows
    row_passes: ChunkPasses[EllipticalProblem] | None = None  # over those rows, for a fit that holds some out

    @property
    def weight_sum(self) -> float:
        return self.n_obs if self.weights is None or self.weight_type == "frequency" else float(self.weights.sum())

    def build_result(
        self,
        *,
        coef: np.ndarray,
        centre: np.ndarray,
        level: np.ndarray,
        scatter_model: Scatter,
        df: float,
        loglik: float,
        n_iter: int,
        converged: bool,
        information: Information | None,
        shrinkage: float = 0.0,
        **fields: object,
    ) -> EllipticalFit:
        """Return the fit whose location is level + (X - centre) coef', where coef is outputs x features."""
        intercept = level - np.vecdot(coef, centre)
        row_count, histogram = self.row_count, self.weight_histogram
        if not row_count or self.weight_type != "relative":
            row_count, histogram = describe_relative_weights(self.weights, self.weight_type)
        values = {
            "coef": coef[0] if self.is_univariate else coef,
            "intercept": float(intercept[0]) if self.is_univariate else intercept,
            "scatter_model": scatter_model,
            "df": df,
            "loglik": loglik,
            "n_iter": n_iter,
            "converged": converged,
            "n_obs": self.n_obs,
            "weight_sum": self.weight_sum,
            "fit_intercept": self.fit_intercept,
            "feature_names": self.feature_names,
            "output_names": self.output_names,
            "information": information,
            "centre": centre,
            "level": level,
            "alpha": self.alpha,
            "shrinkage": shrinkage,
            "df_estimated": self.df is None,
            "weight_type": self.weight_type,
            "parameter_uncertainty": self.parameter_uncertainty,
            "row_count": None if histogram is None or row_count is None else float(row_count),
            "weight_histogram": histogram,
            "df_method": self.df_method,
        }
        return create_result(EllipticalFit, values | fields if fields else values)


def as_df(df: object) -> float | None:
    """Return the degrees of freedom, or None if they are to be estimated."""
    if isinstance(df, str):
        if df not in ("auto", "mle"):
            raise ValueError(f'df must be a positive number, inf, "auto" or "mle", not {df!r}.')
        return None
    return as_number("df", df, closed="right")


def make_problem(
    X: DataLike | None,
    y: DataLike,
    sample_weight: DataLike | None = None,
    *,
    weight_type: str = "frequency",
    fit_intercept: bool = True,
    alpha: float = 0.0,
    df: float | str = math.inf,
    tol: float = 1e-8,
    max_iter: int | None = None,
    start: object = None,
    parameter_uncertainty: bool = True,
    n_threads: int | None = None,
) -> EllipticalProblem:
    """Validate the arguments that all normal and t fits share."""
    outputs = as_outputs(y)
    rows = len(outputs)
    features = as_features(X, rows)
    weights = None if sample_weight is None else as_row_values(sample_weight, "sample_weight", rows)
    if type(y) is not np.ndarray or sample_weight is not None:
        require_same_index(X=X, y=y, sample_weight=sample_weight)
    if weights is None:
        resolved_type, n_obs = resolve_weight_type(weight_type, None), float(rows)
    else:
        total, effective_size, row_count, has_integer_values = summarize_weights(weights)
        # A sum in this range proves that every weight is valid, which saves two passes.
        if not 0 < total < _MAX_WEIGHT_SUM:
            as_weights(weights, rows)
        resolved_type = resolve_summarized_weights(weight_type, has_integer_values)
        n_obs = total if resolved_type == "frequency" else effective_size if resolved_type == "relative" else row_count
    fixed_df = as_df(df)
    # Calling a class with this many keywords packs them into a dict, which takes twice as long.
    problem = object.__new__(EllipticalProblem)
    EllipticalProblem.__init__(
        problem,
        features=features,
        outputs=outputs[:, None] if outputs.ndim == 1 else outputs,
        weights=weights,
        weight_type=resolved_type,
        n_obs=float(n_obs),
        fit_intercept=as_flag("fit_intercept", fit_intercept),
        is_univariate=outputs.ndim == 1,
        feature_names=get_column_names(X),
        output_names=get_column_names(y),
        alpha=as_alpha(alpha),
        df=fixed_df,
        tol=as_number("tol", tol),
        max_iter=None if max_iter is None else as_count("max_iter", max_iter),
        start=start,
        n_threads=n_threads,
        df_method="mle" if fixed_df is None and df == "mle" else "auto",
        parameter_uncertainty=as_flag("parameter_uncertainty", parameter_uncertainty),
    )
    return problem


def is_unregularized_full_fit(shrinkage: object, structure: object, n_factors: object, missing: object) -> bool:
    """Return True if the options select maximum likelihood with a full scatter and no missing values."""
    require_choice("structure", structure, ("full", "diagonal", "factor"))
    require_choice("missing", missing, ("raise", "marginalize"))
    no_shrinkage = isinstance(shrinkage, (int, float, Real)) and shrinkage == 0
    return no_shrinkage and structure == "full" and n_factors is None and missing == "raise"
