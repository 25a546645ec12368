"""Test whether one model forecasts better than another."""

import math
from typing import Literal, NamedTuple

import numpy as np

from probreg._typing import DataLike, FloatArray, IndexArray
from probreg._validation import as_count, as_numbers, require_choice, require_same_index
from probreg.distributions.student_t import StudentT
from probreg.risk.backtests import Backtest, BacktestGrid

type ScoreName = Literal["log_score", "value_at_risk"]


class DieboldMariano(NamedTuple):
    """The t statistic, its two-sided p-value, and the first model's mean gain in score with its standard error."""

    statistic: float
    p_value: float
    mean_difference: float
    std_error: float


def _find_common_rows(first: Backtest, second: Backtest) -> tuple[IndexArray, IndexArray]:
    """Return the indices, in each backtest, of the rows that both have scored, oldest first."""
    keys: list[np.ndarray] = [
        result.dates
        for result in (first, second)
        if result.dates is not None and len(np.unique(result.dates)) == len(result.dates)
    ]
    _, left, right = np.intersect1d(*(keys if len(keys) == 2 else (first.rows, second.rows)), return_indices=True)
    order = np.argsort(left)
    return left[order], right[order]


def _compute_scores(result: Backtest, score: ScoreName) -> FloatArray:
    if score == "log_score":
        return result.log_scores
    return (result.losses - result.value_at_risk) * (~result.breaches - result.level)


def _select_backtest(result: Backtest | BacktestGrid | DataLike, score: ScoreName) -> Backtest | None:
    if not isinstance(result, BacktestGrid):
        return result if isinstance(result, Backtest) else None
    if score != "log_score" and len(result) > 1:
        raise ValueError(f"score={score!r} needs one portfolio and one level. Select them: result[portfolio, level].")
    return result.backtests[0]


def _read_paired_scores(
    first: Backtest | BacktestGrid | DataLike, second: Backtest | BacktestGrid | DataLike, score: ScoreName
) -> tuple[FloatArray, FloatArray]:
    left, right = _select_backtest(first, score), _select_backtest(second, score)
    if left is not None and right is not None:
        left_rows, right_rows = _find_common_rows(left, right)
        if score != "log_score":
            losses = left.losses[left_rows], right.losses[right_rows]
            tolerance = 1e-9 * np.nanmax(np.abs(losses), initial=0)
            if left.level != right.level or (np.abs(losses[0] - losses[1]) > tolerance).any():
                raise ValueError(
                    f"score={score!r} compares forecasts of the same losses at the same level, but the backtests "
                    "differ in their losses or their levels. Give both the same fixed weights and level."
                )
        return _compute_scores(left, score)[left_rows], _compute_scores(right, score)[right_rows]
    if left is not None or right is not None or score != "log_score":
        raise ValueError("Pass two backtests, or two arrays of scores without the argument score.")
    require_same_index(first=first, second=second)
    scores = np.asarray(as_numbers(first, "first"), float), np.asarray(as_numbers(second, "second"), float)
    if scores[0].ndim != 1 or scores[0].shape != scores[1].shape:
        raise ValueError(
            f"first and second need one score for each of the same rows, but their shapes are {scores[0].shape} and "
            f"{scores[1].shape}."
        )
    return scores


def diebold_mariano_test(
    first: Backtest | BacktestGrid | DataLike,
    second: Backtest | BacktestGrid | DataLike,
    *,
    score: ScoreName = "log_score",
    lags: int | None = None,
) -> DieboldMariano:
    """Test whether two models have the same mean score. A positive statistic favors the first.

    The standard error is Newey and West's, so the differences may be autocorrelated. The p-value is from a t
    distribution whose degrees of freedom account for the noise in that standard error.

    Parameters
    ----------
    first, second : Backtest, BacktestGrid, or array_like of shape (rows,)
        Backtests of the same outputs, which are compared on the rows or dates that both have scored. Alternatively,
        each row's score, oldest first, where higher is better. Rows with a NaN score are omitted.
    score : {"log_score", "value_at_risk"}, default "log_score"
        What to compare in backtests. "value_at_risk" is the negative quantile (pinball) loss of that forecast.
    lags : int, optional
        The number of autocovariances. By default, 1.3 times the square root of the number of rows, rounded down.
        With 0 this is the paired t test.

    Returns
    -------
    DieboldMariano

    References
    ----------
    .. [1] Diebold, F. X. and Mariano, R. S. (1995). Comparing predictive accuracy. Journal of Business and Economic
       Statistics 13, 253-263.
    .. [2] Lazarus, E., Lewis, D. J., Stock, J. H. and Watson, M. W. (2018). HAR inference: recommendations for
       practice. Journal of Business and Economic Statistics 36, 541-559.

    Examples
    --------
    >>> returns = np.random.default_rng(0).standard_t(3, 2000)
    >>> t = pr.risk.backtest(pr.fit_student_t, None, returns, window=500, step=500)
    >>> normal = pr.risk.backtest(pr.fit_normal, None, returns, window=500, step=500)
    >>> pr.risk.diebold_mariano_test(t, normal).statistic > 2
    True
    """
    require_choice("score", score, ("log_score", "value_at_risk"))
    scores = _read_paired_scores(first, second, score)
    for name, values in zip(("first", "second"), scores, strict=True):
        if (is_infinite := np.isinf(values)).any():
            raise ValueError(f"{name} has an infinite score in compared row {is_infinite.argmax()}, so it has no mean.")
    differences = scores[0] - scores[1]
    differences = differences[~np.isnan(differences)]
    if (row_count := len(differences)) < 3:
        raise ValueError(f"first and second have scores for {row_count} common rows, and the test needs at least 3.")
    lags = min(int(1.3 * math.sqrt(row_count)), row_count - 2) if lags is None else as_count("lags", lags, 0)
    if lags > row_count - 2:
        raise ValueError(f"lags={lags} is too large for {row_count} rows. Pass at most {row_count - 2}.")
    mean, width = float(differences.mean()), lags + 1
    # The Bartlett-weighted sum of autocovariances is the mean square of moving sums.
    cumulative = np.cumsum(np.pad(differences - mean, (width, lags)))
    moving_sums = cumulative[width:] - cumulative[:-width]
    # Subtracting the mean removes about `width` rows' worth of the variance.
    std_error = math.sqrt(np.sum(moving_sums**2) / (width * row_count * (row_count - width)))
    statistic = mean / std_error if std_error else math.copysign(math.inf, mean) if mean else 0.0
    df = (row_count - 1) * 3 * width / (2 * width**2 + 1)
    return DieboldMariano(statistic, float(2 * StudentT(df).sf(abs(statistic))), mean, std_error)
