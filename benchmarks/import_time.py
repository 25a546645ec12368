"""What probreg adds to the time that importing scipy.linalg and scipy.special takes. Do not use an editable install."""

import statistics
import subprocess
import sys

RUNS = 7
LIMIT_SECONDS = 0.05
STEPS = {
    "import probreg": "import probreg as pr",
    "and load fit_normal, fit_student_t and fit_glm": "pr.fit_normal, pr.fit_student_t, pr.fit_glm",
    "and run each on 200 rows": "pr.fit_normal(X, y), pr.fit_student_t(X, y), pr.fit_glm(X, y, family='gamma')",
}
PROGRAM = """
from time import perf_counter
import numpy as np, scipy.linalg, scipy.special
X, y = np.sin(np.arange(1000.0) ** 2).reshape(200, 5), np.exp(np.cos(np.arange(200.0)))
start = perf_counter()
""" + "".join(f"{step}\nprint(perf_counter() - start)\n" for step in STEPS.values())


def time_steps() -> list[float]:
    return [float(line) for line in subprocess.check_output([sys.executable, "-I", "-c", PROGRAM]).split()]


def main() -> None:
    time_steps()  # The first run may have to write bytecode.
    runs = [time_steps() for _ in range(RUNS)]
    print(f"| Step | Total, median of {RUNS} | Limit |\n|---|--:|--:|")
    for name, times in zip(STEPS, zip(*runs, strict=True), strict=True):
        seconds = statistics.median(times)
        print(f"| {name} | {1e3 * seconds:.1f} ms | {1e3 * LIMIT_SECONDS:g} ms{' MISS' * (seconds > LIMIT_SECONDS)} |")


if __name__ == "__main__":
    main()
