"""Hypothesis tests of forecasts of the value at risk and the expected shortfall."""

import math
from typing import NamedTuple

import numpy as np
lazy from scipy import special

from probreg._typing import DataLike, FloatArray
from probreg._validation import as_count, as_numbers, require_same_index
from probreg._validation.risk_levels import as_risk_level
from probreg.distributions.binomial import Binomial

# The squared coefficient of variation of a loss's excess over the value at risk, for a tail like that of a t with df=4.
_EXCESS_VARIANCE_RATIO = 2.0


class Kupiec(NamedTuple):
    """A likelihood ratio, and its p-value under the chi-squared distribution with one degree of freedom."""

    statistic: float
    p_value: float


class Christoffersen(NamedTuple):
    """Likelihood ratios and their chi-squared p-values: for conditional coverage, and for independence alone."""

    statistic: float
    p_value: float
    independence_statistic: float
    independence_p_value: float


class AcerbiSzekely(NamedTuple):
    """The statistic Z2, which is negative if the expected shortfall was too low, and its one-sided p-value."""

    statistic: float
    p_value: float


def _compute_likelihood_ratio(breach_count: int, row_count: int, rate: float) -> float:
    """Return twice the binomial log-likelihood at the observed rate, minus that at `rate`."""
    outcomes = ((breach_count, rate), (row_count - breach_count, 1 - rate))
    return max(2 * sum(count * math.log(count / (row_count * share)) for count, share in outcomes if count), 0.0)


def _read_series(values: DataLike, name: str) -> FloatArray:
    series = np.asarray(as_numbers(values, name), dtype=float)
    if series.ndim != 1:
        raise ValueError(f"{name} must have one value for each row, but its shape is {series.shape}.")
    return series


def kupiec_test(breaches: int, observations: int, level: float = 0.99) -> Kupiec:
    """Test whether a value at risk was breached at the rate 1 - level. A small p-value says that it was not.

    Parameters
    ----------
    breaches, observations : int
        The number of losses above the value at risk, and the number of forecasts.
    level : float, default 0.99
        At least 0.5.

    Returns
    -------
    Kupiec
        The statistic and its p-value.

    References
    ----------
    .. [1] Kupiec, P. H. (1995). Techniques for verifying the accuracy of risk measurement models. Journal of
       Derivatives 3, 73-84.

    Examples
    --------
    >>> round(pr.risk.kupiec_test(8, 250).p_value, 4)
    0.0054
    """
    breaches, observations = as_count("breaches", breaches, 0), as_count("observations", observations)
    level = as_risk_level(level)
    if breaches > observations:
        raise ValueError(f"There cannot be {breaches} breaches in {observations} observations. Swap the arguments.")
    return compute_kupiec_ratio(breaches, observations, level)


def compute_kupiec_ratio(breach_count: int, row_count: int, level: float) -> Kupiec:
    """Return Kupiec's test, without validation. A saved backtest may have any level."""
    statistic = _compute_likelihood_ratio(breach_count, row_count, 1 - level)
    return Kupiec(statistic, math.erfc(math.sqrt(statistic / 2)))


def christoffersen_test(breaches: DataLike, level: float = 0.99) -> Christoffersen:
    """Test whether a value at risk was breached at the rate 1 - level, independently of the previous row's breach.

    The alternative is a Markov chain, and the likelihoods are conditional on the first row. A small `p_value` says that
    the rate is wrong or that breaches cluster. A small `independence_p_value` says that they cluster.

    Parameters
    ----------
    breaches : array_like of bool, of shape (rows,)
        Whether each loss exceeded its value at risk, oldest first. Rows that are NaN are omitted.
    level : float, default 0.99
        At least 0.5.

    Returns
    -------
    Christoffersen
        The statistics, which have two degrees of freedom and one, and their p-values.

    References
    ----------
    .. [1] Christoffersen, P. F. (1998). Evaluating interval forecasts. International Economic Review 39, 841-862.

    Examples
    --------
    >>> breaches = np.isin(np.arange(500), [100, 101, 102, 300, 301])
    >>> pr.risk.christoffersen_test(breaches).p_value < 0.001
    True
    """
    level, series = as_risk_level(level), _read_series(breaches, "breaches")
    if (is_invalid := ~np.isnan(series) & (series != 0) & (series != 1)).any():
        raise ValueError(
            f"breaches must hold True or False, but row {is_invalid.argmax()} is {series[is_invalid][0]:g}. Pass "
            "losses > value_at_risk."
        )
    states = series[~np.isnan(series)].astype(np.intp)
    transitions = np.bincount(2 * states[:-1] + states[1:], minlength=4).reshape(2, 2).tolist()
    observed_rate = int(states[1:].sum()) / max(len(states) - 1, 1)
    coverage, independence = (
        sum(_compute_likelihood_ratio(counts[1], sum(counts), rate) for counts in transitions)
        for rate in (1 - level, observed_rate)
    )
    return Christoffersen(coverage, math.exp(-coverage / 2), independence, math.erfc(math.sqrt(independence / 2)))


def acerbi_szekely_test(
    losses: DataLike, value_at_risk: DataLike, expected_shortfall: DataLike, level: float = 0.99
) -> AcerbiSzekely:
    """Test whether an expected shortfall covered the losses. A small p-value says that it was too low.

    The statistic is 1 minus the mean of loss / ((1 - level) * expected shortfall), where only breaches count. It falls
    if breaches are too frequent or too large. Its null distribution is approximated by a binomial number of gamma
    terms, so the p-value needs no simulation.

    Parameters
    ----------
    losses, value_at_risk, expected_shortfall : array_like of shape (rows,)
        The realized losses and their forecasts. A row is omitted if any of them is NaN.
    level : float, default 0.99
        The level of both forecasts, at least 0.5.

    Returns
    -------
    AcerbiSzekely
        The statistic, whose mean is 0 for correct forecasts, and its p-value.

    References
    ----------
    .. [1] Acerbi, C. and Szekely, B. (2014). Backtesting expected shortfall. Risk 27(11), 76-81.
    """
    level = as_risk_level(level)
    inputs = {"losses": losses, "value_at_risk": value_at_risk, "expected_shortfall": expected_shortfall}
    require_same_index(**inputs)
    series = {name: _read_series(values, name) for name, values in inputs.items()}
    if len({len(values) for values in series.values()}) > 1:
        lengths = ", ".join(f"{name} has {len(values)}" for name, values in series.items())
        raise ValueError(f"Each input needs one value for each row, but {lengths}.")
    table = np.array(list(series.values()))
    is_observed = ~np.isnan(table).any(axis=0)
    if (is_invalid := is_observed & ((table[2] <= 0) | (table[2] < table[1]))).any():
        row = is_invalid.argmax()
        raise ValueError(
            f"expected_shortfall must be positive and at least value_at_risk, but row {row} has {table[2, row]:g} and "
            f"{table[1, row]:g}. Pass losses as positive numbers, and center them if the expected gain is larger."
        )
    observed, thresholds, shortfalls = table[:, is_observed]
    if not len(observed):
        return AcerbiSzekely(0.0, 1.0)
    is_breach = observed > thresholds
    total = float(np.sum(observed[is_breach] / shortfalls[is_breach]))
    statistic = 1 - total / (len(observed) * (1 - level))
    if total <= 0:
        return AcerbiSzekely(statistic, 1.0)
    # Given a breach, loss / expected shortfall has the mean 1 and this variance.
    variance = max(_EXCESS_VARIANCE_RATIO * np.mean((1 - thresholds / shortfalls) ** 2), 1e-12)
    counts = np.arange(1.0, len(observed) + 1)
    masses = Binomial(1 - level, len(observed)).pmf(counts)
    return AcerbiSzekely(statistic, float(np.sum(masses * special.gammaincc(counts / variance, total / variance))))
