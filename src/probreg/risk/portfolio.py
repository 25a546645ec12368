"""The risk of a portfolio under one distribution or one set of scenarios."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy from sklearn.base import BaseEstimator

from probreg._runtime.threads import limit_blas_threads
from probreg._typing import DataLike, FloatArray, Seed, Tail
from probreg._validation import (
    Names,
    as_count,
    as_features,
    as_numbers,
    as_outputs,
    as_weights,
    get_column_names,
    reject_dask_input,
    require_finite,
    require_same_index,
    select_columns,
    take_rows,
)
from probreg._validation.risk_levels import as_risk_level
from probreg.distributions.base import Distribution, as_generator, get_loss_sign
from probreg.distributions.mixture import Mixture
from probreg.distributions.multivariate_inputs import as_combinations, find_columns, get_keys
from probreg.inference.adapters import SupportsPrediction, adapt_fit
from probreg.risk.draws import name_draws
from probreg.scoring import predict_dist

# Holdings by position, or by the outputs' names.
type PortfolioWeights = DataLike | Mapping[Any, float]


def as_portfolio(weights: PortfolioWeights | None, output_count: int, names: Names) -> FloatArray:
    return np.full(output_count, 1 / output_count) if weights is None else as_combinations(weights, output_count, names)


def require_joint_distribution(distribution: object) -> Distribution:
    if not isinstance(distribution, Distribution) or not distribution.event_shape:
        raise ValueError(
            f"A portfolio needs a joint distribution, not a {type(distribution).__name__}. Fit the outputs "
            "jointly, or pass draws from the distribution as scenarios."
        )
    return distribution


def select_single_row(distribution: Distribution, label: str = "distribution") -> Distribution:
    """Return the only element of a batch, with the shape ()."""
    if math.prod(distribution.shape) != 1:
        raise ValueError(
            f"{label} is a batch of the shape {distribution.shape}. Select one element, as in {label}[-1]."
        )
    return distribution[(0,) * len(distribution.shape)] if distribution.shape else distribution


def _project_portfolio(distribution: Distribution, weights: PortfolioWeights | None) -> Distribution:
    if weights is None and not distribution.event_shape:
        return distribution
    joint = require_joint_distribution(distribution)
    return joint.project(as_portfolio(weights, joint.event_shape[0], joint.names))


def read_scenarios(outcomes: DataLike) -> tuple[FloatArray, tuple[str, ...] | None]:
    """Return scenarios x outputs, and the outputs' names."""
    names, draws = get_column_names(outcomes), as_numbers(outcomes, "scenarios", allow_levels=False)
    if draws.ndim == 3 and draws.shape[1] == 1:
        draws = draws[:, 0]  # from a prediction of one row
    draws = as_features(as_outputs(draws)).view(np.ndarray)
    require_finite(draws, "The table of scenarios", names=names)
    return draws, names


def compute_scenario_risk(
    outcomes: DataLike, weights: PortfolioWeights | None, level: float, tail: Tail
) -> tuple[FloatArray, FloatArray]:
    """Return the value at risk and the expected shortfall of equally likely scenarios."""
    level, (draws, names) = as_risk_level(level), read_scenarios(outcomes)
    holdings = as_portfolio(weights, draws.shape[1], names)
    with limit_blas_threads(2 * len(draws) * holdings.size):
        losses = get_loss_sign(tail) * (draws @ holdings.T)
    # 0.55 * 100 rounds to just above 55, which must not move the quantile to the next scenario.
    rank = math.ceil(level * len(losses) * (1 - 1e-15)) - 1
    threshold = np.partition(losses, rank, axis=0)[rank]
    return threshold, threshold + np.maximum(losses - threshold, 0).mean(axis=0) / (1 - level)


def compute_scenario_moments(predictions: Distribution) -> tuple[FloatArray, FloatArray]:
    """Return the mean and the covariance of an equal mixture of a regression's rows, which share their correlations."""
    means, residual_covariance = predictions.mean(), predictions[0].cov()
    if not np.isfinite(residual_covariance).all():
        raise ValueError("The residuals have no finite covariance. Fit with df above 2, or use fixed weights.")
    variances = residual_covariance.diagonal()
    scales = np.sqrt(predictions.var().mean(axis=0) / np.where(variances > 0, variances, 1))
    with limit_blas_threads(means.size * len(scales)):
        return means.mean(axis=0), np.cov(means.T, bias=True) + residual_covariance * np.outer(scales, scales)


def value_at_risk(
    law: Distribution | DataLike, weights: PortfolioWeights | None = None, level: float = 0.99, *, tail: Tail = "lower"
) -> FloatArray:
    """Return the portfolio's loss that is exceeded with the probability 1 - level.

    Parameters
    ----------
    law : Distribution, or array_like of shape (scenarios, outputs)
        A joint distribution, which is projected exactly, or equally likely scenarios.
    weights : array_like of shape (outputs,) or (portfolios, outputs), dict or series, optional
        The holdings, by position or by name. By default, equal weights.
    level : float, default 0.99
        The confidence level, at least 0.5.
    tail : {"lower", "upper"}, default "lower"
        The tail that holds the losses.

    Returns
    -------
    float or ndarray
        One value for each row of the distribution, and for each portfolio.

    Examples
    --------
    >>> returns = pr.distributions.MultivariateNormal([0.0, 0.0], [[1.0, 0.5], [0.5, 1.0]])
    >>> print(pr.risk.value_at_risk(returns, [0.5, 0.5]).round(3))
    2.015
    """
    if isinstance(law, Distribution):
        return _project_portfolio(law, weights).value_at_risk(level, tail=tail)
    return compute_scenario_risk(law, weights, level, tail)[0]


def expected_shortfall(
    law: Distribution | DataLike, weights: PortfolioWeights | None = None, level: float = 0.99, *, tail: Tail = "lower"
) -> FloatArray:
    """Return the portfolio's mean loss in the worst 1 - level of outcomes.

    Parameters
    ----------
    law : Distribution, or array_like of shape (scenarios, outputs)
        A joint distribution, which is projected exactly, or equally likely scenarios.
    weights : array_like of shape (outputs,) or (portfolios, outputs), dict or series, optional
        The holdings, by position or by name. By default, equal weights.
    level : float, default 0.99
        The confidence level, at least 0.5.
    tail : {"lower", "upper"}, default "lower"
        The tail that holds the losses.

    Returns
    -------
    float or ndarray
        One value for each row of the distribution, and for each portfolio.

    References
    ----------
    .. [1] Rockafellar, R. T. and Uryasev, S. (2000). Optimization of conditional value-at-risk. Journal of Risk 2,
       21-41.
    """
    if isinstance(law, Distribution):
        return _project_portfolio(law, weights).expected_shortfall(level, tail=tail)
    return compute_scenario_risk(law, weights, level, tail)[1]


def stress_test(
    law: Distribution, shocks: Mapping[Any, ArrayLike], weights: PortfolioWeights | None = None
) -> Distribution:
    """Return the distribution of a portfolio's return, given shocks to some outputs.

    The shocked holdings contribute their shocks, and the others follow their conditional distribution.

    Parameters
    ----------
    law : Distribution
        A joint distribution. To shock factors, use a joint model's `distribution_`, and give the factors no weight.
    shocks : dict
        From an output's name or position to its return, or to one return for each of several tests.
    weights : array_like of shape (outputs,), dict or series, optional
        The holdings, over all outputs. By default, equal weights.

    Returns
    -------
    Distribution
        Normal or t under a joint normal or t distribution.
    """
    joint = require_joint_distribution(law)
    conditional, portfolio = joint.condition(shocks), as_portfolio(weights, joint.event_shape[0], joint.names)
    if portfolio.ndim != 1:
        raise ValueError(f"A stress test takes one portfolio, but weights has the shape {portfolio.shape}.")
    keys = get_keys(shocks)
    columns = find_columns(keys, joint.event_shape[0], joint.names)
    shocked_return = sum(
        portfolio[column] * as_numbers(shocks[key], "shocks") for column, key in zip(columns, keys, strict=True)
    )
    return _shift_location(conditional.project(np.delete(portfolio, columns)), shocked_return)


def _shift_location(distribution: Distribution, offset: ArrayLike) -> Distribution:
    if isinstance(distribution, Mixture):
        return distribution._replace(
            components=tuple(_shift_location(part, offset) for part in distribution.components)
        )
    return distribution._replace(loc=distribution.__getstate__()["loc"] + offset)


def draw_factors(
    names: tuple[str, ...] | None,
    factors: Distribution | DataLike,
    probabilities: DataLike | None,
    draw_count: int,
    rng: np.random.Generator,
) -> FloatArray:
    """Return draws x factors, with the columns in the order of `names` if the factors have names too."""
    if not isinstance(factors, Distribution):
        require_same_index(factors=factors, probabilities=probabilities)
        history = as_features(select_columns(factors, names, "factors"))
        weights = as_weights(probabilities, len(history))
        require_finite(history, "factors", weights, names)
        return history[rng.choice(len(history), draw_count, p=None if weights is None else weights / weights.sum())]
    if probabilities is not None:
        raise ValueError(
            "probabilities go with a table of factor values. factors is a distribution, so leave them out."
        )
    factors = select_single_row(factors, "factors")
    if names and factors.event_shape and factors.names:
        factors = factors.marginal(names)
    return factors.sample(draw_count, rng).reshape(draw_count, -1)


def _predict_resampled_rows(
    estimator: Any, frame: Any, probabilities: DataLike | None, draw_count: int, rng: np.random.Generator
) -> Distribution:
    """Return the predictions at drawn rows of a frame, whose levels, terms and named columns the estimator reads."""
    require_same_index(factors=frame, probabilities=probabilities)
    weights = as_weights(probabilities, len(frame))
    if weights is not None:
        frame, weights = take_rows(frame, np.flatnonzero(weights)), weights[weights > 0] / weights.sum()
    return predict_dist(estimator, frame)[rng.choice(len(frame), draw_count, p=weights)]


def _is_data_frame(values: Any) -> bool:
    return bool(get_column_names(values)) and len(values.shape) == 2 and not isinstance(values, np.ndarray)


def get_factor_names(model: object, result: object) -> tuple[str, ...] | None:
    """Return the names of the features. `model` may be another library's, such as a pipeline."""
    names, input_names = getattr(result, "feature_names", None), tuple(getattr(model, "feature_names_in_", ()))
    if isinstance(names, Mapping):  # a distributional fit has names for each parameter
        names = input_names or next((features for features in names.values() if features), ())
    return names or input_names or None


def predict_next_row(fit: Any) -> Distribution:
    """Return the distribution of a fit that needs no `X`."""
    if not hasattr(fit, "predict_dist"):
        raise ValueError(f"model must be a fit result or a fitted estimator, not a {type(fit).__name__}.")
    try:
        return select_single_row(fit.predict_dist(None))
    except ValueError as error:
        raise ValueError(
            f"{error} A regression on factors needs their distribution or their past values, as factors."
        ) from error


def predict_scenarios(
    model: SupportsPrediction | BaseEstimator,
    factors: Distribution | DataLike,
    probabilities: DataLike | None,
    draw_count: int,
    rng: np.random.Generator,
) -> Distribution:
    """Return the model's prediction at each draw of the factors. It consumes `rng` as `draw_factors` does."""
    if _is_data_frame(factors) and hasattr(model, "get_params"):
        reject_dask_input(factors, "factors")
        return _predict_resampled_rows(model, factors, probabilities, draw_count, rng)
    names = get_factor_names(model, adapt_fit(model).result)
    return predict_dist(model, draw_factors(names, factors, probabilities, draw_count, rng))


def scenarios(
    model: SupportsPrediction | BaseEstimator,
    factors: Distribution | DataLike | None,
    n: int = 10_000,
    *,
    probabilities: DataLike | None = None,
    rng: Seed = None,
) -> FloatArray:
    """Draw outcomes with both of their risks: that of the factors, and the residual risk given the factors.

    Parameters
    ----------
    model : fit result, estimator or pipeline
        A regression of the outputs on the factors.
    factors : Distribution, array_like of shape (rows, factors), or None
        The distribution of the next period's factors, or past values to resample. Names are matched with the model's.
        None is for a model without factors, and for a dynamic model, which forecasts them itself.
    n : int, default 10,000
        The number of scenarios.
    probabilities : array_like of shape (rows,), optional
        The probability of each past row, such as those from `probreg.weights`.
    rng : int or numpy.random.Generator, optional
        The seed or generator of the random draws.

    Returns
    -------
    ndarray of shape (n, outputs), or (n,) for one output
        Equally likely scenarios, which `value_at_risk` and `expected_shortfall` take. If the outputs have names, the
        array has them as `columns`, and named holdings are matched with them.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> market = rng.normal(size=(200, 1))
    >>> fit = pr.fit_normal(market, market + rng.normal(size=(200, 3)))
    >>> pr.risk.scenarios(fit, market, 1000, rng=0).shape
    (1000, 3)
    """
    generator, n, result = as_generator(rng), as_count("n", n), adapt_fit(model).result
    if factors is None:
        if probabilities is not None:
            raise ValueError("probabilities go with a table of factor values. factors is None, so leave them out.")
        distribution = predict_next_row(result)
    else:
        distribution = predict_scenarios(model, factors, probabilities, n, generator)
    draws = distribution.sample(n if factors is None else None, generator)
    output_names = distribution.names or getattr(result, "output_names", None)
    return name_draws(draws, output_names if draws.ndim == 2 else None)
