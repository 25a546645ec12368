"""Inverse links and their derivatives, on arrays."""

import math

import numpy as np

from probreg._core.distributions.special import exp
from probreg._core.families.family import invert_probability_link
from probreg._typing import FloatArray

PROBABILITY_LINKS = ("logit", "probit", "cloglog")


def apply_link(link: str, values: FloatArray) -> FloatArray:
    """Return the predictor of each mean, under any link but the probit and the cloglog."""
    with np.errstate(divide="ignore", invalid="ignore"):
        if link == "logit":
            return np.log(values) - np.log1p(-values)
        return {"identity": np.positive, "log": np.log, "sqrt": np.sqrt, "inverse": np.reciprocal}[link](values)


def invert_link(link: str, predictor: FloatArray) -> FloatArray:
    """Return the mean at each predictor."""
    if link in PROBABILITY_LINKS:
        return invert_probability_link(link, predictor)[0]
    if link == "log":
        return exp(predictor)
    with np.errstate(over="ignore", divide="ignore"):
        return {"identity": np.positive, "inverse": np.reciprocal, "sqrt": np.square}[link](predictor)


def compute_mean_derivative(link: str, predictor: FloatArray) -> FloatArray | float:
    """Return the derivative of the mean with respect to the predictor."""
    with np.errstate(over="ignore", divide="ignore"):
        match link:
            case "identity":
                return 1.0
            case "log":
                return np.exp(predictor)
            case "inverse":
                return -1 / np.square(predictor)
            case "sqrt":
                return 2 * predictor
            case "logit":
                return np.multiply(*invert_probability_link(link, predictor))
            case "probit":
                return np.exp(-0.5 * np.square(predictor)) / math.sqrt(2 * math.pi)
        return np.exp(predictor - np.exp(predictor))
