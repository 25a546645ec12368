"""Data, irregular chunk sizes, and schedulers that record what is computed."""

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probreg as pr
from probreg.inference import infer

ROWS = 3000
# Empty chunks, a single row, and more chunks than one merge takes.
CHUNK_SIZES = (0, 1, 700, 0, 299, 300, *[100] * 7, 250, 250, 250, 249, 1, 0)
FITS = {
    "normal": pr.fit_normal,
    "t": pr.fit_student_t,
    "bayes": pr.fit_bayes,
    "glm": lambda X, y, **options: pr.fit_glm(X, y, family="gamma", **options),
}
every_fit = pytest.mark.parametrize("fit", FITS.values(), ids=FITS)


def simulate_data(family="normal", rows=ROWS, features=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features))
    predictor = 0.3 + X @ np.linspace(-0.8, 0.8, features) / np.sqrt(features)
    mean = np.exp(predictor)
    draws = {
        "normal": lambda: predictor + rng.standard_t(4, rows),
        "several": lambda: predictor[:, None] + rng.normal(size=(rows, 3)) / np.sqrt(rng.gamma(3, 1 / 3, (rows, 1))),
        "binomial": lambda: rng.random(rows) < mean / (1 + mean),
        "poisson": lambda: rng.poisson(mean),
        "gamma": lambda: rng.gamma(2, mean / 2),
        "inverse_gaussian": lambda: rng.wald(mean, 3),
        "negative_binomial": lambda: rng.poisson(mean * rng.gamma(2, 0.5, rows)),
        "tweedie": lambda: rng.gamma(2 * rng.poisson(mean), 0.5),
        "multinomial": lambda: np.array(["a", "b", "c"])[np.digitize(predictor + rng.logistic(size=rows), [0, 1])],
    }
    return X, draws[family]()


def create_weights_with_zeros(rows=ROWS):
    """Some chunks have no weight at all."""
    weights = np.random.default_rng(1).exponential(size=rows)
    weights[:20] = weights[1000:1300] = 0
    return weights


def split_array(array, rows=CHUNK_SIZES, columns=-1):
    return da.from_array(array, (rows, columns)[: array.ndim])


def hide_sizes(array):
    return array.map_blocks(np.copy, chunks=((np.nan,) * array.numblocks[0], *array.chunks[1:]), meta=array._meta)


def assert_same_fit(actual, expected, tolerance=1e-6):
    for name in ("coef", "intercept", "dispersion", "scatter", "df", "deviance", "null_deviance", "pearson", "power"):
        if getattr(expected, name, None) is not None:
            assert_allclose(getattr(actual, name), getattr(expected, name), 10 * tolerance, tolerance, err_msg=name)
    assert_allclose([actual.loglik, actual.n_obs], [expected.loglik, expected.n_obs], rtol=tolerance / 10)
    assert (actual.feature_names, actual.output_names) == (expected.feature_names, expected.output_names)
    assert actual.converged
    if getattr(expected, "information", None) is not None:
        assert_array_equal(actual.information.aliased, expected.information.aliased)
        errors = [infer(fit).std_errors.reshape(np.size(fit.intercept), -1) for fit in (actual, expected)]
        # Where every class has an intercept, only their differences are identified.
        first = int(getattr(getattr(expected, "family", None), "symmetric", False))
        assert_allclose(errors[0][:, first:], errors[1][:, first:], rtol=100 * tolerance)


def forbid_computation():
    def reject_computation(*args, **kwargs):
        raise AssertionError("Something was computed.")

    return dask.config.set(scheduler=reject_computation)


class ReadCounter:
    """An array that counts how often all of its chunks are computed."""

    def __init__(self, values, chunk_rows):
        self.chunks = []
        self.array = split_array(values, chunk_rows).map_blocks(
            self._record_block, meta=values[:0], name=f"reads-{id(self)}"
        )

    def _record_block(self, block):
        self.chunks.append(len(block))
        return block

    @property
    def passes(self):
        return sum(self.chunks) / len(self.array)
