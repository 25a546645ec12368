"""A feature whose extra is missing says how to install it."""

import importlib
import re
import sys
from importlib.metadata import metadata
from pathlib import Path

import numpy as np
import pytest

import probreg as pr
from probreg._runtime import progress as _progress

X, y = np.arange(40.0)[:, None], np.sin(np.arange(40.0))
EXTRAS = set(metadata("probabilistic-regression").get_all("Provides-Extra"))


def frame():
    return pytest.importorskip("polars").DataFrame({"x": X[:, 0]})


FEATURES = {
    "boost": ("lightgbm", lambda: pr.BoostedRegressor().fit(X, y)),
    "formula": ("formulaic", lambda: pr.NormalRegressor(formula="x").fit(frame(), y)),
    "plot": ("matplotlib", lambda: pr.plots.qq(y, pr.fit_normal(X, y).predict_dist(X))),
    "skfolio": ("skfolio", lambda: importlib.import_module("probreg.integrations.skfolio")),
}


def hide_package(package, monkeypatch):
    for name in {package, *(name for name in sys.modules if name.startswith(f"{package}."))}:
        monkeypatch.setitem(sys.modules, name, None)


@pytest.mark.parametrize("extra", FEATURES)
def test_missing_extra_error_names_extra(extra, monkeypatch):
    package, feature = FEATURES[extra]
    hide_package(package, monkeypatch)
    monkeypatch.delitem(sys.modules, "probreg.integrations.skfolio", raising=False)
    with pytest.raises(ImportError, match=rf'needs {package}.*pip install "\.\[{extra}\]"'):
        feature()


def test_loop_without_tqdm_completes(monkeypatch):
    hide_package("tqdm", monkeypatch)
    monkeypatch.setattr(_progress, "DELAY_SECONDS", 0)
    monkeypatch.setattr(_progress, "_is_interactive_session", lambda: True)
    assert list(_progress.track_progress(range(3), "Counting")) == [0, 1, 2]


def test_messages_name_existing_extras():
    sources = "".join(path.read_text() for path in Path(pr.__file__).parent.rglob("*.py"))
    named = set(re.findall(r'import_extra\("[\w.]+", "(\w+)"\)', sources))
    assert named == EXTRAS - {"progress"}
    # Dask's features begin with a Dask array, which nobody without Dask has.
    assert set(FEATURES) == named - {"dask"}
