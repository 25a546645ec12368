import threading

import numpy as np
import pytest

from probreg._runtime.tasks import list_row_spans, map_tasks
from probreg._runtime.threads import count_threads, create_thread_team


@pytest.mark.parametrize("row_count", [0, 1, 40_000, 500_001, 3_000_000])
def test_list_row_spans_any_count_covers_rows_once(row_count):
    rows = np.arange(row_count)
    np.testing.assert_array_equal(np.concatenate([rows[span] for span in list_row_spans(row_count)]), rows)


@pytest.mark.parametrize("n_threads", [1, 3])
def test_map_tasks_any_thread_count_keeps_order_of_results_and_errors(n_threads):
    with create_thread_team(n_threads) as team:
        assert map_tasks(team, int, ["3", "1", "2"]) == [3, 1, 2]
        with pytest.raises(ValueError, match="first"):
            map_tasks(team, int, ["3", "first", "second", "third"])


def test_map_tasks_on_worker_threads_inherits_error_state():
    barrier = threading.Barrier(count_threads(2), timeout=60)

    def read_error_state(_):
        barrier.wait()
        return np.geterr()["divide"]

    with create_thread_team(2) as team, np.errstate(divide="ignore"):
        assert map_tasks(team, read_error_state, range(2)) == ["ignore", "ignore"]
