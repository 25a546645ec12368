"""The result of many independent normal or Student t regressions."""

import contextlib
import functools
import math
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from probreg._data.dask.dispatch import dispatch_dask_inputs
from probreg._linalg.eigenvalue_shrinkage import shrink_cholesky_factors
from probreg._linalg.information import Information
from probreg._linalg.scatter import DiagonalScatter, FullScatter
from probreg._results.batch import BatchResult, check_result_size, predict_grouped_location
from probreg._runtime.threads import limit_default_threads
from probreg._typing import DataLike, LabelsLike
from probreg._validation import as_new_features, require_same_index
from probreg._validation.weight_types import ResolvedWeightType
from probreg.linear.elliptical.prediction import build_distribution, build_univariate, read_row_precisions
from probreg.linear.elliptical.result import EllipticalFit, predict_location
from probreg.linear.elliptical.uncertainty import Correction, SampleSize, compute_correction, count_ridge_coefs
lazy from probreg._data.batch_variance import InformationBatch, split_rows_by_group
lazy from probreg._data.design import Design
lazy from probreg._linalg.row_scatter import RowScatter
lazy from probreg.distributions.base import Distribution


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class EllipticalFits(BatchResult):
    """Independent normal or t fits, from `groups=` or `joint=False`.

    Each array has a first axis over the groups, if there are any, and then one over the columns if `joint=False`.
    `fits[label]` is one group's result, and without groups `fits[j]` or `fits[name]` is one column's. A fit that failed
    holds NaN, `status` names the cause, and indexing that fit raises its error.

    Attributes
    ----------
    coef, intercept, df, logliks, n_iter, converged, n_obs, weight_sum, centre, level : ndarray
        Each fit's, as in `EllipticalFit`.
    scatters, roots : ndarray or None
        Each fit's scatter and its Cholesky factor.
    information_lower, information_scale, aliased : ndarray or None
        The parts of each fit's `information`.
    members : tuple or None
        With shrinkage, structure or missing values, the groups' own results, in place of the last five.
    fit_intercept, df_estimated, parameter_uncertainty : bool
        These are as in `EllipticalFit`, and apply to all fits.
    weight_type : {"frequency", "relative", "precision"}
        The meaning of the sample weights.
    alpha : float
        The strength of the ridge penalty.
    row_count : ndarray or None
        The number of rows of each fit.
    weight_histogram : ndarray or None
        Each fit's representative relative weights and their row counts, padded with zeros.
    outcome_sums : ndarray or None
        A checksum of each t fit's outputs.
    df_method : {"auto", "mle"}
        These four are as in `EllipticalFit`.
    """

    df: np.ndarray
    n_obs: np.ndarray
    weight_sum: np.ndarray
    centre: np.ndarray
    level: np.ndarray
    fit_intercept: bool
    alpha: float
    df_estimated: bool
    scatters: np.ndarray | None = None
    roots: np.ndarray | None = None
    information_lower: np.ndarray | None = None
    information_scale: np.ndarray | None = None
    aliased: np.ndarray | None = None
    members: tuple[EllipticalFit | None, ...] | None = None
    weight_type: ResolvedWeightType = "frequency"
    parameter_uncertainty: bool = False
    row_count: np.ndarray | None = None
    weight_histogram: np.ndarray | None = None
    outcome_sums: np.ndarray | None = None
    df_method: Literal["auto", "mle"] = "mle"

    _stacked: ClassVar[tuple[str, ...]] = (
        *BatchResult._stacked,
        *("df", "n_obs", "weight_sum", "centre", "level"),
        *("scatters", "roots", "information_lower", "information_scale", "aliased", "row_count"),
        *("weight_histogram", "outcome_sums"),
    )

    @property
    def _is_univariate(self) -> bool:
        return self.intercept.ndim == self.logliks.ndim

    def _single(self, index: int, output_names: tuple[str, ...] | None) -> Any:
        if self.members is not None:
            return self.members[index]
        part = {name: stack[index] for name in self._stacked if (stack := getattr(self, name)) is not None}
        return EllipticalFit(
            coef=part["coef"],
            intercept=float(part["intercept"]) if self._is_univariate else part["intercept"],
            scatter_model=FullScatter(part["scatters"], part["roots"]),
            df=float(part["df"]),
            loglik=float(part["logliks"]),
            n_iter=int(part["n_iter"]),
            converged=bool(part["converged"]),
            n_obs=float(part["n_obs"]),
            weight_sum=float(part["weight_sum"]),
            fit_intercept=self.fit_intercept,
            feature_names=self.feature_names,
            output_names=output_names,
            information=Information(
                part["information_lower"],
                part["information_scale"],
                part["aliased"],
                part["centre"],
                self.fit_intercept,
            ),
            centre=part["centre"],
            level=part["level"],
            alpha=self.alpha,
            df_estimated=self.df_estimated,
            weight_type=self.weight_type,
            parameter_uncertainty=self.parameter_uncertainty,
            row_count=float(part["row_count"]) if "row_count" in part else None,
            weight_histogram=part.get("weight_histogram"),
            df_method=self.df_method,
            outcome_sums=part.get("outcome_sums"),
        )

    def _stack_scatters(self) -> np.ndarray:
        if self.scatters is not None:
            return self.scatters
        size = self.level.shape[-1]
        check_result_size(len(self), size * size)
        return np.array([np.full((size, size), np.nan) if fit is None else fit.scatter for fit in self.members or ()])

    def _build_output_matrices(self, matrices: np.ndarray) -> np.ndarray:
        """Return each group's outputs x outputs matrix, given each fit's own."""
        if not self.separate:
            return matrices
        variances = matrices[..., 0, 0]
        check_result_size(variances.size, variances.shape[-1])
        if self.groups is None:
            return DiagonalScatter(variances).to_dense()
        return np.array([DiagonalScatter(row).to_dense() for row in variances])

    @property
    def scatter(self) -> np.ndarray:
        """The outputs x outputs scatter, for each group if there are any. It is diagonal for `joint=False`."""
        return self._build_output_matrices(self._stack_scatters())

    @property
    def covariance(self) -> np.ndarray:
        """The errors' covariance, shaped like `scatter`. For `df <= 2` variances are `inf` and covariances NaN."""
        scatters, df = self._stack_scatters(), self.df[..., None, None]
        undefined = np.where(np.eye(scatters.shape[-1], dtype=bool), np.inf, np.nan)
        return self._build_output_matrices(np.where(df <= 2, undefined, scatters / (1 - 2 / np.where(df <= 2, 3, df))))

    def _read_rows(self, X: DataLike | None, groups: Any) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the features, and each row's group index."""
        require_same_index(X=X, groups=groups)
        count = self.centre.shape[-1]
        if X is None and count == 0 and np.ndim(groups):
            X = np.empty((len(groups), 0))
        features = as_new_features(X, count, self.feature_names)
        return features, self.group_positions(groups, len(features))

    def _predict_location(
        self, features: np.ndarray, group_indices: np.ndarray | None, n_threads: int | None
    ) -> np.ndarray:
        count = self.centre.shape[-1]
        if group_indices is None:
            centre = self.centre[np.argmax(np.isfinite(self.level[:, 0]))]
            level = self.level[:, 0] + np.vecdot(self.coef, centre - self.centre)
            return predict_location(features, self.coef, centre, level, self.feature_names, n_threads)
        level = self.level.reshape(len(self), -1)
        coef, centre = self.coef.reshape(*level.shape, count), self.centre if self.separate else self.centre[:, None]
        location = predict_grouped_location(features, group_indices, coef, level, centre, self.feature_names)
        return location[:, 0] if self.intercept.ndim == 1 else location

    @dispatch_dask_inputs
    def predict(
        self, X: DataLike | None = None, *, groups: LabelsLike | None = None, n_threads: int | None = None
    ) -> np.ndarray:
        """Return the outputs' location at each row of `X`.

        Parameters
        ----------
        X : array_like or data frame of shape (rows, features), or None for location-only fits
            The features.
        groups : array_like of shape (rows,), or one label
            Required if the fits were made by group.
        n_threads : int, optional
            The maximum number of threads.

        Returns
        -------
        ndarray of shape (rows, outputs), or (rows,) when `y` was 1-D
        """
        return self._predict_location(*self._read_rows(X, groups), n_threads)

    @functools.cached_property
    def _information(self) -> InformationBatch:
        parts: Any = self.information_lower, self.information_scale, self.aliased, self.centre
        if self.logliks.ndim == 1:
            parts = (part[None] if self.separate else part[:, None] for part in parts)
        lower, scale, aliased, centre = parts
        return InformationBatch(lower, scale, aliased, centre, self.fit_intercept)

    @functools.cached_property
    def _predictive_model(self) -> tuple[Correction, np.ndarray]:
        """Each fit's correction, and the Cholesky factor of the scatter that it scales, or NaN after a failure."""
        size = self.level.shape[-1]
        if self.members is not None:
            check_result_size(len(self), size * size)
            corrections, roots = np.full((3, len(self)), np.nan), np.full((len(self), size, size), np.nan)
            for index, member in enumerate(self.members):
                # A fit without residual degrees of freedom raises.
                with contextlib.suppress(ValueError):
                    if member is not None:
                        corrections[:, index], scatter = member._predictive_model
                        roots[index] = (
                            scatter if isinstance(scatter, FullScatter) else FullScatter(scatter.to_dense())
                        ).cholesky
            return Correction(*corrections), roots
        assert self.roots is not None
        if not self.parameter_uncertainty:
            return Correction(self.df, np.ones(self.df.shape), np.zeros(self.df.shape)), self.roots
        coef_count = np.count_nonzero(~self._information.aliased, axis=-1).reshape(self.df.shape)
        if self.alpha:
            slope_columns = self._information.whitening_matrices[..., int(self.fit_intercept) :]
            shape = slope_columns.shape[:2]
            coef_count = count_ridge_coefs(
                coef_count.reshape(shape), slope_columns, self.alpha * self.n_obs.reshape(shape)
            ).reshape(self.df.shape)
        sample_size = SampleSize(
            self.n_obs, self.row_count, self.weight_histogram, self.centre.shape[-1] if self.alpha else 0
        )
        correction = compute_correction(sample_size, coef_count, self.df, size)
        if self.weight_type == "precision":
            correction = correction._replace(leverage_factor=correction.leverage_factor * self.n_obs / self.weight_sum)
        if size == 1:
            return correction, self.roots
        return correction, shrink_cholesky_factors(self.roots, sample_size.compute_sample_df(coef_count, size))

    def _compute_leverage(self, features: np.ndarray, group_indices: Any, n_threads: int | None) -> np.ndarray:
        """Return each row's leverage, with an axis for the columns if they are separate fits."""
        if self.members is None:
            leverage = self._information.compute_variance(Design([features]), group_indices, n_threads)
            return leverage if self.separate else leverage[:, 0]
        leverage = np.zeros(len(features))
        for group, rows in split_rows_by_group(group_indices):
            if (member := self.members[group]) is not None:
                leverage[rows] = member._compute_leverage(features[rows], n_threads)
        return leverage

    @dispatch_dask_inputs
    def predict_dist(
        self,
        X: DataLike | None = None,
        *,
        groups: LabelsLike | None = None,
        sample_weight: DataLike | None = None,
        n_threads: int | None = None,
    ) -> Distribution:
        """Return the distribution of the outputs at each row of `X`, as each fit's own `predict_dist` does.

        The location is NaN where a fit failed, or has no more observations than coefficients.

        Parameters
        ----------
        X, groups, n_threads
            As in `predict`.
        sample_weight : array_like of shape (rows,), optional
            After fits with precision weights, divides each row's error variance. The default is 1.

        Returns
        -------
        StudentT or Normal, with one for each element, if each fit has one output. Otherwise their multivariate forms.
        """
        features, group_indices = self._read_rows(X, groups)
        loc = self._predict_location(features, group_indices, n_threads)
        with limit_default_threads(n_threads):
            correction, roots = self._predictive_model
        precision = read_row_precisions(sample_weight, self.weight_type, X, len(loc))
        is_normal, selection = (
            not (correction.df < math.inf).any(),
            slice(None) if group_indices is None else group_indices,
        )
        leverage = self._compute_leverage(features, group_indices, n_threads) if self.parameter_uncertainty else 0.0
        correction = Correction(*(part[selection] for part in correction))
        factors = correction.compute_factors(leverage, np.expand_dims(precision, -1) if self.separate else precision)
        df, is_undefined = correction.df, np.isnan(correction.df)
        if is_undefined.any():
            # The distributions need valid values for everything but the location.
            loc[np.broadcast_to(is_undefined, loc.shape[: 1 + self.separate])] = np.nan
            df, factors = np.where(is_undefined, math.inf, df), np.where(is_undefined, 1.0, factors)
        if self._is_univariate:
            scale = np.sqrt(factors) * np.nan_to_num(roots[..., 0, 0], nan=1, posinf=math.inf)[selection]
            return build_univariate(loc, df, scale, self.output_names if loc.ndim == 2 else None, is_normal)
        scatter = RowScatter(np.where(np.isnan(roots), np.eye(roots.shape[-1]), roots), group_indices)
        return build_distribution(loc, df, scatter, factors, self.output_names, is_normal)
