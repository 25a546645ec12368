"""What a fit reports about its smooths and random effects."""

from dataclasses import dataclass
from typing import Literal

from probreg._typing import FloatArray


@dataclass(frozen=True, eq=False, kw_only=True)
class TermFit:
    """A fitted smooth, random effect or absorbed factor.

    Attributes
    ----------
    name : str
    kind : {"smooth", "random", "fixed"}
    predictor : int
        The index of the linear predictor: a parameter of a distributional model, or a class of a multinomial.
    start, stop : int
        The term's range in that predictor's `coef`. It is empty if the effects were eliminated.
    edf : float
        The effective degrees of freedom.
    smoothing_parameters : ndarray of shape (penalties,)
        The factors on a smooth's penalties, in a total of the deviance and the penalties.
    covariance : ndarray of shape (effects, effects), or None
        Of one level's random intercept and slopes.
    statistic, test_df, p_value : float
        A model-based Wald test that the term is zero. `statistic` is on the chi-squared scale.
    level_effects : ndarray of shape (levels, effects), or None
    level_covariances : ndarray of shape (levels, effects, effects), or None
        The estimates and posterior covariances of effects that were eliminated.
    test_matrix : ndarray of shape (directions, stop - start), or None
    test_weights : ndarray of shape (directions,), or None
        The combinations of a smooth's coefficients that its test squares, and the weights of their squares.
    information_ratio : float
        For a random intercept with columns: the largest ratio of a level's information to the prior's.
    """

    name: str
    kind: Literal["smooth", "random", "fixed"]
    predictor: int
    start: int
    stop: int
    edf: float
    smoothing_parameters: FloatArray
    covariance: FloatArray | None = None
    statistic: float
    test_df: float
    p_value: float
    level_effects: FloatArray | None = None
    level_covariances: FloatArray | None = None
    test_matrix: FloatArray | None = None
    test_weights: FloatArray | None = None
    information_ratio: float = 0.0


@dataclass(frozen=True, eq=False, kw_only=True)
class AdditiveFit:
    """The smooths and random effects of a fit.

    Attributes
    ----------
    terms : tuple of TermFit
    edf : ndarray of shape (predictors,)
        Each predictor's effective degrees of freedom, with its intercept, linear terms and eliminated effects.
    dispersion : float
        The REML estimate, or the given value. It is 1 for a family without a scale dispersion.
    prior_precision : ndarray of shape (parameters,)
        The terms' diagonal penalty, which `information` includes, in the order of its parameters.
    """

    terms: tuple[TermFit, ...]
    edf: FloatArray
    dispersion: float
    prior_precision: FloatArray
