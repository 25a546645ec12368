"""Generalized linear models."""

import functools
from typing import TypedDict, Unpack, overload

import numpy as np

from probreg._core.glm import linear_predictors
from probreg._core.glm.pass_source import PassSource
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._data.design import Design
from probreg._runtime.threads import create_thread_team, run_interruptible_call
from probreg._typing import DataLike, FloatOrAuto, LabelsLike, LinkName, WeightType
from probreg._validation import has_dask_input, require_same_index
from probreg.families import Family
from probreg.linear.glm.batch_result import GLMFits
from probreg.linear.glm.fit_warnings import emit_fit_warnings
from probreg.linear.glm.label_sample import add_label_sample
from probreg.linear.glm.problem import GLMProblem, make_problem
from probreg.linear.glm.result import GLMFit
from probreg.linear.glm.separation import add_finite_estimates
from probreg.linear.glm.small_fits import fit_small_design
lazy from probreg.linear.effects.terms import has_eliminated_terms
lazy from probreg.linear.glm.additive import solve_additive_glm
lazy from probreg.linear.glm.batch import fit_batch
lazy from probreg.linear.glm.cells import collapse_rows
lazy from probreg.linear.glm.chunked import create_chunked_problem
lazy from probreg.linear.glm.effects import solve_glm_with_effects
lazy from probreg.linear.glm.row_space import is_wide_ridge, solve_in_row_space

__all__ = ["fit_glm"]

# With fewer rows, merging those that have the same levels saves less than it costs.
_MIN_COLLAPSED_ROWS = 20_000


class GLMOptions(TypedDict, total=False):
    """The options of `fit_glm` that `fit_glm_path` forwards."""

    link: LinkName | None
    offset: DataLike | None
    exposure: DataLike | None
    trials: DataLike | None
    dispersion: FloatOrAuto
    power: FloatOrAuto
    sample_weight: DataLike | None
    weight_type: WeightType
    parameter_uncertainty: bool
    fit_intercept: bool
    tol: float
    max_iter: int


class _FitOptions(GLMOptions, total=False):
    alpha: float
    l1_ratio: float
    start: GLMFit | GLMFits | None
    n_threads: int | None


@overload
def fit_glm(
    X: DataLike | None, y: LabelsLike, *, family: str | Family, groups: None = None, **options: Unpack[_FitOptions]
) -> GLMFit: ...
@overload
def fit_glm(
    X: DataLike | None, y: LabelsLike, *, family: str | Family, groups: LabelsLike, **options: Unpack[_FitOptions]
) -> GLMFits: ...
def fit_glm(
    X: DataLike | None,
    y: LabelsLike,
    *,
    family: str | Family,
    link: LinkName | None = None,
    offset: DataLike | None = None,
    exposure: DataLike | None = None,
    trials: DataLike | None = None,
    dispersion: FloatOrAuto = "auto",
    power: FloatOrAuto = "auto",
    alpha: float = 0.0,
    l1_ratio: float = 0.0,
    groups: LabelsLike | None = None,
    sample_weight: DataLike | None = None,
    weight_type: WeightType = "auto",
    parameter_uncertainty: bool = True,
    fit_intercept: bool = True,
    tol: float = 1e-8,
    max_iter: int = 100,
    start: GLMFit | GLMFits | None = None,
    n_threads: int | None = None,
) -> GLMFit | GLMFits:
    """Fit a generalized linear model by maximum likelihood, with an elastic-net penalty if `alpha` is positive.

    Parameters
    ----------
    X : array_like, numeric data frame, sparse matrix or Design of shape (rows, features), or None
        Dask arrays and frames, here and for the other inputs with rows, are read chunk by chunk.
    y : array_like of shape (rows,) or (rows, responses)
        Each column is fitted separately. The binomial family takes 0 and 1 or proportions, and the multinomial labels.
    family : str or Family
        "normal", "binomial", "poisson", "gamma", "inverse_gaussian", "tweedie", "negative_binomial" or "multinomial".
    link : str, optional
        "identity", "log", "logit", "probit", "cloglog", "inverse" or "sqrt". By default identity for the normal
        family, logit for the binomial and multinomial, and log for the others.
    offset : array_like of shape (rows,), optional
        Added to the linear predictor. A family with several predictors takes a column for each.
    exposure : array_like of shape (rows,), optional
        Multiplies the mean. It also multiplies the variance of a normal, gamma, inverse Gaussian or Tweedie total.
    trials : array_like of shape (rows,), optional
        The number of trials behind each binomial proportion.
    dispersion, power : float or "auto", default "auto"
        "auto" estimates them by maximum likelihood. `power` is Tweedie's.
    alpha, l1_ratio : float, default 0
        The fit minimizes half the weighted mean deviance plus
        ``alpha * (l1_ratio * sum(abs(coef)) + (1 - l1_ratio) * sum(coef**2) / 2)``, with X in its own units.
    groups : array_like of shape (rows,), optional
        A label for each row. Each group is fitted separately.
    sample_weight : array_like of shape (rows,), optional
        Multiplies each row's log-likelihood. A weight of 0 removes the row, whatever it holds.
    weight_type : {"auto", "frequency", "relative", "precision"}, default "auto"
        Frequencies count as repeated rows, and relative weights as their effective size. A row with the precision w
        is an average of w outcomes. "auto" means frequencies if the weights are integers or the dispersion is
        fixed, and otherwise relative weights.
    parameter_uncertainty : bool, default True
        Whether `predict_dist` includes the estimation error of the parameters.
    fit_intercept : bool, default True
        Whether the model has an intercept.
    tol : float, default 1e-8
        The approximate error that may remain in the linear predictor, relative to its noise.
    max_iter : int, default 100
        The maximum number of iterations.
    start : GLMFit or GLMFits, optional
        An earlier fit to begin from.
    n_threads : int, optional
        By default, all cores. The result is bitwise identical for any number.

    Returns
    -------
    GLMFit or GLMFits
        GLMFits with `groups` or a 2-D `y`. Type checkers see only `groups`, so cast the result of a 2-D `y`.

    Warns
    -----
    RankWarning, SeparationWarning, ConvergenceWarning

    References
    ----------
    McCullagh, P. and Nelder, J. A. (1989). Generalized Linear Models, second edition. Chapman and Hall.

    Friedman, J., Hastie, T. and Tibshirani, R. (2010). Regularization paths for generalized linear models via
    coordinate descent. Journal of Statistical Software, 33(1).

    Examples
    --------
    >>> fit = pr.fit_glm([0, 0, 1, 1], [1, 3, 5, 7], family="poisson")
    >>> fit.predict([0, 1]).round(6)
    array([2., 6.])
    """
    has_only_arrays = offset is exposure is trials is groups is sample_weight is start is n_threads is None
    if has_only_arrays and type(X) in (np.ndarray, Design) and type(y) is np.ndarray and type(family) is str:
        is_unpenalized = {type(alpha), type(l1_ratio)} <= {float, int} and alpha == l1_ratio == 0
        options = family, link, dispersion, power, weight_type, parameter_uncertainty, tol, max_iter
        if is_unpenalized and fit_intercept is True and (fit := fit_small_design(X, y, options)) is not None:
            return fit
    build = make_problem
    if has_dask_input(X, y, sample_weight, offset, exposure, trials):
        build = functools.partial(create_chunked_problem, groups=groups, n_threads=n_threads)
    problem = build(
        X,
        y,
        family=family,
        link=link,
        offset=offset,
        exposure=exposure,
        trials=trials,
        dispersion=dispersion,
        power=power,
        alpha=alpha,
        l1_ratio=l1_ratio,
        sample_weight=sample_weight,
        weight_type=weight_type,
        parameter_uncertainty=parameter_uncertainty,
        fit_intercept=fit_intercept,
        tol=tol,
        max_iter=max_iter,
    )
    if groups is not None or problem.response_count:
        problem.reject_terms("A batch of fits", "Fit one column of y, or one group, at a time.")
        require_same_index(X=X, y=y, groups=groups)
        return fit_batch(problem, groups, start, n_threads)
    with create_thread_team(n_threads, problem.work) as team:
        return solve_glm(problem, team, start)


def solve_glm(problem: GLMProblem, team: ThreadTeam, start: object = None, source: PassSource | None = None) -> GLMFit:
    """Return the fit of one response, with its warnings. A `create_source` of passes replaces the problem's rows."""
    if problem.design.has_terms:
        solve = solve_glm_with_effects if has_eliminated_terms([problem.design]) else solve_additive_glm
        fit = run_interruptible_call(lambda: solve(problem, team), problem.design.shape[1] ** 3, team)
        return emit_fit_warnings(fit)
    if problem.alpha and source is None and is_wide_ridge(problem):
        if start is not None:
            problem.read_start(start)
        work = len(problem.design) * problem.design.cells
        if (solution := run_interruptible_call(lambda: solve_in_row_space(problem, team), work, team)) is not None:
            if solution.is_accurate:
                return emit_fit_warnings(solution.fit)
            start = solution.fit
    kernel, options = problem.create_kernel(), problem.create_solver_options()
    if start is not None:
        options["start"] = problem.read_start(start)
    if source is None:
        source = problem.create_source(kernel)
        if source.rows >= _MIN_COLLAPSED_ROWS:
            source = collapse_rows(source, problem, kernel, team)
    solutions = run_interruptible_call(
        lambda: linear_predictors.solve_predictors(team, source, kernel, **options), source.size**3, team
    )
    fit = add_finite_estimates(problem.build_result(solutions), problem, team, source)
    fit = add_label_sample(fit, problem, team)
    return fit if fit.converged and not np.count_nonzero(solutions.flags) else emit_fit_warnings(fit)
