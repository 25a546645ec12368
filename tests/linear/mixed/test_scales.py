"""Smooth scales and shapes stay finite where the likelihood is unbounded or flat."""

import warnings

import numpy as np
import pandas as pd
import pytest

import probreg as pr

FORMULAS = {"loc": "y ~ s(x) + s(z)", "scale": "~ s(z)"}


def simulate_frame(rng, row_count):
    frame = pd.DataFrame(rng.uniform(size=(row_count, 2)), columns=["x", "z"])
    frame["scale"] = 0.5 * np.exp(0.5 * np.sin(5 * frame["z"]))
    return frame.assign(y=rng.normal(0.7 * np.sin(6 * frame["x"]) + frame["z"] ** 2, frame["scale"]))


def test_smooth_scale_does_not_vanish_on_few_rows():
    rng = np.random.default_rng(40)
    for _ in range(40):
        frame = simulate_frame(rng, 40)
        with warnings.catch_warnings(action="error"):
            model = pr.DistributionalRegressor(formula=FORMULAS).fit(frame)
        assert (model.predict_parameters(frame)["scale"] / frame["scale"]).min() > 0.01


def test_isolated_row_does_not_change_the_smooth_of_another_column():
    frame = simulate_frame(np.random.default_rng(0), 600)
    expected = pr.DistributionalRegressor(formula=FORMULAS).fit(frame).result_.additive.terms[0].edf
    frame.loc[0, "z"] = 100
    with warnings.catch_warnings(action="ignore", category=pr.SeparationWarning):
        fit = pr.DistributionalRegressor(formula=FORMULAS).fit(frame).result_
    assert fit.converged
    assert fit.additive.terms[0].edf == pytest.approx(expected, rel=0.1)


def test_t_fit_to_light_tails_equals_the_normal_fit():
    frame = simulate_frame(np.random.default_rng(1), 500)
    frame["y"] = np.sin(6 * frame["x"]) + frame["scale"] * np.random.default_rng(2).uniform(-1, 1, 500)
    actual, expected = (
        pr.DistributionalRegressor(name, formula=FORMULAS).fit(frame) for name in ("student_t", "normal")
    )
    np.testing.assert_allclose(actual.predict(frame), expected.predict(frame), atol=1e-6)


def test_smooth_shapes_with_strongly_curved_median_converge():
    rng = np.random.default_rng(3)
    x = rng.uniform(size=3000)
    frame = pd.DataFrame({"x": x, "y": np.exp(3 + 0.3 * np.sin(8 * x) + 0.06 * rng.standard_t(8, len(x)))})
    formulas = dict.fromkeys(("median", "scale", "power", "df"), "s(x, k=20, basis='ps')")
    model = pr.DistributionalRegressor("box_cox_t", formula=formulas).fit(frame, "y")
    parameters = model.predict_parameters(frame)
    assert model.result_.converged and model.result_.n_iter < 30
    assert np.abs(parameters["power"]).max() < 2
    np.testing.assert_allclose(parameters["scale"], 0.06, rtol=0.15)
