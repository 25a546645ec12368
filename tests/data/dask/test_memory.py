"""What a fit holds in memory and sends around does not grow with the rows."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from dask.callbacks import Callback
from numpy.testing import assert_allclose

from tests.data.dask.samples import FITS, every_fit, simulate_data, split_array

ALLOWED_BYTES = 64_000_000
PROGRAM = """
import pickle, re, resource, sys
import numpy as np
import probreg as pr

folder, allowed = sys.argv[1], int(sys.argv[2])
X, y = (np.load(f"{folder}/{name}.npy", mmap_mode="r") for name in "Xy")
fits = [pr.fit_normal, pr.fit_student_t, pr.fit_bayes, lambda X, y: pr.fit_glm(X, y, family="gamma")]
for fit in fits:
    fit(X[:5000], y[:5000])  # loads the libraries and starts the threads

# This limit counts all that the process allocates, but not the pages of a file that it only reads.
used = 1024 * int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1])
resource.setrlimit(resource.RLIMIT_DATA, (used + allowed, used + allowed))
try:
    np.array(X[: len(X) // 4])
    sys.exit("The limit has no effect.")
except MemoryError:
    pickle.dump([fit(X, y).predict(X)[:5000] for fit in fits], sys.stdout.buffer)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on allocated memory")
def test_fit_on_memory_map_exceeding_limit_completes(tmp_path):
    X, y = simulate_data("gamma", 5000, 50)
    repeats = 200
    np.save(tmp_path / "y.npy", np.tile(y, repeats))
    stored = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", float, (repeats * len(X), X.shape[1]))
    stored.reshape(repeats, *X.shape)[:] = X
    assert stored.nbytes > 6 * ALLOWED_BYTES
    del stored
    run = subprocess.run([sys.executable, "-c", PROGRAM, tmp_path, str(ALLOWED_BYTES)], capture_output=True)
    (tmp_path / "X.npy").unlink()
    assert run.returncode == 0, run.stderr.decode()
    for actual, name in zip(pickle.loads(run.stdout), ["normal", "t", "bayes", "glm"], strict=True):
        assert_allclose(actual, FITS[name](X, y, sample_weight=repeats).predict(X), rtol=1e-5)


def measure_largest_result(fit, rows):
    sizes = []

    def record_size(key, result, *state):
        if isinstance(key, tuple) and key[0].startswith(("probreg-pass", "probreg-merge")):
            sizes.append(len(pickle.dumps(result)))

    X, y = simulate_data("gamma", rows)
    with Callback(posttask=record_size):
        fit(split_array(X, rows // 4), split_array(y, rows // 4))
    return max(sizes)


@every_fit
def test_task_result_size_is_independent_of_row_count(fit, monkeypatch):
    monkeypatch.setattr("probreg.linear.glm.chunked._MAX_SAMPLE_ELEMENTS", 10_000)
    assert measure_largest_result(fit, 600_000) < 1.01 * measure_largest_result(fit, 150_000)
