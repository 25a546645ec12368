"""Small hard inputs whose answers were computed to 50 digits."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probreg as pr

CASES = sorted((Path(__file__).parent / "cases").glob("*.json"))


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_hard_case_matches_exact_answer(path, instruction_set):
    case = json.loads(path.read_text())
    expect, function = case["expect"], getattr(pr, case["function"])
    X, y = np.array(case["X"], float), np.array(case["y"], float)
    if "raises" in expect:
        with pytest.raises(getattr(pr, expect["raises"])):
            function(X, y, **case["options"])
        return
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = function(X, y, **case["options"])
    assert [warning.category.__name__ for warning in caught] == ([expect["warns"]] if "warns" in expect else [])
    for name in expect.keys() - {"rtol", "atol", "warns"}:
        actual = fit.predict(X) if name == "fitted" else getattr(fit, name)
        expected = np.array(expect[name], float).ravel()
        assert_allclose(np.ravel(actual), expected, expect["rtol"], expect.get("atol", 0), err_msg=name)
