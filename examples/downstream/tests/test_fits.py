import numpy as np
import pytest
from downstream.calls import ESTIMATE_MLE, Status, call_with_nulls, fit, get_message, get_versions
from numpy.testing import assert_allclose

import probreg as pr

ROWS = 500
rng = np.random.default_rng(0)
X = rng.normal(size=(ROWS, 3))
MEAN = np.exp(0.5 + X @ [0.3, -0.2, 0.0])
Y = X @ rng.normal(size=(3, 2)) + rng.standard_t(4, size=(ROWS, 2))
WEIGHTS = rng.integers(0, 4, ROWS).astype(float)
SIZE = rng.integers(1, 5, ROWS).astype(float)
RESPONSES = {
    "normal": MEAN + rng.normal(size=ROWS),
    "binomial": rng.binomial(1, MEAN / (1 + MEAN)).astype(float),
    "poisson": rng.poisson(MEAN).astype(float),
    "gamma": rng.gamma(3, MEAN / 3),
    "inverse_gaussian": rng.wald(MEAN, 4),
    "tweedie": rng.gamma(2.0 * rng.poisson(MEAN), 0.5),
    "negative_binomial": rng.poisson(rng.gamma(2, MEAN / 2)).astype(float),
    "multinomial": (X + rng.gumbel(size=X.shape)).argmax(axis=1).astype(float),
}
LAYOUTS = [X, np.asfortranarray(X), X.astype(np.float32), np.repeat(X, 2, axis=1)[:, ::-2], None]


def assert_same(actual, expected, *names):
    assert actual.status == Status.OK
    for name in ("coef", "intercept", "loglik", *names):
        assert_allclose(np.ravel(getattr(actual, name)), np.ravel(getattr(expected, name)), rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("features", LAYOUTS)
@pytest.mark.parametrize("df", [np.inf, 3, None])
@pytest.mark.parametrize("options", [{}, {"sample_weight": WEIGHTS, "alpha": 0.1}, {"fit_intercept": False}])
def test_elliptical_fit_matches_python(features, df, options):
    expected = pr.fit_student_t(features, Y, df=df or "auto", **options)
    assert_same(fit(features, Y, df=df, **options), expected, "scatter", "df", "n_iter")


def test_student_t_estimate_mle_matches_python():
    assert_same(fit(X, Y, df=ESTIMATE_MLE), pr.fit_student_t(X, Y, df="mle"), "scatter", "df", "n_iter")


@pytest.mark.parametrize("family", RESPONSES)
@pytest.mark.parametrize(
    "options",
    [{}, {"sample_weight": WEIGHTS, "fit_intercept": False}, {"alpha": 0.05}, {"alpha": 0.05, "l1_ratio": 0.7}],
)
def test_glm_matches_python(family, options):
    y = RESPONSES[family]
    actual = fit(X, y, family=family, classes=3 if family == "multinomial" else 0, **options)
    assert_same(actual, pr.fit_glm(X, y, family=family, **options), "dispersion", "deviance")


@pytest.mark.parametrize("features", LAYOUTS)
def test_glm_with_fixed_shape_offset_and_exposure_matches_python(features):
    options = {"family": "tweedie", "power": 1.4, "dispersion": 2.0, "offset": 0.1 * Y[:, 0]}
    expected = pr.fit_glm(features, RESPONSES["tweedie"], exposure=SIZE, **options)
    assert_same(fit(features, RESPONSES["tweedie"], size=SIZE, **options), expected, "power", "dispersion")


def test_glm_without_parameters_matches_python():
    options = {"family": "gamma", "offset": np.log(MEAN), "fit_intercept": False}
    assert_same(fit(None, RESPONSES["gamma"], **options), pr.fit_glm(None, RESPONSES["gamma"], **options), "dispersion")


def test_binomial_with_link_and_trials_matches_python():
    options = {"family": "binomial", "link": "probit"}
    expected = pr.fit_glm(X, RESPONSES["binomial"], trials=SIZE, **options)
    assert_same(fit(X, RESPONSES["binomial"], size=SIZE, **options), expected)


@pytest.mark.parametrize("options", [{"df": np.inf}, {"df": 4}, {"family": "poisson"}])
def test_collinear_columns_are_flagged(options):
    result = fit(X[:, [0, 1, 0]], RESPONSES["poisson"], **options)
    assert result.status == Status.COLLINEAR
    assert result.flags.tolist() == [[0, 0, Status.COLLINEAR]]
    assert_allclose(result.coef[0], [*fit(X[:, :2], RESPONSES["poisson"], **options).coef[0], 0], rtol=1e-6)


def replace_last_row(values, value):
    return np.concatenate([values[:-1], np.full_like(values[-1:], value)])


COUNTS = RESPONSES["poisson"]


@pytest.mark.parametrize(
    ("status", "features", "y", "options"),
    [
        ("SEPARATED", X[:, 0], 1.0 * (X[:, 0] > 0), {"family": "binomial"}),
        ("SINGULAR_SCATTER", X, Y[:, [0, 0]], {"df": np.inf}),
        ("NOT_CONVERGED", X, Y, {"max_iter": 1}),
        ("NOT_CONVERGED", X, COUNTS, {"family": "poisson", "max_iter": 1}),
        ("EXACT_FIT", X, Y[:, [0, 0]], {}),
        ("UNBOUNDED", None, Y * (np.arange(ROWS) < 50)[:, None], {"df": 1}),
        ("TOO_LARGE", np.zeros((1, 30_000)), Y[:1], {}),
        ("TOO_LARGE", X, COUNTS, {"family": "multinomial", "classes": 1001}),
        ("BAD_DATA", replace_last_row(X, np.nan), Y, {}),
        ("BAD_DATA", X, replace_last_row(Y, np.inf), {"df": np.inf}),
        ("BAD_DATA", X, Y, {"sample_weight": replace_last_row(WEIGHTS, -1)}),
        ("BAD_DATA", X, Y, {"sample_weight": 0 * WEIGHTS}),
        ("BAD_DATA", replace_last_row(X, np.inf), COUNTS, {"family": "poisson"}),
        ("BAD_DATA", X, replace_last_row(COUNTS, -1), {"family": "poisson"}),
        ("BAD_DATA", X, COUNTS, {"family": "poisson", "size": replace_last_row(SIZE, -1)}),
        ("BAD_DATA", X, COUNTS, {"family": "poisson", "offset": replace_last_row(SIZE, np.nan)}),
        ("BAD_DATA", X, replace_last_row(RESPONSES["multinomial"], 3), {"family": "multinomial", "classes": 3}),
        ("BAD_DATA", X, replace_last_row(RESPONSES["multinomial"], 0.5), {"family": "multinomial", "classes": 3}),
        ("BAD_ARGUMENT", X[1:], Y, {}),
        ("BAD_ARGUMENT", X[:0], Y[:0], {}),
        ("BAD_ARGUMENT", X, Y, {"df": 0}),
        ("BAD_ARGUMENT", X, Y, {"df": np.nan}),
        ("BAD_ARGUMENT", X, Y, {"alpha": -1}),
        ("BAD_ARGUMENT", X, Y, {"alpha": 1, "l1_ratio": 1}),
        ("BAD_ARGUMENT", X, Y, {"tol": np.nan}),
        ("BAD_ARGUMENT", X, Y, {"max_iter": -1}),
        ("BAD_ARGUMENT", X, Y, {"offset": SIZE}),
        ("BAD_ARGUMENT", X, Y, {"size": SIZE}),
        ("BAD_ARGUMENT", X, Y, {"family": "normal"}),
        ("BAD_ARGUMENT", X, COUNTS, {"family": "student_t"}),
        ("BAD_ARGUMENT", X, COUNTS, {"family": "multinomial"}),
        ("BAD_ARGUMENT", X, COUNTS, {"family": "poisson", "offset": Y}),
        ("BAD_ARGUMENT", X, COUNTS, {"family": "poisson", "dispersion": 2}),
        ("BAD_ARGUMENT", X, COUNTS, {"family": "poisson", "power": 1.5}),
        ("BAD_ARGUMENT", X, COUNTS, {"family": "tweedie", "power": 2}),
    ],
)
def test_fit_with_problematic_input_returns_status(status, features, y, options):
    assert fit(features, y, **options).status == getattr(Status, status)


def test_functions_reject_null_pointers():
    assert call_with_nulls() == [Status.BAD_ARGUMENT] * 5


def test_status_messages_are_distinct():
    statuses = [*vars(Status).values(), 99]
    assert len({get_message(status) for status in statuses}) == len(statuses)


def test_api_version_is_one():
    assert get_versions() == (1, 1)
