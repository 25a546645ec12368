"""Compare a kernel's derivatives with finite differences."""

import numpy as np


def assert_derivatives_match_differences(rows, predictors, tolerance=1e-6, step=1e-4):
    """`rows` is a FamilyRows. Checks the score, the observed information and its diagonal."""
    count = predictors.shape[1]
    _, score, packed = rows.derivatives(predictors)
    information = np.empty((len(predictors), count, count))
    first, second = np.tril_indices(count)
    information[:, first, second] = information[:, second, first] = packed
    for k, shift in enumerate(step * np.eye(count)):
        forward, backward = rows.derivatives(predictors + shift), rows.derivatives(predictors - shift)
        np.testing.assert_allclose(score[:, k], (backward[0] - forward[0]) / (2 * step), rtol=1e-6, atol=1e-6)
        expected = (backward[1] - forward[1]) / (2 * step)
        np.testing.assert_allclose(information[:, k], expected, rtol=tolerance, atol=tolerance)
    diagonal = rows.derivatives(predictors, False, True)[2]
    np.testing.assert_allclose(diagonal, np.diagonal(information, axis1=1, axis2=2), rtol=tolerance, atol=tolerance)


def assert_expected_information_matches_sum(family, predictors, outcomes, size=None, tolerance=1e-9):
    """For one row of predictors of a discrete family, whose probabilities over `outcomes` sum to 1."""
    by_row = np.tile(predictors, (len(outcomes), 1))
    loss, score, expected = family.derivatives(outcomes, by_row, size=size, expected=True)
    masses = np.exp(-loss)
    np.testing.assert_allclose(masses.sum(), 1, rtol=1e-11)
    covariance = (masses * score.T) @ score
    scale = np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
    lower = np.tril_indices(len(predictors))
    np.testing.assert_allclose((expected - covariance[lower]) / scale[lower], 0, atol=tolerance)
