"""The distribution of a count divided by a constant, such as an average of counts."""

import dataclasses
from typing import ClassVar, override

import numpy as np

from probreg._typing import DataLike, FloatArray
from probreg.distributions.base import FunctionName
from probreg.distributions.parameters import Shape, as_parameter
from probreg.distributions.univariate import CompiledDistribution


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class ScaledCount(CompiledDistribution):
    """Distributions of `counts / divisor`. A fit of counts with precision weights predicts them.

    Parameters
    ----------
    counts : Poisson, NegativeBinomial, Binomial or BetaBinomial
        The distribution of the count before it is divided.
    divisor : float or array_like
        Positive.
    """

    counts: CompiledDistribution
    divisor: FloatArray

    _row_fields: ClassVar = {"divisor": 0}
    _nested_fields = ("counts",)

    def __init__(self, counts: CompiledDistribution, divisor: DataLike) -> None:
        if not (isinstance(counts, CompiledDistribution) and counts.discrete):
            raise ValueError(f"counts must be a distribution of counts, such as Poisson, not {type(counts).__name__}.")
        self._set_fields(counts=counts, divisor=as_parameter(divisor, "divisor", 0))

    @override
    def mean(self) -> FloatArray:
        return self._broadcast_to_rows(self.counts.mean() / self.divisor)

    @override
    def var(self) -> FloatArray:
        return self._broadcast_to_rows(self.counts.var() / self.divisor**2)

    def convert_to_counts(self, y: FloatArray) -> FloatArray:
        """Return `y * divisor`, without the rounding error of the division that produced `y`.

        Parameters
        ----------
        y : ndarray

        Returns
        -------
        ndarray
        """
        counts = y * self.divisor
        return np.where(np.isclose(counts, np.rint(counts), rtol=1e-14, atol=0), np.rint(counts), counts)

    @override
    def _evaluate_function(self, function: FunctionName, x: FloatArray) -> FloatArray:
        if function in ("ppf", "isf"):
            return self.counts._evaluate_function(function, x) / self.divisor
        values = self.counts._evaluate_function(function, self.convert_to_counts(x))
        return values / self.divisor if function in ("crps", "excess", "deficit") else values

    @override
    def _has_atoms(self) -> bool:
        return True

    @override
    def _draw_samples(self, rng: np.random.Generator, size: Shape) -> FloatArray:
        return self.counts._draw_samples(rng, size) / self.divisor
