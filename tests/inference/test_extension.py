"""A result that probreg does not define works in inference and backtests."""

from types import SimpleNamespace

import numpy as np
from numpy.testing import assert_allclose

import probreg as pr
from probreg._linalg.scatter import DiagonalScatter
from probreg.inference import fit_statistics, infer, summarize
from probreg.inference.models import FamilyDescription, Model, build_model
from probreg.inference.robust_errors.sandwich import RowScores

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(60, 2)), RNG.normal(size=60)


class UnitVarianceFit(SimpleNamespace):
    def predict_dist(self, X):
        return pr.distributions.Normal(self.intercept + X @ self.coef, 1.0)


def fit_unit_variance(X, y):
    return UnitVarianceFit(**vars(pr.fit_glm(X, y, family="normal", dispersion=1)))


@build_model.register(UnitVarianceFit)
class UnitVarianceModel(Model):
    title, has_dispersion, n_parameters = "Unit-variance regression", False, 3

    def compute_scatter(self):
        return DiagonalScatter(np.ones(1))

    def read_weights(self, observations):
        return None

    def compute_row_scores(self, X, observations, rows, weights):
        residuals = observations.y - self.fit.predict_dist(X).mean()
        return RowScores(design=pr.Design([X]), scores=residuals[:, None], expected_curvature=np.ones(len(X)))

    def get_summary_statistics(self):
        return {"Variance": 1}

    def describe_family(self):
        return FamilyDescription("normal", {"dispersion": 1})


def test_infer_registered_result_has_model_based_and_robust_errors():
    fit, design = fit_unit_variance(X, Y), np.c_[np.ones(60), X]
    assert_allclose(infer(fit).covariance(), np.linalg.inv(design.T @ design), rtol=1e-7)
    expected = infer(pr.fit_normal(X, Y), X, Y, cov_type="HC3").std_errors
    assert_allclose(infer(fit, X, Y, cov_type="HC3").std_errors, expected, rtol=1e-7)


def test_summarize_registered_result_shows_title_and_criteria():
    fit = fit_unit_variance(X, Y)
    assert summarize(fit).startswith("Unit-variance regression")
    assert_allclose(fit_statistics(fit).aic, 6 - 2 * fit.predict_dist(X).log_score(Y).sum())


def test_backtest_result_needs_only_predict_dist():
    result = pr.risk.backtest(fit_unit_variance, X, Y, window=40, step=20)
    assert_allclose(result.log_scores, fit_unit_variance(X[:40], Y[:40]).predict_dist(X[40:]).log_score(Y[40:]))
