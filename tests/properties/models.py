"""A registry of every estimator with its main options, and the data that each is tested on."""

import functools
from dataclasses import dataclass, field

import numpy as np

import probreg as pr

ROWS = 160
_rng = np.random.default_rng(20)
# Every value is a small multiple of 1/16, which float16 and float32 hold exactly.
X = np.round(16 * _rng.normal(size=(ROWS, 3))) / 16
WEIGHTS = _rng.integers(0, 4, ROWS).astype(float)
_signal = 0.8 * X[:, 0] - 0.4 * X[:, 1]
_noise = (_rng.normal(size=(ROWS, 4)) + _rng.normal(size=(ROWS, 1))) / np.sqrt(_rng.chisquare(4, (ROWS, 1)) / 4)
_several = np.round(16 * (2 * _signal[:, None] + _noise)) / 16
_positive = np.ceil(16 * np.exp(_signal) * _rng.gamma(3, 1 / 3, ROWS)) / 16
_counts = _rng.poisson(2 * _positive).astype(float)
OUTPUTS = {
    "real": _several[:, 0].copy(),
    "several": _several,
    "incomplete": np.where(_rng.random(_several.shape) < 0.1, np.nan, _several),
    "positive": _positive,
    "claims": _positive * (_counts > 0),
    "counts": _counts,
    "binary": 1.0 * (_counts > 1),
    "classes": np.minimum(_counts, 2),
}


@dataclass(frozen=True)
class ModelSpec:
    estimator: str
    outputs: str
    options: dict = field(default_factory=dict)
    depends_on: tuple = ()  # the transformations under which the fit is not invariant

    @property
    def y(self):
        return OUTPUTS[self.outputs]

    def create_estimator(self, **options):
        return getattr(pr, self.estimator)(**self.options | options)

    def fit(self, X, y, sample_weight=None, **options):
        return self.create_estimator(**options).fit(X, y, sample_weight=sample_weight)


def specify_model(estimator, outputs, *depends_on, **options):
    return ModelSpec(estimator, outputs, options, depends_on)


# These draw at random for each feature in turn, so the features' order matters.
_BOOSTED = {"n_estimators": 8, "n_folds": 2, "num_leaves": 4, "random_state": 0}
_NEURAL = {"hidden_layer_sizes": 8, "n_members": 2, "max_epochs": 4, "random_state": 0}

MODELS = {
    "normal": specify_model("NormalRegressor", "real"),
    "normal-several": specify_model("NormalRegressor", "several"),
    "normal-origin": specify_model("NormalRegressor", "real", "x shift", "y shift", fit_intercept=False),
    "normal-ridge": specify_model("NormalRegressor", "several", "x units", alpha=0.1),
    "normal-shrinkage": specify_model("NormalRegressor", "several", shrinkage=0.3),
    "normal-shrinkage-auto": specify_model("NormalRegressor", "several", shrinkage="auto"),
    "normal-diagonal": specify_model("NormalRegressor", "several", structure="diagonal"),
    "normal-factor": specify_model("NormalRegressor", "several", structure="factor", n_factors=1),
    "normal-missing": specify_model("NormalRegressor", "incomplete", missing="marginalize"),
    "t": specify_model("StudentTRegressor", "real"),
    "t-several": specify_model("StudentTRegressor", "several"),
    "t-fixed": specify_model("StudentTRegressor", "several", df=4),
    "t-separate": specify_model("StudentTRegressor", "several", joint=False),
    "t-ridge": specify_model("StudentTRegressor", "real", "x units", alpha=0.1),
    "t-shrinkage-auto": specify_model("StudentTRegressor", "several", shrinkage="auto"),
    "t-factor": specify_model("StudentTRegressor", "several", structure="factor", n_factors=1),
    "t-missing": specify_model("StudentTRegressor", "incomplete", missing="marginalize"),
    "glm-normal": specify_model("GLMRegressor", "real"),
    "glm-poisson": specify_model("GLMRegressor", "counts", family="poisson"),
    "glm-lasso": specify_model("GLMRegressor", "counts", "x units", family="poisson", alpha=0.05, l1_ratio=0.5),
    "glm-negative-binomial": specify_model("GLMRegressor", "counts", family="negative_binomial"),
    "glm-gamma": specify_model("GLMRegressor", "positive", family="gamma"),
    "glm-inverse-gaussian": specify_model("GLMRegressor", "positive", family="inverse_gaussian"),
    "glm-tweedie": specify_model("GLMRegressor", "claims", family="tweedie"),
    "glm-probit": specify_model("GLMRegressor", "binary", family="binomial", link="probit"),
    "logistic": specify_model("GLMClassifier", "binary"),
    "multinomial": specify_model("GLMClassifier", "classes"),
    "bayes": specify_model("BayesianRegressor", "real", "x units"),
    "bayes-several": specify_model("BayesianRegressor", "several", "x units"),
    "joint-normal": specify_model("JointNormal", "several"),
    "joint-t": specify_model("JointStudentT", "real"),
    "joint-t-missing": specify_model("JointStudentT", "incomplete", missing="marginalize"),
    "distributional": specify_model("DistributionalRegressor", "real"),
    "distributional-several": specify_model("DistributionalRegressor", "several"),
    "distributional-t": specify_model("DistributionalRegressor", "real", family="student_t"),
    "distributional-gamma": specify_model("DistributionalRegressor", "positive", family="gamma"),
    "distributional-counts": specify_model("DistributionalRegressor", "counts", family="negative_binomial"),
    "tree": specify_model("TreeRegressor", "real", random_state=0),
    "tree-several": specify_model("TreeRegressor", "several", random_state=0),
    "tree-t": specify_model("TreeRegressor", "real", family="student_t", random_state=0),
    "tree-poisson": specify_model("TreeRegressor", "counts", family="poisson", random_state=0),
    "tree-tweedie": specify_model("TreeRegressor", "claims", family="tweedie", random_state=0),
    "boosted": specify_model("BoostedRegressor", "real", "feature order", **_BOOSTED),
    "boosted-gamma": specify_model("BoostedRegressor", "positive", "feature order", family="gamma", **_BOOSTED),
    "neural": specify_model("NeuralRegressor", "real", "feature order", **_NEURAL),
    "neural-several": specify_model("NeuralRegressor", "several", "feature order", family="student_t", **_NEURAL),
    "neural-poisson": specify_model("NeuralRegressor", "counts", "feature order", family="poisson", **_NEURAL),
}


# Each estimator, with the options that read their input in another way.
REPRESENTATIVE_MODELS = [
    *("normal", "normal-shrinkage-auto", "normal-missing", "t-several", "t-separate", "glm-poisson", "multinomial"),
    *("bayes-several", "joint-normal", "joint-t-missing", "distributional-several", "distributional-gamma"),
    *("tree-several", "boosted", "neural-several"),
]
FUNCTIONS = {
    "fit_normal": (pr.fit_normal, "several", {}),
    "fit_student_t": (pr.fit_student_t, "real", {}),
    "fit_glm": (pr.fit_glm, "claims", {"family": "tweedie"}),
    "fit_glm-multinomial": (pr.fit_glm, "classes", {"family": "multinomial"}),
    "fit_glm-columns": (pr.fit_glm, "several", {"family": "normal"}),
    "fit_glm_path": (pr.fit_glm_path, "counts", {"family": "poisson", "n_alphas": 3}),
    "fit_bayes": (pr.fit_bayes, "real", {}),
    "fit_joint": (pr.fit_joint, "real", {}),
    "fit_rolling": (functools.partial(pr.fit_rolling, pr.fit_normal), "several", {"window": ROWS - 2}),
}


def _call_function(name, X, y, sample_weight=None):
    """Return the result, or the last of a sequence."""
    function, _, options = FUNCTIONS[name]
    result = function(X, y, sample_weight=sample_weight, **options)
    return result if hasattr(result, "predict") else list(result)[-1]


# Every entry point: a call fit(X, y, sample_weight=None), and valid outputs for it.
CALLS = {name: (MODELS[name].fit, MODELS[name].y) for name in REPRESENTATIVE_MODELS} | {
    name: (functools.partial(_call_function, name), OUTPUTS[outputs]) for name, (_, outputs, _) in FUNCTIONS.items()
}


@functools.cache
def get_reference_fit(name, weighted=False):
    return MODELS[name].fit(X, MODELS[name].y, WEIGHTS if weighted else None)


def compute_log_scores(fit, X, y):
    """Return each row's log score, which depends on every fitted parameter. Missing values are scored as 0."""
    scores = fit.predict_dist(X).log_score(np.nan_to_num(y) if type(y) is np.ndarray and y.dtype == float else y)
    return scores.reshape(len(scores), -1).sum(axis=1)
