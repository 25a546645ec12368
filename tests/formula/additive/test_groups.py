"""The levels of random and fixed effects, in every type that labels have."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from probreg._formula.encoding import fit_encoder

CODES = np.array([2, 0, 1, 2, 0, 3])
LABELS = {
    "small": np.arange(4, dtype=np.int8),
    "negative": np.array([-128, -1, 0, 127], np.int8),
    "offset": 10**12 + np.arange(4),
    "sparse": np.array([-(2**63), 5, 2**53 + 1, 2**63 - 1]),
    "unsigned": np.array([0, 1, 2**63, 2**64 - 1], np.uint64),
    "whole": np.arange(4.0),
    "fractional": np.array([0.5, 1, 1.5, 2]),
    "text": np.array(["001", "002", "010", "1e3"]),
    "dates": np.arange("2020-01-01", "2020-01-05", dtype="datetime64[D]").astype("datetime64[us]"),
}


def encode_groups(frame, formula="fe(g)", weights=None):
    encoder, design = fit_encoder(frame, "design", formula=formula, weights=weights, allows_additive_terms=True)
    return encoder, design.blocks[-1].codes


def encode_new_groups(encoder, frame):
    return encoder.transform(frame, unseen="base").blocks[-1].codes


@pytest.mark.parametrize("create_frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("kind", LABELS)
def test_group_codes_follow_sorted_labels_and_mark_new_levels(kind, create_frame):
    labels = LABELS[kind][CODES]
    encoder, codes = encode_groups(create_frame({"g": labels[:-1]}))
    assert_array_equal(codes, CODES[:-1])
    assert_array_equal(encode_new_groups(encoder, create_frame({"g": labels})), CODES)
    assert len(encoder.transform(create_frame({"g": labels[:0]}))) == 0


@pytest.mark.parametrize("labels", [["30", "10", "7"], [30.0, 10.0, 7.5], pd.Categorical([30, 10, 7])])
def test_integer_levels_match_labels_of_another_type(labels):
    encoder, _ = encode_groups(pd.DataFrame({"g": [10, 20, 30]}))
    assert_array_equal(encode_new_groups(encoder, pd.DataFrame({"g": labels})), [2, 0, 3])


def test_combined_groups_are_the_observed_combinations():
    encoder, codes = encode_groups(pd.DataFrame({"a": list("xxyy"), "b": [5, 7, 7, 7]}), "fe(a, b)")
    assert_array_equal(codes, [0, 1, 2, 2])
    assert encoder.additive_terms[0].list_levels() == [("x", 5), ("x", 7), ("y", 7)]
    new_rows = pd.DataFrame({"a": list("yyzx"), "b": [7, 5, 5, 9]})
    assert_array_equal(encode_new_groups(encoder, new_rows), [2, 3, 3, 3])


@pytest.mark.parametrize("labels", [[4, 9, 6, 4], [4, 10**15, 6, 4], [4, None, 6, 4], ["d", "z", "f", "d"]])
def test_rows_of_weight_zero_add_no_level(labels):
    encoder, codes = encode_groups(pd.DataFrame({"g": labels}), weights=np.array([1.0, 0, 1, 1]))
    assert encoder.additive_terms[0].level_count == 2
    assert_array_equal(codes, [0, 0, 1, 0])


def test_missing_label_raises_with_its_row():
    with pytest.raises(ValueError, match=r"'g' is missing .* in row 1"):
        encode_groups(pd.DataFrame({"g": [1, np.nan, 2]}))


def test_new_level_of_a_fixed_effect_raises_with_its_row():
    encoder, _ = encode_groups(pd.DataFrame({"a": list("xy"), "b": [5, 7]}), "fe(a, b)")
    with pytest.raises(ValueError, match=r"fe\(a, b\) has the level 'x', 7 in row 1"):
        encoder.transform(pd.DataFrame({"a": list("xx"), "b": [5, 7]}))


def test_many_levels_give_no_columns():
    frame = pd.DataFrame({"g": np.arange(100_000) // 2, "x": 1.0})
    encoder, design = fit_encoder(frame, "design", formula="x + re(g)", allows_additive_terms=True)
    assert encoder.names == design.names == ("x",)
