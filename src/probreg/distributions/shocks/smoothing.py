"""Summarize blocks of weighted draws by normal mixtures, in memory that does not depend on the number of draws."""

import functools

import numpy as np

from probreg._typing import FloatArray
from probreg._validation import Names
from probreg.distributions.mixture import Mixture
from probreg.distributions.normal import Normal

# Bins and components are evenly spaced in the inverse hyperbolic sine of the standardized draws.
_RANGE, _BIN_COUNT, _COMPONENT_COUNT = 7.0, 701, 71
_CENTERS = np.sinh(np.linspace(-_RANGE, _RANGE, _COMPONENT_COUNT))
_WIDTHS = 0.7 * np.hypot(1, _CENTERS) * 2 * _RANGE / (_COMPONENT_COUNT - 1)
_EM_ITERATIONS = 50
_MIN_WEIGHT = 1e-12


@functools.cache
def _build_component_densities() -> FloatArray:
    distances = (np.sinh(np.linspace(-_RANGE, _RANGE, _BIN_COUNT)) - _CENTERS[:, None]) / _WIDTHS[:, None]
    return np.exp(-np.minimum(distances**2 / 2, 100)) / _WIDTHS[:, None]


class Histograms:
    """The weighted histogram of each of several variables. The first block of draws sets the bins."""

    def __init__(self, draws: FloatArray, weights: FloatArray) -> None:
        self._centers = draws @ weights / weights.sum()
        self._scales = np.abs(draws - self._centers[:, None]) @ weights / weights.sum()
        self._masses, self._means = np.zeros((len(draws), _BIN_COUNT)), np.zeros(len(draws))
        self.add_draws(draws, weights)

    def add_draws(self, draws: FloatArray, weights: FloatArray) -> None:
        standardized = (draws - self._centers[:, None]) / np.where(self._scales > 0, self._scales, 1)[:, None]
        positions = np.arcsinh(standardized.astype(np.float32)).clip(-_RANGE, _RANGE) / (2 * _RANGE) + 0.5
        for masses, bins in zip(self._masses, np.rint(positions * (_BIN_COUNT - 1)).astype(np.intp), strict=True):
            masses += np.bincount(bins, weights, _BIN_COUNT)
        self._means += draws @ weights

    def fit_components(self) -> FloatArray:
        """Return variables x (weights, means, scales) x components. The weights are fitted by EM."""
        densities = _build_component_densities()
        weights = np.full((len(self._masses), _COMPONENT_COUNT), 1 / _COMPONENT_COUNT)
        for _ in range(_EM_ITERATIONS):
            weights = np.maximum(weights * (self._masses / (weights @ densities) @ densities.T), _MIN_WEIGHT / 2)
        weights[weights < _MIN_WEIGHT] = 0
        weights /= weights.sum(axis=1, keepdims=True)
        means = self._means[:, None] + self._scales[:, None] * (_CENTERS - (weights @ _CENTERS)[:, None])
        return np.stack([weights, means, self._scales[:, None] * _WIDTHS], axis=1)


def build_mixture(components: FloatArray, names: Names) -> Mixture:
    """Return the mixtures whose weights, means and scales are in the second last axis of `components`."""
    weights, means, scales = np.moveaxis(components, -2, 0)
    indices = np.flatnonzero(weights.reshape(-1, _COMPONENT_COUNT).any(axis=0))
    normals = tuple(Normal.unchecked(loc=means[..., k], scale=scales[..., k], names=names) for k in indices)
    return Mixture.unchecked(components=normals, weights=weights[..., indices])
