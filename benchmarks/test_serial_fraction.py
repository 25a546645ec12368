"""The serial fraction counts only regions that have a task for every thread."""

from benchmarks.harness import list_cases
from benchmarks.serial_fraction import CASE_NAMES, Profile, profile_call
from probreg._core.runtime.python_tasks import run_python_tasks
from probreg._core.runtime.thread_team import ThreadTeam


def test_profile_region_with_few_tasks_counts_as_serial() -> None:
    profile = Profile(40.0, [[1.0] * 32, [1.0, 3.0]])
    assert profile.serial_seconds == 8
    assert (profile.median_task_count, profile.simulated_seconds) == (32, 4 + 2 + 3)


def test_profile_call_nested_regions_logs_outermost() -> None:
    team, indices = ThreadTeam(16), []
    profile = profile_call(lambda: run_python_tasks(team, lambda _: run_python_tasks(team, indices.append, 2), 3), 16)
    assert [len(region) for region in profile.regions] == [3]
    assert indices == [0, 1] * 3


def test_case_names_are_benchmark_cases() -> None:
    assert set(CASE_NAMES) <= {case.name for case in list_cases()}
