"""A mergeable summary of the rows' squared distances."""

from typing import NamedTuple

import numpy as np

from probreg._core.panel.shape_estimation import DistanceSample
from probreg._typing import BoolArray, FloatArray

# For each unit of a log distance. Replacing rows by their bin's mean changes a likelihood by about 1e-7.
_BIN_COUNT = 512
_MIN_DISTANCE, _MAX_DISTANCE = 1e-300, 1e300


class DistanceHistogram(NamedTuple):
    """The total probability and the mean squared distance in each occupied bin. Flagged rows have their own bins."""

    probabilities: FloatArray
    distances: FloatArray
    is_flagged: BoolArray

    @classmethod
    def from_rows(
        cls, probabilities: FloatArray, distances: FloatArray, is_flagged: BoolArray | bool = False
    ) -> DistanceHistogram:
        distances = np.clip(distances, _MIN_DISTANCE, _MAX_DISTANCE)
        keys, indices = np.unique(2 * np.floor(_BIN_COUNT * np.log(distances)) + is_flagged, return_inverse=True)
        totals = np.asarray(np.bincount(indices, probabilities), dtype=np.float64)
        is_occupied = totals > 0
        means = np.bincount(indices, probabilities * distances)[is_occupied] / totals[is_occupied]
        return cls(totals[is_occupied], means, keys[is_occupied] % 2 == 1)

    @classmethod
    def merge(cls, parts: list[DistanceHistogram]) -> DistanceHistogram:
        return cls.from_rows(*map(np.concatenate, zip(*parts, strict=True)))

    def create_sample(self, dimension: int) -> DistanceSample:
        return DistanceSample(self.probabilities, np.full(len(self.probabilities), dimension))
