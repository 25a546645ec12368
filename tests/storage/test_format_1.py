"""Files of format 1 load, and give the outputs that were recorded when they were saved."""

import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probreg as pr
from probreg.storage.types import STORED_TYPES

DIRECTORY = Path(__file__).parent / "format_1"
CASES = json.loads((DIRECTORY / "manifest.json").read_text(encoding="utf-8"))["models"]


def compute_outputs(model, case):
    rows = pd.read_csv(DIRECTORY / "test_rows.csv")
    if "attributes" in case:
        values = {name: getattr(model, name) for name in case["attributes"]}
        return {name: value() if callable(value) else value for name, value in values.items()}
    if "outcomes" in case:
        return {name: model[name].log_score(rows[columns].to_numpy()) for name, columns in case["outcomes"].items()}
    if "index" in case:
        model = model[case["index"]]
    X = rows if case["X"] is None else rows[case["X"]]
    inputs = {name: rows[column] for name, column in case.get("inputs", {}).items()}
    distribution = model.predict_dist(X, **inputs)
    return {
        "predict": model.predict(X, **inputs),
        "log_score": distribution.log_score(rows[case["y"]].to_numpy()),
        "var": distribution.var(),
    }


@pytest.mark.parametrize("is_saved_again", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_load_gives_recorded_outputs(name, is_saved_again, tmp_path):
    model = pr.load(DIRECTORY / f"{name}.probreg")
    if is_saved_again:
        pr.save(model, tmp_path / "model.probreg")
        model = pr.load(tmp_path / "model.probreg")
    outputs = compute_outputs(model, CASES[name])
    # Nets predict in float32, whose last bits depend on the processor.
    tolerance = 1e-5 if name.startswith("net_") else 1e-9
    with np.load(DIRECTORY / f"{name}.npz") as recorded:
        for key, expected in recorded.items():
            if expected.dtype.kind == "U":
                assert_array_equal(np.asarray(outputs[key], str), expected)
            else:
                assert_allclose(outputs[key], expected, rtol=tolerance, atol=tolerance, err_msg=key)


def test_fixtures_of_all_formats_cover_stored_types():
    type_names = set()
    for path in Path(__file__).parent.glob("*/*.probreg"):
        with zipfile.ZipFile(path) as archive:
            type_names.update(re.findall(r'"object": \["(\w+)"', archive.read("probreg.json").decode()))
    assert set(STORED_TYPES) <= type_names
