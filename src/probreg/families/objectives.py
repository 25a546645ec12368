"""A family as a custom objective for LightGBM and XGBoost."""

import dataclasses
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from probreg._validation import as_numbers, as_row_values
from probreg.families.base import Family
from probreg.families.registry import get_family


@runtime_checkable
class BoosterData(Protocol):
    """A LightGBM `Dataset` or an XGBoost `DMatrix`."""

    def get_label(self) -> object: ...
    def get_weight(self) -> object: ...


@dataclasses.dataclass(frozen=True)
class BoostingObjective:
    """A family's gradient and Hessian, in the form that LightGBM and XGBoost call.

    Pass it as `objective`, to either library's `train` (`obj` in XGBoost's) or to its scikit-learn estimators. The
    booster's raw output is then the family's predictors: `family.mean` and `family.distribution` take it.

    Parameters
    ----------
    family : str or Family
        With several predictors, set the booster's `num_class` to `family.n_predictors`.
    expected : bool
        Give Fisher's information, which is always positive, as the Hessian. Otherwise give the second derivative.
    """

    family: Family
    expected: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "family", get_family(self.family))

    def __call__(
        self, first: ArrayLike, second: ArrayLike | BoosterData, sample_weight: ArrayLike | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient and the Hessian's diagonal, given (predictors, data set) or (y, predictors, weights)."""
        y, predictors, weights = (
            _read_data(first, second) if isinstance(second, BoosterData) else (first, second, sample_weight)
        )
        _, score, information = self._compute_derivatives(y, predictors, weights)
        shape = np.shape(predictors)
        return np.negative(score, out=score).reshape(shape), information.reshape(shape)

    def metric(self, predictors: ArrayLike, data: BoosterData) -> tuple[str | float | bool, ...]:
        """Return the mean loss, as LightGBM's `feval` or XGBoost's `custom_metric`.

        Parameters
        ----------
        predictors : array_like of shape (rows,) or (rows, n_predictors)
            The parameters of each row, on the scale of their links.
        data : lightgbm.Dataset or xgboost.DMatrix
            The booster's data set, which holds the outcomes and the weights.

        Returns
        -------
        tuple
            The metric's name and value, and for LightGBM False, since lower is better.
        """
        y, predictors, weights = _read_data(predictors, data)
        mean = self._compute_derivatives(y, predictors, weights)[0].sum() / (
            len(y) if weights is None else weights.sum()
        )
        return (f"{self.family.name}_loss", float(mean), False)[: 3 if hasattr(data, "get_init_score") else 2]

    def _compute_derivatives(
        self, y: ArrayLike, predictors: ArrayLike, weights: ArrayLike | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        y = as_numbers(y, "y")
        weights = None if weights is None else as_row_values(weights, "sample_weight", len(y))
        result = self.family.derivatives(y, predictors, weights, expected=self.expected, diagonal=True)
        if not np.isfinite(result[0].sum()):
            self.family.require_domain(y, weights)
            raise ValueError(
                f"The booster's output gives no valid mean in row {np.argmin(np.isfinite(result[0]))}. Start it from "
                "valid predictors (init_score or base_score), lower the learning rate, or use the default link."
            )
        return result


def _read_data(predictors: ArrayLike, data: BoosterData) -> tuple[np.ndarray, ArrayLike, np.ndarray | None]:
    y, weights = np.asarray(data.get_label()), data.get_weight()
    row_count = np.shape(predictors)[0]
    y = y if len(y) == row_count else y.reshape(row_count, -1)
    return y, predictors, None if weights is None or np.asarray(weights).size == 0 else np.asarray(weights, dtype=float)
