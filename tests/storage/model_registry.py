"""One small model of every kind that can be saved. The data come from arithmetic, so they never change."""

import numpy as np
import pandas as pd

import probreg as pr
from probreg.distributions.shocks.constraints import Unmixing
from probreg.distributions.shocks.shocks import CommonShock, Shocks


def generate_uniform(seed):
    """Return numbers that look uniform on (0, 1)."""
    return (np.arange(1, 121) ** 2 * np.sqrt(seed + 0.5)) % 1


X = np.column_stack([generate_uniform(1), generate_uniform(2)])
NOISE = np.column_stack([np.tan(2.9 * (generate_uniform(seed) - 0.5)) for seed in (3, 5, 6, 7)])
OUTPUTS = X[:, :1] + NOISE + NOISE[:, :1] / 2
REAL = OUTPUTS[:, 0]
POSITIVE = -np.log(generate_uniform(8)) * (1 + X[:, 0])
COUNTS = np.floor(POSITIVE * 1.5)
LABELS = np.array(["low", "mid", "top"])[np.minimum(COUNTS, 2).astype(int)]
GROUPS = np.where(generate_uniform(12) < 0.5, "north", "south")
FRAME = pd.DataFrame(
    {
        "age": X[:, 0],
        "car size": X[:, 1],
        "area": np.array(["a", "b", "c"])[(3 * generate_uniform(9)).astype(int)],
        "new": generate_uniform(10) < 0.5,
    }
)
PANEL = FRAME.assign(company=np.arange(120) % 12)
EXPOSED = FRAME.assign(years=0.5 + generate_uniform(11))
FORMULA = "bs(age, df=4) + poly(`car size`, 2):new + C(area, contr.sum) + log(1 + age) + cr(`car size` * age, df=3)"


def create_function_case(name, y, **options):
    return lambda: getattr(pr, name)(X, y, **options), X, y


def create_estimator_case(name, y, inputs=FRAME, **options):
    return lambda: getattr(pr, name)(**options).fit(inputs, y), inputs, y


# Each entry is a function that fits the model, and the inputs and outputs on which it is checked.
MODELS = {
    "normal": create_function_case("fit_normal", OUTPUTS),
    "normal-diagonal": create_function_case("fit_normal", OUTPUTS, structure="diagonal"),
    "student-t": create_function_case("fit_student_t", REAL),
    "student-t-factor": create_function_case("fit_student_t", OUTPUTS, df=4, structure="factor", n_factors=1),
    "student-t-apart": create_function_case("fit_student_t", OUTPUTS, joint=False),
    "joint": create_function_case("fit_joint", REAL, df=4),
    "bayes": create_function_case("fit_bayes", OUTPUTS),
    "glm-normal": create_function_case("fit_glm", REAL, family="normal"),
    "glm-binomial": create_function_case("fit_glm", 1.0 * (COUNTS > 0), family="binomial", link="probit"),
    "glm-poisson": create_function_case("fit_glm", COUNTS, family="poisson", alpha=0.01, l1_ratio=0.5),
    "glm-gamma": create_function_case("fit_glm", POSITIVE, family="gamma"),
    "glm-inverse-gaussian": create_function_case("fit_glm", POSITIVE, family="inverse_gaussian"),
    "glm-tweedie": create_function_case("fit_glm", POSITIVE * (COUNTS > 0), family="tweedie"),
    "glm-negative-binomial": create_function_case("fit_glm", COUNTS, family="negative_binomial"),
    "glm-multinomial": create_function_case("fit_glm", LABELS, family="multinomial"),
    "glm-columns": create_function_case("fit_glm", np.column_stack([COUNTS, COUNTS[::-1]]), family="poisson"),
    "glm-path": (lambda: pr.fit_glm_path(X, COUNTS, family="poisson", l1_ratio=1, n_alphas=3), X, COUNTS),
    "glm-groups": create_function_case("fit_glm", COUNTS, family="poisson", groups=GROUPS),
    "student-t-groups": create_function_case("fit_student_t", OUTPUTS, df=4, groups=GROUPS),
    "NormalRegressor": create_estimator_case("NormalRegressor", OUTPUTS, cov_type="robust"),
    "NormalRegressor-levels": create_estimator_case(
        "NormalRegressor", REAL, FRAME.join(pd.Series(np.arange(120) % 20, name="firm")), formula="C(firm)"
    ),
    "NormalRegressor-eliminated-levels": create_estimator_case(
        "NormalRegressor", REAL, FRAME.join(pd.Series(np.arange(120) % 40, name="firm")), formula="C(firm)"
    ),
    "NormalRegressor-chunks": (lambda: pr.NormalRegressor().partial_fit(FRAME, REAL), FRAME, REAL),
    "StudentTRegressor": create_estimator_case("StudentTRegressor", REAL, df=4),
    "BayesianRegressor": create_estimator_case("BayesianRegressor", REAL),
    "GLMRegressor": create_estimator_case(
        "GLMRegressor", COUNTS, EXPOSED, family="poisson", formula=FORMULA, exposure="years"
    ),
    "GLMRegressor-additive": create_estimator_case(
        "GLMRegressor", COUNTS, family="poisson", formula="s(age, k=5) + cut(`car size`, quantiles=3) + re(area:new)"
    ),
    "GLMRegressor-random-slopes": create_estimator_case(
        "GLMRegressor", REAL, PANEL, formula="te(age, `car size`, k=3) + re(company, age) + re(area)"
    ),
    "GLMRegressor-fixed-effects": create_estimator_case(
        "GLMRegressor", COUNTS + 1, PANEL, family="poisson", formula="age + fe(company) + fe(area, new)"
    ),
    "DistributionalRegressor-additive": create_estimator_case(
        "DistributionalRegressor",
        POSITIVE,
        PANEL,
        family="weibull",
        formula={"loc": "s(age, k=4, monotone='increasing') + re(company)", "scale": "s(age, k=4, basis='cc')"},
    ),
    "GLMClassifier": create_estimator_case("GLMClassifier", LABELS),
    "JointNormal": create_estimator_case("JointNormal", OUTPUTS, X),
    "JointStudentT": create_estimator_case("JointStudentT", REAL, X, df=5),
    "DistributionalRegressor": create_estimator_case("DistributionalRegressor", POSITIVE, family="gamma"),
    "TreeRegressor": create_estimator_case("TreeRegressor", REAL, family="student_t", random_state=0),
    "BoostedRegressor": create_estimator_case("BoostedRegressor", REAL, n_estimators=5, num_leaves=4, random_state=0),
    "NeuralRegressor": create_estimator_case(
        "NeuralRegressor", REAL, hidden_layer_sizes=4, n_members=2, random_state=0
    ),
}
OUTCOMES_BY_FAMILY = {
    **dict.fromkeys(["lognormal", "weibull", "loglogistic", "generalized_pareto"], POSITIVE),
    "gb2": np.sqrt(POSITIVE / -np.log(generate_uniform(13))),
    "box_cox_t": np.exp(REAL / 10),
    "skew_t": REAL,
    "beta": POSITIVE / (1 + POSITIVE),
    "ordinal": np.minimum(COUNTS, 3),
    **{
        f"{kind}_{base}": np.floor(POSITIVE * 4) * (generate_uniform(13) < 0.7)
        for kind in ("zero_inflated", "hurdle")
        for base in ("poisson", "negative_binomial")
    },
}
MODELS |= {
    f"DistributionalRegressor-{family}": create_estimator_case("DistributionalRegressor", y, X[:, :1], family=family)
    for family, y in OUTCOMES_BY_FAMILY.items()
}
MODELS["DistributionalRegressor-censored"] = create_estimator_case(
    "DistributionalRegressor",
    np.minimum(POSITIVE, 2),
    FRAME.assign(alive=POSITIVE > 2),
    family="weibull",
    right_censored="alive",
)
# Three outputs and one factor, with dates so that the fit has a calendar.
DATES = pd.bdate_range("2020-01-01", periods=len(X))
RETURNS, FACTORS = pd.DataFrame(OUTPUTS[:, :3] / 100, DATES), pd.DataFrame({"index": X[:, 0] - 0.5}, DATES)
MODELS |= {
    "dynamic": (lambda: pr.fit_dynamic(FACTORS, RETURNS), FACTORS, RETURNS),
    "dynamic-single": create_function_case("fit_dynamic", REAL / 100),
    "DynamicRegressor": create_estimator_case("DynamicRegressor", RETURNS, FACTORS),
}
# These do not come from a fit, so that their fixtures stay valid if the fit's constants change.
MARKET_SHOCK = CommonShock(weights=np.array([0.5, 0.5]), means=np.array([-0.6, 0.6]), scales=np.array([0.8, 0.8]))
SHOCK_SUM = pr.distributions.MultivariateShockSum._from_loadings(
    np.array([0.1, 0.2]),
    np.array([[1, 1, 0], [0.5, 0, 2]]),
    Shocks(common=(MARKET_SHOCK,), df=np.array([4.0, 6.0]), mixing_scale=0.1, jump_probability=0.001),
    names=("a", "b"),
)
UNMIXED_SHOCK_SUM = pr.distributions.MultivariateShockSum._from_loadings(
    np.array([0.1, 0.2]),
    np.eye(2, 3),
    SHOCK_SUM.shocks,
    unmixing=Unmixing(
        matrix=np.eye(3, 2),
        left=np.zeros((3, 0)),
        right=np.zeros((0, 3)),
        output_scales=np.ones(2),
        shock_scales=np.ones(3),
        null_vectors=np.array([[0.0, 0.0, 1.0]]),
        log_determinant=0.0,
    ),
)
BACKTEST_GRID = pr.risk.BacktestGrid(
    portfolios=("book",),
    levels=(0.975, 0.99),
    backtests=tuple(
        pr.risk.Backtest(
            rows=np.arange(len(X)),
            log_scores=-POSITIVE,
            losses=REAL,
            value_at_risk=5 * level + X[:, 0],
            expected_shortfall=7 * level + X[:, 0],
            level=level,
            dates=DATES.to_numpy(),
            time_zone="UTC",
        )
        for level in (0.975, 0.99)
    ),
)

# The distributions that format 1 lacks, and that no fixture of a model contains.
DISTRIBUTIONS = {
    "BetaBinomial": pr.distributions.BetaBinomial([0.2, 0.7], 10, 0.1),
    "Beta": pr.distributions.Beta([0.2, 0.7], 0.1),
    "BoxCoxT": pr.distributions.BoxCoxT([2, 3], 0.1, 0.5, 6),
    "GB2": pr.distributions.GB2([0, 1], 0.5, 2, 3),
    "GeneralizedPareto": pr.distributions.GeneralizedPareto([1, 2], 0.3),
    "LogLogistic": pr.distributions.LogLogistic([0, 1], 0.3),
    "LogNormal": pr.distributions.LogNormal([0, 1], 0.5),
    "SkewT": pr.distributions.SkewT(5, [0, 1], 2, 1.5),
    "Weibull": pr.distributions.Weibull([0, 1], 0.5),
    "Ordinal": pr.distributions.Ordinal([[0.25, 0.25, 0.5], [0.5, 0.25, 0.25]]),
    "Hurdle": pr.distributions.Hurdle(pr.distributions.Poisson([3, 4]), 0.2),
    "ZeroInflated": pr.distributions.ZeroInflated(pr.distributions.Poisson([3, 4]), 0.2),
    "Layer": pr.distributions.Gamma([2, 3], 0.5).layer(1, 5),
    "Compound": pr.distributions.Compound(pr.distributions.Poisson([3, 4]), pr.distributions.Gamma(2, 0.5)),
    "PortfolioLoss": pr.distributions.Compound(pr.distributions.Poisson([3, 4]), pr.distributions.Gamma(2, 0.5)).sum(),
    "ScaledCount": pr.distributions.ScaledCount(pr.distributions.Poisson([3, 4]), [2, 0.5]),
    "MultivariateShockSum": SHOCK_SUM,
    "ShockSum": SHOCK_SUM.marginals(),
    "MultivariateShockSum-unmixed": UNMIXED_SHOCK_SUM,
}


def predict_distribution(name, model, rows=slice(None)):
    inputs = MODELS[name][1][rows]
    if name.endswith("-groups"):
        return model.predict_dist(inputs, groups=GROUPS[rows])
    return (model[-1] if name.endswith("-path") else model).predict_dist(inputs)


def compute_predictions(name, model):
    y, distribution = MODELS[name][2], predict_distribution(name, model, slice(8))
    return {"mean": distribution.mean().tolist(), "log_score": distribution.log_score(y[:8]).tolist()}
