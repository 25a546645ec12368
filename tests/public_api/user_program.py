"""A program as a user writes it. mypy checks the types that it asserts, and the calls that it marks as wrong."""

from typing import TYPE_CHECKING, assert_type

import numpy as np

import probreg as pr


def compare_models() -> float:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 2))
    y, counts, groups = X[:, 0] + rng.standard_t(3, 300), rng.poisson(2, 300), np.arange(300) % 3

    normal = assert_type(pr.fit_normal(X, y), pr.EllipticalFit)
    student = assert_type(pr.fit_student_t(X, y, df="mle", weight_type="relative"), pr.EllipticalFit)
    assert_type(pr.fit_normal(X, y, groups=groups), pr.EllipticalFits)
    assert_type(pr.fit_student_t(X, X**3, joint=False), pr.EllipticalFits)
    assert_type(pr.fit_glm(X, counts, family="poisson", groups=groups), pr.GLMFits)
    assert_type(pr.fit_glm_path(X, counts, family="poisson", n_alphas=3), pr.GLMPath)
    assert_type(pr.fit_bayes(X, y), pr.BayesFit)
    assert_type(pr.fit_joint(X, y), pr.JointFit)

    model = assert_type(pr.GLMRegressor("poisson").fit(X, counts), pr.GLMRegressor)
    assert_type(model.score(X, counts), float)
    assert_type(pr.risk.backtest(pr.fit_normal, X, y, window=250, step=50), pr.risk.Backtest)
    assert_type(pr.inference.infer(normal), pr.inference.Inference)

    joint = assert_type(pr.fit_student_t(X, X**3).predict_dist(X), pr.distributions.Distribution)
    assert joint.project([0.5, 0.5]).value_at_risk(0.99, tail="lower").shape == (300,)

    if TYPE_CHECKING:
        pr.fit_normal(X, y, structure="sparse")  # type: ignore[call-overload]
        pr.GLMRegressor(cov_type="HC9")  # type: ignore[arg-type]
        normal.predict_dist(X).log_density(y)  # type: ignore[attr-defined]
    return float(np.mean(student.predict_dist(X).log_score(y) - normal.predict_dist(X).log_score(y)))
