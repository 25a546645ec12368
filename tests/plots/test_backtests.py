import pytest
from numpy.testing import assert_array_equal

import probreg as pr
from tests.risk.samples import simulate_returns

figure = pytest.importorskip("matplotlib.figure")


def run_backtest(**options):
    return pr.risk.backtest(pr.fit_normal, None, simulate_returns()[1], window=60, step=50, **options)


def test_backtest_plot_draws_losses_forecasts_and_breaches_by_date():
    result = run_backtest(level=0.9)
    losses, threshold, breaches, shortfall = pr.plots.backtest(result, ax=figure.Figure().subplots()).lines
    assert_array_equal(losses.get_xdata(), simulate_returns()[1].index[60:])
    assert_array_equal(losses.get_ydata(), result.losses)
    assert_array_equal(threshold.get_ydata(), result.value_at_risk)
    assert_array_equal(shortfall.get_ydata(), result.expected_shortfall)
    assert_array_equal(breaches.get_ydata(), result.losses[result.losses > result.value_at_risk])


def test_backtest_plot_of_grid_needs_portfolio_and_shows_names_literally():
    grid = run_backtest(level=[0.9, 0.975], portfolios={"a": None, "b": "minimum_variance"})
    with pytest.raises(ValueError, match=r"portfolio must be one of.*a.*b"):
        pr.plots.backtest(grid)
    ax = pr.plots.backtest({r"$\invalid$": grid}, portfolio="b", ax=figure.Figure().subplots())
    ax.figure.draw_without_rendering()
    expected = rf"$\invalid$ 97.5% VaR: {grid['b', 0.975].n_breaches} breaches, 5.0 expected"
    assert ax.get_legend().get_texts()[1].get_text() == expected
