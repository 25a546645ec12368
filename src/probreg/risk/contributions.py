"""Euler allocations of a portfolio's value at risk and expected shortfall, to its assets or to factors."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, cast

import numpy as np
lazy import pandas
lazy from sklearn.base import BaseEstimator

from probreg._runtime.threads import limit_blas_threads
from probreg._typing import DataLike, FloatArray, Seed, Tail
from probreg._validation import Names, as_count
from probreg._validation.risk_levels import as_risk_level
from probreg.distributions.base import Distribution, as_generator, get_loss_sign
from probreg.distributions.multivariate_base import Elliptical
from probreg.distributions.multivariate_inputs import find_columns
from probreg.inference.adapters import SupportsPrediction, adapt_fit
from probreg.inference.tables import Table
from probreg.risk.portfolio import (
    PortfolioWeights,
    as_portfolio,
    compute_scenario_risk,
    draw_factors,
    get_factor_names,
    predict_next_row,
    predict_scenarios,
    read_scenarios,
    require_joint_distribution,
    select_single_row,
)
lazy from probreg.distributions.shocks.multivariate import MultivariateShockSum
lazy from probreg.timeseries.volatility.result import DynamicFit

type FactorSelection = Sequence[str | int] | Mapping[str, PortfolioWeights]


class Contributions(Table):
    """One row for each asset or factor, as a dict of columns that every data frame library's constructor takes.

    The columns are `output` and `weight`, or `factor` and `exposure`, and then `value_at_risk` and
    `expected_shortfall`, each of which sums to the portfolio's figure. A hedge has a negative contribution.
    """

    def to_pandas(self) -> pandas.DataFrame:
        """Return a pandas frame indexed by output or by factor."""
        return pandas.DataFrame(self).set_index(next(iter(self)))


def _read_holdings(weights: PortfolioWeights | None, output_count: int, names: Names) -> FloatArray:
    holdings = as_portfolio(weights, output_count, names)
    if holdings.ndim != 1:
        raise ValueError(f"Contributions are those of one portfolio, but weights has the shape {holdings.shape}.")
    return holdings


def _compute_tail_means(joint: Distribution, holdings: FloatArray, level: float, tail: Tail) -> FloatArray:
    """Return 2 x outputs: the means given that the loss equals its value at risk, and given that it exceeds it."""
    sign, portfolio = get_loss_sign(tail), joint.project(holdings)
    outcomes = sign * np.array(
        [portfolio.value_at_risk(level, tail=tail), portfolio.expected_shortfall(level, tail=tail)]
    )
    if not np.isfinite(outcomes).all():
        raise ValueError("The expected shortfall is infinite, since df is at most 1, so it has no contributions.")
    if isinstance(joint, Elliptical):
        covariances = np.vecdot(joint.scatter, holdings)
        variance = covariances @ holdings
        return joint.loc + np.outer(outcomes - joint.loc @ holdings, covariances / (variance if variance > 0 else 1))
    if not isinstance(joint, MultivariateShockSum):
        raise ValueError(
            f"A {type(joint).__name__} has no exact contributions. Pass draws from it to compute_asset_contributions."
        )
    sides: tuple[Literal["equal", "below", "above"], ...] = ("equal", "above" if sign > 0 else "below")
    return np.array([joint.compute_conditional_means(holdings, float(outcomes[0]), side) for side in sides])


def _estimate_tail_means(draws: FloatArray, holdings: FloatArray, level: float, tail: Tail) -> FloatArray:
    """Return what `_compute_tail_means` does, from equally likely scenarios."""
    threshold = compute_scenario_risk(draws, holdings, level, tail)[0]
    with limit_blas_threads(2 * draws.size):
        excess = get_loss_sign(tail) * (draws @ holdings) - threshold
        # Scenarios at the value at risk share the probability that those beyond it leave.
        distances, tail_count = np.abs(excess), (1 - level) * len(draws)
        is_boundary = distances == distances.min()
        is_beyond = (excess > 0) & ~is_boundary
        tail_weights = (is_beyond + is_boundary * (tail_count - is_beyond.sum()) / is_boundary.sum()) / tail_count
        # A local linear regression on the loss reproduces the loss itself, so its estimates add up exactly.
        neighbor_count = min(math.ceil(2 * tail_count) + 10, len(draws))
        neighbors = np.flatnonzero(distances <= np.partition(distances, neighbor_count - 1)[neighbor_count - 1])
        design = np.column_stack([np.ones(len(neighbors)), excess[neighbors] / (distances[neighbors].max() or 1)])
        return np.array([np.linalg.pinv(design)[0] @ draws[neighbors], tail_weights @ draws])


def _build_table(labels: dict[str, list[Any]], sizes: dict[str, FloatArray], losses: FloatArray) -> Contributions:
    return Contributions(labels | sizes, value_at_risk=losses[0] + 0.0, expected_shortfall=losses[1] + 0.0)


def compute_asset_contributions(
    distribution: Distribution | DataLike,
    weights: PortfolioWeights | None = None,
    level: float = 0.99,
    *,
    tail: Tail = "lower",
) -> Contributions:
    """Split a portfolio's value at risk and expected shortfall among its assets.

    An asset's contribution is its holding times the derivative of the risk measure in that holding. It equals the
    asset's mean loss given that the portfolio's loss is at the value at risk, or beyond it for the expected shortfall.

    Parameters
    ----------
    distribution : Distribution, or array_like of shape (scenarios, outputs)
        The joint distribution of one row, or equally likely scenarios.
    weights : array_like of shape (outputs,), dict or series, optional
        The holdings, by position or by name. By default, equal weights.
    level : float, default 0.99
        The confidence level, at least 0.5.
    tail : {"lower", "upper"}, default "lower"
        The tail that holds the losses.

    Returns
    -------
    Contributions
        One row for each output. The sums are `value_at_risk` and `expected_shortfall` of the same arguments.

    References
    ----------
    .. [1] Tasche, D. (1999). Risk contributions and performance measurement. Technische Universität München.

    Examples
    --------
    >>> returns = pr.distributions.MultivariateNormal([0.0, 0.0], [[1.0, 0.0], [0.0, 3.0]], names=["a", "b"])
    >>> pr.risk.compute_asset_contributions(returns, [0.5, 0.5])["value_at_risk"].round(3)
    array([0.582, 1.745])
    """
    level, sign = as_risk_level(level), get_loss_sign(tail)
    if isinstance(distribution, Distribution):
        joint = select_single_row(require_joint_distribution(distribution))
        holdings = _read_holdings(weights, joint.event_shape[0], names := joint.names)
        means = _compute_tail_means(joint, holdings, level, tail)
    else:
        draws, names = read_scenarios(distribution)
        holdings = _read_holdings(weights, draws.shape[1], names)
        means = _estimate_tail_means(draws, holdings, level, tail)
    return _build_table({"output": list(names or range(len(holdings)))}, {"weight": holdings}, sign * holdings * means)


def _regress_on_factors(covariance: FloatArray) -> FloatArray:
    """Return the slopes of the last variable on the others. Collinear factors share theirs, whatever their units."""
    scales = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), 1))
    correlation = covariance / np.outer(scales, scales)
    return np.linalg.lstsq(correlation[:-1, :-1], correlation[:-1, -1], rcond=1e-12)[0] * scales[-1] / scales[:-1]


def _build_factor_table(names: Sequence[Any], exposures: FloatArray, means: FloatArray, tail: Tail) -> Contributions:
    """`means` has the tail means of the factors, and then that of the portfolio."""
    parts = exposures * means[:, :-1]
    losses = get_loss_sign(tail) * np.column_stack([parts, means[:, -1] - parts.sum(axis=1)])
    return _build_table({"factor": [*names, "specific"]}, {"exposure": np.append(exposures, 1.0)}, losses)


def _is_output_selection(factors: Any) -> bool:
    """Return whether `factors` selects outputs. A table or a distribution describes a regression's features instead."""
    if isinstance(factors, str | int | Mapping | Distribution):
        return not isinstance(factors, Distribution)
    key_type = str | int if isinstance(factors, list | tuple | range) else str
    return np.ndim(factors) == 1 and all(isinstance(key, key_type) for key in factors)


def _read_factor_portfolios(factors: Any, joint: Distribution) -> dict[Any, FloatArray]:
    """Return each factor's weights on the outputs of `joint`."""
    (count,), names = joint.event_shape, joint.names
    if isinstance(factors, Mapping) and factors:
        return {name: _read_holdings(weights, count, names) for name, weights in factors.items()}
    if isinstance(factors, Distribution | Mapping) or np.ndim(factors) > 1 or not np.size(factors):
        raise ValueError(
            "The model is a joint distribution or has no X, so factors must be a list of its outputs, or a dict from "
            'names to portfolios of them, such as {"energy": {"XOM": 0.5, "CVX": 0.5}}.'
        )
    indices = find_columns(factors if np.ndim(factors) else [factors], count, names).tolist()
    return {names[index] if names else index: np.eye(1, count, index)[0] for index in indices}


def _decompose_joint(
    joint: Distribution, holdings: FloatArray, labels: Sequence[Any], factors: FloatArray, level: float, tail: Tail
) -> Contributions:
    """Split the risk among `factors`, which are factors x outputs weights."""
    combinations = np.vstack([factors, holdings])
    means, projected = _compute_tail_means(joint, holdings, level, tail) @ combinations.T, joint.project(combinations)
    exposures = _regress_on_factors(projected.scatter if isinstance(projected, Elliptical) else projected.cov())
    return _build_factor_table(labels, exposures, means, tail)


def _decompose_dynamic(fit: DynamicFit, weights: PortfolioWeights | None, level: float, tail: Tail) -> Contributions:
    """Split the risk among the fit's factors and its latent market shock, which is scaled to a mean loading of 1."""
    if fit.is_univariate and not fit.n_features:
        raise ValueError("The model has one output and no factors, so there is nothing to split its risk among.")
    joint, count = fit.predict_dist(None, include_factors=True)[0], fit.n_features
    assert isinstance(joint, MultivariateShockSum)
    labels: list[Any] = list(fit.feature_names or range(count))
    if fit.n_outputs > 1:
        labels.append("residual market" if count else "market")
        market = np.eye(1, joint.shocks.count, count) * joint.loadings[count:, count].mean()
        joint = MultivariateShockSum._from_loadings(
            np.insert(joint.loc, count, 0), np.insert(joint.loadings, count, market, axis=0), joint.shocks
        )
    holdings = np.pad(_read_holdings(weights, fit.n_outputs, fit.output_names), (len(labels), 0))
    return _decompose_joint(joint, holdings, labels, np.eye(len(labels), len(holdings)), level, tail)


def _decompose_scenarios(
    predictions: Distribution,
    values: FloatArray,
    labels: Sequence[Any],
    holdings: FloatArray,
    level: float,
    tail: Tail,
    rng: np.random.Generator,
) -> Contributions:
    """Split the risk among the factors, given their drawn `values` and the prediction at each."""
    with limit_blas_threads(2 * len(values) * len(holdings)):
        returns = predictions.sample(rng=rng).reshape(len(values), -1) @ holdings
        means = predictions.mean().reshape(len(values), -1) @ holdings
    if not np.isfinite(means).all():
        raise ValueError("The outputs have no mean, since df is at most 1, so there are no contributions.")
    tail_means = _estimate_tail_means(np.column_stack([values, returns]), np.eye(len(labels) + 1)[-1], level, tail)
    return _build_factor_table(labels, _regress_on_factors(np.cov(values.T, means).astype(float)), tail_means, tail)


def compute_factor_contributions(
    model: Distribution | SupportsPrediction | BaseEstimator,
    weights: PortfolioWeights | None = None,
    level: float = 0.99,
    *,
    factors: Distribution | DataLike | FactorSelection | None = None,
    tail: Tail = "lower",
    probabilities: DataLike | None = None,
    n_scenarios: int = 20_000,
    rng: Seed = 0,
) -> Contributions:
    """Split a portfolio's value at risk and expected shortfall among factors and a specific remainder.

    The portfolio's return is its exposures times the factors' returns, plus a remainder that includes the intercept.
    Each of these terms gets its Euler contribution, as an asset does in `compute_asset_contributions`.

    Parameters
    ----------
    model : fit result, estimator or Distribution
        A static or dynamic model of the assets, or the joint distribution of one row.
    weights : array_like of shape (outputs,), dict or series, optional
        The holdings, by position or by name. By default, equal weights in the outputs that are not factors.
    level : float, default 0.99
        The confidence level, at least 0.5.
    factors : Distribution, array_like of shape (rows, factors), list or dict, optional
        A static regression on factors needs their distribution or their past values, as in `scenarios`. For a
        distribution, or a model without `X`, this is a list of the outputs that are factors, or a dict from names to
        portfolios of the outputs, and the default is their average, "market". The default for a dynamic model is the
        columns of its `X`, which it forecasts itself, and its latent market shock.
    tail : {"lower", "upper"}, default "lower"
        The tail that holds the losses.
    probabilities : array_like of shape (rows,), optional
        The probability of each past row of `factors`.
    n_scenarios : int, default 20,000
        The number of scenarios to draw.
    rng : int or numpy.random.Generator, default 0
        This and the previous two apply to a regression with `factors`, whose sums are the risk measures of
        `scenarios(model, factors, n_scenarios, probabilities=probabilities, rng=rng)`. Other results use no draws.

    Returns
    -------
    Contributions
        One row for each factor, and a last row, "specific", for the remainder.

    References
    ----------
    .. [1] Meucci, A. (2007). Risk contributions from generic user-defined factors. Risk 20(6), 84-88.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> market = rng.normal(size=(500, 1))
    >>> fit = pr.fit_normal(market, market + rng.normal(size=(500, 3)))
    >>> pr.risk.compute_factor_contributions(fit, factors=market)["factor"]
    [0, 'specific']
    """
    level, generator, draw_count = as_risk_level(level), as_generator(rng), as_count("n_scenarios", n_scenarios, 2)
    result = None if isinstance(model, Distribution) else adapt_fit(model).result
    if result is not None and factors is not None and not _is_output_selection(factors):
        names, sources = get_factor_names(model, result), cast("Distribution | DataLike", factors)
        # A copy of the generator yields the draws at which `predict_scenarios` predicts.
        values = draw_factors(names, sources, probabilities, draw_count, copy.deepcopy(generator))
        predictions = predict_scenarios(model, sources, probabilities, draw_count, generator)
        output_count = math.prod(predictions.shape + predictions.event_shape) // draw_count
        holdings = _read_holdings(weights, output_count, predictions.names or getattr(result, "output_names", None))
        return _decompose_scenarios(
            predictions, values, names or range(values.shape[1]), holdings, level, tail, generator
        )
    if probabilities is not None:
        raise ValueError("probabilities go with a regression and a table of past factor values. Leave them out.")
    if isinstance(result, DynamicFit) and factors is None:
        return _decompose_dynamic(result, weights, level, tail)
    joint = select_single_row(require_joint_distribution(model if result is None else predict_next_row(result)))
    is_asset = np.ones(joint.event_shape, bool)
    portfolios = {"market": is_asset / len(is_asset)} if factors is None else _read_factor_portfolios(factors, joint)
    matrix = np.array(list(portfolios.values()))
    if weights is None and factors is not None and not isinstance(factors, Mapping):
        is_asset[matrix.any(axis=0)] = False
        if not is_asset.any():
            raise ValueError("Every output is in factors, so there is no default portfolio. Pass weights.")
        weights = is_asset / is_asset.sum()
    holdings = _read_holdings(weights, len(is_asset), joint.names)
    return _decompose_joint(joint, holdings, list(portfolios), matrix, level, tail)
