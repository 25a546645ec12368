"""Out-of-sample calibration of every model's default prediction, on data that follow the model. Add new models here."""

import functools
import warnings

import numpy as np
import pytest
from sklearn.base import clone

import probreg as pr
from tests.families.continuous_samples import CONTINUOUS_FAMILIES, sample_family

TEST_ROW_COUNT = 300
# Enough training rows, over all replications, for a standard error of the coverage near 0.009.
TOTAL_ROW_COUNT = 2400


def sample_normal(rng, predictor):
    return rng.normal(predictor)


def sample_student_t(rng, predictor):
    return predictor + rng.standard_t(5, len(predictor))


def sample_heteroscedastic(rng, predictor):
    return rng.normal(predictor, np.exp(predictor / 2))


def sample_gamma(rng, predictor):
    return rng.gamma(5, np.exp(predictor) / 5)


def sample_tweedie(rng, predictor, power=1.4, dispersion=0.8):
    mean = np.exp(predictor)
    counts = rng.poisson(mean ** (2 - power) / (dispersion * (2 - power)))
    return rng.gamma(counts * (2 - power) / (power - 1), dispersion * (power - 1) * mean ** (power - 1))


def sample_zero_modified(sample_counts, is_hurdle, rng, predictor):
    counts = sample_counts(rng, predictor)
    while is_hurdle and (is_zero := counts == 0).any():
        counts[is_zero] = sample_counts(rng, predictor[is_zero])
    return counts * (rng.random(len(counts)) > 0.25)


LINEAR_MODELS = {
    "normal": (pr.NormalRegressor(), sample_normal),
    "student_t": (pr.StudentTRegressor(), sample_student_t),
    "student_t_fixed_df": (pr.StudentTRegressor(df=5), sample_student_t),
    "bayesian": (pr.BayesianRegressor(), sample_normal),
    "joint_normal": (pr.JointNormal(), sample_normal),
    "joint_student_t": (pr.JointStudentT(), sample_normal),
    "normal_glm": (pr.GLMRegressor(), sample_normal),
    "poisson": (pr.GLMRegressor("poisson"), lambda rng, predictor: rng.poisson(np.exp(predictor))),
    "gamma": (pr.GLMRegressor("gamma"), sample_gamma),
    "inverse_gaussian": (pr.GLMRegressor("inverse_gaussian"), lambda rng, predictor: rng.wald(np.exp(predictor), 25)),
    "negative_binomial": (
        pr.GLMRegressor("negative_binomial"),
        lambda rng, predictor: rng.poisson(sample_gamma(rng, predictor)),
    ),
    "tweedie": (pr.GLMRegressor("tweedie", power=1.4), sample_tweedie),
}
FLEXIBLE_MODELS = {
    "distributional_normal": (pr.DistributionalRegressor(), sample_heteroscedastic),
    "distributional_gamma": (pr.DistributionalRegressor("gamma"), sample_gamma),
    "tree": (pr.TreeRegressor(), sample_heteroscedastic),
}
FLEXIBLE_MODELS |= {
    f"distributional_{name}": (pr.DistributionalRegressor(name), functools.partial(sample_family, name))
    for name in CONTINUOUS_FAMILIES
}
ZERO_MODIFIED_MODELS = {
    f"{kind}_{base}": (
        pr.DistributionalRegressor(f"{kind}_{base}"),
        functools.partial(sample_zero_modified, LINEAR_MODELS[base][1], kind == "hurdle"),
    )
    for kind in ("zero_inflated", "hurdle")
    for base in ("poisson", "negative_binomial")
}
MODELS = ZERO_MODIFIED_MODELS | LINEAR_MODELS | FLEXIBLE_MODELS
CASES = [
    *((name, *shape) for name in LINEAR_MODELS for shape in [(40, 5), (150, 40)]),
    *((name, *shape) for name in FLEXIBLE_MODELS for shape in [(80, 4), (200, 15)]),
    *((name, 200, 10) for name in ZERO_MODIFIED_MODELS),
]


def simulate_predictions(name, row_count, feature_count):
    """Return the new rows' PIT values, and each replication's gain in log score over the plug-in distribution."""
    estimator, sample_response = MODELS[name]
    rng, pit_values, gains = np.random.default_rng(row_count), [], []
    for _ in range(TOTAL_ROW_COUNT // row_count):
        X = rng.normal(size=(row_count + TEST_ROW_COUNT, feature_count))
        y = sample_response(rng, 1.2 + 0.5 * X.sum(axis=1) / np.sqrt(feature_count))
        train, test = (X[:row_count], y[:row_count]), (X[row_count:], y[row_count:])
        with warnings.catch_warnings(action="ignore", category=pr.FitWarning):
            model = clone(estimator).fit(*train)
            if "parameter_uncertainty" in estimator.get_params():
                plug_in = clone(estimator).set_params(parameter_uncertainty=False).fit(*train)
                np.testing.assert_array_equal(model.predict(X), plug_in.predict(X))
                np.testing.assert_allclose(model.predict_dist(X[:20]).mean(), model.predict(X[:20]), 1e-9)
                gains.append(model.score(*test) - plug_in.score(*test))
        pit_values.append(model.predict_dist(test[0]).pit(test[1], rng=rng))
    return np.concatenate(pit_values), np.array(gains)


@pytest.mark.parametrize(("name", "row_count", "feature_count"), CASES)
def test_default_prediction_is_calibrated(name, row_count, feature_count):
    pit_values, gains = simulate_predictions(name, row_count, feature_count)
    assert 0.865 <= np.mean(np.abs(pit_values - 0.5) < 0.45) <= 0.935
    assert np.mean(pit_values > 0.99) <= 0.03
    if len(gains):
        # A plug-in distribution with a bounded support gives some rows the score minus infinity.
        gains = gains.clip(max=1)
        assert gains.mean() >= -2 * gains.std() / np.sqrt(len(gains))


@pytest.mark.filterwarnings("ignore::probreg.errors.FitWarning")
@pytest.mark.parametrize(
    "name",
    [
        *(f"distributional_{name}" for name in ("normal", "gamma", "lognormal", "generalized_pareto", "box_cox_t")),
        "zero_inflated_poisson",
        "hurdle_poisson",
    ],
)
def test_default_prediction_with_overfitted_scale_is_calibrated(name):
    (estimator, sample_response), rng, pit_values = MODELS[name], np.random.default_rng(0), []
    for _ in range(10):
        X = rng.normal(size=(300, 20))
        y = sample_response(rng, 1.2 + 0.5 * X.sum(axis=1) / np.sqrt(20))
        model = clone(estimator).fit(X[:100], y[:100])
        distribution = model.predict_dist(X[100:])
        # Only `predict_dist` pools the scale, which moves a mean that depends on it.
        if model.result_.family.n_mean_predictors == 1:
            np.testing.assert_allclose(distribution.mean(), model.predict(X[100:]), 1e-9)
        pit_values.append(distribution.pit(y[100:], rng=rng))
    assert 0.865 <= np.mean(np.abs(np.array(pit_values) - 0.5) < 0.45) <= 0.935
    assert np.mean(np.array(pit_values) > 0.99) <= 0.03
