"""Draw outcomes of the continuous families with NumPy alone. `predictor` is the first one of each family."""

import numpy as np
from scipy import special


def sample_lognormal(rng, predictor, scale=0.6):
    return rng.lognormal(predictor, scale)


def sample_weibull(rng, predictor, scale=0.6):
    return np.exp(predictor) * rng.weibull(1 / scale, len(predictor))


def sample_loglogistic(rng, predictor, scale=0.35):
    return np.exp(rng.logistic(predictor, scale))


def sample_generalized_pareto(rng, predictor, shape=0.25):
    return np.exp(predictor) * np.expm1(shape * rng.exponential(size=len(predictor))) / shape


def sample_gb2(rng, predictor, scale=0.4, p=1.5, q=1.2):
    return np.exp(predictor) * (rng.gamma(p, size=len(predictor)) / rng.gamma(q, size=len(predictor))) ** scale


def sample_skew_t(rng, predictor, skew=1.5, df=6):
    magnitude = np.abs(rng.standard_t(df, len(predictor)))
    return predictor + magnitude * np.where(rng.random(len(predictor)) < 1 / (1 + skew**2), -1 / skew, skew)


def sample_box_cox_t(rng, predictor, scale=0.2, power=-0.5, df=6):
    t = rng.standard_t(df, len(predictor))
    while (is_rejected := scale * power * t <= -1).any():
        t[is_rejected] = rng.standard_t(df, is_rejected.sum())
    return np.exp(predictor + np.log1p(scale * power * t) / power)


def sample_beta(rng, predictor, precision=12):
    mean = special.expit(predictor)
    return rng.beta(mean * precision, (1 - mean) * precision).clip(1e-300, 1 - 1e-16)


# Each family's sampler, and the range of each of its options that real data cover.
CONTINUOUS_FAMILIES = {
    "lognormal": (sample_lognormal, {"scale": (0.05, 2)}),
    "weibull": (sample_weibull, {"scale": (0.05, 2)}),
    "loglogistic": (sample_loglogistic, {"scale": (0.05, 2)}),
    "generalized_pareto": (sample_generalized_pareto, {"shape": (-0.4, 1)}),
    "gb2": (sample_gb2, {"scale": (0.15, 1.2), "p": (0.3, 8), "q": (0.3, 8)}),
    "skew_t": (sample_skew_t, {"skew": (0.33, 3), "df": (1.5, 50)}),
    "box_cox_t": (sample_box_cox_t, {"scale": (0.05, 0.5), "power": (-1.5, 2), "df": (2, 50)}),
    "beta": (sample_beta, {"precision": (2, 300)}),
}


def sample_family(name, rng, predictor, **options):
    return CONTINUOUS_FAMILIES[name][0](rng, predictor, **options)


def simulate_random_problem(name, seed):
    """Return X and y, with a random size and random parameters. Positive ones are uniform in their log."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rng.choice([100, 200, 500]), rng.integers(1, 5)))
    options = {
        key: np.exp(rng.uniform(np.log(low), np.log(high))) if low > 0 else rng.uniform(low, high)
        for key, (low, high) in CONTINUOUS_FAMILIES[name][1].items()
    }
    return X, sample_family(name, rng, 0.5 + X @ rng.normal(0, 0.3, X.shape[1]), **options)
