"""Every public fit, on data that is just large enough to be shared among threads."""

import hashlib

import numpy as np
from scipy import sparse

import probreg as pr

ROWS = 6000
rng = np.random.default_rng(0)
X = rng.normal(size=(ROWS, 30))
NARROW = X[:, :4]
PANEL = X[:, :1] + (rng.normal(size=(ROWS, 1)) + rng.normal(size=(ROWS, 300))) / np.sqrt(rng.gamma(3, size=(ROWS, 1)))
Y = PANEL[:, :6]
INCOMPLETE = np.where(rng.random((800, 30)) < 0.05, np.nan, PANEL[:800, :30])
COUNTS = rng.poisson(rng.gamma(2, np.exp(0.3 * X[:, :6]) / 2))
CLASSES = (X[:, :3] + rng.gumbel(size=(ROWS, 3))).argmax(axis=1)
GROUPS = rng.integers(0, 8, ROWS)
WEIGHTS = rng.exponential(size=ROWS)
MIXED = pr.Design([NARROW, sparse.csr_array(X[:, 4:] * (X[:, 4:] > 1)), pr.Factor(GROUPS, list("abcdefgh"))])


def create_coef_case(name, features, y, **options):
    return lambda n_threads: [getattr(pr, name)(features, y, n_threads=n_threads, **options).coef]


def create_score_case(name, features, y, **options):
    def run(n_threads):
        fit = getattr(pr, name)(features, y, n_threads=n_threads, **options)
        return [fit.loglik, fit.predict_dist(features[:50]).log_score(y[:50])]

    return run


def create_rolling_case(name, features, y, **options):
    def run(n_threads):
        fits = pr.fit_rolling(getattr(pr, name), features, y, n_threads=n_threads, **options)
        return [part for fit in fits for part in (fit.coef, fit.loglik)]

    return run


def create_estimator_case(name, features, y, **options):
    def run(n_threads):
        model = getattr(pr, name)(n_threads=n_threads, **options).fit(features, y)
        return [model.predict_dist(features).log_score(y)]

    return run


FUNCTIONS = {
    "normal": create_score_case("fit_normal", X, Y, sample_weight=WEIGHTS),
    "normal, wide": create_score_case("fit_normal", NARROW[:900], PANEL[:900]),
    "normal, groups": create_coef_case("fit_normal", X, Y, groups=GROUPS),
    "t": create_score_case("fit_student_t", X, Y),
    "t, wide": create_score_case("fit_student_t", NARROW[:900], PANEL[:900]),
    "t, columns": create_coef_case("fit_student_t", NARROW, Y, joint=False),
    "t, groups": create_coef_case("fit_student_t", NARROW, Y, groups=GROUPS),
    "t, shrinkage": create_score_case("fit_student_t", NARROW[:200], PANEL[:200, :80], shrinkage="auto"),
    "t, factors": create_score_case("fit_student_t", NARROW[:900], PANEL[:900], structure="factor", n_factors=1),
    "t, missing": create_score_case("fit_student_t", NARROW[:800], INCOMPLETE, missing="marginalize"),
    "poisson": create_score_case("fit_glm", X, COUNTS[:, 0], family="poisson", sample_weight=WEIGHTS),
    "negative binomial": create_score_case("fit_glm", X, COUNTS[:, 0], family="negative_binomial"),
    "tweedie": create_score_case("fit_glm", NARROW, COUNTS[:, 0] * WEIGHTS, family="tweedie"),
    "multinomial": create_score_case("fit_glm", X, CLASSES, family="multinomial"),
    "glm, sparse": create_coef_case("fit_glm", MIXED, COUNTS[:, 0], family="poisson"),
    "glm, lasso": create_coef_case("fit_glm", X, COUNTS[:, 0], family="poisson", alpha=0.01, l1_ratio=1),
    "glm, columns": create_coef_case("fit_glm", NARROW, COUNTS, family="poisson"),
    "glm, groups": create_coef_case("fit_glm", NARROW, COUNTS[:, 0], family="poisson", groups=GROUPS),
    "glm, path": create_coef_case("fit_glm_path", X, COUNTS[:, 0], family="poisson", n_alphas=4),
    "bayes": create_score_case("fit_bayes", X, Y),
    "bayes, wide": create_score_case("fit_bayes", PANEL[:200], X[:200, 0]),
    "joint": create_score_case("fit_joint", X, Y, df=5),
    "rolling normal": create_rolling_case("fit_normal", NARROW[:406], PANEL[:406, :100], window=400),
    "rolling t": create_rolling_case("fit_student_t", NARROW[:406], PANEL[:406, :100], window=400),
}
ESTIMATORS = {
    "distributional": create_estimator_case("DistributionalRegressor", X, Y[:, 0], family="student_t"),
    "tree": create_estimator_case("TreeRegressor", X, Y[:, 0], max_depth=3, random_state=0),
    "boosted": create_estimator_case("BoostedRegressor", NARROW, Y[:, 0], n_estimators=8, n_folds=2, random_state=0),
    "neural": create_estimator_case(
        "NeuralRegressor", NARROW, Y[:, 0], hidden_layer_sizes=16, max_epochs=2, random_state=0
    ),
}
FITS = FUNCTIONS | ESTIMATORS


def hash_fit(name, n_threads=None):
    """Return a hash of a fit's results."""
    values = np.concatenate([np.ravel(part) for part in FITS[name](n_threads)])
    assert np.isfinite(values).all()
    return hashlib.sha256(values.tobytes()).hexdigest()
