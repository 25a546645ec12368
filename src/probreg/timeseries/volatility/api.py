"""Fit a joint distribution whose scales, tails and correlations follow the recent rows."""

import numpy as np

from probreg._runtime.threads import blas_guard, count_threads
from probreg._typing import DataLike
from probreg._validation import as_count, as_flag, as_number, as_outputs, get_column_names, require_same_index
from probreg.timeseries.volatility.calendar import Calendar
from probreg.timeseries.volatility.inputs import (
    find_informative_rows,
    join_rows,
    read_dates,
    reject_gross_returns,
    reject_prices,
    require_varying_factors,
)
from probreg.timeseries.volatility.result import DatesLike, DynamicFit, advance_model
from probreg.timeseries.volatility.schedule import MIN_ROW_COUNT, RefitSchedule
from probreg.timeseries.volatility.state import PanelState

__all__ = ["DynamicFit", "fit_dynamic"]

# A refit holds about ten square matrices of this order: 8 GB.
MAX_OUTPUT_COUNT, MAX_FACTOR_COUNT = 10_000, 100


def fit_dynamic(
    X: DataLike | None,
    y: DataLike,
    *,
    dates: DatesLike | None = None,
    correlation_half_life: float = 500,
    refit_interval: int = 63,
    parameter_uncertainty: bool = True,
    n_threads: int | None = None,
) -> DynamicFit:
    """Fit the joint distribution of the next row of returns, with scales, tails and correlations that change in time.

    Each output is a sum of independent heavy-tailed shocks: one for each factor, one for the market, and one specific
    to each output. The shocks' scales and tails are regressions on exponential averages of the past.

    Parameters
    ----------
    X : array_like or data frame of shape (rows, factors), or None
        The returns of known factors, in the same rows as `y`.
    y : array_like or data frame of shape (rows, outputs) or (rows,)
        Returns in any one unit, oldest first: at least 80 rows. NaN is a missing value, and so is a zero that follows
        two others in its column. A row in which every output is 0 or NaN is skipped.
    dates : array_like of shape (rows,), optional
        By default, the pandas index of `y` or `X`. With daily or weekly dates, the model learns that jumps recur.
    correlation_half_life : float, default 500
        The number of rows over which a row's weight in the long-term correlation halves. At least 40.
    refit_interval : int, default 63
        The number of rows between refits of the long-term correlation. The regressions are refitted a quarter as often,
        and the filters follow every row.
    parameter_uncertainty : bool, default True
        Whether predictions are widened for the errors of the scale regressions.
    n_threads : int, optional
        By default, all available cores. The result does not depend on it.

    Returns
    -------
    DynamicFit

    References
    ----------
    .. [1] Engle, R. F., Ledoit, O. and Wolf, M. (2019). Large dynamic covariance matrices. Journal of Business and
       Economic Statistics 37, 363-375.
    .. [2] Ledoit, O. and Wolf, M. (2022). Quadratic shrinkage for large covariance matrices. Bernoulli 28, 1519-1547.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> returns = (rng.standard_t(5, (501, 1)) + rng.standard_t(4, (501, 3))) / 100
    >>> fit = pr.fit_dynamic(None, returns[:500])
    >>> fit.predict_dist(None)[0].cov().shape
    (3, 3)
    >>> fit.update(None, returns[500:]).n_obs
    501
    """
    half_life = as_number("correlation_half_life", correlation_half_life, 40, closed="both")
    schedule = RefitSchedule(interval=as_count("refit_interval", refit_interval))
    parameter_uncertainty = as_flag("parameter_uncertainty", parameter_uncertainty)
    count_threads(n_threads)
    require_same_index(y=y, X=X)
    outputs, feature_names, output_names = as_outputs(y), get_column_names(X) or None, get_column_names(y)
    output_count = outputs.size // len(outputs)
    if output_count > MAX_OUTPUT_COUNT:
        raise ValueError(f"y has {output_count:,} outputs, and the limit is {MAX_OUTPUT_COUNT:,}. Select fewer.")
    rows = join_rows(X, outputs, feature_names, output_names)
    if (factor_count := rows.shape[1] - output_count) > MAX_FACTOR_COUNT:
        raise ValueError(f"X has {factor_count:,} factors, and the limit is {MAX_FACTOR_COUNT}. Select fewer columns.")
    row_dates, factors, returns = read_dates(dates, len(rows), None, y=y, X=X), *np.hsplit(rows, [factor_count])
    if (row_count := np.count_nonzero((np.abs(returns) > 0).any(axis=1))) < MIN_ROW_COUNT:
        raise ValueError(
            f"The history is too short: y has {row_count} rows that are not all 0 or NaN, and fit_dynamic needs "
            f"at least {MIN_ROW_COUNT} rows. Pass more rows, or use fit_student_t."
        )
    require_varying_factors(factors[find_informative_rows(returns)], feature_names)
    for values, label, names in (returns, "y", output_names), (factors, "X", feature_names):
        reject_prices(values, label, names)
        reject_gross_returns(values, label, names)

    calendar = None if row_dates is None or output_count == 1 else Calendar.from_dates(row_dates, output_count)
    state = PanelState.create_empty(factor_count, output_count, half_life, calendar)
    with blas_guard:
        schedule, state, regressions = advance_model(schedule, state, rows, row_dates, n_threads)
    assert regressions is not None
    return DynamicFit(
        state=state,
        regressions=regressions,
        schedule=schedule,
        last_date=None if row_dates is None else row_dates[-1],
        min_return=float(np.nanmin(returns)),
        feature_names=feature_names,
        output_names=output_names,
        is_univariate=outputs.ndim == 1,
        parameter_uncertainty=parameter_uncertainty,
        n_threads=n_threads,
    )
