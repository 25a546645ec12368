"""The results of a first pass over a chunk: the totals of its weights, and a subsample of its rows."""

from dataclasses import dataclass

import numpy as np

from probreg._core.runtime.weight_histogram import build_histogram
from probreg._core.runtime.weight_sums import summarize_weights
from probreg._linalg.weighted_leverage import merge_histograms
from probreg._typing import FloatArray
from probreg._validation import is_auto
from probreg._validation.weight_types import ResolvedWeightType, has_frequency_scale, resolve_weight_type


def resolve_summarized_weights(weight_type: str, has_integer_values: bool) -> ResolvedWeightType:
    """Return what `resolve_weight_type` does, for weights that have been read already."""
    return resolve_weight_type("relative" if is_auto(weight_type) and not has_integer_values else weight_type, None)


@dataclass(frozen=True)
class WeightTotals:
    rows: int
    total: float
    largest: float
    effective_size: float
    positive_count: int
    log_sum: float  # of the positive weights
    has_integer_values: bool
    histogram: FloatArray

    @classmethod
    def of(cls, rows: int, weights: np.ndarray | None, needs_log_sum: bool = True) -> WeightTotals:
        if weights is None:
            return cls(rows, float(rows), 1.0, float(rows), rows, 0.0, True, np.array([[1.0], [rows]]))
        total, effective_size, positive_count, has_integer_values = summarize_weights(weights)
        log_sum = (
            float(np.log(weights if positive_count == rows else weights[weights > 0]).sum())
            if needs_log_sum
            else np.nan
        )
        largest, histogram = float(weights.max()), build_histogram(weights)
        return cls(rows, total, largest, effective_size, positive_count, log_sum, has_integer_values, histogram)

    @classmethod
    def merge(cls, parts: list[WeightTotals]) -> WeightTotals:
        total = sum(part.total for part in parts)
        size = 1 / sum((part.total / total) ** 2 / part.effective_size for part in parts)
        return cls(
            sum(part.rows for part in parts),
            total,
            max(part.largest for part in parts),
            size,
            sum(part.positive_count for part in parts),
            sum(part.log_sum for part in parts),
            all(part.has_integer_values for part in parts),
            merge_histograms(part.histogram for part in parts),
        )

    def resolve_weight_type(self, weight_type: str, *, has_fixed_dispersion: bool = False) -> ResolvedWeightType:
        """Return the weight type that one array of all the weights would resolve to."""
        is_frequency = has_frequency_scale(self.total, self.has_integer_values, has_fixed_dispersion)
        return resolve_summarized_weights(weight_type, is_frequency)

    def describe_relative_weights(self, weight_type: str) -> tuple[float | None, FloatArray | None]:
        """Return what the function of this name does for one array of all the weights."""
        if weight_type != "relative":
            return None, None
        return float(self.positive_count), self.histogram

    def observations(self, weight_type: str) -> float:
        if weight_type == "precision":
            return float(self.positive_count)
        return self.effective_size if weight_type == "relative" else self.total


def select_spaced_rows(rows: int, weights: np.ndarray | None, count: int) -> np.ndarray:
    """Return up to `count` rows with positive weight: a stratified sample, which periodic data cannot bias."""
    if weights is not None and not weights.all():
        positive_rows = np.flatnonzero(weights)
        return positive_rows[select_spaced_rows(len(positive_rows), None, count)]
    if rows <= count:
        return np.arange(rows)
    edges = np.arange(count + 1) * rows // count
    return np.random.default_rng(rows).integers(edges[:-1], edges[1:])
