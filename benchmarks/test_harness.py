"""The benchmark harness times a peer only if its result is as accurate as probreg's."""

import operator

import pytest

from benchmarks import harness, timing


@pytest.fixture(autouse=True)
def time_single_calls(monkeypatch: pytest.MonkeyPatch) -> None:
    for module in (harness, timing):
        monkeypatch.setattr(module, "measure_best_time", lambda call, **_: timing.time_once(call))


def time_peers(**peers: timing.Call) -> harness.Timing:
    return harness.time_case(harness.Case("case", lambda: harness.Comparison(lambda: 1, dict(peers), operator.eq)))


def test_time_case_inaccurate_peer_is_excluded() -> None:
    result = time_peers(accurate=lambda: 1, inaccurate=lambda: 2)
    assert (result.peer, result.inexact_peers) == ("accurate", ["inaccurate"])


def test_time_case_without_accurate_peer_raises() -> None:
    with pytest.raises(AssertionError, match="no peer agrees"):
        time_peers(inaccurate=lambda: 2)
