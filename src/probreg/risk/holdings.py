"""The holdings of a backtest's portfolios: fixed, given for each row, or computed from each forecast."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
lazy from scipy.linalg import cho_solve

from probreg._runtime.threads import limit_blas_threads
from probreg._typing import BoolArray, FloatArray, IndexArray
from probreg._validation import Names, as_numbers, get_column_names, require_choice
from probreg.distributions.base import Distribution
from probreg.distributions.multivariate_base import Elliptical
from probreg.distributions.multivariate_inputs import get_output_labels
from probreg.errors import SingularScatterError
from probreg.risk.forecasts import Period
from probreg.risk.portfolio import PortfolioWeights, as_portfolio, require_joint_distribution, select_single_row

type HoldingsFunction = Callable[[Any, Distribution], PortfolioWeights]
type Portfolio = PortfolioWeights | HoldingsFunction | Literal["equal", "minimum_variance"] | None

# The least fraction of an output's standard deviation that the outputs before it must leave unexplained.
_MIN_PIVOT = 1e-7


def compute_minimum_variance_weights(distribution: Distribution) -> FloatArray:
    """Return the holdings that sum to 1 and have the least variance. They may be negative.

    Parameters
    ----------
    distribution : Distribution
        The joint distribution of one row of returns. For a t without a variance, the scale is minimized.

    Returns
    -------
    ndarray of shape (outputs,)

    Examples
    --------
    >>> returns = pr.distributions.MultivariateNormal([0.0, 0.0], [[1.0, 0.0], [0.0, 3.0]])
    >>> pr.risk.compute_minimum_variance_weights(returns)
    array([0.75, 0.25])
    """
    joint = select_single_row(require_joint_distribution(distribution))
    matrix = joint.scatter if isinstance(joint, Elliptical) else joint.cov()
    with limit_blas_threads(len(matrix) ** 3 / 3):
        try:
            lower = np.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            lower = np.zeros_like(matrix)
        if not (lower.diagonal() > _MIN_PIVOT * np.sqrt(matrix.diagonal())).all():
            raise SingularScatterError(
                "The covariance is singular, so there is no unique minimum-variance portfolio. Remove constant or "
                'duplicated outputs, or fit with shrinkage="auto".'
            )
        direction = cho_solve((lower.T, False), np.ones(len(matrix)), check_finite=False)
    return direction / direction.sum()


@dataclasses.dataclass(frozen=True)
class ScheduledHoldings:
    """Holdings that are known before the backtest, as rows x outputs, oldest first."""

    table: FloatArray

    def compute_holdings(self, period: Period, is_held: BoolArray) -> FloatArray:
        """Return the period's rows x fitted outputs, with 0 where `is_held` is False."""
        return np.where(is_held, self.table[period.rows, period.columns], 0)


@dataclasses.dataclass(frozen=True)
class ForecastHoldings:
    """Holdings that a function computes from the fit and the forecast of the outputs that can be held."""

    function: HoldingsFunction
    label: str
    names: Names

    def compute_holdings(self, period: Period, is_held: BoolArray) -> FloatArray:
        """Return the period's rows x fitted outputs, with 0 where `is_held` is False."""
        holdings = np.zeros(is_held.shape)
        for row, mask in enumerate(is_held):
            if row and period.has_constant_forecast and np.array_equal(mask, is_held[row - 1]):
                holdings[row] = holdings[row - 1]
            elif mask.any():
                forecast = period.get_row_forecast(row)
                weights = self.function(period.fit, forecast if mask.all() else forecast.marginal(mask))
                try:
                    holdings[row] = self._read_weights(weights, mask, period)
                except ValueError as error:
                    source = f"The function in {self.label} returned invalid holdings for row {period.rows.start + row}"
                    raise ValueError(f"{source}: {error}") from error
        return holdings

    def _read_weights(self, weights: PortfolioWeights | None, mask: BoolArray, period: Period) -> FloatArray:
        if weights is None:
            raise ValueError("it returned None. Return one weight for each output.")
        holdings = np.zeros(len(mask))
        if isinstance(weights, Mapping) or (self.names and get_output_labels(weights)):
            names = self.names and tuple(np.array(self.names, object)[period.columns])
            vector = as_portfolio(weights, len(mask), names)
        elif (array := as_numbers(weights, "weights")).shape == (mask.sum(),):
            holdings[mask] = as_portfolio(array, len(array), None)
            return holdings
        else:
            vector = as_portfolio(array, len(mask), None)
        if vector.ndim != 1:
            raise ValueError(f"weights has the shape {vector.shape}. Return one weight for each output.")
        return np.where(mask, vector, holdings)


def is_row_table(weights: Any) -> bool:
    """Return whether a portfolio has holdings for each row."""
    return np.ndim(weights) == 2


def read_portfolio(
    weights: Portfolio, label: str, y: object, shape: tuple[int, ...], order: IndexArray | None
) -> ScheduledHoldings | ForecastHoldings:
    """Return the holdings of one portfolio, for the rows of `y` in `order`. `label` names it in errors."""
    if weights is not None and shape[1] == 1:
        raise ValueError(f"y has one output, so there is no portfolio to weight. Leave {label} out, or scale y.")
    names = get_column_names(y)
    if isinstance(weights, str):
        require_choice(label, weights, ("equal", "minimum_variance"))
        if weights == "minimum_variance":
            return ForecastHoldings(lambda fit, forecast: compute_minimum_variance_weights(forecast), label, names)
        weights = None
    if callable(weights):
        try:
            inspect.signature(weights).bind(None, None)
        except TypeError:
            raise ValueError(f"The function in {label} must take two arguments: function(fit, forecast).") from None
        return ForecastHoldings(weights, label, names)
    holdings = as_portfolio(weights, shape[1], names)
    if holdings.ndim == 1:
        return ScheduledHoldings(np.broadcast_to(holdings, shape))
    if len(holdings) != shape[0]:
        raise ValueError(f"{label} has {len(holdings)} rows, and y has {shape[0]}. Give one portfolio, or one a row.")
    return ScheduledHoldings(holdings if order is None else holdings[order])
