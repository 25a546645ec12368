"""Options that are objects of other libraries, and the options that a migration sets."""

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn import model_selection
from sklearn.base import clone

import probreg as pr
from probreg.storage.options import SPLITTER_NAMES

X = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 3)), columns=["a", "b", "c"])
Y = np.random.default_rng(1).normal(size=(120, 2))


def save_and_load(model, directory):
    pr.save(model, directory / "model.probreg")
    return pr.load(directory / "model.probreg")


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (pr.DistributionalRegressor(columns={"loc": X.columns, "scale": X.columns[:1]}), Y[:, 0]),
        (pr.DistributionalRegressor(columns={"loc": range(2), "scale": {"c": 0}.keys()}), Y[:, 0]),
        (pr.DistributionalRegressor(columns={"loc": pd.Series(["b", "a"])}), Y[:, 0]),
        (pr.BayesianRegressor(prior_variance=pd.Series([1.0, 2.0]), noise_variance=pl.Series([3, 4])), Y),
    ],
)
def test_save_keeps_meaning_of_container_options(model, y, tmp_path):
    loaded = save_and_load(model.fit(X, y), tmp_path)
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert_array_equal(clone(loaded).fit(X, y).predict(X), model.predict(X))


@pytest.mark.parametrize("name", sorted(SPLITTER_NAMES))
def test_save_keeps_splitter(name, tmp_path):
    arguments = {"LeavePGroupsOut": [2], "LeavePOut": [2], "PredefinedSplit": [[0, 1, 1]]}.get(name, [])
    splitter = getattr(model_selection, name)(*arguments)
    assert repr(save_and_load(splitter, tmp_path)) == repr(splitter)


@pytest.mark.parametrize("path", sorted(Path(__file__).parent.glob("*_1/*.probreg")), ids=lambda path: path.stem)
def test_format_1_models_load_with_format_1_options(path):
    model = pr.load(path)
    for part in model, getattr(model, "result_", None):
        assert getattr(part, "parameter_uncertainty", False) is False
    if isinstance(model, (pr.StudentTRegressor, pr.JointStudentT)):
        assert model.df != "auto"
    if dataclasses.is_dataclass(model):
        assert all(hasattr(model, field.name) for field in dataclasses.fields(model))
