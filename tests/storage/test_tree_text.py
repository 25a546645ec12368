"""The text of boosted trees is checked before LightGBM reads it."""

import json
import re

import numpy as np
import pytest

import probreg as pr
from probreg.nonlinear.boosting.api import fit_boosted
from probreg.nonlinear.boosting.model_text import is_valid_model_text
from tests.storage.test_rejections import edit_archive

pytest.importorskip("lightgbm")

X = np.column_stack([np.arange(200) % 7, np.linspace(0, 1, 200)])
Y = X[:, 0] % 2 + X[:, 1] + np.random.default_rng(0).normal(0, 0.1, 200)


@pytest.fixture(scope="module")
def fit():
    return fit_boosted(X, Y, categorical=[0], n_estimators=4, num_leaves=4, n_folds=2, random_state=0)


def overwrite(field, digit):
    """Return an edit of the field's first digit, which leaves the tree's size as it was."""
    return lambda text: re.sub(rf"(\n{field}=-?)\d", rf"\g<1>{digit}", text, count=1)


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[: len(text) // 4],
        lambda text: text.replace("Tree=1", "Tree=01"),
        lambda text: re.sub(r"\nleaf_value=.*", "", text, count=1),
        overwrite("num_leaves", 9),
        overwrite("num_class", 2),
        overwrite("max_feature_idx", 0),
        overwrite("split_feature", 2),
        overwrite("left_child", 0),
        overwrite("right_child", 9),
        overwrite("threshold", 9),
        overwrite("cat_boundaries", 9),
        overwrite("leaf_value", "x"),
        overwrite("is_linear", 1),
    ],
)
def test_load_damaged_tree_text_raises(fit, damage, tmp_path):
    text = fit.location.models[0][0]
    pr.save(fit, tmp_path / "model")
    edit_archive(tmp_path / "model", json.dumps(text), json.dumps(damage(text)))
    with pytest.raises(ValueError, match=r"cannot be loaded.*trees is truncated or damaged"):
        pr.load(tmp_path / "model")


def test_truncated_tree_text_is_invalid(fit):
    text = fit.location.models[0][0]
    assert is_valid_model_text(text, 2)
    assert not any(is_valid_model_text(text[:length], 2) for length in range(0, text.index("end of trees"), 7))


def test_options_after_trees_are_ignored(fit, tmp_path):
    pr.save(fit, tmp_path / "model")
    edit_archive(tmp_path / "model", "[learning_rate: ", "[learning_rate")
    assert np.array_equal(pr.load(tmp_path / "model").predict(X), fit.predict(X))


def test_invalid_header_raises_at_prediction(fit, tmp_path):
    pr.save(fit, tmp_path / "model")
    edit_archive(tmp_path / "model", "Column_0 Column_1", "Column_0")
    with pytest.raises(ValueError, match="truncated or damaged"):
        pr.load(tmp_path / "model").predict(X)
