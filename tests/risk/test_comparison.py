import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, signal, stats

import probreg as pr
from probreg import risk
from tests.risk.samples import simulate_returns


def test_diebold_mariano_test_without_lags_equals_paired_t_test():
    first, second = np.random.default_rng(0).normal(size=(2, 40))
    assert_allclose(risk.diebold_mariano_test(first, second, lags=0)[:2], tuple(stats.ttest_rel(first, second)))
    assert risk.diebold_mariano_test(first, first) == (0, 1, 0, 0)


@pytest.mark.parametrize(("lags", "width"), [(3, 4), (None, 14)])
def test_diebold_mariano_test_standard_error_is_newey_west(lags, width):
    differences = np.random.default_rng(0).normal(size=100).cumsum()
    centered, kernel = differences - differences.mean(), linalg.toeplitz(np.maximum(1 - np.arange(100) / width, 0))
    result = risk.diebold_mariano_test(differences, np.zeros(100), lags=lags)
    assert result.std_error == pytest.approx(np.sqrt(centered @ kernel @ centered / (100 * (100 - width))))


@pytest.mark.parametrize(
    ("correlation", "mean", "low", "high"), [(0, 0, 0.03, 0.07), (0.6, 0, 0.03, 0.075), (0, 0.2, 0.8, 1)]
)
def test_diebold_mariano_test_has_size_and_power(correlation, mean, low, high):
    samples = mean + signal.lfilter([1], [1, -correlation], np.random.default_rng(0).standard_t(5, (1000, 500)))
    assert low < np.mean([risk.diebold_mariano_test(sample, 0 * sample).p_value < 0.05 for sample in samples]) < high


def test_diebold_mariano_test_aligns_backtests_by_date():
    returns = simulate_returns()[1]
    first = risk.backtest(pr.fit_student_t, None, returns, window=100, step=80, level=0.9)
    second = risk.backtest(pr.fit_normal, None, returns[30:], window=100, step=80, level=[0.9])
    assert risk.diebold_mariano_test(first, second) == risk.diebold_mariano_test(
        first.log_scores[30:], second[0.9].log_scores
    )
    errors = [(result.losses - result.value_at_risk)[-130:] for result in (first, second[0.9])]
    pinball = [np.maximum(0.9 * error, -0.1 * error) for error in errors]
    assert_allclose(
        risk.diebold_mariano_test(first, second, score="value_at_risk"), risk.diebold_mariano_test(*pinball[::-1])
    )
    other = risk.backtest(pr.fit_normal, None, returns, window=100, step=80, level=0.9, weights=[1, 0, 0, 0])
    with pytest.raises(ValueError, match="same losses"):
        risk.diebold_mariano_test(first, other, score="value_at_risk")


@pytest.mark.parametrize(
    ("second", "options", "message"),
    [
        ([1, 2], {}, "shapes are"),
        ([1, 2, np.nan], {}, "2 common rows"),
        ([1, -np.inf, 2], {}, "second has an infinite score in compared row 1"),
        ([3, 2, 1], {"lags": 2}, "at most 1"),
        ([3, 2, 1], {"score": "value_at_risk"}, "two backtests"),
    ],
)
def test_diebold_mariano_test_invalid_input_is_named(second, options, message):
    with pytest.raises(ValueError, match=message):
        risk.diebold_mariano_test([1, 2, 3], second, **options)
