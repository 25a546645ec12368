"""The result of `fit_dynamic`."""

import dataclasses
import datetime
from collections.abc import Sequence
from typing import Self

import numpy as np

from probreg._runtime.threads import blas_guard
from probreg._typing import BoolArray, DataLike, FloatArray, IndexArray, SupportsShape
from probreg._validation import (
    as_count,
    as_features,
    as_flag,
    as_new_features,
    as_outputs,
    require_finite,
    require_same_index,
)
from probreg.distributions.base import Distribution
from probreg.distributions.shocks.multivariate import MultivariateShockSum
from probreg.timeseries.volatility.calendar import Dates, convert_to_days
from probreg.timeseries.volatility.forecast import Forecast, build_forecast
from probreg.timeseries.volatility.inputs import (
    convert_dates,
    convert_series_to_row,
    find_informative_rows,
    join_rows,
    read_dates,
    reject_other_units,
    require_later_date,
    select_fitted_columns,
)
from probreg.timeseries.volatility.regressions import Regressions
from probreg.timeseries.volatility.schedule import RefitSchedule
from probreg.timeseries.volatility.state import PanelState, compute_return_scales

type DateLike = str | int | datetime.date | np.datetime64
type DatesLike = DateLike | Sequence[DateLike] | SupportsShape

MAX_HORIZON = 10_000
_MIN_ACTIVE_COUNT, _ACTIVE_ROW_COUNT = 20, 10


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class DynamicFit:
    """The state of a dynamic panel model after its last row. It is immutable: `update` returns a new one.

    Attributes
    ----------
    last_date : numpy.datetime64 or None
        The date of the last row that had one.
    feature_names, output_names : tuple of str, or None
        The column names of `X` and `y`, if they had any.
    parameter_uncertainty : bool
        Whether `predict_dist` includes the estimation error.
    """

    state: PanelState
    regressions: Regressions
    schedule: RefitSchedule
    last_date: np.datetime64 | None
    min_return: float
    feature_names: tuple[str, ...] | None
    output_names: tuple[str, ...] | None
    is_univariate: bool
    parameter_uncertainty: bool
    n_threads: int | None

    @property
    def n_obs(self) -> int:
        """The number of rows so far, without those in which every output is 0 or missing."""
        return self.state.row_count

    @property
    def n_features(self) -> int:
        """The number of factors."""
        return self.state.factor_count

    @property
    def n_outputs(self) -> int:
        """The number of outputs."""
        return self.state.output_count

    @property
    def is_active(self) -> BoolArray:
        """Whether each output has had 20 values, and one in the last 10 rows. Other forecasts are mostly priors."""
        counts, recent_rows = (
            self.state.return_magnitudes[-1],
            self.state.history.get_rows("scaled")[-_ACTIVE_ROW_COUNT:],
        )
        return ((counts >= _MIN_ACTIVE_COUNT) & ~np.isnan(recent_rows).all(axis=0))[self.n_features :]

    def update(self, X: DataLike | None, y: DataLike | float, *, dates: DatesLike | None = None) -> Self:
        """Return the fit after more rows. This fit stays valid, also if the rows are rejected.

        Parameters
        ----------
        X : array_like or data frame of shape (rows, factors), or None
            The factors' returns in the same rows, if the fit has factors.
        y : array_like or data frame of shape (rows, outputs) or (outputs,)
            The rows that follow the fit's, oldest first. NaN is a missing value. With one output, a vector is rows,
            and a number is one row.
        dates : date or array_like of shape (rows,), optional
            By default, the pandas index of `y` or `X`. Rows without dates are taken to fall on the next trading days.

        Returns
        -------
        DynamicFit
        """
        y = convert_series_to_row(y) if self.n_outputs > 1 else np.ravel(y) if np.isscalar(y) else y
        outputs = as_outputs(select_fitted_columns(y, self.output_names, "y"))
        outputs = outputs[None] if outputs.ndim == 1 and self.n_outputs > 1 else as_features(outputs)
        if outputs.shape[1] != self.n_outputs:
            raise ValueError(
                f"y has {outputs.shape[1]} columns, but the fit has {self.n_outputs} outputs. Pass the same columns."
            )
        if X is None and self.n_features:
            raise ValueError(
                f"X is None, but the fit has {self.n_features} factors. Pass their returns in the new rows."
            )
        X = convert_series_to_row(X) if self.n_features > 1 else X
        require_same_index(y=y, X=X if self.n_features > 1 or len(outputs) > 1 else None)
        factors = None if X is None else self._read_factors(X)
        rows = join_rows(factors, outputs, self.feature_names, self.output_names)
        row_dates = read_dates(dates, len(rows), self.last_date, y=y, X=X)
        scales = compute_return_scales(self.state.get_return_levels(self.state.return_magnitudes))
        scales, count = np.where(self.state.return_magnitudes[-1] == 0, np.nan, scales), self.n_features
        reject_other_units(rows[:, count:], scales[count:], "y", self.output_names)
        if count:
            reject_other_units(rows[:, :count], scales[:count], "X", self.feature_names)
        with blas_guard:
            schedule, state, regressions = advance_model(self.schedule, self.state, rows, row_dates, self.n_threads)
        return dataclasses.replace(
            self,
            state=state,
            regressions=regressions or self.regressions,
            schedule=schedule,
            last_date=self.last_date if row_dates is None else row_dates[-1],
            min_return=float(np.fmin.reduce(rows[:, self.n_features :], axis=None, initial=self.min_return)),
        )

    def _read_factors(self, X: object) -> FloatArray:
        factors = as_new_features(X, self.n_features, self.feature_names)
        require_finite(factors, "X", names=self.feature_names)
        return factors

    def _find_days(self, date: DateLike | None, horizon: int) -> IndexArray | None:
        first_day = None
        if date is not None:
            if len(dates := convert_dates(date, "date")) != 1 or np.isnat(dates[0]):
                raise ValueError(f"date must be the one date of the next row, not {date!r}.")
            require_later_date(dates[0], self.last_date, "date")
            first_day = int(convert_to_days(dates)[0])
        return None if self.state.calendar is None else self.state.calendar.find_next_days(horizon, first_day)

    def predict_dist(
        self,
        X: DataLike | None = None,
        *,
        date: DateLike | None = None,
        horizon: int = 1,
        compound: bool = True,
        include_factors: bool = False,
    ) -> Distribution:
        """Return the distribution of the next row, or of the return over the next `horizon` rows.

        Parameters
        ----------
        X : array_like or data frame of shape (scenarios, factors), optional
            The factors' returns in the next row. Each row of `X` is a scenario for that one row. With None, the
            factors are forecast too, and integrated out.
        date : date or str, optional
            The date of the next row. By default, the next trading day. Only fits to daily or weekly dates use it.
        horizon : int, default 1
            The number of rows. Above 1, the filters are simulated with a fixed seed, and `X` must be None.
        compound : bool, default True
            Whether the return over several rows is the product of 1 + y, less 1, which needs simple returns as
            fractions. With False it is the sum, as for log returns, percentages or profits.
        include_factors : bool, default False
            With `X=None`, return the joint distribution of the factors followed by the outputs.

        Returns
        -------
        MultivariateShockSum
            With one row for each row of `X`, or a single row. It is univariate if `y` was a vector.
        """
        horizon, include_factors = as_count("horizon", horizon), as_flag("include_factors", include_factors)
        is_compounded = as_flag("compound", compound) and horizon > 1
        factors = np.empty((1, 0)) if X is None else self._read_factors(X)
        self._check_prediction_options(horizon, is_compounded, include_factors, has_factors=factors.shape[1] > 0)
        days, count, names = self._find_days(date, horizon), self.n_features, self.output_names
        with blas_guard:
            forecast = build_forecast(
                self.state,
                self.regressions,
                horizon=horizon,
                days=days,
                parameter_uncertainty=self.parameter_uncertainty,
            )
            if factors.shape[1]:
                forecast, count = forecast.condition_on_factors(factors), 0
        loc, loadings = _compound_locations(forecast, horizon) if is_compounded else forecast.loc, forecast.loadings
        if count and include_factors:
            if names or self.feature_names:
                factor_names = self.feature_names or tuple(f"x{index}" for index in range(count))
                names = factor_names + (names or tuple(f"y{index}" for index in range(self.n_outputs)))
        elif count:
            loc, loadings = loc[count:], loadings[count:]
        distribution = MultivariateShockSum._from_loadings(
            np.broadcast_to(loc, (len(factors), len(loadings))),
            loadings,
            forecast.shocks,
            names=names,
            unmixing=forecast.unmixing if len(loadings) == len(forecast.loadings) else None,
            compounded=is_compounded,
        )
        return distribution.marginal(0) if self.is_univariate and len(loadings) == 1 else distribution

    def _check_prediction_options(
        self, horizon: int, is_compounded: bool, include_factors: bool, has_factors: bool
    ) -> None:
        if horizon > MAX_HORIZON:
            raise ValueError(f"horizon is {horizon:,}, and the limit is {MAX_HORIZON:,}. Fit rows of a longer period.")
        if has_factors and (horizon > 1 or include_factors):
            option = f"horizon={horizon}" if horizon > 1 else "include_factors=True"
            raise ValueError(
                f"{option} forecasts the factors, so X must be None. To give their returns over a horizon, pass "
                "include_factors=True and call condition() on the result."
            )
        if is_compounded and self.min_return < -1:
            raise ValueError(
                f"horizon={horizon} compounds simple returns as fractions, but y has held {self.min_return:g}, "
                "which is below -1. Divide percentages by 100, or pass compound=False for the sum of the rows."
            )

    def predict(self, X: DataLike | None = None) -> FloatArray:
        """Return the mean of the next row.

        Parameters
        ----------
        X : array_like or data frame of shape (scenarios, factors), optional
            As in `predict_dist`.

        Returns
        -------
        ndarray of shape (scenarios, outputs), or (scenarios,) if `y` was a vector
        """
        return self.predict_dist(X).mean()

    def __repr__(self) -> str:
        return f"DynamicFit(outputs={self.n_outputs}, factors={self.n_features}, n_obs={self.n_obs})"


def _compound_locations(forecast: Forecast, horizon: int) -> FloatArray:
    """Return the mean log returns under which the expected return compounds the rows' mean returns."""
    variances = forecast.loadings**2 @ forecast.shocks.deviations**2
    return horizon * np.log1p(np.maximum(forecast.loc / horizon, -0.99)) - variances / 2


def advance_model(
    schedule: RefitSchedule, state: PanelState, rows: FloatArray, dates: Dates | None, n_threads: int | None
) -> tuple[RefitSchedule, PanelState, Regressions | None]:
    """Return the schedule and the state after `rows`, and the regressions if they were refitted."""
    is_used, days = find_informative_rows(rows[:, state.factor_count :]), None
    if state.calendar is not None:
        days = state.calendar.find_next_days(len(rows)) if dates is None else convert_to_days(dates)
    schedule, state, records = schedule.run_filters(
        state, rows[is_used], None if days is None else days[is_used], n_threads
    )
    if state.calendar is not None and days is not None and not is_used[-1]:
        # The day after a skipped row is the next one to expect.
        calendar = state.calendar.advance_days(days[-1:], np.zeros((1, state.output_count), np.uint8))[0]
        state = dataclasses.replace(state, calendar=calendar)
    if records is None:
        return schedule, state, None
    return schedule, state, Regressions.from_records(records, state.has_specific_shocks, n_threads)
