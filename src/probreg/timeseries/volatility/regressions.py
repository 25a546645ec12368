"""The regressions of the shocks' scales and tails, fitted to the out-of-sample records of the filters."""

import dataclasses
import math
import warnings
from typing import Self

import numpy as np

from probreg._runtime.tasks import list_row_spans, map_tasks
from probreg._runtime.threads import create_thread_team
from probreg._typing import FloatArray
from probreg.distributions.shocks.shocks import CommonShock, compute_specific_variances, compute_t_log_kernels
from probreg.distributions.shocks.transforms import MAX_DF, MIN_DF
from probreg.errors import ConvergenceWarning, SeparationWarning
from probreg.linear.distributional.api import DistributionalFit, fit_distributional
from probreg.linear.glm.api import fit_glm
from probreg.timeseries.volatility.buffers import RowBuffer
from probreg.timeseries.volatility.magnitudes import Features
from probreg.timeseries.volatility.uniform import UNIFORM_PRIOR_SLOPES

# The center of the ridge penalty on a common shock's slopes. It comes from the US market of 1980 to 2005.
_COMMON_PRIOR_SLOPES = np.array([-0.15, 0.7, 0.45, 0.1, -0.04, -0.24, 0.0])
# The levels' slopes are held firmly, so that a history of constant volatility does not rule out a change.
_COMMON_PRIOR_DEVIATIONS, _UNIFORM_PRIOR_DEVIATION = np.array([0.06, 0.06, 0.06, 0.06, 0.15, 0.15, 0.15]), 0.18
_SPECIFIC_PRECISION, _ROW_PRECISION = 10.0, 10.0
# The scale regression of a common shock uses this df. Its shape is fitted afterwards.
_COMMON_DF = 8.0
# Mean, log standard deviation, 1 / df and skew, for a shock that has been divided by its t scale.
_SHAPE_PRIOR_MEANS, _SHAPE_PRIOR_DEVIATIONS = np.array([0, 0.15, 0.165, -0.25]), np.array([0.035, 0.5, 0.04, 0.5])
_SHAPE_BOUNDS = np.array([[-50, -5, 0.025, -1.5], [50, 5, 0.25, 1.5]])
# A panel's common shocks have a power tail up to about 15 standard deviations. Beyond that no data say that it is
# heavier than the specific tails, and it must not explain one output's extreme move as a crash of all.
_PANEL_COMPONENT_COUNT, _SERIES_COMPONENT_COUNT = 11, 23
_SHAPE_ITERATIONS = 8
# The squared coefficient of variation of a clipped magnitude.
_MAGNITUDE_VARIANCE = 0.7
MIN_MIXING_SCALE, MAX_MIXING_SCALE = 0.03, 0.2
_JUMP_PROBABILITIES = (0.0001, 0.0005, 0.001, 0.002, 0.004)
_MIN_RECORD_COUNT = 10
_SPAN_SHOCK_COUNT = 4096
_MAX_STRETCH = 4.0


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class LinearPredictor:
    intercept: float
    slopes: FloatArray

    def compute_exponential(self, features: np.ndarray) -> FloatArray:
        """Return exp(intercept + features @ slopes)."""
        return np.exp(self.intercept + features @ self.slopes)


def _fit_t_regression(
    features: np.ndarray, y: np.ndarray, df: float | None, precision: float, n_threads: int | None
) -> DistributionalFit:
    """Fit the log-scale of y, and its log df if `df` is None, under a ridge penalty of this precision."""
    with warnings.catch_warnings():
        # Normal data send df to infinity, and the forecast bounds it.
        warnings.simplefilter("ignore", SeparationWarning)
        warnings.simplefilter("ignore", ConvergenceWarning)
        return fit_distributional(
            {"loc": None, "scale": features} | ({"df": features} if df is None else {}),
            y,
            family="normal" if df == math.inf else "student_t",
            df="varying" if df is None else "auto" if df == math.inf else df,
            alpha=precision / len(y),
            parameter_uncertainty=False,
            tol=1e-2,
            max_iter=20,
            n_threads=n_threads,
        )


def _fit_log_scale(
    features: np.ndarray, y: FloatArray, prior_slopes: FloatArray, deviations: FloatArray | float, df: float
) -> LinearPredictor:
    """Fit the log-scale of one series, with normal priors on its slopes."""
    if np.count_nonzero(y) < max(_MIN_RECORD_COUNT, len(y) / 2) or y.min() == y.max():
        return LinearPredictor(intercept=0.0, slopes=prior_slopes)
    fit = _fit_t_regression(features * deviations, y * np.exp(-features @ prior_slopes), df, 1.0, 1)
    return LinearPredictor(intercept=fit.intercept["scale"], slopes=prior_slopes + deviations * fit.coef["scale"])


def fit_shock_shape(
    values: FloatArray, component_count: int, multiplicity: float = 1.0
) -> tuple[float, float, CommonShock]:
    """Return the mean, the standard deviation and the shape of a noncentral t, by penalized scoring."""

    def compute_log_densities(parameters: FloatArray) -> FloatArray:
        mean, log_deviation, inverse_df, skew = parameters
        shock = CommonShock.from_noncentral_t(1 / inverse_df, skew, component_count)
        return shock.compute_log_density(((values - mean) * math.exp(-log_deviation)).clip(-50, 50)) - log_deviation

    parameters, precisions = _SHAPE_PRIOR_MEANS, _SHAPE_PRIOR_DEVIATIONS**-2.0 / multiplicity
    for _ in range(_SHAPE_ITERATIONS):
        log_densities = compute_log_densities(parameters)
        scores = (
            np.array([compute_log_densities(shifted) - log_densities for shifted in parameters + 1e-4 * np.eye(4)])
            * 1e4
        )
        gradient = scores.sum(axis=1) - precisions * (parameters - _SHAPE_PRIOR_MEANS)
        is_free = parameters != np.where(gradient > 0, _SHAPE_BOUNDS[1], _SHAPE_BOUNDS[0])
        step = np.linalg.solve(scores @ scores.T * np.outer(is_free, is_free) + np.diag(precisions), gradient * is_free)
        parameters = np.clip(parameters + step, *_SHAPE_BOUNDS)
        if step @ gradient < 1e-2:
            break
    return (
        float(parameters[0]),
        math.exp(parameters[1]),
        CommonShock.from_noncentral_t(1 / parameters[2], parameters[3], component_count),
    )


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class CommonRegression:
    """A common shock, over its long-term level, is its standard deviation times (`mean` + `shock`)."""

    log_deviation: LinearPredictor
    mean: float
    shock: CommonShock

    @classmethod
    def from_records(cls, features: Features, values: FloatArray, component_count: int) -> Self:
        is_observed = ~np.isnan(values)
        features, values = features[is_observed].astype(float), values[is_observed]
        log_scale = _fit_log_scale(features, values, _COMMON_PRIOR_SLOPES, _COMMON_PRIOR_DEVIATIONS, _COMMON_DF)
        mean, deviation, shock = fit_shock_shape(values / log_scale.compute_exponential(features), component_count)
        log_deviation = dataclasses.replace(log_scale, intercept=log_scale.intercept + math.log(deviation))
        return cls(log_deviation=log_deviation, mean=mean / deviation, shock=shock)


def build_row_features(mean_features: Features, common_features: Features) -> FloatArray:
    return np.concatenate([mean_features, common_features.mean(axis=-1)], axis=-1, dtype=float)


def build_uniform_features(variance_features: FloatArray, common_features: Features) -> FloatArray:
    return np.concatenate([variance_features, common_features.mean(axis=-1)], axis=-1, dtype=float)


def convert_to_mixing_scale(variance: float) -> float:
    """Return the scale of the logistic distribution that has this variance, within the supported range."""
    return min(max(math.sqrt(3 * max(variance, 0)) / math.pi, MIN_MIXING_SCALE), MAX_MIXING_SCALE)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class SpecificRegression:
    """The corrections to the prior scales of the specific shocks, which all outputs share."""

    row_log_scale: LinearPredictor  # on the features' means over the outputs
    log_scale: LinearPredictor  # on their deviations from those means
    log_df: LinearPredictor
    mixing_scale: float
    jump_probability: float
    log_stretch: LinearPredictor  # of the standard deviation in the uniform direction

    @classmethod
    def from_records(cls, records: RowBuffer, n_threads: int | None) -> Self:
        is_used = records.get_rows("row_levels") > 0

        def get_rows(name: str) -> np.ndarray:
            rows = records.get_rows(name)
            return rows if is_used.all() else rows[is_used]

        levels, common_features = get_rows("row_levels"), get_rows("common_features")
        row_features = build_row_features(get_rows("row_features"), common_features)
        uniform_features = build_uniform_features(get_rows("uniform_features"), common_features)
        uniform_prior = np.pad(UNIFORM_PRIOR_SLOPES, (0, common_features.shape[1]))
        shocks, features = get_rows("specific_shocks"), get_rows("specific_features")
        if len(levels) < _MIN_RECORD_COUNT:
            return cls(
                row_log_scale=LinearPredictor(intercept=0.0, slopes=np.zeros(row_features.shape[1])),
                log_scale=LinearPredictor(intercept=0.0, slopes=np.zeros(features.shape[2])),
                log_df=LinearPredictor(intercept=math.log(5), slopes=np.zeros(features.shape[2])),
                mixing_scale=convert_to_mixing_scale(0.15**2),
                jump_probability=_JUMP_PROBABILITIES[1],
                log_stretch=LinearPredictor(intercept=0.0, slopes=uniform_prior),
            )
        noise = _MAGNITUDE_VARIANCE / (get_rows("row_counts") - 1)
        row_log_scale = _fit_row_levels(row_features, levels, float(noise.mean()))
        predicted = row_log_scale.compute_exponential(row_features)
        # A row's own log-scale is its level's surprise, shrunk by the fraction that is not sampling noise.
        ratios = (levels / predicted).clip(0, 3)
        variance = max(float(np.average((ratios - 1) ** 2 - noise, weights=(noise + 0.02) ** -2)), 1e-4)
        fractions = variance / (variance + noise)
        mixing_scale = convert_to_mixing_scale(variance * fractions.mean())
        shocks = (shocks / (predicted * (1 + fractions * (ratios - 1)))[:, None]).ravel()
        features = features.reshape(len(shocks), -1)
        if np.isnan(shocks).any():
            features, shocks = features[~np.isnan(shocks)], shocks[~np.isnan(shocks)]
        fit = _fit_t_regression(features, shocks, None, _SPECIFIC_PRECISION, n_threads)
        log_scale, log_df = (
            LinearPredictor(intercept=fit.intercept[name], slopes=fit.coef[name]) for name in ("scale", "df")
        )

        jump_probability, mean_variance = _fit_jumps(log_scale, log_df, features, shocks, mixing_scale, n_threads)
        errors = get_rows("uniform_errors") / predicted / math.sqrt(mean_variance)
        return cls(
            row_log_scale=row_log_scale,
            log_scale=log_scale,
            log_df=log_df,
            mixing_scale=mixing_scale,
            jump_probability=jump_probability,
            log_stretch=_fit_log_scale(uniform_features, errors, uniform_prior, _UNIFORM_PRIOR_DEVIATION, math.inf),
        )

    def predict_shocks(self, features: Features, common_features: Features) -> tuple[FloatArray, FloatArray]:
        """Return rows x outputs: the factors that multiply the prior scales, and the df."""
        means = features.mean(axis=2)
        deviations = (features - means[..., None]).mT
        row_factors = self.row_log_scale.compute_exponential(build_row_features(means, common_features))
        return row_factors[:, None] * self.log_scale.compute_exponential(deviations), compute_df(
            self.log_df, deviations
        )

    def predict_stretch(self, variance_features: FloatArray, common_features: Features) -> float:
        stretch = self.log_stretch.compute_exponential(build_uniform_features(variance_features, common_features))
        return min(max(float(stretch), 1 / _MAX_STRETCH), _MAX_STRETCH)


def compute_df(log_df: LinearPredictor, features: np.ndarray) -> FloatArray:
    return np.exp(np.minimum(log_df.intercept + features @ log_df.slopes, 5)).clip(MIN_DF, MAX_DF)


def _fit_jumps(
    log_scale: LinearPredictor,
    log_df: LinearPredictor,
    features: Features,
    shocks: FloatArray,
    mixing_scale: float,
    n_threads: int | None,
) -> tuple[float, float]:
    """Return the most likely of a few jump probabilities, and the shocks' mean predicted variance under it.

    Each of those probabilities has its own table of transforms.
    """

    def evaluate_span(span: slice) -> tuple[FloatArray, FloatArray, FloatArray]:
        rows = features[span].astype(float)
        df, scales = compute_df(log_df, rows), log_scale.compute_exponential(rows)
        ratios = compute_t_log_kernels((shocks[span] / scales) ** 2, df, 0.5)[1]
        return df, scales, np.log1p(np.multiply.outer(_JUMP_PROBABILITIES, ratios - 1)).sum(axis=1)

    with create_thread_team(n_threads, 2.0 * features.size) as team:
        spans = map_tasks(team, evaluate_span, list_row_spans(len(shocks), len(shocks) // _SPAN_SHOCK_COUNT))
    df, scales, logliks = zip(*spans, strict=True)
    probability = _JUMP_PROBABILITIES[np.sum(logliks, axis=0).argmax()]
    variances = compute_specific_variances(np.concatenate(df), probability, mixing_scale)
    return probability, float(np.mean(np.concatenate(scales) ** 2 * variances))


def _fit_row_levels(features: FloatArray, levels: FloatArray, noise: float) -> LinearPredictor:
    alpha = _ROW_PRECISION * (noise + 0.02) / len(levels)
    fit = fit_glm(
        features,
        levels.clip(1e-3, 10),
        family="gamma",
        link="log",
        alpha=alpha,
        parameter_uncertainty=False,
        n_threads=1,
    )
    return LinearPredictor(intercept=float(fit.intercept), slopes=fit.coef)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Regressions:
    common: tuple[CommonRegression, ...]
    specific: SpecificRegression | None  # None for one output
    row_count: int

    @classmethod
    def from_records(cls, records: RowBuffer, has_specific_shocks: bool, n_threads: int | None) -> Self:
        features, values = records.get_rows("common_features"), records.get_rows("common_shocks")
        count = _PANEL_COMPONENT_COUNT if has_specific_shocks else _SERIES_COMPONENT_COUNT
        return cls(
            common=tuple(
                CommonRegression.from_records(features[..., k], values[:, k], count) for k in range(values.shape[1])
            ),
            specific=SpecificRegression.from_records(records, n_threads) if has_specific_shocks else None,
            row_count=len(values),
        )

    def predict_common_deviations(self, features: Features, levels: FloatArray) -> FloatArray:
        """Return the standard deviations of the common shocks, in the units of returns."""
        factors = [common.log_deviation.compute_exponential(features[..., k]) for k, common in enumerate(self.common)]
        return levels[..., -1, :] * np.stack(factors, axis=-1)
