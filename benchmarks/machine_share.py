"""How close the fits come to the machine's limits, and what more than one thread adds."""

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.harness import list_cases
from benchmarks.results import ResultTable, create_parser
from benchmarks.timing import measure_best_time


def measure_limits() -> tuple[float, float]:
    """Return the float64 gemm rate in operations a second, and the bytes a second that gemv streams from memory."""
    square, tall = np.ones((2000, 2000)), np.ones((20_000, 4000))
    return 2 * 2000**3 / measure_best_time(lambda: square @ square)[0], tall.nbytes / measure_best_time(
        lambda: tall @ tall[0]
    )[0]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    arguments = parser.parse_args()
    gemm_rate, bandwidth = measure_limits()
    ResultTable(name="machine", key_column_count=0, is_saved=arguments.save).add_row(
        {"dgemm, GFLOP/s": f"{gemm_rate / 1e9:.0f}", "Memory bandwidth, GB/s": f"{bandwidth / 1e9:.0f}"}
    )
    table = ResultTable(name="machine_share", key_column_count=1, is_saved=arguments.save)
    for case in list_cases(arguments.pattern):
        try:
            comparison = case.prepare()
        except FileNotFoundError:
            continue
        if comparison.work is None:
            continue
        seconds, result = measure_best_time(comparison.call)
        operations, size = comparison.work(result)
        with threadpool_limits(1, user_api="openmp"):
            serial = measure_best_time(comparison.call)[0]
        table.add_row(
            {
                "Case": case.name,
                "Share of dgemm": f"{operations / seconds / gemm_rate:.0%}",
                "Share of bandwidth": f"{size / seconds / bandwidth:.0%}",
                "Time on one thread": f"{serial / seconds:.2f}x",
            }
        )


if __name__ == "__main__":
    main()
