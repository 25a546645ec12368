"""Errors and warnings name their cause."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import probreg as pr
from tests.linear.glm.problems import simulate_glm


@pytest.mark.parametrize("rows", [50, 20_000])
@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("X", np.nan, "X contains NaN in row 31, column 0"),
        ("X", np.inf, "X contains infinity in row 31, column 0"),
        ("y", -1, "y is -1 in row 31"),
        ("y", np.nan, "y contains NaN in row 31"),
        ("offset", np.nan, "offset contains NaN in row 31"),
        ("offset", -np.inf, "offset contains infinity in row 31"),
        ("exposure", -2, "exposure is -2.0 in row 31"),
        ("sample_weight", -2, "sample_weight is -2.0 in row 31"),
    ],
)
def test_fit_glm_error_names_first_invalid_row(rows, name, value, message):
    X, y = simulate_glm("poisson", rows)
    inputs = {"X": X, "y": y + 1} | {extra: np.ones(rows) for extra in ("offset", "exposure", "sample_weight")}
    inputs[name][[31, 40]] = value
    with pytest.raises(ValueError, match=message):
        pr.fit_glm(**inputs, family="poisson")


@pytest.mark.parametrize("code", [-1, 3, 2**40])
def test_unknown_code_raises_unless_weight_is_zero(code):
    codes, y = np.array([0, 1, 2, code, 1]), [1, 2, 3, 4, 5]
    design = pr.Design([pr.Factor(codes, 3, name="area")])
    with pytest.raises(ValueError, match=f"'area' has the code {code} in row 3"):
        pr.fit_glm(design, y, family="poisson")
    fit = pr.fit_glm(design, y, family="poisson", sample_weight=codes != code)
    assert_allclose(fit.predict(design[:3]), [1, 3.5, 3])
    with pytest.raises(ValueError, match="in row 3"):
        fit.predict(design)


def test_invalid_sparse_matrices_raise():
    X = sparse.csr_array(np.array([[1, 0], [0, np.nan], [2, 1]]))
    with pytest.raises(ValueError, match="NaN in row 1, column 1"):
        pr.fit_glm(X, [1, 2, 3], family="poisson")
    X.indices[0] = 7
    with pytest.raises(ValueError, match="outside its shape"):
        pr.fit_glm(X, [1, 2, 3], family="poisson")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": -1}, "alpha must be"),
        ({"l1_ratio": 2}, "l1_ratio must be"),
        ({"max_iter": 0}, "max_iter must be"),
        ({"trials": 3}, "has no trials"),
        ({"offset": [1, 2]}, "offset has 2 rows"),
        ({"start": "cold"}, "start must be a result"),
        ({"weight_type": "other"}, "weight_type must be"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(ValueError, match=message):
        pr.fit_glm(*simulate_glm("poisson"), family="poisson", **options)


def test_fit_glm_rejects_too_many_coefficients():
    with pytest.raises(ValueError, match="limit is 20,000"):
        pr.fit_glm(pr.Factor([0, 1], 50_000), [1, 2], family="poisson")


@pytest.mark.parametrize("name", ["offset", "exposure"])
def test_predict_requires_inputs_of_fit(name):
    X, y = simulate_glm("poisson")
    fit = pr.fit_glm(X, y, family="poisson", **{name: 2.0})
    with pytest.raises(ValueError, match=f"fitted with an {name}"):
        fit.predict_dist(X)
    assert fit.predict(X, **{name: 2.0}).mean() == pytest.approx(y.mean())


def test_frames_are_matched_by_name_and_index():
    X, y = simulate_glm("poisson")
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    fit = pr.fit_glm(frame, pd.Series(y, name="claims"), family="poisson")
    assert (fit.feature_names, fit.output_names) == (("a", "b", "c"), ("claims",))
    assert_allclose(fit.predict(frame[["c", "a", "b"]]), fit.predict(X))
    with pytest.raises(ValueError, match="indexes of X and y disagree"):
        pr.fit_glm(frame, pd.Series(y)[::-1], family="poisson")


def test_fit_glm_at_max_iter_warns():
    with pytest.warns(pr.ConvergenceWarning):
        fit = pr.fit_glm(*simulate_glm("poisson"), family="poisson", max_iter=1)
    assert (fit.converged, fit.n_iter) == (False, 1)
    assert np.isfinite(fit.information.std_errors()).all()
