"""Time a call in R, on a data frame that is already in R's memory."""

import json
import os
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.isolated import ROOT
from benchmarks.timing import MIN_PARALLEL_CPU_RATIO, Timer, wait_until_idle
from probreg._runtime.threads import count_threads

# As in `measure_best_time`, a quick call is repeated and a slow one runs once.
_SCRIPT = """
threads <- {threads}
{load_frames}
suppressMessages({{ {setup} }})
times <- numeric()
start <- proc.time()
while (sum(times) < 0.3 || (length(times) < 4 && sum(times) < 2)) {{
    times <- c(times, system.time(fit <- suppressWarnings({{ {call} }}))[["elapsed"]])
}}
used <- summary(proc.time() - start)
output <- list(seconds = min(times), cpu_ratio = (used[[1]] + used[[2]]) / used[[3]], result = {{ {result} }})
jsonlite::write_json(output, "result.json", digits = NA, auto_unbox = TRUE)
"""


def find_rscript() -> Path:
    rscript = Path(os.environ.get("R_PREFIX", ROOT / ".venv" / "r")).absolute() / "bin" / "Rscript"
    if not rscript.exists():
        raise FileNotFoundError(2, "Run `make r-peers`, or set R_PREFIX", str(rscript))
    return rscript


def run_r(script: str, directory: str, thread_count: int = 1) -> None:
    """Run `script` in `directory`, with BLAS and OpenMP limited to `thread_count` threads."""
    limits = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(thread_count))
    Path(directory, "script.R").write_text(script, encoding="utf-8")
    subprocess.run([find_rscript(), "script.R"], cwd=directory, env=os.environ | limits, check=True)


def read_r_data(name: str, package: str) -> pd.DataFrame:
    """Return a data set that an R package ships."""
    with tempfile.TemporaryDirectory() as directory:
        run_r(f'data({name}, package = "{package}"); write.csv({name}, "data.csv", row.names = FALSE)', directory)
        return pd.read_csv(Path(directory, "data.csv"))


@dataclass(frozen=True, kw_only=True)
class RPeer:
    """R code, which sees each of `frames` by its key and the thread count as `threads`. Text becomes factors."""

    frames: Mapping[str, pd.DataFrame]
    setup: str  # not timed
    call: str  # timed; its value is `fit`
    result: str  # not timed; numbers, which the accuracy check receives as an array

    def measure(self, timer: Timer) -> tuple[float, np.ndarray]:
        """Return the better time on one thread and on all of them, and the result. R's clock replaces `timer`."""
        with tempfile.TemporaryDirectory() as directory:
            for name, frame in self.frames.items():
                frame.to_csv(Path(directory, f"{name}.csv"), index=False)
            wait_until_idle()
            seconds, cpu_ratio, result = self._run(directory, count_threads())
            if cpu_ratio >= MIN_PARALLEL_CPU_RATIO:
                seconds = min(seconds, self._run(directory, 1)[0])
        return seconds, result

    def _run(self, directory: str, thread_count: int) -> tuple[float, float, np.ndarray]:
        """Return the seconds, the ratio of CPU time to wall time, and the result."""
        load_frames = "\n".join(
            f'{name} <- data.table::fread("{name}.csv", stringsAsFactors = TRUE, data.table = FALSE)'
            for name in self.frames
        )
        parts = {"setup": self.setup, "call": self.call, "result": self.result}
        run_r(_SCRIPT.format(threads=thread_count, load_frames=load_frames, **parts), directory, thread_count)
        output = json.loads(Path(directory, "result.json").read_text(encoding="utf-8"))
        return output["seconds"], output["cpu_ratio"], np.asarray(output["result"], dtype=float)
