"""The distribution of one weighted sum of shocks, by numerical inversion of its characteristic function."""

import dataclasses
import functools
import math
from typing import ClassVar, override

import numpy as np

from probreg._core.volatility.inversion import EXCESS, LOG_DENSITY, LOG_TAIL, QUANTILE, invert_transforms
from probreg._runtime.tasks import list_row_blocks
from probreg._runtime.threads import limit_blas_threads
from probreg._typing import FloatArray
from probreg.distributions.base import FunctionName
from probreg.distributions.normal import require_density
from probreg.distributions.parameters import Shape, broadcast_shapes, check_result_shape
from probreg.distributions.shocks.shocks import Shocks
from probreg.distributions.univariate import CompiledDistribution

# For each function: the kernel's function of the upper tail, and whether it applies to the negated sum.
_KERNEL_FUNCTIONS = {
    "log_score": (LOG_DENSITY, False),
    **dict.fromkeys(("sf", "logsf", "logfrom"), (LOG_TAIL, False)),
    **dict.fromkeys(("cdf", "logcdf", "logbelow"), (LOG_TAIL, True)),
    "excess": (EXCESS, False),
    "deficit": (EXCESS, True),
    "isf": (QUANTILE, False),
    "ppf": (QUANTILE, True),
}
# Ctrl-C is handled between blocks of this many elements.
_BLOCK_SIZE = 1 << 17
_DRAW_BLOCK_ELEMENTS = 1 << 20
# The relative step of a derivative in an exposure. It spans several cells of the tables.
_EXPOSURE_STEP = 0.04


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class ShockSum(CompiledDistribution):
    """A location plus a weighted sum of independent heavy-tailed shocks, such as a portfolio under `fit_dynamic`.

    Probabilities and quantiles come from numerical inversion of the characteristic function, and have about three
    correct digits. Beyond a tail probability of 1e-7 the tail continues as a power law.

    Attributes
    ----------
    loc : ndarray
        The mean.
    exposures : ndarray of shape (..., shocks)
        The weight of each shock in the sum.
    shocks : Shocks
        The distributions of the shocks.
    names : tuple of str, or None
        The outputs along the last axis of the batch, in the marginals of a joint distribution.
    """

    loc: FloatArray
    exposures: FloatArray
    shocks: Shocks

    _row_fields: ClassVar = {"loc": 0, "exposures": 1}

    @functools.cached_property
    def _scale(self) -> FloatArray:
        return np.asarray(np.linalg.norm(self.exposures * self.shocks.deviations, axis=-1))

    @functools.cached_property
    def _unit_exposures(self) -> FloatArray:
        """Sums x shocks: the exposures of the standardized sums to the standardized shocks."""
        divisors = np.where(self._scale > 0, self._scale, 1)[..., None]
        return (self.exposures * self.shocks.deviations / divisors).reshape(-1, self.shocks.count)

    @functools.cached_property
    def _transforms(self) -> FloatArray:
        with limit_blas_threads(3e4 * self._scale.size):
            return self.shocks.compute_transforms(self._unit_exposures)

    @override
    def mean(self) -> FloatArray:
        return self._broadcast_to_rows(self.loc)

    @override
    def var(self) -> FloatArray:
        return self._broadcast_to_rows(self._scale**2)

    def _invert_standardized(self, function: int, x: FloatArray, is_reflected: bool) -> FloatArray:
        shape = broadcast_shapes([x.shape, self._scale.shape])
        check_result_shape(shape)
        indices = np.broadcast_to(np.arange(self._scale.size).reshape(self._scale.shape), shape).ravel()
        points, result = np.broadcast_to(x, shape).ravel(), np.empty(len(indices))
        for block in list_row_blocks(len(result), _BLOCK_SIZE):
            result[block] = invert_transforms(function, self._transforms, indices[block], points[block], is_reflected)
        return result.reshape(shape)

    @override
    def _evaluate_function(self, function: FunctionName, x: FloatArray) -> FloatArray:
        check_result_shape(broadcast_shapes([x.shape, self.shape]))
        if function == "crps":
            distance = self._evaluate_function("excess", x) + self._evaluate_function("deficit", x)
            return distance - self._scale * self._compute_half_mean_difference()
        (kernel_function, is_reflected), scale = _KERNEL_FUNCTIONS[function], self._scale
        sign = -1 if is_reflected else 1
        with np.errstate(all="ignore"):
            if kernel_function == QUANTILE:
                quantiles = self._invert_standardized(QUANTILE, x, is_reflected)
                return (self.loc + sign * np.where((scale > 0) | np.isnan(x), scale * quantiles, 0))[()]
            difference = sign * (x - self.loc)
            # With a scale of 0 there is an atom at the location, which only these functions include.
            at_atom = -math.inf if function in ("cdf", "logcdf", "logfrom") else math.inf
            standardized = np.where((scale == 0) & (difference == 0), at_atom, difference / scale)
            values = self._invert_standardized(kernel_function, standardized, is_reflected)
            if kernel_function == EXCESS:
                return np.where(scale > 0, scale * values, np.maximum(-difference, 0))[()]
        if kernel_function == LOG_DENSITY:
            require_density(scale)
            return (values - np.log(scale))[()]
        return (np.exp(values) if function in ("cdf", "sf") else values)[()]

    def _compute_half_mean_difference(self) -> FloatArray:
        """Return the integral of F (1 - F) for each standardized sum."""
        nodes, step = np.linspace(-7, 7, 113, retstep=True)
        points = np.sinh(nodes).reshape(-1, *[1] * self._scale.ndim) / 2
        tails = np.exp(self._invert_standardized(LOG_TAIL, points, False))
        return np.tensordot(np.cosh(nodes) * step / 2, tails * (1 - tails), 1)

    def _compute_shock_means(self, value: float, side: int) -> FloatArray:
        """Return the mean shocks of a single sum Y, given Y = value (side 0), Y <= value (-1) or Y >= value (1).

        The derivative of E max(Y - x, 0) in an exposure is E[shock; Y > x], and that of P(Y > x) is E[shock; Y = x].
        """
        (exposures,), difference = self._unit_exposures, (value - self.loc.item()) / self._scale.item()
        # The smaller tail has the higher relative accuracy. A shock's mean over both tails is 0.
        tail_side = 1 if difference >= 0 else -1
        point, derivatives = np.array([abs(difference)]), np.zeros(len(exposures))
        function, is_reflected = (EXCESS if side else LOG_TAIL), tail_side < 0
        indices = np.flatnonzero(np.abs(exposures) > 1e-6)
        for block in np.array_split(indices, -(-len(indices) // 128)):
            perturbed = np.tile(exposures, (2, len(block), 1))
            perturbed[:, np.arange(len(block)), block] *= [[1 + _EXPOSURE_STEP], [1 - _EXPOSURE_STEP]]
            transforms = self.shocks.compute_transforms(perturbed.reshape(2 * len(block), -1))
            sums = np.arange(len(transforms))
            values = invert_transforms(function, transforms, sums, point.repeat(len(sums)), is_reflected).reshape(2, -1)
            upper, lower = values if side else np.exp(values)
            derivatives[block] = tail_side * (upper - lower) / (2 * _EXPOSURE_STEP * exposures[block])
        if side == 0:
            means, total = derivatives / np.exp(self._invert_standardized(LOG_DENSITY, point, is_reflected)), difference
        else:
            start = np.array([side * difference])
            probability = np.exp(self._invert_standardized(LOG_TAIL, start, side < 0))
            means = side * tail_side * derivatives / probability
            total = difference + side * self._invert_standardized(EXCESS, start, side < 0) / probability
        # The finite differences leave a small error, which is removed so that the contributions add up exactly.
        return (means + exposures * (total - exposures @ means)) * self.shocks.deviations

    @override
    def _draw_samples(self, rng: np.random.Generator, size: Shape) -> FloatArray:
        exposures, draws = self.exposures.reshape(-1, self.shocks.count), np.empty(math.prod(size))
        indices = np.broadcast_to(np.arange(len(exposures)).reshape(self._scale.shape), size).ravel()
        block_length = max(_DRAW_BLOCK_ELEMENTS // self.shocks.count, 1)
        for start in range(0, len(draws), block_length):
            block = indices[start : start + block_length]
            draws[start : start + len(block)] = np.einsum(
                "ij,ji->i",
                exposures[block] if len(exposures) > 1 else exposures,
                self.shocks.draw_values(rng, len(block)),
            )
        return draws.reshape(size) + self.loc

    def __repr__(self) -> str:
        moments = "" if self.shape else f"mean={self.mean():.6g}, std={self.std():.6g}, "
        return f"ShockSum({moments}shape={self.shape}, shocks={self.shocks.count})"
