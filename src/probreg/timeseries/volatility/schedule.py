"""The rows at which the correlation and the regressions are refitted, and the run of the filters between them."""

import dataclasses
from typing import Self

from probreg._runtime.progress import track_progress
from probreg._runtime.threads import create_thread_team
from probreg._typing import FloatArray, IndexArray
from probreg.timeseries.volatility.advance import advance_state
from probreg.timeseries.volatility.buffers import RowBuffer
from probreg.timeseries.volatility.state import PanelState

MIN_ROW_COUNT = 80
_FIRST_REFIT_ROW, _FIRST_REGRESSION_ROW = 40, 60
_BLOCK_ELEMENTS, _MAX_BLOCK_ROWS = 1 << 14, 256
# A first fit with more columns skips refits: each that remains has about half of the next one's rows, or this
# many fewer.
_MAX_NARROW_COLUMNS, _MAX_THINNED_INTERVAL = 100, 500
# With less work, or in a narrow panel, the tasks hold the GIL for too much of their time to gain from threads.
_MIN_THREADED_WORK = 2e7
# A span of blocks holds its scaled rows and its refits in memory. These limits are in elements.
_MAX_SPAN_ELEMENTS, _MAX_REFIT_ELEMENTS, _MAX_REFIT_COUNT = 1 << 21, 1 << 24, 16


@dataclasses.dataclass(frozen=True, kw_only=True)
class RefitSchedule:
    """The row counts of the next refits. Intervals are a quarter of the rows so far, up to their maximum."""

    interval: int
    refit_row: int = _FIRST_REFIT_ROW
    regression_row: int = _FIRST_REGRESSION_ROW

    def _list_refit_rows(self, stop: int) -> list[int]:
        """Return the refits up to `stop`, and the first one after it."""
        rows = [self.refit_row]
        while rows[-1] <= stop:
            rows.append(rows[-1] + min(self.interval, rows[-1] // 4))
        return rows

    def run_filters(
        self, state: PanelState, rows: FloatArray, days: IndexArray | None, n_threads: int | None
    ) -> tuple[Self, PanelState, RowBuffer | None]:
        """Return the schedule and the state after `rows`, and the records at the last regression that fell due."""
        start, stop = state.row_count, state.row_count + len(rows)
        *refit_rows, next_refit_row = self._list_refit_rows(stop)
        due_row, regression_row = None, self.regression_row
        for row in refit_rows:
            if row >= regression_row:
                due_row, regression_row = row, row + min(4 * self.interval, row // 4)
        if start == 0 and rows.shape[1] > _MAX_NARROW_COLUMNS:
            refit_rows, due_row = _thin_refit_rows(refit_rows), stop
        column_count, refit_set, records = rows.shape[1], set(refit_rows), None
        spans = _list_spans(start, stop, column_count, refit_set, due_row)
        work = (len(rows) + len(refit_rows) * column_count) * column_count**2
        is_threaded = column_count > _MAX_NARROW_COLUMNS and work >= _MIN_THREADED_WORK
        with create_thread_team(n_threads, work if is_threaded else 0) as team:
            for bounds in track_progress(spans, "Filtering"):
                span = slice(bounds[0] - start, bounds[-1] - start)
                state = advance_state(team, state, rows[span], None if days is None else days[span], bounds, refit_set)
                if bounds[-1] == due_row:
                    records = state.records
        return dataclasses.replace(self, refit_row=next_refit_row, regression_row=regression_row), state, records


def _list_spans(start: int, stop: int, column_count: int, refit_rows: set[int], due_row: int | None) -> list[list[int]]:
    """Return the bounds of the blocks in each span. A block ends at each refit, and a span ends at `due_row`."""
    block_length = min(max(_BLOCK_ELEMENTS // column_count, 32), _MAX_BLOCK_ROWS)
    max_refit_count = min(_MAX_REFIT_ELEMENTS // column_count**2, _MAX_REFIT_COUNT)
    spans, bounds, refit_count = [], [start], 0
    for row in sorted({*range(start, stop, block_length), *refit_rows, stop} - {start}):
        bounds.append(row)
        refit_count += row in refit_rows
        is_full = refit_count >= max(max_refit_count, 1) or (row - bounds[0]) * column_count >= _MAX_SPAN_ELEMENTS
        if is_full or row in (due_row, stop):
            spans.append(bounds)
            bounds, refit_count = [row], 0
    return spans


def _thin_refit_rows(rows: list[int]) -> list[int]:
    """Keep the last refit and a few earlier ones, which only serve to give the regressions out-of-sample shocks."""
    selected = rows[-1:]
    for row in reversed(rows):
        if row <= max(selected[-1] * 0.55, selected[-1] - _MAX_THINNED_INTERVAL) and row >= rows[-1] / 12:
            selected.append(row)
    return selected if len(selected) > 1 else [rows[0], *selected]
