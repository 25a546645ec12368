"""Predictive distributions: immutable, batched over rows, with the method names of SciPy's frozen distributions."""

from probreg.distributions.base import Distribution

# Each distribution is loaded on first use, so that a fit pays only for its own.
lazy from probreg.distributions.binomial import Binomial
lazy from probreg.distributions.categorical import Categorical
lazy from probreg.distributions.continuous.beta import Beta
lazy from probreg.distributions.continuous.box_cox_t import BoxCoxT
lazy from probreg.distributions.continuous.gb2 import GB2
lazy from probreg.distributions.continuous.generalized_pareto import GeneralizedPareto
lazy from probreg.distributions.continuous.log_logistic import LogLogistic
lazy from probreg.distributions.continuous.log_normal import LogNormal
lazy from probreg.distributions.continuous.skew_t import SkewT
lazy from probreg.distributions.continuous.weibull import Weibull
lazy from probreg.distributions.discrete.beta_binomial import BetaBinomial
lazy from probreg.distributions.discrete.ordinal import Ordinal
lazy from probreg.distributions.discrete.scaled_count import ScaledCount
lazy from probreg.distributions.discrete.zero_modified import Hurdle, ZeroInflated
lazy from probreg.distributions.gamma import Gamma
lazy from probreg.distributions.inverse_gaussian import InverseGaussian
lazy from probreg.distributions.losses.compound import Compound
lazy from probreg.distributions.losses.layer import Layer
lazy from probreg.distributions.losses.portfolio import PortfolioLoss
lazy from probreg.distributions.mixture import Mixture
lazy from probreg.distributions.multivariate import MultivariateNormal, MultivariateStudentT
lazy from probreg.distributions.negative_binomial import NegativeBinomial
lazy from probreg.distributions.normal import Normal
lazy from probreg.distributions.poisson import Poisson
lazy from probreg.distributions.shocks.multivariate import MultivariateShockSum
lazy from probreg.distributions.shocks.univariate import ShockSum
lazy from probreg.distributions.student_t import StudentT
lazy from probreg.distributions.tweedie import Tweedie
lazy from probreg.distributions.univariate import Univariate

__all__ = [
    "GB2",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "BoxCoxT",
    "Categorical",
    "Compound",
    "Distribution",
    "Gamma",
    "GeneralizedPareto",
    "Hurdle",
    "InverseGaussian",
    "Layer",
    "LogLogistic",
    "LogNormal",
    "Mixture",
    "MultivariateNormal",
    "MultivariateShockSum",
    "MultivariateStudentT",
    "NegativeBinomial",
    "Normal",
    "Ordinal",
    "Poisson",
    "PortfolioLoss",
    "ScaledCount",
    "ShockSum",
    "SkewT",
    "StudentT",
    "Tweedie",
    "Univariate",
    "Weibull",
    "ZeroInflated",
]


def __dir__() -> list[str]:
    return __all__


# The lambda defers the import of Layer.
Distribution._create_layer = lambda severity, deductible, limit: Layer(severity, deductible, limit)
