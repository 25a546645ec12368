"""A GLM's validated inputs, and the conversion of the solver's output to a result."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from probreg._core.families.family import DISPERSION_FLAG, POWER_FLAG, Kernel
from probreg._core.glm.linear_predictors import (
    ALIASED,
    BAD_INPUT,
    CONVERGED,
    DROPPED,
    ON_BOUNDARY,
    SEPARATED,
    Solutions,
    SolverStatistics,
)
from probreg._core.glm.pass_source import PassSource
from probreg._core.glm.row_source import RowSource
from probreg._data.design import Design, as_design
from probreg._data.observations import ObservationData
from probreg._data.penalties import Term, compile_terms, create_elastic_net
from probreg._data.term_blocks import TermBlock
from probreg._linalg.information import Information
from probreg._results.construction import create_result
from probreg._typing import DataLike, FloatArray, FloatOrAuto, IndexArray, LinkName, WeightType
from probreg._validation import (
    as_alpha,
    as_count,
    as_flag,
    as_number,
    as_outputs,
    as_weights,
    check_matrix_order,
    get_column_names,
    require_finite,
    require_same_index,
)
from probreg._validation.weight_types import (
    ResolvedWeightType,
    count_observations,
    describe_relative_weights,
    resolve_weight_type,
)
from probreg.families import Family, get_family
from probreg.families.base import RowValues, replace_unchecked
from probreg.families.binomial import has_repeated_trials
from probreg.families.null_shrinkage import MIN_LABEL_FRACTION, count_balanced_labels
from probreg.linear.glm.base_result import as_offset
from probreg.linear.glm.labels import convert_ratios_to_variances
from probreg.linear.glm.result import GLMFit, as_exposure_or_trials
from probreg.linear.separation import compute_class_logits
lazy from probreg._data.dask.passes import ChunkPasses

# Under a ridge, a fit with more coefficients keeps no information, and so needs no matrix of their number squared.
MAX_RIDGE_INFORMATION = 2000
# The approximate operations of a fit for each element of the design, and for each row.
_ELEMENT_WORK, _ROW_WORK = 40, 400
_OPTIONAL_FIELDS = dict.fromkeys(
    (
        "boundary_parameters",
        "row_count",
        "weight_histogram",
        "ridge_ratios",
        "additive",
        "effects",
        "null_logits",
        "label_sample",
        "finite_coef",
        "finite_intercept",
        "finite_deviance",
        "finite_dispersion",
        "feature_variances",
    )
)


@dataclass(slots=True, kw_only=True)
class GLMProblem:
    """The rows and the options of a call."""

    design: Design
    observations: ObservationData  # validated arrays
    family: Family
    output_names: tuple[str, ...] | None
    alpha: float
    l1_ratio: float
    weight_type: ResolvedWeightType
    has_repeated_trials: bool
    parameter_uncertainty: bool
    fit_intercept: bool
    tol: float
    max_iter: int

    @property
    def response_count(self) -> int:
        """The number of responses that are fitted separately, or 0 if y is a single one."""
        y = self.observations.y
        return y.shape[1] if y.ndim == 2 and self.family.n_outputs == 1 else 0

    @property
    def work(self) -> float:
        """The approximate floating-point operations of the call."""
        rows, columns = self.design.shape
        predictors = self.family.n_predictors
        parameter_count = columns * predictors
        return max(self.response_count, 1) * (
            predictors * (self.design.cells * (_ELEMENT_WORK + min(parameter_count, 100)) + rows * _ROW_WORK)
            + float(parameter_count) ** 3
        )

    def select_rows(self, rows: slice | IndexArray, response: int | None = None) -> GLMProblem:
        """Return the problem of some rows, and optionally of one response."""
        observations = self.observations
        if response is not None:
            observations = dataclasses.replace(observations, y=observations.y[:, response])
        return dataclasses.replace(self, design=self.design[rows], observations=observations.select_rows(rows))

    @property
    def has_ridge(self) -> bool:
        return self.alpha > 0 and self.l1_ratio < 1

    def describe_diagonal(self, scale: FloatArray, mean_information: FloatArray | float) -> dict[str, FloatArray]:
        """Return the fields that replace a missing information. `scale` is that of `Solutions`."""
        if self.has_ridge:
            return {"ridge_ratios": split_parameters(scale, self)[0]}
        if not (self.alpha and (self.family.is_categorical or self.family.accepts_trials)):
            return {}
        ratios = split_parameters(scale, self)[0]
        return {"feature_variances": convert_ratios_to_variances(self.family, ratios, 1.0, mean_information)}

    def create_kernel(self, family: Family | None = None) -> Kernel:
        """Return the compiled form of the problem's family, or of `family`, which sets the initial shape parameters."""
        kernel = (family or self.family).kernel()
        if self.weight_type == "precision":
            kernel.enable_precision_weights()
        return kernel

    def count_observations(self, weight_sum: float) -> tuple[float, float | None, FloatArray | None]:
        """Return a result's `n_obs`, `row_count` and `weight_histogram`."""
        weights = self.observations.sample_weight
        if self.weight_type == "frequency" or weights is None:
            return weight_sum, None, None
        n_obs = count_observations(weights, len(weights), self.weight_type)
        return n_obs, *describe_relative_weights(weights, self.weight_type)

    def get_chunk_passes(self) -> ChunkPasses[GLMProblem] | None:
        """Return the passes over a Dask input, or None if the rows are in memory."""
        return None

    def compute_weight_sum(self) -> float:
        weights = self.observations.sample_weight
        return float(len(self.observations.y) if weights is None else weights.sum())

    def needs_null_logits(self, n_obs: RowValues, null_deviance: RowValues, weight_sum: RowValues) -> bool:
        """Return whether the family is multinomial, and some fit has enough coefficients to overfit."""
        if not (self.family.is_categorical and self.parameter_uncertainty):
            return False
        label_counts = count_balanced_labels(n_obs, null_deviance / weight_sum, len(self.family.get_classes() or ()))
        coefficient_count = self.family.n_predictors * (self.design.shape[1] + self.fit_intercept)
        return bool((coefficient_count > MIN_LABEL_FRACTION * label_counts).any())

    def sum_classes(self, bounds: IndexArray) -> FloatArray:
        """Return the weight of each class, with a row for each range of rows between `bounds`."""
        data, class_count = self.observations, len(self.family.get_classes() or ())
        cells = np.repeat(class_count * np.arange(len(bounds) - 1), np.diff(bounds)) + data.y.ravel().astype(np.intp)
        sums = np.bincount(cells, data.sample_weight, class_count * (len(bounds) - 1))
        return sums.astype(float).reshape(-1, class_count)

    def compute_null_logits(self, bounds: IndexArray | None = None) -> FloatArray:
        """Return a multinomial's intercepts without features, with a row for each range of rows between `bounds`."""
        data = self.observations
        bounds = np.array([0, len(data.y)]) if bounds is None else bounds
        class_sums = self.sum_classes(bounds)
        if data.offset is None:
            return self._convert_to_logits(class_sums, 0.0)
        weights = np.ones(len(data.y)) if data.sample_weight is None else data.sample_weight
        offsets = np.where(weights[:, None] > 0, data.offset.reshape(len(weights), -1), 0)
        return self._convert_to_logits(class_sums, np.add.reduceat(weights[:, None] * offsets, bounds[:-1]))

    def _convert_to_logits(self, class_sums: FloatArray, offset_sums: FloatArray | float) -> FloatArray:
        with np.errstate(divide="ignore", invalid="ignore"):
            mean_offsets = offset_sums / class_sums.sum(axis=-1, keepdims=True)
        return compute_class_logits(class_sums)[:, : self.family.n_predictors] - mean_offsets

    def create_source(self, kernel: Kernel) -> PassSource:
        """Return the passes of the expanded design."""
        data = self.observations
        return RowSource(
            kernel,
            [self.design.expanded],
            data.y,
            data.sample_weight,
            data.offset,
            data.exposure_or_trials,
            self.fit_intercept,
        )

    def reject_terms(self, job: str, hint: str) -> None:
        """Raise if the design has a smooth, a random effect or absorbed fixed effects."""
        if names := [block.name for block in self.design.blocks if isinstance(block, TermBlock)]:
            raise ValueError(f"{job} cannot have the term {names[0]}. {hint}")

    def create_penalty_terms(self) -> list[Term]:
        """Return the elastic net on each predictor's slopes."""
        width = self.design.shape[1] + self.fit_intercept
        firsts = [self.fit_intercept + index * width for index in range(self.family.n_predictors)]
        spans = [span for first in firsts for span in self.design.find_linear_columns(first)]
        return [term for span in spans for term in create_elastic_net(span, self.alpha, self.l1_ratio)]

    def create_solver_options(self) -> dict[str, Any]:
        options: dict[str, Any] = {"estimate": self.family.estimate, "tol": self.tol, "max_iter": self.max_iter}
        predictors, width = self.family.n_predictors, self.design.shape[1] + self.fit_intercept
        if self.alpha == 0:
            check_matrix_order(predictors * width, "coefficients", "Use fewer columns or levels, or pass alpha=.")
            return options
        parameter_count = predictors * width
        options["penalty"] = compile_terms(self.create_penalty_terms(), parameter_count)
        options["information"] = not self.l1_ratio and parameter_count <= MAX_RIDGE_INFORMATION
        return options

    def read_start(self, start: object) -> np.ndarray | None:
        """Return an earlier fit's parameters, or None if they are infinite or on the boundary of the valid means."""
        if not isinstance(start, GLMFit):
            raise ValueError(f"start must be a result of fit_glm, not {type(start).__name__}.")
        coef, shape = np.atleast_2d(start.coef), (self.family.n_predictors, self.design.shape[1])
        parameters = np.column_stack([np.atleast_1d(start.intercept), coef])[:, not self.fit_intercept :]
        if start.classes is not None and start.classes == self.family.get_classes():
            parameters = np.vstack([parameters, np.zeros(parameters.shape[1])])[: len(start.classes)]
            parameters = (parameters - (parameters.mean(axis=0) if self.alpha else parameters[-1]))[: shape[0]]
        if (len(parameters), coef.shape[1]) != shape:
            raise ValueError(
                f"start has {len(coef)} x {coef.shape[1]} coefficients, but this fit has {shape[0]} x {shape[1]}. "
                "Pass a fit to the same columns, or start=None."
            )
        is_degenerate = start.separated.any() or np.any(start.intercept_separated) or start.on_boundary
        return None if is_degenerate else parameters.ravel()

    def raise_bad_input(self) -> NoReturn:
        """Raise an error that names the input that made the sums of a pass NaN or infinite."""
        data = self.observations
        as_weights(data.sample_weight, len(data.y))
        self.family.require_domain(data.y, data.sample_weight, data.exposure_or_trials)
        self.design.require_finite(data.sample_weight)
        if data.offset is not None:
            require_finite(data.offset, "offset", data.sample_weight)
        raise ValueError(
            f"No start was found at which every row has a valid {self.family.name} mean and a finite likelihood under "
            f"the {self.family.link} link. Use the family's default link or an intercept, or look for extreme values "
            "in y and the offset."
        )

    def build_result(self, solutions: Solutions, index: int = 0) -> GLMFit:
        """Return one of the solver's fits as a result."""
        statistics = solutions.get_statistics(index)
        if statistics.status == BAD_INPUT:
            self.raise_bad_input()
        family, first, flags = self.family, self.fit_intercept, solutions.flags[index]
        parameters, scale, estimate = solutions.coef[index], solutions.scale[index], family.estimate
        n_obs, row_count, weight_histogram = self.count_observations(statistics.weight_sum)
        information = boundary_parameters = None
        if solutions.lower is not None:
            center = solutions.centre[index, first : first + self.design.shape[1]]
            information = Information(solutions.lower[index], scale / math.sqrt(n_obs), flags >= DROPPED, center, first)
        coef, intercept = split_parameters(parameters, self)
        if coef.ndim == 1 and not np.count_nonzero(flags):
            aliased, separated, intercept_separated = np.zeros(len(coef), bool), np.zeros(len(coef), bool), False
        else:
            aliased, _ = split_parameters((flags & ALIASED).view(bool), self)
            separated, intercept_separated = split_parameters((flags & SEPARATED) != 0, self)
            boundary_parameters = flags & ON_BOUNDARY != 0 if np.count_nonzero(flags & ON_BOUNDARY) else None
        fields = self.describe_options() | describe_statistics(statistics, family)
        fields.update(
            coef=coef,
            intercept=intercept,
            family=family.fitted(statistics.dispersion, statistics.power) if estimate else family,
            n_obs=n_obs,
            information=information,
            aliased=aliased,
            separated=separated,
            intercept_separated=intercept_separated,
            boundary_parameters=boundary_parameters,
            row_count=row_count,
            weight_histogram=weight_histogram,
        )
        if self.needs_null_logits(n_obs, statistics.null_deviance, statistics.weight_sum):
            fields["null_logits"] = self.compute_null_logits()[0]
        if information is None:
            fields |= self.describe_diagonal(scale, statistics.mean_information)
        return create_result(GLMFit, fields)

    def describe_options(self) -> dict[str, object]:
        """Return the fields of a result that do not depend on the solution, and the defaults of optional ones."""
        estimate = self.family.estimate
        return {
            "family": self.family,
            "fit_intercept": self.fit_intercept,
            "feature_names": self.design.names,
            "output_names": self.output_names,
            "classes": self.family.get_classes(),
            "alpha": self.alpha,
            "l1_ratio": self.l1_ratio,
            "dispersion_estimated": bool(estimate & DISPERSION_FLAG),
            "power_estimated": bool(estimate & POWER_FLAG),
            "has_offset": self.observations.offset is not None,
            "has_exposure": self.observations.exposure is not None,
            "has_repeated_trials": self.has_repeated_trials,
            "weight_type": self.weight_type,
            "parameter_uncertainty": self.parameter_uncertainty,
            "has_no_events": False,
        } | _OPTIONAL_FIELDS


def describe_statistics(statistics: SolverStatistics, family: Family) -> dict[str, object]:
    """Return the fields of a result that are scalars of the solver."""
    return {
        "dispersion": statistics.dispersion,
        "power": statistics.power if "power" in family.shape_parameters else None,
        "loglik": statistics.loglik,
        "deviance": statistics.deviance,
        "null_deviance": statistics.null_deviance,
        "pearson": statistics.pearson,
        "n_iter": statistics.n_iter,
        "converged": statistics.status == CONVERGED,
        "weight_sum": statistics.weight_sum,
        "has_fractional_response": statistics.has_fractional_response,
        "mean_information": statistics.mean_information,
        "parameter_count": statistics.parameter_count,
        "null_intercept": statistics.null_intercept,
        "outcome_sum": statistics.outcome_sum,
    }


def read_class_sums(family: Family, start_sums: FloatArray) -> FloatArray:
    """Return the weight of each class of a multinomial, from the sums of a "start" pass."""
    count = family.n_predictors
    class_sums = np.append(start_sums[:count], max(start_sums[count + 1] - start_sums[:count].sum(), 0))
    return class_sums[: len(family.get_classes() or ())]


def has_fixed_dispersion(family: Family) -> bool:
    return not family.estimate & DISPERSION_FLAG


def split_parameters(values: np.ndarray, problem: GLMProblem) -> tuple[np.ndarray, Any]:
    """Return the entries of the slopes and of the intercepts, in the shapes of a result, for one fit or a stack."""
    family = problem.family
    if family.n_predictors > 1 or family.is_categorical:
        values = values.reshape(*values.shape[:-1], family.n_predictors, values.shape[-1] // family.n_predictors)
    if not problem.fit_intercept:
        values = np.concatenate([np.zeros((*values.shape[:-1], 1), values.dtype), values], axis=-1)
    if values.ndim == 1:
        return values[1:], values.item(0)
    intercepts = values[..., 0].copy()
    if family.n_predictors == len(family.get_classes() or ()) and values.dtype.kind == "f":
        # With a predictor for every class, only the differences between the intercepts are identified.
        intercepts -= intercepts.mean(axis=-1, keepdims=True)
    return values[..., 1:].copy(), intercepts


def join_parameters(intercepts: ArrayLike, slopes: np.ndarray, problem: GLMProblem) -> np.ndarray:
    """Return the solver's vector of parameters. This reverses `split_parameters` for one fit."""
    if not problem.fit_intercept:
        return slopes.flatten()
    parameters = np.empty((*slopes.shape[:-1], slopes.shape[-1] + 1), slopes.dtype)
    parameters[..., 0], parameters[..., 1:] = intercepts, slopes
    return parameters.ravel()


def make_problem(
    X: DataLike | None,
    y: Any,
    *,
    family: str | Family,
    link: LinkName | None = None,
    offset: DataLike | None = None,
    exposure: DataLike | None = None,
    trials: DataLike | None = None,
    dispersion: FloatOrAuto = "auto",
    power: FloatOrAuto = "auto",
    alpha: float = 0.0,
    l1_ratio: float = 0.0,
    sample_weight: DataLike | None = None,
    weight_type: WeightType = "auto",
    parameter_uncertainty: bool = True,
    fit_intercept: bool = True,
    tol: float = 1e-8,
    max_iter: int = 100,
) -> GLMProblem:
    """Validate the arguments of `fit_glm`. The values in the arrays are validated by the passes that read them."""
    family = get_family(family, link, power=power, dispersion=dispersion)
    alpha, l1_ratio = as_alpha(alpha), as_number("l1_ratio", l1_ratio, 0, 1, closed="both")
    if type(y) is not np.ndarray or not (sample_weight is offset is exposure is trials is None):
        require_same_index(X=X, y=y, sample_weight=sample_weight, offset=offset, exposure=exposure, trials=trials)
    if family.is_categorical:
        if y is None or np.ndim(y) == 0 or len(y) == 0:
            as_outputs(None if y is None else np.empty(np.shape(y)))
        response = y
        family = replace_unchecked(family, symmetric=alpha > 0 and not (isinstance(X, Design) and X.has_terms))
    else:
        response = as_outputs(y)
    rows = len(response)
    design, weights = as_design(X, rows), as_weights(sample_weight, rows)
    family, response = family.encode(response, weights)
    size = as_exposure_or_trials(family, exposure, trials, rows)
    weights = family.exclude_empty_rows(response, weights, size)
    resolved_type = resolve_weight_type(weight_type, weights, has_fixed_dispersion=has_fixed_dispersion(family))
    if resolved_type == "precision" and not family.accepts_precision_weights:
        raise ValueError(
            f'weight_type="precision" makes a row an average, which the {family.name} family has no distribution for. '
            'Pass weight_type="frequency" or "relative".'
        )
    # Calling a class with this many keywords packs them into a dict, which takes twice as long.
    problem = object.__new__(GLMProblem)
    GLMProblem.__init__(
        problem,
        design=design,
        observations=ObservationData(
            y=response,
            sample_weight=weights,
            offset=None if offset is None else as_offset(offset, rows, family.n_predictors),
            exposure=None if exposure is None else size,
            trials=None if trials is None else size,
        ),
        family=family,
        output_names=get_column_names(y),
        alpha=alpha,
        l1_ratio=l1_ratio,
        weight_type=resolved_type,
        has_repeated_trials=family.accepts_trials and has_repeated_trials(response, weights, size),
        parameter_uncertainty=as_flag("parameter_uncertainty", parameter_uncertainty),
        fit_intercept=as_flag("fit_intercept", fit_intercept),
        tol=as_number("tol", tol),
        max_iter=min(as_count("max_iter", max_iter), 10**9),
    )
    return problem
