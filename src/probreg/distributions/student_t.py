"""Student's t distribution."""

import dataclasses
from typing import ClassVar, override

import numpy as np

from probreg._typing import DataLike, FloatArray, LabelsLike
from probreg.distributions.base import FunctionName, LossTail, get_loss_sign
from probreg.distributions.normal import require_density
from probreg.distributions.parameters import Shape, as_parameter, broadcast_shapes, check_result_shape
from probreg.distributions.univariate import CompiledDistribution, run_kernel


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class StudentT(CompiledDistribution):
    """Student t distributions.

    Parameters
    ----------
    df : float or array_like
        The degrees of freedom, which are positive. Infinity gives the normal distribution.
    loc : float or array_like
        The location.
    scale : float or array_like
        The scale, which is positive. The variance is scale^2 df / (df - 2).
    """

    df: FloatArray
    loc: FloatArray
    scale: FloatArray

    _row_fields: ClassVar = {"df": 0, "loc": 0, "scale": 0}
    _kernel_name = "student_t"

    def __init__(self, df: DataLike, loc: DataLike = 0.0, scale: DataLike = 1.0) -> None:
        self._set_fields(
            df=as_parameter(df, "df", 0, closed="right"),
            loc=as_parameter(loc, "loc"),
            scale=as_parameter(scale, "scale", 0),
        )

    @override
    def mean(self) -> FloatArray:
        """Return each row's mean. As in SciPy it is infinite when df <= 1, where it does not exist."""
        return self._broadcast_to_rows(np.where(self.df > 1, self.loc, np.inf))

    @override
    def var(self) -> FloatArray:
        """Return each row's variance: infinite when 1 < df <= 2, and NaN when df <= 1."""
        return self._broadcast_to_rows(self.scale**2 * self._compute_unit_variance())

    @override
    def std(self) -> FloatArray:
        """Return each row's standard deviation: infinite when 1 < df <= 2, and NaN when df <= 1."""
        return self._broadcast_to_rows(self.scale * np.sqrt(self._compute_unit_variance()))

    @override
    def log_score(self, y: LabelsLike) -> FloatArray:
        require_density(self.scale)
        return super().log_score(y)

    @override
    def expected_shortfall(self, level: DataLike, *, tail: LossTail) -> FloatArray:
        if self.df.size > 1 or max(self.loc.size, self.scale.size) == 1 or not self.scale.all():
            return super().expected_shortfall(level, tail=tail)
        # Rows that share df share the shortfall of the standard t.
        levels = self._read_argument(level, "level")
        check_result_shape(broadcast_shapes([levels.shape, self.shape]))
        standard = StudentT.unchecked(df=self.df.reshape(()), loc=0.0, scale=1.0).expected_shortfall(levels, tail=tail)
        shortfall = get_loss_sign(tail) * self.loc + self.scale * standard
        return shortfall.reshape(np.broadcast(shortfall, self.df).shape)

    def _compute_unit_variance(self) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.where(self.df > 1, 1 + 2 / np.maximum(self.df - 2, 0), np.nan)

    @override
    def _evaluate_function(self, function: FunctionName, x: np.ndarray) -> FloatArray:
        if function in ("ppf", "isf") and self.df.size == 1 and self.scale.all():
            # Rows that share df share their standard quantiles.
            check_result_shape(broadcast_shapes([x.shape, self.shape]))
            return self.loc + self.scale * run_kernel(self._kernel_name, function, x, self.df, 0.0, 1.0)
        return super()._evaluate_function(function, x)

    @override
    def _draw_samples(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        # NumPy gives NaN for infinite df.
        draws = rng.standard_t(np.minimum(self.df, 1e30), size)
        draws *= self.scale
        draws += self.loc
        return draws
