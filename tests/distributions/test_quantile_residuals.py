"""A large batch takes most quantile residuals from the plain cdf, and only the extreme ones from log tails."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from probreg import distributions

MEANS = np.random.default_rng(0).uniform(1, 9, 900)


def test_quantile_residuals_of_large_normal_batch_equal_standard_scores():
    scores = np.r_[np.linspace(-5, 5, len(MEANS) - 2), -300, 300]
    assert_allclose(distributions.Normal(MEANS, 2).quantile_residuals(MEANS + 2 * scores), scores, atol=1e-9)


@pytest.mark.parametrize(
    "distribution",
    [
        distributions.Poisson(MEANS),
        distributions.Tweedie(MEANS, 3, 1.5),
        distributions.Hurdle(distributions.NegativeBinomial(MEANS, 0.5), 0.3),
        distributions.Mixture([distributions.Poisson(MEANS), distributions.Poisson(2)]),
    ],
    ids=repr,
)
def test_quantile_residuals_of_large_batch_with_atoms_match_pit(distribution):
    y = distribution.sample(2, rng=0)
    y[0, :3] = 1000
    residuals = distribution.quantile_residuals(y, rng=1)
    assert_allclose(stats.norm.cdf(residuals), distribution.pit(y, rng=1), atol=1e-12)
    assert np.isfinite(residuals).all()
    assert residuals[0, :3].min() > 8
