"""Time a call beside its peers in the same run."""

import importlib
import math
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.isolated import IsolatedPeer
from benchmarks.r_peer import RPeer
from benchmarks.results import Row
from benchmarks.timing import Call, measure_best_time, time_peer
from probreg._runtime.threads import count_threads

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

Peer = Call | IsolatedPeer | RPeer


@dataclass(frozen=True)
class Comparison:
    """Calls that do the same job on data that is already in memory."""

    call: Call  # probreg's
    peers: dict[str, Peer]
    # Given our result and a peer's. A peer that does not agree has not reached equal accuracy, and is not timed.
    is_equally_accurate: Callable[[Any, Any], bool] | None = None
    # Given our result, the floating-point operations and the bytes of data that the fit processed.
    work: Callable[[Any], tuple[float, float]] | None = None


@dataclass(frozen=True)
class Case:
    name: str
    prepare: Callable[[], Comparison]  # raises FileNotFoundError when its real data is absent
    floor: float = 1.0  # the minimum ratio of the fastest peer's time to ours that we accept


@dataclass(frozen=True)
class Timing:
    name: str
    seconds: float
    peer: str
    peer_seconds: float
    floor: float
    inexact_peers: list[str]
    work: tuple[float, float] | None

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.seconds

    def build_row(self) -> Row:
        return {
            "Case": self.name,
            "probreg": format_seconds(self.seconds),
            "Fastest peer": self.peer,
            "Its time": format_seconds(self.peer_seconds),
            "Ratio": f"{self.ratio:.0f}" if self.ratio >= 100 else f"{self.ratio:.3g}",
            "Floor": f"{self.floor:.2g}",
            "Met": "yes" if self.ratio >= self.floor else "no",
        }


def list_cases(pattern: str = "") -> list[Case]:
    """Return the cases whose "module: name" holds every word of the pattern."""
    cases_directory = Path(__file__).parent / "cases"
    module_name, _, words = pattern.rpartition(":")
    return [
        Case(f"{area.name}: {case.name}", case.prepare, case.floor)
        for area in pkgutil.iter_modules([str(cases_directory)])
        if area.name == module_name or not module_name
        for case in importlib.import_module(f"benchmarks.cases.{area.name}").CASES
        if all(word in f"{area.name}: {case.name}" for word in words.split())
    ]


def time_case(case: Case) -> Timing:
    """Time our default call, and each peer at its better of one BLAS thread and all of them."""
    comparison = case.prepare()
    seconds, result = measure_best_time(comparison.call)
    accurate_seconds, inaccurate_seconds = {}, {}
    for name, candidate in comparison.peers.items():
        # A peer that is three times slower than another cannot become the fastest on one thread.
        cutoff_seconds = 3 * min(accurate_seconds.values(), default=math.inf)
        timer = partial(time_peer, thread_count=count_threads(), cutoff_seconds=cutoff_seconds)
        peer_seconds, peer_result = (
            candidate.measure(timer) if isinstance(candidate, IsolatedPeer | RPeer) else timer(candidate)
        )
        is_accurate = comparison.is_equally_accurate is None or comparison.is_equally_accurate(result, peer_result)
        (accurate_seconds if is_accurate else inaccurate_seconds)[name] = peer_seconds
    if not accurate_seconds:
        raise AssertionError(f"{case.name}: no peer agrees with our result")
    peer = min(accurate_seconds, key=accurate_seconds.__getitem__)
    work = comparison.work(result) if comparison.work else None
    return Timing(case.name, seconds, peer, accurate_seconds[peer], case.floor, sorted(inaccurate_seconds), work)


def format_seconds(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1e3 * seconds:.3g} ms"
