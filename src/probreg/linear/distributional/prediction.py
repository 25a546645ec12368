"""The predictive distribution of a family whose predictors were all estimated by maximum likelihood."""

from collections.abc import Callable
from typing import NamedTuple

from probreg._data.observations import ObservationData
from probreg._data.precision_weights import read_precision_weights
from probreg._data.responses import read_new_row_inputs
from probreg._typing import DataLike, FloatArray
from probreg._validation.weight_types import ResolvedWeightType
from probreg.distributions.base import Distribution
from probreg.families.distributional import Distributional
from probreg.families.predictive import RowUncertainty, mix_over_errors, require_binomial_response
lazy from probreg.linear.distributional.new_levels import (
    build_group_uncertainty,
    build_population_distribution,
    compute_population_mean,
)

# Takes the predictors with their offset, and the exposure or trials. It may shift the first predictor in place.
type UncertaintyFunction = Callable[[FloatArray, FloatArray | None], RowUncertainty]


class RowPredictors(NamedTuple):
    """The predictors of new rows."""

    values: FloatArray  # (rows, parameters)
    # The variance of the random effects over which each predictor is averaged, or None if there is none.
    group_variances: FloatArray | None = None
    new_level_variances: FloatArray | None = None  # the part of it that is no estimation error


class MaximumLikelihoodFit[Features]:
    """The prediction methods that a distributional regression and a tree share."""

    family: Distributional
    row_inputs: tuple[str, ...]
    output_names: tuple[str, ...] | None
    weight_type: ResolvedWeightType
    parameter_uncertainty: bool
    has_fractional_response: bool

    def _predict_locations(self, X: Features) -> RowPredictors:
        """Return predictors of shape (rows, parameters), of which only the locations need be set."""
        raise NotImplementedError

    def _predict_with_uncertainty(self, X: Features) -> tuple[RowPredictors, UncertaintyFunction]:
        """Return all predictors, and the function that computes their uncertainty."""
        raise NotImplementedError

    def predict(
        self,
        X: Features,
        *,
        offset: DataLike | None = None,
        exposure: DataLike | None = None,
        trials: DataLike | None = None,
    ) -> FloatArray:
        """Return the mean of the outputs for each row of X, which is infinite where the tail is too heavy for one.

        Parameters
        ----------
        X : array_like of shape (rows, features)
            The features. A distributional regression also takes a dict of them by parameter.
        offset, exposure, trials : float or array_like of shape (rows,), optional
            As in the fit. An offset or an exposure is required if the fit had one.

        Returns
        -------
        ndarray of shape (rows,), (rows, outputs) or (rows, classes)
        """
        predictors, group_variances, _ = self._predict_locations(X)
        predictors, size = self._apply_row_inputs(predictors, offset=offset, exposure=exposure, trials=trials)
        if group_variances is None:
            return self.family.mean(predictors, size)
        return compute_population_mean(self.family, predictors, size, group_variances)

    def predict_dist(
        self,
        X: Features,
        *,
        offset: DataLike | None = None,
        exposure: DataLike | None = None,
        trials: DataLike | None = None,
        sample_weight: DataLike | None = None,
    ) -> Distribution:
        """Return the distribution of the outputs for each row of X. Its mean is that of `predict`.

        The exceptions are a distributional regression that is overfitted or separated, which only this method shrinks,
        and one whose mean is an extrapolation from heavily censored outcomes.

        Parameters
        ----------
        X : array_like of shape (rows, features)
            The features. A distributional regression also takes a dict of them by parameter.
        offset, exposure, trials : float or array_like of shape (rows,), optional
            As in the fit. An offset or an exposure is required if the fit had one.
        sample_weight : float or array_like of shape (rows,), default 1
            Divides each row's dispersion. It requires a fit with precision weights.

        Returns
        -------
        Distribution
            A batch with one distribution for each row.
        """
        family = self.family
        require_binomial_response(self, trials)
        (predictors, group_variances, new_level_variances), compute_uncertainty = self._predict_with_uncertainty(X)
        predictors, size = self._apply_row_inputs(predictors, offset=offset, exposure=exposure, trials=trials)
        precisions = read_precision_weights(sample_weight, self.weight_type, len(predictors))
        # The mean alone determines the distribution of one trial, so estimation error does not widen it.
        is_single_trial = (family.is_categorical and family.n_location == family.n_predictors) or (
            family.accepts_trials and size is None and precisions is None
        )
        has_uncertainty = self.parameter_uncertainty and not is_single_trial
        uncertainty = compute_uncertainty(predictors, size) if has_uncertainty else None
        if uncertainty is not None and uncertainty.covariance is not None:
            distribution = mix_over_errors(
                lambda nodes: family.build_row_predictive(nodes, size, precisions, None),
                predictors,
                uncertainty.covariance,
            )
        elif group_variances is None:
            distribution = family.build_row_predictive(predictors, size, precisions, uncertainty)
        else:
            # A mixture needs the variance of known levels too, since its mean depends on it.
            is_mixture = family.mixes_group_effects and group_variances[:, 0].any()
            variances = group_variances if is_mixture else new_level_variances
            if uncertainty is None and variances is not None and (is_mixture or not is_single_trial):
                uncertainty = build_group_uncertainty(family, predictors, variances)
            distribution = build_population_distribution(
                family, predictors, size, precisions, uncertainty, group_variances
            )
        return family.with_names(distribution, self.output_names)

    def _apply_row_inputs(
        self, predictors: FloatArray, **row_inputs: DataLike | None
    ) -> tuple[FloatArray, FloatArray | None]:
        """Add the offset to `predictors` in place. Return them, and the exposure or trials."""
        inputs = read_new_row_inputs(ObservationData(**row_inputs), self.family, len(predictors), self.row_inputs)
        if inputs.offset is not None:
            predictors[:, 0] += inputs.offset
        return predictors, inputs.exposure_or_trials
