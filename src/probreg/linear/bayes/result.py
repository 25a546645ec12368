"""The result of a Bayesian regression."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from probreg._core.linalg.arrays import apply_affine_map
from probreg._data.dask.dispatch import dispatch_dask_inputs
from probreg._data.design import Design, as_new_design, square_design
from probreg._linalg.scatter import Scatter
from probreg._runtime.threads import create_thread_team
from probreg._typing import DataLike, Seed
from probreg._validation import as_contiguous, as_count, as_new_features, check_matrix_order
from probreg._validation.weight_types import ResolvedWeightType
from probreg.linear.bayes.averaging import PosteriorVariances, average_variances
from probreg.linear.elliptical.prediction import read_row_precisions
from probreg.linear.elliptical.result import predict_location
lazy from probreg.distributions import Normal, StudentT
lazy from probreg.distributions.base import Distribution, as_generator
lazy from probreg.distributions.multivariate import MultivariateNormal, MultivariateStudentT

_MAX_BLOCK_ELEMENTS = 1 << 20


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BayesFit:
    """The posterior of a linear regression. Values for each output are floats when `y` is 1-D.

    Attributes
    ----------
    coef : ndarray of shape (outputs, features), or (features,) when `y` is 1-D
        The posterior mean, which is also the MAP estimate.
    intercept, prior_variance, noise_variance : ndarray of shape (outputs,), or float
        The intercept, the prior variance of the slopes, and the variance of the noise.
    log_evidence : ndarray of shape (outputs,), or float
        Each output's log marginal likelihood at those variances. The intercept's flat prior has the density 1.
    df : float
        The degrees of freedom of the posterior and of predictions: `inf` if the noise variance was given.
    correlation : Scatter
        The correlation of the outputs' noise.
    loglik : float
        The weighted normal log-likelihood at the MAP estimate.
    n_iter : int
        The number of iterations.
    converged : bool
        Whether the stopping test was met.
    n_obs : float
        The number of observations that the training rows represent.
    fit_intercept : bool
        Whether the model has an intercept.
    feature_names, output_names : tuple of str, or None
        The column names of `X` and `y`, if they had any.
    centre : ndarray of shape (features,)
        The point in feature space on which the fit centered the features.
    level : ndarray of shape (outputs,)
        The prediction at `centre`, which is independent of the slopes.
    axes : ndarray of shape (rank, features)
        The orthonormal directions in which the data inform the slopes. In all others the posterior is the prior.
    axis_variances : ndarray of shape (outputs, rank)
        The posterior variance of the slopes along each axis, at the fitted variances.
    weight_type : {"frequency", "relative", "precision"}
        The type that was used.
    mean_precision : float
        The mean of the positive precision weights, or 1 under other weights.
    independent_variances : ndarray of shape (outputs, features), or None
        Where the levels of a large factor were eliminated, the diagonal that the slopes' posterior covariance has in
        addition to the variances along `axes`. Those are then not orthonormal, and no direction is left to the prior.
        Under `parameter_uncertainty`, both parts are those at an average ratio of the prior to the noise variance.
    axis_squares : ndarray of shape (rank,), or None
        The features' sum of squares along each axis. Errors, draws and predictions average over the ratio of the
        prior to the noise variance unless it is None.
    output_coordinates : ndarray of shape (outputs, rank + 1), or None
        The outputs' coordinates along each axis' normalized scores, and then the norm of the least-squares residuals.
    noise_variance_factor : float
        Where the levels of a large factor were eliminated, the noise variance at the average ratio, which errors,
        draws and predictions use, divided by `noise_variance`. Otherwise 1.
    """

    coef: np.ndarray
    intercept: Any
    prior_variance: Any
    noise_variance: Any
    log_evidence: Any
    df: float
    correlation: Scatter
    loglik: float
    n_iter: int
    converged: bool
    n_obs: float
    fit_intercept: bool
    feature_names: tuple[str, ...] | None
    output_names: tuple[str, ...] | None
    centre: np.ndarray
    level: np.ndarray
    axes: np.ndarray
    axis_variances: np.ndarray
    weight_type: ResolvedWeightType = "frequency"
    mean_precision: float = 1.0
    independent_variances: np.ndarray | None = None
    axis_squares: np.ndarray | None = None
    output_coordinates: np.ndarray | None = None
    noise_variance_factor: float = 1.0

    def _squeeze_outputs(self, values: np.ndarray) -> Any:
        return values[0] if self.coef.ndim == 1 else values

    @property
    def _level_variance(self) -> np.ndarray:
        return self._variances.noise * self.fit_intercept / (self.n_obs * self.mean_precision)

    @property
    def _has_prior_directions(self) -> bool:
        return self.independent_variances is None and len(self.axes) < len(self.centre)

    @functools.cached_property
    def _variances(self) -> PosteriorVariances:
        """The variances behind every error and draw. They include the error of their ratio, if that is averaged."""
        noise, prior = np.atleast_1d(self.noise_variance, self.prior_variance)
        if self.axis_squares is None or self.output_coordinates is None:
            return PosteriorVariances(noise * self.noise_variance_factor, prior, self.axis_variances)
        noise = noise / self.mean_precision
        averaged = average_variances(
            as_contiguous(self.axis_squares),
            self.output_coordinates[:, :-1],
            np.square(self.output_coordinates[:, -1]),
            self.n_obs - self.fit_intercept,
            noise if self.df == math.inf else None,
            prior / np.where(noise > 0, noise, 1),
        )
        return averaged._replace(noise=averaged.noise * self.mean_precision)

    def _compute_mean_variance(self, features: np.ndarray | Design, n_threads: int | None = None) -> np.ndarray:
        """Return the squared scale of the error of `predict`, rows x outputs."""
        return self._compute_slope_variance(features, n_threads) + self._level_variance

    def _read_features(self, X: DataLike | None) -> np.ndarray | Design:
        read = as_new_design if isinstance(X, Design) else as_new_features
        return read(X, len(self.centre), self.feature_names)

    def _compute_slope_variance(self, features: np.ndarray | Design, n_threads: int | None = None) -> np.ndarray:
        """Return the posterior variance of (features - centre) coef', rows x outputs."""
        if (variances := self.independent_variances) is not None:
            design = features if isinstance(features, Design) else Design([features])
            scores = design.product(self.axes.T, n_threads) - self.axes @ self.centre
            independent = square_design(design).product(variances.T, n_threads) + variances @ self.centre**2
            independent -= 2 * design.product((variances * self.centre).T, n_threads)
            return np.square(scores) @ self._variances.axes.T + np.maximum(independent, 0)
        features = features.to_dense() if isinstance(features, Design) else features
        (rank, count), step = self.axes.shape, max(_MAX_BLOCK_ELEMENTS // (len(self.centre) + 1), 256)
        variance = np.empty((len(features), len(self.level)))
        axes, centre = as_contiguous(self.axes), as_contiguous(self.centre)
        with create_thread_team(n_threads, 2 * len(features) * rank * (count + len(self.level))) as thread_team:
            for start in range(0, len(features), step):
                rows, block = features[start : start + step], variance[start : start + step]
                scores = apply_affine_map(thread_team, rows, axes, centre)
                np.matmul(scores * scores, self._variances.axes.T, out=block)
                if self._has_prior_directions:
                    null_component = rows - self.centre - scores @ self.axes
                    block += np.vecdot(null_component, null_component)[:, None] * self._variances.prior
        return variance

    @functools.cached_property
    def coef_covariance(self) -> np.ndarray:
        """The slopes' posterior covariance: features x features, for each output."""
        count = len(self.centre)
        check_matrix_order(
            math.isqrt(len(self.level) * count**2), "coefficients", "Use `std_errors` or `sample_posterior`."
        )
        covariance = (self.axes.T * self._variances.axes[:, None, :]) @ self.axes
        if self.independent_variances is not None:
            covariance[:, np.arange(count), np.arange(count)] += self.independent_variances
        if self._has_prior_directions:
            null_component = np.eye(count) - self.axes.T @ self.axes
            # Squaring a projection changes nothing, except that it squares the rounding too.
            covariance += self._variances.prior[:, None, None] * (null_component @ null_component)
        return self._squeeze_outputs(covariance)

    @functools.cached_property
    def std_errors(self) -> np.ndarray:
        """The slopes' posterior standard deviations, shaped like `coef`."""
        squares = np.square(self.axes)
        variance = self._variances.axes @ squares
        if self.independent_variances is not None:
            variance += self.independent_variances
        if self._has_prior_directions:
            null_fractions = 1 - squares.sum(axis=0)
            inexact_indices = np.flatnonzero(null_fractions < 1e-4)  # where that subtraction lost digits
            null_component = self.axes[:, inexact_indices].T @ self.axes
            null_component[np.arange(len(inexact_indices)), inexact_indices] -= 1
            null_fractions[inexact_indices] = np.vecdot(null_component, null_component)
            variance += self._variances.prior[:, None] * null_fractions
        return self._squeeze_outputs(np.sqrt(variance))

    @property
    def intercept_std_error(self) -> Any:
        """The intercept's posterior standard deviation."""
        return self._squeeze_outputs(np.sqrt(self._compute_mean_variance(np.zeros((1, len(self.centre))))[0]))

    def sample_posterior(self, n: int, rng: Seed = None) -> tuple[np.ndarray, np.ndarray]:
        """Draw intercepts and slopes from their joint posterior, without forming its covariance.

        Parameters
        ----------
        n : int
            The number of draws.
        rng : int or numpy.random.Generator, optional
            The seed or generator of the random draws.

        Returns
        -------
        intercept, coef : ndarray
            Shaped like the attributes, after a first axis for the draws.
        """
        n, generator, count = as_count("n", n, 0), as_generator(rng), len(self.centre)
        standard = MultivariateNormal.from_fit(np.zeros(len(self.level)), self.correlation)
        axis_count = 0 if self.independent_variances is None else len(self.axes)
        noise = standard.rvs((n, count + 1 + axis_count), generator).mT
        if self.df < math.inf:
            noise *= np.sqrt(self.df / generator.chisquare(self.df, (n, 1, 1)))
        standard_draws = noise[..., 1 : count + 1].reshape(n * len(self.level), count)
        if self.independent_variances is None:
            axis_draws = standard_draws @ self.axes.T
        else:
            axis_draws = noise[..., count + 1 :].reshape(len(standard_draws), axis_count)
        slopes = axis_draws.reshape(n, *self.axis_variances.shape) * np.sqrt(self._variances.axes)
        slopes = (slopes.reshape(axis_draws.shape) @ self.axes).reshape(n, len(self.level), count)
        if self.independent_variances is not None:
            slopes += standard_draws.reshape(slopes.shape) * np.sqrt(self.independent_variances)
        elif self._has_prior_directions:
            null_draws = (standard_draws - axis_draws @ self.axes).reshape(slopes.shape)
            slopes += null_draws * np.sqrt(self._variances.prior)[:, None]
        intercept = self.intercept + noise[..., 0] * np.sqrt(self._level_variance) - slopes @ self.centre
        slopes += self.coef
        return (intercept[:, 0], slopes[:, 0]) if self.coef.ndim == 1 else (intercept, slopes)

    @dispatch_dask_inputs
    def predict(self, X: DataLike | None = None, *, n_threads: int | None = None) -> np.ndarray:
        """Return the predictive mean at each row of `X`.

        Parameters
        ----------
        X : array_like or data frame of shape (rows, features), or None for a location-only fit
            The features.
        n_threads : int, optional
            The maximum number of threads.

        Returns
        -------
        ndarray of shape (rows, outputs), or (rows,) when `y` was 1-D
        """
        location = predict_location(X, self.coef, self.centre, self.level, self.feature_names, n_threads)
        return location[:, 0] if self.coef.ndim == 1 else location

    @dispatch_dask_inputs
    def predict_dist(
        self, X: DataLike | None = None, *, sample_weight: DataLike | None = None, n_threads: int | None = None
    ) -> Distribution:
        """Return the predictive distribution at each row of `X`, including the coefficients' uncertainty.

        Parameters
        ----------
        X : array_like or data frame of shape (rows, features), or None for a location-only fit
            The features.
        sample_weight : array_like of shape (rows,), optional
            After a fit with precision weights, divides each row's noise variance. The default is 1.
        n_threads : int, optional
            The maximum number of threads.

        Returns
        -------
        StudentT, or Normal if the noise variance was given. Their multivariate forms when `y` was 2-D.
        """
        features, is_normal = self._read_features(X), self.df == math.inf
        loc = self.predict(features, n_threads=n_threads)
        precision = np.expand_dims(read_row_precisions(sample_weight, self.weight_type, X, len(loc)), -1)
        noise_variance = self._variances.noise / precision
        scale = np.sqrt(self._compute_mean_variance(features, n_threads) + noise_variance)
        if self.coef.ndim == 2:
            distribution_class = MultivariateNormal if is_normal else MultivariateStudentT
            return distribution_class.from_fit(loc, self.correlation, self.output_names, df=self.df, scale=scale)
        if is_normal:
            return Normal.unchecked(loc=loc, scale=scale[:, 0])
        return StudentT.unchecked(df=self.df, loc=loc, scale=scale[:, 0])

    def __repr__(self) -> str:
        return (
            f"BayesFit(outputs={len(self.level)}, features={len(self.centre)}, df={self.df:.4g}, "
            f"log_evidence={np.sum(self.log_evidence):.8g})"
        )
