"""Assemble the predictive distribution from the filters' state and the regressions."""

import dataclasses
import math
from typing import Self

import numpy as np

from probreg._typing import FloatArray, IndexArray
from probreg.distributions.shocks.constraints import Unmixing
from probreg.distributions.shocks.shocks import Shocks
from probreg.timeseries.volatility.horizon import ShockPredictor
from probreg.timeseries.volatility.magnitudes import COMMON_FILTER
from probreg.timeseries.volatility.regressions import Regressions
from probreg.timeseries.volatility.state import (
    PRIOR_LEVEL,
    PanelState,
    build_context,
    compute_relative_sizes,
    compute_return_scales,
)
from probreg.timeseries.volatility.uniform import (
    compute_slope_shifts,
    compute_uniform_weights,
    compute_variance_features,
)

# The effective number of coefficients in a scale's regression, whose errors add to the predictive variance.
_SCALE_COEFFICIENT_COUNT = 5
# Of the market's standard deviation.
_MAX_OVERLAP_FRACTION = 0.85


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Forecast:
    """The factors and the outputs are `loc + loadings @ shocks`. Factor k loads on the first k + 1 shocks alone."""

    loc: FloatArray
    loadings: FloatArray
    shocks: Shocks
    unmixing: Unmixing

    def condition_on_factors(self, factors: FloatArray) -> Self:
        """Return the forecast of the outputs alone, with a row of `loc` for each row of `factors`."""
        count, unmixing = factors.shape[1], self.unmixing
        root = self.loadings[:count, :count]
        factor_shocks = np.linalg.solve(root, (factors - self.loc[:count]).T).T
        return dataclasses.replace(
            self,
            loc=self.loc[count:] + factor_shocks @ self.loadings[count:, :count].T,
            loadings=self.loadings[count:, count:],
            shocks=dataclasses.replace(self.shocks, common=self.shocks.common[count:]),
            unmixing=Unmixing(
                matrix=unmixing.matrix[count:, count:],
                left=unmixing.left[count:],
                right=unmixing.right[:, count:],
                output_scales=unmixing.output_scales[count:],
                shock_scales=unmixing.shock_scales[count:],
                null_vectors=unmixing.null_vectors[:, count:],
                log_determinant=unmixing.log_determinant - float(np.log(root.diagonal()).sum()),
            ),
        )


def _append_term(
    left: FloatArray, right: FloatArray, column: FloatArray, row: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the factors of (I + left @ right) @ (I + outer(column, row)), less the identity."""
    return np.column_stack([left, column + left @ (right @ column)]), np.vstack([right, row])


def build_forecast(
    state: PanelState, regressions: Regressions, *, horizon: int, days: IndexArray | None, parameter_uncertainty: bool
) -> Forecast:
    """Return the forecast of the sum of the next `horizon` rows, which fall on `days` if there is a calendar."""
    correlation = state.correlation
    assert correlation is not None
    count, levels = correlation.common_count, state.get_return_levels(state.return_magnitudes)
    scales = compute_return_scales(levels)
    left, direction, common_units = correlation.compute_next_root(state.correlation_moments, scales, horizon)
    context = None if regressions.specific is None else build_context(correlation, scales)
    predictor = ShockPredictor(state=state, regressions=regressions, common_units=common_units, context=context)
    shocks, shock_scales, common_means = (
        predictor.predict_next_row(days) if horizon == 1 else predictor.simulate_rows(horizon, days)
    )
    shock_scales = shock_scales / (common_units if context is None else np.concatenate([common_units, context.units]))
    right, null_vectors = correlation.leading, correlation.null_vectors
    if regressions.specific is not None:
        common_levels = COMMON_FILTER.get_levels(state.common_magnitudes, PRIOR_LEVEL * common_units)
        shifts = compute_slope_shifts(state.uniform_slopes, compute_relative_sizes(common_levels, levels))
        stretch = regressions.specific.predict_stretch(
            compute_variance_features(state.uniform_variances),
            COMMON_FILTER.compute_features(state.common_magnitudes, common_levels),
        )
        precisions = (shock_scales * shocks.deviations)[count:] ** -2.0
        weights, information = compute_uniform_weights(direction, correlation.market_vector, precisions)
        functional = np.concatenate([shifts * common_units, (stretch - 1) * weights / information])
        left, right = _append_term(left, right, np.concatenate([np.zeros(count), direction]), functional)
        # The filters' market is the outputs' weighted mean, which includes their specific shocks. Moving that part of
        # its variance to them keeps one output's jump from moving the others in the opposite direction.
        market, ratio = count - 1, math.sqrt(correlation.market_vector**2 @ (1 / precisions)) / shock_scales[count - 1]
        overlap = min(correlation.market_overlap / (1 + left[market, market]), _MAX_OVERLAP_FRACTION / ratio)
        shock_scales[market] *= math.sqrt(1 - (overlap * ratio) ** 2)
        column = np.eye(1, len(left), market)[0]
        left, right = _append_term(left, right, column, overlap * null_vectors[0])
        null_vectors = null_vectors - overlap * column
    if parameter_uncertainty:
        shock_scales *= math.sqrt(1 + _SCALE_COEFFICIENT_COUNT / regressions.row_count)

    # The map from shocks to scaled rows is mixing @ (I + left @ right).
    loadings = correlation.mixing @ left @ right
    loadings += correlation.mixing
    loadings *= scales[:, None]
    loc = horizon * scales * correlation.means + loadings[:, :count] @ (common_means / common_units)
    loadings *= shock_scales
    core = np.eye(len(right)) + right @ left
    log_scales = np.log(scales).sum() + np.log(shock_scales).sum()
    unmixing = Unmixing(
        matrix=correlation.unmixing,
        left=left @ np.linalg.inv(core),
        right=right,
        output_scales=scales,
        shock_scales=shock_scales,
        null_vectors=null_vectors,
        log_determinant=float(correlation.log_determinant + np.linalg.slogdet(core)[1] + log_scales),
    )
    return Forecast(loc=loc, loadings=loadings, shocks=shocks, unmixing=unmixing)
