"""Extreme predictors, extreme units, and responses outside the domain."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from probreg import families
from probreg.families import get_family

LOG_PROBABILITY = {
    "logit": (lambda x: -mp.log1p(mp.exp(-x)), lambda x: -mp.log1p(mp.exp(x))),
    "probit": (lambda x: mp.log(mp.ncdf(x)), lambda x: mp.log(mp.ncdf(-x))),
    "cloglog": (lambda x: mp.log(-mp.expm1(-mp.exp(x))), lambda x: -mp.exp(x)),
}


@pytest.mark.parametrize("link", LOG_PROBABILITY)
def test_binomial_derivatives_in_tails_match_mpmath(link):
    predictors = np.array([-800, -30, -9, -4.7, -0.1, 0, 2, 4] + [30, 800] * (link != "cloglog"))
    for y, function in zip((1, 0), LOG_PROBABILITY[link], strict=True):
        actual_values = families.Binomial(link).derivatives(np.full(len(predictors), y), predictors)
        with mp.workdps(230):
            expected_values = [
                [float(mp.diff(function, x, n, h=1e-9)) for x in map(mp.mpf, predictors)] for n in range(3)
            ]
        assert_allclose(
            [-actual_values[0], actual_values[1][:, 0], -actual_values[2][:, 0]], expected_values, 1e-12, 1e-190
        )


@pytest.mark.parametrize(
    ("family", "y", "predictor", "loss"),
    [
        (families.Poisson(), 3, -800, 3 * (np.log(3) + 800) - 3),
        (families.Poisson(), 0, -800, 0),
        (families.Poisson(), 3, 800, np.inf),
        (families.Gamma(), 1, 800, 799),
        (families.InverseGaussian(), 2, 800, 0.25),
        (families.Tweedie(power=1.5), 0, -800, 2 * np.exp(-400)),
        (families.Tweedie(power=1.5), 1, 800, 2 * np.exp(400)),
        (families.NegativeBinomial(dispersion=1), 1, -800, 800 - 2 * np.log(2)),
        (families.NegativeBinomial(dispersion=1), 0, 600, 600),
        (families.Binomial("cloglog"), 1, 800, 0),
        (families.Multinomial(classes=(0, 1)), 0, 50, np.exp(-50)),
        (families.Multinomial(classes=(0, 1)), 1, 900, 900),
    ],
)
def test_derivatives_at_extreme_predictors_are_not_clamped(family, y, predictor, loss, instruction_set):
    actual_values = family.derivatives([y], [predictor])
    assert_allclose(actual_values[0], loss, 1e-13)
    assert np.isinf(loss) or (np.isfinite(actual_values[1]).all() and np.isfinite(actual_values[2]).all())


@pytest.mark.parametrize("unit", [1e-18, 1e18])
@pytest.mark.parametrize(("name", "power"), [("poisson", 1), ("gamma", 2), ("inverse_gaussian", 3), ("tweedie", 1.5)])
def test_results_are_equivariant_to_units(name, power, unit):
    y, predictors, family = np.array([0.2, 1.5, 7]), np.array([0.3, 0.1, -1]), get_family(name)
    scaled = family.derivatives(y * unit, predictors + np.log(unit))
    for actual_values, expected_values in zip(scaled, family.derivatives(y, predictors), strict=True):
        assert_allclose(actual_values, expected_values * unit ** (2 - power), 1e-12)


@pytest.mark.parametrize(
    ("name", "link", "predictor"),
    [("poisson", "identity", -1), ("gamma", "inverse", -1), ("poisson", "sqrt", -1), ("binomial", "log", 0.1)],
)
def test_loss_at_invalid_mean_is_not_finite(name, link, predictor):
    assert not np.isfinite(get_family(name, link).derivatives([1, 0.5], [predictor] * 2)[0]).any()


@pytest.mark.parametrize(
    ("name", "bad"),
    [
        ("binomial", 2),
        ("poisson", -1),
        ("gamma", 0),
        ("inverse_gaussian", 0),
        ("tweedie", -1),
        ("negative_binomial", -1),
    ],
)
def test_require_domain_names_first_invalid_row(name, bad):
    y = np.ones(3000)
    y[[1500, 2900]] = bad
    with pytest.raises(ValueError, match=f"y is {bad} in row 1500, but the {name} family"):
        get_family(name).require_domain(y)


def test_zero_exposure_accepts_only_zero_response():
    y, size = np.array([0.0, 2.0]), np.zeros(2)
    for family in (families.Poisson(), families.Tweedie(), families.NegativeBinomial()):
        assert all(part[0] == 0 for part in family.derivatives(y, [1, 1], size=size))
        with pytest.raises(ValueError, match="exposure is 0 in row 1"):
            family.require_domain(y, None, size)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("gaussian",), {}, "family must be one of"),
        (("poisson", "exp"), {}, "link must be one of"),
        (("poisson",), {"power": 1.5}, "has no power"),
        (("poisson",), {"dispersion": 2}, "negative_binomial"),
        (("tweedie",), {"power": 0.5}, "power must be"),
        (("gamma",), {"dispersion": 0}, "dispersion must be"),
    ],
)
def test_invalid_options_raise(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        get_family(*arguments, **options)


def test_multinomial_encodes_and_validates_labels():
    family, codes = families.Multinomial().encode(np.array(["b", None, "a", "b"]), np.array([1.0, 0, 1, 1]))
    assert (family.classes, codes.tolist()) == (("a", "b"), [1, 0, 0, 1])
    family, codes = families.Multinomial().encode([7, 2, 7])
    assert (family.classes, codes.tolist()) == ((2, 7), [1, 0, 1])
    with pytest.raises(ValueError, match="row 1"):
        families.Multinomial().encode([1.0, np.nan, 2.0])
    with pytest.raises(ValueError, match="row 2"):
        family.encode([2, 7, 3])
