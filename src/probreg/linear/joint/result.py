"""A joint distribution of outputs and inputs, and its conditional distributions."""

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from probreg._core.linalg.subsets import solve_subsets
from probreg._data.dask.dispatch import dispatch_dask_inputs
from probreg._linalg.row_scatter import RowScatter, check_stack_size
from probreg._linalg.scatter import FullScatter, Scatter, group_missing_patterns
from probreg._runtime.threads import create_thread_team, limit_default_threads
from probreg._typing import DataLike, MissingPolicy
from probreg._validation import as_contiguous, as_new_features, require_finite
from probreg.distributions.base import Distribution
from probreg.distributions.multivariate import MultivariateNormal, MultivariateStudentT
from probreg.distributions.multivariate_base import Elliptical
from probreg.linear.elliptical.prediction import (
    build_distribution,
    build_predictive_scatter,
    compute_fit_correction,
    read_row_precisions,
)
from probreg.linear.elliptical.result import EllipticalFit, predict_location
from probreg.linear.elliptical.uncertainty import Correction, SampleSize, Values

_MAX_BLOCK_ELEMENTS = 1 << 20
# Below this weight, the sample scatter cannot be told from the shrinkage target's factors.
_MIN_SAMPLE_FRACTION = 0.1


class _Regularization(NamedTuple):
    """How shrinkage and structure change the estimation error of the slopes."""

    slope_fraction: float  # the effective number of slopes for each input
    distance_factor: float  # takes a row's squared distance to its leverage times the number of observations
    residual_fraction: float = 1.0  # the mean squared residual over the residual scatter


def _forward_property(name: str) -> Any:
    return property(lambda self: getattr(self.joint, name), doc=f"The joint fit's `{name}`.")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class JointFit:
    """A normal or Student t distribution fitted to outputs and inputs together.

    Attributes
    ----------
    joint : EllipticalFit
        The location-only fit of the outputs followed by the inputs that are not aliased.
    coef : ndarray of shape (outputs, features), or (features,) when `y` is 1-D
        The slopes of the conditional mean. An aliased input has 0.
    intercept : ndarray of shape (outputs,), or float when `y` is 1-D
        The intercepts.
    residual_scatter : Scatter
        The outputs' scatter conditional on the inputs.
    aliased : ndarray of bool, of shape (features,)
        The inputs that are constant, or that earlier ones determine. The joint distribution leaves them out.
    missing : {"raise", "marginalize"}
        How the fit treated NaN.
    feature_names, output_names : tuple of str, or None
        The column names of `X` and `y`, if they had any.
    """

    joint: EllipticalFit
    coef: np.ndarray
    intercept: Any
    residual_scatter: Scatter
    aliased: np.ndarray
    missing: MissingPolicy
    feature_names: tuple[str, ...] | None
    output_names: tuple[str, ...] | None

    df = _forward_property("df")
    loglik = _forward_property("loglik")
    n_iter = _forward_property("n_iter")
    converged = _forward_property("converged")
    n_obs = _forward_property("n_obs")
    fit_intercept = _forward_property("fit_intercept")
    shrinkage = _forward_property("shrinkage")
    weight_type = _forward_property("weight_type")
    parameter_uncertainty = _forward_property("parameter_uncertainty")
    scatter = _forward_property("scatter")
    covariance = _forward_property("covariance")

    @property
    def _distribution_class(self) -> type[Elliptical]:
        return MultivariateNormal if self.df == math.inf else MultivariateStudentT

    @property
    def distribution(self) -> Elliptical:
        """The joint distribution of the outputs, then the inputs. Its `condition` method allows any other split."""
        return self._distribution_class.from_fit(
            self.joint.level, self.joint.scatter_model, self.joint.output_names, df=self.df
        )

    @functools.cached_property
    def _input_scatter(self) -> Scatter:
        return self.joint.scatter_model.marginal(np.arange(self.residual_scatter.size, len(self.joint.level)))

    @functools.cached_property
    def _precision(self) -> np.ndarray:
        return FullScatter(self._input_scatter.to_dense()).precision

    @functools.cached_property
    def _slopes(self) -> np.ndarray:
        return np.ascontiguousarray(self.coef.reshape(self.residual_scatter.size, -1)[:, ~self.aliased])

    def _read_features(self, X: DataLike | None) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the inputs that are not aliased, and where they are NaN, or None."""
        features, allows_missing = (
            as_new_features(X, len(self.aliased), self.feature_names),
            self.missing == "marginalize",
        )
        hint = "Fill it in, or drop the row." if allows_missing else 'Fill it in, or fit with missing="marginalize".'
        require_finite(features, "X", names=self.feature_names, allow_nan=allows_missing, hint=hint)
        features = features[:, ~self.aliased] if self.aliased.any() else features
        return features, np.isnan(features, order="C") if allows_missing and np.isnan(features).any() else None

    def _compute_location(self, features: np.ndarray, missing: np.ndarray | None, n_threads: int | None) -> np.ndarray:
        level, centre = np.split(self.joint.level, [self.residual_scatter.size])
        if missing is not None:
            features, centre = np.where(missing, 0, features - centre), np.zeros(len(centre))
            with create_thread_team(n_threads, len(features) * len(centre) ** 2) as thread_team:
                step = features @ self._precision
                solve_subsets(thread_team, self._precision, missing, step)
            features -= step
        return predict_location(features, self._slopes, centre, level, None, n_threads)

    def _build_pattern_scatter(
        self, missing: np.ndarray, n_threads: int | None, residual_scatter: Scatter | None = None
    ) -> RowScatter:
        """Return the residual scatter plus the scatter that each row's missing inputs contribute."""
        (outputs, count), (patterns, index) = self._slopes.shape, group_missing_patterns(missing)
        check_stack_size(len(patterns), outputs, "Predict for fewer rows at once, or condition `distribution`.")
        stack, step = np.empty((len(patterns), outputs, outputs)), max(_MAX_BLOCK_ELEMENTS // (outputs * count), 1)
        with create_thread_team(n_threads, len(patterns) * outputs * (count + outputs) ** 2) as thread_team:
            for start in range(0, len(patterns), step):
                block = patterns[start : start + step]
                solved = np.tile(self._slopes, (len(block), 1))
                solve_subsets(thread_team, self._precision, np.repeat(block, outputs, axis=0), solved)
                stack[start : start + step] = (solved @ self._slopes.T).reshape(-1, outputs, outputs)
            stack += (residual_scatter or self.residual_scatter).to_dense()
            return RowScatter.from_matrices(stack, index)

    @functools.cached_property
    def _regularization(self) -> _Regularization:
        joint, (output_count, count) = self.joint, self._slopes.shape
        if joint.shrinkage_estimated or count == 0:
            return _Regularization(0.0, 0.0)
        if not isinstance(joint.scatter_model, FullScatter):
            fraction = min(joint.scatter_model.n_factors / count, 1.0)
            return _Regularization(fraction, fraction)
        if joint.target_variances is None:
            return _Regularization(1.0, 1.0)
        # Shrinkage makes the slopes a ridge regression's, and adds its penalty to the residual scatter.
        added, remaining = joint.target_variances, 1 - joint.shrinkage
        fraction = max(1 - float(added[output_count:] @ self._precision.diagonal()) / count, 0.0)
        if remaining < _MIN_SAMPLE_FRACTION:
            return _Regularization(fraction, remaining)
        penalties = added[:output_count] + np.square(self._slopes) @ added[output_count:]
        is_varying = penalties > 0
        penalty_fraction = float(np.mean(penalties[is_varying] / self.residual_scatter.diagonal()[is_varying]))
        return _Regularization(fraction, remaining, min((1 - penalty_fraction) / remaining, 1.0))

    @functools.cached_property
    def _observed_fractions(self) -> np.ndarray | None:
        """The fraction of the observations that inform each output's regression on the inputs."""
        fractions, count = self.joint.observed_fractions, self.residual_scatter.size
        if fractions is None or len(fractions) == count:
            return fractions
        return fractions[:count] * fractions[count:].mean()

    @functools.cached_property
    def _predictive_scatter(self) -> Scatter:
        coef_count = self.fit_intercept + self._regularization.slope_fraction * self._slopes.shape[1]
        return build_predictive_scatter(self.joint, self.residual_scatter, coef_count, self._observed_fractions)

    def _correct_rows(self, squared: Values, observed_count: Values) -> tuple[Correction, Values, Values]:
        """Return the rows' correction, leverage and unbiased squared distance.

        Each row is predicted by the regression on its `observed_count` observed inputs.
        """
        joint, (slope_fraction, distance_factor, residual_fraction) = self.joint, self._regularization
        slope_count = slope_fraction * observed_count
        df, variance_factor, leverage_factor = compute_fit_correction(
            joint,
            self.residual_scatter,
            self.fit_intercept + slope_count,
            self._observed_fractions,
            self.df + observed_count,
        )
        correction = Correction(df, variance_factor * residual_fraction, leverage_factor * residual_fraction)
        mean_weight = joint.weight_sum / joint.n_obs if self.weight_type == "precision" else 1.0
        leverage = (self.fit_intercept + distance_factor * squared * mean_weight) / joint.n_obs
        return (
            correction,
            leverage,
            squared
            * SampleSize(joint.n_obs, joint.row_count, joint.weight_histogram).compute_fit_effects(slope_count)[0],
        )

    @dispatch_dask_inputs
    def predict(self, X: DataLike | None = None, *, n_threads: int | None = None) -> np.ndarray:
        """Return the conditional mean of the outputs at each row of `X`.

        Parameters
        ----------
        X : array_like or data frame of shape (rows, features)
            With `missing="marginalize"`, each row is conditioned on the inputs that are not NaN.
        n_threads : int, optional
            The maximum number of threads.

        Returns
        -------
        ndarray of shape (rows, outputs), or (rows,) when `y` was 1-D
        """
        location = self._compute_location(*self._read_features(X), n_threads)
        return location[:, 0] if self.coef.ndim == 1 else location

    @dispatch_dask_inputs
    def predict_dist(
        self, X: DataLike | None = None, *, sample_weight: DataLike | None = None, n_threads: int | None = None
    ) -> Distribution:
        """Return the conditional distribution of the outputs at each row of `X`.

        A t gains a degree of freedom for each known input, and widens as the inputs move from their centre. The
        estimation error of the parameters is included, unless the fit had `parameter_uncertainty=False`.

        Parameters
        ----------
        X : array_like or data frame of shape (rows, features)
            With `missing="marginalize"`, each row is conditioned on the inputs that are not NaN.
        sample_weight : array_like of shape (rows,), optional
            After a fit with precision weights, divides each row's joint scatter. The default is 1.
        n_threads : int, optional
            The maximum number of threads.

        Returns
        -------
        StudentT when `y` was 1-D, and otherwise MultivariateStudentT
            A normal fit gives Normal or MultivariateNormal with `parameter_uncertainty=False` or `shrinkage="auto"`.
        """
        features, missing = self._read_features(X)
        loc = self._compute_location(features, missing, n_threads)
        precision = read_row_precisions(sample_weight, self.weight_type, X, len(loc))
        with limit_default_threads(n_threads):
            scatter = self._predictive_scatter if self.parameter_uncertainty else self.residual_scatter
        if missing is not None:
            scatter = self._build_pattern_scatter(missing, n_threads, scatter)
        squared: Values = 0.0
        observed_count: Values = 0
        if features.shape[1] and (self.df < math.inf or self.parameter_uncertainty):
            centre = as_contiguous(self.joint.level[scatter.size :])
            squared, _, observed_count = self._input_scatter.compute_distances(features, centre, n_threads)
        leverage: Values = 0.0
        correction = Correction(self.df + observed_count)
        if self.parameter_uncertainty:
            correction, leverage, squared = self._correct_rows(squared, observed_count)
        if self.df < math.inf:
            precision = precision * (self.df + observed_count) / (self.df + squared * precision)
        factors = correction.compute_factors(leverage, precision)
        is_normal = self.df == math.inf and (self.joint.shrinkage_estimated or not self.parameter_uncertainty)
        loc = loc[:, 0] if self.coef.ndim == 1 else loc
        return build_distribution(loc, correction.df, scatter, factors, self.output_names, is_normal)

    def __repr__(self) -> str:
        return (
            f"JointFit(outputs={self.residual_scatter.size}, features={len(self.aliased)}, df={self.df:.4g}, "
            f"loglik={self.loglik:.8g}, converged={self.converged})"
        )
