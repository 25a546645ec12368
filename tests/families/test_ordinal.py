"""The cumulative link kernel and the order of its classes."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from probreg._core.families.family_arrays import FamilyRows
from probreg.families import Ordinal
from tests.families.derivative_checks import (
    assert_derivatives_match_differences,
    assert_expected_information_matches_sum,
)

ERRORS = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}


@pytest.mark.parametrize("class_count", [2, 3, 6])
@pytest.mark.parametrize("link", ERRORS)
def test_kernel_random_rows_matches_scipy_and_differences(link, class_count, instruction_set):
    rng, family = np.random.default_rng(0), Ordinal(link, tuple(range(class_count)))
    predictors, y = rng.normal(-1, 0.4, (45, class_count - 1)), rng.integers(0, class_count, 45)
    predictors[:, 0] += 1.5
    thresholds = np.cumsum(np.column_stack([np.zeros(45), np.exp(predictors[:, 1:])]), axis=1)
    masses = np.diff(ERRORS[link].cdf(thresholds - predictors[:, :1]), prepend=0, append=1)
    rows = FamilyRows(None, family.kernel(), y.astype(float))
    np.testing.assert_allclose(np.exp(-rows.derivatives(predictors)[0]), masses[np.arange(45), y], atol=1e-14)
    np.testing.assert_allclose(family.distribution(predictors).probabilities, masses, atol=1e-14)
    assert_derivatives_match_differences(rows, predictors)
    assert_expected_information_matches_sum(family, predictors[0], np.arange(class_count, dtype=float))


@pytest.mark.parametrize("location", [-200.0, 200.0])
def test_kernel_far_location_keeps_relative_accuracy(location):
    family, predictors = Ordinal(classes=(0, 1, 2)), np.array([[location, 0.0]])
    expected = -abs(location) + (np.log(np.e - 1) if location > 0 else np.log1p(-np.exp(-1)))
    assert -family.derivatives([1.0], predictors)[0][0] == pytest.approx(expected, rel=1e-13)
    assert family.distribution(predictors).log_score([1])[0] == pytest.approx(expected, rel=1e-13)


def test_encode_ordered_categorical_keeps_declared_order():
    y = pd.Series(pd.Categorical(["high", "low", "medium"], ["low", "medium", "high"], ordered=True))
    family, codes = Ordinal().encode(y)
    assert family.classes == ("low", "medium", "high")
    assert family.parameter_names == ("loc", "gap[medium]")
    assert codes.tolist() == [2, 0, 1]


def test_encode_text_without_order_raises():
    with pytest.raises(ValueError, match="text has no order"):
        Ordinal().encode(np.array(["high", "low", "medium"]))
    assert Ordinal(classes=["low", "medium", "high"]).encode(["high", "low"])[1].tolist() == [2, 0]
