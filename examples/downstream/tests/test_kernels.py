import numpy as np
import pytest
from downstream.calls import Status, compute_derivatives, compute_moments
from numpy.testing import assert_allclose
from scipy import stats

from probreg import families
from probreg.families.distributional import LocationScale, MeanDispersion

ROWS = 700
rng = np.random.default_rng(1)
WEIGHTS = rng.integers(0, 3, ROWS) * 0.7
POSITIVE, COUNTS, CLASSES = rng.gamma(2, size=ROWS), 1.0 * rng.poisson(2, ROWS), 1.0 * rng.integers(0, 3, ROWS)
PAIRS = rng.normal(size=(ROWS, 2))


@pytest.mark.parametrize(("features", "outputs"), [(0, 1), (2, 3), (9, 40)])
@pytest.mark.parametrize("df", [3.5, np.inf])
def test_moments_match_numpy(features, outputs, df):
    rng = np.random.default_rng(0)
    centre, coef, level = 1e6 + rng.normal(size=features), rng.normal(size=(outputs, features)), np.ones(outputs)
    X = centre + rng.normal(size=(ROWS, features))
    root = rng.normal(size=(outputs, 2 * outputs)) * rng.uniform(0.1, 10, (outputs, 1))
    scatter, residuals = root @ root.T, rng.standard_t(4, (ROWS, 2 * outputs)) @ root.T
    y = level + (X - centre) @ coef.T + residuals
    y[WEIGHTS == 0] = np.nan

    result = compute_moments(X, y, coef, level, scatter, df, centre=centre, sample_weight=WEIGHTS)

    distances = np.vecdot(residuals, np.linalg.solve(scatter, residuals.T).T)
    weights = WEIGHTS * (1 + outputs / df) / (1 + distances / df)
    rows = np.column_stack([np.ones(ROWS), X - centre, residuals])
    assert result.status == Status.OK
    assert_allclose(result.distances, distances * (WEIGHTS > 0), rtol=1e-9)
    assert_allclose(result.products, rows.T * weights @ rows, rtol=1e-8, atol=1e-8)
    assert_allclose(result.weight_sum, WEIGHTS.sum())
    assert_allclose(result.loglik, WEIGHTS @ stats.multivariate_t(shape=scatter, df=df).logpdf(residuals), rtol=1e-10)


def test_moments_reject_bad_input():
    def get_status(y=PAIRS, scatter=((1.0, 0.0), (0.0, 1.0)), df=4):
        return compute_moments(None, y, None, np.zeros(2), np.array(scatter), df).status

    assert get_status() == Status.OK
    assert get_status(y=np.vstack([PAIRS, [0, np.nan]])) == Status.BAD_DATA
    assert get_status(df=0) == Status.BAD_ARGUMENT
    for scatter in ([[1.0, 1], [1, 1]], [[1.0, 2], [2, 1]], [[-1.0, 0], [0, 1]], [[np.nan, 0], [0, 1]]):
        assert get_status(scatter=scatter) == Status.BAD_ARGUMENT


@pytest.mark.parametrize(
    ("family", "y", "options"),
    [
        (families.Normal(), POSITIVE, {}),
        (families.Binomial("cloglog"), CLASSES / 2, {"link": "cloglog", "size": 2 * COUNTS + 2}),
        (families.Poisson(), COUNTS, {"size": POSITIVE}),
        (families.Gamma(), POSITIVE, {}),
        (families.InverseGaussian(), POSITIVE, {}),
        (families.Tweedie(power=1.3), COUNTS, {"power": 1.3}),
        (families.NegativeBinomial(dispersion=0.4), COUNTS, {"dispersion": 0.4}),
        (families.Multinomial(classes=(0, 1, 2)), CLASSES, {"classes": 3}),
        (families.Multinomial(classes=(0, 1, 2), symmetric=True), CLASSES, {"classes": 3}),
        (MeanDispersion(base=families.Gamma()), POSITIVE, {"distributional": True}),
        (MeanDispersion(base=families.Poisson()), COUNTS, {"distributional": True}),
        (LocationScale(outputs=2), PAIRS, {"distributional": True}),
        (LocationScale(df=4), POSITIVE, {"df": 4}),
        (LocationScale(outputs=2, df=None), PAIRS, {}),
    ],
)
@pytest.mark.parametrize("kind", [{}, {"expected": True}, {"diagonal": True}])
def test_derivatives_match_python(family, y, options, kind):
    predictors = 0.5 * np.random.default_rng(0).normal(size=(ROWS, family.n_predictors))
    expected = family.derivatives(y, predictors, WEIGHTS, size=options.get("size"), **kind)
    for order in range(3):
        result = compute_derivatives(y, predictors, family.name, sample_weight=WEIGHTS, order=order, **options, **kind)
        assert result.status == Status.OK
        assert_allclose(result.total_loss, expected[0].sum(), rtol=1e-12)
        for actual, expected_values in zip(
            (result.loss, result.score, result.information)[: order + 1], expected, strict=False
        ):
            assert_allclose(actual, expected_values, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize(
    ("status", "y", "predictors", "family"),
    [
        ("BAD_DATA", -POSITIVE, POSITIVE, "gamma"),
        ("BAD_DATA", POSITIVE, np.nan * POSITIVE, "gamma"),
        ("BAD_ARGUMENT", POSITIVE, PAIRS, "gamma"),
        ("BAD_ARGUMENT", PAIRS, POSITIVE, "gamma"),
        ("BAD_ARGUMENT", POSITIVE, POSITIVE, "tweedie"),
        ("BAD_ARGUMENT", COUNTS, POSITIVE, "negative_binomial"),
        ("TOO_LARGE", np.zeros((ROWS, 13)), POSITIVE, "student_t"),
    ],
)
def test_derivatives_reject_bad_input(status, y, predictors, family):
    assert compute_derivatives(y, predictors, family).status == getattr(Status, status)
