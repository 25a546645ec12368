"""The state of all filters.

The state does not depend on the regressions, which only read its records. So a fit solves them once, not at each refit.
"""

import dataclasses
import math
from typing import Self

import numpy as np

from probreg._typing import FloatArray, IndexArray
from probreg.timeseries.volatility.buffers import RowBuffer
from probreg.timeseries.volatility.calendar import Calendar
from probreg.timeseries.volatility.correlation import Correlation
from probreg.timeseries.volatility.magnitudes import COMMON_FILTER, PRIOR_COUNT, RETURN_FILTER, SHOCK_FILTER
from probreg.timeseries.volatility.specific import SpecificContext, compute_row_means

_RECORD_ROW_COUNT = 2000
_HISTORY_HALF_LIVES, _MAX_HISTORY_ROWS = 2.5, 10_000
# The mean absolute value of a shock with unit variance, roughly.
PRIOR_LEVEL = 0.75


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class PanelState:
    """What the rows so far leave for the next forecast. Columns are the factors, and then the outputs."""

    factor_count: int
    half_life: float
    row_count: int = 0  # without empty rows
    zero_run_lengths: IndexArray
    return_magnitudes: FloatArray
    history: RowBuffer  # of scaled rows
    correlation: Correlation | None = None
    correlation_moments: FloatArray
    common_magnitudes: FloatArray
    specific_magnitudes: FloatArray
    jump_averages: FloatArray
    calendar: Calendar | None
    uniform_slopes: FloatArray
    uniform_variances: FloatArray
    records: RowBuffer  # the out-of-sample shocks and their features

    @classmethod
    def create_empty(cls, factor_count: int, output_count: int, half_life: float, calendar: Calendar | None) -> Self:
        return cls(
            factor_count=factor_count,
            half_life=half_life,
            zero_run_lengths=np.full(factor_count + output_count, 1 << 20, np.intp),
            return_magnitudes=RETURN_FILTER.create_state(factor_count + output_count),
            history=RowBuffer(capacity=math.ceil(min(_HISTORY_HALF_LIVES * half_life, _MAX_HISTORY_ROWS))),
            correlation_moments=np.empty(0),
            common_magnitudes=COMMON_FILTER.create_state(factor_count + 1),
            specific_magnitudes=SHOCK_FILTER.create_state(output_count),
            jump_averages=np.zeros((3, output_count)),
            calendar=calendar,
            uniform_slopes=np.zeros((2, factor_count + 1)),
            uniform_variances=np.ones((2, 2)),
            records=RowBuffer(capacity=_RECORD_ROW_COUNT),
        )

    @property
    def output_count(self) -> int:
        return len(self.zero_run_lengths) - self.factor_count

    @property
    def has_specific_shocks(self) -> bool:
        return self.output_count > 1

    def get_return_levels(self, magnitudes: FloatArray) -> FloatArray:
        """Return the levels of states of the return filter. A new output leans on the geometric mean of the others."""
        levels, counts = magnitudes[..., 1, :], magnitudes[..., -1, :]
        priors = np.where(counts > 0, levels, np.nan)
        outputs = np.s_[..., self.factor_count :]
        if counts[outputs].min() < PRIOR_COUNT:
            typical = np.exp(compute_row_means(np.log(priors[outputs])))[..., None]
            priors[outputs] = np.where(counts[outputs] < PRIOR_COUNT, typical, priors[outputs])
        return RETURN_FILTER.get_levels(magnitudes, np.where(np.isnan(priors), 1, priors))


def build_context(correlation: Correlation, scales: FloatArray) -> SpecificContext:
    units = scales[..., correlation.common_count - 1 :] * correlation.specific_units
    return SpecificContext(units, correlation.peer_weights)


def compute_return_scales(levels: FloatArray) -> FloatArray:
    return np.sqrt(levels[..., 0, :]) * np.sqrt(levels[..., 1, :])


def compute_relative_sizes(common_levels: FloatArray, return_levels: FloatArray) -> FloatArray:
    """Return each common shock's long-term level over that of a typical output."""
    output_levels = return_levels[..., 1, common_levels.shape[-1] - 1 :]
    return common_levels[..., -1, :] / np.exp(np.log(output_levels).mean(axis=-1, keepdims=True))
