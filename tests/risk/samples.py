"""Simulated panels of returns with clustered volatility."""

import functools

import numpy as np
import pandas as pd


@functools.cache
def simulate_returns(row_count=260):
    """Return one factor and four assets, indexed by date. Callers must not modify them."""
    rng, dates = np.random.default_rng(0), pd.bdate_range("2020-01-01", periods=row_count)
    volatility = 0.01 * np.exp(0.5 * np.sin(np.arange(row_count) / 15))[:, None]
    factor, residuals = volatility * rng.standard_t(6, (row_count, 1)), volatility * rng.standard_t(6, (row_count, 5))
    returns = factor * [0.5, 1, 1, 1.5] + 0.5 * residuals[:, :1] + residuals[:, 1:]
    return pd.DataFrame(factor, dates, ["index"]), pd.DataFrame(returns, dates, list("abcd"))
