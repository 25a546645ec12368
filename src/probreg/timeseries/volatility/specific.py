"""The features of the specific shocks' scales, and the statistics of each row's cross-section."""

from typing import NamedTuple

import numpy as np

from probreg._typing import FloatArray
from probreg.timeseries.volatility.calendar import CALENDAR_FEATURE_NAMES
from probreg.timeseries.volatility.magnitudes import (
    SHOCK_FEATURE_NAMES,
    SHOCK_FILTER,
    Features,
    convert_half_lives,
)

JUMP_RATES = convert_half_lives([0.1, 10, 250])
_FEATURE_NAMES = (
    *SHOCK_FEATURE_NAMES,
    *("last_shock", "jumps_10", "jumps_250"),
    *("peer_level_6", "peer_level_25", "peer_last_shock"),
    "implied_scale",
)
_PEER_SOURCES = [_FEATURE_NAMES.index(name) for name in ("level_6", "level_25", "last_shock")]
_RECURRENCE_NAMES = ("recurrence_jumps_10", "recurrence_jumps_250")
# The log-scale's slopes before any data: the center of their ridge penalty. They come from US stocks up to 2015.
_PRIOR_SLOPES = {
    "level_1.5": 0.17,
    "level_6": -0.1,
    "level_25": 0.62,
    "level_100": 0.25,
    "signed_20": -0.15,
    "last_shock": 0.12,
    "implied_scale": 0.2,
}
PRIOR_SLOPES = np.array([_PRIOR_SLOPES.get(name, 0) for name in _FEATURE_NAMES], np.float32)
_JUMP_SIZE = 5.0  # in mean absolute values: the size that counts as half a jump
_MAX_MAGNITUDE = 3.0  # relative to the row's mean magnitude


def list_feature_names(has_calendar: bool) -> tuple[str, ...]:
    return _FEATURE_NAMES + (*CALENDAR_FEATURE_NAMES, *_RECURRENCE_NAMES) * has_calendar


class SpecificContext(NamedTuple):
    """What the features need beside the state of the shocks' own filters."""

    units: FloatArray  # the return for each unit of shock
    peer_weights: np.ndarray


def compute_row_means(values: np.ndarray) -> np.ndarray:
    """Return the mean of the last axis without its NaN, or NaN if it has nothing else."""
    is_observed = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.sum(values, axis=-1, where=is_observed) / is_observed.sum(axis=-1)


def compute_row_levels(magnitudes: FloatArray) -> FloatArray:
    """Return each row's mean magnitude, after clipping its outliers."""
    return compute_row_means(np.minimum(magnitudes, _MAX_MAGNITUDE * compute_row_means(magnitudes)[..., None]))


def compute_jump_values(residuals: FloatArray, levels: FloatArray) -> FloatArray:
    """Return what is averaged at `JUMP_RATES`: each shock's size, and then twice how far it is a jump, from 0 to 1."""
    magnitudes = np.abs(residuals) / (np.array([0.1, 0.2, 0.3, 0.4, 0]) @ levels)
    row_levels, prior_count = compute_row_levels(magnitudes)[..., None], 5 / magnitudes.shape[-1]
    squares = np.minimum(magnitudes * ((1 + prior_count) / _JUMP_SIZE / (row_levels + prior_count)), 1e6) ** 2
    jumps = 1 - 1 / (1 + squares * squares)
    last_shocks = np.log1p(
        np.minimum(np.abs(residuals) / levels[..., SHOCK_FILTER.reference, :], 30).astype(np.float32) ** 2 / 8
    )
    return np.stack([last_shocks, jumps, jumps], axis=-2)


def compute_specific_features(
    state: FloatArray,
    levels: FloatArray,
    jump_averages: FloatArray,
    context: SpecificContext,
    calendar: Features | None,
) -> Features:
    """Return rows x features x outputs, in the order of `list_feature_names`."""
    features = np.empty((len(state), len(list_feature_names(calendar is not None)), state.shape[-1]), np.float32)
    bounds = len(SHOCK_FEATURE_NAMES) + np.array([0, 3, 6, 7])
    own, jumps, peers, implied, recurrence = np.split(features, bounds, axis=1)
    own[:], jumps[:] = SHOCK_FILTER.compute_features(state, levels), jump_averages
    # An average of jumps is about 0.01, so it is rescaled to the range of the other features.
    jumps[:, 1:] = np.tanh(10 * jumps[:, 1:])
    sources = features[:, _PEER_SOURCES].reshape(-1, state.shape[-1])
    peers[:] = ((sources - sources.mean(axis=-1, keepdims=True)) @ context.peer_weights.T).reshape(peers.shape)
    implied[:, 0] = np.log((context.units / levels[:, -1]).clip(0.05, 20))
    if calendar is not None:
        recurrence[:, :-2], recurrence[:, -2:] = calendar, calendar[:, -1:] * jumps[:, 1:]
    return features


def compute_prior_scales(features: Features, levels: FloatArray) -> FloatArray:
    """Return the scales, in the units of returns, that the regressions correct."""
    return levels[..., -1, :] * np.exp(PRIOR_SLOPES @ features[..., : len(PRIOR_SLOPES), :])
