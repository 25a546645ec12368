"""Named columns, routing, scores and chunks, on the linear estimators."""

import itertools
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_score

import probreg as pr
from tests.real_data import read_table

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {"age": rng.normal(size=600), "area": rng.choice(list("abc"), 600), "years": rng.uniform(0.2, 2, 600)}
)
CLAIMS = pd.Series(rng.poisson(FRAME["years"] * np.exp(0.3 * FRAME["age"] + (FRAME["area"] == "b"))), name="claims")
RETURNS = pd.DataFrame(rng.normal(size=(600, 2)) + FRAME[["age"]].to_numpy(), columns=["up", "down"])
FULL_FRAME, FEATURES = FRAME.assign(claims=CLAIMS), FRAME[["age", "area"]]
WEIGHTS = rng.integers(3, size=600).astype(float)


def make_plug_in_poisson(**options):
    """Return a model whose score is the Poisson likelihood at the estimates."""
    return pr.GLMRegressor("poisson", parameter_uncertainty=False, **options)


@pytest.mark.parametrize("convert_frame", [pd.DataFrame, pl.from_pandas, pa.table])
def test_fit_any_source_of_outputs_and_exposure_equals_statsmodels(convert_frame):
    reference = smf.glm("claims ~ age + area", FULL_FRAME, family=sm.families.Poisson(), exposure=FRAME["years"]).fit()
    frame = convert_frame(FULL_FRAME)
    for model in (
        make_plug_in_poisson(exposure="years").fit(convert_frame(FRAME), frame["claims"]),
        make_plug_in_poisson().fit(frame, "claims", exposure="years"),
        make_plug_in_poisson(formula="claims ~ .", exposure="years").fit(frame),
        make_plug_in_poisson(formula="age + area", exposure="years").fit(frame, CLAIMS),
    ):
        assert model.feature_names_ == ["age", "area[b]", "area[c]"]
        assert_allclose(model.predict(convert_frame(FRAME)), reference.fittedvalues, rtol=1e-6)
        assert_allclose(model.predict(FEATURES, exposure=2.0), 2 * reference.fittedvalues / FRAME["years"], rtol=1e-6)
        assert_allclose(model.score(frame, frame["claims"]), reference.llf / 600)
        with pytest.raises(ValueError, match="lacks column 'years'"):
            model.predict(FEATURES)


def test_cross_validation_named_or_routed_exposure_equals_manual_folds():
    expected = []
    for train, test in KFold(3).split(FRAME):
        fold = make_plug_in_poisson().fit(
            FEATURES.iloc[train], CLAIMS[train], WEIGHTS[train], exposure=FRAME["years"][train]
        )
        mean = fold.predict(FEATURES.iloc[test], exposure=FRAME["years"][test])
        expected.append(np.average(stats.poisson.logpmf(CLAIMS[test], mean), weights=WEIGHTS[test]))
    with sklearn.config_context(enable_metadata_routing=True):
        for X, option, metadata in (FRAME, {"exposure": "years"}, {}), (FEATURES, {}, {"exposure": FRAME["years"]}):
            metadata["sample_weight"] = WEIGHTS
            requests = dict.fromkeys(metadata, True)
            model = make_plug_in_poisson(**option).set_fit_request(**requests).set_score_request(**requests)
            assert_allclose(cross_val_score(model, X, CLAIMS, cv=3, params=metadata), expected)


@pytest.mark.parametrize("model", [pr.GLMRegressor("poisson"), pr.NormalRegressor(), pr.GLMClassifier()], ids=repr)
def test_fit_invalid_values_in_zero_weight_rows_are_ignored(model):
    has_weight, y = WEIGHTS > 0, CLAIMS.clip(upper=2)
    invalid_frame = FRAME.assign(age=FRAME["age"].where(has_weight), area=FRAME["area"].where(has_weight, "invalid"))
    expected = model.fit(FRAME[has_weight], y[has_weight], WEIGHTS[has_weight]).score(
        FRAME[has_weight], y[has_weight], WEIGHTS[has_weight]
    )
    assert_allclose(
        model.fit(invalid_frame, y.where(has_weight), WEIGHTS).score(invalid_frame, y.where(has_weight), WEIGHTS),
        expected,
    )


@pytest.mark.parametrize("name", ["y", "sample_weight", "exposure", "clusters"])
def test_fit_mismatched_indexes_raises(name):
    inputs = {"y": CLAIMS, name: (CLAIMS + 1)[::-1]}
    with pytest.raises(ValueError, match=f"indexes of X and {name} disagree"):
        pr.GLMRegressor("poisson").fit(FEATURES, **inputs)


def test_fit_column_names_appear_in_messages_and_distributions():
    with pytest.raises(ValueError, match="NaN in row 3, column 'years'"):
        pr.GLMRegressor("poisson").fit(FRAME.assign(years=FRAME["years"].where(FRAME.index != 3)), CLAIMS)
    with pytest.warns(pr.RankWarning, match=r"'copy\[b\]', 'copy\[c\]'"):
        pr.NormalRegressor().fit(FRAME.assign(copy=FRAME["area"]), RETURNS)
    for model in (
        pr.StudentTRegressor(4, parameter_uncertainty=False).fit(FRAME, RETURNS),
        pr.StudentTRegressor(4, formula="up + down ~ .", parameter_uncertainty=False).fit(FRAME.join(RETURNS)),
    ):
        assert model.predict_dist(FRAME).names == ("up", "down")
        assert_allclose(model.score(FRAME, RETURNS[["down", "up"]]), model.loglik_ / 600)


def test_fit_formula_left_side_transforms_output():
    model = pr.NormalRegressor(formula="log(years) ~ 0 + area").fit(FRAME)
    assert_allclose(model.coef_, np.log(FRAME["years"]).groupby(FRAME["area"]).mean())
    with pytest.raises(ValueError, match="Leave y out"):
        model.fit(FRAME, FRAME["years"])


@pytest.mark.parametrize("estimator_type", [pr.NormalRegressor, pr.GLMRegressor])
def test_fit_without_features_estimates_mean(estimator_type):
    model = estimator_type(parameter_uncertainty=False).fit(None, CLAIMS)
    assert_allclose(model.score(None, CLAIMS), stats.norm.logpdf(CLAIMS, CLAIMS.mean(), CLAIMS.std(ddof=0)).mean())
    assert_allclose(estimator_type(formula="claims ~ 1").fit(FULL_FRAME).predict(FRAME), np.full(600, CLAIMS.mean()))
    assert_allclose(model.intercept_std_error_, CLAIMS.sem())


def test_fit_penalized_is_invariant_to_level_order():
    reordered = FRAME.assign(area=pd.Categorical(FRAME["area"], list("bca")))
    first, second = (pr.GLMRegressor("poisson", alpha=0.3).fit(X, CLAIMS).predict(X) for X in (FRAME, reordered))
    assert_allclose(first, second, rtol=1e-6)


@pytest.mark.parametrize(
    "labels", [[False, True], [-1, 1], ["no", "yes"], [10.0, 300.0, 2000.0], ["a", "b", "c"]], ids=str
)
def test_classifier_any_label_type_equals_logistic_regression(labels):
    y, X = np.array(labels)[CLAIMS.clip(upper=len(labels) - 1)], FRAME[["age", "years"]]
    reference, model = LogisticRegression(alpha=1e-12, tol=1e-12).fit(X, y), pr.GLMClassifier().fit(X, pd.Series(y))
    assert_array_equal(model.classes_, reference.classes_)
    assert_allclose(model.predict_proba(X), reference.predict_proba(X), atol=1e-6)
    assert_array_equal(model.predict(X), reference.predict(X))
    assert_allclose(model.score(X, y), model.loglik_ / 600)


def test_warm_start_reduces_iterations_and_accepts_other_levels():
    model = pr.GLMRegressor("poisson", warm_start=True)
    cold_iteration_count = model.fit(FRAME, CLAIMS).n_iter_
    assert model.fit(FRAME, CLAIMS).n_iter_ < cold_iteration_count
    assert len(model.fit(FRAME.replace("c", "a"), CLAIMS).coef_) == 3


def test_fit_failure_leaves_estimator_unfitted():
    model = pr.GLMRegressor("poisson").fit(FRAME, CLAIMS)
    with pytest.raises(ValueError, match="row 0"):
        model.fit(FEATURES, -1 - CLAIMS)
    with pytest.raises(NotFittedError):
        model.predict(FEATURES)


def test_pickle_fitted_estimator_excludes_training_rows():
    rows = np.tile(np.arange(600), 30)
    X, y = FRAME.iloc[rows], CLAIMS[rows]
    assert len(pickle.dumps(pr.GLMRegressor("poisson", formula="bs(age, df=4) + area").fit(X, y, clusters=rows))) < 8000


UNPENALIZED_OPTIONS = [{}, {"fit_intercept": False}, {"weight_type": "relative"}]


@pytest.mark.parametrize(
    ("first", "options"),
    [*itertools.product(["fit", "partial_fit"], UNPENALIZED_OPTIONS), ("partial_fit", {"alpha": 0.2})],
    ids=str,
)
def test_partial_fit_chunks_equal_single_fit(options, first):
    order = np.argsort(FRAME["area"].to_numpy(), kind="stable")
    X, y, weights = FRAME.iloc[order], RETURNS.iloc[order], WEIGHTS[order]
    X = X.assign(age=X["age"] + 1e6 * options.get("fit_intercept", True))
    expected, model = pr.NormalRegressor(**options).fit(X, y, weights), pr.NormalRegressor(**options)
    getattr(model, first)(X[:100], y[:100], weights[:100])
    for start in range(100, 600, 125):
        chunk = slice(start, start + 125)
        model.partial_fit(X[chunk][X.columns[::-1]], y[chunk][["down", "up"]], weights[chunk])
    assert model.feature_names_ == expected.feature_names_
    for name in "coef_", "intercept_", "scatter_", "std_errors_", "loglik_":
        assert_allclose(getattr(model, name), getattr(expected, name), rtol=1e-7)


def test_partial_fit_unsupported_options_raise():
    with pytest.raises(ValueError, match="from the first chunk"):
        pr.NormalRegressor(alpha=0.2).fit(FRAME, CLAIMS).partial_fit(FRAME, CLAIMS)
    with pytest.raises(ValueError, match="takes no shrinkage"):
        pr.NormalRegressor(shrinkage="auto").partial_fit(FRAME, RETURNS)
    with pytest.raises(ValueError, match="earlier chunks had 1"):
        pr.NormalRegressor().partial_fit(FRAME, CLAIMS.to_numpy()).partial_fit(FRAME, RETURNS)


def test_partial_fit_invalid_chunk_leaves_state_unchanged():
    model = pr.NormalRegressor().partial_fit(FRAME[:300], CLAIMS[:300])
    with pytest.raises(ValueError, match="NaN in row 0, column 'age'"):
        model.partial_fit(FRAME[300:].assign(age=np.nan, area="new"), CLAIMS[300:])
    assert_allclose(model.partial_fit(FRAME[300:], CLAIMS[300:]).coef_, pr.NormalRegressor().fit(FRAME, CLAIMS).coef_)


def test_coef_table_french_motor_claims_equals_statsmodels():
    data = read_table("insurance/freMTPL2freq.csv.gz")[::20]
    formula = "ClaimNb ~ Area + VehGas * DrivAge + np.log(BonusMalus) + C(VehPower)"
    reference = smf.glm(formula, data, family=sm.families.Poisson(), exposure=data["Exposure"]).fit(tol=1e-12)
    table = pr.GLMRegressor("poisson", formula=formula, exposure="Exposure").fit(data).coef_table().to_pandas()
    expected = pd.concat([reference.params, reference.bse], axis=1)
    expected.index = expected.index.str.replace("[T.", "[").str.replace("Intercept", "intercept")
    assert_allclose(table[["estimate", "std_error"]], expected.loc[table.index], rtol=2e-6)


def test_predict_accepts_series_sparse_column_and_design():
    model = pr.NormalRegressor().fit(FRAME, CLAIMS)
    expected = model.predict(FRAME)
    assert_allclose(model.predict(FRAME.iloc[7]), expected[7:8])
    assert_allclose(model.predict(FRAME.astype({"age": pd.SparseDtype(float, 0)})), expected)
    design = pr.Design([FRAME["age"], pr.Factor(pd.factorize(FRAME["area"])[0], 3), FRAME["years"]])
    assert_allclose(pr.NormalRegressor().fit(design, CLAIMS).predict(design), expected)


def test_score_exposure_weighted_rates_equals_likelihood():
    rates, years = CLAIMS / FRAME["years"], FRAME["years"] * (WEIGHTS > 0)
    model = make_plug_in_poisson().fit(FEATURES, rates, years)
    mean = model.predict(FEATURES)
    expected = np.average(rates * np.log(mean) - mean - special.gammaln(rates + 1), weights=years)
    assert_allclose(model.score(FEATURES, rates, years), expected)
    both = np.c_[rates, rates]
    assert_allclose(model.fit(FEATURES, both, years).score(FEATURES, both, years), 2 * expected)


COMPANIES = FRAME.assign(
    company=np.sort(rng.integers(100, 150, 600)).astype(str), time=1.7e9 + 1e3 * rng.normal(size=600)
)


@pytest.mark.parametrize("options", [{}, {"alpha": 0.1}, {"cov_type": "HC1"}, {"weight_type": "relative"}], ids=str)
@pytest.mark.parametrize("y", [RETURNS, CLAIMS], ids=["two outputs", "one output"])
def test_fit_many_levels_equals_dense_fit_without_expansion(options, y):
    invalid_frame = COMPANIES.assign(age=COMPANIES["age"].where(WEIGHTS > 0))
    model = pr.NormalRegressor(**options).fit(invalid_frame, y, WEIGHTS)
    design = model.encoder_.transform(COMPANIES)
    assert isinstance(design, pr.Design)
    dense = pr.NormalRegressor(**options).fit(design.to_dense(), y, WEIGHTS)
    for name in "coef_", "intercept_", "scatter_", "std_errors_", "loglik_":
        assert_allclose(getattr(model, name), getattr(dense, name), rtol=1e-6)
    assert_allclose(model.score(COMPANIES, y), dense.score(design.to_dense(), y))


def test_fit_many_levels_supports_partial_fit_and_detects_exact_fit():
    model = pr.NormalRegressor().fit(COMPANIES[:500], RETURNS[:500]).partial_fit(COMPANIES[500:], RETURNS[500:])
    assert_allclose(
        model.predict(COMPANIES), pr.NormalRegressor().fit(COMPANIES, RETURNS).predict(COMPANIES), atol=1e-7
    )
    with pytest.warns(pr.SingularScatterWarning):
        pr.NormalRegressor().fit(COMPANIES, COMPANIES["company"].astype(float) / 7 + COMPANIES["age"])


def test_fit_nan_in_string_labels_raises():
    X, labels = np.sin(np.arange(30.0))[:, None], ["a", "b", np.nan] * 10
    with pytest.raises(ValueError, match=r"missing .* in row 2"):
        pr.GLMClassifier().fit(X, labels)
    with pytest.raises(ValueError, match="no label in row 2"):
        pr.fit_normal(None, X, groups=labels)
