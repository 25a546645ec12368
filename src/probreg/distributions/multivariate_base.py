"""The implementation of the multivariate normal and t. The normal is the t with infinite df."""

import dataclasses
import functools
import math
from abc import abstractmethod
from typing import Any, ClassVar, Self, override

import numpy as np
from numpy.typing import ArrayLike

from probreg._core.distributions.mahalanobis import convert_to_log_densities
from probreg._core.distributions.special import log_gamma_ratio
from probreg._linalg.row_scatter import RowScatter, check_stack_size
from probreg._linalg.scatter import Distances, FullScatter, Scatter
from probreg._runtime.threads import create_thread_team, limit_blas_threads
from probreg._typing import DataLike, FloatArray, IndexArray, LabelsLike
from probreg._validation import Names, describe_columns
from probreg.distributions.base import Distribution, FunctionName, OutputSelection, OutputValues, OutputWeights
from probreg.distributions.batch import BatchIndex
from probreg.distributions.gamma import Gamma
from probreg.distributions.multivariate_energy import compute_energy_scores
from probreg.distributions.multivariate_inputs import (
    align_outputs,
    as_combinations,
    find_columns,
    get_row_labels,
    read_condition,
)
from probreg.distributions.numerics.random_streams import draw_standard_normals
from probreg.distributions.parameters import Shape, broadcast_shapes
from probreg.distributions.univariate import CompiledDistribution
from probreg.errors import SingularScatterError

_LOG_2PI = math.log(2 * math.pi)
# Replaces an infinite df in formulas, when other rows have a finite one.
_NORMAL_DF = 1e300
# Scales any finite outcome so that its squared distance does not overflow.
_OVERFLOW_SCALE = 2.0**-600
_SCREENED_ROW_COUNT, _MIN_SCREENED_SIZE = 32, 4096
UNIT_SCALE, _FIRST_MEMBER = np.broadcast_to(1.0, 1), np.broadcast_to(0.0, ())
_compute_cached_gamma_ratio = functools.lru_cache(64)(log_gamma_ratio)


def _flatten_batch(values: np.ndarray, batch_shape: Shape) -> np.ndarray:
    """Return rows x columns, as a view if possible, for an array whose leading axes broadcast to `batch_shape`."""
    if values.shape[:-1] != batch_shape:
        values = np.broadcast_to(values, batch_shape + values.shape[-1:])
    return values if values.ndim == 2 else values.reshape(math.prod(batch_shape), values.shape[-1])


def _restore_batch(values: Any, batch_shape: Shape) -> Any:
    return values.reshape(batch_shape) if isinstance(values, np.ndarray) else values


class JointDistribution(Distribution):
    """A batch of distributions of several outputs: the reading of outcomes, and the selection of outputs."""

    @abstractmethod
    def _select_outputs(self, indices: IndexArray) -> Self:
        """Return the joint distribution of these outputs."""

    def _read_joint_outcome(self, y: object) -> np.ndarray:
        array, output_count = align_outputs(y, self.names, "y"), self.event_shape[0]
        if output_count == 1 and array.ndim < 2:
            array = array[..., None] if array.size != 1 or not array.ndim else array
        if array.shape[-1:] != (output_count,):
            raise ValueError(f"y has the shape {array.shape}, but its last axis must index the {output_count} outputs.")
        return array

    @override
    def _read_outcome(self, y: object) -> FloatArray:
        return self._read_argument(y if np.isscalar(y) else self._read_joint_outcome(y), "y")

    def _broadcast_batch_shape(self, values: np.ndarray, name: str) -> Shape:
        try:
            return broadcast_shapes([values.shape[:-1], self.shape])
        except ValueError:
            raise ValueError(
                f"{name} has rows of the shape {values.shape[:-1]}, but the batch has the shape {self.shape}. "
                "Pass one row, or one for each distribution."
            ) from None

    @override
    def marginal(self, columns: OutputSelection) -> Distribution:
        is_univariate = np.isscalar(columns)
        indices = find_columns([columns] if is_univariate else columns, self.event_shape[0], self.names)
        if len(indices) == 0:
            raise ValueError("columns is empty. Name at least one output.")
        selection = self._select_outputs(indices)
        return selection.project([1.0]) if is_univariate else selection


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class Elliptical(JointDistribution):
    """A batch of multivariate normal or t distributions. A row's scatter is diag(scale) @ base @ diag(scale).

    Attributes
    ----------
    df : ndarray
    loc : ndarray of shape (..., outputs)
    base : Scatter
        Stored and factorized once, for all rows.
    scale : ndarray of shape (..., 1) or (..., outputs)
    member : ndarray
        The index of each row's matrix, when `base` is a stack of them.
    names : tuple of str, or None
    """

    df: FloatArray
    loc: FloatArray
    base: Scatter
    scale: FloatArray
    member: FloatArray
    names: tuple[str, ...] | None = None

    _row_fields: ClassVar = {"df": 0, "loc": 1, "scale": 1, "member": 0}

    @staticmethod
    def _build_fields(
        *, df: ArrayLike, loc: FloatArray, base: Scatter, names: Names, scale: FloatArray
    ) -> dict[str, object]:
        member: np.ndarray = _FIRST_MEMBER
        if isinstance(base, RowScatter):
            member, base = np.arange(len(base.lower)) if base.index is None else base.index, RowScatter(base.lower)
        names = None if names is None else tuple(names)
        return {"df": df, "loc": loc, "base": base, "scale": scale, "member": member, "names": names}

    @classmethod
    def from_fit(
        cls,
        loc: FloatArray,
        scatter: Scatter,
        names: Names = None,
        *,
        df: ArrayLike = math.inf,
        scale: FloatArray = UNIT_SCALE,
    ) -> Self:
        """Build the distribution without validation or copying.

        Parameters
        ----------
        loc : ndarray of shape (outputs,) or (rows, outputs)
        scatter : Scatter
        names : tuple of str, optional
        df : float or ndarray of shape (rows,), default inf
        scale : ndarray of shape (rows, 1) or (rows, outputs), optional

        Returns
        -------
        MultivariateNormal or MultivariateStudentT
        """
        return cls.unchecked(**cls._build_fields(df=df, loc=loc, base=scatter, names=names, scale=scale))

    @staticmethod
    @abstractmethod
    def _build_univariate(df: FloatArray, loc: FloatArray, scale: FloatArray) -> CompiledDistribution:
        """Return the univariate distribution of the same family."""

    @property
    @override
    def event_shape(self) -> Shape:
        return self.loc.shape[-1:]

    @property
    def scatter(self) -> FloatArray:
        """The scatter as a read-only dense matrix, with axes for the rows only if it differs between them."""
        matrix = self._gather_members(self.base.to_dense(), 2)
        if (self.scale != 1).any() or self.scale.ndim > 1:
            row_count = math.prod(broadcast_shapes([self.scale.shape[:-1], self.member.shape]))
            check_stack_size(row_count, self.base.size, "Select fewer rows first, or use `project` or `marginal`.")
            matrix = matrix * self.scale[..., :, None] * self.scale[..., None, :]
        return np.broadcast_to(matrix, matrix.shape)

    def _gather_members(self, values: FloatArray, axis_count: int) -> FloatArray:
        """Return each row's entry of an array derived from `base`, which has `axis_count` axes for one matrix."""
        return values if values.ndim == axis_count else values[self.member.astype(np.intp)]

    def _broadcast_base(self, batch_shape: Shape) -> Scatter:
        """Return `base` for the flattened rows of `batch_shape`."""
        if isinstance(self.base, RowScatter):
            return RowScatter(self.base.lower, np.broadcast_to(self.member, batch_shape).astype(np.intp).ravel())
        return self.base

    @override
    def _select_rows(self, shape: Shape, index: BatchIndex) -> Self:
        selection = super()._select_rows(shape, index)
        if not isinstance(self.base, RowScatter) or selection.member.size >= len(self.base.lower):
            return selection
        used, member = np.unique(selection.member.astype(np.intp), return_inverse=True)
        return selection._replace(base=RowScatter(self.base.lower[used]), member=member.reshape(selection.member.shape))

    @functools.cached_property
    def _marginals(self) -> CompiledDistribution:
        scale = np.sqrt(self._gather_members(self.base.diagonal(), 1)) * self.scale
        marginals = self._build_univariate(self.df[..., None] if self.df.ndim else self.df, self.loc, scale)
        return marginals.named(self.names) if self.names else marginals

    @override
    def marginals(self) -> CompiledDistribution:
        return self._marginals

    @override
    def _evaluate_function(self, function: FunctionName, x: np.ndarray) -> FloatArray:
        return self._marginals._evaluate_function(function, x)

    @override
    def mean(self) -> FloatArray:
        """Return each row's mean. As in SciPy it is NaN when df <= 1, where it does not exist."""
        return np.where(np.broadcast_to(self.df, self.shape)[..., None] > 1, self.loc, np.nan)

    @override
    def var(self) -> FloatArray:
        return self._marginals.var()

    @override
    def std(self) -> FloatArray:
        return self._marginals.std()

    @override
    def cov(self) -> FloatArray:
        """Return each row's covariance matrix, which is not finite when df <= 2.

        The result is read-only, and rows that share a matrix share its memory.
        """
        matrix = self._compute_covariance()
        return np.broadcast_to(matrix, self.shape + matrix.shape[-2:])

    def _compute_covariance(self) -> FloatArray:
        matrix = self.scatter
        if (self.df < math.inf).any():
            inflation = np.asarray(self._build_univariate(self.df, np.zeros(()), np.ones(())).var())
            check_stack_size(inflation.size, self.base.size, "Select fewer rows first.")
            with np.errstate(invalid="ignore"):
                matrix = matrix * inflation[..., None, None]
        return np.broadcast_to(matrix, matrix.shape)

    def _compute_distances(self, y: np.ndarray) -> Distances:
        """Return the distances under each row's scatter. Each field is a scalar or has the shape of the batch."""
        batch_shape, scale = self._broadcast_batch_shape(y, "y"), self.scale
        base = self._broadcast_base(batch_shape)
        base.check_nonsingular(self.names)
        if scale is not UNIT_SCALE and not scale.all():
            raise SingularScatterError("An output is fitted exactly, so its scale is 0 and there is no density.")
        if scale.shape[-1] == 1:
            loc = self.loc if self.loc.ndim == 1 else _flatten_batch(self.loc, batch_shape)
            fields = base.compute_distances(_flatten_batch(y, batch_shape), loc)
        else:
            fields = base.compute_distances(_flatten_batch((y - self.loc) / scale, batch_shape))
        is_flat = len(batch_shape) == 1
        squared, log_det, observed = fields if is_flat else (_restore_batch(field, batch_shape) for field in fields)
        if scale.shape[-1] > 1:
            log_det = log_det + 2 * np.where(np.isnan(y), 0, np.log(scale)).sum(axis=-1)
        elif scale is not UNIT_SCALE:
            squared, log_det = squared / scale[..., 0] ** 2, log_det + 2 * observed * np.log(scale[..., 0])
        return Distances(squared, log_det, observed)

    def mahalanobis(self, y: DataLike) -> FloatArray:
        """Return each row's squared Mahalanobis distance under the scatter.

        Parameters
        ----------
        y : array_like of shape (..., outputs)
            Outputs that are NaN are excluded.

        Returns
        -------
        ndarray
        """
        return self._compute_distances(self._read_joint_outcome(y)).squared[()]

    @override
    def log_score(self, y: LabelsLike) -> FloatArray:
        outcome = self._read_joint_outcome(y)
        if (scores := self._score_complete_rows(outcome)) is not None:
            return scores
        squared, log_det, observed = self._compute_distances(outcome)
        constant: FloatArray | float = -0.5 * (observed * _LOG_2PI + log_det)
        if self.df.ndim == 0 and float(self.df) == math.inf:
            return (constant - 0.5 * squared)[()]
        df = np.minimum(self.df, _NORMAL_DF) if self.df.ndim else float(self.df)
        log_kernel = np.log1p(squared / df)
        if log_kernel.size and log_kernel.flat[log_kernel.argmax()] == math.inf:
            rescaled = self._replace(loc=self.loc * _OVERFLOW_SCALE)
            rescaled_squared = rescaled._compute_distances(outcome.astype(float) * _OVERFLOW_SCALE).squared
            with np.errstate(divide="ignore"):
                asymptote = np.log(rescaled_squared) - np.log(df) - 2 * math.log(_OVERFLOW_SCALE)
            log_kernel = np.where(np.isinf(log_kernel) & (self.df < math.inf), asymptote, log_kernel)
        is_scalar = isinstance(df, float) and isinstance(observed, int)
        constant = constant + (_compute_cached_gamma_ratio if is_scalar else log_gamma_ratio)(df / 2, observed / 2)
        return (constant - (df + observed) / 2 * log_kernel)[()]

    def _score_complete_rows(self, y: np.ndarray) -> FloatArray | None:
        """Return the log scores of finite rows that share a scatter up to a factor, and otherwise None."""
        base, loc, scale = self.base, self.loc, self.scale
        if y.ndim != 2 or self.df.ndim or type(base) is RowScatter or self.member.ndim or len(base.dependent):
            return None
        if loc.shape not in (y.shape, y.shape[1:]) or scale.shape not in ((1,), (len(y), 1)):
            return None
        # Rows with missing values would be read twice, so a sample is checked first.
        if y.size > _MIN_SCREENED_SIZE and np.isnan(y[:: len(y) // _SCREENED_ROW_COUNT + 1]).any():
            return None
        df, output_count = float(self.df), y.shape[1]
        constant = -0.5 * (output_count * _LOG_2PI + base.log_det)
        if df < math.inf:
            constant += _compute_cached_gamma_ratio(df / 2, output_count / 2)
        with create_thread_team(None, len(y) * base.row_work) as thread_team:
            scores = base._compute_squared_distances(thread_team, y, loc)
        return scores if convert_to_log_densities(scores, scale.ravel(), df, output_count, constant) else None

    @override
    def energy_score(self, y: DataLike) -> FloatArray:
        outcome = self._read_joint_outcome(y)
        batch_shape = self._broadcast_batch_shape(outcome, "y")
        df, member = (np.broadcast_to(values, batch_shape).ravel() for values in (self.df, self.member))
        residuals, scale = _flatten_batch(outcome - self.loc, batch_shape), _flatten_batch(self.scale, batch_shape)
        return compute_energy_scores(self.base, member.astype(np.intp), scale, residuals, df).reshape(batch_shape)[()]

    @override
    def _draw_samples(self, rng: np.random.Generator, size: Shape) -> FloatArray:
        output_count, draw_count, has_common_scale = self.base.size, math.prod(size), self.scale.shape[-1] == 1
        # The rows' parameters repeat along the leading axes of the draws.
        batch_shape = size[len(size) - len(self.shape) :]
        scale = self.scale[..., 0] if has_common_scale else 1.0
        if np.count_nonzero(self.df < math.inf):
            precision = Gamma.unchecked(mu=1.0, dispersion=2 / np.minimum(self.df, _NORMAL_DF))
            radius = np.asarray(precision._draw_checked_samples(rng, size))
            with np.errstate(divide="ignore", over="ignore"):
                np.divide(scale, np.sqrt(radius, out=radius), out=radius)
        else:
            radius = np.full(size, scale)
        loc = _flatten_batch(self.loc, batch_shape) if has_common_scale else np.zeros((1, output_count))
        with create_thread_team(None, draw_count * self.base.row_work) as thread_team:
            draws = draw_standard_normals(thread_team, rng, draw_count, output_count)
            factors = draw_standard_normals(thread_team, rng, draw_count, self.base.n_factors)
            if draw_count:
                base = self._broadcast_base(batch_shape)
                base.apply_root(thread_team, draws, factors, np.ascontiguousarray(loc), radius.ravel())
        draws = draws.reshape(*size, output_count)
        if not has_common_scale:
            draws *= self.scale
            draws += self.loc
        return draws

    def _select_output_fields(self, indices: IndexArray) -> dict[str, Any]:
        return {
            "loc": np.ascontiguousarray(self.loc[..., indices]),
            "scale": self.scale if self.scale.shape[-1] == 1 else self.scale[..., indices],
            "names": self.names and tuple(self.names[index] for index in indices),
        }

    @override
    def _select_outputs(self, indices: IndexArray) -> Self:
        return self._replace(base=self.base.marginal(indices), **self._select_output_fields(indices))

    @override
    def condition(self, values: OutputValues) -> Self:
        indices, outcome = read_condition(values, self.base.size, self.names)
        if len(indices) == 0:
            return self
        batch_shape = self._broadcast_batch_shape(outcome, "values")
        marginal, fields = (
            self._select_outputs(indices),
            self._select_output_fields(self.base.get_other_columns(indices)),
        )
        if len(dependent := marginal._broadcast_base(batch_shape).dependent):
            raise SingularScatterError(
                f"Output {describe_columns(indices[dependent], self.names)} is determined by the other given outputs. "
                "Remove it from values."
            )
        residuals = _flatten_batch((outcome - marginal.loc) / marginal.scale, batch_shape)
        shift, base = self._broadcast_base(batch_shape).condition(indices, residuals)
        fields["loc"] = fields["loc"] + shift.reshape(batch_shape + shift.shape[1:]) * fields["scale"]
        if (self.df < math.inf).any():
            fields["df"] = self.df + len(indices)
            inflation = 1 + (marginal._compute_distances(outcome).squared - len(indices)) / fields["df"]
            fields["scale"] = fields["scale"] * np.sqrt(inflation)[..., None]
        return self._replace(base=RowScatter(base.lower) if isinstance(base, RowScatter) else base, **fields)

    @override
    def project(self, weights: OutputWeights, *, by_row: bool = False) -> Distribution:
        matrix = as_combinations(weights, self.base.size, self.names)
        is_univariate = by_row or matrix.ndim == 1
        if is_univariate:
            self._broadcast_batch_shape(matrix, "weights")
        stacked, scale = matrix[..., None, :] if is_univariate else matrix, self.scale
        with limit_blas_threads(0 if is_univariate else 2 * self.loc.size * len(matrix)):
            loc = np.vecdot(self.loc, matrix) if is_univariate else self.loc @ matrix.T
        if scale.shape[-1] > 1:
            stacked, scale = stacked * scale[..., None, :], UNIT_SCALE
        batch_shape = broadcast_shapes([stacked.shape[:-2], self.member.shape])
        if stacked.ndim > 2:
            stacked = np.broadcast_to(stacked, batch_shape + stacked.shape[-2:]).reshape(-1, *stacked.shape[-2:])
        base = self._broadcast_base(batch_shape)
        with limit_blas_threads(2 * stacked.size * (base.row_work / base.size + stacked.shape[-2])):
            projected = base.project(stacked)
        if is_univariate:
            scale = np.sqrt(np.maximum(projected.reshape(batch_shape), 0)) * scale[..., 0]
            return self._build_univariate(self.df, loc, scale)
        names = get_row_labels(weights)
        if projected.ndim == 2:
            return self._replace(loc=loc, base=FullScatter((projected + projected.T) / 2), scale=scale, names=names)
        member = np.arange(len(projected)).reshape(batch_shape)
        return self._replace(loc=loc, base=RowScatter.from_matrices(projected), scale=scale, member=member, names=names)

    def __repr__(self) -> str:
        df = f"df={self.df.flat[0]:.6g}, " if self.df.size == 1 and self.df < math.inf else ""
        return f"{type(self).__name__}({df}shape={self.shape}, scatter={self.base!r})"
