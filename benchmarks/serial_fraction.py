"""The share of each large fit that more cores cannot speed up, measured on one core."""

import gc
import heapq
import math
import time
from dataclasses import dataclass
from unittest import mock

from threadpoolctl import threadpool_limits

from benchmarks.harness import Case, format_seconds, list_cases
from benchmarks.results import ResultTable, Row, create_parser
from benchmarks.timing import Call
from probreg._core.neural import network_training
from probreg._core.runtime.thread_team import set_region_log
from probreg._runtime.threads import limit_task_threads

THREAD_COUNT = 16
CASE_NAMES = [
    "elliptical: normal, stocks 3,850 x 392",
    "elliptical: normal, 3,000 x 1,000",
    "elliptical: normal, 1,000,000 x 1",
    "elliptical: normal, 100,000 rows, 400 features",
    "elliptical: Student t, stocks 3,850 x 392",
    "elliptical: Student t, 3,000 x 1,000",
    "elliptical: Student t, 50,000 x 30",
    "elliptical: Student t, 1,000,000 x 1",
    "elliptical: 2,000 groups, t",
    "panels: auto, t, 3850 x 392",
    "panels: 20 factors, 2500 x 10000",
    "panels: late listings, t",
    "panels: 2% missing at random, t",
    "bayes: 1,000,000 x 10",
    "bayes: 10,000 x 500",
    "glm: poisson 1,000,000 x 10",
    "glm: binomial 1,000,000 x 50",
    "glm: wide poisson 100,000 x 400",
    "glm: multinomial 200,000 x 20, 5 classes",
    "glm: sparse 200,000 x 1,000",
    "glm: freMTPL2 claim frequency",
    "glm: elastic net 100,000 x 100",
    "glm: many fits, 2,000 groups",
    "distributional: normal 1,000,000 x 10",
    "censoring: right-censored weibull 500,000 x 20",
    "additive: freMTPL2, Poisson, five smooths and two random effects",
    "effects: InstEval, three crossed random effects",
    "effects: Poisson 400,000 rows, 28,000 fixed effects, clustered",
    "distributional: tree 200,000 x 10",
    "learners: net 256-256, 10,000 x 100",
    "dynamic: first fit, 1250 x 392",
]


@dataclass(frozen=True)
class Profile:
    """The CPU seconds of a call, and of each task in each of its parallel regions."""

    seconds: float
    regions: list[list[float]]

    @property
    def serial_seconds(self) -> float:
        return self.seconds - sum(sum(region) for region in self.regions if len(region) >= THREAD_COUNT)

    @property
    def median_task_count(self) -> int:
        """The median over the call's time, in which code outside any region is one task."""
        remaining = self.seconds / 2
        for region in sorted(self.regions, key=len, reverse=True):
            remaining -= sum(region)
            if remaining <= 0:
                return len(region)
        return 1

    @property
    def simulated_seconds(self) -> float:
        return self.seconds + sum(simulate_region(region) - sum(region) for region in self.regions)


def simulate_region(task_seconds: list[float]) -> float:
    """Return a region's duration if each task goes to the first of THREAD_COUNT threads that is idle."""
    finish_times = [0.0] * THREAD_COUNT
    for seconds in task_seconds:
        heapq.heapreplace(finish_times, finish_times[0] + seconds)
    return max(finish_times)


def profile_call(call: Call, thread_count: int) -> Profile:
    """Run on one core the tasks that `thread_count` threads would share."""
    regions: list[list[float]] = []
    # A net would otherwise detect that its threads share one core, and stop dividing its layers.
    no_backoff = mock.patch.object(network_training, "MAX_LAG_SECONDS", math.inf)
    with threadpool_limits(1, user_api="blas"), limit_task_threads(thread_count), no_backoff:
        # The log's lists would trigger a full garbage collection, which would count as serial time.
        gc.disable()
        set_region_log(regions)
        try:
            start = time.process_time()
            call()
            return Profile(time.process_time() - start, regions)
        finally:
            set_region_log(None)
            gc.enable()


def profile_fastest_call(call: Call, thread_count: int) -> Profile:
    """Repeat a short call, whose first run is dominated by imports and page faults."""
    profiles = [profile_call(call, thread_count)]
    while len(profiles) < 5 and sum(profile.seconds for profile in profiles) < 0.25:
        profiles.append(profile_call(call, thread_count))
    return min(profiles, key=lambda profile: profile.seconds)


def measure_case(case: Case) -> Row:
    call = case.prepare().call
    seconds, profile = profile_fastest_call(call, 1).seconds, profile_fastest_call(call, THREAD_COUNT)
    # Tasks for many threads can repeat some work, so the reference is the call on one thread.
    seconds = min(seconds, profile.seconds)
    return {
        "Case": case.name,
        "One thread": format_seconds(seconds),
        "Tasks": str(profile.median_task_count),
        "Serial fraction": f"{min(profile.serial_seconds / seconds, 1):.1%}",
        "Simulated speed-up": f"{seconds / profile.simulated_seconds:.1f}x",
    }


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="selects among all benchmark cases")
    arguments = parser.parse_args()
    cases = {case.name: case for case in list_cases(arguments.pattern)}
    table = ResultTable(name="serial_fraction", key_column_count=1, is_saved=arguments.save)
    for name in cases if arguments.pattern else CASE_NAMES:
        try:
            table.add_row(measure_case(cases[name]))
        except FileNotFoundError:
            continue


if __name__ == "__main__":
    main()
