"""Advance the state of all filters by some rows.

Each stage is either a recursion along the rows, whose tasks are strips of columns, or treats every row by itself, and
then its tasks are blocks of rows.
"""

import dataclasses
import functools
import itertools
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from probreg._core.runtime.thread_team import ThreadTeam
from probreg._core.volatility.filters import mask_stale_values
from probreg._runtime.tasks import list_row_spans, map_tasks
from probreg._runtime.threads import run_interruptible_call
from probreg._typing import BoolArray, FloatArray, IndexArray
from probreg.timeseries.volatility.buffers import RowBuffer
from probreg.timeseries.volatility.calendar import encode_jumps
from probreg.timeseries.volatility.correlation import Correlation, WhitenedRows, fit_correlations
from probreg.timeseries.volatility.magnitudes import COMMON_FILTER, RETURN_FILTER, SHOCK_FILTER, advance_averages
from probreg.timeseries.volatility.specific import (
    JUMP_RATES,
    SpecificContext,
    compute_jump_values,
    compute_prior_scales,
    compute_row_levels,
    compute_row_means,
    compute_specific_features,
)
from probreg.timeseries.volatility.state import (
    PRIOR_LEVEL,
    PanelState,
    build_context,
    compute_relative_sizes,
    compute_return_scales,
)
from probreg.timeseries.volatility.uniform import MAX_ERROR, advance_uniform_filters, compute_uniform_weights

# The pooled regression has a few dozen coefficients, so a sample of each row's outputs is enough.
_RECORDED_OUTPUT_COUNT = 80
# A value is scaled only after its series has had this many.
_MIN_SCALED_COUNT, _MAX_SCALED_VALUE = 5, 1e4
# The blocks that pass through the shocks' filters together: at least this many, and fewer than twice as many.
_BATCH_BLOCK_COUNT = 16

type _Records = dict[str, np.ndarray]


class _ScaledRows(NamedTuple):
    """A block of rows over their scales, with the return filter's levels before each."""

    first_row: int
    scaled: FloatArray
    scales: FloatArray
    levels: FloatArray
    days: IndexArray | None


class _Block(NamedTuple):
    rows: _ScaledRows
    correlation: Correlation
    moments: FloatArray | None  # of the short-term filter before the block; None continues from the previous block


class _SpecificRows(NamedTuple):
    """The specific shocks of a block, with a column for each output."""

    context: SpecificContext
    is_observed: BoolArray
    units: FloatArray  # the return for each unit of shock, or NaN


def advance_state(
    team: ThreadTeam,
    state: PanelState,
    rows: FloatArray,
    days: IndexArray | None,
    bounds: Sequence[int],
    refit_rows: Collection[int],
) -> PanelState:
    """Return the state after rows that are not empty. `days` are their dates if there is a calendar.

    `bounds` are the row counts between blocks, from the state's own on. The correlation is refitted at those that are
    in `refit_rows`.
    """
    state, scaled_blocks = _scale_rows(team, state, rows, days, bounds)
    history, refit_histories = state.history, {}
    for block, end in zip(scaled_blocks, bounds[1:], strict=True):
        history = history.append_rows(scaled=block.scaled.astype(np.float32))
        if end in refit_rows:
            refit_histories[end] = history
    refits = dict(zip(refit_histories, _refit_correlations(team, state, list(refit_histories.values())), strict=True))

    correlation, moments, blocks = state.correlation, state.correlation_moments if state.correlation else None, []
    for block, end in zip(scaled_blocks, bounds[1:], strict=True):
        if correlation is not None:
            blocks.append(_Block(block, correlation, moments))
        correlation, moments = refits.get(end, (correlation, None))
    for batch in list_row_spans(len(blocks), len(blocks) // _BATCH_BLOCK_COUNT) if blocks else ():
        state = _advance_shock_filters(team, state, blocks[batch])
    return dataclasses.replace(
        state,
        row_count=bounds[-1],
        history=history,
        correlation=correlation,
        correlation_moments=state.correlation_moments if moments is None else moments,
    )


def _scale_rows(
    team: ThreadTeam, state: PanelState, rows: FloatArray, days: IndexArray | None, bounds: Sequence[int]
) -> tuple[PanelState, list[_ScaledRows]]:
    """Return the state with the return filter advanced, and the scaled blocks."""
    values, run_lengths, factor_count = rows.copy(), state.zero_run_lengths.copy(), state.factor_count
    mask_stale_values(values, run_lengths)
    magnitudes = RETURN_FILTER.advance_state(state.return_magnitudes, values, team)
    values[:, :factor_count] = rows[:, :factor_count]

    def scale_block(index: int) -> _ScaledRows:
        span = slice(bounds[index] - bounds[0], bounds[index + 1] - bounds[0])
        levels = state.get_return_levels(magnitudes[span])
        scales = compute_return_scales(levels)
        scaled = (values[span] / scales).clip(-_MAX_SCALED_VALUE, _MAX_SCALED_VALUE)
        scaled[magnitudes[span, -1] < _MIN_SCALED_COUNT] = np.nan
        return _ScaledRows(bounds[index], scaled, scales, levels, None if days is None else days[span])

    blocks = map_tasks(team, scale_block, range(len(bounds) - 1))
    return dataclasses.replace(state, zero_run_lengths=run_lengths, return_magnitudes=magnitudes[-1].copy()), blocks


def _refit_correlations(
    team: ThreadTeam, state: PanelState, histories: list[RowBuffer]
) -> list[tuple[Correlation, FloatArray]]:
    """Return the correlation after each history, and the state of its short-term filter."""

    def fit_together(group_team: ThreadTeam, group: Sequence[RowBuffer]) -> list[tuple[Correlation, FloatArray]]:
        rows = [history.get_rows("scaled") for history in group]
        return fit_correlations(group_team, rows, state.factor_count, state.half_life)

    def fit_group(group: Sequence[RowBuffer]) -> list[tuple[Correlation, FloatArray]]:
        if len(group) < team.size:
            return fit_together(team, group)
        # With a refit for each thread, none needs to wait for another.
        return map_tasks(team, lambda history: fit_together(ThreadTeam(1), [history])[0], group)

    work = 10.0 * len(state.zero_run_lengths) ** 3
    return [
        refit
        for group in itertools.batched(histories, team.size, strict=False)
        for refit in run_interruptible_call(functools.partial(fit_group, group), work, team)
    ]


def _whiten_blocks(team: ThreadTeam, state: PanelState, blocks: list[_Block]) -> list[WhitenedRows]:
    long_term = map_tasks(team, lambda block: block.correlation.whiten_rows(block.rows.scaled), blocks)
    # The short-term filter is linear, so its state before each block needs no pass through the rows in order.
    updates = map_tasks(
        team, lambda k: blocks[k].correlation.summarize_innovations(long_term[k].innovations), range(len(blocks) - 1)
    )
    moments = [state.correlation_moments if blocks[0].moments is None else blocks[0].moments]
    for block, update in zip(blocks[1:], updates, strict=True):
        moments.append(update.apply(moments[-1]) if block.moments is None else block.moments)

    def filter_block(index: int) -> WhitenedRows:
        rows = blocks[index].rows
        return blocks[index].correlation.filter_rows(moments[index], long_term[index], rows.scaled, rows.scales)

    return map_tasks(team, filter_block, range(len(blocks)))


def _advance_shock_filters(team: ThreadTeam, state: PanelState, blocks: list[_Block]) -> PanelState:
    whitened, count = _whiten_blocks(team, state, blocks), state.factor_count + 1
    units = np.concatenate([rows.common_units for rows in whitened])
    returns = np.concatenate([rows.shocks[:, :count] for rows in whitened]) * units
    returns[np.concatenate([np.isnan(block.rows.scaled[:, count - 1 :]).all(axis=1) for block in blocks])] = np.nan
    # Whitening spreads one output's jump over all shocks. The filters must see it in that output's shock alone.
    clipped = np.concatenate([rows.clipped_shocks[:, :count] for rows in whitened]) * units
    magnitudes = COMMON_FILTER.advance_state(state.common_magnitudes, np.where(np.isnan(returns), np.nan, clipped))
    levels = COMMON_FILTER.get_levels(magnitudes[:-1], PRIOR_LEVEL * units)
    starts = [block.rows.first_row - blocks[0].rows.first_row for block in blocks]
    spans = list(itertools.starmap(slice, itertools.pairwise([*starts, len(returns)])))
    records: list[_Records] = [{}] * len(blocks)
    if state.has_specific_shocks:
        state, records = _advance_specific_filters(team, state, blocks, spans, whitened, returns, levels)
    shocks, features = returns / levels[:, -1], COMMON_FILTER.compute_features(magnitudes[:-1], levels)
    buffer = state.records
    for span, specific in zip(spans, records, strict=True):
        buffer = buffer.append_rows(**specific, common_shocks=shocks[span], common_features=features[span])
    return dataclasses.replace(
        state, correlation_moments=whitened[-1].moments, common_magnitudes=magnitudes[-1].copy(), records=buffer
    )


def _advance_specific_filters(
    team: ThreadTeam,
    state: PanelState,
    blocks: list[_Block],
    spans: list[slice],
    whitened: list[WhitenedRows],
    common_returns: FloatArray,
    common_levels: FloatArray,
) -> tuple[PanelState, list[_Records]]:
    """Return the state with the specific shocks' filters advanced, and each block's records."""
    indices, residuals = range(len(blocks)), np.empty((len(common_returns), state.output_count))
    specific = map_tasks(team, lambda k: _write_residuals(blocks[k], whitened[k], residuals[spans[k]]), indices)
    magnitudes = SHOCK_FILTER.advance_state(state.specific_magnitudes, residuals, team)
    jump_values = np.empty((len(residuals), *state.jump_averages.shape))
    encoded_jumps = np.empty(residuals.shape, np.uint8)

    def write_jump_values(index: int) -> FloatArray:
        span = spans[index]
        levels = SHOCK_FILTER.get_levels(magnitudes[span], PRIOR_LEVEL * specific[index].context.units)
        jump_values[span] = compute_jump_values(residuals[span], levels)
        if state.calendar is not None:
            encoded_jumps[span] = encode_jumps(jump_values[span, 1])
        return levels

    block_levels = map_tasks(team, write_jump_values, indices)
    jump_averages = advance_averages(state.jump_averages, jump_values, JUMP_RATES, team)
    calendar, window = state.calendar, None
    if calendar is not None:
        days = np.concatenate([block.rows.days for block in blocks if block.rows.days is not None])
        calendar, window = calendar.advance_days(days, encoded_jumps)

    def summarize_block(index: int) -> tuple[_Records, FloatArray, FloatArray]:
        span, levels, rows = spans[index], block_levels[index], specific[index]
        calendar_features = None if window is None else window.compute_features(span)
        features = compute_specific_features(
            magnitudes[span], levels, jump_averages[span], rows.context, calendar_features
        )
        sizes = compute_relative_sizes(common_levels[span], blocks[index].rows.levels)
        return *_summarize_rows(blocks[index], whitened[index], rows, features, levels), sizes

    records, uniform_inputs, sizes = zip(*map_tasks(team, summarize_block, indices), strict=True)
    moves, roots, mean_squares = np.concatenate(uniform_inputs, axis=1)
    uniform = advance_uniform_filters(
        slope_state=state.uniform_slopes,
        variance_state=state.uniform_variances,
        errors=moves / roots,
        regressors=common_returns * roots[:, None],
        relative_sizes=np.concatenate(sizes),
        mean_squares=mean_squares,
    )
    state = dataclasses.replace(
        state,
        specific_magnitudes=magnitudes[-1].copy(),
        jump_averages=jump_averages[-1].copy(),
        calendar=calendar,
        uniform_slopes=uniform.slope_state,
        uniform_variances=uniform.variance_state,
    )
    return state, [
        block | {"uniform_errors": uniform.errors[span], "uniform_features": uniform.features[span]}
        for block, span in zip(records, spans, strict=True)
    ]


def _write_residuals(block: _Block, whitened: WhitenedRows, residuals: FloatArray) -> _SpecificRows:
    """Write the specific shocks that the filters follow, in the units of returns, to `residuals`."""
    rows, correlation, count = block.rows, block.correlation, block.correlation.common_count
    context, is_observed = build_context(correlation, rows.scales), ~np.isnan(rows.scaled[:, count - 1 :])
    # An output that is observed alone has no specific shock.
    is_observed &= is_observed.sum(axis=1, keepdims=True) > 1
    units = np.where(is_observed, context.units / correlation.retained_fractions, np.nan)
    np.multiply(whitened.clipped_shocks[:, count:], units, out=residuals)
    residuals += whitened.excesses * rows.scales[:, count - 1 :]
    return _SpecificRows(context, is_observed, units)


def _summarize_rows(
    block: _Block, whitened: WhitenedRows, rows: _SpecificRows, features: np.ndarray, levels: FloatArray
) -> tuple[_Records, FloatArray]:
    """Return a block's records, and each row's weighted uniform move, its root precision, and its mean square."""
    shocks, prior_scales = whitened.shocks[:, block.correlation.common_count :], compute_prior_scales(features, levels)
    standardized = shocks * rows.units / prior_scales
    precisions = rows.is_observed * (rows.context.units / prior_scales) ** 2
    weights, information = compute_uniform_weights(whitened.directions, block.correlation.market_vector, precisions)
    roots = np.where(rows.is_observed.any(axis=1), np.sqrt(information), np.nan)
    # The sample rotates through the outputs.
    output_count, indices = shocks.shape[1], np.arange(len(shocks))[:, None]
    count, mean_features = min(output_count, _RECORDED_OUTPUT_COUNT), features.mean(axis=2)
    columns = (block.rows.first_row + indices + np.arange(count) * output_count // count) % output_count
    records = {
        "specific_shocks": standardized[indices, columns].astype(np.float32),
        "specific_features": features[indices, :, columns] - mean_features[:, None],
        "row_levels": compute_row_levels(np.abs(standardized)),
        "row_counts": rows.is_observed.sum(axis=1),
        "row_features": mean_features,
    }
    mean_squares = compute_row_means(np.minimum(standardized**2, MAX_ERROR**2))
    return records, np.array([np.vecdot(weights, shocks), roots, mean_squares])
