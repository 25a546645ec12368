"""Fit arrays of more than 2^31 elements. This takes 3 GB and a minute or two, so only `make large-arrays` runs it.

Each array is many copies of a small one, and its last copy differs. Weights on the two copies give the exact answer.
"""

import numpy as np
from numpy.testing import assert_allclose

import probreg as pr

BLOCK, COLUMNS, COPIES = 100_003, 100, 216


def check_large_fit(name, order, fit, X, y, small_X, small_y):
    large, expected = fit(X, y), fit(small_X, small_y, sample_weight=np.repeat([COPIES - 1.0, 1.0], BLOCK))
    assert large.converged
    assert_allclose(large.coef, expected.coef, rtol=1e-5, atol=1e-8)
    assert_allclose(large.loglik, expected.loglik, rtol=1e-10)
    assert_allclose(large.predict(X)[-BLOCK:], expected.predict(small_X[-BLOCK:]), rtol=1e-5, atol=1e-6)
    print(f"{name}, order {order}: {X.size:,} elements agree", flush=True)


def main():
    rng = np.random.default_rng(0)
    small_X = rng.integers(-3, 4, (2 * BLOCK, COLUMNS), dtype=np.int8)
    signal = small_X @ rng.normal(scale=0.02, size=COLUMNS) + np.repeat([0, 1], BLOCK)
    real, counts = signal + rng.standard_t(4, 2 * BLOCK), rng.poisson(np.exp(signal)).astype(float)
    cases = {
        "normal": (pr.fit_normal, real),
        "Student t": (pr.fit_student_t, real),
        "Poisson": (lambda X, y, **options: pr.fit_glm(X, y, family="poisson", **options), counts),
    }
    for order in "CF":
        X = np.empty((BLOCK * COPIES, COLUMNS), np.int8, order)
        assert X.size > 2**31
        first = np.asarray(small_X[:BLOCK], order=order)
        for copy in range(COPIES - 1):
            X[copy * BLOCK : (copy + 1) * BLOCK] = first
        X[-BLOCK:] = small_X[BLOCK:]
        for name, (fit, small_y) in cases.items():
            y = np.concatenate([np.tile(small_y[:BLOCK], COPIES - 1), small_y[BLOCK:]])
            check_large_fit(name, order, fit, X, y, small_X, small_y)
        del X


if __name__ == "__main__":
    main()
