"""`fit_rolling` for `fit_dynamic`: one fit of the first window, and then updates."""

import itertools
from collections.abc import Iterator

from probreg._validation import take_rows
from probreg.timeseries.schedule import Schedule
from probreg.timeseries.volatility.inputs import read_dates
from probreg.timeseries.volatility.result import DynamicFit


class DynamicWindowFitter:
    """The filters discount old rows themselves, so no row leaves: `window` is the length of the first fit."""

    def check_data(self, schedule: Schedule[DynamicFit]) -> None:
        if schedule.min_history is not None:
            raise ValueError(
                f"min_history={schedule.min_history} is for static fits. fit_dynamic forecasts every output from its "
                "first row, so leave it out."
            )
        read_dates(schedule.options.get("dates"), schedule.y.shape[0], None, y=schedule.y, X=schedule.X)

    def fit_windows(self, schedule: Schedule[DynamicFit]) -> Iterator[DynamicFit]:
        X, y = schedule.X, schedule.y
        dates = read_dates(schedule.options.get("dates"), y.shape[0], None, y=y, X=X)
        fit = schedule.fit_window(schedule.windows[0], dates=None if dates is None else dates[schedule.windows[0]])
        yield fit
        for rows in itertools.starmap(slice, itertools.pairwise(schedule.windows.ends)):
            try:
                fit = fit.update(
                    None if X is None else take_rows(X, rows),
                    take_rows(y, rows),
                    dates=None if dates is None else dates[rows],
                )
            except ValueError as error:
                raise ValueError(
                    f"In the update that starts at row {rows.start}, counting from there: {error}"
                ) from error
            yield fit
