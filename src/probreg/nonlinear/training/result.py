"""What the results of boosting and of a neural ensemble share."""

import numpy as np
from numpy.typing import NDArray

from probreg._data.observations import ObservationData
from probreg._data.responses import read_new_row_inputs
from probreg._typing import DataLike, FloatArray
from probreg.distributions.base import Distribution
from probreg.families.distributional import Distributional
from probreg.families.predictive import require_binomial_response
from probreg.nonlinear.training.sample import Standardizer


class EnsembleFit:
    """Validates new rows, and passes their standardized features to a subclass."""

    units: Standardizer
    _allows_nan = False

    @property
    def family(self) -> Distributional:
        """The family, with its estimated df or power."""
        return self.units.family

    @property
    def output_names(self) -> tuple[str, ...] | None:
        """The names of the columns of y."""
        return self.units.output_names

    @property
    def has_fractional_response(self) -> bool:
        """Whether y held continuous proportions, so that `predict_dist` needs `trials`."""
        return self.units.has_fractional_response

    def predict(
        self,
        X: DataLike | None,
        *,
        offset: DataLike | None = None,
        exposure: DataLike | None = None,
        trials: DataLike | None = None,
    ) -> FloatArray:
        """Return the mean of the outputs for each row of X.

        Parameters
        ----------
        X : array_like of shape (rows, features)
            The features.
        offset, exposure, trials : float or array_like of shape (rows,), optional
            As in the fit. An offset or an exposure is required if the fit had one.

        Returns
        -------
        ndarray of shape (rows,), (rows, outputs) or (rows, classes)
        """
        return self._predict_mean(*self._read_rows(X, ObservationData(offset=offset, exposure=exposure, trials=trials)))

    def predict_dist(
        self,
        X: DataLike | None,
        *,
        offset: DataLike | None = None,
        exposure: DataLike | None = None,
        trials: DataLike | None = None,
    ) -> Distribution:
        """Return the distribution of the outputs for each row of X.

        Parameters
        ----------
        X : array_like of shape (rows, features)
            The features.
        offset, exposure, trials : float or array_like of shape (rows,), optional
            As in the fit. An offset or an exposure is required if the fit had one.

        Returns
        -------
        Distribution
            A batch with one distribution for each row. Several neural nets give a `Mixture`.
        """
        require_binomial_response(self, trials)
        row_inputs = ObservationData(offset=offset, exposure=exposure, trials=trials)
        return self._predict_distribution(*self._read_rows(X, row_inputs))

    def _read_rows(
        self, X: DataLike | None, row_inputs: ObservationData
    ) -> tuple[NDArray[np.float32], ObservationData]:
        features = self.units.read_features(X, self._allows_nan)
        return features, read_new_row_inputs(row_inputs, self.family, len(features), self.units.row_inputs)

    def _predict_mean(self, features: NDArray[np.float32], row_inputs: ObservationData) -> FloatArray:
        raise NotImplementedError

    def _predict_distribution(self, features: NDArray[np.float32], row_inputs: ObservationData) -> Distribution:
        raise NotImplementedError
