import dataclasses
import json
import os
import pickle
import zipfile

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline

import probreg as pr
from tests.storage.model_registry import FRAME, REAL, X


@pytest.fixture
def path(tmp_path):
    pr.save(pr.NormalRegressor(formula="log(age) + area").fit(FRAME, REAL), tmp_path / "model")
    return tmp_path / "model"


def edit_archive(path, old, new, count=1):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert old.encode() in members["probreg.json"]
    members["probreg.json"] = members["probreg.json"].replace(old.encode(), new.encode(), count)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def test_load_truncated_file_raises(path):
    content_bytes = path.read_bytes()
    for length in [0, 1, 35, *range(50, len(content_bytes), 211), len(content_bytes) - 1]:
        path.write_bytes(content_bytes[:length])
        with pytest.raises(ValueError, match="truncated or damaged"):
            pr.load(path)


def test_load_flipped_bit_raises_or_has_no_effect(path):
    content_bytes, expected = path.read_bytes(), pr.load(path).predict(FRAME)
    for position in range(0, len(content_bytes), 37):
        path.write_bytes(
            content_bytes[:position] + bytes([content_bytes[position] ^ 4]) + content_bytes[position + 1 :]
        )
        try:
            model = pr.load(path)
        except ValueError:
            continue
        assert np.array_equal(model.predict(FRAME), expected)


@pytest.mark.parametrize(
    "write",
    [
        lambda file: pickle.dump({"a": 1}, file),
        lambda file: np.savez(file, a=X),
        lambda file: file.write(b"a,b\n1,2\n"),
    ],
    ids=["pickle", "npz", "csv"],
)
def test_load_other_file_type_raises(path, write):
    with path.open("wb") as file:
        write(file)
    with pytest.raises(ValueError, match="not a probreg model file"):
        pr.load(path)


@pytest.mark.parametrize(
    ("old", "new"),
    [('"version": 2', '"version": 3'), ('"Encoder"', '"os.system"'), ('"layout"', '"later"'), ('"lags"', '"predict"')],
)
def test_load_newer_content_requests_upgrade(path, old, new):
    edit_archive(path, old, new)
    with pytest.raises(ValueError, match=r"newer.*[Uu]pgrade"):
        pr.load(path)


@pytest.mark.parametrize("field", ['"formula": "', '"name": "'])
@pytest.mark.parametrize(
    "term",
    ["np.save('made', age)", "age.to_csv('made')", "log(open('made', 'w'))", "I([0] * 9)", "poly(age, _state=age)"],
)
def test_load_formula_with_code_raises(path, field, term, monkeypatch):
    monkeypatch.chdir(path.parent)
    edit_archive(path, f"{field}log(age)", field + json.dumps(term)[1:-1])
    with pytest.raises(ValueError, match="would run code"):
        pr.load(path)
    assert os.listdir() == ["model"]


class Subclass(pr.NormalRegressor):
    pass


class CustomFamily(pr.families.Poisson):
    pass


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (pr.NormalRegressor(formula="I(age.clip(0, 0.5))"), "uses 'age.clip'"),
        (Subclass(), "Subclass, which cannot be saved"),
        (make_pipeline(pr.NormalRegressor()), "Pipeline, which cannot be saved"),
        (pr.GLMRegressor(CustomFamily()), r"GLMRegressor\.family .* family defined in Python"),
    ],
)
def test_save_model_with_code_raises_and_keeps_file(path, model, message):
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        pr.save(model, path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("dtype", ["O", "T", "O,O"])
def test_load_inline_array_of_pointers_raises(tmp_path, dtype):
    pr.save(np.ones(2), tmp_path / "model")
    edit_archive(tmp_path / "model", '"<f8"', f'"{dtype}"')
    with pytest.raises(ValueError, match=r"damaged .*(OBJECT|memory buffer)"):
        pr.load(tmp_path / "model")


def test_save_failure_keeps_existing_file(path, monkeypatch):
    def fail(descriptor):
        raise OSError("No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space"):
        pr.save(pr.fit_normal(X, REAL), path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == before


def test_save_rejects_target_that_is_not_regular_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to(tmp_path / "pipe")
    for target in tmp_path, tmp_path / "absent" / "model", tmp_path / "pipe", tmp_path / "link":
        with pytest.raises(ValueError, match="regular file in a directory that exists"):
            pr.save(pr.fit_normal(X, REAL), target)
    assert (tmp_path / "link").is_fifo()


@pytest.mark.parametrize("field", ["feature", "left"])
def test_loaded_tree_with_invalid_indices_raises(tmp_path, field):
    tree = pr.TreeRegressor(significance=1).fit(X, REAL).result_
    pr.save(dataclasses.replace(tree, **{field: getattr(tree, field) + 10**6}), tmp_path / "model")
    with pytest.raises(ValueError, match="do not describe a tree"):
        pr.load(tmp_path / "model").predict(X)
