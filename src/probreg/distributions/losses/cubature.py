"""Replace the claim distributions of many policies by a few, whose parameters match theirs in small cells.

Each cell of the parameter space gets points with the weighted mean and covariance of its policies' parameters, so
the error in a mixture of the policies' distributions is of the fourth order in the cell's width.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from probreg._typing import FloatArray, IndexArray
from probreg.distributions.base import Distribution
from probreg.distributions.mixture import Mixture

_SAMPLE_SIZE = 1 << 14
_MAX_BIN_COUNT = 256
# Stands for the log of 0 or of infinity.
_LOG_LIMIT = 1e3
# A location on the log scale spans less than this. A wider one has the outcome's units, and is rescaled.
_MAX_LINEAR_RANGE = 30


class Cubature(NamedTuple):
    points: Distribution  # cells x the points of one cell, which have equal weights
    cells: IndexArray  # components x policies


class _Field(NamedTuple):
    values: FloatArray
    axis_count: int  # of the trailing axes that belong to one row
    is_log: bool  # whether it is averaged on the log scale
    is_bounded: bool


def _get_children(distribution: Distribution) -> Sequence[Distribution]:
    if isinstance(distribution, Mixture):
        return distribution.components
    return [distribution.__dict__[name] for name in distribution._nested_fields]


def _describe_structure(distribution: Distribution) -> Hashable:
    return type(distribution), distribution.classes, *map(_describe_structure, _get_children(distribution))


def split_severity(severity: Distribution) -> tuple[FloatArray, Sequence[Distribution]]:
    """Return the shares, components x policies, and the components, which have the same parameters."""
    pairs = severity._split_components()
    if len({_describe_structure(component) for _, component in pairs}) > 1:
        pairs = [(np.ones(()), severity)]
    return np.array([np.broadcast_to(share, len(severity)) for share, _ in pairs]), [part for _, part in pairs]


def _iterate_fields(distribution: Distribution) -> Iterator[_Field]:
    distribution = distribution._convert_for_averaging(False)
    for child in _get_children(distribution):
        yield from _iterate_fields(child)
    for name, axis_count in distribution._row_fields.items():
        is_log = not axis_count and name not in distribution._linear_fields
        yield _Field(distribution.__dict__[name], axis_count, is_log, name in distribution._bounded_fields)


def _replace_fields(distribution: Distribution, values: Iterator[FloatArray]) -> Distribution:
    children = [_replace_fields(child, values) for child in _get_children(distribution)]
    fields: dict[str, object] = {name: next(values) for name in distribution._row_fields}
    if isinstance(distribution, Mixture):
        return distribution._replace(components=tuple(children), **fields)
    fields.update(zip(distribution._nested_fields, children, strict=True))
    return distribution._replace(**fields)._convert_for_averaging(True)


class _Coordinate:
    """One parameter of every component of every policy, on the scale on which it is averaged."""

    def __init__(self, columns: Sequence[FloatArray], policy_count: int, field: _Field) -> None:
        minimum, maximum = min(column.min() for column in columns), max(column.max() for column in columns)
        self.bounds, self.varies, self.is_log = (minimum, maximum), minimum < maximum, field.is_log and minimum >= 0
        self.is_bounded = field.is_bounded
        if not self.varies:
            return
        self.values = np.concatenate([np.broadcast_to(column, policy_count) for column in columns])
        if self.is_log:
            np.clip(np.log(self.values, out=self.values), -_LOG_LIMIT, _LOG_LIMIT, out=self.values)
        is_regular = abs(self.values) < _LOG_LIMIT if self.is_log and (minimum == 0 or maximum == np.inf) else True
        self.low = self.values.min(where=is_regular, initial=np.inf)
        self.extent = max(self.values.max(where=is_regular, initial=-np.inf) - self.low, 0)
        self.low = self.low if np.isfinite(self.low) else 0.0
        # A shape varies less than a size but matters more, so a narrow coordinate gets narrower bins.
        self.unit = np.sqrt(self.extent * max(self.extent / _MAX_LINEAR_RANGE, 1)) + 1e-3

    def find_bins(self, values: FloatArray, width: float) -> IndexArray:
        """Return bin numbers from 0. The first and the last bin are for 0 and infinity."""
        width *= self.unit
        return np.clip((values - (self.low - 1.5 * width)) / width, 0, self.extent / width + 3).astype(np.intp)

    def restore(self, values: FloatArray) -> FloatArray:
        values = np.exp(values) if self.is_log else values
        return np.clip(values, *self.bounds) if self.is_bounded else values


def _assign_cells(coordinates: Sequence[_Coordinate], width: float, selection: slice, length: int) -> IndexArray:
    """Return the numbers of the occupied cells, from 0 without omissions."""
    cells = np.zeros(len(range(length)[selection]), dtype=np.intp)
    for coordinate in coordinates:
        bins = coordinate.find_bins(coordinate.values[selection], width)
        cells = cells * (bins.max() + 1) + bins
        is_occupied = np.zeros(cells.max() + 1, dtype=bool)
        is_occupied[cells] = True
        cells = (is_occupied.cumsum() - 1)[cells]
    return cells


def _choose_width(coordinates: Sequence[_Coordinate], length: int, point_count: int) -> float:
    """Return the smallest width at which a sample of the policies occupies few enough cells."""
    sample = slice(None, None, length // _SAMPLE_SIZE | 1)
    max_cell_count = point_count // max(2 * len(coordinates), 1)
    width = max([1e-3, *(coordinate.extent / coordinate.unit / _MAX_BIN_COUNT for coordinate in coordinates)])
    while width < 100 and _assign_cells(coordinates, width, sample, length).max() >= max_cell_count:
        width *= 1.4
    return width


def _build_points(coordinates: Sequence[_Coordinate], cells: IndexArray, weights: FloatArray) -> list[FloatArray]:
    """Return each coordinate's values at the points: the cell's mean, plus and minus each principal axis."""
    totals, dimension = np.bincount(cells, weights), len(coordinates)
    means = [np.bincount(cells, weights * coordinate.values) / totals for coordinate in coordinates]
    deviations = [coordinate.values - mean[cells] for coordinate, mean in zip(coordinates, means, strict=True)]
    covariances = np.zeros((len(totals), dimension, dimension))
    for i, j in zip(*np.tril_indices(dimension), strict=True):
        covariances[:, i, j] = np.bincount(cells, weights * deviations[i] * deviations[j]) / totals
    # Without this, rounding error would separate equal limits.
    variances, axes = np.linalg.eigh(np.where(abs(covariances) < 1e-20, 0, covariances))
    offsets = axes * np.sqrt(dimension * np.maximum(variances, 0))[:, None, :]
    offsets *= (np.einsum("cii->ci", covariances) > 1e-20)[:, :, None]
    return [
        coordinate.restore(mean[:, None] + np.hstack([offsets[:, index], -offsets[:, index]]))
        for index, (coordinate, mean) in enumerate(zip(coordinates, means, strict=True))
    ]


def build_cubature(
    components: Sequence[Distribution], weights: FloatArray, point_count: int, coarsening: int
) -> Cubature:
    """Return about `point_count` distributions for components of one class, with weights of components x policies."""
    fields = []
    for versions in zip(*map(_iterate_fields, components), strict=True):
        first, arrays = versions[0], [version.values for version in versions]
        indices = [(..., index) for index in range(first.values.shape[-1])] if first.axis_count else [(...,)]
        columns = [_Coordinate([array[index] for array in arrays], weights.shape[1], first) for index in indices]
        fields.append((columns, first.axis_count))
    varying = [column for columns, _ in fields for column in columns if column.varies]
    width = _choose_width(varying, weights.size, point_count)
    cells = _assign_cells(varying, width * np.sqrt(coarsening), slice(None), weights.size)
    points = iter(_build_points(varying, cells, np.maximum(weights.ravel(), 1e-200)) if varying else ())
    shape, values = (cells.max() + 1, max(2 * len(varying), 1)), []
    for columns, axis_count in fields:
        arrays = [next(points) if column.varies else np.full(shape, column.bounds[0]) for column in columns]
        # A trailing axis holds probabilities.
        values.append(np.stack(arrays, axis=-1) / np.sum(arrays, axis=0)[..., None] if axis_count else arrays[0])
    return Cubature(_replace_fields(components[0], iter(values)), cells.reshape(weights.shape))
