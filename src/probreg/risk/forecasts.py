"""What one fit of a backtest forecasts for the rows that follow it."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from probreg._data.observations import ObservationData
from probreg._typing import FloatArray, Tail
from probreg._validation import as_label_array
from probreg.distributions.base import Distribution
from probreg.distributions.multivariate import MultivariateNormal
from probreg.risk.portfolio import compute_scenario_moments, compute_scenario_risk, require_joint_distribution


def _project_holdings(distribution: Distribution, holdings: FloatArray) -> Distribution:
    """Return the distribution of one portfolio, or of one for each row."""
    if not distribution.event_shape and holdings.shape[-1] == 1:
        return distribution
    return require_joint_distribution(distribution).project(holdings, by_row=holdings.ndim == 2)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Period:
    """A fit and the rows that it forecasts. The risk measures are exact.

    Attributes
    ----------
    rows, columns : slice or ndarray
        The rows of `y`, and the outputs that the fit has.
    conditional : Distribution
        Each row's distribution given its `X`, for the log score.
    forecast : Distribution
        Each row's distribution given what is known before it.
    """

    fit: Any
    rows: slice
    columns: Any = slice(None)
    observations: ObservationData
    conditional: Distribution
    forecast: Distribution
    has_constant_forecast: bool = False

    def get_row_forecast(self, row: int) -> Distribution:
        return self.forecast[row]

    def compute_risk(self, holdings: FloatArray, levels: tuple[float, ...], tail: Tail) -> FloatArray:
        """Return (value at risk, expected shortfall) x levels x portfolios x rows, for portfolios x rows x outputs."""
        # The portfolios of a single row are projected in one call.
        batches = holdings.swapaxes(0, 1) if holdings.shape[1] == 1 else holdings
        risk = np.empty((2, len(levels), *batches.shape[:2]))
        for batch_index, batch in enumerate(batches):
            portfolio = _project_holdings(self.forecast, batch)
            for index, level in enumerate(levels):
                risk[0, index, batch_index] = np.ravel(portfolio.value_at_risk(level, tail=tail))
                risk[1, index, batch_index] = np.ravel(portfolio.expected_shortfall(level, tail=tail))
        return risk.reshape(2, len(levels), *holdings.shape[:2])


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class SimulatedPeriod(Period):
    """A period whose factors are not known in advance. The risk measures come from draws of them."""

    factors: FloatArray
    rng: np.random.Generator

    @functools.cached_property
    def _shared_prediction(self) -> Distribution:
        return self.fit.predict_dist(self.factors, **self.observations.get_arguments())

    def _predict_row(self, row: int) -> Distribution:
        """Return a row's distribution at each draw of the factors."""
        if self.has_constant_forecast:
            return self._shared_prediction
        observations = self.observations.map_values(
            lambda values, name: as_label_array(values, name) if np.ndim(values) else values
        )
        repeated = observations.select_rows(np.full(len(self.factors), row))
        return self.fit.predict_dist(self.factors, **repeated.get_arguments())

    def _iterate_spans(self, row_count: int) -> Iterator[slice]:
        step = row_count if self.has_constant_forecast else 1
        return (slice(start, start + step) for start in range(0, row_count, step))

    def get_row_forecast(self, row: int) -> Distribution:
        prediction = require_joint_distribution(self._predict_row(row))
        return MultivariateNormal(*compute_scenario_moments(prediction), prediction.names)

    def compute_risk(self, holdings: FloatArray, levels: tuple[float, ...], tail: Tail) -> FloatArray:
        risk = np.empty((2, len(levels), *holdings.shape[:2]))
        for span in self._iterate_spans(holdings.shape[1]):
            prediction = self._predict_row(span.start)
            vectors, indices = np.unique(holdings[:, span].reshape(-1, holdings.shape[2]), axis=0, return_inverse=True)
            draws = (_project_holdings(prediction, vector).sample(rng=self.rng) for vector in vectors)
            measures = [[compute_scenario_risk(values, None, level, tail) for level in levels] for values in draws]
            risk[..., span] = np.transpose(measures)[..., indices.reshape(len(holdings), -1)]
        return risk
