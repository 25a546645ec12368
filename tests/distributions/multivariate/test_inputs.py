import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from probreg.distributions import Mixture, MultivariateNormal, MultivariateStudentT
from probreg.risk.draws import name_draws

NAMES = ["a", "b", "c"]
MATRIX = np.array([[2, 1, 0.5], [1, 3, -1], [0.5, -1, 4]])
Y = np.random.default_rng(0).normal(size=(3, 3))


@pytest.fixture
def distribution():
    return MultivariateStudentT(4, [1, 2, 3], MATRIX, names=NAMES)


def test_outcomes_are_matched_by_name(distribution):
    frame = pd.DataFrame(Y, columns=NAMES).assign(other="text")[["c", "other", "a", "b"]]
    for table in (frame, pl.from_pandas(frame)):
        assert_allclose(distribution.log_score(table), distribution.log_score(Y))
        assert_allclose(distribution.cdf(table), distribution.cdf(Y))
    assert_allclose(distribution.log_score(frame.iloc[1]), distribution.log_score(Y[1]))
    with pytest.raises(ValueError, match="lacks column 'b'"):
        distribution.log_score(frame[["a", "c"]])


def test_labeled_parameters_are_aligned(distribution):
    matrix = pd.DataFrame(MATRIX, NAMES, NAMES).loc[["b", "c", "a"], ["c", "a", "b"]]
    assert_allclose(
        MultivariateStudentT(4, pd.Series([1, 2, 3], NAMES), matrix).log_score(Y), distribution.log_score(Y)
    )


def test_outputs_are_selected_by_name(distribution):
    assert distribution.marginal(["c", "a"]).names == ("c", "a")
    assert distribution.marginal("b").mean() == 2
    assert distribution.marginal([True, False, True]).names == ("a", "c")
    assert distribution.condition(pd.Series({"b": 0.0})).names == ("a", "c")
    assert_allclose(distribution.condition({"b": 0}).mean(), distribution.condition({-2: 0}).mean())
    for table in (pd.DataFrame({"b": [0, 1]}), pl.DataFrame({"b": [0, 1]})):
        assert_allclose(distribution.condition(table).mean(), distribution.condition({1: [0, 1]}).mean())
    for weights in ({"c": 2, "a": 1}, pd.Series({"c": 2, "a": 1})):
        assert_allclose(distribution.project(weights).std(), distribution.project([1, 0, 2]).std())
    portfolios = distribution.project(pd.DataFrame({"c": [1, 0], "a": [1, 2]}, index=["long", "short"]))
    assert portfolios.marginal("long").mean() == 4


def test_numeric_codes_are_names():
    distribution = MultivariateNormal(pd.Series([1, 2, 3], index=[30, 10, 20]), MATRIX)
    assert distribution.marginal(10).mean() == 2
    assert distribution.marginal(0).mean() == 1
    assert distribution.project(pd.Series({20: 1.0})).mean() == 3


def test_single_remaining_output_accepts_vector(distribution):
    last = distribution.condition({"a": Y[:, 0], "b": Y[:, 1]})
    assert_allclose(last.log_score(Y[:, 2]), last.marginal("c").log_score(Y[:, 2]))
    assert np.ndim(last[0].log_score(0.5)) == 0


@pytest.mark.parametrize("convert", [np.asfortranarray, np.float32, np.int32, np.ndarray.tolist, lambda y: y[::-1]])
def test_log_score_accepts_any_layout_and_dtype(distribution, convert):
    y = convert(np.round(10 * Y))
    assert_allclose(distribution.log_score(y), distribution.log_score(np.array(y, float, order="C")))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda distribution: MultivariateNormal(0, [[1, 2], [2, 1]]), "not positive semidefinite"),
        (lambda distribution: MultivariateNormal(0, [[0, 1], [1, 1]]), "not positive semidefinite"),
        (lambda distribution: MultivariateNormal(0, [np.eye(2), [[1, 2], [2, 1]]]), "of row 1 is not positive"),
        (lambda distribution: MultivariateNormal(0, [[1, 0], [0.5, 1]]), "not symmetric"),
        (lambda distribution: MultivariateNormal(0, [[1, np.nan], [np.nan, 1]]), "covariance must lie"),
        (lambda distribution: MultivariateNormal([0, 0], MATRIX), "has 3 outputs"),
        (lambda distribution: MultivariateNormal(0, np.ones((2, 3))), "square"),
        (lambda distribution: MultivariateNormal(0, MATRIX, names=["a"]), "1 names for 3"),
        (lambda distribution: MultivariateStudentT(0, 0, MATRIX), "df must lie"),
        (lambda distribution: MultivariateStudentT([3, 4], Y, MATRIX), "do not broadcast"),
        (lambda distribution: distribution.log_score(Y[:, :2]), "3 outputs"),
        (lambda distribution: MultivariateNormal(Y, MATRIX).log_score(Y[:2]), "one for each distribution"),
        (lambda distribution: distribution.marginal("z"), "'z' does not identify"),
        (lambda distribution: distribution.marginal([0, "a"]), "repeat"),
        (lambda distribution: distribution.marginal(3), "from 0 to 2"),
        (lambda distribution: distribution.condition({"a": np.nan}), "output 'a'"),
        (lambda distribution: distribution.condition(dict.fromkeys(NAMES, 0)), "Every output"),
        (lambda distribution: distribution.condition([1, 2]), "takes a dict"),
        (lambda distribution: distribution.project([1, 2]), "3 outputs"),
        (lambda distribution: distribution.project({"z": 1}), "'z' does not identify"),
    ],
)
def test_invalid_input_raises_value_error(distribution, call, message):
    with pytest.raises(ValueError, match=message):
        call(distribution)


def test_parameters_are_matched_by_name():
    loc, table = pd.Series([1, 2, 3], NAMES), pd.DataFrame(MATRIX, NAMES, NAMES)
    order, shuffled = [2, 0, 1], ["c", "a", "b"]
    for matrix in (table, table.reset_index(drop=True), pl.DataFrame(MATRIX, schema=NAMES)):
        for distribution in (MultivariateNormal(loc, matrix, shuffled), MultivariateNormal(loc[shuffled], matrix)):
            assert_allclose(distribution.mean(), [3, 1, 2])
            assert_allclose(distribution.cov(), MATRIX[np.ix_(order, order)])


def test_marginals_keep_output_names(distribution):
    frame = pd.DataFrame(Y, columns=NAMES)[["c", "a", "b"]]
    for distributions in (distribution.marginals(), Mixture([distribution, distribution]).marginals()):
        assert_allclose(distributions.cdf(frame), distribution.cdf(Y))
        assert_allclose(distributions.ppf(0.3), distribution.ppf(0.3))


def test_mixture_condition_accepts_polars_frame(distribution):
    actual = Mixture([distribution, distribution]).condition(pl.DataFrame({"b": Y[:, 1]}))
    assert_allclose(actual.mean(), distribution.condition({"b": Y[:, 1]}).mean())


def test_named_draws_are_matched_by_name(distribution):
    assert_allclose(distribution.log_score(name_draws(Y[:, ::-1], ("c", "b", "a"))), distribution.log_score(Y))
