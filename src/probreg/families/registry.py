"""The families that a fit accepts by name."""

import dataclasses
import functools
import importlib
from numbers import Real
from typing import Any

from probreg._core.families.family import LINKS
from probreg._typing import FloatOrAuto, LinkName
from probreg._validation import as_number, is_auto, require_choice
from probreg.families.base import DispersionFamily, Family
from probreg.families.binomial import Binomial
from probreg.families.gamma import Gamma
from probreg.families.inverse_gaussian import InverseGaussian
from probreg.families.multinomial import Multinomial
from probreg.families.negative_binomial import NegativeBinomial
from probreg.families.normal import Normal
from probreg.families.poisson import Poisson
from probreg.families.tweedie import Tweedie

# The families of GLMs. Each name is also that of a kernel in _core/simd/families.
FAMILIES: dict[str, type[Family]] = {
    family.name: family
    for family in (Normal, Binomial, Poisson, Gamma, InverseGaussian, Tweedie, NegativeBinomial, Multinomial)
}
# The families that have no GLM form, with their classes in this package, which are imported on first use.
DISTRIBUTIONAL_FAMILIES: dict[str, str] = {
    "lognormal": "continuous.lognormal.LogNormal",
    "weibull": "continuous.weibull.Weibull",
    "loglogistic": "continuous.loglogistic.LogLogistic",
    "generalized_pareto": "continuous.generalized_pareto.GeneralizedPareto",
    "gb2": "continuous.gb2.GB2",
    "skew_t": "continuous.skew_t.SkewT",
    "box_cox_t": "continuous.box_cox_t.BoxCoxT",
    "beta": "continuous.beta.Beta",
    "ordinal": "ordinal.Ordinal",
    "zero_inflated_poisson": "zero_modified.ZeroInflatedPoisson",
    "zero_inflated_negative_binomial": "zero_modified.ZeroInflatedNegativeBinomial",
    "hurdle_poisson": "zero_modified.HurdlePoisson",
    "hurdle_negative_binomial": "zero_modified.HurdleNegativeBinomial",
}
_FAMILY_BY_POWER = {0: "normal", 1: "poisson", 2: "gamma", 3: "inverse_gaussian"}


def list_family_classes() -> list[str]:
    """Return the module and name of every registered class, relative to `probreg`."""
    glm_paths = [f"{family.__module__.removeprefix('probreg.')}.{family.__name__}" for family in FAMILIES.values()]
    return glm_paths + [f"families.{path}" for path in DISTRIBUTIONAL_FAMILIES.values()]


def import_family_class(name: str) -> type[Family]:
    """Return the class of a name in `DISTRIBUTIONAL_FAMILIES`."""
    module, _, class_name = DISTRIBUTIONAL_FAMILIES[name].rpartition(".")
    return getattr(importlib.import_module(f"probreg.families.{module}"), class_name)


def get_family(
    family: str | Family, link: LinkName | None = None, *, power: FloatOrAuto = "auto", dispersion: FloatOrAuto = "auto"
) -> Family:
    """Return the family that a fit's options describe.

    Parameters
    ----------
    family : str or Family
        "normal", "binomial", "poisson", "gamma", "inverse_gaussian", "tweedie", "negative_binomial" or "multinomial".
    link : str, optional
        "identity", "log", "logit", "probit", "cloglog", "inverse" or "sqrt". By default, the family's default.
    power : float or "auto"
        Tweedie's power, between 1 and 2. The powers 0, 1, 2 and 3 give the normal, Poisson, gamma and inverse
        Gaussian families.
    dispersion : float or "auto"
        "auto" leaves it, like the power, as the family has it: to be estimated, unless a family object fixes it.

    Returns
    -------
    Family

    Examples
    --------
    >>> pr.families.get_family("tweedie", power=1.5)
    Tweedie(link='log', dispersion=None, power=1.5)
    """
    if link is not None and not isinstance(link, str):
        require_choice("link", link, LINKS)
    if not isinstance(family, Family):
        if isinstance(family, str) and family in DISTRIBUTIONAL_FAMILIES:
            raise ValueError(f"family is {family!r}, which is no GLM family. Fit it with DistributionalRegressor.")
        require_choice("family", family, FAMILIES)
        if "power" in FAMILIES[family].shape_parameters and isinstance(power, Real) and power in _FAMILY_BY_POWER:
            family, link, power = _FAMILY_BY_POWER[int(float(power))], link or ("log" if power else None), "auto"
        family = _create_default_family(family)
    changes: dict[str, Any] = {} if link is None or link == family.link else {"link": link}
    if not is_auto(power):
        if "power" not in family.shape_parameters or not isinstance(family, DispersionFamily):
            raise ValueError(
                f"power is {power!r}, but the {family.name} family has no power. Omit it, or pass family='tweedie'."
            )
        changes["power"] = as_number("power", power, 1, 2, closed="neither")
    if not is_auto(dispersion):
        closed = "left" if family.has_shape_dispersion else "neither"
        value = as_number("dispersion", dispersion, closed=closed)
        if isinstance(family, DispersionFamily):
            changes["dispersion"] = value
        elif value != 1:
            raise ValueError(
                f"The {family.name} family's dispersion is 1, not {value:g}. Omit dispersion; for counts that vary "
                "more than their mean, pass family='negative_binomial'."
            )
    return dataclasses.replace(family, **changes) if changes else family


@functools.cache
def _create_default_family(name: str) -> Family:
    return FAMILIES[name]()
