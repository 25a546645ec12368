"""A GLM written directly from its definition, in NumPy and SciPy, as an independent reference."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

# Each inverse link with its derivative.
LINKS = {
    "identity": (lambda eta: eta, np.ones_like),
    "log": (np.exp, np.exp),
    "inverse": (lambda eta: 1 / eta, lambda eta: -(eta**-2)),
    "sqrt": (np.square, lambda eta: 2 * eta),
    "logit": (special.expit, lambda eta: special.expit(eta) * special.expit(-eta)),
    "probit": (special.ndtr, stats.norm.pdf),
    "cloglog": (lambda eta: -np.expm1(-np.exp(eta)), lambda eta: np.exp(eta - np.exp(eta))),
}
POWERS = {"normal": 0, "gamma": 2, "inverse_gaussian": 3}


@dataclass
class NaiveGLM:
    """Rows with positive weights. `design` includes the intercept's column, and `size` is the exposure or trials."""

    family: str
    link: str
    design: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    offset: np.ndarray
    size: np.ndarray
    is_precision: bool = False

    def compute_mean(self, parameters):
        """Return the mean of y, and its derivative in the predictor."""
        factor = 1 if self.family == "binomial" else self.size
        return tuple(factor * function(self.design @ parameters + self.offset) for function in LINKS[self.link])

    def compute_variance(self, mean, dispersion, power):
        """Return the variance of y at the weight 1. Only the negative binomial's includes the dispersion."""
        if self.family == "binomial":
            return mean * (1 - mean) / self.size
        if self.family in ("poisson", "negative_binomial"):
            return mean + (dispersion if self.family == "negative_binomial" else 0) * mean**2
        power = POWERS.get(self.family, power)
        return mean**power * self.size ** (1 - power)

    def compute_derivatives(self, parameters, dispersion, power):
        """Return the score and Fisher's information of half the weighted deviance, and Pearson's statistic."""
        mean, slope = self.compute_mean(parameters)
        precision = self.weights / self.compute_variance(mean, dispersion, power)
        information = self.design.T @ (self.design * (precision * slope**2)[:, None])
        return self.design.T @ (precision * slope * (self.y - mean)), information, precision @ (self.y - mean) ** 2

    def solve(self, start, dispersion, power, ridge, lasso):
        """Minimize half the mean deviance plus the penalties: Fisher scoring, with coordinate descent in each step."""
        parameters, total = np.array(start, float), self.weights.sum()
        for _ in range(200):
            score, information, _ = self.compute_derivatives(parameters, dispersion, power)
            hessian = information / total + np.diag(ridge)
            target = (score + information @ parameters) / total
            step = solve_lasso(hessian, target, lasso, parameters) - parameters
            parameters += step
            if np.abs(step).max() < 1e-10:
                return parameters
        raise AssertionError("The reference fit did not converge.")

    def compute_log_densities(self, parameters, dispersion, power):
        """Return each row's log density or log mass. Under precision weights a row is an average."""
        mean, y = self.compute_mean(parameters)[0], self.y
        count = self.weights if self.is_precision else 1
        if self.family == "binomial":
            return stats.binom.logpmf(np.rint(y * self.size * count), self.size * count, mean)
        if self.family == "poisson" or (self.family == "negative_binomial" and dispersion == 0):
            return stats.poisson.logpmf(np.rint(y * count), mean * count)
        if self.family == "negative_binomial":
            return stats.nbinom.logpmf(np.rint(y * count), count / dispersion, 1 / (1 + dispersion * mean))
        power = POWERS.get(self.family, power)
        dispersion = dispersion * self.size ** (1 - power) / count
        if self.family == "normal":
            return stats.norm.logpdf(y, mean, np.sqrt(dispersion))
        if self.family == "gamma":
            return stats.gamma.logpdf(y, 1 / dispersion, scale=mean * dispersion)
        if self.family == "inverse_gaussian":
            return stats.invgauss.logpdf(y, mean * dispersion, scale=1 / dispersion)
        return compute_tweedie_log_density(y, mean, dispersion, power)

    def compute_loglik(self, parameters, dispersion, power):
        densities = self.compute_log_densities(parameters, dispersion, power)
        return densities.sum() if self.is_precision else self.weights @ densities


def solve_lasso(hessian, target, lasso, start):
    """Minimize b' hessian b / 2 - target' b + lasso' |b|."""
    solution = start.copy()
    for _ in range(10_000):
        # With the right signs, one linear system gives the exact solution.
        is_active, exact = (solution != 0) | (lasso == 0), np.zeros(len(target))
        penalty = lasso * np.sign(solution)
        exact[is_active] = np.linalg.solve(hessian[np.ix_(is_active, is_active)], (target - penalty)[is_active])
        if (penalty * exact >= 0).all() and (np.abs(target - hessian @ exact) <= lasso)[~is_active].all():
            return exact
        for j in range(len(target)):
            value = target[j] - hessian[j] @ solution + hessian[j, j] * solution[j]
            solution[j] = np.sign(value) * max(abs(value) - lasso[j], 0) / hessian[j, j]
    raise AssertionError("Coordinate descent did not converge.")


def compute_tweedie_log_density(y, mean, dispersion, power):
    """Sum over the number of gamma claims."""
    rate = mean ** (2 - power) / (dispersion * (2 - power))
    counts = np.arange(1, 40 + 4 * rate.max())[:, None]
    shape, scale = counts * (2 - power) / (power - 1), dispersion * (power - 1) * mean ** (power - 1)
    ratio = np.where(y > 0, y, 1) / scale
    terms = counts * np.log(rate) - special.gammaln(counts + 1) + (shape - 1) * np.log(ratio) - special.gammaln(shape)
    return np.where(y > 0, special.logsumexp(terms, axis=0) - ratio - np.log(scale), 0) - rate


def sample_response(family, mean, size, count, rng):
    """Draw averages of `count` outcomes over the exposure or trials `size`, whose mean for each unit is `mean`."""
    total = size * count
    if family == "binomial":
        return rng.binomial(total.astype(int), mean) / total
    if family == "poisson":
        return rng.poisson(mean * total) / count
    if family == "negative_binomial":
        return rng.poisson(rng.gamma(2 * count, mean * size / 2)) / count
    if family == "normal":
        return size * rng.normal(mean, 0.1 / np.sqrt(total))
    if family == "gamma":
        return size * rng.gamma(4 * total, mean / (4 * total))
    if family == "inverse_gaussian":
        return size * rng.wald(mean, 20 * total)
    return rng.gamma(rng.poisson(2 * total * np.sqrt(mean)), np.sqrt(mean) / 2) / count
