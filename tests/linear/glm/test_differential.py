"""Combinations of the options of `fit_glm`, against the naive GLM."""

import itertools
import os

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special

import probreg as pr
from tests.linear.glm.naive import LINKS, NaiveGLM, sample_response
from tests.linear.glm.problems import stack_parameters

FAMILIES = ["normal", "binomial", "poisson", "gamma", "inverse_gaussian", "tweedie", "negative_binomial"]
FORWARD_LINKS = {
    "identity": lambda mean: mean,
    "log": np.log,
    "inverse": lambda mean: 1 / mean,
    "sqrt": np.sqrt,
    "logit": special.logit,
    "probit": special.ndtri,
    "cloglog": lambda mean: np.log(-np.log1p(-mean)),
}
OPTIONS = {
    "weights": ["none", "auto_whole", "auto_fractional", "frequency", "relative", "precision"],
    "has_offset": [False, True],
    "has_size": [False, True],
    "l1_ratio": [None, 0, 0.5, 1],
    "layout": ["dense", "fortran", "frame", "sparse", "factor", "groups", "columns", "dask", "path", "estimator"],
    "is_dispersion_fixed": [False, False, True],
    "is_power_fixed": [False, True],
    "fit_intercept": [True, True, False],
    "parameter_uncertainty": [False, True],
}
# Raise it for a longer search.
CASE_COUNT = int(os.environ.get("PROBREG_DIFFERENTIAL_CASES", "4"))
ROW_COUNT = 300


def choose_options(rng):
    """Return `CASE_COUNT` combinations, in which each option cycles through its values in a random order."""
    columns = [rng.permutation(np.resize(rng.permutation(len(values)), CASE_COUNT)) for values in OPTIONS.values()]
    return [
        {name: values[index] for (name, values), index in zip(OPTIONS.items(), indices, strict=True)}
        for indices in zip(*columns, strict=True)
    ]


def simulate_case(family, link, case, rng):
    """Return the features, the arguments of `fit_glm`, the naive model, and the true parameters."""
    has_unit_range = family == "binomial" or link in ("logit", "probit", "cloglog")
    low, high = FORWARD_LINKS[link](np.array([0.35, 0.5] if has_unit_range else [3.0, 5.0]))
    features = np.column_stack([rng.random((ROW_COUNT, 3)), np.eye(3)[np.arange(ROW_COUNT) % 3, 1:]])
    if not case["fit_intercept"]:
        features[:, 2] = 1 + 0.1 * features[:, 2]
    true_parameters = (high - low) * np.array([0, 0.6, 0, 0, 0.2, -0.2])
    true_parameters[0 if case["fit_intercept"] else 3] = low
    offset = (high - low) * rng.uniform(-0.1, 0.2, ROW_COUNT) * case["has_offset"]
    size = np.ones(ROW_COUNT)
    if case["has_size"]:
        size = rng.integers(1, 9, ROW_COUNT).astype(float) if family == "binomial" else rng.uniform(0.3, 3, ROW_COUNT)
    kind = case["weights"]
    is_whole = kind == "auto_whole" or (kind == "precision" and family == "binomial")
    weights = rng.integers(1, 5, ROW_COUNT).astype(float) if is_whole else rng.uniform(0.4, 3, ROW_COUNT)
    weights = np.ones(ROW_COUNT) if kind == "none" else weights
    design = np.column_stack([np.ones(ROW_COUNT), features])
    count = weights if kind == "precision" else np.ones(ROW_COUNT)
    y = sample_response(family, LINKS[link][0](design @ true_parameters + offset), size, count, rng)
    arguments = {"family": family, "link": link} | {
        name: case[name] for name in ("fit_intercept", "parameter_uncertainty")
    }
    if kind != "none":
        weights[::17] = 0
        arguments |= {"sample_weight": weights, "weight_type": kind.partition("_")[0]}
    if case["has_offset"]:
        arguments["offset"] = offset
    if case["has_size"]:
        arguments["trials" if family == "binomial" else "exposure"] = size
    if case["is_dispersion_fixed"] and family not in ("binomial", "poisson"):
        arguments["dispersion"] = 0.4
    if case["is_power_fixed"] and family == "tweedie":
        arguments["power"] = 1.4
    rows, columns = weights > 0, slice(int(not case["fit_intercept"]), None)
    model = NaiveGLM(
        family, link, design[rows, columns], y[rows], weights[rows], offset[rows], size[rows], kind == "precision"
    )
    if case["l1_ratio"] is not None:
        information = model.compute_derivatives(true_parameters[columns], 0.5, 1.5)[1][1, 1] / weights.sum()
        scale = abs(high - low) if case["l1_ratio"] else 1
        arguments |= {"alpha": 0.02 * information * min(scale, 1), "l1_ratio": case["l1_ratio"]}
    return features, y, arguments, model, true_parameters[columns]


def fit_with_layout(layout, features, y, arguments):
    """Return one `GLMFit` through the entry point or the kind of design that `layout` names."""
    row_inputs = {name: value for name, value in arguments.items() if isinstance(value, np.ndarray)}
    options = {name: value for name, value in arguments.items() if name not in row_inputs}
    if layout == "groups":
        doubled = {name: np.repeat(value, 2) for name, value in row_inputs.items()}
        groups = np.arange(2 * ROW_COUNT) % 2
        return pr.fit_glm(features.repeat(2, axis=0), y.repeat(2), groups=groups, **doubled, **options)[1]
    if layout == "columns":
        return pr.fit_glm(features, np.column_stack([y, y]), **arguments)[1]
    if layout == "dask":
        chunked = {name: da.from_array(value, chunks=170) for name, value in row_inputs.items()}
        return pr.fit_glm(da.from_array(features, (170, -1)), da.from_array(y, 170), **chunked, **options)
    if layout == "path" and "alpha" in options:
        alpha = options.pop("alpha")
        return pr.fit_glm_path(features, y, alphas=[3 * alpha, alpha], **row_inputs, **options)[1]
    if layout == "estimator":
        return pr.GLMRegressor(**options).fit(features, y, **row_inputs).result_
    converters = {
        "fortran": np.asfortranarray,
        "frame": pd.DataFrame,
        "sparse": sparse.csr_array,
        "factor": lambda matrix: pr.Design([matrix[:, :3], pr.Factor(np.arange(ROW_COUNT) % 3, 3)]),
    }
    return pr.fit_glm(converters.get(layout, np.asarray)(features), y, **arguments)


def assert_constants_maximize_likelihood(fit, model):
    """A parabola through three points must peak at the estimate."""
    estimates = np.array([fit.dispersion, fit.power or 0])
    is_interior = [fit.dispersion_estimated and fit.dispersion > 0, fit.power_estimated]
    for step in np.diag(1e-3 * estimates)[is_interior]:
        below, above = (model.compute_loglik(stack_parameters(fit), *(estimates + sign * step)) for sign in (-1, 1))
        assert abs(above - below) < 0.02 * (2 * fit.loglik - above - below)


def assert_matches_naive_fit(fit, case, arguments, model, true_parameters):
    estimates, constants = stack_parameters(fit), (fit.dispersion, fit.power)
    penalties = fit.alpha * (np.arange(len(true_parameters)) >= fit.fit_intercept)
    ridge, lasso = (1 - fit.l1_ratio) * penalties, fit.l1_ratio * penalties
    assert fit.converged and not fit.on_boundary
    expected = model.solve(true_parameters, *constants, ridge, lasso)
    assert_allclose(estimates, expected, rtol=1e-5, atol=2e-6 * np.abs(expected).max())
    assert_array_equal(estimates == 0, expected == 0)
    assert_allclose(fit.loglik, model.compute_loglik(estimates, *constants), rtol=1e-7, atol=1e-6)
    assert_constants_maximize_likelihood(fit, model)
    assert fit.dispersion == arguments.get("dispersion", fit.dispersion)

    weights, weight_type = model.weights, case["weights"]
    if weight_type not in ("frequency", "relative", "precision"):
        weight_type = "relative" if weight_type == "auto_fractional" and fit.dispersion_estimated else "frequency"
    counts = {
        "frequency": weights.sum(),
        "relative": weights.sum() ** 2 / (weights @ weights),
        "precision": len(weights),
    }
    _, information, pearson = model.compute_derivatives(estimates, *constants)
    assert fit.weight_type == weight_type
    assert_allclose([fit.n_obs, fit.weight_sum, fit.pearson], [counts[weight_type], weights.sum(), pearson], rtol=1e-6)
    if fit.information is not None:
        covariance = np.linalg.inv(fit.n_obs * (information / weights.sum() + np.diag(ridge)))
        assert_allclose(fit.information.std_errors(), np.sqrt(np.diag(covariance)), rtol=2e-5)


def assert_predicts_as_naive_fit(fit, model):
    inputs = {"offset": model.offset, "trials" if model.family == "binomial" else "exposure": model.size}
    features, estimates = model.design[:, fit.fit_intercept :], stack_parameters(fit)
    distribution = fit.predict_dist(features, sample_weight=model.weights if model.is_precision else None, **inputs)
    mean, factor = model.compute_mean(estimates)[0], model.size if model.family == "binomial" else 1
    assert_allclose(fit.predict(features, **inputs), mean, rtol=1e-10)
    assert_allclose(distribution.mean(), factor * mean, rtol=1e-10)
    variance = factor**2 * model.compute_variance(mean, fit.dispersion, fit.power)
    variance *= 1 if model.family == "negative_binomial" else fit.dispersion
    variance /= model.weights if model.is_precision else 1
    if fit.parameter_uncertainty:
        assert (distribution.var() > variance * (1 - 1e-12)).all() and (distribution.var() < 2 * variance).all()
        return
    outcomes = (
        np.round(factor * model.y, 14) if model.family == "binomial" and not model.is_precision else factor * model.y
    )
    assert_allclose(distribution.var(), variance, rtol=1e-9)
    expected = model.compute_log_densities(estimates, fit.dispersion, fit.power)
    assert_allclose(distribution.log_score(outcomes), expected, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize(("family", "link"), list(itertools.product(FAMILIES, LINKS)))
def test_fit_glm_with_combined_options_matches_naive_fit(family, link):
    rng = np.random.default_rng([FAMILIES.index(family), list(LINKS).index(link)])
    for case in choose_options(rng):
        features, y, arguments, model, true_parameters = simulate_case(family, link, case, rng)
        try:
            fit = fit_with_layout(case["layout"], features, y, arguments)
            assert_matches_naive_fit(fit, case, arguments, model, true_parameters)
            assert_predicts_as_naive_fit(fit, model)
        except Exception as error:
            error.add_note(f"Options: {case}")
            raise
