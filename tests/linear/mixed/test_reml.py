"""REML fits against dense computations of their definitions."""

import numpy as np
import pytest
from scipy import linalg, optimize, stats

import probreg as pr
from probreg.linear.distributional.api import fit_distributional
from probreg.linear.mixed import solver
from tests.linear.mixed.designs import add_intercept, create_random_intercept, create_smooth, simulate_design

DESIGN, PREDICTOR = simulate_design()
PENALTIES = {"x": DESIGN.blocks[1].penalties, "re": np.ones((1, 8)), "z": DESIGN.blocks[3].penalties}
SAMPLERS = {
    "normal": lambda rng, mean: rng.normal(np.log(mean), 0.5),
    "poisson": lambda rng, mean: rng.poisson(mean),
    "binomial": lambda rng, mean: rng.random(len(mean)) < mean / (1 + mean),
    "gamma": lambda rng, mean: rng.gamma(4, mean / 4),
    "inverse_gaussian": lambda rng, mean: rng.wald(mean, 30),
    "negative_binomial": lambda rng, mean: rng.poisson(rng.gamma(4, mean / 4)),
    "tweedie": lambda rng, mean: rng.gamma(rng.poisson(np.sqrt(mean)), np.sqrt(mean)),
    "multinomial": lambda rng, mean: np.digitize(np.log(mean) + rng.logistic(size=len(mean)), [0, 1.5]),
}


def sample_response(family, predictor=PREDICTOR):
    return SAMPLERS[family](np.random.default_rng(1), np.exp(predictor)).astype(float)


def get_parameters(fit):
    return np.column_stack([np.atleast_1d(fit.intercept), np.atleast_2d(fit.coef)]).ravel()


def assert_stationary(additive, matrices, coef, scores, packed_information, rtol=1e-3):
    """Check the penalized score equations, and that each term's penalty equals its degrees of freedom."""
    count, precision = len(matrices), additive.prior_precision
    information = np.zeros((len(scores), count, count))
    information[:, *np.tril_indices(count)] = information[:, *np.tril_indices(count)[::-1]] = packed_information
    hessian = np.block(
        [[a.T * information[:, i, j] @ b for j, b in enumerate(matrices)] for i, a in enumerate(matrices)]
    )
    covariance = np.linalg.inv(hessian + np.diag(precision))
    gradient = (
        np.concatenate([score @ matrix for score, matrix in zip(scores.T, matrices, strict=True)]) - precision * coef
    )
    assert gradient @ covariance @ gradient < 1e-7 * additive.dispersion
    edf, starts = np.diag(covariance @ hessian), np.cumsum([1, *(matrix.shape[1] for matrix in matrices)])
    for term in additive.terms:
        span = slice(starts[term.predictor] + term.start, starts[term.predictor] + term.stop)
        assert term.edf == pytest.approx(edf[span].sum(), rel=rtol, abs=1e-4)
        prior = term.smoothing_parameters @ PENALTIES[term.name]
        expected = np.count_nonzero(prior) - prior @ np.diag(covariance)[span]
        assert prior @ coef[span] ** 2 / additive.dispersion == pytest.approx(expected, rel=rtol, abs=1e-4)


def test_normal_fit_maximizes_the_restricted_likelihood_of_the_marginal_model():
    rng = np.random.default_rng(0)
    x, z, codes = *rng.uniform(size=(2, 120)), rng.integers(6, size=120)
    tensor = create_smooth(x, z, knot_count=3)
    design = pr.Design([tensor, create_random_intercept(codes, 6)])
    y = rng.normal(np.sin(5 * x) * np.cos(4 * z) + rng.normal(size=6)[codes], 0.3)
    penalties, matrix = linalg.block_diag(np.zeros((0, 1)), tensor.penalties, np.ones(6)), add_intercept(design)
    is_random = penalties.any(axis=0)
    contrasts = linalg.null_space(matrix[:, ~is_random].T)
    random_columns = contrasts.T @ matrix[:, is_random]

    def compute_criterion(logs):
        covariance = random_columns / (np.exp(logs[1:]) @ penalties[:, is_random]) @ random_columns.T
        return -stats.multivariate_normal.logpdf(
            y @ contrasts, cov=np.exp(logs[0]) * (covariance + np.eye(len(covariance)))
        )

    additive = pr.fit_glm(design, y, family="normal").additive
    actual = [additive.dispersion, *np.concatenate([term.smoothing_parameters for term in additive.terms])]
    expected = optimize.minimize(compute_criterion, [-2, -3, -3, -2], method="BFGS", jac="3-point").x
    np.testing.assert_allclose(actual, np.exp(expected), rtol=1e-3)
    assert additive.terms[1].covariance.item() == pytest.approx(np.exp(expected[0] - expected[3]), rel=1e-3)


@pytest.mark.parametrize("family", SAMPLERS)
@pytest.mark.parametrize("has_weights", [False, True])
def test_glm_satisfies_the_reml_equations(family, has_weights):
    y, weights = sample_response(family), 1 + has_weights * (np.arange(len(DESIGN)) % 3)
    fit = pr.fit_glm(DESIGN, y, family=family, sample_weight=weights)
    _, scores, information = fit.family.derivatives(y, fit.linear_predictor(DESIGN), expected=True)
    factor = weights[:, None]
    matrices = [add_intercept(DESIGN)] * scores.shape[1]
    assert fit.converged
    assert_stationary(fit.additive, matrices, get_parameters(fit), factor * scores, factor * information)


@pytest.mark.parametrize(("family", "is_censored"), [("normal", False), ("student_t", False), ("weibull", True)])
def test_distributional_fit_satisfies_the_reml_equations(family, is_censored):
    rng, smooths = np.random.default_rng(2), pr.Design([DESIGN.blocks[1], DESIGN.blocks[3]])
    y = PREDICTOR + np.exp(np.sin(5 * DESIGN.blocks[1].splines.margins[0].values) / 2 - 1) * rng.standard_t(
        5, len(DESIGN)
    )
    if is_censored:
        flags, y = y > 1.5, np.exp(np.minimum(y, 1.5))
        fit = fit_distributional(smooths, y, family=family, right_censored=flags)
        exact = fit_distributional(smooths, y, family=family)
        assert fit.converged and min(term.edf for term in fit.additive.terms[:2]) > 2
        assert (fit.linear_predictors(smooths) - exact.linear_predictors(smooths))[flags, 0].mean() > 0.2
        return
    fit = fit_distributional(smooths, y, family=family)
    _, scores, information = fit.family.derivatives(y, fit.linear_predictors(smooths), expected=True)
    matrices = [add_intercept(smooths)[:, : len(coef) + 1] for coef in fit.coef.values()]
    coef = np.concatenate([np.r_[fit.intercept[name], fit.coef[name]] for name in fit.coef])
    assert_stationary(fit.additive, matrices, coef, scores, information, rtol=0.01)


@pytest.mark.parametrize("family", ["normal", "poisson"])
def test_vanishing_terms_give_the_linear_fit(family):
    x, codes = np.repeat(np.linspace(0, 1, 12), 8), np.arange(96) % 4
    smooth = create_smooth(x)
    line = smooth.toarray()[:, 0]
    y = (3 + line if family == "normal" else np.exp(1 + line)) + np.arange(96) // 4 % 2 - 0.5
    fit = pr.fit_glm(pr.Design([smooth, create_random_intercept(codes, 4)]), y, family=family)
    linear_fit = pr.fit_glm(line, y, family=family)
    np.testing.assert_allclose(fit.coef, np.r_[linear_fit.coef, np.zeros(len(fit.coef) - 1)], atol=1e-7)
    assert fit.additive.edf.sum() == pytest.approx(2, abs=1e-6)
    assert fit.additive.terms[1].covariance.item() == 0


@pytest.mark.parametrize("family", ["normal", "poisson"])
@pytest.mark.parametrize("monotone", [1, -1])
def test_monotone_fit_minimizes_the_penalized_deviance_under_its_constraints(family, monotone):
    x = np.random.default_rng(0).uniform(size=200)
    smooth, y = create_smooth(x, monotone=monotone), sample_response(family, 1 + monotone * np.sin(3.2 * x))
    fit = pr.fit_glm(pr.Design([smooth]), y, family=family)
    matrix, precision = add_intercept(pr.Design([smooth])), fit.additive.prior_precision
    constraints = np.pad(monotone * np.diff(smooth.transform, axis=0), ((0, 0), (1, 0)))
    coef = get_parameters(fit)
    is_active = constraints @ coef < 1e-9
    gradient = matrix.T @ (fit.predict(pr.Design([smooth])) - y) + precision * coef
    assert is_active.any() and (constraints @ coef > -1e-12).all()
    assert optimize.nnls(constraints[is_active].T, gradient)[1] < 1e-4 * np.linalg.norm(gradient)


def test_elastic_net_applies_to_linear_columns_only():
    rng = np.random.default_rng(3)
    design, y = pr.Design([rng.normal(size=(len(DESIGN), 5)), *DESIGN.blocks]), sample_response("poisson")
    fit = pr.fit_glm(design, y, family="poisson", alpha=0.2, l1_ratio=1)
    scores = (y - fit.predict(design)) @ design.to_dense()
    is_zero = fit.coef[:6] == 0
    assert is_zero.any() and (np.abs(scores[:6][is_zero]) <= 0.2 * len(y)).all()
    np.testing.assert_allclose(scores[:6][~is_zero], 0.2 * len(y) * np.sign(fit.coef[:6][~is_zero]), rtol=1e-5)
    np.testing.assert_allclose(scores[6:], fit.additive.prior_precision[7:] * fit.coef[6:], atol=1e-3)


@pytest.mark.parametrize(("family", "decimals"), [("poisson", 15), ("gamma", 15), ("poisson", 2)])
def test_large_data_shortcuts_change_no_result(family, decimals, monkeypatch):
    design, predictor = simulate_design(50_000, decimals=decimals)
    y = sample_response(family, predictor)
    expected = pr.fit_glm(design, y, family=family)
    monkeypatch.setattr(solver, "_MIN_LARGE_ROWS", 0)
    actual, threaded = (pr.fit_glm(design, y, family=family, n_threads=count) for count in (1, 2))
    np.testing.assert_array_equal(actual.coef, threaded.coef)
    np.testing.assert_allclose(actual.predict(design), expected.predict(design), rtol=1e-4)
    np.testing.assert_allclose(actual.information.std_errors(), expected.information.std_errors(), rtol=1e-3)


def test_repeated_smooth_warns_and_keeps_the_fitted_values():
    x, y = DESIGN.blocks[1].splines.margins[0].values, sample_response("normal")
    single, double = pr.Design([create_smooth(x)]), pr.Design([create_smooth(x), create_smooth(x, name="copy")])
    with pytest.warns(pr.RankWarning, match="copy"):
        fit = pr.fit_glm(double, y, family="normal")
    np.testing.assert_allclose(fit.predict(double), pr.fit_glm(single, y, family="normal").predict(single), atol=1e-4)


def test_separated_smooth_gives_the_limiting_fit():
    x = np.linspace(0, 1, 100)
    design = pr.Design([create_smooth(x)])
    with pytest.warns(pr.SeparationWarning):
        fit = pr.fit_glm(design, x > 0.5, family="binomial")
    np.testing.assert_allclose(fit.predict(design), x > 0.5, atol=1e-6)


def test_exact_fit_converges():
    design = pr.Design([DESIGN.blocks[2]])
    fit = pr.fit_glm(design, DESIGN.blocks[2].codes * 1.0, family="normal")
    np.testing.assert_allclose(fit.predict(design), DESIGN.blocks[2].codes, atol=1e-6)


def test_iteration_limit_warns():
    with pytest.warns(pr.ConvergenceWarning):
        assert not pr.fit_glm(DESIGN, sample_response("gamma"), family="gamma", max_iter=2).converged


def test_unsupported_combinations_name_the_term():
    y = sample_response("normal")
    with pytest.raises(ValueError, match="batch of fits cannot have the term x"):
        pr.fit_glm(DESIGN, np.column_stack([y, y]), family="normal")
    with pytest.raises(ValueError, match="path cannot have the term x"):
        pr.fit_glm_path(DESIGN, y, family="normal")
    with pytest.raises(ValueError, match="monotone term s cannot be fitted with a lasso"):
        design = pr.Design([y, create_smooth(np.linspace(0, 1, len(y)), monotone=1)])
        pr.fit_glm(design, y, family="normal", alpha=1, l1_ratio=1)
