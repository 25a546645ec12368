"""A fit on chunks gives what the fit in memory gives."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import probreg as pr
from tests.data.dask.samples import (
    FITS,
    ROWS,
    ReadCounter,
    assert_same_fit,
    create_weights_with_zeros,
    every_fit,
    hide_sizes,
    simulate_data,
    split_array,
)


def assert_same_on_chunks(fit, X, y, tolerance=1e-6, rows=None, **options):
    def convert_to_dask(value):
        return (
            (split_array(value) if rows is None else split_array(value, rows))
            if isinstance(value, np.ndarray)
            else value
        )

    actual = fit(
        convert_to_dask(X), convert_to_dask(y), **{name: convert_to_dask(value) for name, value in options.items()}
    )
    assert_same_fit(actual, fit(X, y, **options), tolerance)
    return actual


@pytest.mark.parametrize("family", pr.families.FAMILIES)
@pytest.mark.parametrize("weighted", [False, True])
def test_glm_family_matches_in_memory(family, weighted):
    X, y = simulate_data(family)
    options = {"sample_weight": create_weights_with_zeros(), "weight_type": "relative"} if weighted else {}
    if weighted:
        X[options["sample_weight"] == 0] = np.nan
    assert_same_on_chunks(pr.fit_glm, X, y, family=family, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"family": "poisson", "alpha": 0.1},
        {"family": "poisson", "alpha": 0.15, "l1_ratio": 0.9},
        {"family": "poisson", "fit_intercept": False},
        {"family": "poisson", "offset": np.linspace(-1, 1, ROWS)},
        {"family": "poisson", "offset": 0.5, "exposure": np.linspace(0.1, 2, ROWS)},
        {"family": "gamma", "link": "sqrt", "fit_intercept": True, "dispersion": 0.4},
        {"family": "tweedie", "power": 1.3},
        {"family": "binomial", "link": "probit", "trials": np.arange(ROWS) % 3 + 1},
        {"family": "multinomial", "alpha": 0.01},
    ],
)
def test_glm_options_match_in_memory(options):
    assert_same_on_chunks(pr.fit_glm, *simulate_data(options["family"]), 1e-5, **options)


@pytest.mark.parametrize("fit", [pr.fit_normal, pr.fit_student_t, pr.fit_bayes])
@pytest.mark.parametrize("outputs", ["normal", "several"])
@pytest.mark.parametrize(
    "options", [{}, {"fit_intercept": False}, {"sample_weight": create_weights_with_zeros(), "weight_type": "relative"}]
)
def test_elliptical_fit_matches_in_memory(fit, outputs, options):
    X, y = simulate_data(outputs)
    actual = assert_same_on_chunks(fit, X + 3, y, **options)
    assert_allclose(actual.predict_dist(X).log_score(y), fit(X + 3, y, **options).predict_dist(X).log_score(y), 1e-5)


@pytest.mark.parametrize("fit", [pr.fit_normal, pr.fit_student_t])
def test_ridge_matches_in_memory(fit):
    assert_same_on_chunks(fit, *simulate_data("several"), alpha=0.3)


@every_fit
def test_fit_without_features_matches_in_memory(fit):
    assert_same_on_chunks(fit, None, simulate_data("gamma")[1])


@every_fit
@pytest.mark.parametrize(
    "arrange",
    [
        lambda X, y, w: (split_array(X, 700, 3), split_array(y), split_array(w, 1100)),
        lambda X, y, w: (split_array(X), y, list(w)),
        lambda X, y, w: (X, split_array(y), w),
        lambda X, y, w: (hide_sizes(split_array(X)), hide_sizes(split_array(y)), split_array(w)),
        lambda X, y, w: (
            hide_sizes(split_array(X, 1000)),
            hide_sizes(split_array(y, (1000, 1500, 500))),
            split_array(w, 1000),
        ),
        lambda X, y, w: (hide_sizes(split_array(X, 1000, 1)), y, hide_sizes(split_array(w))),
    ],
    ids=["different chunks", "y in memory", "X in memory", "unknown sizes", "unknown and unequal", "all at once"],
)
def test_fit_is_independent_of_chunk_sizes(fit, arrange):
    X, y, weights = *simulate_data("gamma"), create_weights_with_zeros()
    lazy_X, lazy_y, lazy_weights = arrange(X, y, weights)
    assert_same_fit(fit(lazy_X, lazy_y, sample_weight=lazy_weights), fit(X, y, sample_weight=weights))


@every_fit
def test_fit_on_filtered_parquet_matches_in_memory(fit, tmp_path):
    X, y = simulate_data("gamma")
    frame = pd.DataFrame(X, columns=list("abcd")).astype({"a": "float32"}).assign(cost=y, row=np.arange(ROWS))
    dd.from_pandas(frame, npartitions=6).to_parquet(tmp_path)
    convert_to_dask, frame = dd.read_parquet(tmp_path).query("row > 1200"), frame.query("row > 1200")
    assert_same_fit(
        fit(convert_to_dask[list("abcd")], convert_to_dask["cost"]), fit(frame[list("abcd")], frame["cost"])
    )


def test_shuffled_frame_columns_stay_aligned():
    X, y = simulate_data()
    frame = pd.DataFrame({"x": X[:, 0], "y": y, "key": np.arange(ROWS) % 37})
    with dask.config.set(scheduler="threads"):
        convert_to_dask = dd.from_pandas(frame, npartitions=8).shuffle("key", ignore_index=True, shuffle_method="disk")
        assert_same_fit(
            pr.fit_normal(convert_to_dask[["x"]], convert_to_dask["y"]), pr.fit_normal(frame[["x"]], frame["y"])
        )


@pytest.mark.parametrize("family", ["binomial", "gamma"])
def test_float32_hessian_fit_matches_in_memory(family):
    assert_same_on_chunks(pr.fit_glm, *simulate_data(family, 30_000, 40), rows=(15_000, 3, 14_997), family=family)


def test_sparse_chunks_match_in_memory():
    X, y = simulate_data("poisson")
    X[np.abs(X) < 1] = 0
    convert_to_dask = split_array(X, 500).map_blocks(sparse.csr_array, meta=np.empty((0, 0)))
    assert_same_fit(pr.fit_glm(convert_to_dask, y, family="poisson"), pr.fit_glm(X, y, family="poisson"))


@every_fit
def test_heterogeneous_chunks_match_in_memory(fit):
    X, y = simulate_data("gamma")
    X[:, 0] = 1.7e9 + np.arange(ROWS)
    X[:, 1] = 1e-12 * (np.arange(ROWS) >= ROWS - 3)
    X[:, 2] = 1e12 * np.repeat([0, 1], [1000, 2000])
    actual, expected = fit(split_array(X), split_array(y)), fit(X, y)
    assert_allclose(actual.predict(X), expected.predict(X), rtol=1e-5)


@pytest.mark.parametrize("name", ["normal", "t", "glm"])
@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_collinear_features_match_in_memory(name, offset):
    X, y = simulate_data("gamma")
    X[:, 0] += offset
    X[:, 2], X[:, 3] = X[:, 0] + X[:, 1], 5
    with pytest.warns(pr.RankWarning):
        expected = FITS[name](X, y)
    with pytest.warns(pr.RankWarning, match="columns 2, 3"):
        actual = FITS[name](split_array(X), split_array(y))
    assert_allclose(actual.predict(X), expected.predict(X), rtol=1e-5)


@every_fit
def test_nearly_collinear_features_match_in_memory(fit):
    X, y = simulate_data("gamma")
    X[:, 2] = X[:, 1] + 1e-7 * X[:, 2]
    assert_allclose(fit(split_array(X), split_array(y)).predict(X), fit(X, y).predict(X), rtol=1e-5)


def test_separation_matches_in_memory():
    X, y = simulate_data("poisson")
    X[:, 1] = np.arange(ROWS) > 2900
    y[X[:, 1] > 0] = 0
    with pytest.warns(pr.SeparationWarning, match="column 1"):
        actual, expected = (pr.fit_glm(features, y, family="poisson") for features in (split_array(X), X))
    assert_array_equal(actual.separated, [False, True, False, False])
    assert_allclose(actual.predict(X), expected.predict(X), rtol=1e-6, atol=1e-9)


def test_singular_outputs_match_in_memory():
    X, y = simulate_data("several")
    y[:, 2] = y[:, 0] - X[:, 1]
    with pytest.warns(pr.SingularScatterWarning, match="column 2"):
        fit = pr.fit_normal(split_array(X), split_array(y))
    assert_allclose(fit.coef, np.linalg.lstsq(X - X.mean(axis=0), y)[0].T, atol=1e-10)
    with pytest.raises(pr.SingularScatterError, match="column 2"):
        pr.fit_student_t(split_array(X), split_array(y))


def test_degenerate_scatter_raises():
    y = simulate_data("several")[1]
    y[:2800] = 0
    with pytest.raises(pr.UnboundedLikelihoodError, match="tied rows"):
        pr.fit_student_t(None, split_array(y), df=3)


@pytest.mark.parametrize(("name", "most"), [("normal", 1), ("bayes", 1), ("glm", 6), ("t", 14)])
def test_fit_pass_count_is_bounded(name, most):
    X, y = simulate_data("normal" if name == "t" else "gamma", 150_000)
    reads = ReadCounter(X, 30_000)
    assert_same_fit(FITS[name](reads.array, y), FITS[name](X, y))
    assert 1 <= reads.passes <= most


@pytest.mark.parametrize("name", ["t", "glm"])
def test_warm_start_reduces_pass_count(name):
    X, y = simulate_data("gamma")
    cold, warm = ReadCounter(X, 1000), ReadCounter(X, 1000)
    start = FITS[name](cold.array, y)
    assert_same_fit(FITS[name](warm.array, y, start=start), start)
    assert warm.passes < cold.passes


@every_fit
def test_fit_is_bitwise_identical_across_schedulers(fit):
    X, y = simulate_data("gamma")
    serial = fit(split_array(X), split_array(y))
    with dask.config.set(scheduler="threads", num_workers=4):
        assert_array_equal(fit(split_array(X), split_array(y), n_threads=2).coef, serial.coef)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("family", ["poisson", "gamma", "binomial"])
def test_null_model_needs_no_extra_pass(family, fit_intercept):
    X, y = simulate_data(family, 150_000)
    features, responses = ReadCounter(X, 30_000), ReadCounter(y, 30_000)
    actual = pr.fit_glm(features.array, responses.array, family=family, fit_intercept=fit_intercept)
    expected = pr.fit_glm(X, y, family=family, fit_intercept=fit_intercept)
    assert actual.null_deviance == pytest.approx(expected.null_deviance, rel=1e-12)
    assert responses.passes == features.passes
