"""Families: the distributions that a response can follow, as functions of a few predictors per row."""

from probreg.families.base import Family
from probreg.families.binomial import Binomial
from probreg.families.gamma import Gamma
from probreg.families.inverse_gaussian import InverseGaussian
from probreg.families.multinomial import Multinomial
from probreg.families.negative_binomial import NegativeBinomial
from probreg.families.normal import Normal
from probreg.families.poisson import Poisson
from probreg.families.registry import FAMILIES as FAMILIES
from probreg.families.registry import get_family
from probreg.families.tweedie import Tweedie
lazy from probreg.families.distributional import LocationScale, MeanDispersion, get_distributional
lazy from probreg.families.exponential import ExponentialFamily
lazy from probreg.families.objectives import BoostingObjective
lazy from probreg.families.ordinal import Ordinal

__all__ = [
    "Binomial",
    "BoostingObjective",
    "ExponentialFamily",
    "Family",
    "Gamma",
    "InverseGaussian",
    "LocationScale",
    "MeanDispersion",
    "Multinomial",
    "NegativeBinomial",
    "Normal",
    "Ordinal",
    "Poisson",
    "Tweedie",
    "get_distributional",
    "get_family",
]
