import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probreg as pr
from probreg import risk


def simulate_breaches(rng, row_count, rate, repeat_probability):
    """Return a Markov chain with this stationary rate of breaches."""
    probabilities, states = (rate * (1 - repeat_probability) / (1 - rate), repeat_probability), [False]
    for uniform in rng.random(row_count - 1).tolist():
        states.append(uniform < probabilities[states[-1]])
    return np.array(states)


def test_christoffersen_test_equals_g_tests_of_transitions():
    breaches = simulate_breaches(np.random.default_rng(0), 800, 0.06, 0.2)
    table = stats.contingency.crosstab(breaches[:-1], breaches[1:]).count
    independence = stats.chi2_contingency(table, correction=False, lambda_="log-likelihood")
    coverage = independence.statistic + risk.kupiec_test(breaches[1:].sum(), 799, 0.95).statistic
    expected = [coverage, stats.chi2(2).sf(coverage), independence.statistic, independence.pvalue]
    assert_allclose(risk.christoffersen_test(breaches, 0.95), expected)
    assert_allclose(risk.christoffersen_test(np.insert(breaches.astype(float), 5, np.nan), 0.95), expected)


@pytest.mark.parametrize(
    ("breaches", "statistic"), [([], 0), ([1], 0), ([0] * 101, -200 * np.log(0.99)), ([1] * 3, -4 * np.log(0.01))]
)
def test_christoffersen_test_constant_series_has_no_dependence(breaches, statistic):
    assert_allclose(risk.christoffersen_test(breaches), [statistic, np.exp(-statistic / 2), 0, 1])


@pytest.mark.parametrize(
    ("rate", "repeat_probability", "low", "high"),
    [(0.025, 0.025, 0.02, 0.07), (0.025, 0.25, 0.85, 1), (0.05, 0.05, 0.95, 1)],
)
def test_christoffersen_test_has_size_and_power(rate, repeat_probability, low, high):
    rng = np.random.default_rng(0)
    samples = (simulate_breaches(rng, 1500, rate, repeat_probability) for _ in range(500))
    assert low <= np.mean([risk.christoffersen_test(sample, 0.975).p_value < 0.05 for sample in samples]) <= high


def simulate_shortfall_tests(df, row_count, level, shortfall_factor=1.0):
    rng, quantile = np.random.default_rng(0), stats.t.ppf(level, df)
    shortfall = stats.t.pdf(quantile, df) * (df + quantile**2) / (df - 1) / (1 - level)
    scales = np.exp(rng.normal(size=row_count))
    forecasts = scales * quantile, scales * shortfall * shortfall_factor
    losses = scales * rng.standard_t(df, (600, row_count))
    return np.transpose([risk.acerbi_szekely_test(sample, *forecasts, level) for sample in losses])


@pytest.mark.parametrize(("df", "row_count", "level"), [(3, 250, 0.975), (100, 250, 0.99), (4, 1000, 0.975)])
def test_acerbi_szekely_test_correct_forecast_has_nominal_size(df, row_count, level):
    statistics, p_values = simulate_shortfall_tests(df, row_count, level)
    assert abs(statistics.mean()) < 3 * stats.sem(statistics)
    assert 0.025 < np.mean(p_values < 0.05) < 0.075


def test_acerbi_szekely_test_detects_low_shortfall_with_correct_value_at_risk():
    assert np.mean(simulate_shortfall_tests(3, 2500, 0.975, 0.7)[1] < 0.05) > 0.75


def test_acerbi_szekely_test_statistic_matches_definition():
    result = risk.acerbi_szekely_test([3.0, 0, np.nan, -1, 5], [2.0] * 5, [3.0, 3, 3, 3, 4], 0.75)
    assert result.statistic == pytest.approx(1 - (3 / 3 + 5 / 4) / (4 * 0.25))
    assert risk.acerbi_szekely_test([0.0, 1], [2.0, 2], [3.0, 3]) == (1, 1)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (risk.christoffersen_test, [[0, 0.3]], "row 1 is 0.3"),
        (risk.christoffersen_test, [np.zeros((3, 2))], r"shape is \(3, 2\)"),
        (risk.acerbi_szekely_test, [[1, 2], [1], [2, 2]], "value_at_risk has 1"),
        (risk.acerbi_szekely_test, [[1, 2], [-1, -1], [-2, -2]], "must be positive"),
    ],
)
def test_coverage_tests_invalid_input_is_named(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)


JOINT, DRAWS = pr.distributions.MultivariateNormal([0, 0], np.eye(2)), np.random.default_rng(0).normal(size=(50, 2))


@pytest.mark.parametrize(
    "call",
    [
        lambda level: risk.value_at_risk(JOINT, None, level),
        lambda level: risk.value_at_risk(DRAWS, None, level),
        lambda level: risk.expected_shortfall(JOINT, None, level),
        lambda level: risk.expected_shortfall(DRAWS, None, level),
        lambda level: risk.compute_asset_contributions(JOINT, None, level),
        lambda level: risk.compute_factor_contributions(JOINT, None, level),
        lambda level: risk.backtest(pr.fit_normal, None, DRAWS, window=40, level=level),
        lambda level: risk.backtest(pr.fit_normal, None, DRAWS, window=40, level=[0.99, level]),
        lambda level: risk.kupiec_test(1, 100, level),
        lambda level: risk.christoffersen_test([0, 1], level),
        lambda level: risk.acerbi_szekely_test([0], [1], [2], level),
    ],
)
def test_risk_function_level_below_half_raises(call):
    call(0.5)
    with pytest.raises(ValueError, match=r"level=0.025 is below 0.5.*level=0.975"):
        call(0.025)
