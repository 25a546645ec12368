"""Inference's view of a distributional regression."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from probreg._data.checksums import Checksums
from probreg._data.design import Design, as_design
from probreg._data.observations import ObservationData
from probreg._data.responses import ResponseData, SharedResponseOptions, get_power, read_responses, read_row_responses
from probreg._linalg.scatter import DiagonalScatter, Scatter
from probreg._runtime.threads import create_thread_team
from probreg._typing import BoolArray, FloatArray
from probreg._validation import list_items, require_rows
from probreg._validation.weight_types import ResolvedWeightType
from probreg.families.base import ROW_WORK
from probreg.families.distributional import LocationScale
from probreg.inference.coefficients import Inference
from probreg.inference.models import FamilyDescription, Model, RowSelection, SummaryStatistics, build_model
from probreg.inference.robust_errors.absorbed_rows import AbsorbedRows
from probreg.inference.robust_errors.predictor_sandwich import PredictorSandwich, PredictorScores
from probreg.inference.robust_errors.sandwich import RowScores, Sandwich
from probreg.linear.distributional.result import DistributionalFit, ParameterFeatures

# The fit's own data reproduce its log-likelihood within this much for each observation.
_LOGLIK_TOLERANCE = 1e-4


class DistributionalModel(Model):
    """The coefficients of all parameters form one row of `estimates`, each parameter's intercept first.

    The keyword arguments are what an estimator knows besides its result. `alpha=None` means that it is unknown.
    `pearson` is Pearson's statistic with the number of observations that it sums.
    """

    fit: DistributionalFit
    has_dispersion = False

    def __init__(
        self,
        fit: DistributionalFit,
        *,
        feature_names: Mapping[str, Sequence[str]] | None = None,
        alpha: float | Mapping[str, float] | None = None,
        has_free_shape: bool | None = None,
        pearson: tuple[float, float] | None = None,
    ) -> None:
        self.fit = fit = fit if fit.weight_sum is not None else dataclasses.replace(fit, weight_sum=fit.n_obs)
        names = feature_names or {
            name: fit.feature_names[name] or [f"x{index}" for index in range(len(coef))]
            for name, coef in fit.coef.items()
        }
        self.terms = tuple(term for features in names.values() for term in ("intercept", *features))
        self.parameter_names = tuple(name for name, features in names.items() for _ in range(len(features) + 1))
        self.estimates = np.concatenate([np.append(fit.intercept[name], fit.coef[name]) for name in names])[None]
        self.title = f"Distributional regression: {fit.family.name.replace('_', ' ')} family"
        self.has_lasso = fit.information is None and not fit.exact
        self.has_shrinkage = fit.additive is not None and any(term.kind != "fixed" for term in fit.additive.terms)
        self.has_adjusted_shape = fit.penalised or bool(fit.at_limit)
        if has_free_shape is None:
            has_free_shape = "power" in fit.family.shape_parameters
        # Tweedie's power has no coefficient, and neither has a df whose estimate is infinite.
        self._has_shape_without_coefficient = has_free_shape and "df" not in fit.coef
        self._alpha, self._pearson = alpha, pearson

    @property
    def alpha(self) -> float | str:
        if self._alpha is None:
            return "set" if self.fit.penalised else 0.0
        if isinstance(self._alpha, Mapping):
            return ", ".join(f"{name}: {value:g}" for name, value in self._alpha.items() if value)
        return float(self._alpha)

    def get_checksums(self) -> Checksums:
        return self.fit.observation_checksums or super().get_checksums()

    @property
    def is_penalized(self) -> bool:
        return self.fit.penalised

    @property
    def class_labels(self) -> tuple[object, ...] | None:
        family = self.fit.family
        return family.get_classes() if family.n_location > 1 else None

    @property
    def output_count(self) -> int:
        return self.fit.family.n_outputs

    @functools.cached_property
    def separated(self) -> BoolArray:
        return self.fit.separated

    @functools.cached_property
    def at_limit(self) -> BoolArray:
        return np.array([name in self.fit.at_limit for name in self.parameter_names])

    @functools.cached_property
    def aliased(self) -> BoolArray:
        if self.fit.information is None:
            return np.zeros(len(self.terms), bool)
        return self.fit.information.aliased & ~self.separated & ~self.at_limit

    @functools.cached_property
    def coefficient_count(self) -> float:
        """The effective number of coefficients of all parameters."""
        if self.fit.additive is not None:
            return float(self.fit.additive.edf.sum())
        return float(self.fit.count_coefficients().sum() if self.alpha else np.count_nonzero(~self.aliased))

    @functools.cached_property
    def rank(self) -> float:
        """As in a GLM, the constants of the scale and the shapes do not count in small-sample factors."""
        return self.coefficient_count - (self.fit.family.n_predictors - self.fit.family.n_location)

    @property
    def n_parameters(self) -> float:
        return self.coefficient_count + self._has_shape_without_coefficient

    def require_residuals(self, observation_count: float) -> None:
        if self.fit.information is not None and not self.fit.penalised and self.fit.additive is None:
            super().require_residuals(observation_count)

    def list_terms(self, indices: Iterable[int]) -> str:
        return list_items(f"{self.terms[index]} of {self.parameter_names[index]}" for index in indices)

    def build_inference(self, **fields: Any) -> Inference:
        return Inference(terms=self.terms, estimates=self.estimates.flatten(), outputs=self.parameter_names, **fields)

    def compute_model_root(self) -> FloatArray:
        assert self.fit.covariance_root is not None
        return self.fit.covariance_root

    def compute_scatter(self) -> Scatter:
        return DiagonalScatter(np.ones(1))

    def compute_pearson_dispersion(self, row_count: int | None = None) -> float:
        if self._pearson is None or self._pearson[1] <= self.rank:
            return math.nan
        return self._pearson[0] / (self._pearson[1] - self.rank)

    def compute_quasi_scatter(self, row_count: int | None) -> Scatter:
        if self.fit.family.n_predictors > 1 or self._pearson is None:
            raise ValueError(
                'cov_type="quasi" needs a Poisson or binomial estimator whose outcomes are not censored or truncated, '
                f'and the family is {self.fit.family.name}. Use cov_type="robust".'
            )
        return DiagonalScatter(np.array([self.compute_pearson_dispersion()]))

    def _read_responses(self, observations: ObservationData, weight_type: ResolvedWeightType) -> ResponseData:
        for name in self.fit.row_inputs:
            if name not in observations.get_arguments():
                raise ValueError(f"The model was fitted with {name}=, so its robust errors need the same {name}=.")
        if self.has_partial_data:
            return read_row_responses(
                observations, self.fit.family, SharedResponseOptions(weight_type, mean_precision=self.mean_weight)
            )
        return read_responses(observations, self.fit.family, weight_type)

    def read_weights(self, observations: ObservationData) -> FloatArray | None:
        return self._read_responses(observations, self.weight_type).sample_weight

    def _evaluate_rows(
        self, X: ParameterFeatures, data: ResponseData, rows: RowSelection
    ) -> tuple[ResponseData, FloatArray, list[Design]]:
        """Return the selected rows, their predictors as the family's kernel takes them, and their designs."""
        fit, row_count = self.fit, len(data.y)
        features = X if isinstance(X, Mapping) else {next(iter(fit.coef)): X}
        designs = {id(values): as_design(values, row_count)[rows] for values in features.values()}
        data = data.select_rows(rows)
        predictors, used = fit._evaluate_predictors({key: designs[id(values)] for key, values in features.items()})
        require_rows("X", len(predictors), len(data.y))
        constant = as_design(None, len(data.y))
        if data.log_mean_precision:
            predictors -= data.compute_predictor_shift()
        if data.offset is not None:
            predictors[:, 0] += data.offset
        return data, predictors, [constant if design is None else design for design in used]

    @property
    def has_counts(self) -> bool:
        return self.fit.family.is_discrete and not self.fit.family.is_categorical

    def sum_pearson_residuals(self, X: ParameterFeatures, observations: ObservationData) -> float | None:
        """Return Pearson's statistic of complete counts, or None for other outcomes."""
        family = self.fit.family
        if not self.has_counts:
            return None
        if self.fit.pearson is not None:
            return self.fit.pearson * self.weight_scale
        data = self._read_responses(observations, self.weight_type)
        if data.is_incomplete:
            return None
        rows = slice(None) if data.sample_weight is None else np.flatnonzero(data.sample_weight)
        data, predictors, _ = self._evaluate_rows(X, data, rows)
        counts = family.distribution(predictors, data.exposure_or_trials)
        residuals, variances = (data.y if data.trials is None else data.y * data.trials) - counts.mean(), counts.var()
        np.square(residuals, out=residuals)
        terms = np.divide(residuals, variances, out=residuals, where=variances > 0)
        return float(terms.sum() if data.sample_weight is None else data.sample_weight @ terms) * self.weight_scale

    def compute_row_scores(
        self, X: ParameterFeatures, observations: ObservationData, rows: RowSelection, weights: FloatArray | None
    ) -> RowScores:
        fit = self.fit
        weight_type: ResolvedWeightType = "precision"
        if observations.sample_weight is None:
            is_selected, weight_type = np.zeros(len(observations.y)), "frequency"
            is_selected[rows] = 1
            observations = dataclasses.replace(observations, sample_weight=is_selected)
        data, predictors, designs = self._evaluate_rows(X, self._read_responses(observations, weight_type), rows)
        with create_thread_team(None, ROW_WORK * predictors.size) as team:
            family_rows = data.create_family_rows(team)
            losses, scores, observed = family_rows.derivatives(predictors)
            expected = family_rows.derivatives(predictors, expected=True)[2]
        if fit.effects is not None:
            # At the limit these outcomes are certain, which no finite predictor represents exactly.
            is_separated = fit.effects.find_separated_rows(designs, len(predictors))
            for values in (losses, scores, observed, expected):
                values[is_separated] = 0
        if data.has_precisions and data.sample_weight is not None:
            # The kernel has applied the weights, which the sandwich applies again.
            for values in (scores, observed, expected):
                values /= data.sample_weight[:, None]
        elif weight_type != "precision" and not self.has_partial_data:
            self._require_same_likelihood(-float(losses.sum() if weights is None else weights @ losses))
        scores[:, [name in fit.at_limit for name in fit.coef]] = 0
        has_observed_information = fit.family.has_observed_errors or data.is_incomplete
        return PredictorScores(
            design=designs[0],
            designs=designs,
            scores=scores,
            expected_information=expected,
            observed_information=None if has_observed_information else observed,
            prior_variance=None if fit.additive is None else fit.additive.prior_precision,
        )

    def _require_same_likelihood(self, loglik: float) -> None:
        expected = self.fit.loglik * self.weight_scale
        if not abs(loglik - expected) <= _LOGLIK_TOLERANCE * self.fit.n_obs:
            raise ValueError(
                f"The data have the log-likelihood {loglik:.8g}, and the fit had {expected:.8g}. Pass the X, y, "
                "censoring and truncation that the fit was given."
            )

    def create_sandwich(self, rows: RowScores, weights: FloatArray | None, has_frequency_weights: bool) -> Sandwich:
        assert isinstance(rows, PredictorScores)
        fit = self.fit
        if fit.effects is not None:
            absorbed = AbsorbedRows(fit.effects, rows.designs, True, weights if has_frequency_weights else None, 1.0)
            rows = dataclasses.replace(rows, absorbed=absorbed)
        return PredictorSandwich(fit, rows, weights, has_frequency_weights)

    def get_summary_statistics(self) -> SummaryStatistics:
        fit, family = self.fit, self.fit.family
        links = zip((name.partition("[")[0] for name in fit.coef), family.parameter_links, strict=True)
        dispersion = self.compute_pearson_dispersion()
        return {
            "Links": ", ".join(f"{name}: {link}" for name, link in dict(links).items()),
            "Degrees of freedom of the t": family.df if isinstance(family, LocationScale) and self._is_t else None,
            "Power": get_power(family) if "power" in family.shape_parameters else None,
            "Pearson dispersion": None if math.isnan(dispersion) else dispersion,
        }

    @property
    def _is_t(self) -> bool:
        family = self.fit.family
        return isinstance(family, LocationScale) and (not family.is_gaussian or self._has_shape_without_coefficient)

    def describe_family(self) -> FamilyDescription:
        family, is_free = self.fit.family, self._has_shape_without_coefficient
        if isinstance(family, LocationScale) and self._is_t:
            if family.df is None or is_free:
                return FamilyDescription("Student t", {}, boundary_family="normal")
            return FamilyDescription("Student t", {"df": family.df})
        has_fixed_power = "power" in family.shape_parameters and not is_free
        fixed_parameters = {"power": get_power(family)} if has_fixed_power else {}
        return FamilyDescription(family.name, fixed_parameters, family.boundary_family)


build_model.register(DistributionalFit, DistributionalModel)
