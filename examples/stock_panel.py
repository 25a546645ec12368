"""Model a panel of returns on factors: fit, backtest, portfolio value at risk and a stress test.

    python examples/stock_panel.py RETURNS.csv FACTORS.csv

Each file is comma-separated UTF-8 with a header row. One column holds dates as year-month-day: the one named "date", or
else the first. The others hold returns as fractions, and an empty cell is missing. The example needs pandas.
"""

import argparse
import sys

import numpy as np
import pandas as pd
from panel_report import compare_tails

import probreg as pr

OPTIONS = {"shrinkage": "auto", "missing": "marginalize"}
WINDOW, HELD_OUT, HALF_LIFE, REFITS, LEVEL = 250, 120, 120, 60, 0.99
MAX_BACKTEST_ROWS = 1000
# With a shorter history, only the static models are fitted.
MIN_DYNAMIC_ROWS = 100
# An asset joins the model once it has this many rows for each coefficient.
ROWS_PER_COEFFICIENT = 4
DATE_FORM = r"\d{4}[-/.]?\d\d[-/.]?\d\d([ T].*)?|\d{4}-\d\d"


def read_returns(path: str) -> pd.DataFrame:
    """Return a file's returns by date, oldest first, or raise a ValueError that says what is wrong with it."""
    try:
        cells = pd.read_csv(path, header=None, dtype=str, encoding="utf-8-sig", skip_blank_lines=False)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"cannot be read ({str(error).strip()}). It must be comma-separated UTF-8 that starts with its header row."
        ) from error
    cells = cells.apply(lambda column: column.str.strip()).replace("", np.nan)
    cells = cells.dropna(how="all").dropna(axis=1, how="all").rename(index=lambda row: row + 1)
    if min(cells.shape) < 2:
        raise ValueError(
            "needs a header row, a column of dates and columns of returns, separated by commas (not ; or tabs)."
        )
    names, cells = cells.iloc[0].fillna(""), cells.iloc[1:]
    if names.str.fullmatch(DATE_FORM).any():
        raise ValueError("has a date in its first row. Add a header row that names the columns.")
    date_column = (names.str.lower() == "date").idxmax()
    dates, names = read_dates(cells.pop(date_column)), names.drop(date_column)
    if (is_ambiguous := names.duplicated() | (names == "")).any():
        raise ValueError(f"column {is_ambiguous.idxmax() + 1} needs a name of its own in the header row.")
    return read_numbers(cells.set_axis(names.tolist(), axis=1)).set_axis(dates.rename(None)).sort_index()


def read_dates(texts: pd.Series) -> pd.DatetimeIndex:
    days = texts.where(texts.str.fullmatch(DATE_FORM, na=False)).str.replace("[ T].*", "", regex=True)
    dates = pd.to_datetime(days, format="ISO8601", errors="coerce")
    for is_invalid, hint in (
        (dates.isna(), "is not a date. Write dates as year-month-day, and remove titles, notes and totals."),
        (dates.duplicated(), "repeats an earlier date. Keep one row for each."),
    ):
        if is_invalid.any():
            raise ValueError(f"line {is_invalid.idxmax()}: {texts.fillna('')[is_invalid.idxmax()]!r} {hint}")
    return pd.DatetimeIndex(dates)


def read_numbers(texts: pd.DataFrame) -> pd.DataFrame:
    numbers = texts.apply(pd.to_numeric, errors="coerce").astype(float)
    for is_invalid, hint in (
        (
            texts.notna() & ~np.isfinite(numbers),
            "is not a number. Write 0.0125 for 1.25%, and leave missing returns empty.",
        ),
        (numbers < -1, "is a loss of over 100%. Give returns as fractions, and leave missing returns empty."),
        ((numbers > 1) & (numbers.median() > 1), "looks like a price or a row number. Give returns as fractions."),
    ):
        if is_invalid.any(axis=None):
            line = is_invalid.any(axis=1).idxmax()
            name = is_invalid.loc[line].idxmax()
            raise ValueError(f"line {line}, column {name!r}: {texts.loc[line, name]!r} {hint}")
    return numbers


def align_dates(returns: pd.DataFrame, factors: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Keep the dates on which every factor, and some asset, has a return."""
    dates = returns.dropna(how="all").index.intersection(factors.dropna().index)
    if len(dates) < len(returns):
        print(f"Left out {len(returns) - len(dates)} dates that lack a factor or any return.")
    required_count = 2 * compute_min_history(factors)
    if len(dates) < required_count:
        raise ValueError(f"The files share {len(dates)} dates, and {factors.shape[1]} factors need {required_count}.")
    return factors.loc[dates], returns.loc[dates]


def compute_min_history(factors: pd.DataFrame) -> int:
    return ROWS_PER_COEFFICIENT * (factors.shape[1] + 1)


def select_assets_with_history(returns: pd.DataFrame, rows: slice, required_count: int) -> pd.DataFrame:
    """Keep the assets that have enough returns among some rows, and not all the same."""
    usable = (returns.iloc[rows].count() >= required_count) & (returns.iloc[rows].nunique() > 1)
    if not usable.any():
        raise ValueError(f"No asset has {required_count} returns that vary. Give a longer history or fewer factors.")
    if not usable.all():
        print(f"Left out {(~usable).sum()} assets with fewer than {required_count} returns, or with constant ones.")
    return returns.loc[:, usable]


def run_backtest(factors: pd.DataFrame, returns: pd.DataFrame) -> None:
    """Score each model's forecasts of the last rows, for equal holdings in the assets with a history before them."""
    min_history = compute_min_history(factors)
    window = min(max(WINDOW, 2 * min_history), 2 * len(returns) // 3)
    factors, returns = factors.tail(window + MAX_BACKTEST_ROWS), returns.tail(window + MAX_BACKTEST_ROWS)
    step = -(-(len(returns) - window) // REFITS)
    print(f"\nBacktest of equal holdings on the last {len(returns) - window} rows")
    returns = select_assets_with_history(returns, slice(window), min_history)
    print(f"The static models have windows of {window} rows and a half-life of {HALF_LIFE}, refitted every {step}")
    print(f"{'':10}{'score gain':>11}{f'breaches of the {LEVEL:.0%} VaR':>26}{'Kupiec p':>10}{'Christoffersen p':>18}")
    static = {"step": step, "half_life": HALF_LIFE, "min_history": min_history, **OPTIONS}
    # A day's factor returns are not known the day before, so every model forecasts them too.
    models = [
        ("normal", pr.fit_normal, static | {"factor_model": pr.fit_normal}),
        ("Student t", pr.fit_student_t, static | {"factor_model": "historical"}),
    ]
    if window >= MIN_DYNAMIC_ROWS:
        models.append(("dynamic", pr.fit_dynamic, {}))
    scores = []
    for label, function, options in models:
        result = pr.risk.backtest(function, factors, returns, window=window, level=LEVEL, **options)
        breaches = f"{result.n_breaches} ({result.n_observed * (1 - LEVEL):.1f} expected)"
        scores.append(result.log_score)
        p_values = f"{result.kupiec.p_value:10.3f}{result.christoffersen.p_value:18.3f}"
        print(f"{label:10}{scores[-1] - scores[0]:+11.2f}{breaches:>26}{p_values}")


def forecast_next_row(factors: pd.DataFrame, returns: pd.DataFrame) -> pr.distributions.Distribution:
    """Return the joint distribution of the next row's factors, followed by its returns."""
    if len(returns) >= MIN_DYNAMIC_ROWS:
        return pr.fit_dynamic(factors.to_numpy(), returns.to_numpy(), dates=returns.index).predict_dist(
            None, include_factors=True
        )[0]
    return pr.fit_student_t(None, np.hstack([factors, returns]), **OPTIONS).predict_dist(None)[0]


def report_risk(factors: pd.DataFrame, returns: pd.DataFrame) -> None:
    """Print the next period's risk of equal holdings in the assets that still trade."""
    print(f"\nRisk of equal holdings after {returns.index[-1]:%Y-%m-%d}")
    returns = returns.loc[:, returns.tail(5).notna().any()]
    returns = select_assets_with_history(returns, slice(None), compute_min_history(factors))
    forecast, factor_count = forecast_next_row(factors, returns), factors.shape[1]
    holdings = np.pad(np.full(returns.shape[1], 1 / returns.shape[1]), (factor_count, 0))
    portfolios = dict(zip(factors.columns, np.eye(factor_count, len(holdings)), strict=True))
    contributions = pr.risk.compute_factor_contributions(forecast, holdings, LEVEL, factors=portfolios).to_pandas()
    print(f"  {LEVEL:.0%} value at risk       {pr.risk.value_at_risk(forecast, holdings, LEVEL):7.2%}")
    print(f"  {LEVEL:.0%} expected shortfall  {pr.risk.expected_shortfall(forecast, holdings, LEVEL):7.2%}")
    for name, contribution in contributions["expected_shortfall"].items():
        print(f"    {name:22}{contribution:7.2%}")

    name, shock = factors.columns[0], -5 * factors.iloc[:, 0].std()
    # The factors have no holdings, and only the first is shocked.
    stressed = pr.risk.stress_test(forecast, {0: shock}, holdings)
    print(f"\nStress test: {name} returns {shock:.2%} (five standard deviations), and the rest moves with it")
    print(f"  mean return             {stressed.mean():7.2%}")
    print(f"  {LEVEL:.0%} value at risk       {stressed.value_at_risk(LEVEL, tail='lower'):7.2%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("returns", metavar="RETURNS.csv")
    parser.add_argument("factors", metavar="FACTORS.csv")
    arguments, tables = parser.parse_args(), []
    for path in (arguments.returns, arguments.factors):
        try:
            tables.append(read_returns(path))
        except ValueError as error:
            sys.exit(f"{path}: {error}")
    try:
        factors, returns = align_dates(*tables)
        held_out = min(HELD_OUT, len(returns) // 4)
        compare_tails(
            factors,
            select_assets_with_history(returns, slice(-held_out), compute_min_history(factors)),
            held_out,
            **OPTIONS,
        )
        returns = returns.loc[:, returns.nunique() > 1]
        run_backtest(factors, returns)
        report_risk(factors, returns)
    except ValueError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
