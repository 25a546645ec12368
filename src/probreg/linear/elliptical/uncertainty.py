"""How the estimation error of a normal or Student t fit changes its predictive scale and degrees of freedom.

With n observations, k coefficients and the leverage h, a normal output follows t(n - k) with the squared scale
RSS / (n - k) * (1 + h). Everything here reduces to that case, and broadcasts over a batch of fits.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from probreg._linalg.weighted_leverage import compute_mixture_factor, compute_weighted_fit_effects
from probreg._typing import FloatArray

type Values = float | NDArray[Any]

# Residual degrees of freedom below this are rounding error in a sum of weights.
_MIN_RESIDUAL_DF = 1e-6


class SampleSize(NamedTuple):
    """The observations of one fit or of each fit in a batch. `row_count` is None unless the weights are relative.

    The effective size of relative weights holds for a few coefficients only: with more, rows of lower weight contribute
    too. `row_count` and `weight_histogram` describe those rows.
    """

    n_obs: Values
    row_count: Values | None = None
    weight_histogram: FloatArray | None = None
    ridge_column_count: int = 0  # the number of features, if they are penalized

    def scale_by(self, fraction: Values) -> SampleSize:
        """Return the size of a fraction of the rows."""
        row_count = None if self.row_count is None else np.multiply(self.row_count, fraction)
        return self._replace(n_obs=np.multiply(self.n_obs, fraction), row_count=row_count)

    def compute_fit_effects(self, coef_count: Values) -> tuple[FloatArray, FloatArray]:
        """Return the fraction of the error variance that stays in the residuals, and a new row's mean leverage."""
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            if self.row_count is None or self.weight_histogram is None:
                residual_df = np.subtract(self.n_obs, coef_count)
                return residual_df / self.n_obs, coef_count / residual_df
            return compute_weighted_fit_effects(coef_count, self.row_count, self.weight_histogram)

    def compute_residual_df(self, residual_fraction: FloatArray) -> FloatArray:
        """Return the degrees of freedom of a variance that is estimated from the residuals."""
        residual_df = residual_fraction * self.n_obs
        if self.ridge_column_count:
            # With more features than rows, a ridge shrinks all residuals alike, so most of them inform the variance.
            residual_df = np.maximum(residual_df, self.n_obs * (1 - np.divide(self.n_obs, self.ridge_column_count)))
        if self.ridge_column_count or self.row_count is not None:
            residual_df = np.maximum(residual_df, 1.0)
        return residual_df

    def compute_sample_df(self, coef_count: Values, output_count: int) -> FloatArray:
        """Return the degrees of freedom of the equally weighted scatter whose inverse is as biased."""
        residual = self.compute_fit_effects(coef_count)[0]
        if self.row_count is None or self.ridge_column_count:
            return self.compute_residual_df(residual)
        total = np.minimum(np.add(coef_count, output_count), self.row_count)
        with np.errstate(divide="ignore", invalid="ignore"):
            return (total - coef_count) / (1 - self.compute_fit_effects(total)[0] / residual)


class Correction(NamedTuple):
    """A row's predictive scatter is a multiple of the fit's, which depends on the row's leverage and precision."""

    df: Any
    variance_factor: Any = 1.0
    leverage_factor: Any = 0.0

    def compute_factors(self, leverage: Values, precision: Values) -> Any:
        """Return each row's multiple."""
        return self.variance_factor / precision + self.leverage_factor * leverage


def _compute_leverage_effects(size: SampleSize, coef_count: Values) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return `size.compute_fit_effects`, and the ratio of a row's leverage to the one that the information implies."""
    residual, mean_leverage = size.compute_fit_effects(coef_count)
    if size.row_count is None:
        residual = np.where(residual * size.n_obs > _MIN_RESIDUAL_DF, residual, np.nan)
        return residual, mean_leverage, residual / residual
    residual = np.where(np.subtract(size.row_count, coef_count) > _MIN_RESIDUAL_DF, residual, np.nan)
    return residual, mean_leverage, mean_leverage * residual * size.n_obs / np.maximum(coef_count, _MIN_RESIDUAL_DF)


def _compute_degeneracy_factor(
    residual: FloatArray, coef_count: Values, inverse_df: FloatArray, output_count: int
) -> Values:
    """Return the decrease of a t's squared scale, beyond first order, as the coefficients near interpolating its rows.

    One output's scale vanishes where `proximity` reaches 1. The constants were fitted to simulations with `df` from 1.5
    to 30, up to 0.8 coefficients for each row, and 1 to 10 outputs.
    """
    slope_fraction = 1 - 1 / np.maximum(coef_count, 1)
    proximity = slope_fraction * (1 - residual) / residual * inverse_df * output_count**0.3
    return np.exp(12 * np.minimum(proximity, 1) ** 2.5)


def compute_correction(
    size: SampleSize, coef_count: Values, df: Values, output_count: int = 1, factor_count: int | None = None
) -> Correction:
    """Return the correction of each fit, which is NaN for one without residual degrees of freedom.

    `factor_count` is the rank of a factor scatter, 0 for a diagonal one and None for a full one.
    """
    residual, mean_leverage, leverage_ratio = _compute_leverage_effects(size, coef_count)
    residual_df, inverse_df = size.compute_residual_df(residual), 1 / np.asarray(df)
    if size.row_count is not None:
        # The heaviest rows are fitted closely, which spreads the residuals' weight over more rows (Satterthwaite).
        residual_df = np.maximum(residual_df, coef_count / np.where(mean_leverage > 0, mean_leverage, np.inf))
    # The first-order effect of the coefficients' error on a t's squared scale, relative to its effect on a normal's.
    sensitivity = (1 + 2 * inverse_df) * (1 + (output_count + 2) * inverse_df) / (1 + (output_count + 4) * inverse_df)
    degeneracy_factor: Values = 1.0
    if size.ridge_column_count:
        # The excess comes from fitting some rows closely at the cost of others, which a penalty prevents.
        sensitivity = 1 + (sensitivity - 1) * np.minimum(np.divide(coef_count, size.ridge_column_count), 1) ** 2
    else:
        degeneracy_factor = _compute_degeneracy_factor(residual, coef_count, inverse_df, output_count)
    variance_factor, radial_df = degeneracy_factor * residual**-sensitivity, residual_df
    if size.row_count is not None and size.weight_histogram is not None and inverse_df.any():
        saturation = 1 - 1 / (1 + (output_count + 2) * inverse_df)
        coef_fraction = np.divide(coef_count, size.row_count)
        variance_factor *= compute_mixture_factor(coef_fraction, residual, size.weight_histogram, saturation)
    if factor_count is not None and factor_count < output_count - 1:
        # The errors of separate variances are independent, so they add little to a row's common radius.
        radial_df = residual_df * (output_count + 2) / (factor_count + 3)
        variance_factor = variance_factor * (1 + 2 / residual_df) / (1 + 2 / radial_df)
    # The tails are those of the smaller df, so a finite variance stays finite. The rest of the two goes to the scale.
    predictive_inverse_df = np.hypot(inverse_df, 1 / radial_df)
    variance_factor = variance_factor * np.exp(2 * (inverse_df + 1 / radial_df - predictive_inverse_df))
    predictive_df = np.where(inverse_df > 0, 1 / predictive_inverse_df, radial_df)[()]
    return Correction(predictive_df, variance_factor, variance_factor * sensitivity * leverage_ratio)


def compute_held_out_correction(size: SampleSize, coef_count: Values, df: Values) -> Correction:
    """Return the correction of a scale from held-out rows, which already includes the mean leverage."""
    residual, mean_leverage, leverage_ratio = _compute_leverage_effects(size, coef_count)
    is_varying = np.greater(coef_count, 1) & np.isfinite(residual)
    variance_factor = np.where(is_varying, 1 / (1 + mean_leverage), 1)[()]
    return Correction(df, variance_factor, np.where(is_varying, variance_factor * leverage_ratio, 0)[()])


def count_ridge_coefs(rank: Values, slope_columns: FloatArray, penalty: Values) -> FloatArray:
    """Return the trace of the hat matrix, given the slopes' columns of the whitening matrix and their ridge."""
    return np.maximum(rank - penalty * np.einsum("...ij,...ij->...", slope_columns, slope_columns), 0)


def compute_missing_data_effects(
    size: SampleSize, coef_count: float, observed_fractions: FloatArray
) -> tuple[FloatArray, float, FloatArray]:
    """Return each output's variance inflation over complete data, the scatter's df, and the outputs' sorted dfs.

    All are those of a monotone pattern, in which each output is regressed on the outputs that have more rows.
    """
    output_count, observed = len(observed_fractions), size.scale_by(observed_fractions)
    residual, mean_leverage = size.compute_fit_effects(coef_count)
    counts = np.minimum(
        coef_count, np.multiply(observed.n_obs if observed.row_count is None else observed.row_count, 0.9)
    )
    output_residual, output_leverage = observed.compute_fit_effects(counts)
    inflation = np.maximum(residual * (1 + output_leverage) / (output_residual * (1 + mean_leverage)), 1)
    sample_dfs = -np.sort(-observed.compute_sample_df(counts, output_count))
    return inflation, 1 / np.average(1 / sample_dfs, weights=np.arange(1, output_count + 1)), sample_dfs
