"""The sequence of a backtest's fits: refitted on each window, or updated with each row."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from probreg._core.runtime.python_tasks import run_python_tasks
from probreg._data.observations import ObservationData
from probreg._runtime.threads import count_threads, create_thread_team, limit_task_threads, run_interruptible_call
from probreg._typing import DataLike, FloatArray
from probreg._validation import as_features, as_outputs
from probreg.distributions.base import Distribution
from probreg.inference.adapters import SupportsPrediction
from probreg.risk.forecasts import Period, SimulatedPeriod
from probreg.risk.portfolio import draw_factors
from probreg.timeseries.rolling import RollingFits, fit_rolling
lazy from probreg.linear.elliptical.result import EllipticalFit
lazy from probreg.timeseries.volatility.api import fit_dynamic
lazy from probreg.timeseries.volatility.inputs import read_dates
lazy from probreg.timeseries.volatility.result import DynamicFit

type FitFunction = Callable[..., SupportsPrediction]
type FactorModel = FitFunction | Literal["historical"] | None

# The options that `factor_model` inherits from `fit_function`.
_SHARED_OPTIONS = ("expanding", "half_life", "sample_weight", "weight_type", "parameter_uncertainty", "n_threads")
# The scatters of a batch are all in memory at once, with about four matrices for each.
_FITS_PER_THREAD, _MAX_BATCH_ELEMENTS = 2, 1 << 23


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class BacktestPlan:
    """The arguments of `backtest` that determine its forecasts, with the rows in time order."""

    fit_function: FitFunction
    X: DataLike | None
    y: DataLike
    row_count: int
    window: int
    step: int
    options: Mapping[str, Any]
    factor_model: FactorModel
    factor_options: object
    scenario_count: int
    rng: np.random.Generator

    @functools.cached_property
    def features(self) -> FloatArray:
        return as_features(self.X, self.row_count)

    def create_periods(self) -> tuple[Iterator[Period], int]:
        """Make the first fit. Return the periods, which are computed on demand, and their count."""
        if self.options.get("half_life") is not None and self.fit_function is fit_dynamic:
            raise ValueError(
                "half_life is for static fits. Leave it out, or pass correlation_half_life to fit_dynamic."
            )
        fits = fit_rolling(self.fit_function, self.X, self.y, window=self.window, step=self.step, **self.options)
        if self.window >= self.row_count:
            raise ValueError(f"window={self.window} leaves none of the {self.row_count} rows to score. Shorten it.")
        factor_options = _merge_factor_options(self.factor_model, self.factor_options, self.options)
        factor_options |= {"window": self.window, "step": self.step}
        factors = (
            None if self.factor_model is None else _forecast_factors(self.factor_model, self.features, factor_options)
        )
        first_fit = next(fits)
        if not hasattr(first_fit, "predict_dist"):
            raise ValueError(
                f"fit_function returned a {type(first_fit).__name__}, which has no predict_dist. Pass a function that "
                "returns one model, such as probreg.fit_glm."
            )
        if not isinstance(first_fit, DynamicFit):
            period_count = len(range(self.window, self.row_count, self.step))
            return self._iterate_windows(first_fit, fits, factors), period_count
        if self.factor_model is not None:
            raise ValueError("Leave factor_model out, since a dynamic model forecasts its own factors.")
        return self._iterate_updates(first_fit), self.row_count - self.window

    def _iterate_updates(self, fit: DynamicFit) -> Iterator[Period]:
        outputs = as_features(as_outputs(self.y))
        dates = read_dates(self.options.get("dates"), self.row_count, None, y=self.y, X=self.X)
        for row in range(self.window, self.row_count):
            rows, date = slice(row, row + 1), None if dates is None else dates[row]
            factors, forecast = self.features[rows] if fit.n_features else None, fit.predict_dist(None, date=date)
            try:
                conditional = forecast if factors is None else fit.predict_dist(factors, date=date)
                # The update comes first, so that an invalid row raises before it is scored.
                next_fit = fit.update(factors, outputs[rows], dates=date)
            except ValueError as error:
                raise ValueError(f"In the update with row {row}, counting from that row: {error}") from error
            yield Period(fit=fit, rows=rows, observations=ObservationData(), conditional=conditional, forecast=forecast)
            fit = next_fit

    def _iterate_windows(
        self,
        first_fit: SupportsPrediction,
        fits: RollingFits[SupportsPrediction],
        factors: Iterator[tuple[Distribution | FloatArray, FloatArray | None]] | None,
    ) -> Iterator[Period]:
        row_count = self.row_count
        observations = _get_prediction_inputs(self.options, row_count)
        has_row_inputs = any(map(np.ndim, observations.get_arguments().values()))
        starts = range(self.window, row_count, self.step)
        models: Iterator[Any] = itertools.islice(itertools.chain([first_fit], fits), len(starts))
        if isinstance(first_fit, EllipticalFit) and first_fit.parameter_uncertainty:
            models = _factorize_in_parallel(models, first_fit.scatter_model.size, self.options.get("n_threads"))
        for index, (start, fit) in enumerate(zip(starts, models, strict=True)):
            rows = slice(start, min(start + self.step, row_count))
            new_data = observations.select_rows(rows)
            conditional = fit.predict_dist(self.features[rows], **new_data.get_arguments())
            fields: dict[str, Any] = {
                "fit": fit,
                "rows": rows,
                "columns": slice(None) if self.options.get("min_history") is None else fits.outputs(index),
                "observations": new_data,
                "conditional": conditional,
                "forecast": conditional,
                "has_constant_forecast": not has_row_inputs and (factors is not None or not self.features.size),
            }
            if factors is None:
                yield Period(**fields)
            else:
                draws = draw_factors(None, *next(factors), self.scenario_count, self.rng)
                yield SimulatedPeriod(**fields, factors=draws, rng=self.rng)


def _factorize_in_parallel(
    fits: Iterator[EllipticalFit], output_count: int, n_threads: int | None
) -> Iterator[EllipticalFit]:
    """Yield the fits with their predictive scatters cached. Each needs a serial eigendecomposition."""
    work = 20.0 * output_count**3
    batch_size = min(_FITS_PER_THREAD * count_threads(n_threads, work), _MAX_BATCH_ELEMENTS // output_count**2)
    if batch_size <= _FITS_PER_THREAD:
        yield from fits
        return
    for batch in itertools.batched(fits, batch_size, strict=False):
        with create_thread_team(n_threads) as team:
            task = functools.partial(_cache_factorizations, batch)
            run_interruptible_call(functools.partial(run_python_tasks, team, task, len(batch)), work, team)
        yield from batch


def _cache_factorizations(fits: Sequence[EllipticalFit], index: int) -> None:
    # An error is raised again when the backtest reaches this fit.
    with limit_task_threads(1), contextlib.suppress(ValueError):
        fit = fits[index]
        fit.predict_dist(fit.centre[None]).log_score(fit.level)


def _get_prediction_inputs(options: Mapping[str, Any], row_count: int) -> ObservationData:
    """Return the inputs among `options` that `predict_dist` takes."""
    observations = ObservationData.from_arguments(options)
    weights = observations.sample_weight
    has_precision_weights = options.get("weight_type") == "precision" and np.shape(weights)[:1] == (row_count,)
    return dataclasses.replace(observations, clusters=None, sample_weight=weights if has_precision_weights else None)


def _merge_factor_options(factor_model: object, factor_options: object, options: Mapping[str, Any]) -> dict[str, Any]:
    overrides = {} if factor_options is None else factor_options
    if not isinstance(overrides, Mapping):
        raise ValueError(f'factor_options must be a dict such as {{"half_life": 20}}, not {overrides!r}.')
    if overrides and factor_model is None:
        raise ValueError("factor_options has no effect without factor_model. Pass both, or neither.")
    if fixed := sorted(overrides.keys() & {"window", "step"}):
        raise ValueError(f"factor_options cannot change {fixed[0]}. Give the factors a half_life, or expanding=True.")
    return {name: options[name] for name in _SHARED_OPTIONS if name in options} | dict(overrides)


def _get_window_rows(
    X: None,
    y: FloatArray,
    sample_weight: FloatArray | None = None,
    weight_type: str = "auto",
    parameter_uncertainty: bool = True,
    n_threads: int | None = None,
) -> tuple[FloatArray, FloatArray | None]:
    """Return the window's rows and weights. It has the signature of a fit function, for `fit_rolling`."""
    return y, sample_weight


def _forecast_factors(
    factor_model: FitFunction | str, features: FloatArray, options: Mapping[str, Any]
) -> Iterator[tuple[Distribution | FloatArray, FloatArray | None]]:
    """Return, for each window, the factors' distribution and None, or their past rows and those rows' weights."""
    if features.shape[1] == 0:
        raise ValueError("factor_model forecasts X, but X has no columns. Leave it out.")
    if callable(factor_model):
        return ((fit.predict_dist(None), None) for fit in fit_rolling(factor_model, None, features, **options))
    if not isinstance(factor_model, str) or factor_model != "historical":
        raise ValueError(f'factor_model must be a fit function or "historical", not {factor_model!r}.')
    return fit_rolling(_get_window_rows, None, features, **options)
