"""The Poisson distribution."""

import dataclasses
import math
from typing import ClassVar, override

import numpy as np

from probreg._core.distributions.poisson_inversion import MAX_INVERTED_MEAN, invert_poisson
from probreg._typing import DataLike, FloatArray
from probreg.distributions.numerics.special import ComplexArray, PanjerParameters
from probreg.distributions.parameters import Shape, as_parameter
from probreg.distributions.univariate import CompiledDistribution

# NumPy draws smaller samples, whose seeded values thus match those of `rng.poisson`.
_MIN_INVERTED_DRAW_COUNT = 25_000


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class Poisson(CompiledDistribution):
    """Poisson distributions.

    Parameters
    ----------
    mean : float or array_like
        The mean, which is not negative. It is stored as `mu`.
    """

    mu: FloatArray

    _is_discrete = True
    _row_fields: ClassVar = {"mu": 0}
    _kernel_name = "poisson"

    def __init__(self, mean: DataLike) -> None:
        self._set_fields(mu=as_parameter(mean, "mean", 0, closed="left"))

    @override
    def mean(self) -> FloatArray:
        return self._broadcast_to_rows(self.mu)

    @override
    def var(self) -> FloatArray:
        return self._broadcast_to_rows(self.mu)

    @override
    def _get_panjer_parameters(self) -> PanjerParameters | None:
        return PanjerParameters(self.mu)

    @override
    def _has_closed_form_pgf(self) -> bool:
        return True

    @override
    def _compute_log_pgf(self, w: ComplexArray) -> ComplexArray:
        return self.mu * w

    @override
    def _draw_samples(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        return draw_counts(rng, self.mu, size)


def draw_counts(rng: np.random.Generator, mean: np.ndarray, size: Shape) -> np.ndarray:
    """Return Poisson draws. Where NumPy's sampler loses accuracy, they are floats from the normal approximation."""
    is_large = mean > 1e12
    if not np.count_nonzero(is_large):
        return _draw_exact_counts(rng, mean, size)
    return np.where(
        is_large, np.rint(rng.normal(mean, np.sqrt(mean), size)), rng.poisson(np.where(is_large, 0, mean), size)
    )


def _draw_exact_counts(rng: np.random.Generator, mean: np.ndarray, size: Shape) -> np.ndarray:
    if math.prod(size) < _MIN_INVERTED_DRAW_COUNT or not np.any(mean <= MAX_INVERTED_MEAN):
        return np.asarray(rng.poisson(mean, size))
    means = np.broadcast_to(mean, size).ravel()
    counts = invert_poisson(means, rng.random(len(means)))
    remaining = np.flatnonzero(counts < 0)
    counts[remaining] = rng.poisson(means[remaining])
    return counts.reshape(size)
