"""cut() against pandas.cut, and base levels that are selected by exposure."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probreg as pr
from probreg._formula.encoding import fit_encoder

FRAME = pd.DataFrame({"age": np.arange(18, 81)})


def encode_bands(formula, frame=FRAME):
    encoder, matrix = fit_encoder(frame, "codes", formula=formula)
    return encoder.variables[0].levels, np.asarray(matrix)[:, 0]


@pytest.mark.parametrize("right", [True, False])
def test_cut_assigns_the_bands_of_pandas(right):
    expected = pd.cut(FRAME["age"], [-np.inf, 25, 40.5, 65, np.inf], right=right).cat.codes
    assert_array_equal(encode_bands(f"cut(age, [25, 40.5, 65], right={right})")[1], expected)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("[25, 40.5]", ("(-inf, 25]", "(25, 40.5]", "(40.5, inf)")),
        ("[0, 25, np.inf]", ("(0, 25]", "(25, inf)")),
        ("[18, 25, 100], right=False", ("[18, 25)", "[25, 100)")),
        ("[18, 25, 80], include_lowest=True", ("[18, 25]", "(25, 80]")),
        ("[18, 25, 80], right=False, include_lowest=True", ("[18, 25)", "[25, 80]")),
        ("[0, 25, 65], ['young', 'adult']", ("young", "adult", "(65, inf)")),
        ("[25], labels=['young', 'adult']", ("young", "adult")),
        ("2", ("(-inf, 49]", "(49, inf)")),
        ("quantiles=3", ("(-inf, 38]", "(38, 59]", "(59, inf)")),
    ],
)
def test_cut_names_bands_in_order(arguments, expected):
    assert encode_bands(f"cut(age, {arguments})")[0] == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "either breaks"),
        (", [40, 25]", "increasing numbers"),
        (", 1", "number of bands"),
        (", [25, 40], ['a', 'b']", "labels must list 1 names"),
    ],
)
def test_cut_rejects_invalid_arguments(arguments, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        encode_bands(f"cut(age{arguments})")


@pytest.mark.parametrize("arguments", ["[25, 40, np.inf]", "quantiles=4", "3"])
def test_cut_keeps_its_breaks_in_new_rows_and_saved_models(arguments, tmp_path):
    model = pr.GLMRegressor(formula=f"cut(age, {arguments})").fit(FRAME, np.sqrt(FRAME["age"]))
    pr.save(model, tmp_path / "model")
    assert_array_equal(pr.load(tmp_path / "model").predict(FRAME[30:33]), model.predict(FRAME)[30:33])


POLICIES = pd.DataFrame(
    {"area": list("aaabbc") * 4, "age": [20, 50, 50] * 8, "years": [0.1, 0.1, 0.1, 0.5, 0.5, 2.0] * 4}
).assign(claims=np.arange(24) % 5, weight=[1, 1, 1, 9, 9, 1] * 4)


@pytest.mark.parametrize(
    ("formula", "weights", "expected"),
    [
        ("area + cut(age, [30])", None, ["area[a]", "area[b]", "cut(age, [30])[(-inf, 30]]"]),
        ("area", "weight", ["area[a]", "area[c]"]),
        ("C(area, contr.treatment('a'))", None, [f"C(area, contr.treatment('a'))[{level}]" for level in "bc"]),
    ],
)
def test_base_level_has_the_largest_exposure(formula, weights, expected):
    first, largest = (
        pr.GLMRegressor("poisson", formula=f"claims ~ {formula}", exposure="years", base_level=base_level).fit(
            POLICIES, sample_weight=weights
        )
        for base_level in ("first", "exposure")
    )
    assert largest.feature_names_ == expected
    assert_allclose(largest.predict(POLICIES), first.predict(POLICIES), rtol=1e-6)
