"""The multivariate normal and Student t distributions."""

import dataclasses
import math
from collections.abc import Iterable
from typing import override

import numpy as np

from probreg._typing import DataLike, FloatArray
from probreg.distributions.multivariate_base import UNIT_SCALE, Elliptical
from probreg.distributions.multivariate_inputs import align_outputs, as_scatter, get_output_labels, has_labels
from probreg.distributions.normal import Normal
from probreg.distributions.parameters import as_parameter
from probreg.distributions.student_t import StudentT


def _read_fields(
    *, df: FloatArray, loc: object, matrix: object, matrix_name: str, names: Iterable[str] | None, scale: object
) -> dict[str, object]:
    names = (get_output_labels(loc) or get_output_labels(matrix)) if names is None else tuple(map(str, names))
    if has_labels(loc, names) and get_output_labels(loc) != names:
        loc = align_outputs(loc, names, "loc")
    base, location = as_scatter(matrix, matrix_name, names), as_parameter(loc, "loc")
    if location.ndim == 0:
        location = np.full(base.size, location)
    if location.shape[-1] != base.size:
        raise ValueError(
            f"loc has the shape {location.shape}, but {matrix_name} has {base.size} outputs. Make them agree."
        )
    if names is not None and len(names) != base.size:
        raise ValueError(f"There are {len(names)} names for {base.size} outputs. Give one name for each output.")
    row_scale = UNIT_SCALE if scale is None else as_parameter(scale, "scale", 0)[..., None]
    return Elliptical._build_fields(df=df, loc=location, base=base, names=names, scale=row_scale)


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class MultivariateNormal(Elliptical):
    """Multivariate normal distributions. All rows share one factorization of the covariance.

    Parameters
    ----------
    loc : array_like of shape (outputs,) or (rows, outputs)
        The mean.
    covariance : array_like of shape (outputs, outputs) or (rows, outputs, outputs)
        Symmetric and positive semidefinite. If it is singular, there is no density, but all else works.
    names : sequence of str, optional
        The outputs' names. By default, those of a data frame or series passed as `loc` or `covariance`.
    scale : float or array_like of shape (rows,), optional
        Multiplies each row's standard deviations, without a copy of the covariance.
    """

    def __init__(
        self, loc: DataLike, covariance: DataLike, names: Iterable[str] | None = None, *, scale: DataLike | None = None
    ) -> None:
        self._set_fields(
            **_read_fields(
                df=np.array(math.inf), loc=loc, matrix=covariance, matrix_name="covariance", names=names, scale=scale
            )
        )

    @property
    def covariance(self) -> FloatArray:
        """The covariance as a read-only dense matrix, with axes for the rows only if it differs between them."""
        return self.scatter

    @staticmethod
    @override
    def _build_univariate(df: FloatArray, loc: FloatArray, scale: FloatArray) -> Normal:
        return Normal.unchecked(loc=loc, scale=scale)


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class MultivariateStudentT(Elliptical):
    """Multivariate Student t distributions. All rows share one factorization of the scatter.

    Parameters
    ----------
    df : float or array_like of shape (rows,)
        The degrees of freedom, which are positive. Infinity gives the normal distribution.
    loc : array_like of shape (outputs,) or (rows, outputs)
        The location.
    scatter : array_like of shape (outputs, outputs) or (rows, outputs, outputs)
        Symmetric and positive semidefinite. The covariance is scatter * df / (df - 2). If it is singular, there is
        no density, but all else works.
    names : sequence of str, optional
        The outputs' names. By default, those of a data frame or series passed as `loc` or `scatter`.
    scale : float or array_like of shape (rows,), optional
        Makes each row's scatter scale^2 * scatter, without a copy of the scatter.

    Examples
    --------
    >>> returns = pr.distributions.MultivariateStudentT(5, [0, 0], [[1, 0.5], [0.5, 1]], names=["a", "b"])
    >>> returns.project({"a": 1, "b": -1})
    StudentT(df=5, loc=0, scale=1)
    >>> returns.condition({"a": -2}).mean()
    array([-1.])
    """

    def __init__(
        self,
        df: DataLike,
        loc: DataLike,
        scatter: DataLike,
        names: Iterable[str] | None = None,
        *,
        scale: DataLike | None = None,
    ) -> None:
        df = as_parameter(df, "df", 0, closed="right")
        self._set_fields(
            **_read_fields(df=df, loc=loc, matrix=scatter, matrix_name="scatter", names=names, scale=scale)
        )

    @property
    def covariance(self) -> FloatArray:
        """The covariance as a read-only dense matrix, with axes for the rows only if it differs between them."""
        return self._compute_covariance()

    @staticmethod
    @override
    def _build_univariate(df: FloatArray, loc: FloatArray, scale: FloatArray) -> StudentT:
        return StudentT.unchecked(df=df, loc=loc, scale=scale)
