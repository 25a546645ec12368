"""The binomial family."""

import dataclasses
import math

import numpy as np
from numpy.typing import ArrayLike

from probreg import distributions
from probreg._core.families.family import compute_binary_probabilities
from probreg._typing import DataLike, FloatArray, LinkName
from probreg._validation import as_numbers
from probreg.distributions.base import Distribution
from probreg.families.base import MAX_RELATIVE_VARIANCE, Family, RowValues, as_single_predictor, require_valid_mean
from probreg.families.links import PROBABILITY_LINKS, compute_mean_derivative
lazy from probreg.distributions.discrete.beta_binomial import BetaBinomial

_PREDICTOR_RANGES = {
    "log": (-math.inf, 0.0),
    "identity": (0.0, 1.0),
    "sqrt": (-math.inf, 1.0),
    "inverse": (1.0, math.inf),
}


@dataclasses.dataclass(frozen=True)
class Binomial(Family):
    """Responses of 0 or 1, or proportions of successes in a number of trials.

    `mean` gives the probability, and `distribution` the distribution of the number of successes.

    Parameters
    ----------
    link : str
        The link of the probability.
    """

    name = "binomial"
    domain = "between 0 and 1 (divide counts by their trials)"
    accepts_exposure = False
    accepts_trials = True
    is_discrete = True
    has_mass_at_zero = True
    mean_range = (0.0, 1.0)
    unconstrained_links = PROBABILITY_LINKS
    link: LinkName = "logit"

    @property
    def predictor_range(self) -> tuple[float, float] | None:
        return _PREDICTOR_RANGES.get(self.link)

    def mean(self, predictors: ArrayLike, size: ArrayLike | None = None) -> FloatArray:
        return super().mean(predictors)

    def _compute_outcome_probabilities(self, predictors: ArrayLike) -> FloatArray:
        """Return the probabilities of a failure and of a success, stacked on the first axis."""
        if self.link in PROBABILITY_LINKS:
            return compute_binary_probabilities(self.link, as_single_predictor(predictors))
        success = self.mean(predictors)
        require_valid_mean(self, success, (success < 0) | (success > 1))
        return np.array([1 - success, success])

    def law(self, predictors: ArrayLike, size: ArrayLike | None, dispersion: RowValues) -> distributions.Binomial:
        probabilities = self._compute_outcome_probabilities(predictors)
        failure, success = probabilities[0, ...], probabilities[1, ...]
        if size is None:
            return distributions.Binomial.unchecked(probability=success, trials=1.0, complement=failure)
        return distributions.Binomial(success, size, complement=failure)

    def build_predictive(
        self,
        predictors: ArrayLike,
        size: ArrayLike | None,
        dispersion: RowValues,
        predictor_variance: RowValues,
        residual_df: RowValues = math.inf,
        inflation: RowValues = 1.0,
    ) -> Distribution:
        binomial = self.law(predictors, size, dispersion)
        if size is None:
            return binomial
        # The dispersion is 1 over the number of trials that would determine the probability as precisely as the fit.
        with np.errstate(all="ignore"):
            slope = compute_mean_derivative(self.link, as_single_predictor(predictors))
            ratio = predictor_variance * (slope / binomial.probability) * (slope / binomial.complement)
        dispersion = np.minimum(np.nan_to_num(ratio), MAX_RELATIVE_VARIANCE)
        return BetaBinomial.unchecked(**binomial.__getstate__(), dispersion=dispersion)


def count_successes(proportions: np.ndarray, trials: DataLike) -> np.ndarray:
    """Return proportions * trials, without the rounding error of the division that gave the proportions."""
    counts = (proportions.T * as_numbers(trials, "trials")).T
    return np.where(np.isclose(counts, np.round(counts), rtol=1e-6, atol=0), np.round(counts), counts)


def has_repeated_trials(y: FloatArray, weights: FloatArray | None, trials: FloatArray | None) -> bool:
    """Return whether a row averages several trials, whose number is in `trials` or, for a proportion, its weight."""
    if trials is None and weights is None:
        return False
    is_repeated = ((y > 0) & (y < 1)).T if trials is None else trials > 1
    return bool(is_repeated.any() and (weights is None or (is_repeated & (weights > 0)).any()))
