"""Our side of every case under pytest-benchmark, for comparing one commit with another: `pytest benchmarks`."""

from collections.abc import Callable

import pytest

from benchmarks.harness import Case, list_cases
from benchmarks.timing import Call


@pytest.mark.parametrize("case", list_cases(), ids=lambda case: case.name)
def test_speed(benchmark: Callable[[Call], object], case: Case) -> None:
    try:
        comparison = case.prepare()
    except FileNotFoundError as error:
        pytest.skip(f"no {error.filename}")
    assert benchmark(comparison.call) is not None
