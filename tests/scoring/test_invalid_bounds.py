"""Errors for bounds that contradict each other, the outcomes or the family."""

import numpy as np
import pytest

import probreg as pr
from probreg.linear.distributional.api import fit_distributional
from probreg.nonlinear.tree.api import fit_tree

Y = np.array([1.0, 2, 3, 4, 5, 6])
ROW_3 = np.arange(6) == 3


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("normal", {"right_censored": ROW_3, "left_censored": ROW_3}, "in row 3. An outcome is censored on one side"),
        ("normal", {"right_censored": 2 * ROW_3}, "right_censored is 2 in row 3. It must be True or False"),
        ("normal", {"left_censored": np.where(ROW_3, np.nan, 0)}, "left_censored is nan in row 3"),
        ("normal", {"right_censored": ROW_3[:5]}, "right_censored has 5 rows"),
        ("normal", {"y_upper": Y - ROW_3}, "y is 4 and y_upper is 3 in row 3"),
        ("normal", {"y_upper": Y + 1, "right_censored": ROW_3}, "in row 3. The row is also marked"),
        ("normal", {"truncated_below": 9 * ROW_3}, "y is 4 and truncated_below is 9 in row 3"),
        ("normal", {"truncated_below": 9 * ROW_3, "right_censored": ROW_3}, "truncated_below is 9 in row 3"),
        ("normal", {"truncated_above": 3.5}, "y is 4 and truncated_above is 3.5 in row 3"),
        ("normal", {"truncated_below": 9 * ROW_3, "truncated_above": 8}, "in row 3. truncated_below must be less"),
        ("poisson", {"truncated_below": 1}, "y is 1 and truncated_below is 1 in row 0"),
        ("normal", {"right_censored": True}, "All outcomes are right-censored"),
        ("gamma", {"left_censored": Y > 0}, "All outcomes are left-censored"),
        ("gamma", {"right_censored": ~ROW_3, "sample_weight": 1.0 - ROW_3}, "All outcomes are right-censored"),
        ("gamma", {"y": Y * ~ROW_3, "left_censored": ROW_3}, "y is 0 in row 3, but the gamma family"),
        ("normal", {"y": np.where(ROW_3, np.inf, Y), "right_censored": ROW_3}, "in row 3. A censoring point"),
        ("normal", {"y": np.ones(6), "right_censored": ROW_3, "left_censored": ~ROW_3}, "censored at 1"),
        ("normal", {"y": np.column_stack([Y, Y**2]), "right_censored": ROW_3}, "right_censored needs one output"),
        ("multinomial", {"right_censored": ROW_3}, "no order of classes"),
        ("gamma", {"right_censored": ROW_3, "sample_weight": Y, "weight_type": "precision"}, "cannot be censored"),
    ],
)
@pytest.mark.parametrize("fit", [fit_distributional, fit_tree])
def test_fit_invalid_bounds_names_row_or_cause(fit, family, options, message):
    with pytest.raises(ValueError, match=message):
        fit(None, **{"y": Y} | options, family=family)


def test_fit_invalid_bounds_with_weight_zero_are_ignored():
    options = {"right_censored": np.where(ROW_3, np.nan, Y > 5), "truncated_below": 18 * ROW_3 - 9}
    fit = fit_distributional(None, Y, sample_weight=1.0 - ROW_3, **options)
    expected = fit_distributional(None, Y[~ROW_3], **{name: values[~ROW_3] for name, values in options.items()})
    assert fit.loglik == pytest.approx(expected.loglik, rel=1e-10)


def test_glm_regressor_censoring_shows_distributional_regressor():
    with pytest.raises(ValueError, match=r"DistributionalRegressor\('gamma'\).fit\(X, y, right_censored="):
        pr.GLMRegressor("gamma").fit(Y[:, None], Y, right_censored=ROW_3)
