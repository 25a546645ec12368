"""Class labels keep their types and values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probreg as pr
from probreg.distributions import Categorical
from probreg.nonlinear.tree.api import fit_tree

MASSES = [0.2, 0.5, 0.3]


@pytest.mark.parametrize(
    "classes", [[1, "a", "1"], [2.5, "a", None], [2**53 + 1, 2**53 + 5, 2**62 + 1], [2**60, 2**60 + 1, 2**60 + 2]]
)
def test_labels_keep_type_and_precision(classes, tmp_path):
    pr.save(Categorical(MASSES, classes), tmp_path / "distribution")
    distribution = pr.load(tmp_path / "distribution")
    assert list(distribution.classes) == distribution.ppf([0.1, 0.6, 0.9]).tolist() == classes
    assert set(distribution.sample(100, rng=0).tolist()) == set(classes)
    assert_allclose(distribution.pmf(classes), MASSES)
    assert_allclose(distribution.cdf(classes), np.cumsum(MASSES))


def test_categorical_rejects_tuple_labels():
    with pytest.raises(ValueError, match="single labels"):
        Categorical([0.5, 0.5], [(0, 1), (1, 0)])


@pytest.mark.parametrize("fit", [pr.fit_glm, fit_tree])
@pytest.mark.parametrize(("number", "message"), [(np.nan, "NaN.* row 2"), (1, "several types")])
def test_fit_rejects_number_among_string_labels(fit, number, message):
    with pytest.raises(ValueError, match=message):
        fit(np.arange(30.0) % 7, ["a", "b", number] * 10, family="multinomial")
