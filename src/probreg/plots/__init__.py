"""Plots of predictive distributions and of their calibration. They need matplotlib, from the "plot" extra.

Each function draws on `ax`, or on a new figure, and returns the axes. `distributions` is one prediction, or a dict
from a model's name to its prediction. Names are shown literally, never parsed as mathtext.
"""

from probreg.plots.api import calibration_curve, fan, mahalanobis, pit_histogram, qq
from probreg.plots.backtests import backtest
from probreg.plots.family_checks import centiles, rootogram, worm
from probreg.plots.rates import actual_expected, lift
from probreg.plots.term_effects import term, terms

__all__ = [
    "actual_expected",
    "backtest",
    "calibration_curve",
    "centiles",
    "fan",
    "lift",
    "mahalanobis",
    "pit_histogram",
    "qq",
    "rootogram",
    "term",
    "terms",
    "worm",
]
