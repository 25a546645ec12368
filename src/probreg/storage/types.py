"""The classes that a saved file may hold.

A key is written in files, and never changes. Its value is the current module and name of the class.
"""

import importlib

from probreg.families.registry import list_family_classes

STORED_TYPES = {
    "Information": "_linalg.information.Information",
    "RowScatter": "_linalg.row_scatter.RowScatter",
    "DiagonalScatter": "_linalg.scatter.DiagonalScatter",
    "FactorScatter": "_linalg.scatter.FactorScatter",
    "FullScatter": "_linalg.scatter.FullScatter",
    "BetaBinomial": "distributions.beta_binomial.BetaBinomial",
    "Binomial": "distributions.binomial.Binomial",
    "Categorical": "distributions.categorical.Categorical",
    "Gamma": "distributions.gamma.Gamma",
    "InverseGaussian": "distributions.inverse_gaussian.InverseGaussian",
    "Mixture": "distributions.mixture.Mixture",
    "MultivariateNormal": "distributions.multivariate.MultivariateNormal",
    "MultivariateStudentT": "distributions.multivariate.MultivariateStudentT",
    "NegativeBinomial": "distributions.negative_binomial.NegativeBinomial",
    "Normal": "distributions.normal.Normal",
    "Poisson": "distributions.poisson.Poisson",
    "ScaledCount": "distributions.scaled_count.ScaledCount",
    "StudentT": "distributions.student_t.StudentT",
    "Tweedie": "distributions.tweedie.Tweedie",
    "Beta": "distributions.continuous.beta.Beta",
    "BoxCoxT": "distributions.continuous.box_cox_t.BoxCoxT",
    "GB2": "distributions.continuous.gb2.GB2",
    "GeneralizedPareto": "distributions.continuous.generalized_pareto.GeneralizedPareto",
    "LogLogistic": "distributions.continuous.log_logistic.LogLogistic",
    "LogNormal": "distributions.continuous.log_normal.LogNormal",
    "SkewT": "distributions.continuous.skew_t.SkewT",
    "Weibull": "distributions.continuous.weibull.Weibull",
    "Ordinal": "distributions.discrete.ordinal.Ordinal",
    "Hurdle": "distributions.discrete.zero_modified.Hurdle",
    "ZeroInflated": "distributions.discrete.zero_modified.ZeroInflated",
    "Compound": "distributions.losses.compound.Compound",
    "Layer": "distributions.losses.layer.Layer",
    "PortfolioLoss": "distributions.losses.portfolio.PortfolioLoss",
    "BayesianRegressor": "estimators.bayes.BayesianRegressor",
    "BoostedRegressor": "estimators.boosted.BoostedRegressor",
    "NormalRegressor": "estimators.elliptical.NormalRegressor",
    "StudentTRegressor": "estimators.elliptical.StudentTRegressor",
    "Encoder": "_formula.encoding.Encoder",
    "GLMClassifier": "estimators.classifier.GLMClassifier",
    "GLMRegressor": "estimators.glm.GLMRegressor",
    "JointNormal": "estimators.joint.JointNormal",
    "JointStudentT": "estimators.joint.JointStudentT",
    "NeuralRegressor": "estimators.neural.NeuralRegressor",
    "SmoothTerm": "_formula.additive.smooths.SmoothTerm",
    "SmoothMargin": "_formula.additive.smooths.SmoothMargin",
    "GroupTerm": "_formula.additive.groups.GroupTerm",
    "GroupFactor": "_formula.additive.groups.GroupFactor",
    "Variable": "_formula.variables.Variable",
    "LocationScaleFamily": "families.distributional.location_scale.LocationScale",
    "MeanDispersionFamily": "families.distributional.mean_dispersion.MeanDispersion",
    "DistributionalRegressor": "estimators.distributional.DistributionalRegressor",
    "DistributionalFit": "linear.distributional.result.DistributionalFit",
    "TreeRegressor": "estimators.tree.TreeRegressor",
    "TreeFit": "nonlinear.tree.result.TreeFit",
    "Inference": "inference.coefficients.Inference",
    "Test": "inference.coefficients.Test",
    "FitStatistics": "inference.statistics.FitStatistics",
    "BayesFit": "linear.bayes.result.BayesFit",
    "EllipticalFit": "linear.elliptical.result.EllipticalFit",
    "EllipticalFits": "linear.elliptical.batch_result.EllipticalFits",
    "GLMFit": "linear.glm.result.GLMFit",
    "GLMFits": "linear.glm.batch_result.GLMFits",
    "GLMPath": "linear.glm.path.GLMPath",
    "AdditiveFit": "linear.mixed.result.AdditiveFit",
    "TermFit": "linear.mixed.result.TermFit",
    "JointFit": "linear.joint.result.JointFit",
    "Moments": "linear.elliptical.moments.Moments",
    "LevelsFit": "linear.fixed_effects.normal_levels.LevelsFit",
    "BoostedFit": "nonlinear.boosting.api.BoostedFit",
    "NeuralFit": "nonlinear.neural.api.NeuralFit",
    "Units": "nonlinear.training.sample.Standardizer",
    "FeatureScaling": "nonlinear.training.scaling.FeatureScaling",
    "Forest": "nonlinear.boosting.boosters.Forest",
    "Backtest": "risk.backtests.Backtest",
}
# The key of a registered family is the name of its class, which therefore never changes.
STORED_TYPES |= {f"{path.rpartition('.')[2]}Family": path for path in list_family_classes()}


def import_stored_class(name: str) -> type:
    module, _, attribute = STORED_TYPES[name].rpartition(".")
    return getattr(importlib.import_module(f"probreg.{module}"), attribute)
