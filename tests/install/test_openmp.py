"""A build that could have used OpenMP did. Otherwise the tests of threads would skip, and nothing would fail."""

import os
import shlex
import subprocess
import sys

import pytest

PROGRAM = """
import os
import numpy as np
import probreg as pr

rng = np.random.default_rng(0)
X, y = rng.normal(size=(200_000, 10)), rng.normal(size=200_000)
pr.fit_normal(X, y, n_threads=1)
before = set(os.listdir("/proc/self/task"))
pr.fit_normal(X, y, n_threads=3)
print(len(set(os.listdir("/proc/self/task")) - before))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_fit_starts_threads_when_compiler_has_openmp(tmp_path):
    source = tmp_path / "probe.c"
    source.write_text("#include <omp.h>\nint main(void) { return omp_get_max_threads() < 1; }\n")
    command = shlex.join(["-fopenmp", str(source), "-o", str(tmp_path / "probe")])
    if subprocess.run(f"{os.environ.get('CC', 'cc')} {command}", shell=True, capture_output=True).returncode:
        pytest.skip("the compiler has no OpenMP")
    assert int(subprocess.check_output([sys.executable, "-c", PROGRAM], timeout=120)) == 2
