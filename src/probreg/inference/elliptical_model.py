"""Inference's view of a normal or Student t fit."""

import math
from typing import Any

import numpy as np

from probreg._data.checksums import Checksums, create_checksum
from probreg._data.design import Design, as_design, as_new_design
from probreg._data.observations import PREDICTION_INPUT_NAMES, ObservationData
from probreg._linalg.scatter import DiagonalScatter, FactorScatter, FullScatter, Scatter
from probreg._typing import DataLike, FloatArray, IndexArray
from probreg._validation import as_outputs, as_weights, exclude_empty_rows, require_rows, select_columns
from probreg.inference.models import FamilyDescription, Model, RowSelection, SummaryStatistics, build_model
from probreg.inference.robust_errors.sandwich import RowScores
from probreg.linear.elliptical.result import EllipticalFit

# The information may have been summed in float32.
_FLOAT32_MARGIN = 100


class EllipticalModel(Model):
    def __init__(self, fit: EllipticalFit) -> None:
        super().__init__(fit)
        self.has_dispersion = fit.df == math.inf
        self.has_shrinkage = bool(fit.shrinkage)
        self.has_missing_outputs = has_missing_outputs(fit)
        self.has_adjusted_shape = fit.df_estimated and fit.df_method == "auto"
        self.is_normal = fit.df == math.inf and not fit.df_estimated
        self.title = "Normal regression" if self.is_normal else "Student t regression"

    def get_checksums(self) -> Checksums:
        fit, checksums = self.fit, super().get_checksums()
        if fit.outcome_sums is not None:
            # Each output has the same sum of weights.
            return checksums | {"y": fit.outcome_sums * (len(fit.level) / fit.outcome_sums[0, 2])}
        if not (self.is_normal and fit.fit_intercept) or fit.information is None or self.has_missing_outputs:
            return checksums
        # Least squares predicts the mean of y at the mean of X, which the intercept's row of the information holds.
        sums = fit.information.lower[:, 0] / fit.information.scale
        terms = np.atleast_2d(fit.coef) * np.where(fit.information.aliased, 0, sums / sums[0])[1:]
        magnitude = np.abs(fit.level).sum() + np.abs(terms).sum() + np.sqrt(fit.scatter_model.diagonal()).sum()
        return checksums | {"y": create_checksum(fit.level.sum() + terms.sum(), magnitude=_FLOAT32_MARGIN * magnitude)}

    @property
    def has_t_intervals(self) -> bool:
        """Under df="mle" the errors are asymptotic. All others have a small-sample correction."""
        return self.has_dispersion or self.fit.df_method != "mle"

    def compute_small_sample_factor(self, df_residual: float | FloatArray) -> Any:
        """Return the factor on the asymptotic covariance: n / (n - k) for the normal model.

        A t fit also gives most weight to the rows that it fits best, which shrinks its scatter further as `df` nears
        the value at which the fit degenerates. The power of that term and its cap are calibrated by simulation.
        """
        if self.has_dispersion:
            return 1 + self.rank / df_residual
        if not self.has_t_intervals:
            return 1.0
        fit, output_count, ratio = self.fit, len(self.estimates), self.rank / df_residual
        scatter_df = df_residual
        if isinstance(fit.scatter_model, FullScatter) and not fit.shrinkage:
            scatter_df = np.maximum(df_residual - output_count + 1, df_residual / 10)
        degenerate_df = np.minimum(math.sqrt(output_count) * self.rank / scatter_df, output_count * ratio)
        power = max(4 / math.sqrt(output_count), 1)
        return (1 + ratio) / (1 - np.minimum(degenerate_df / fit.df, 0.8)) ** power

    @property
    def n_parameters(self) -> float:
        scatter, output_count = self.fit.scatter_model, len(self.estimates)
        if self.has_shrinkage and output_count > 1:
            return math.nan
        scatter_count = output_count * (output_count + 1) // 2
        if isinstance(scatter, DiagonalScatter):
            scatter_count = output_count
        elif isinstance(scatter, FactorScatter):
            factor_count = scatter.loadings.shape[1]
            rotation_count = factor_count * (factor_count - 1) // 2
            scatter_count = min(output_count * (factor_count + 1) - rotation_count, scatter_count)
        return output_count * self.rank + scatter_count + self.fit.df_estimated

    def compute_scatter(self) -> Scatter:
        factor = self.compute_small_sample_factor(self.df_residual) * (1 + 2 / (self.fit.df + len(self.estimates)))
        return self.fit.scatter_model.scale_by(self.dispersion_factor * factor)

    def read_weights(self, observations: ObservationData) -> FloatArray | None:
        outputs = as_outputs(select_columns(observations.y, self.fit.output_names, "y"))
        return exclude_empty_rows(outputs, as_weights(observations.sample_weight, len(outputs)))

    def compute_row_scores(
        self, X: DataLike | None, observations: ObservationData, rows: RowSelection, weights: FloatArray | None
    ) -> RowScores:
        if unexpected := list(observations.get_arguments(PREDICTION_INPUT_NAMES)):
            raise ValueError(f"A normal or t fit has no {unexpected[0]}. Leave it out.")
        design, residuals = self.read_residuals(X, observations.y, rows)
        if not np.isfinite(residuals).all():
            raise ValueError("Robust errors need the fit's own y, which had no missing values.")
        ones = np.ones(len(residuals))
        if self.has_dispersion:
            return RowScores(design=design, scores=residuals, expected_curvature=ones)
        squared_distances = self.fit.scatter_model.compute_distances(residuals).squared
        if observations.sample_weight is not None:
            squared_distances = squared_distances * observations.sample_weight[rows]
        t_weights, curvature = self.compute_t_weights(squared_distances, residuals.shape[1])
        scores = residuals * t_weights[:, None]
        return RowScores(design=design, scores=scores, expected_curvature=ones, observed_curvature=curvature)

    def read_residuals(self, X: DataLike | None, y: DataLike, rows: RowSelection) -> tuple[Design, FloatArray]:
        """Return the features and the residuals of the selected rows."""
        fit, outputs = self.fit, as_outputs(select_columns(y, self.fit.output_names, "y"))
        design = as_design(None, len(outputs)) if X is None else as_new_design(X, len(fit.centre), fit.feature_names)
        require_rows("X", len(design), len(outputs))
        design, outputs = design[rows], outputs.reshape(len(outputs), -1)[rows]
        location = fit.predict(design if isinstance(X, Design) else design.blocks[0]).reshape(len(design), -1)
        if location.shape != outputs.shape:
            raise ValueError(f"y has {outputs.shape[1]} outputs, and the fit {location.shape[1]}. Pass its own y.")
        return design, outputs - location

    def compute_t_weights(
        self, squared_distances: FloatArray, output_count: int | IndexArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return each row's weight and curvature. The latter is averaged over directions, as elliptical errors are."""
        weights = (self.fit.df + output_count) / (self.fit.df + squared_distances)
        return weights, weights * (1 - 2 * squared_distances / (output_count * (self.fit.df + squared_distances)))

    def get_summary_statistics(self) -> SummaryStatistics:
        fit, is_univariate = self.fit, len(self.estimates) == 1
        return {
            "Outputs": None if is_univariate else len(self.estimates),
            "Degrees of freedom of the t": None if self.is_normal else fit.df,
            "Scale (maximum likelihood)": math.sqrt(fit.scatter_model.diagonal()[0]) if is_univariate else None,
            "Shrinkage": fit.shrinkage or None,
        }

    def describe_family(self) -> FamilyDescription:
        if self.is_normal:
            return FamilyDescription("normal", {})
        if self.fit.df_estimated:
            return FamilyDescription("Student t", {}, boundary_family="normal")
        return FamilyDescription("Student t", {"df": self.fit.df})


def has_missing_outputs(fit: object) -> bool:
    """Return True for a joint fit without a penalty that keeps no information, because y had missing values."""
    return isinstance(fit, EllipticalFit) and fit.information is None and not fit.alpha


build_model.register(EllipticalFit, EllipticalModel)
