"""Every public call that takes arrays. Each passes all of them through `relocate`, which may misalign them."""

import dataclasses

import numpy as np
import pandas as pd
from scipy import sparse

import probreg as pr
from probreg import distributions, families
from tests.properties.models import CALLS, OUTPUTS, ROWS, WEIGHTS, X

rng = np.random.default_rng(0)
Y, REAL, COUNTS, POSITIVE = (OUTPUTS[name] for name in ("several", "real", "counts", "positive"))
LEVELS, FRACTIONS = rng.uniform(0.1, 0.9, ROWS), np.array([0.1, 0.2, 0.3, 0.4])
LABELS, TIMES, SCATTER = rng.integers(0, 3, ROWS), np.arange(float(ROWS)), np.cov(Y.T)
STACK = SCATTER * POSITIVE[:, None, None]


def copy_to_odd_offset(array):
    copy = np.frombuffer(bytearray(array.nbytes + 1), array.dtype, offset=1).reshape(array.shape)
    copy[...] = array
    return copy


def relocate_arrays(value, relocate):
    """Return an array, a result or a list of them, relocated. A result's stay contiguous, as after unpickling."""
    if isinstance(value, np.ndarray):
        return relocate(value)
    if type(value) in (tuple, list):
        return type(value)(relocate_arrays(item, relocate) for item in value)
    if (
        dataclasses.is_dataclass(value)
        and not isinstance(value, distributions.Distribution)
        and relocate is not np.copy
    ):
        fields = [field.name for field in dataclasses.fields(value) if field.init]
        return dataclasses.replace(
            value, **{name: relocate_arrays(getattr(value, name), copy_to_odd_offset) for name in fields}
        )
    return value


def create_caller(relocate):
    def call(function, *arguments, **options):
        return function(
            *relocate_arrays(arguments, relocate),
            **{name: relocate_arrays(value, relocate) for name, value in options.items()},
        )

    return call


def create_fit_case(name):
    def run(call, relocate):
        fit, y = CALLS[name]
        for features, weights in (X, None), (np.float32(X), WEIGHTS), (X[:, :1], WEIGHTS):
            actual = call(fit, features, y, weights)
            yield call(call(actual.predict_dist, features).log_score, np.nan_to_num(y))

    return run


def call_with_row_inputs(call, relocate):
    models = [
        pr.GLMRegressor(),
        pr.DistributionalRegressor(),
        pr.TreeRegressor(random_state=0),
        pr.BoostedRegressor(n_estimators=2, n_folds=2, random_state=0),
        pr.NeuralRegressor(hidden_layer_sizes=4, max_epochs=2, random_state=0),
    ]
    cases = [
        ("poisson", COUNTS, {"offset": LEVELS, "exposure": POSITIVE}),
        ("binomial", LABELS / 2, {"trials": np.full(ROWS, 2.0)}),
    ]
    for model in models:
        for family, y, inputs in cases:
            call(model.set_params(family=family).fit, X, y, **inputs)
            yield call(model.predict, X, **inputs)
            yield call(model.score, X, y, WEIGHTS, **inputs)
    model = call(pr.GLMClassifier().fit, X, LABELS, offset=Y[:, :2])
    yield call(model.predict_proba, X, offset=Y[:, :2])


def call_with_groups_and_starts(call, relocate):
    cases = [(pr.fit_normal, Y, {}), (pr.fit_student_t, Y, {"df": 5}), (pr.fit_glm, COUNTS, {"family": "poisson"})]
    for fit, y, options in cases:
        yield call(fit, X, y, start=fit(X, y, **options), **options).coef
        for labels in LABELS, np.sort(LABELS), LABELS / 2, LABELS.astype("U2"), LABELS.astype("M8[D]"):
            actual = call(fit, X, y, groups=labels, sample_weight=WEIGHTS, **options)
            yield call(actual.predict, X, groups=labels)
            yield call(fit, X, y, groups=labels, start=actual, **options).coef
    for options in {"joint": False}, {"shrinkage": 0.2}, {"structure": "factor", "n_factors": 1}:
        yield call(pr.fit_student_t, X, Y, start=pr.fit_student_t(X, Y, **options), **options).coef
    yield call(pr.fit_joint, X, Y, df=5, start=pr.fit_joint(X, Y, df=5)).coef


def call_with_array_options(call, relocate):
    yield call(pr.fit_bayes, X, Y, prior_variance=FRACTIONS, noise_variance=FRACTIONS).coef
    yield call(pr.fit_bayes, X[:3], Y[:3], fit_intercept=False).coef
    yield call(pr.fit_glm_path, X, COUNTS, family="poisson", alphas=FRACTIONS)[-1].coef
    yield from (fit.coef for fit in call(pr.fit_rolling, pr.fit_student_t, X, Y, window=157, sample_weight=POSITIVE))
    yield call(call(pr.NormalRegressor().partial_fit, X, Y, WEIGHTS).partial_fit, X, Y, WEIGHTS).coef_
    yield call(pr.weights.combine, POSITIVE, LEVELS)
    yield call(pr.weights.effective_size, POSITIVE)
    yield call(pr.weights.exponential_decay, TIMES, half_life=30)
    yield call(pr.weights.kernel, X, X[0], bandwidth=FRACTIONS[:3] + 1)


def call_with_designs_and_frames(call, relocate):
    rows = sparse.csr_array(Y * (Y > 0))
    rows.data, rows.indices, rows.indptr = map(relocate, (rows.data, rows.indices, rows.indptr))
    for design in pr.Design([rows]), pr.Design([relocate(X), rows, pr.Factor(relocate(LABELS), 3)]):
        width = design.shape[1]
        yield pr.fit_glm(design, COUNTS, family="poisson").predict(design)
        yield call(design.gram, POSITIVE, LEVELS[:width])
        yield call(design.product, LEVELS[:width])
        yield call(design.transposed_product, POSITIVE)
    kinds = pd.Categorical.from_codes(relocate(LABELS.astype(np.int16)), range(200))
    columns = {
        "x": relocate(X[:, 0]),
        "label": relocate(LABELS),
        "kind": kinds,
        "size": relocate(POSITIVE),
        "y": relocate(COUNTS),
    }
    frame = pd.DataFrame(columns, copy=False)
    for formula in "y ~ bs(x, df=4) + C(label)", "y ~ x * kind":
        yield pr.GLMRegressor("poisson", formula=formula, exposure="size", alpha=0.1).fit(frame).predict(frame)


def call_inference(call, relocate):
    for fit, y in (pr.fit_student_t(X, Y), Y), (pr.fit_glm(X, COUNTS, family="poisson"), COUNTS):
        for choice in {"cov_type": "HC3"}, {"cov_type": "cluster", "clusters": np.arange(ROWS) % 20}:
            yield call(pr.inference.infer, fit, X, y, **choice).std_errors
    yield call(pr.inference.infer(fit).wald_test, np.eye(4)[1:3], FRACTIONS[:2]).statistic


def call_univariate_distributions(call, relocate):
    instances = [
        (distributions.Normal, REAL, POSITIVE),
        (distributions.StudentT, POSITIVE + 2, REAL, POSITIVE),
        (distributions.Poisson, POSITIVE),
        (distributions.Binomial, LEVELS, COUNTS + 1),
        (distributions.Gamma, POSITIVE, LEVELS),
        (distributions.InverseGaussian, POSITIVE, LEVELS),
        (distributions.NegativeBinomial, POSITIVE, LEVELS),
        (distributions.Tweedie, POSITIVE, LEVELS, 1.5),
        (distributions.Categorical, np.c_[LEVELS, 1 - LEVELS]),
        (distributions.Mixture, [distributions.Normal(REAL, POSITIVE), distributions.Normal(-REAL, 1)], [0.4, 0.6]),
    ]
    for create, *parameters in instances:
        distribution, y = call(create, *parameters), np.ones(ROWS)
        yield from (call(getattr(distribution, name), y) for name in ("log_score", "cdf", "logsf", "crps"))
        yield from (call(getattr(distribution, name), LEVELS) for name in ("ppf", "isf", "interval"))
        yield call(distribution.expected_shortfall, (1 + LEVELS) / 2, tail="upper")
        yield call(distribution.pit, y, rng=0)
        yield distribution.sample(2, rng=0)
        yield call(pr.scoring.crps, y, distribution, sample_weight=WEIGHTS)


def call_multivariate_distributions(call, relocate):
    fitted = [pr.fit_normal(X, Y, **options) for options in ({}, {"structure": "factor", "n_factors": 1})]
    instances = [relocate_arrays(fit, relocate).predict_dist(X) for fit in fitted]
    for loc, scatter in (Y[0], SCATTER), (Y[::-1], SCATTER), (Y[::-1], STACK):
        instances.append(call(distributions.MultivariateNormal, loc, scatter))
        instances.append(call(distributions.MultivariateStudentT, 5, loc, scatter))
    instances.append(call(distributions.MultivariateStudentT, POSITIVE + 2, Y[::-1], SCATTER, scale=POSITIVE))
    instances.append(call(distributions.Mixture, instances[:2], np.array([0.4, 0.6])))
    for distribution in instances:
        yield from (call(distribution.log_score, y) for y in (Y, OUTPUTS["incomplete"]))
        yield distribution.sample(2, rng=0)
        yield call(distribution.marginal, np.array([0, 2])).mean()
        yield distribution.condition({0: relocate(REAL)}).mean()
        yield call(distribution.project, FRACTIONS).var()
    yield call(pr.risk.expected_shortfall, instances[0], FRACTIONS, level=0.95, tail="lower")
    yield call(pr.scoring.energy_score, Y, instances[0], sample_weight=WEIGHTS)
    yield call(pr.risk.backtest, pr.fit_normal, None, Y, window=157, weights=FRACTIONS, tail="lower").losses


def call_rebuilt_results(call, relocate):
    for fit in pr.fit_student_t(X, Y), pr.fit_bayes(X, Y), pr.fit_joint(X, Y), pr.fit_student_t(X, Y, joint=False):
        yield relocate_arrays(fit, relocate).predict_dist(X).log_score(Y)
    yield relocate_arrays(pr.fit_glm(X, COUNTS, family="poisson"), relocate).predict(X)


def call_family_methods(call, relocate):
    for family in families.Poisson(), families.NegativeBinomial(dispersion=0.5), families.Tweedie(power=1.5):
        yield from call(family.derivatives, COUNTS, LEVELS, WEIGHTS, size=POSITIVE)
        yield call(family.mean, LEVELS, POSITIVE)
    yield from call(families.BoostingObjective("poisson"), COUNTS, LEVELS)


CALL_GROUPS = {name: create_fit_case(name) for name in CALLS} | {
    call_group.__name__: call_group
    for call_group in (
        *(
            call_with_row_inputs,
            call_with_groups_and_starts,
            call_with_array_options,
            call_with_designs_and_frames,
            call_inference,
            call_univariate_distributions,
        ),
        *(call_multivariate_distributions, call_rebuilt_results, call_family_methods),
    )
}
