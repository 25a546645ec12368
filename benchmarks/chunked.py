"""Time fits on a local Dask cluster beside dask-glm: python -m benchmarks.chunked [words in a case's name]."""

import functools
import sys
import tempfile
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import wait

import probreg as pr
from benchmarks.harness import Timing, format_seconds
from benchmarks.isolated import run_isolated
from benchmarks.isolated.cluster import open_cluster, time_dask_glm
from benchmarks.results import ResultTable, create_parser
from benchmarks.timing import measure_best_time
from probreg._runtime.threads import count_threads

FLOOR = 5
# The largest error in a coefficient at which two fits count as equally accurate.
ACCURACY = 1e-5
# The family, rows, features and chunks.
CASES = [
    ("binomial", 4_000_000, 20, 16),
    ("poisson", 4_000_000, 20, 16),
    ("normal", 4_000_000, 20, 16),
    ("binomial", 1_000_000, 100, 8),
    ("binomial", 400_000, 10, 4),
]


def simulate(family: str, rows: int, features: int, chunks: int) -> tuple[Any, Any]:
    """Return correlated features whose first column is 1, since dask-glm's solvers add no intercept."""
    rng = da.random.default_rng(0)
    loadings = np.eye(features - 1) + 0.5 * np.eye(features - 1, k=1)
    X = rng.standard_normal((rows, features - 1), chunks=(rows // chunks, -1))
    X = X.map_blocks(
        lambda block: np.c_[np.ones(len(block)), block @ loadings], chunks=(X.chunks[0], features), dtype=float
    )
    predictor = X @ (np.cos(np.arange(features)) / np.sqrt(features))

    def draw(block: np.ndarray, block_id: tuple[int, ...]) -> np.ndarray:
        block_rng = np.random.default_rng(block_id)
        if family == "binomial":
            return block_rng.binomial(1, 1 / (1 + np.exp(-block))).astype(float)
        return block_rng.poisson(np.exp(block)).astype(float) if family == "poisson" else block_rng.normal(block)

    persisted = dask.persist(X, predictor.map_blocks(draw, dtype=float))
    wait(persisted)
    return persisted


def run_case(table: ResultTable, name: str, family: str, *shape: int) -> bool:
    fit = pr.fit_normal if family == "normal" else functools.partial(pr.fit_glm, family=family)
    with tempfile.TemporaryDirectory() as directory:
        with open_cluster(count_threads()):
            X, y = simulate(family, *shape)
            seconds, result = measure_best_time(lambda: fit(X, y, fit_intercept=False), budget=1)
            da.to_npy_stack(Path(directory) / "X", X)
            da.to_npy_stack(Path(directory) / "y", y)
        timings = run_isolated(functools.partial(time_dask_glm, family, Path(directory), count_threads(), ACCURACY))
    exact = {}
    for solver, (peer_seconds, coef) in timings.items():
        error = np.abs(np.asarray(coef) - result.coef).max()
        print(f"    dask-glm {solver}: {format_seconds(peer_seconds)}, differs by {error:.0e}")
        if error < ACCURACY:
            exact[solver] = peer_seconds
    solver = min(exact, key=exact.__getitem__)
    timing = Timing(f"dask: {name}", seconds, f"dask-glm, {solver}", exact[solver], FLOOR, [], None)
    table.add_row(timing.build_row())
    return timing.ratio >= FLOOR


def main() -> int:
    parser = create_parser(__doc__)
    parser.add_argument("words", nargs="*")
    arguments = parser.parse_args()
    table = ResultTable(name="speed", key_column_count=1, is_saved=arguments.save)
    cases = {"{} {:,} x {} in {} chunks".format(*case): case for case in CASES}
    names = [name for name in cases if all(word in name for word in arguments.words)]
    missed_names = [name for name in names if not run_case(table, name, *cases[name])]
    return 1 if missed_names else 0


if __name__ == "__main__":
    sys.exit(main())
