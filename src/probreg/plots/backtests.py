"""The plot of a backtest's losses against its forecasts."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from probreg._runtime.optional import import_extra
from probreg._validation import require_choice
from probreg.plots.axes import GUIDE_COLOR, POINT_COLOR, SERIES_COLORS, add_legend, prepare_axes
lazy from probreg.risk.backtests import Backtest, BacktestGrid

type Backtests = Backtest | BacktestGrid | Mapping[Any, Backtest | BacktestGrid]


def _select_backtests(results: object, portfolio: str | None) -> list[Backtest]:
    if isinstance(results, Backtest):
        return [results]
    if not isinstance(results, BacktestGrid):
        raise ValueError(f"results must come from probreg.risk.backtest, but it has a {type(results).__name__}.")
    name = results.portfolios[0] if portfolio is None and len(results.portfolios) == 1 else portfolio
    require_choice("portfolio", name, results.portfolios)
    return [results[str(name), level] for level in results.levels]


def backtest(results: Backtests, *, portfolio: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw each row's loss, its forecast value at risk, and the breaches, along the dates or the row indices.

    With a single forecast, the expected shortfall is drawn too.

    Parameters
    ----------
    results : Backtest, BacktestGrid, or dict of them
        A grid gives one line for each level. A dict maps the names of models to their backtests.
    portfolio : str, optional
        The portfolio to draw, if a grid has several.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    by_name = results if isinstance(results, Mapping) else {"": results}
    series = [(str(name), result) for name, item in by_name.items() for result in _select_backtests(item, portfolio)]
    if not series or not all(result.n_observed for _, result in series):
        raise ValueError("results has no losses to draw. Pass the backtest of one output, or of a joint model.")
    has_dates = all(result.dates is not None and result.dates.dtype.kind == "M" for _, result in series)
    ax = prepare_axes(ax, "Date" if has_dates else "Row", "Loss")
    entries: list[Any] = []
    drawn_losses = None
    for (name, result), color in zip(series, itertools.cycle(SERIES_COLORS), strict=False):
        x = result.dates if has_dates and result.dates is not None else result.rows
        if drawn_losses is None or not np.array_equal(result.losses, drawn_losses, equal_nan=True):
            ax.plot(x, drawn_losses := result.losses, ".", color=GUIDE_COLOR, markersize=2, zorder=1)
        (line,) = ax.plot(x, result.value_at_risk, color=color, linewidth=1)
        (markers,) = ax.plot(
            x[result.breaches], result.losses[result.breaches], "o", color=color, ms=5, mec=POINT_COLOR, zorder=3
        )
        counts = f"{result.n_breaches} breaches, {result.n_observed * (1 - result.level):.1f} expected"
        entries.append(((line, markers), f"{name} {100 * result.level:g}% VaR: {counts}".lstrip()))
        if len(series) == 1:
            (shortfall,) = ax.plot(x, result.expected_shortfall, color=SERIES_COLORS[1], linewidth=0.7, zorder=1)
            entries.append((shortfall, f"{100 * result.level:g}% expected shortfall"))
    if has_dates:
        formatter = import_extra("matplotlib.dates", "plot").ConciseDateFormatter
        ax.xaxis.set_major_formatter(formatter(ax.xaxis.get_major_locator()))
    # The legend goes above the data.
    low, high = ax.get_ylim()
    ax.set_ylim(low, high + 0.08 * min(len(entries), 6) * (high - low))
    add_legend(ax, entries)
    return ax
