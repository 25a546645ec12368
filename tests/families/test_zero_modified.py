"""The zero-inflated and hurdle kernels, against SciPy's count distributions."""

import numpy as np
import pytest
from scipy import special, stats

from probreg._core.families.family_arrays import FamilyRows
from probreg.families.distributional import get_distributional, get_family_prototype
from probreg.families.predictive import RowUncertainty
from tests.families.derivative_checks import (
    assert_derivatives_match_differences,
    assert_expected_information_matches_sum,
)

NAMES = ["zero_inflated_poisson", "zero_inflated_negative_binomial", "hurdle_poisson", "hurdle_negative_binomial"]


def compute_log_mass(name, y, predictors, exposure):
    mean, zero = exposure * np.exp(predictors[:, 0]), special.expit(predictors[:, -1])
    size = np.exp(-predictors[:, 1])
    counts = stats.poisson(mean) if name.endswith("poisson") else stats.nbinom(size, size / (size + mean))
    if name.startswith("hurdle"):
        return np.log(np.where(y == 0, zero, (1 - zero) * counts.pmf(y) / counts.sf(0)))
    return np.log((y == 0) * zero + (1 - zero) * counts.pmf(y))


@pytest.mark.parametrize("name", NAMES)
def test_kernel_random_rows_matches_scipy_and_differences(name, instruction_set):
    rng, family = np.random.default_rng(0), get_family_prototype(name)
    predictors, y = rng.normal(0, 1.5, (101, family.n_predictors)), rng.poisson(1.2, 101).astype(float)
    exposure, weights = rng.uniform(0.2, 3, 101), rng.integers(0, 3, 101).astype(float)
    expected = compute_log_mass(name, y, predictors, exposure)
    rows = FamilyRows(None, family.kernel(), y, weights, exposure)
    np.testing.assert_allclose(rows.derivatives(predictors)[0], -weights * expected, rtol=1e-10)
    np.testing.assert_allclose(family.distribution(predictors, exposure).log_score(y), expected, rtol=1e-10)
    assert_derivatives_match_differences(rows, predictors)


@pytest.mark.parametrize("log_mean", [-3.0, 0.0, 2.5])
@pytest.mark.parametrize("name", NAMES)
def test_kernel_expected_information_is_score_covariance(name, log_mean):
    family = get_family_prototype(name)
    predictors = [log_mean, *[-0.5] * family.has_shape_dispersion, 0.4]
    tolerance = 0.04 if family.has_shape_dispersion else 1e-9
    assert_expected_information_matches_sum(family, predictors, np.arange(500.0), tolerance=tolerance)


@pytest.mark.parametrize("name", NAMES)
def test_kernel_extreme_predictors_stay_finite(name):
    family = get_family_prototype(name)
    grid = np.meshgrid([0.0, 1, 40], [-25.0, 0, 9], *[[-25.0, 0, 16]] * family.has_shape_dispersion, [-30.0, 0, 12])
    y, *columns = (values.ravel() for values in grid)
    predictors = np.column_stack(columns)
    for expected in (False, True):
        terms = family.derivatives(y, predictors, expected=expected)
        assert all(np.isfinite(values).all() for values in terms)
    np.testing.assert_allclose(-terms[0], family.distribution(predictors).log_score(y), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("name", NAMES)
def test_build_row_predictive_with_uncertainty_keeps_mean_and_widens(name):
    rng, family = np.random.default_rng(1), get_family_prototype(name)
    predictors = rng.normal(0, 2, (50, family.n_predictors))
    uncertainty = RowUncertainty(rng.uniform(0.01, 0.5, (50, 1)), np.full(50, 0.9), np.full(50, np.inf))
    predictive = family.build_row_predictive(predictors.copy(), None, None, uncertainty)
    np.testing.assert_allclose(predictive.mean(), family.mean(predictors), rtol=1e-11)
    assert (predictive.var() > family.distribution(predictors).var()).all()


@pytest.mark.parametrize("value", [-1, 0.5])
@pytest.mark.parametrize("name", NAMES)
def test_get_distributional_invalid_count_names_row(name, value):
    with pytest.raises(ValueError, match=r"in row 2, .* a whole number"):
        get_distributional(name, np.array([0, 3, value, 1.0]))
