"""The information matrix of a linear fit, stored as a triangular factor for accurate standard errors."""

import functools
from dataclasses import dataclass, fields

import numpy as np

from probreg._core.linalg.inverse import compute_lower_inverse
from probreg._core.linalg.lapack_nogil import solve_lower
from probreg._linalg.roots import compute_row_norms
from probreg._runtime.threads import create_thread_team, run_interruptible_call
from probreg._validation import as_contiguous


@dataclass(frozen=True, eq=False, repr=False)
class Information:
    """A triangular factor of the information about the coefficients, in centered and scaled coordinates.

    The parameters run predictor by predictor, each as its intercept (if one is fitted) and then its slopes. With `G`
    their information when the features are `X - centre`, `lower @ lower.T` is `G * outer(scale, scale)` over the
    parameters that are not aliased. "Unscaled" results lack the dispersion, or an output's variance.

    Attributes
    ----------
    lower : ndarray of shape (parameters, parameters)
        Lower triangular. An aliased parameter's column is the identity's.
    scale : ndarray of shape (parameters,)
    aliased : ndarray of bool, of shape (parameters,)
    centre : ndarray of shape (features,)
        Zero without an intercept.
    fit_intercept : bool
    """

    lower: np.ndarray
    scale: np.ndarray
    aliased: np.ndarray
    centre: np.ndarray
    fit_intercept: bool

    @property
    def rank(self) -> int:
        """The number of parameters that the data determine."""
        return len(self.aliased) - int(np.count_nonzero(self.aliased))

    @property
    def n_predictors(self) -> int:
        """The number of linear predictors, which is 1 except in models such as the multinomial."""
        return max(len(self.scale) // max(len(self.centre) + self.fit_intercept, 1), 1)

    @functools.cached_property
    def whitening_matrix(self) -> np.ndarray:
        """The lower triangular `W` such that `W.T @ W` is the inverse of `G`. Aliased rows and columns are zero."""
        if len(self.scale) == 0:
            return np.zeros((0, 0))
        with create_thread_team(None, len(self.scale) ** 3 / 3) as thread_team:
            inverse = compute_lower_inverse(thread_team, as_contiguous(self.lower))
        inverse *= self.scale
        inverse[self.aliased] = 0
        return inverse

    @functools.cached_property
    def parameter_shift(self) -> np.ndarray:
        """What is subtracted from the columns of one predictor's parameters: 0 for the intercept, then `centre`."""
        return np.concatenate([np.zeros(int(self.fit_intercept)), self.centre])

    @functools.cached_property
    def centered_covariance(self) -> np.ndarray:
        """The inverse of `G`: the unscaled covariance in the centered coordinates, with 0 for aliased parameters."""
        root, work = self.whitening_matrix, len(self.scale) ** 3
        with create_thread_team(None, work):
            return run_interruptible_call(lambda: root.T @ root, work)

    def __getstate__(self) -> dict[str, object]:
        """The cached matrices would triple the size of a pickle."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def whiten(self, vectors: np.ndarray) -> np.ndarray:
        """Return `W` such that `W @ W.T` is `vectors @ inv(G) @ vectors.T`, for rows in the centered coordinates."""
        if len(self.scale) == 0:
            return np.zeros(vectors.shape)
        whitened = run_interruptible_call(
            lambda: solve_lower(self.lower, (vectors * self.scale).T), vectors.size * len(self.scale)
        ).T
        whitened[..., self.aliased] = 0
        return whitened

    def covariance_root(self) -> np.ndarray:
        """Return `R` such that `R @ R.T` is the unscaled covariance of [intercept, coef]. Aliased rows are zero."""
        contrasts = np.eye(len(self.scale))
        if self.fit_intercept:
            column_count = len(self.centre) + 1
            for first in range(0, len(self.scale), column_count):
                contrasts[first, first + 1 : first + column_count] = -self.centre
        return self.whiten(contrasts)

    def covariance(self) -> np.ndarray:
        """Return the unscaled covariance of [intercept, coef], with NaN for aliased parameters."""
        root = self.covariance_root()
        root[self.aliased] = np.nan
        return root @ root.T

    def std_errors(self) -> np.ndarray:
        """Return the unscaled standard errors of [intercept, coef], with NaN for aliased parameters."""
        return np.where(self.aliased, np.nan, compute_row_norms(self.covariance_root()))

    def __repr__(self) -> str:
        return f"Information(parameters={len(self.scale)}, rank={self.rank})"


def compute_centered_diagonal(lower: np.ndarray, scale: np.ndarray, slopes: slice) -> np.ndarray:
    """Return the information of the first predictor's `slopes`, with the features centered at their weighted means.

    `lower` and `scale` are those of one `Information` or of a batch. Omitting the intercept's column centers them.
    """
    return np.asarray(np.square(lower[..., slopes, slopes] / scale[..., slopes, None]).sum(axis=-1))
