"""Simulated panels of returns."""

import numpy as np
import pandas as pd


def simulate_garch(rng, row_count, series_count, df=6):
    """Return series with unit long-term variance, and their true standard deviations."""
    shocks = rng.standard_t(df, (row_count, series_count)) * np.sqrt(1 - 2 / df)
    deviations = np.ones(shocks.shape)
    for row in range(1, row_count):
        deviations[row] = np.sqrt(0.02 + (0.88 + 0.1 * shocks[row - 1] ** 2) * deviations[row - 1] ** 2)
    return shocks * deviations, deviations


def simulate_panel(row_count, output_count, factor_count=0, seed=0):
    """Return frames of daily factors, or None, and of outputs that also have a market and three sectors."""
    rng, dates = np.random.default_rng(seed), pd.bdate_range("2015-01-05", periods=row_count)
    factors, latent, specific = np.hsplit(
        simulate_garch(rng, row_count, factor_count + 4 + output_count)[0], [factor_count, factor_count + 4]
    )
    y = factors @ rng.normal(0.5, 0.5, (factor_count, output_count)) + specific * rng.uniform(0.7, 1.5, output_count)
    y += latent[:, :1] * rng.uniform(0.7, 1.3, output_count) + 0.5 * latent[:, 1 + np.arange(output_count) % 3]
    X = pd.DataFrame(factors / 100, dates).add_prefix("factor") if factor_count else None
    return X, pd.DataFrame(y / 100, dates).add_prefix("asset")


def take_rows(values, start, stop=None):
    return None if values is None else values.iloc[start:stop]
