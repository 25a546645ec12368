"""The per-row state of a t fit as a function of its parameters, which each pass evaluates again."""

from typing import NamedTuple, Protocol

import numpy as np

from probreg._core.panel.shape_estimation import DistanceSample, ShapeParameters
from probreg._data.design import Design
from probreg._data.predictor_variance import compute_predictor_variance
from probreg._linalg.information import Information
from probreg._linalg.scatter import Scatter
from probreg._typing import BoolArray, FloatArray
from probreg.linear.elliptical.panel.initial_fit import MIN_ZERO_ROW_OUTPUT_COUNT, bound_distances
from probreg.linear.elliptical.panel.workspace import Regressions

# The lower bound on 1 - leverage. It is smaller than in memory, because only one iteration uses the leverages.
_MIN_RESIDUAL_FRACTION = 1e-10


class RowModel(NamedTuple):
    """A location and a scatter, in the caller's units."""

    regressions: Regressions
    scatter: Scatter

    def compute_distances(self, features: FloatArray, outputs: FloatArray) -> FloatArray:
        centre, level, slopes = self.regressions
        return self.scatter.compute_distances(outputs, level + (features - centre) @ slopes.T).squared


class RowWeights(NamedTuple):
    weights: FloatArray
    row_scales: FloatArray
    exact_fit_mask: BoolArray


class RowWeighting(Protocol):
    def weight_rows(self, features: FloatArray, outputs: FloatArray) -> RowWeights: ...


def find_zero_rows(outputs: FloatArray) -> BoolArray:
    return np.logical_and(outputs.shape[1] >= MIN_ZERO_ROW_OUTPUT_COUNT, ~outputs.any(axis=1))


def _compute_weights(distances: FloatArray, dimension: int, shape: ShapeParameters) -> FloatArray:
    row_count = len(distances)
    return DistanceSample(np.ones(row_count), np.full(row_count, dimension)).compute_weights(distances, shape)


class InitialWeighting(NamedTuple):
    """The rows of an `InitialFit`. Without `information`, a held-out distance is taken to be the distance itself."""

    model: RowModel
    shape: ShapeParameters
    typical_distance: float
    clamped_count: int
    information: Information | None = None  # of the design, if `model` is the least-squares fit

    def weight_rows(self, features: FloatArray, outputs: FloatArray) -> RowWeights:
        distances, dimension = self.model.compute_distances(features, outputs), outputs.shape[1]
        held_out_distances = distances
        if self.information is not None:
            leverages = compute_predictor_variance(self.information, Design([features]), n_threads=1)
            held_out_distances = distances / np.maximum(1 - leverages, _MIN_RESIDUAL_FRACTION) ** 2
        distances, exact_fit_mask = bound_distances(
            distances, held_out_distances, dimension, self.typical_distance, find_zero_rows(outputs)
        )
        row_scales = (distances / self.shape.scale + self.clamped_count) / dimension
        return RowWeights(_compute_weights(distances, dimension, self.shape), row_scales, exact_fit_mask)


class PenalizedWeighting(NamedTuple):
    """The rows of a `Likelihood` with a shrinkage penalty."""

    model: RowModel
    df: float
    initial: InitialWeighting
    shrinkage: float
    target_distance: float

    def weight_rows(self, features: FloatArray, outputs: FloatArray) -> RowWeights:
        initial = self.initial.weight_rows(features, outputs)
        distances = (1 - self.shrinkage) * self.model.compute_distances(features, outputs)
        distances += self.shrinkage * self.target_distance * initial.row_scales
        return initial._replace(weights=_compute_weights(distances, outputs.shape[1], ShapeParameters(self.df)))


class NormalizedWeighting(NamedTuple):
    """Another weighting, divided by its mean over the rows of all chunks."""

    weighting: RowWeighting
    mean_weight: float

    def weight_rows(self, features: FloatArray, outputs: FloatArray) -> RowWeights:
        rows = self.weighting.weight_rows(features, outputs)
        return rows._replace(weights=rows.weights / self.mean_weight)
