"""The distribution of the shocks of the next row, and of their sums over several rows."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from probreg._runtime.progress import track_progress
from probreg._typing import FloatArray, IndexArray
from probreg.distributions.shocks.shocks import (
    Shocks,
    compute_specific_variances,
    compute_t_log_constants,
    draw_t_values,
)
from probreg.distributions.shocks.transforms import MAX_DF, MIN_DF
from probreg.timeseries.volatility.magnitudes import COMMON_FILTER, SHOCK_FILTER, Features, advance_averages
from probreg.timeseries.volatility.regressions import Regressions, convert_to_mixing_scale, fit_shock_shape
from probreg.timeseries.volatility.specific import (
    JUMP_RATES,
    SpecificContext,
    compute_jump_values,
    compute_prior_scales,
    compute_specific_features,
)
from probreg.timeseries.volatility.state import PRIOR_LEVEL, PanelState

_COMMON_PATH_COUNT, _COMMON_CELL_COUNT, _QUANTILE_COUNT = 1 << 16, 1 << 19, 1 << 11
_SPECIFIC_CELL_COUNT, _MIN_SPECIFIC_PATHS = 1 << 16, 64


class ShockForecast(NamedTuple):
    """The shocks' returns are `scales` times the shocks, plus `common_means` for the common ones."""

    shocks: Shocks
    scales: FloatArray
    common_means: FloatArray


class _CommonStep(NamedTuple):
    features: Features
    deviations: FloatArray


class _SpecificStep(NamedTuple):
    levels: FloatArray
    scales: FloatArray
    df: FloatArray


@dataclasses.dataclass(frozen=True, kw_only=True)
class ShockPredictor:
    """Predicts from paths x channels x series states of the shocks' filters. The correlation stays as it is."""

    state: PanelState
    regressions: Regressions
    common_units: FloatArray
    context: SpecificContext | None  # None for one output

    @property
    def _means(self) -> FloatArray:
        return np.array([common.mean for common in self.regressions.common])

    def _predict_common(self, magnitudes: FloatArray) -> _CommonStep:
        levels = COMMON_FILTER.get_levels(magnitudes, PRIOR_LEVEL * self.common_units)
        features = COMMON_FILTER.compute_features(magnitudes, levels)
        return _CommonStep(features, self.regressions.predict_common_deviations(features, levels))

    def _predict_specific(
        self, magnitudes: FloatArray, jump_averages: FloatArray, common_features: Features, day: IndexArray | None
    ) -> _SpecificStep:
        assert self.context is not None and self.regressions.specific is not None
        levels, calendar = SHOCK_FILTER.get_levels(magnitudes, PRIOR_LEVEL * self.context.units), self.state.calendar
        calendar_features = None if calendar is None or day is None else calendar.compute_features(day)
        features = compute_specific_features(magnitudes, levels, jump_averages, self.context, calendar_features)
        factors, df = self.regressions.specific.predict_shocks(features, common_features)
        return _SpecificStep(levels, factors * compute_prior_scales(features, levels), df)

    def predict_next_row(self, days: IndexArray | None) -> ShockForecast:
        state, shapes = self.state, tuple(common.shock for common in self.regressions.common)
        features, (deviations,) = self._predict_common(state.common_magnitudes[None])
        shocks, scales = Shocks(common=shapes, df=np.empty(0), mixing_scale=0.0), deviations
        if (specific := self.regressions.specific) is not None:
            step = self._predict_specific(state.specific_magnitudes[None], state.jump_averages[None], features, days)
            shocks = Shocks(
                common=shapes,
                df=step.df[0],
                mixing_scale=specific.mixing_scale,
                jump_probability=specific.jump_probability,
            )
            scales = np.concatenate([deviations, step.scales[0]])
        return ShockForecast(shocks, scales, self._means * deviations)

    def _draw_common_returns(self, deviations: FloatArray, rng: np.random.Generator) -> FloatArray:
        draws = [common.shock.draw_values(rng, len(deviations)) for common in self.regressions.common]
        return deviations * (self._means + np.transpose(draws))

    def simulate_rows(self, horizon: int, days: IndexArray | None) -> ShockForecast:
        """Return shocks of the same family as one row's, fitted to the sums along simulated paths of the filters."""
        rng = np.random.default_rng(0)
        path_count = min(_COMMON_PATH_COUNT, _COMMON_CELL_COUNT // len(self.common_units))
        magnitudes = self.state.common_magnitudes[None].repeat(path_count, axis=0)
        sums, means, variances = np.zeros((3, *magnitudes[:, 0].shape))
        for _ in track_progress(range(horizon), "Simulating common shocks"):
            deviations = self._predict_common(magnitudes).deviations
            returns = self._draw_common_returns(deviations, rng)
            sums, means, variances = sums + returns, means + self._means * deviations, variances + deviations**2
            magnitudes = COMMON_FILTER.advance_state(magnitudes, returns[None])[1]
        # The innovations' variance is known from the conditional variances, which removes most of the noise.
        scales = sums.std(axis=0) * np.sqrt(variances.mean(axis=0)) / (sums - means).std(axis=0)
        quantiles = np.quantile(
            (sums - sums.mean(axis=0)) / sums.std(axis=0), (np.arange(_QUANTILE_COUNT) + 0.5) / _QUANTILE_COUNT, axis=0
        )
        component_count = len(self.regressions.common[0].shock.weights)
        shapes = tuple(
            fit_shock_shape(column, component_count, path_count / _QUANTILE_COUNT)[2] for column in quantiles.T
        )
        shocks = Shocks(common=shapes, df=np.empty(0), mixing_scale=0.0)
        if self.regressions.specific is not None:
            deviations, df, mixing_scale = self._simulate_specific_sums(horizon, days, rng)
            shocks = Shocks(common=shapes, df=df, mixing_scale=mixing_scale)
            scales = np.concatenate([scales, deviations]) / shocks.deviations
        return ShockForecast(shocks, scales, means.mean(axis=0))

    def _simulate_specific_sums(
        self, horizon: int, days: IndexArray | None, rng: np.random.Generator
    ) -> tuple[FloatArray, FloatArray, float]:
        """Return the sums' standard deviations, their df, and the scale of their common log-scale."""
        assert self.regressions.specific is not None
        state, mixing_scale = self.state, self.regressions.specific.mixing_scale
        output_count, jump_probability = state.output_count, self.regressions.specific.jump_probability
        path_count = max(_SPECIFIC_CELL_COUNT // output_count, _MIN_SPECIFIC_PATHS)
        common, specific, jump_averages = (
            values[None].repeat(path_count, axis=0)
            for values in (state.common_magnitudes, state.specific_magnitudes, state.jump_averages)
        )
        sums, variances = np.zeros((2, path_count, output_count))
        for row in track_progress(range(horizon), "Simulating specific shocks"):
            features, deviations = self._predict_common(common)
            step = self._predict_specific(
                specific, jump_averages, features, None if days is None else days[row : row + 1]
            )
            probabilities = (rng.permutation(path_count) + 0.5) / path_count
            scales = step.scales * (probabilities / (1 - probabilities))[:, None] ** mixing_scale
            residuals = scales * draw_t_values(rng, step.df.ravel(), 1, jump_probability).reshape(scales.shape)
            sums += residuals
            variances += scales**2 * compute_specific_variances(step.df, jump_probability)
            common = COMMON_FILTER.advance_state(common, self._draw_common_returns(deviations, rng)[None])[1]
            jump_averages = advance_averages(
                jump_averages, compute_jump_values(residuals, step.levels)[None], JUMP_RATES
            )[1]
            specific = SHOCK_FILTER.advance_state(specific, residuals[None])[1]
        deviations = np.sqrt(variances.mean(axis=0))
        path_variances = (variances / deviations**2).mean(axis=1, keepdims=True)
        df = _fit_unit_variance_df((sums / deviations) ** 2 / path_variances)
        return deviations, np.full(output_count, df), convert_to_mixing_scale(float(np.log(path_variances).var()) / 4)


def _fit_unit_variance_df(squares: FloatArray) -> float:
    grid = 2 + np.geomspace(MIN_DF - 2, MAX_DF - 2, 30)
    kernels = [(df + 1) / 2 * np.log1p(squares / (df - 2)).mean() - math.log(df / (df - 2)) / 2 for df in grid]
    return min(float(grid[np.argmax(compute_t_log_constants(grid) - kernels)]), MAX_DF)
