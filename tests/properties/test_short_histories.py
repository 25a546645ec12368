"""The value at risk of a panel in which some outputs have few rows."""

import numpy as np
from scipy.special import ndtr

import probreg as pr


def test_value_at_risk_with_short_histories_is_calibrated():
    rng, output_count, rates = np.random.default_rng(0), 40, []
    for _ in range(15):
        loadings, scales = rng.uniform(0.5, 1.5, output_count), rng.uniform(0.5, 2, output_count)
        covariance = np.outer(loadings, loadings) + np.diag(scales**2)
        y = rng.multivariate_normal(np.zeros(output_count), covariance, 300)
        y[:230, :5] = np.nan
        fit = pr.fit_normal(None, y, missing="marginalize")
        distribution, ones = fit.predict_dist(None)[0], np.ones(output_count)
        portfolios = [np.linalg.solve(matrix, ones) for matrix in (fit.scatter, distribution.cov())]
        portfolios += [ones, *np.eye(output_count)[[0, 4, -1]]]
        limits = [pr.risk.value_at_risk(distribution, weights, 0.99) for weights in portfolios]
        rates.append(ndtr(-np.array(limits) / np.sqrt([weights @ covariance @ weights for weights in portfolios])))
    np.testing.assert_allclose(np.mean(rates, axis=0), 0.012, atol=0.008)
