"""The contract of every family, under every link."""

import dataclasses
import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from probreg import families
from probreg._core.families.family import LINKS
from probreg._core.families.family_arrays import FamilyRows
from probreg.families.distributional import Distributional, LocationScale, MeanDispersion, get_family_prototype
from tests.families.continuous_samples import CONTINUOUS_FAMILIES

ROWS = 37
BASES = [
    families.Normal(dispersion=0.6),
    families.Binomial(),
    families.Poisson(),
    families.Gamma(dispersion=0.6),
    families.InverseGaussian(dispersion=0.6),
    families.Tweedie(dispersion=0.6, power=1.4),
    families.NegativeBinomial(dispersion=0.6),
]
GLMS = [dataclasses.replace(base, link=link) for base, link in itertools.product(BASES, LINKS)]
GLMS += [families.Multinomial(classes=(0, 1, 2, 3), symmetric=symmetric) for symmetric in (False, True)]
DISTRIBUTIONAL = [MeanDispersion(base=base) for base in [*BASES, families.Gamma("inverse"), GLMS[-2]]]
DISTRIBUTIONAL += [LocationScale(outputs=d, df=df) for d in (1, 3) for df in (np.inf, 4.5, None)]
DISTRIBUTIONAL += [families.Ordinal(link, (0, 1, 2, 3)) for link in ("logit", "probit", "cloglog")]
DISTRIBUTIONAL += [
    families.get_distributional(f"{wrapper}_{base}", [0, 1])
    for wrapper, base in itertools.product(("zero_inflated", "hurdle"), ("poisson", "negative_binomial"))
]
CONTINUOUS = [get_family_prototype(name) for name in CONTINUOUS_FAMILIES]
DISTRIBUTIONAL += [*CONTINUOUS, get_family_prototype("generalized_pareto").with_unbounded_support()]


def describe_family(family):
    return f"{type(family).__name__}-{family.name}-{family.link}-{family.n_predictors}"


def simulate_rows(family, rows=ROWS, spread=1.0):
    """Return responses drawn from the family, their predictors, and exposures or trials."""
    rng = np.random.default_rng(0)
    predictors = 0.5 + spread * rng.uniform(-0.3, 0.3, (rows, family.n_predictors))
    size = None
    if family.name == "binomial":
        predictors = {"log": -predictors, "inverse": 1 + predictors}.get(family.link, predictors)
        size = rng.integers(1, 5, rows).astype(float)
    elif family.accepts_exposure:
        size = 3 + spread * rng.uniform(-2, 2, rows)
    if isinstance(family, Distributional) and family.parameter_names[-1] == "df":
        predictors[:, -1] += 1.2
    if family.name == "box_cox_t":
        predictors[:, 1] -= 3
    y = np.asarray(family.distribution(predictors, size).sample(1, rng=rng)[0], dtype=float)
    return y / size if family.name == "binomial" else y, predictors, size


def unpack_information(packed, count):
    full, lower = np.empty((len(packed), count, count)), np.tril_indices(count)
    full[:, lower[0], lower[1]] = full[:, lower[1], lower[0]] = packed
    return full


@pytest.mark.parametrize("family", GLMS + DISTRIBUTIONAL, ids=describe_family)
def test_derivatives_match_finite_differences(family, instruction_set):
    y, predictors, size = simulate_rows(family)
    _, score, packed = family.derivatives(y, predictors, size=size)
    information = unpack_information(packed, family.n_predictors)
    for k, step in enumerate(1e-5 * np.eye(family.n_predictors)):
        above, below = (family.derivatives(y, predictors + displacement, size=size) for displacement in (step, -step))
        assert_allclose(score[:, k], (below[0] - above[0]) / 2e-5, 1e-6, 1e-8)
        assert_allclose(information[:, k], (below[1] - above[1]) / 2e-5, 1e-6, 1e-8)
    for expected in (False, True):
        full = unpack_information(
            family.derivatives(y, predictors, size=size, expected=expected)[2], family.n_predictors
        )
        diagonal = family.derivatives(y, predictors, size=size, expected=expected, diagonal=True)[2]
        assert_allclose(diagonal, np.diagonal(full, axis1=1, axis2=2), 1e-14)


@pytest.mark.parametrize("family", GLMS + DISTRIBUTIONAL, ids=describe_family)
def test_expected_information_equals_mean_observed_information(family):
    y, predictors, size = simulate_rows(family, 20_000, spread=0)
    observed = family.derivatives(y, predictors, size=size)[2]
    expected = family.derivatives(y, predictors, size=size, expected=True)[2]
    allowed = 4.5 * (observed - expected).std(axis=0) / np.sqrt(len(y)) + 1e-12
    if family.name == "tweedie" and family.n_predictors == 2:
        allowed[2] += 0.2 * expected[0, 2]  # documented as an approximation
    if family.name in ("gb2", "box_cox_t"):
        diagonal = np.diagonal(unpack_information(expected[:1], 4)[0])
        allowed += 0.2 * np.sqrt(np.outer(diagonal, diagonal))[np.tril_indices(4)]  # likewise
    assert (np.abs((observed - expected).mean(axis=0)) <= allowed).all()


@pytest.mark.parametrize("family", GLMS + DISTRIBUTIONAL, ids=describe_family)
def test_loglik_equals_log_score_of_distribution(family):
    y, predictors, size = simulate_rows(family)
    weights = np.linspace(0.5, 2, ROWS)
    scores = family.distribution(predictors, size).log_score(np.round(y * size) if family.name == "binomial" else y)
    assert_allclose(
        FamilyRows(None, family.kernel(), y, weights, size).fit_shape(predictors)[2], weights @ scores, 1e-12
    )
    if isinstance(family, Distributional):
        assert_allclose(-family.derivatives(y, predictors, size=size)[0], scores, 1e-11, 1e-13)


@pytest.mark.parametrize("family", GLMS + DISTRIBUTIONAL, ids=describe_family)
def test_derivatives_with_weights_equal_repeated_rows(family, instruction_set):
    y, predictors, size = simulate_rows(family)
    counts = np.arange(ROWS) % 4
    repeated = np.repeat(np.arange(ROWS), counts)
    expected_values = family.derivatives(
        y[repeated], predictors[repeated], size=None if size is None else size[repeated]
    )
    for values, invalid_value in zip((y, predictors, size), (np.nan, np.inf, -1), strict=True):
        if values is not None:
            values[counts == 0] = invalid_value
    for actual_values, rows in zip(family.derivatives(y, predictors, counts, size=size), expected_values, strict=True):
        assert_array_equal(actual_values[counts == 0], 0)
        assert_allclose(actual_values.sum(axis=0), rows.sum(axis=0), 1e-11, 1e-12)
    family.require_domain(y, counts.astype(float), size)


@pytest.mark.parametrize("family", GLMS + DISTRIBUTIONAL, ids=describe_family)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_loss_with_invalid_row_is_finite_in_other_rows(family, bad):
    y, predictors, size = simulate_rows(family)
    y[20], y[30], predictors[5, 0] = bad, bad, np.nan
    assert_array_equal(np.flatnonzero(~(np.abs(family.derivatives(y, predictors, size=size)[0]) < np.inf)), [5, 20, 30])
    with pytest.raises(ValueError, match="row 20"):
        family.require_domain(y, None, size)


@pytest.mark.parametrize("family", GLMS, ids=describe_family)
def test_start_predictor_gives_finite_loss(family):
    y, _, size = simulate_rows(family)
    boundary_responses = [0 * y] if family.name not in ("gamma", "inverse_gaussian") else []
    for values in [y, 0 * y + 1, *boundary_responses]:
        rows = FamilyRows(None, family.kernel(), values, None, size)
        assert np.isfinite(rows.loss(np.tile(rows.start(), (ROWS, 1))))


@pytest.mark.parametrize("family", DISTRIBUTIONAL, ids=describe_family)
def test_fit_constant_gives_zero_score(family):
    y, _, size = simulate_rows(family, 500, spread=0 if family.name == "box_cox_t" else 1)
    weights = np.linspace(0, 2, len(y))
    predictors = np.tile(family.fit_constant(y, weights, size), (len(y), 1))
    assert_allclose(family.derivatives(y, predictors, weights, size=size)[1].mean(axis=0), 0, 0, 1e-7)


@pytest.mark.parametrize("family", ["poisson", "student_t", families.Gamma()])
def test_get_family_rejects_array_as_link(family):
    with pytest.raises(ValueError, match="link must be one of"):
        families.get_distributional(family, np.arange(1.0, 9), link=np.array(["log", "log"]))
