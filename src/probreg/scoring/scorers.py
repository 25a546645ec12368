"""The metrics as scikit-learn scorers."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, Literal, Protocol, Self, runtime_checkable

import numpy as np
lazy from sklearn.utils.metadata_routing import MetadataRequest

from probreg._data.observations import CENSORING_INPUT_NAMES, PREDICTION_INPUT_NAMES, ObservationData
from probreg._runtime.threads import limit_default_threads
from probreg._typing import DataLike, FloatArray, LabelsLike
from probreg._validation import as_number, as_weights, require_choice, require_same_index
from probreg._validation.options import has_precision_weights
from probreg.distributions.base import Distribution
from probreg.scoring.censoring import condition_on_bounds
from probreg.scoring.metrics import (
    coverage_error,
    cross_entropy,
    crps,
    energy_score,
    interval_coverage,
    interval_score,
    log_score,
)
from probreg.scoring.pipelines import find_final_model

type MetricName = Literal[
    "log_score", "cross_entropy", "crps", "energy_score", "interval_coverage", "coverage_error", "interval_score"
]
# The outcomes, their predictive distribution and their weights.
type ScoringData = tuple[np.ndarray, Distribution, FloatArray | None]

# Each metric, and the sign that makes higher better.
METRICS: dict[str, tuple[Callable[..., float], int]] = {
    "log_score": (log_score, 1),
    "cross_entropy": (cross_entropy, -1),
    "crps": (crps, -1),
    "energy_score": (energy_score, -1),
    "interval_coverage": (interval_coverage, 1),
    "coverage_error": (coverage_error, -1),
    "interval_score": (interval_score, -1),
}
_METADATA_NAMES = ("sample_weight", *PREDICTION_INPUT_NAMES, *CENSORING_INPUT_NAMES)


@runtime_checkable
class SupportsScoring(Protocol):
    """A model that prepares its own rows for scoring: it reads formulas, named columns, proportions and rates."""

    n_threads: int | None

    def __probreg_log_score__(self, X: DataLike | None, observations: ObservationData) -> float:
        """Return the weighted mean log score."""

    def __probreg_scoring_data__(self, X: DataLike | None, observations: ObservationData) -> ScoringData:
        """Return the arguments of a metric."""


def _predict_scoring_data(result: Any, X: object, observations: ObservationData) -> ScoringData:
    """Return the arguments of a metric for a model that has only `predict_dist`, such as a fit result."""
    y, sample_weight = observations.y, observations.sample_weight
    inputs = observations.get_arguments(PREDICTION_INPUT_NAMES)
    require_same_index(X=X, y=y)
    if has_precision_weights(result) and (weights := as_weights(sample_weight, len(y))) is not None:
        # Each row counts once. A row of weight 0 is excluded, so its dispersion is arbitrary.
        inputs["sample_weight"], sample_weight = np.where(weights, weights, 1.0), weights != 0
    distribution = result.predict_dist(X, **inputs)
    bounds = dataclasses.replace(observations, trials=None)  # a result is scored on counts, not on proportions
    return y, condition_on_bounds(distribution, y, bounds, as_weights(sample_weight, len(y))), sample_weight


@dataclasses.dataclass(repr=False)
class Scorer:
    """A metric in the form that scikit-learn's `scoring=` takes. Build one with `scorer`."""

    metric: str
    options: dict[str, float]
    requests: dict[str, bool | str | None]

    def __call__(
        self,
        estimator: object,
        X: DataLike | None,
        y: LabelsLike | None = None,
        sample_weight: DataLike | None = None,
        **inputs: DataLike | None,
    ) -> float:
        """Return the metric of the predictions for X, negated if it is a loss. `inputs` are those of `score`."""
        if unknown := inputs.keys() - _METADATA_NAMES:
            raise TypeError(f"{self!r} got an unexpected keyword argument {min(unknown)!r}.")
        observations = ObservationData(y=y, sample_weight=sample_weight, **inputs)
        model, X = find_final_model(estimator, X)
        if not isinstance(model, SupportsScoring):
            return self._compute_metric(*_predict_scoring_data(model, X, observations))
        if self.metric in ("log_score", "cross_entropy"):
            return model.__probreg_log_score__(X, observations)
        with limit_default_threads(model.n_threads):
            return self._compute_metric(*model.__probreg_scoring_data__(X, observations))

    def _compute_metric(self, y: np.ndarray, distribution: Distribution, weights: FloatArray | None) -> float:
        metric, sign = METRICS[self.metric]
        return sign * metric(y, distribution, sample_weight=weights, **self.options)

    def set_score_request(self, **requests: bool | str | None) -> Self:
        """Set which metadata the scorer receives under scikit-learn's routing.

        Parameters
        ----------
        **requests : bool, str or None
            For an argument of `score`, such as `exposure`: True, False, or the alias under which it is passed.

        Returns
        -------
        Scorer
            This scorer.
        """
        for name in requests:
            require_choice("The metadata", name, _METADATA_NAMES)
        self.requests = self.requests | requests
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        """Return scikit-learn's description of the metadata that this scorer takes."""
        request = MetadataRequest(owner=repr(self))
        for name, alias in self.requests.items():
            request.score.add_request(param=name, alias=alias)
        return request

    def _accept_sample_weight(self) -> bool:
        """scikit-learn's searches call this when routing is disabled."""
        return True

    def __repr__(self) -> str:
        return f"scorer({self.metric!r}{''.join(f', {name}={value!r}' for name, value in self.options.items())})"


def scorer(metric: MetricName = "log_score", **options: float) -> Scorer:
    """Return a metric as a scikit-learn scorer, which also accepts pipelines and searches.

    Under metadata routing the scorer takes `sample_weight`, `exposure`, `offset`, `trials` and the inputs of
    censoring and truncation whenever they are passed, unless `set_score_request` declines them.

    Parameters
    ----------
    metric : str, default "log_score"
        "log_score", "cross_entropy", "crps", "energy_score", "interval_score", "coverage_error" or
        "interval_coverage". The last is for reports only: a search that maximizes it selects the widest intervals.
    **options
        Passed to the metric, such as `coverage=0.8`.

    Returns
    -------
    Scorer
        It negates losses, because scikit-learn maximizes.

    Examples
    --------
    >>> X, y = np.arange(6.0)[:, None], np.array([0.1, 1.2, 1.9, 3.1, 3.8, 5.1])
    >>> pr.scoring.scorer("interval_coverage", coverage=0.99)(pr.fit_normal(X, y), X, y)
    1.0
    """
    require_choice("metric", metric, METRICS)
    accepted = set(inspect.signature(METRICS[metric][0]).parameters) & {"coverage"}
    if unknown := sorted(set(options) - accepted):
        raise ValueError(f"{metric} has no option {unknown[0]!r}.")
    if "coverage" in options:
        as_number("coverage", options["coverage"], 0, 1, closed="neither")
    return Scorer(metric=metric, options=options, requests=dict.fromkeys(_METADATA_NAMES, True))
