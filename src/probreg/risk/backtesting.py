"""Score a model's forecasts on history."""

from collections.abc import Mapping, Sequence
from typing import Any, overload

import numpy as np
lazy import pandas

from probreg._data.observations import ObservationData
from probreg._runtime.progress import track_progress
from probreg._typing import DataLike, FloatArray, IndexArray, Seed, Tail
from probreg._validation import as_count, as_features, as_outputs, require_same_index, take_rows
from probreg._validation.risk_levels import as_risk_level
from probreg._validation.time_order import find_index_dates, find_time_order
from probreg.distributions.base import Distribution, as_generator, get_loss_sign
from probreg.families.binomial import count_successes
from probreg.risk.backtests import Backtest, BacktestGrid, encode_dates
from probreg.risk.holdings import Portfolio, is_row_table, read_portfolio
from probreg.risk.periods import BacktestPlan, FactorModel, FitFunction
from probreg.timeseries.rolling import as_sliceable
lazy from probreg.timeseries.volatility.inputs import convert_dates


@overload
def backtest(
    fit_function: FitFunction,
    X: DataLike | None,
    y: DataLike,
    *,
    window: int,
    portfolios: None = None,
    level: float = 0.99,
    **options: Any,
) -> Backtest: ...
@overload
def backtest(
    fit_function: FitFunction,
    X: DataLike | None,
    y: DataLike,
    *,
    window: int,
    portfolios: Mapping[str, Portfolio],
    level: float = 0.99,
    **options: Any,
) -> BacktestGrid: ...
@overload
def backtest(
    fit_function: FitFunction,
    X: DataLike | None,
    y: DataLike,
    *,
    window: int,
    portfolios: Mapping[str, Portfolio] | None = None,
    level: Sequence[float] | FloatArray,
    **options: Any,
) -> BacktestGrid: ...
def backtest(
    fit_function: FitFunction,
    X: DataLike | None,
    y: DataLike,
    *,
    window: int,
    step: int = 1,
    weights: Portfolio = None,
    portfolios: Mapping[str, Portfolio] | None = None,
    level: float | Sequence[float] | FloatArray = 0.99,
    tail: Tail = "lower",
    factor_model: FactorModel = None,
    factor_options: Mapping[str, object] | None = None,
    n_scenarios: int = 10_000,
    rng: Seed = 0,
    **options: Any,
) -> Backtest | BacktestGrid:
    """Forecast each row after the first `window` from the rows before it, and score the forecasts.

    A static model is refitted on moving windows, and each fit forecasts the `step` rows that follow its window. It
    takes a row's `X` as known in advance. If `X` holds that same day's factor returns, it is not: pass `factor_model`,
    so that the value at risk is forecast from earlier rows alone.

    `fit_dynamic` is fitted once, and then updated with each row. It forecasts its factors itself.

    Parameters
    ----------
    fit_function : callable
        Such as `fit_student_t` or `fit_dynamic`.
    X : array_like or data frame of shape (rows, features), or None
        The features.
    y : array_like or data frame of shape (rows,) or (rows, outputs)
        Oldest first, unless a pandas index of dates gives the order.
        An output that is NaN is left out of that row's score, loss and forecast. So is one that has
        fewer than `min_history` rows in the window, if that option is given. With `trials`, losses are counts.
    window : int
        The number of rows in each fit, or in the first fit of a dynamic model.
    step : int, default 1
        The number of rows between fits. A dynamic model is updated after every row, whatever `step` is.
    weights : array_like, dict, series, data frame, "equal", "minimum_variance" or callable, optional
        The holdings, or a table with a row of them for each row of `y`. By default, equal weights. A callable
        `function(fit, forecast)` returns the holdings of a row from the current fit and the row's joint distribution,
        which omits the outputs that are NaN in that row. With `factor_model`, that distribution is a normal with the
        mean and the covariance of the scenarios.
    portfolios : dict, optional
        Instead of `weights`: from each portfolio's name to anything that `weights` takes.
    level : float or sequence of float, default 0.99
        The confidence levels, each at least 0.5.
    tail : {"lower", "upper"}, default "lower"
        The tail that holds the losses: "lower" for returns, and "upper" for costs.
    factor_model : callable or "historical", optional
        A fit function for the distribution of `X`, such as `fit_student_t`. "historical" resamples rows of `X`, which
        keeps their skewness. Either sees the same windows and row weights as `fit_function`.
    factor_options : dict, optional
        For `factor_model` alone: its own `half_life` or `expanding`, or options of its fit function.
    n_scenarios : int, default 10,000
        The draws of the factors for each window.
    rng : int or numpy.random.Generator, default 0
        The seed or generator of the random draws.
    **options
        For `fit_rolling`, such as `half_life` and `expanding`, and for `fit_function`.

    Returns
    -------
    Backtest or BacktestGrid
        A grid if `portfolios` is given or `level` is a sequence.
        If several outputs have no joint distribution, as with `joint=False`, it holds the sums of their log scores,
        and no portfolio risk.

    Examples
    --------
    >>> returns = np.random.default_rng(0).standard_t(4, (500, 3)) / 100
    >>> result = pr.risk.backtest(pr.fit_student_t, None, returns, window=250, step=50)
    >>> result.n_observed
    250
    >>> portfolios = {"equal": "equal", "optimized": "minimum_variance"}
    >>> grid = pr.risk.backtest(pr.fit_normal, None, returns, window=250, portfolios=portfolios, level=[0.975, 0.99])
    >>> grid["optimized", 0.99].losses.shape
    (250,)
    """
    loss_sign, levels = get_loss_sign(tail), _read_levels(level)
    generator, n_scenarios = as_generator(rng), as_count("n_scenarios", n_scenarios)
    outcomes, specifications = as_outputs(y), _label_portfolios(weights, portfolios)
    tables = {label: values for label, values in specifications.items() if is_row_table(values)}
    require_same_index(y=y, **tables)
    inputs = {"y": y, "X": X, **tables}
    order, shape = find_time_order(**inputs), as_features(outcomes).shape
    dates = _find_dates(inputs)
    rules = [read_portfolio(values, label, y, shape, order) for label, values in specifications.items()]
    if order is not None:
        options = _sort_row_options(options, order, X=X, y=y)
        X, y, outcomes = sort_rows(X, order), sort_rows(y, order), outcomes[order]
        dates = None if dates is None else dates[order]
        if isinstance(factor_options, Mapping):
            factor_options = _sort_row_options(factor_options, order)
    plan = BacktestPlan(
        fit_function=fit_function,
        X=X,
        y=y,
        row_count=shape[0],
        window=as_count("window", window),
        step=as_count("step", step),
        options=options,
        factor_model=factor_model,
        factor_options=factor_options,
        scenario_count=n_scenarios,
        rng=generator,
    )
    periods, period_count = plan.create_periods()
    outcome_matrix, log_scores = as_features(outcomes), np.empty(shape[0])
    losses, risk = np.full((len(rules), shape[0]), np.nan), np.full((2, len(levels), len(rules), shape[0]), np.nan)
    for period in track_progress(periods, "Backtest", period_count):
        rows, observed = period.rows, outcome_matrix[period.rows, period.columns]
        if period.observations.trials is not None:
            observed = count_successes(observed, period.observations.trials)
        if shape[1] > 1 and not period.conditional.event_shape:
            _reject_portfolio_options(weights=weights, portfolios=portfolios, factor_model=factor_model)
            log_scores[rows] = _sum_log_scores(period.conditional, observed)
            continue
        is_held = ~np.isnan(observed)
        holdings = np.array([rule.compute_holdings(period, is_held) for rule in rules])
        risk[..., rows] = period.compute_risk(holdings, levels, tail)
        returns = np.vecdot(np.where(is_held, observed, 0), holdings)
        losses[:, rows] = np.where(holdings.any(axis=-1), loss_sign * returns, np.nan)
        log_scores[rows] = np.ravel(period.conditional.log_score(observed if outcomes.ndim == 2 else observed[:, 0]))
    shared_fields = encode_dates(None if dates is None else dates[window:])
    if options.get("dates") is not None:
        shared_fields = {"dates": convert_dates(options["dates"], "dates")[window:]}
    shared_fields |= {
        "rows": (np.arange(shape[0]) if order is None else order)[window:],
        "log_scores": log_scores[window:],
    }
    results = tuple(
        Backtest(
            losses=losses[portfolio_index, window:],
            value_at_risk=risk[0, level_index, portfolio_index, window:],
            expected_shortfall=risk[1, level_index, portfolio_index, window:],
            level=levels[level_index],
            **shared_fields,
        )
        for portfolio_index, level_index in np.ndindex(len(rules), len(levels))
    )
    if portfolios is None and np.ndim(level) == 0:
        return results[0]
    return BacktestGrid(portfolios=tuple(map(str, portfolios or ["portfolio"])), levels=levels, backtests=results)


def _find_dates(inputs: Mapping[str, Any]) -> pandas.Index | None:
    """Return the dates of the first input that has some."""
    for label, values in inputs.items():
        if (dates := find_index_dates(values, label)) is not None:
            # Text is parsed as UTC, although it seldom states a time zone.
            return pandas.DatetimeIndex(dates).tz_localize(None) if values.index.inferred_type == "string" else dates
    return None


def _read_levels(level: Any) -> tuple[float, ...]:
    levels = tuple(map(as_risk_level, level if np.ndim(level) else [level]))
    if not levels or len(set(levels)) < len(levels):
        raise ValueError(f"level must be one number or a sequence of distinct numbers, not {level!r}.")
    return levels


def _label_portfolios(weights: Portfolio, portfolios: object) -> dict[str, Portfolio]:
    """Return each portfolio under the label by which errors refer to it."""
    if portfolios is None:
        if isinstance(weights, Mapping) and any(
            np.ndim(value) or callable(value) or isinstance(value, Mapping | str | None) for value in weights.values()
        ):
            raise ValueError("A dict in weights maps outputs to numbers. Pass several portfolios as portfolios=.")
        return {"weights": weights}
    if weights is not None:
        raise ValueError("Pass weights for one portfolio or portfolios for several, not both.")
    if not isinstance(portfolios, Mapping) or not portfolios or not all(isinstance(name, str) for name in portfolios):
        raise ValueError(
            'portfolios must be a non-empty dict from names to holdings, such as {"a": [0.6, 0.4], "b": "equal"}.'
        )
    return {f"portfolios[{name!r}]": values for name, values in portfolios.items()}


def _reject_portfolio_options(**options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise ValueError(
                f"{name} needs a joint distribution of the outputs, but these were fitted separately, as with "
                "joint=False. Fit them jointly, or leave it out to get the log scores alone."
            )


def _sum_log_scores(distribution: Distribution, observed: FloatArray) -> FloatArray:
    """Return each row's log score under independent outputs. Missing outputs are left out."""
    is_missing = np.isnan(observed)
    return np.sum(distribution.log_score(np.where(is_missing, 0, observed)), axis=1, where=~is_missing)


def sort_rows(values: Any, order: IndexArray) -> Any:
    """Return `values` in this order, or unchanged if they do not have one entry for each row."""
    return take_rows(as_sliceable(values), order) if np.shape(values)[:1] == order.shape else values


def _sort_row_options(options: Mapping[str, Any], order: IndexArray, **data: Any) -> dict[str, Any]:
    """Return the options with the row inputs sorted. Sorting would hide an index that disagrees with that of `data`."""
    inputs = ObservationData.from_arguments(options).get_arguments()
    require_same_index(
        **{name: values for name, values in (data | inputs).items() if np.shape(values)[:1] == order.shape}
    )
    inputs |= {"dates": options["dates"]} if "dates" in options else {}
    return {**options} | {name: sort_rows(values, order) for name, values in inputs.items()}
