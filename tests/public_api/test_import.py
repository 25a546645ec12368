"""Importing probreg is light, and its public names load on first use."""

import subprocess
import sys
import tomllib
from pathlib import Path

import probreg as pr

PROJECT_DIRECTORY = Path(__file__).resolve().parents[2]


def test_functions_load_no_heavy_library():
    program = """
import sys
import numpy as np
import probreg as pr

rng = np.random.default_rng(0)
X, y = rng.normal(size=(90, 2)), rng.poisson(3, size=(90, 2))
for fit in pr.fit_normal(X, y), pr.fit_student_t(X, y), pr.fit_bayes(X, y):
    fit.predict_dist(X).log_score(y)
pr.fit_glm(X, y[:, 0], family="poisson").predict_dist(X).ppf(0.9)
print(sorted({"sklearn", "pandas", "scipy.stats", "dask", "matplotlib"} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout == "[]\n"


def test_every_public_name_loads():
    assert all(getattr(pr, name).__doc__ for name in dir(pr))


def test_star_import_binds_every_public_name():
    namespace = {}
    exec("from probreg import *", namespace)
    assert [name for name in pr.__all__ if namespace[name].__name__ != name] == []


def test_lazy_names_resolve_in_concurrent_threads():
    program = """
from concurrent.futures import ThreadPoolExecutor
import probreg as pr

names = ["fit_normal", "fit_glm", "fit_student_t", "distributions", "NormalRegressor"]
with ThreadPoolExecutor(2 * len(names)) as pool:
    assert all(value.__doc__ for value in pool.map(lambda name: getattr(pr, name), 2 * names))
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


def test_version_matches_pyproject():
    assert pr.__version__ == tomllib.loads((PROJECT_DIRECTORY / "pyproject.toml").read_text())["project"]["version"]
