"""Exponential averages of past magnitudes, and the features of the scale regressions that they give.

A state has the axes (..., channels, series). Its leading axis indexes rows, or the paths of a simulation.
"""

import dataclasses
import functools
import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from probreg._core.runtime.thread_team import ThreadTeam
from probreg._core.volatility.filters import filter_averages, filter_magnitudes
from probreg._typing import FloatArray

type Features = NDArray[np.float32]

# A series' levels move from a prior to its own averages over this many values.
PRIOR_COUNT = 10


def convert_half_lives(half_lives: ArrayLike) -> FloatArray:
    return 1 - np.exp2(-1 / np.asarray(half_lives, dtype=float))


def advance_averages(
    state: FloatArray, values: FloatArray, rates: FloatArray, team: ThreadTeam | None = None
) -> FloatArray:
    """Return the averages before each row of `values`, and then the final ones."""
    paths = np.ascontiguousarray(state).reshape(-1, *state.shape[-2:])
    rows = np.ascontiguousarray(values, dtype=float).reshape(len(values), *paths.shape)
    return filter_averages(team, paths, rows, rates).reshape(len(values) + 1, *state.shape)


@dataclasses.dataclass(frozen=True, kw_only=True)
class MagnitudeFilter:
    """The channels are levels, which average clipped magnitudes, then signed averages, and then the count."""

    level_half_lives: tuple[float, ...]
    signed_half_lives: tuple[float, ...]
    reference: int  # the level at a multiple of which values are clipped
    has_soft_clip: bool = False  # whether a magnitude still grows, logarithmically, beyond that multiple

    @functools.cached_property
    def _rates(self) -> FloatArray:
        return convert_half_lives(self.level_half_lives + self.signed_half_lives)

    def create_state(self, series_count: int) -> FloatArray:
        return np.zeros((len(self.level_half_lives) + len(self.signed_half_lives) + 1, series_count))

    def advance_state(self, state: FloatArray, values: FloatArray, team: ThreadTeam | None = None) -> FloatArray:
        """Return the state before each row of `values`, and then the final one."""
        paths = np.ascontiguousarray(state).reshape(-1, *state.shape[-2:])
        rows = np.ascontiguousarray(values).reshape(len(values), len(paths), -1)
        trajectory = filter_magnitudes(
            team, paths, rows, self._rates, len(self.level_half_lives), self.reference, self.has_soft_clip
        )
        return trajectory.reshape(len(values) + 1, *state.shape)

    def get_levels(self, state: FloatArray, priors: FloatArray) -> FloatArray:
        """Return the levels, which are positive. Those of a series with few values lean on its prior."""
        levels, counts, priors = state[..., : len(self.level_half_lives), :], state[..., -1:, :], priors[..., None, :]
        if counts.min(initial=math.inf) >= PRIOR_COUNT:
            return np.maximum(levels, 1e-4 * priors)
        fractions = np.minimum(counts / PRIOR_COUNT, 1)
        return np.where(
            fractions < 1, priors * np.maximum(levels / priors, 1e-4) ** fractions, np.maximum(levels, 1e-4 * priors)
        )

    def compute_features(self, state: FloatArray, levels: FloatArray) -> Features:
        """Return the damped log ratios of the levels to the longest one, and the signed averages."""
        ratios = (levels[..., :-1, :] / levels[..., -1:, :]).astype(np.float32)
        return np.concatenate(
            [np.log(0.3 + 0.7 * ratios), state[..., levels.shape[-2] : -1, :]], axis=-2, dtype=np.float32
        )


# Of returns, whose scales standardize the rows for the correlation.
RETURN_FILTER = MagnitudeFilter(level_half_lives=(30, 250), signed_half_lives=(), reference=0)
# Of shocks, in the units of returns.
SHOCK_FILTER = MagnitudeFilter(level_half_lives=(1.5, 6, 25, 100, 400), signed_half_lives=(0.7, 3, 20), reference=2)
# One output's jump says little about its next row, but the volatility after a crash grows with the crash's size.
COMMON_FILTER = dataclasses.replace(SHOCK_FILTER, has_soft_clip=True)
SHOCK_FEATURE_NAMES = ("level_1.5", "level_6", "level_25", "level_100", "signed_0.7", "signed_3", "signed_20")
