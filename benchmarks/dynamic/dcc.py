"""DCC-NL with Student t errors (Engle, Ledoit and Wolf 2019). Means are zero."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize, signal, special

type Array = np.ndarray
TAIL_PROBABILITIES = np.array([0.01, 0.025])


def compute_t_log_density(distance: Array | float, dimension: int, df: float) -> Array:
    """Return the log density of a t distribution with identity covariance at the squared Mahalanobis `distance`."""
    constant = (
        special.gammaln((df + dimension) / 2) - special.gammaln(df / 2) - dimension / 2 * np.log(np.pi * (df - 2))
    )
    return constant - (df + dimension) / 2 * np.log1p(distance / (df - 2))


@dataclass
class EllipticalForecast:
    """A zero-mean multivariate t distribution. `df=1e6` approximates the normal distribution."""

    covariance: Array
    df: float

    def compute_log_density(self, row: Array) -> float:
        root = linalg.cholesky(self.covariance, lower=True)
        distance = np.sum(linalg.solve_triangular(root, row, lower=True) ** 2)
        return float(compute_t_log_density(distance, len(row), self.df) - np.log(root.diagonal()).sum())

    def compute_value_at_risk(self, weights: Array) -> Array:
        """Return losses of shape (portfolios, tail probabilities) for `weights` of shape (portfolios, assets)."""
        scale = np.sqrt(np.sum(weights @ self.covariance * weights, axis=1) * (1 - 2 / self.df))
        return -np.outer(scale, special.stdtrit(self.df, TAIL_PROBABILITIES))


def shrink_nonlinear(sample: Array, row_count: float) -> Array:
    """Apply analytical nonlinear shrinkage (Ledoit and Wolf 2020) to `sample`. Requires assets < `row_count`."""
    values, vectors = np.linalg.eigh(sample)
    ratio, bandwidth = len(values) / row_count, values * row_count ** (-1 / 3)
    offset = (values[:, None] - values) / bandwidth
    kernel = 3 / (4 * 5**0.5) * (1 - offset**2 / 5)  # Epanechnikov; its Hilbert transform follows.
    logarithm = np.log(np.abs((5**0.5 - offset) / (5**0.5 + offset)))
    hilbert = np.where(np.abs(offset) > 300, -1 / (offset + 1e-300), kernel * logarithm - 0.3 * offset) / np.pi
    real, imaginary = (np.pi * ratio * values * np.mean(x / bandwidth, axis=1) for x in (hilbert, kernel.clip(0)))
    return vectors * (values / (imaginary**2 + (1 - ratio - real) ** 2)) @ vectors.T


def filter_moment(products: Array, intercept: Array | float, a: float, b: float, initial: Array | float) -> Array:
    """Return h with h[0] = initial and h[t] = intercept + a * products[t - 1] + b * h[t - 1]."""
    forcing = np.concatenate([np.broadcast_to(initial, products[:1].shape), intercept + a * products[:-1]])
    return signal.lfilter([1], [1, -b], forcing, axis=0)


def fit_garch(series: Array, student: bool) -> tuple[float, float, float]:
    """Return (omega, a, b) of GARCH(1,1), by t maximum likelihood or by normal quasi-maximum likelihood."""
    variance = np.mean(series**2)
    squares = series**2 / variance

    def compute_loss(parameters: Array) -> tuple[float, Array]:
        omega, persistence, share, inverse_df = parameters
        a, b, df = persistence * share, persistence * (1 - share), 1 / inverse_df
        h = filter_moment(squares, omega, a, b, 1.0)
        loss = np.mean(np.log(h) / 2 - compute_t_log_density(squares / h, 1, df))
        slope = (1 - (df + 1) * squares / ((df - 2) * h + squares)) / (2 * h * len(h))
        adjoint = signal.lfilter([1], [1, -b], slope[::-1])[::-1][1:]  # Reverse-mode derivative of the recursion.
        by_a, by_b = adjoint @ squares[:-1], adjoint @ h[:-1]
        shifted = np.mean(np.log(h) / 2 - compute_t_log_density(squares / h, 1, 1 / (inverse_df + 1e-6)))
        gradient = [
            adjoint.sum(),
            share * by_a + (1 - share) * by_b,
            persistence * (by_a - by_b),
            (shifted - loss) * 1e6,
        ]
        return loss, np.array(gradient)

    bounds = [(1e-4, 2), (0.1, 0.999), (1e-3, 0.9), (0.01, 0.4) if student else (1e-4, 1e-4)]
    result = optimize.minimize(
        compute_loss, [0.05, 0.95, 0.08, bounds[3][1] / 2], jac=True, bounds=bounds, method="SLSQP"
    )
    omega, persistence, share, _ = result.x
    return omega * variance, persistence * share, persistence * (1 - share)


def fit_dcc(residuals: Array, target: Array) -> tuple[float, float]:
    """Return the DCC parameters (a, b) that maximize the composite likelihood of contiguous pairs."""
    squares, products, pair_target = residuals**2, residuals[:, 1:] * residuals[:, :-1], target.diagonal(1)

    def compute_loss(parameters: Array) -> float:
        a, b = np.exp(parameters[0]), (1 - np.exp(parameters[0])) * special.expit(parameters[1])
        q = filter_moment(squares, 1 - a - b, a, b, 1.0)
        rho = filter_moment(products, (1 - a - b) * pair_target, a, b, pair_target) / np.sqrt(q[:, 1:] * q[:, :-1])
        return np.mean(np.log1p(-(rho**2)) + (squares[:, 1:] + squares[:, :-1] - 2 * rho * products) / (1 - rho**2))

    x = optimize.minimize(lambda x: 1e3 * compute_loss(x), [-4.5, 3.5], bounds=[(-9, -2), (0, 6)], tol=1e-6).x
    return np.exp(x[0]), (1 - np.exp(x[0])) * special.expit(x[1])


def forecast_dcc(
    returns: Array, start: int, window: int = 1250, step: int = 63, student: bool = True
) -> Iterator[EllipticalForecast]:
    """Yield a forecast for each row from `start` on, using earlier rows only. Refit every `step` rows."""
    for origin in range(start, len(returns), step):
        rows, fit_count = returns[max(0, origin - window) : origin + step], min(origin, window)
        parameters = [(*fit_garch(series, student), np.mean(series**2)) for series in rows[:fit_count].T]
        volatility = np.sqrt([filter_moment(series**2, *p) for series, p in zip(rows.T, parameters, strict=True)]).T
        residuals = rows / volatility
        target = shrink_nonlinear(residuals[:fit_count].T @ residuals[:fit_count] / fit_count, fit_count)
        target /= np.sqrt(np.outer(target.diagonal(), target.diagonal()))
        a, b = fit_dcc(residuals[:fit_count], target)
        q, intercept, distances, df = target, (1 - a - b) * target, [], 1e6
        for index, residual in enumerate(residuals):
            if student and index < fit_count and index % 5 == 0:  # Every fifth row estimates df.
                scaled = residual * np.sqrt(q.diagonal())
                distances.append(scaled @ linalg.cho_solve(linalg.cho_factor(q), scaled))
            if student and index == fit_count:
                grid = np.geomspace(2.5, 200, 100)
                df = grid[np.argmax([compute_t_log_density(np.array(distances), len(q), x).sum() for x in grid])]
            if index >= fit_count:
                scale = volatility[index] / np.sqrt(q.diagonal())
                yield EllipticalForecast(q * np.outer(scale, scale), df)
            q = intercept + np.outer(a * residual, residual) + b * q
