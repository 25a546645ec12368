"""Weighted means that tell whether two fits have the same observations.

They do not depend on the order of the rows, on how they are divided into chunks, or on whether equal rows are repeated
or weighted. Each has two rows: the values, and the magnitudes to which their rounding errors are proportional.
"""

import math

import numpy as np

from probreg._core.runtime.thread_team import ThreadTeam
from probreg._core.runtime.value_sums import sum_values
from probreg._runtime.tasks import list_row_spans, map_tasks
from probreg._typing import BoolArray, FloatArray
lazy from probreg._data.responses import ResponseData

type Checksums = dict[str, FloatArray]

# A looser tolerance would miss one changed row in a million, and a tighter one the rounding to float32.
_TOLERANCE = 2e-7


def create_checksum(*values: float, magnitude: float = 0.0) -> FloatArray:
    """Return the checksum of `values`, whose rounding errors are at least in proportion to `magnitude`."""
    return np.array([values, np.maximum(np.abs(values), magnitude)])


def _sum_values(values: FloatArray, weights: FloatArray | None, rows: BoolArray | None = None) -> FloatArray:
    """Return the checksum of the selected rows."""
    if rows is not None:
        weights = rows.astype(float) if weights is None else rows * weights
    return sum_values(ThreadTeam(1), values, weights)[0]


def _sum_bounds(bounds: FloatArray, weights: FloatArray | None, rows: BoolArray | np.bool_) -> FloatArray:
    return np.hstack([_sum_values(side, weights, rows & (np.abs(side) < math.inf)) for side in bounds.T])


def sum_observations(team: ThreadTeam, data: ResponseData) -> Checksums:
    """Return the sums of some rows, by the input that they describe. Divide their totals by the sum of the weights."""
    if len(spans := list_row_spans(len(data.y))) == 1:
        return _sum_block(data)
    return merge_checksums(map_tasks(team, lambda rows: _sum_block(data.select_rows(rows)), spans))


def _sum_block(data: ResponseData) -> Checksums:
    weights, bounds, family = data.sample_weight, data.bounds, data.family
    sums = {"truncation": np.zeros((2, 6)), "censoring": np.zeros((2, 6))}
    is_exact = None
    if bounds is not None:
        is_exact = ~data.is_censored
        sums["censoring"] = _sum_bounds(bounds[:, :2], weights, ~is_exact)
        if bounds.shape[1] > 2:
            sums["truncation"] = _sum_bounds(bounds[:, 2:], weights, np.True_)
    # These counts have been multiplied by a factor that depends on the family.
    if data.weight_type == "precision" and family.is_discrete:
        return sums
    if data.exposure_or_trials is not None:
        sums["trials" if family.accepts_trials else "exposure"] = _sum_values(data.exposure_or_trials, weights)
    # The codes of classes are not their labels.
    return sums | {"classes" if family.is_categorical else "y": _sum_values(data.y, weights, is_exact)}


def merge_checksums(parts: list[Checksums]) -> Checksums:
    """Return the sums of the checksums that all parts have."""
    return {name: np.sum([part[name] for part in parts], axis=0) for name in parts[0] if all(name in p for p in parts)}


def find_difference(first: Checksums, second: Checksums) -> str | None:
    """Return the first name whose checksums differ, in the leading columns that both have."""
    for name in (name for name in first if name in second):
        width = min(first[name].shape[1], second[name].shape[1])
        (left, left_magnitude), (right, right_magnitude) = first[name][:, :width], second[name][:, :width]
        if (np.abs(left - right) > _TOLERANCE * np.maximum(left_magnitude, right_magnitude)).any():
            return name
    return None
