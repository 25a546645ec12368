"""Inference's view of a generalized linear model."""

import dataclasses
import functools
import math

import numpy as np

from probreg._data.checksums import Checksums, create_checksum
from probreg._data.design import as_design, as_new_design
from probreg._data.observations import ObservationData
from probreg._linalg.scatter import DiagonalScatter, Scatter
from probreg._typing import BoolArray, DataLike, FloatArray
from probreg._validation import as_label_array, as_numbers, as_outputs, as_row_values, as_weights, require_rows
from probreg.families import Multinomial
from probreg.inference.models import FamilyDescription, Model, RowSelection, SummaryStatistics, build_model
from probreg.inference.robust_errors.absorbed_rows import AbsorbedRows
from probreg.inference.robust_errors.sandwich import RowScores, Sandwich
from probreg.linear.glm.result import GLMFit, as_exposure_or_trials


class GLMModel(Model):
    fit: GLMFit

    def __init__(self, fit: GLMFit) -> None:
        super().__init__(fit)
        self.has_dispersion = fit.dispersion_estimated and not fit.family.has_shape_dispersion
        self.has_lasso = fit.alpha > 0 and fit.l1_ratio > 0
        self.has_shrinkage = fit.additive is not None and any(term.kind != "fixed" for term in fit.additive.terms)
        self.is_symmetric = fit.fit_intercept and isinstance(fit.family, Multinomial) and fit.family.symmetric
        self.title = f"Generalized linear model: {fit.family.name.replace('_', ' ')} family, {fit.family.link} link"

    @property
    def class_labels(self) -> tuple[object, ...] | None:
        return self.fit.classes

    @functools.cached_property
    def separated(self) -> BoolArray:
        return self.prepend_intercept(self.fit.intercept_separated, self.fit.separated).ravel()

    def get_checksums(self) -> Checksums:
        fit, checksums = self.fit, super().get_checksums()
        # The solver omits the rows of separated fixed effects, in which a binomial can have successes.
        if not (fit.family.is_categorical or fit.family.is_user_defined or (fit.family.accepts_trials and fit.effects)):
            # Outcomes of both signs cancel.
            magnitude = math.sqrt(fit.null_deviance / fit.weight_sum) if fit.family.is_gaussian else 0
            key = "y successes" if fit.family.accepts_trials else "y"
            checksums[key] = create_checksum(fit.outcome_sum / fit.weight_sum, magnitude=magnitude)
        # The null deviance depends on the observations, and otherwise only on what this key names.
        if fit.fit_intercept and not (fit.has_offset or fit.family.has_shape_dispersion or fit.effects):
            key = f"y {fit.family.name} {fit.power} {fit.has_exposure}"
            checksums[key] = create_checksum(fit.null_deviance / fit.weight_sum)
        return checksums

    @property
    def on_boundary(self) -> BoolArray:
        flags = self.fit.boundary_parameters
        return super().on_boundary if flags is None else flags & ~self.aliased & ~self.separated

    @functools.cached_property
    def rank(self) -> float:
        return super().rank if self.fit.additive is None else float(self.fit.additive.edf.sum())

    @property
    def n_parameters(self) -> float:
        return self.rank + self.fit.dispersion_estimated + self.fit.power_estimated

    def compute_scatter(self) -> Scatter:
        if self.has_dispersion and self.fit.additive is not None:
            return DiagonalScatter(np.array([self.fit.additive.dispersion * self.dispersion_factor]))
        if self.has_dispersion:
            return DiagonalScatter(np.array([self.fit.pearson * self.weight_scale / self.df_residual]))
        dispersion = 1.0 if self.fit.family.has_shape_dispersion else self.fit.dispersion
        return DiagonalScatter(np.array([dispersion * self.dispersion_factor], float))

    def compute_pearson_dispersion(self, row_count: int | None = None) -> float:
        count = self.fit.n_obs if row_count is None else row_count
        # Fractional frequencies are not copies of a row, so their sum is not the number of squared residuals.
        is_count_known = self.weight_type != "frequency" or float(count).is_integer()
        if not is_count_known or not self.has_residuals(count) or self.fit.family.is_categorical:
            return math.nan
        return self.fit.pearson * self.likelihood_factor / (count - self.rank)

    def compute_quasi_scatter(self, row_count: int | None) -> Scatter:
        if self.has_dispersion or self.fit.family.is_categorical or self.fit.family.is_user_defined:
            return super().compute_quasi_scatter(row_count)
        if math.isnan(dispersion := self.compute_pearson_dispersion(row_count)):
            raise ValueError(
                'Under fractional weights cov_type="quasi" needs the number of rows. Pass the X, y and sample_weight '
                'that the fit was given, or fit with weight_type="precision".'
            )
        return DiagonalScatter(np.array([dispersion * self.dispersion_factor]))

    def create_sandwich(self, rows: RowScores, weights: FloatArray | None, has_frequency_weights: bool) -> Sandwich:
        if self.fit.effects is not None:
            absorbed = AbsorbedRows(
                self.fit.effects,
                [rows.design] * self.fit.family.n_predictors,
                has_intercept=self.fit.fit_intercept,
                copies=weights if has_frequency_weights else None,
                dispersion=float(self.compute_scatter().diagonal()[0]),
            )
            rows = dataclasses.replace(rows, absorbed=absorbed)
        return super().create_sandwich(rows, weights, has_frequency_weights)

    def read_weights(self, observations: ObservationData) -> FloatArray | None:
        family, y = self.fit.family, observations.y
        weights = as_weights(observations.sample_weight, len(y))
        exposure_or_trials = as_exposure_or_trials(family, observations.exposure, observations.trials, len(y))
        if exposure_or_trials is None:
            return weights
        return family.exclude_empty_rows(as_outputs(y), weights, exposure_or_trials)

    def compute_row_scores(
        self, X: DataLike | None, observations: ObservationData, rows: RowSelection, weights: FloatArray | None
    ) -> RowScores:
        fit, family, y, row_count = self.fit, self.fit.family, observations.y, len(observations.y)
        for name, is_required in (("offset", fit.has_offset), ("exposure", fit.has_exposure)):
            if is_required and name not in observations.get_arguments():
                raise ValueError(f"The model was fitted with an {name}, so its robust errors need the same {name}=.")
        design = as_design(None, row_count) if X is None else as_new_design(X, fit.coef.shape[-1], fit.feature_names)
        require_rows("X", len(design), row_count)
        design = design[rows]
        selected = dataclasses.replace(observations, y=None, clusters=None).map_values(
            lambda values, name: as_row_values(values, name, row_count)[rows]
        )
        response = family.encode((as_label_array if family.is_categorical else as_numbers)(y, "y")[rows])[1]
        predictors = fit.linear_predictor(design, offset=selected.offset)
        differentiate = functools.partial(family.derivatives, response, predictors, size=selected.exposure_or_trials)
        _, scores, expected = differentiate(expected=True, diagonal=True)
        prior_variance = None
        if fit.additive is not None:
            prior_variance = fit.additive.prior_precision * self.compute_scatter().diagonal()
        if scores.shape[1] > 1:
            return RowScores(design=design, scores=scores, prior_variance=prior_variance)
        if family.accepts_trials and selected.trials is None and not self.has_partial_data:
            self._reject_omitted_trials(response, scores[:, 0], expected[:, 0], weights)
        # Eliminated effects were projected out under the expected information, which is also fixest's bread.
        observed = differentiate()[2] if fit.effects is None else expected
        # A boundary row's very large expected curvature represents its constraint, which the observed one would remove.
        observed_curvature = (
            None if fit.on_boundary or observed is expected or np.array_equal(observed, expected) else observed[:, 0]
        )
        return RowScores(
            design=design,
            scores=scores,
            expected_curvature=expected[:, 0],
            observed_curvature=observed_curvature,
            prior_variance=prior_variance,
        )

    def _reject_omitted_trials(
        self, y: FloatArray, scores: FloatArray, curvature: FloatArray, weights: FloatArray | None
    ) -> None:
        """Raise if a fit to proportions had trials. Only its Pearson statistic, which counts them, shows that."""
        if not ((y > 0) & (y < 1)).any():
            return
        squares = np.square(scores)
        terms = np.divide(squares, curvature, out=np.where(squares > 0, np.inf, 0), where=curvature > 0)
        pearson = terms.sum() if weights is None else weights @ terms
        if self.fit.pearson * self.weight_scale > 1.001 * pearson + 1e-6 * self.fit.n_obs:
            raise ValueError(
                "The fit had trials, or other data than these. Pass the X, y and trials= that it was given."
            )

    def get_summary_statistics(self) -> SummaryStatistics:
        fit, dispersion = self.fit, self.compute_pearson_dispersion()
        return {
            "Deviance": fit.deviance * self.likelihood_factor,
            "Null deviance": fit.null_deviance * self.likelihood_factor,
            "Pearson chi-squared": fit.pearson * self.likelihood_factor,
            "Pearson dispersion": dispersion if fit.family.is_discrete and not math.isnan(dispersion) else None,
            "Dispersion (maximum likelihood)": fit.dispersion if fit.dispersion_estimated else None,
            "Dispersion (REML)": fit.additive.dispersion if fit.additive and self.has_dispersion else None,
            "Power": fit.power if "power" in fit.family.shape_parameters else None,
        }

    def describe_family(self) -> FamilyDescription:
        fit, family = self.fit, self.fit.family
        fixed_parameters = {} if fit.dispersion_estimated else {"dispersion": fit.dispersion}
        if "power" in family.shape_parameters and fit.power is not None and not fit.power_estimated:
            fixed_parameters["power"] = fit.power
        boundary_family = family.boundary_family if fit.dispersion_estimated else None
        return FamilyDescription(family.name, fixed_parameters, boundary_family)


build_model.register(GLMFit, GLMModel)
