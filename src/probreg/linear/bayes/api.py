"""Bayesian linear regression with a normal prior on the slopes."""

import math
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from probreg._data.design import Design
from probreg._linalg.scatter import DiagonalScatter, FullScatter, Scatter
from probreg._runtime.threads import create_thread_team, run_interruptible_call
from probreg._typing import DataLike, WeightType
from probreg._validation import (
    as_flag,
    as_numbers,
    describe_columns,
    has_dask_input,
    is_auto,
    require_rows,
    require_same_index,
)
from probreg._validation.weight_types import require_observations
from probreg.errors import SingularScatterWarning, emit_warning
from probreg.linear.bayes.evidence import estimate_correlation, maximize_evidence
from probreg.linear.bayes.levels import LevelRegression, has_large_factor
from probreg.linear.bayes.result import BayesFit
from probreg.linear.bayes.spectrum import Spectrum, compute_spectrum
from probreg.linear.elliptical.problem import EllipticalProblem, make_problem
lazy from probreg._formula.terms import as_dense
lazy from probreg.linear.elliptical.chunked import reduce_chunks_to_moments
lazy from probreg.linear.elliptical.moments import build_pseudo_observations

__all__ = ["BayesFit", "fit_bayes"]


def fit_bayes(
    X: DataLike | None,
    y: DataLike,
    *,
    prior_variance: ArrayLike | Literal["auto"] = "auto",
    noise_variance: ArrayLike | Literal["auto"] = "auto",
    sample_weight: DataLike | None = None,
    weight_type: WeightType = "auto",
    fit_intercept: bool = True,
    parameter_uncertainty: bool = True,
    n_threads: int | None = None,
) -> BayesFit:
    """Fit a linear regression whose slopes have the prior N(0, prior_variance I), and whose intercept has a flat one.

    The MAP estimate is ridge regression with the penalty noise_variance / prior_variance on the plain sum of squares.
    Each output gets the posterior that it would get alone. There may be more features than rows.

    Parameters
    ----------
    X : array_like, data frame or Design of shape (rows, features), or None
        All slopes share one prior, so features should be on comparable scales. Dask arrays and frames, here and
        for `y` and the weights, are read in one pass.
    y : array_like or data frame of shape (rows,) or (rows, outputs)
        The observed outcomes.
    prior_variance : float, array_like of shape (outputs,) or "auto", default "auto"
        "auto" maximizes each output's evidence.
    noise_variance : float, array_like of shape (outputs,) or "auto", default "auto"
        With a number, the outputs' noise is independent and predictions are normal. With "auto", the variances and
        the correlation of the noise are estimated, and predictions are Student t.
    sample_weight : array_like of shape (rows,), optional
        The weight of each row.
    weight_type : {"auto", "frequency", "relative", "precision"}, default "auto"
        As in `fit_normal`. Relative weights are rescaled to their effective size before they meet the prior.
    fit_intercept : bool, default True
        Whether the model has an intercept.
    parameter_uncertainty : bool, default True
        Whether predictions, standard errors and posterior draws include the estimation error of an "auto"
        `prior_variance`. False gives the posterior at the fitted ratio of the variances, under which predictions still
        include the coefficients' error.
    n_threads : int, optional
        The maximum number of threads.

    Returns
    -------
    BayesFit

    References
    ----------
    MacKay (1992), Bayesian interpolation. Neural Computation 4(3).

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(2000, 2))
    >>> fit = pr.fit_bayes(X, X @ [1.0, -2.0] + rng.normal(size=2000))
    >>> fit.coef.round(1)
    array([ 1., -2.])
    """
    options: dict[str, Any] = {"weight_type": weight_type, "fit_intercept": fit_intercept, "n_threads": n_threads}
    design, parameter_uncertainty = None, as_flag("parameter_uncertainty", parameter_uncertainty)
    if has_dask_input(X, y, sample_weight):
        moments, columns = reduce_chunks_to_moments(X, y, sample_weight, **options)
        problem, origin = build_pseudo_observations(moments, columns)
    elif isinstance(X, Design):
        require_same_index(X=X, y=y, sample_weight=sample_weight)
        design = X if has_large_factor(X, y) else None
        problem, origin = make_problem(as_dense(X) if design is None else None, y, sample_weight, **options), None
        require_rows("X", len(X), len(problem.outputs))
        X.require_finite(problem.weights)
        problem.feature_names = X.names
    else:
        problem, origin = make_problem(X, y, sample_weight, **options), None
    (row_count, feature_count), output_count = problem.features.shape, problem.outputs.shape[1]
    prior = _as_variances("prior_variance", prior_variance, output_count)
    noise = _as_variances("noise_variance", noise_variance, output_count)
    mean_weight = problem.weight_sum / problem.n_obs if problem.weight_type == "precision" else 1.0
    noise = None if noise is None else noise / mean_weight
    if prior is None or noise is None:
        purpose = "choosing a variance, which takes more than one sample"
        # The margin rejects probabilities whose sum exceeds 1 by rounding.
        require_observations(problem.n_obs, 1.000001, purpose, weighted=sample_weight is not None)

    averages_ratio = parameter_uncertainty and prior is None

    def solve_posterior() -> BayesFit:
        if design is not None:
            posterior = _solve_levels(LevelRegression(design, problem, thread_team), prior, noise, averages_ratio)
            return _build_result(problem, posterior, prior, noise)
        spectrum = compute_spectrum(problem, thread_team)
        thread_team.raise_if_stopped()
        if origin is not None:
            spectrum = replace(
                spectrum, centre=spectrum.centre + origin[:feature_count], level=spectrum.level + origin[feature_count:]
            )
        return _build_result(problem, _solve_spectrum(problem, spectrum, prior, noise, averages_ratio), prior, noise)

    matrix_order = min(row_count, feature_count) + output_count + 4
    work = (row_count + feature_count) * matrix_order**2 if design is None else math.inf
    with create_thread_team(n_threads, work) as thread_team:
        fit = run_interruptible_call(
            solve_posterior, 20.0 * (feature_count + output_count) * matrix_order**2, thread_team
        )
    if problem.weight_type == "precision" and problem.weights is not None:
        if origin is None:
            log_weight_sum = float(np.log(problem.weights[problem.weights > 0] / mean_weight).sum())
        else:
            log_weight_sum = moments.sum_normalized_log_weights()
        fit = _convert_to_unit_precision(fit, mean_weight, log_weight_sum)
    if fit.loglik == math.inf:
        _warn_constant_outputs(problem, np.atleast_1d(fit.noise_variance))
    return fit


def _convert_to_unit_precision(fit: BayesFit, mean_weight: float, log_weight_sum: float) -> BayesFit:
    """Return the posterior under precision weights, given the one for the weights divided by their mean."""
    return replace(
        fit,
        noise_variance=fit.noise_variance * mean_weight,
        log_evidence=fit.log_evidence + log_weight_sum / 2,
        loglik=fit.loglik / mean_weight + len(fit.level) * log_weight_sum / 2,
        mean_precision=mean_weight,
    )


def _as_variances(name: str, value: ArrayLike, output_count: int) -> np.ndarray | None:
    if is_auto(value):
        return None
    array = np.empty(0) if value is None or isinstance(value, str) else as_numbers(value, name)
    if array.shape not in ((), (output_count,)) or not (array.min() > 0 and array.max() < math.inf):
        raise ValueError(f'{name} must be "auto", a positive number, or one for each output, not {value!r}.')
    return np.full(output_count, array, dtype=float)


class _Posterior(NamedTuple):
    """A posterior whose arrays have a first axis for the outputs, apart from `centre`, `axes` and `axis_squares`."""

    coef: np.ndarray
    centre: np.ndarray
    level: np.ndarray
    axes: np.ndarray
    axis_variances: np.ndarray  # over the prior variance
    ratio: np.ndarray  # of the prior to the noise variance
    penalized_rss: np.ndarray
    log_determinant: np.ndarray
    residuals: np.ndarray
    n_iter: int
    correlation: Scatter
    independent_variances: np.ndarray | None = None  # over the prior variance
    axis_squares: np.ndarray | None = None
    output_coordinates: np.ndarray | None = None
    noise_variance_factor: float = 1.0


def _solve_spectrum(
    problem: EllipticalProblem,
    spectrum: Spectrum,
    prior: np.ndarray | None,
    noise: np.ndarray | None,
    averages_ratio: bool,
) -> _Posterior:
    df = problem.n_obs - problem.fit_intercept
    residual = np.vecdot(spectrum.unexplained, spectrum.unexplained)
    ratio, n_iter = maximize_evidence(spectrum.values, spectrum.explained, residual, df, prior, noise)
    signal_ratios = ratio[:, None] * spectrum.values
    shrinkage_factors = 1 / (1 + signal_ratios)
    correlation: Scatter = DiagonalScatter(np.ones(len(ratio)))
    if len(ratio) > 1 and noise is None:
        root = np.concatenate([spectrum.unexplained, spectrum.explained * np.sqrt(shrinkage_factors)], axis=1)
        correlation = FullScatter(estimate_correlation(root @ root.T, df))
    axis_squares = output_coordinates = None
    if averages_ratio and len(spectrum.values):
        axis_squares = spectrum.values
        output_coordinates = np.concatenate([spectrum.explained, np.sqrt(residual)[:, None]], axis=1)
    return _Posterior(
        coef=(spectrum.explained * (signal_ratios * shrinkage_factors) / np.sqrt(spectrum.values)) @ spectrum.axes,
        centre=spectrum.centre,
        level=spectrum.level,
        axes=np.ascontiguousarray(spectrum.axes),
        axis_variances=shrinkage_factors,
        ratio=ratio,
        penalized_rss=residual + np.vecdot(spectrum.explained * shrinkage_factors, spectrum.explained),
        log_determinant=np.log1p(signal_ratios).sum(axis=1),
        residuals=np.concatenate([spectrum.unexplained, spectrum.explained * shrinkage_factors], axis=1),
        n_iter=n_iter,
        correlation=correlation,
        axis_squares=axis_squares,
        output_coordinates=output_coordinates,
    )


def _solve_levels(
    regression: LevelRegression, prior: np.ndarray | None, noise: np.ndarray | None, averages_ratio: bool
) -> _Posterior:
    ratio, average_ratio, n_iter = regression.estimate_ratio(prior, noise)
    posterior = regression.compute_posterior(ratio)
    if averages_ratio:
        posterior = regression.average_errors(posterior, average_ratio, noise)
    return _Posterior(
        coef=posterior.coef[None],
        centre=regression.centre,
        level=regression.level,
        axes=posterior.axes,
        axis_variances=np.full((1, len(posterior.axes)), 1 / ratio),
        ratio=np.array([ratio]),
        penalized_rss=np.array([posterior.penalized_rss]),
        log_determinant=np.array([posterior.log_determinant]),
        residuals=posterior.residuals[None],
        n_iter=n_iter,
        correlation=DiagonalScatter(np.ones(1)),
        independent_variances=posterior.independent_variances[None] / ratio,
        noise_variance_factor=posterior.noise_variance_factor,
    )


def _build_result(
    problem: EllipticalProblem, posterior: _Posterior, prior: np.ndarray | None, noise: np.ndarray | None
) -> BayesFit:
    df, is_noise_known = problem.n_obs - problem.fit_intercept, noise is not None
    coef, ratio, penalized_rss = posterior.coef, posterior.ratio, posterior.penalized_rss
    if noise is None:
        noise = penalized_rss / df if prior is None else prior / ratio * (penalized_rss > 0)
    prior = ratio * noise if prior is None else prior
    has_noise = np.count_nonzero(noise) == len(noise)
    positive_noise = noise if has_noise else np.where(noise > 0, noise, 1.0)
    cost = df * np.log(2 * math.pi * positive_noise) + posterior.log_determinant + penalized_rss / positive_noise
    evidence = -cost / 2 - problem.fit_intercept * math.log(problem.n_obs) / 2
    independent_variances = posterior.independent_variances

    def squeeze_outputs(values: np.ndarray) -> np.ndarray | float:
        return float(values[0]) if problem.is_univariate else values

    return BayesFit(
        coef=coef[0] if problem.is_univariate else coef,
        intercept=squeeze_outputs(posterior.level - coef @ posterior.centre),
        prior_variance=squeeze_outputs(prior),
        noise_variance=squeeze_outputs(noise),
        log_evidence=squeeze_outputs(evidence if has_noise else np.where(noise > 0, evidence, np.inf)),
        df=math.inf if is_noise_known else df,
        correlation=posterior.correlation,
        loglik=_compute_loglik(problem, posterior.residuals, noise, posterior.correlation) if has_noise else math.inf,
        n_iter=posterior.n_iter,
        converged=True,
        n_obs=problem.n_obs,
        fit_intercept=problem.fit_intercept,
        feature_names=problem.feature_names,
        output_names=problem.output_names,
        centre=posterior.centre,
        level=posterior.level,
        axes=posterior.axes,
        axis_variances=prior[:, None] * posterior.axis_variances,
        weight_type=problem.weight_type,
        independent_variances=None if independent_variances is None else prior[:, None] * independent_variances,
        axis_squares=posterior.axis_squares,
        output_coordinates=posterior.output_coordinates,
        noise_variance_factor=posterior.noise_variance_factor,
    )


def _warn_constant_outputs(problem: EllipticalProblem, noise: np.ndarray) -> None:
    if noise.all():
        return
    emit_warning(
        f"y is constant in {describe_columns(np.flatnonzero(noise == 0), problem.output_names)}, so its noise variance "
        "is 0 and log_score will raise. Leave it out, or give noise_variance=.",
        SingularScatterWarning,
    )


def _compute_loglik(
    problem: EllipticalProblem, residuals: np.ndarray, noise: np.ndarray, correlation: Scatter
) -> float:
    """`residuals` is a root of the weighted residuals' cross-products."""
    log_det: np.ndarray | float
    if isinstance(correlation, DiagonalScatter):
        squared, log_det = np.vecdot(residuals, residuals) / noise, 0.0
    else:
        squared, log_det, _ = correlation.compute_distances(residuals.T / np.sqrt(noise), n_threads=problem.n_threads)
    mean_cost = np.log(2 * math.pi * noise).sum() + log_det + squared.sum() / problem.n_obs
    return float(-problem.weight_sum * mean_cost / 2)
