"""Probabilistic regression: predict the whole distribution of the outputs given the inputs."""

from probreg._core.runtime import forks as _forks  # noqa: F401 (it must see every fork from now on)
from probreg.errors import (
    ConvergenceWarning,
    FitWarning,
    RankWarning,
    SeparationWarning,
    SingularScatterError,
    SingularScatterWarning,
    UnboundedLikelihoodError,
)

# Each name is loaded on first use, so that the functions never pay for scikit-learn.
lazy from probreg import distributions as distributions
lazy from probreg import families as families
lazy from probreg import inference as inference
lazy from probreg import plots as plots
lazy from probreg import risk as risk
lazy from probreg import scoring as scoring
lazy from probreg import weights as weights
lazy from probreg._config import get_include, show_config
lazy from probreg._data.design import Design, Factor
lazy from probreg._version import __version__ as __version__
lazy from probreg.estimators.bayes import BayesianRegressor
lazy from probreg.estimators.boosted import BoostedRegressor
lazy from probreg.estimators.classifier import GLMClassifier
lazy from probreg.estimators.distributional import DistributionalRegressor
lazy from probreg.estimators.dynamic import DynamicRegressor
lazy from probreg.estimators.elliptical import NormalRegressor, StudentTRegressor
lazy from probreg.estimators.glm import GLMRegressor
lazy from probreg.estimators.joint import JointNormal, JointStudentT
lazy from probreg.estimators.neural import NeuralRegressor
lazy from probreg.estimators.ranking import rank_families
lazy from probreg.estimators.tree import TreeRegressor
lazy from probreg.linear.bayes.api import fit_bayes
lazy from probreg.linear.bayes.result import BayesFit
lazy from probreg.linear.distributional.result import DistributionalFit
lazy from probreg.linear.elliptical.batch_result import EllipticalFits
lazy from probreg.linear.elliptical.normal import fit_normal
lazy from probreg.linear.elliptical.result import EllipticalFit
lazy from probreg.linear.elliptical.student_t import fit_student_t
lazy from probreg.linear.glm.api import fit_glm
lazy from probreg.linear.glm.batch_result import GLMFits
lazy from probreg.linear.glm.path import GLMPath, fit_glm_path
lazy from probreg.linear.glm.result import GLMFit
lazy from probreg.linear.joint.api import fit_joint
lazy from probreg.linear.joint.result import JointFit
lazy from probreg.nonlinear.boosting.api import BoostedFit
lazy from probreg.nonlinear.neural.api import NeuralFit
lazy from probreg.nonlinear.tree.result import TreeFit
lazy from probreg.scoring import predict_dist
lazy from probreg.storage import load, save
lazy from probreg.timeseries.rolling import RollingFits, fit_rolling
lazy from probreg.timeseries.volatility.api import fit_dynamic
lazy from probreg.timeseries.volatility.result import DynamicFit

__all__ = [
    "BayesFit",
    "BayesianRegressor",
    "BoostedFit",
    "BoostedRegressor",
    "ConvergenceWarning",
    "Design",
    "DistributionalFit",
    "DistributionalRegressor",
    "DynamicFit",
    "DynamicRegressor",
    "EllipticalFit",
    "EllipticalFits",
    "Factor",
    "FitWarning",
    "GLMClassifier",
    "GLMFit",
    "GLMFits",
    "GLMPath",
    "GLMRegressor",
    "JointFit",
    "JointNormal",
    "JointStudentT",
    "NeuralFit",
    "NeuralRegressor",
    "NormalRegressor",
    "RankWarning",
    "RollingFits",
    "SeparationWarning",
    "SingularScatterError",
    "SingularScatterWarning",
    "StudentTRegressor",
    "TreeFit",
    "TreeRegressor",
    "UnboundedLikelihoodError",
    "fit_bayes",
    "fit_dynamic",
    "fit_glm",
    "fit_glm_path",
    "fit_joint",
    "fit_normal",
    "fit_rolling",
    "fit_student_t",
    "get_include",
    "load",
    "predict_dist",
    "rank_families",
    "save",
    "show_config",
]


def __dir__() -> list[str]:
    return [*__all__, "distributions", "families", "inference", "plots", "risk", "scoring", "weights"]
