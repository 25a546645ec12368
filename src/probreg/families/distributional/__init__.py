"""Families in which every parameter, and not only the mean, comes from a predictor."""

from probreg.families.distributional.base import Distributional
from probreg.families.distributional.location_scale import MAX_LOG_DF, LocationScale
from probreg.families.distributional.mean_dispersion import MeanDispersion
from probreg.families.distributional.parameters import Limit, Parameter
from probreg.families.distributional.selection import get_distributional, get_family_prototype

__all__ = [
    "MAX_LOG_DF",
    "Distributional",
    "Limit",
    "LocationScale",
    "MeanDispersion",
    "Parameter",
    "get_distributional",
    "get_family_prototype",
]
