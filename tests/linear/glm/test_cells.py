"""Fits to the distinct rows of a design of factors, against fits to the expanded design."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probreg as pr
from probreg.inference import infer
from probreg.linear.glm import cells

ROW_COUNT = 20_000


def simulate_data(family):
    rng = np.random.default_rng(0)
    design = pr.Design([pr.Factor(rng.integers(0, 4, ROW_COUNT), 4, 2), pr.Factor(rng.integers(0, 3, ROW_COUNT), 3)])
    counts = rng.poisson(np.exp(design.product([0.3, -0.2, 0.1, 0.5, -0.4]))).astype(float)
    responses = {"binomial": np.minimum(counts, 2) / 2, "gamma": counts + 0.5, "inverse_gaussian": counts + 0.5}
    return design, responses.get(family, counts)


def assert_equal_fits(fit, expected):
    for name in ("coef", "intercept", "deviance", "null_deviance", "loglik", "pearson", "dispersion", "n_obs"):
        assert_allclose(getattr(fit, name), getattr(expected, name), rtol=1e-6, atol=1e-7, err_msg=name)


@pytest.mark.parametrize("weight_type", [None, "frequency", "relative"])
@pytest.mark.parametrize("has_sizes", [False, True])
@pytest.mark.parametrize("family", ["normal", "binomial", "poisson", "gamma", "inverse_gaussian", "tweedie"])
def test_fit_glm_only_factors_equals_expanded_fit(family, has_sizes, weight_type, monkeypatch):
    design, y = simulate_data(family)
    options = {"family": family} | ({"power": 1.4} if family == "tweedie" else {})
    if has_sizes:
        options["trials" if family == "binomial" else "exposure"] = 2.0 + 2 * (np.arange(ROW_COUNT) % 5)
    if weight_type:
        options |= {"sample_weight": np.arange(ROW_COUNT) % 3, "weight_type": weight_type}
        y[0] = np.nan
    sources, create_source = [], cells.CallbackSource
    monkeypatch.setattr(cells, "CallbackSource", lambda *a, **k: sources.append(a) or create_source(*a, **k))
    fit, expected = (pr.fit_glm(X, y, **options) for X in (design, design.to_dense()))
    assert len(sources) == 1
    assert_equal_fits(fit, expected)
    assert_allclose(infer(fit).std_errors, infer(expected).std_errors, rtol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"alpha": 0.01},
        {"alpha": 0.01, "l1_ratio": 0.5},
        {"fit_intercept": False},
        {"link": "identity"},
        {"family": "gamma", "weight_type": "precision", "sample_weight": 1.0 + np.arange(ROW_COUNT) % 3},
        {"family": "negative_binomial", "exposure": 1.0 + np.arange(ROW_COUNT) % 3},
        {"offset": np.linspace(0, 1, ROW_COUNT)},
        {"offset": np.linspace(0, 1, ROW_COUNT), "exposure": 1.0 + np.arange(ROW_COUNT) % 3},
        {"family": "gamma", "offset": np.linspace(0, 1, ROW_COUNT)},
    ],
    ids=lambda options: "-".join(options),
)
def test_fit_glm_only_factors_with_option_equals_expanded_fit(options):
    options = {"family": "poisson"} | options
    design, y = simulate_data(options["family"])
    assert_equal_fits(*(pr.fit_glm(X, y, **options) for X in (design, design.to_dense())))


def test_fit_glm_only_factors_level_of_zeros_is_separated():
    design, y = simulate_data("poisson")
    y[design.blocks[0].codes == 1] = 0
    with pytest.warns(pr.SeparationWarning):
        fit, expected = [pr.fit_glm(X, y, family="poisson") for X in (design, design.to_dense())]
    assert_array_equal(fit.separated, expected.separated)
    assert_allclose(fit.predict(design), expected.predict(design), atol=1e-7)


def test_fit_glm_only_factors_negative_count_raises_with_row():
    design, y = simulate_data("poisson")
    y[17] = -1
    with pytest.raises(ValueError, match="row 17"):
        pr.fit_glm(design, y, family="poisson")
