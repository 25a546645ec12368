import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import probreg as pr
from probreg.storage import FORMAT_VERSION
from probreg.storage.types import STORED_TYPES, import_stored_class
from tests.storage.model_registry import (
    BACKTEST_GRID,
    DISTRIBUTIONS,
    FRAME,
    MODELS,
    OUTPUTS,
    REAL,
    X,
    compute_predictions,
    predict_distribution,
)


@pytest.fixture
def reloaded(tmp_path):
    def reload(model):
        pr.save(model, tmp_path / "model")
        return pr.load(tmp_path / "model")

    return reload


@pytest.mark.parametrize("name", MODELS)
def test_load_gives_identical_predictions(name, reloaded):
    fit, _, y = MODELS[name]
    model = fit()
    loaded = reloaded(model)
    assert type(loaded) is type(model)
    assert repr(loaded) == repr(model)
    assert_equal(compute_predictions(name, loaded), compute_predictions(name, model))
    distribution = predict_distribution(name, model)
    assert_equal(reloaded(distribution).log_score(y), distribution.log_score(y))
    if hasattr(model, "summary"):
        assert str(loaded.summary()) == str(model.summary())


@pytest.mark.parametrize(
    ("name", "version"),
    sorted(
        {(name, FORMAT_VERSION) for name in MODELS}
        | {(path.stem, int(path.parent.name.split("_")[1])) for path in Path(__file__).parent.glob("version_*/*.json")}
    ),
)
def test_load_gives_recorded_predictions(name, version):
    path = Path(__file__).parent / f"version_{version}" / f"{name}.probreg"
    actual = compute_predictions(name, pr.load(path))
    # Nets and dynamic fits predict in float32, whose last bits depend on the processor.
    tolerance = 1e-4 if name.lower().startswith(("neural", "dynamic")) else 1e-10
    for statistic, expected in json.loads(path.with_suffix(".json").read_text()).items():
        assert_allclose(actual[statistic], expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parent.glob("version_*/distribution-*.probreg")), ids=lambda path: path.stem
)
def test_load_gives_recorded_distribution(path):
    expected = DISTRIBUTIONS[path.stem.removeprefix("distribution-")]
    assert_allclose(pr.load(path).log_score([1, 2]), expected.log_score([1, 2]), rtol=1e-12)


@pytest.mark.parametrize("version", range(2, FORMAT_VERSION + 1))
def test_load_gives_recorded_backtest_grid(version):
    loaded = pr.load(Path(__file__).parent / f"version_{version}" / "backtest-grid.probreg")
    assert list(loaded) == list(BACKTEST_GRID)
    assert loaded.to_pandas().index.equals(BACKTEST_GRID.to_pandas().index)
    assert_allclose(loaded.to_pandas().astype(float), BACKTEST_GRID.to_pandas().astype(float), rtol=1e-9)


def test_stored_types_cover_public_models():
    stored = {import_stored_class(name) for name in STORED_TYPES}
    public = [getattr(module, name) for module in (pr, pr.distributions) for name in module.__all__]
    classes = [kind for kind in public if isinstance(kind, type) and not kind.__subclasses__()]
    models = {kind for kind in classes if hasattr(kind, "predict_dist") or hasattr(kind, "log_score")}
    assert models - stored == set()
    assert {kind.__name__ for kind in models if hasattr(kind, "fit")} <= set(MODELS)
    assert all(dataclasses.is_dataclass(kind) or hasattr(kind, "get_params") for kind in stored)


def test_load_keeps_path_and_grouped_fits(reloaded):
    path = pr.fit_glm_path(X, REAL, family="normal", l1_ratio=1)
    assert_equal(reloaded(path).coef, path.coef)
    groups = FRAME["area"]
    for fits in pr.fit_normal(X, REAL, groups=groups), pr.fit_glm(X, REAL, family="normal", groups=groups):
        assert_equal(reloaded(fits).predict(X, groups=groups), fits.predict(X, groups=groups))


def test_loaded_estimator_continues_partial_fit(reloaded):
    loaded = reloaded(pr.NormalRegressor().partial_fit(FRAME[:60], OUTPUTS[:60])).partial_fit(FRAME[60:], OUTPUTS[60:])
    assert_allclose(loaded.coef_, pr.NormalRegressor().fit(FRAME, OUTPUTS).coef_)
    assert reloaded(pr.StudentTRegressor(df=np.inf, formula="age")).fit(FRAME, REAL).feature_names_ == ["age"]


@pytest.mark.parametrize("dtype", ["f8", ">f8", "f4", "i1", "u8", "?", "U3", "M8[D]"])
@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (3, 4), (100, 90)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_load_keeps_values_and_order_of_small_and_large_arrays(dtype, shape, order, reloaded):
    expected = np.array(np.random.default_rng(0).integers(0, 100, shape), order=order).astype(dtype)
    actual, alias = reloaded([expected, expected])
    np.testing.assert_array_equal(actual, expected.astype(expected.dtype.newbyteorder("=")), strict=True)
    assert actual is alias
    assert (actual.flags.writeable, actual.flags.fnc) == (True, expected.flags.fnc)


def test_load_keeps_builtin_types(reloaded):
    values = {
        1: (np.float32(0.1), -np.inf, 2**70, "é\ud800"),
        ("a", None): [np.array([["x"], [True]], object), np.eye(2).T],
    }
    assert repr(reloaded(values)) == repr(values)
    for generator in np.random.default_rng(1), np.random.RandomState(1):
        assert reloaded(generator).random() == generator.random()
