import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probreg as pr
from probreg.linear.joint.api import fit_joint


def make_data(rows=400, df=5):
    rng = np.random.default_rng(0)
    root = rng.normal(size=(5, 5))
    table = stats.multivariate_t(np.arange(5), root @ root.T + np.eye(5), df, seed=rng).rvs(rows)
    return table[:, 2:], table[:, :2]


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("noise", [1, 1e-6])
def test_joint_normal_matches_normal_regression(intercept, noise):
    X, y = make_data()
    y, weights = X[:, :2] + noise * y, np.random.default_rng(1).uniform(size=len(y))
    for outputs in (y, y[:, 0]):
        joint = pr.JointNormal(fit_intercept=intercept).fit(X, outputs, weights)
        regression = pr.fit_normal(X, outputs, sample_weight=weights, fit_intercept=intercept)
        assert_allclose(joint.coef_, regression.coef, atol=1e-10)
        assert_allclose(joint.intercept_, regression.intercept, atol=1e-10)
        expected = regression.predict_dist(X).log_score(outputs)
        assert_allclose(joint.predict_dist(X).log_score(outputs), expected, rtol=1e-7)


def test_joint_t_extreme_inputs_widen_prediction_unlike_regression():
    X, y = make_data()
    joint, new = pr.JointStudentT(df=5, parameter_uncertainty=False).fit(X, y), np.array([[2.0, 3, 4], [30, 3, -20]])
    distribution, loc, scatter = joint.predict_dist(new), joint.distribution_.loc, joint.scatter_
    slopes = np.linalg.solve(scatter[2:, 2:], scatter[2:, :2])
    distance = ((new - loc[2:]) @ np.linalg.inv(scatter[2:, 2:]) * (new - loc[2:])).sum(axis=1)
    assert distribution.df == 5 + 3
    assert_allclose(distribution.mean(), loc[:2] + (new - loc[2:]) @ slopes)
    residual = scatter[:2, :2] - scatter[:2, 2:] @ slopes
    assert_allclose(distribution.scatter, residual * ((5 + distance) / (5 + 3))[:, None, None])
    assert (distribution.std()[1] > 3 * distribution.std()[0]).all()
    regression = pr.fit_student_t(X, y, df=5, parameter_uncertainty=False).predict_dist(new)
    assert_allclose(*regression.std())


@pytest.mark.parametrize("df", [4, np.inf])
@pytest.mark.parametrize("options", [{}, {"structure": "factor", "n_factors": 1}, {"shrinkage": 0.3}])
@pytest.mark.parametrize("outputs", [0, [0, 1]])
def test_predict_marginalizes_nan_inputs(df, options, outputs):
    X, y = make_data(200)
    y = y[:, outputs]
    X[np.random.default_rng(1).random(X.shape) < 0.3] = np.nan
    X[0] = np.nan
    model = pr.JointStudentT(df, missing="marginalize", parameter_uncertainty=False, **options).fit(X, y)
    complete, inputs = model.distribution_, model.distribution_.marginal(slice(-3, None))
    expected = complete.log_score(np.c_[y, X]) - inputs.log_score(X)
    assert_allclose(model.predict_dist(X).log_score(y), expected, rtol=1e-9)
    assert_allclose(model.predict(X), model.predict_dist(X).mean())


def test_joint_distribution_conditions_on_named_columns():
    X, y = make_data()
    X, y = pd.DataFrame(X, columns=list("abc")), pd.DataFrame(y, columns=list("uv"))
    distribution = pr.JointNormal().fit(X, y).distribution_
    assert distribution.names == tuple("uvabc")
    reverse = pr.fit_normal(np.c_[y.v, X.a], X.c.to_numpy(), parameter_uncertainty=False).predict_dist([1, 2])
    actual = distribution.condition({"v": 1, "a": 2}).marginal("c")
    assert_allclose([actual.mean(), actual.std()], [reverse.mean()[0], reverse.std()[0]])


@pytest.mark.parametrize("model", [pr.JointNormal(), pr.JointStudentT(df=4)])
def test_fit_joint_excludes_collinear_inputs(model):
    X, y = make_data()
    expected, padded = model.fit(X, y).score(X, y), np.c_[np.ones(len(X)), X, X[:, 0] - X[:, 2]]
    with pytest.warns(pr.RankWarning, match="columns 0, 4"):
        model.fit(padded, y)
    assert_allclose(model.score(padded, y), expected)
    assert not model.coef_[:, [0, 4]].any()


def test_fit_joint_rejects_nan_by_default():
    X, y = make_data()
    model = pr.JointNormal().fit(X, y)
    X[7, 1] = np.nan
    for call in (model.predict, lambda X: model.fit(X, y)):
        with pytest.raises(ValueError, match=r'X contains NaN in row 7, column 1.*missing="marginalize"'):
            call(X)


def test_joint_t_exact_fit_falls_back_to_normal():
    X, y = make_data()
    with pytest.warns(pr.SingularScatterWarning):
        model = pr.JointStudentT().fit(X, X @ [1, 2, 3])
    assert_allclose(model.coef_, [1, 2, 3])
    with pytest.raises(pr.SingularScatterError):
        model.score(X, X @ [1, 2, 3])
    with pytest.raises(pr.SingularScatterError):
        model.fit(X, y[:, [0, 0]])


@pytest.mark.parametrize("model", [pr.JointNormal(missing="marginalize"), pr.JointStudentT(missing="marginalize")])
def test_fit_joint_missing_inputs_alias_no_column(model):
    X, y = make_data()
    X[:100, 0], X[100:, 1] = np.nan, np.nan
    assert not model.fit(X, y).result_.aliased.any()
    assert np.isfinite(model.score(X, y))


def test_fit_joint_without_intercept_retains_constant_column():
    X, y = make_data()
    model = pr.JointNormal(fit_intercept=False).fit(np.c_[X, -np.ones(len(X))], y)
    assert_allclose(-model.coef_[:, -1], pr.fit_normal(X, y).intercept)


def test_joint_normal_missing_values_uses_limits_and_start():
    X, y = make_data()
    X[np.random.default_rng(1).random(X.shape) < 0.3] = np.nan
    full = fit_joint(X, y, missing="marginalize")
    with pytest.warns(pr.ConvergenceWarning):
        assert fit_joint(X, y, missing="marginalize", max_iter=2).n_iter == 2
    assert fit_joint(X, y, missing="marginalize", tol=1e-2).n_iter < full.n_iter
    warm = fit_joint(X, y, missing="marginalize", start=full)
    assert warm.n_iter < full.n_iter
    assert_allclose(warm.coef, full.coef, atol=1e-6)
