"""Two-way clustered errors are the sum of the one-way covariances less that of their intersection."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import probreg as pr


def simulate_rows(first_count=40, second_count=25):
    rng = np.random.default_rng(0)
    first, second = rng.integers(first_count, size=1500), rng.integers(second_count, size=1500)
    X = rng.normal(size=(1500, 2)) + rng.normal(size=(first_count, 2))[first]
    noise = rng.normal(size=1500) + rng.normal(size=first_count)[first] + rng.normal(size=second_count)[second]
    return X, X @ [0.3, -0.2] + 0.5 * noise, first, second


FITS = {
    "normal": lambda X, y: (pr.fit_normal(X, y), y),
    "two_outputs": lambda X, y: (pr.fit_normal(X, outputs := np.column_stack([y, y**2])), outputs),
    "student_t": lambda X, y: (pr.fit_student_t(X, y), y),
    "gamma": lambda X, y: (pr.fit_glm(X, np.exp(y), family="gamma"), np.exp(y)),
    "multinomial": lambda X, y: (pr.fit_glm(X, labels := np.digitize(y, [-0.5, 0.5]), family="multinomial"), labels),
}


@pytest.mark.parametrize("name", FITS)
@pytest.mark.parametrize("first_count", [40, 70])
def test_two_way_covariance_combines_one_way_covariances(name, first_count):
    X, y, first, second = simulate_rows(first_count)
    fit, y = FITS[name](X, y)

    def compute_unadjusted(labels):
        count = len(np.unique(labels))
        return pr.inference.infer(fit, X, y, clusters=labels).covariance() * (count - 1) / count

    expected = compute_unadjusted(first) + compute_unadjusted(second) - compute_unadjusted(100 * first + second)
    inference = pr.inference.infer(fit, X, y, clusters=[first, second])
    assert_allclose(inference.covariance(), expected * 25 / 24, rtol=1e-8)
    assert (inference.df, inference.method) == (24, f"clustered ({first_count} and 25 clusters)")
    assert inference.cluster_counts == (first_count, 25)


@pytest.mark.parametrize("dimension_count", [3, 4])
def test_multiway_covariance_counts_each_pair_that_shares_a_cluster_once(dimension_count):
    X, y, first, second = simulate_rows()
    dimensions = [first, second, *np.random.default_rng(1).integers(30, size=(dimension_count - 2, len(y)))]
    design, fit = np.column_stack([np.ones(len(y)), X]), pr.fit_normal(X, y)
    influences = np.linalg.pinv(design) * (y - fit.predict(X))
    shares_cluster = np.any([labels[:, None] == labels for labels in dimensions], axis=0)
    expected = influences @ shares_cluster @ influences.T * (25 / 24) * (1499 / 1497)
    assert_allclose(pr.inference.infer(fit, X, y, clusters=dimensions).covariance(), expected, rtol=1e-8)


def test_five_cluster_dimensions_raise():
    X, y, first, _ = simulate_rows()
    with pytest.raises(ValueError, match="clusters has 5 columns, and the limit is 4"):
        pr.inference.infer(pr.fit_normal(X, y), X, y, clusters=[first] * 5)


@pytest.mark.parametrize("container", [np.column_stack, tuple, pd.DataFrame, pl.DataFrame])
def test_two_way_clusters_are_read_from_any_container(container):
    X, y, first, second = simulate_rows()
    columns, fit = [first.astype(str), second - 7.5], pr.fit_normal(X, y)
    clusters = container(columns if container in (np.column_stack, tuple) else {"a": columns[0], "b": columns[1]})
    expected = pr.inference.infer(fit, X, y, clusters=[first, second])
    assert_allclose(pr.inference.infer(fit, X, y, clusters=clusters).std_errors, expected.std_errors)


def test_indefinite_two_way_covariance_is_repaired():
    _, y, first, second = simulate_rows(3, 3)
    X = np.random.default_rng(1).normal(size=(len(y), 8))
    values = np.linalg.eigvalsh(pr.inference.infer(pr.fit_normal(X, y), X, y, clusters=[first, second]).covariance())
    assert abs(values[0]) < 1e-12 * values[-1]


def test_missing_label_in_second_dimension_names_its_row():
    X, y, first, second = simulate_rows()
    with pytest.raises(ValueError, match="clusters is missing in row 3"):
        pr.inference.infer(pr.fit_normal(X, y), X, y, clusters=[first, np.where(np.arange(1500) == 3, np.nan, second)])
