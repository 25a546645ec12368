"""A Design pairs rows by position, so its pandas blocks must have the index of the other pandas inputs."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import probreg as pr

rng = np.random.default_rng(0)
FRAME = pd.DataFrame({"x": rng.normal(size=40), "code": np.arange(40) % 2, "y": rng.poisson(3, 40)})
REVERSED = FRAME[::-1]


def create_design(frame):
    return pr.Design([frame[["x"]], pr.Factor(frame["code"], 2)])


@pytest.mark.parametrize("block", [REVERSED["code"], pr.Factor(REVERSED["code"], 2)], ids=["series", "factor"])
def test_design_blocks_with_different_indexes_raise(block):
    with pytest.raises(ValueError, match=r"indexes of blocks\[0\] and blocks\[1\] disagree"):
        pr.Design([FRAME[["x"]], block])


def test_fit_glm_design_and_y_with_different_indexes_raise():
    with pytest.raises(ValueError, match="indexes of X and y disagree"):
        pr.fit_glm(create_design(FRAME), REVERSED["y"], family="poisson")


def test_fit_glm_design_and_y_with_same_index_match_arrays():
    expected = pr.fit_glm(FRAME[["x", "code"]].to_numpy(), FRAME["y"].to_numpy(), family="poisson").coef
    assert_allclose(pr.fit_glm(create_design(REVERSED), REVERSED["y"], family="poisson").coef, expected, rtol=1e-6)
