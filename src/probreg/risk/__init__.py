"""Portfolio risk from a predictive distribution: value at risk, contributions, stress tests, scenarios and backtests.

A loss is positive. Outputs are taken to be returns, so the losses are in the lower tail; `tail="upper"` is for costs.
"""

from probreg.risk.backtesting import backtest
from probreg.risk.backtests import Backtest, BacktestGrid, BacktestSummary
from probreg.risk.comparison import DieboldMariano, diebold_mariano_test
from probreg.risk.contributions import Contributions, compute_asset_contributions, compute_factor_contributions
from probreg.risk.coverage_tests import (
    AcerbiSzekely,
    Christoffersen,
    Kupiec,
    acerbi_szekely_test,
    christoffersen_test,
    kupiec_test,
)
from probreg.risk.holdings import compute_minimum_variance_weights
from probreg.risk.portfolio import expected_shortfall, scenarios, stress_test, value_at_risk

__all__ = [
    "AcerbiSzekely",
    "Backtest",
    "BacktestGrid",
    "BacktestSummary",
    "Christoffersen",
    "Contributions",
    "DieboldMariano",
    "Kupiec",
    "acerbi_szekely_test",
    "backtest",
    "christoffersen_test",
    "compute_asset_contributions",
    "compute_factor_contributions",
    "compute_minimum_variance_weights",
    "diebold_mariano_test",
    "expected_shortfall",
    "kupiec_test",
    "scenarios",
    "stress_test",
    "value_at_risk",
]
