"""Time and peak memory at ten times the rows, features and outputs. Reads the peak from Linux's /proc."""

import ctypes
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import probreg as pr
from benchmarks.harness import format_seconds
from benchmarks.results import ResultTable, create_parser
from benchmarks.timing import Call, measure_best_time

Fit = Callable[..., Any]
Shape = dict[str, int]

PANEL = {"rows": 20_000, "features": 12, "outputs": 60}
TABLE = {"rows": 200_000, "features": 24, "outputs": 1}
FITS: dict[str, tuple[Fit, Shape]] = {
    "normal": (pr.fit_normal, PANEL),
    "Student t": (pr.fit_student_t, PANEL),
    "Student t, 5 factors": (partial(pr.fit_student_t, structure="factor", n_factors=5), PANEL),
    "Bayesian": (pr.fit_bayes, PANEL),
    "Poisson": (partial(pr.fit_glm, family="poisson"), TABLE),
}


def simulate(rows: int, features: int, outputs: int) -> tuple[np.ndarray, np.ndarray]:
    """Return counts for one output, and a heavy-tailed panel with five common factors for several."""
    rng = np.random.default_rng(90)
    X = rng.standard_normal((rows, features))
    mean = X @ rng.normal(scale=0.5 / np.sqrt(features), size=(features, outputs))
    if outputs == 1:
        return X, rng.poisson(np.exp(mean[:, 0])).astype(float)
    noise = rng.standard_normal((rows, outputs)) + rng.standard_normal((rows, 5)) @ rng.standard_normal((5, outputs))
    return X, mean + noise / np.sqrt(rng.chisquare(5, (rows, 1)) / 5)


def read_resident_megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1000


def measure_extra_megabytes(call: Call) -> float:
    """Return how much the call raises the process's resident memory."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = read_resident_megabytes("VmRSS")
    call()
    return read_resident_megabytes("VmHWM") - before


def main() -> None:
    table = ResultTable(name="growth", key_column_count=2, is_saved=create_parser(__doc__).parse_args().save)
    for name, (fit, base) in FITS.items():
        shapes = {" x ".join(f"{size:,}" for size in base.values()): base}
        shapes |= {f"10x the {axis}": base | {axis: 10 * size} for axis, size in base.items() if size > 1}
        times = []
        for label, shape in shapes.items():
            X, y = simulate(**shape)
            times.append(measure_best_time(partial(fit, X, y))[0])
            table.add_row(
                {
                    "Fit": name,
                    "Size": label,
                    "Time": format_seconds(times[-1]),
                    "Growth": f"{times[-1] / times[0]:.1f}x",
                    "Data": f"{(X.nbytes + y.nbytes) / 1e6:.0f} MB",
                    "Extra memory": f"{measure_extra_megabytes(partial(fit, X, y)):.0f} MB",
                }
            )


if __name__ == "__main__":
    main()
