"""Generative regression: fit outputs and inputs jointly, then condition on the inputs."""

import dataclasses
import math
from typing import Any

import numpy as np

from probreg._core.elliptical.solver_calls import SINGULAR
from probreg._runtime.threads import create_thread_team
from probreg._typing import DataLike, DfOption, FloatOrAuto, MissingPolicy, Structure, WeightType
from probreg._validation import describe_columns, require_choice, require_finite
from probreg.errors import RankWarning, SingularScatterError, emit_warning
from probreg.linear.elliptical.normal import fit_normal
from probreg.linear.elliptical.problem import EllipticalProblem, is_unregularized_full_fit, make_problem
from probreg.linear.elliptical.result import EllipticalFit
from probreg.linear.elliptical.solver import estimate_work, run_solver
from probreg.linear.elliptical.student_t import fit_student_t
from probreg.linear.joint.result import JointFit

__all__ = ["JointFit", "fit_joint"]


class _NamedArray(np.ndarray):
    """Passes column names to the joint fit, for its error messages."""

    columns: tuple[str, ...]


def fit_joint(
    X: DataLike | None,
    y: DataLike,
    *,
    df: DfOption = math.inf,
    shrinkage: FloatOrAuto = 0,
    structure: Structure = "full",
    n_factors: int | None = None,
    missing: MissingPolicy = "raise",
    sample_weight: DataLike | None = None,
    weight_type: WeightType = "auto",
    fit_intercept: bool = True,
    parameter_uncertainty: bool = True,
    tol: float = 1e-8,
    max_iter: int | None = None,
    start: JointFit | None = None,
    n_threads: int | None = None,
) -> JointFit:
    """Fit one normal or Student t distribution to the outputs and the inputs together.

    The joint normal predicts as `fit_normal` does. The joint t differs from `fit_student_t`: it also discounts rows
    whose inputs are extreme, and predicts a wider distribution for them.

    Parameters
    ----------
    X : array_like or data frame of shape (rows, features), or None
        The features.
    y : array_like or data frame of shape (rows,) or (rows, outputs)
        The observed outcomes.
    df : float, "auto" or "mle", default inf
        The joint distribution's degrees of freedom. Infinity is the normal distribution.
    shrinkage, structure, n_factors
        As in `fit_student_t`, for the joint scatter.
    missing : {"raise", "marginalize"}, default "raise"
        "marginalize" allows NaN in `X` and in `y`, in the fit and in predictions.
    sample_weight, weight_type, fit_intercept, parameter_uncertainty, tol, max_iter, n_threads
        As in `fit_student_t`. Without an intercept the joint distribution is centred on 0.
    start : JointFit, optional
        An earlier result to start from.

    Returns
    -------
    JointFit

    References
    ----------
    Ding (2016), On the conditional distribution of the multivariate t distribution. The American Statistician 70(3).

    Examples
    --------
    A missing input is replaced by its conditional mean, which is about 0 here.

    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(5000, 2))
    >>> fit = pr.fit_joint(X, X @ [1.0, -2.0] + rng.normal(size=5000), missing="marginalize")
    >>> fit.predict([[1.0, 1.0], [1.0, np.nan]]).round()
    array([-1.,  1.])
    """
    require_choice("missing", missing, ("raise", "marginalize"))
    problem = make_problem(
        X, y, sample_weight, weight_type=weight_type, fit_intercept=fit_intercept, df=df, n_threads=n_threads
    )
    allows_missing = missing == "marginalize"
    hint = "Fill it in, or drop the row." if allows_missing else 'Fill it in, or pass missing="marginalize".'
    require_finite(problem.features, "X", problem.weights, problem.feature_names, allow_nan=allows_missing, hint=hint)
    require_finite(problem.outputs, "y", problem.weights, problem.output_names, allow_nan=allows_missing, hint=hint)
    aliased = _find_aliased_inputs(problem, is_unregularized_full_fit(shrinkage, structure, n_factors, "raise"))
    options: dict[str, Any] = {
        "shrinkage": shrinkage,
        "structure": structure,
        "n_factors": n_factors,
        "missing": missing,
        "sample_weight": problem.weights,
        "weight_type": problem.weight_type,
        "parameter_uncertainty": parameter_uncertainty,
        "fit_intercept": fit_intercept,
        "tol": tol,
        "max_iter": max_iter,
        "n_threads": n_threads,
    }
    if start is not None and not isinstance(start, JointFit):
        raise ValueError(f"start must be an earlier joint fit, not a {type(start).__name__}.")
    stacked, joint = _stack_columns(problem, aliased), None
    joint_start = start.joint if start is not None and np.array_equal(start.aliased, aliased) else None
    if problem.df != math.inf:
        try:
            joint = fit_student_t(None, stacked, df=df, start=joint_start, **options)
        except SingularScatterError:
            # An exact fit has the same coefficients at every df, and scikit-learn expects predictions from them.
            if not _fits_exactly(problem):
                raise
    joint = joint or fit_normal(None, stacked, start=joint_start, **options)
    if problem.feature_names is None and problem.output_names is None:
        joint = dataclasses.replace(joint, output_names=None)
    return _build_joint_fit(problem, joint, aliased, missing)


def _find_aliased_inputs(problem: EllipticalProblem, is_unregularized: bool) -> np.ndarray:
    """Return the inputs that make the joint scatter singular: only the constant ones, if it is regularized."""
    features, weights = problem.features, problem.weights
    rows = features if weights is None or weights.all() else features[weights > 0]
    minima, maxima = np.fmin.reduce(rows), np.fmax.reduce(rows)
    aliased = ~(minima < maxima) & (problem.fit_intercept | (~(minima < 0) & ~(maxima > 0)))
    # Incomplete inputs are not compared: on the complete rows, a missing-value indicator would be constant.
    is_compared = ~aliased & ~np.isnan(rows).any(axis=0)
    if is_unregularized and is_compared.any():
        inputs = features if is_compared.all() else features[:, is_compared]
        input_problem = make_problem(inputs, np.zeros(len(inputs)), weights, fit_intercept=problem.fit_intercept)
        with create_thread_team(problem.n_threads, estimate_work(input_problem)) as thread_team:
            aliased[is_compared] = run_solver(input_problem, thread_team).aliased[int(problem.fit_intercept) :]
    if aliased.any():
        emit_warning(
            f"X is constant or collinear in {describe_columns(np.flatnonzero(aliased), problem.feature_names)}. The "
            "joint distribution leaves such inputs out, and their coefficients are 0. Drop them to avoid the warning.",
            RankWarning,
        )
    return aliased


def _fits_exactly(problem: EllipticalProblem) -> bool:
    with create_thread_team(problem.n_threads, estimate_work(problem)) as thread_team:
        solution = run_solver(dataclasses.replace(problem, df=math.inf), thread_team)
    return solution.status == SINGULAR and not solution.scatter.any()


def _stack_columns(problem: EllipticalProblem, aliased: np.ndarray) -> np.ndarray:
    features = problem.features[:, ~aliased] if aliased.any() else problem.features
    stacked = np.concatenate([problem.outputs, features], axis=1, dtype=float).view(_NamedArray)
    count = problem.outputs.shape[1]
    outputs = problem.output_names or (("y",) if problem.is_univariate else tuple(f"y{j}" for j in range(count)))
    inputs = problem.feature_names or tuple(f"x{j}" for j in range(len(aliased)))
    stacked.columns = outputs + tuple(inputs[j] for j in np.flatnonzero(~aliased))
    return stacked


def _build_joint_fit(
    problem: EllipticalProblem, joint: EllipticalFit, aliased: np.ndarray, missing: MissingPolicy
) -> JointFit:
    count, residual = problem.outputs.shape[1], joint.scatter_model
    inputs, coef = np.arange(count, len(joint.level)), np.zeros((count, len(aliased)))
    if len(inputs):
        slopes, residual = residual.condition(inputs, np.eye(len(inputs)))
        coef[:, ~aliased] = slopes.T
    intercept = joint.level[:count] - coef[:, ~aliased] @ joint.level[count:]
    return JointFit(
        joint=joint,
        coef=coef[0] if problem.is_univariate else coef,
        intercept=float(intercept[0]) if problem.is_univariate else intercept,
        residual_scatter=residual,
        aliased=aliased,
        missing=missing,
        feature_names=problem.feature_names,
        output_names=problem.output_names,
    )
