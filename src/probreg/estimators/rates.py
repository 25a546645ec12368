"""Log scores of rates and proportions, which have no mass under a count distribution but are fitted like counts."""

from typing import Any

import numpy as np
from scipy import special

from probreg.distributions import Binomial, Mixture, NegativeBinomial, Poisson
from probreg.distributions.base import Distribution
from probreg.distributions.discrete.beta_binomial import BetaBinomial
from probreg.distributions.discrete.scaled_count import ScaledCount


def is_fractional(outcomes: np.ndarray, distribution: Distribution) -> bool:
    """Return whether the distribution is one of counts, and some outcome is not an integer."""
    if isinstance(distribution, ScaledCount):
        return True
    component = distribution.components[0] if isinstance(distribution, Mixture) else distribution
    return isinstance(component, (Poisson, NegativeBinomial, Binomial, BetaBinomial)) and bool((outcomes % 1 > 0).any())


def compute_extended_log_mass(y: np.ndarray, distribution: Any) -> np.ndarray:
    """Return the log-likelihood that a fit maximizes: the log mass, with factorials extended by the gamma function."""
    if isinstance(distribution, Mixture):
        scores = np.stack([compute_extended_log_mass(y, part) for part in distribution.components], axis=-1)
        return special.logsumexp(scores, axis=-1, b=distribution.weights)
    if isinstance(distribution, ScaledCount):
        return compute_extended_log_mass(distribution.convert_to_counts(y), distribution.counts)
    if isinstance(distribution, BetaBinomial):
        return _extend_beta_binomial(y, distribution)
    if isinstance(distribution, Binomial):
        return _extend_binomial(y, distribution)
    # The step from the floor is short, so the distribution's accuracy at large counts is kept.
    floor = np.floor(y)
    step = y - floor
    change = special.xlogy(step, distribution.mu) - np.log(special.poch(np.abs(floor) + 1, step))
    if isinstance(distribution, NegativeBinomial):
        size = 1 / np.maximum(distribution.dispersion, 1e-100)
        change += np.log(special.poch(size + np.abs(floor), step)) - step * np.log(size + distribution.mu)
    return distribution.log_score(floor) + change


def _extend_beta_binomial(successes: np.ndarray, distribution: BetaBinomial) -> np.ndarray:
    """Step from the floor. One trial is a Bernoulli outcome, whatever the dispersion."""
    floor, trials = np.floor(successes), distribution.trials
    step, dispersion = successes - floor, np.maximum(distribution.dispersion, 1e-100)
    with np.errstate(divide="ignore", invalid="ignore"):
        successes_ratio = special.poch(distribution.probability / dispersion + floor, step) / special.poch(
            floor + 1, step
        )
        failures = trials - successes
        failures_ratio = special.poch(distribution.complement / dispersion + failures, step) / special.poch(
            failures + 1, step
        )
        scores = distribution.log_score(floor) + np.log(successes_ratio / failures_ratio)
    return np.where((trials == 1) | ~np.isfinite(scores), _extend_binomial(successes, distribution), scores)


def _extend_binomial(successes: np.ndarray, distribution: Binomial | BetaBinomial) -> np.ndarray:
    """Without trials, a proportion counts as that fraction of a success, and has no binomial coefficient."""
    failures = distribution.trials - successes
    log_coefficient = -np.log1p(distribution.trials) - special.betaln(successes + 1, failures + 1)
    scores = special.xlogy(successes, distribution.probability) + special.xlogy(failures, distribution.complement)
    return np.where(
        (successes < 0) | (failures < 0), -np.inf, scores + np.where(distribution.trials == 1, 0, log_coefficient)
    )
