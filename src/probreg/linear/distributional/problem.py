"""The validated inputs of a distributional regression, and the calls of the Newton solver on them."""

import dataclasses
import functools
import itertools
import math
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, Self, cast

import numpy as np

from probreg._core.families.family import Kernel
from probreg._core.glm.linear_predictors import (
    BAD_INPUT,
    CONVERGED,
    NOT_CONVERGED,
    SEPARATED,
    Solutions,
    solve_predictors,
)
from probreg._core.glm.pass_source import PassSource
from probreg._core.glm.penalty import CompiledPenalty
from probreg._core.glm.row_source import RowSource
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._data.design import Design, Factor, as_design, is_sparse
from probreg._data.mapped_source import map_source
from probreg._data.penalties import Ridge, Term, compile_terms, select_terms
from probreg._data.responses import ResponseData
from probreg._data.term_blocks import TermBlock
from probreg._runtime.tasks import list_row_spans, map_tasks
from probreg._typing import BoolArray, FloatArray, IndexArray
from probreg._validation.weight_types import compute_effective_size, count_observations, describe_relative_weights
from probreg.families import Family
from probreg.families.distributional import Distributional, Limit, MeanDispersion
from probreg.families.links import apply_link
lazy from probreg._core.families.censoring import CensoredKernel

# A log scale this far below its constant fit is diverging to minus infinity.
_DIVERGENCE_DISTANCE = 15.0
# Only rounding error stops a divergence, and that takes more iterations than this.
_MIN_DIVERGENCE_ITERATIONS = 4
# The prior precision of the intercept of ln df or of a negative binomial's log dispersion, which have no units.
_SHAPE_PRECISION = 0.01
# The same for a parameter with declared limits. It is strong enough that Newton's first steps stay away from them.
_LIMIT_PRECISION = 0.3
# A subsample is gathered and scanned in this many spans, if it has this many elements.
_SPAN_COUNT, _MIN_DIVIDED_ELEMENTS = 16, 200_000
ITERATIONS_PER_CHECK = 10
LINKS_WITH_UNITS = ("identity", "inverse", "sqrt")


class LocationModel(NamedTuple):
    """A GLM for one output, on the design of its location."""

    family: Family
    output: int = 0
    response_link: str | None = None  # applied to y

    def read_response(self, data: ResponseData) -> FloatArray:
        y = data.y.reshape(len(data.y), -1)[:, self.output]
        if self.response_link is None:
            return y
        linked = apply_link(self.response_link, y)
        is_finite = np.isfinite(linked)
        return linked if is_finite.all() else np.where(is_finite, linked, linked.min(where=is_finite, initial=0))


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class DistributionalProblem:
    """The coefficients are ordered by parameter, each as its intercept and then its slopes."""

    thread_team: ThreadTeam
    designs: list[Design]
    data: ResponseData
    penalty_terms: list[Term] = dataclasses.field(default_factory=list)
    tol: float = 0.0
    max_iter: int = 0
    kernel_start: FloatArray | None = None  # replaces `null_predictors`: in a chunk, by those of all rows
    subsample: DistributionalProblem | None = None  # a subset of the rows, if it has been fitted
    warm_start: FloatArray | None = None  # coefficients near the solution
    limits: dict[int, Limit] = dataclasses.field(default_factory=dict)  # the fixed predictors, by index
    predictor_shift: FloatArray | None = None  # a censored kernel adds this, which centers a prior on the intercepts
    needs_expected_information: bool = True  # if not, the solver omits its last pass, and `Solutions.lower` is None
    # The copies that `dataclasses.replace` makes share this cache of `null_predictors`.
    constant_fits: weakref.WeakKeyDictionary[ResponseData, FloatArray] = dataclasses.field(
        default_factory=weakref.WeakKeyDictionary
    )

    @functools.cached_property
    def bounds(self) -> IndexArray:
        """The index of each parameter's intercept, and then the number of coefficients."""
        return compute_coefficient_bounds(self.designs)

    @functools.cached_property
    def weight_sum(self) -> float:
        weights = self.data.sample_weight
        return len(self.data.y) if weights is None else float(weights.sum())

    @functools.cached_property
    def effective_count(self) -> float:
        """The number of observations by which a prior's precision is divided."""
        weights = self.data.sample_weight
        return self.weight_sum if weights is None else max(self.weight_sum, compute_effective_size(weights))

    @functools.cached_property
    def observation_count(self) -> float:
        return count_observations(self.data.sample_weight, len(self.data.y), self.data.weight_type)

    def describe_relative_weights(self) -> tuple[float | None, FloatArray | None]:
        return describe_relative_weights(self.data.sample_weight, self.data.weight_type)

    @property
    def row_count(self) -> int:
        return len(self.data.y)

    @property
    def is_in_memory(self) -> bool:
        """Whether `designs` and `data` hold all rows. If not, they hold a sample that has the extremes of y."""
        return True

    @property
    def has_fractional_response(self) -> bool:
        return self.data.has_fractional_response

    @property
    def has_observed_errors(self) -> bool:
        """Whether standard errors come from the observed information."""
        return self.data.family.has_observed_errors or self.data.is_incomplete

    @property
    def has_boundary_family(self) -> bool:
        """Whether the limit of the last parameter is itself a family: the normal, or the Poisson."""
        return self.data.family.boundary_family is not None

    @property
    def null_predictors(self) -> FloatArray:
        """The predictors of the fit without features, or an estimate of them from the subsample."""
        if self.subsample is not None:
            return self.subsample.null_predictors
        if self.data not in self.constant_fits:
            self.constant_fits[self.data] = self.data.fit_constant(self.thread_team)
        return self.constant_fits[self.data]

    def replace_family(self, family: Distributional) -> Self:
        return dataclasses.replace(
            self,
            designs=self.designs[: family.n_predictors],
            data=dataclasses.replace(self.data, family=family),
            penalty_terms=select_terms(self.penalty_terms, slice(0, self.bounds[family.n_predictors])),
            kernel_start=None,
            subsample=None,
            warm_start=None if self.warm_start is None else self.warm_start[: self.bounds[family.n_predictors]],
        )

    def select_rows_in_memory(self) -> DistributionalProblem:
        """Return the problem of the rows in `designs` and `data`."""
        return self

    def reduce_rows[Result](
        self,
        function: Callable[[DistributionalProblem], Result],
        merge: Callable[[list[Result]], Result],
        *,
        needs_kernel: bool = False,
    ) -> Result:
        """Return the merged results of a picklable `function` on the problem of each chunk of rows."""
        return function(self)

    def select_subsample(self, count: int) -> DistributionalProblem | None:
        """Return the problem of about `count` rows, or None if most of those have the weight 0."""
        # Short runs of rows are fast to gather, and irregular spacing avoids any period in the data.
        runs, weights = np.arange(count // 8), self.data.sample_weight
        run_starts = ((runs + 0.8 * (runs * math.sqrt(2) % 1)) * (self.row_count / len(runs))).astype(np.intp)
        rows = (run_starts[:, None] + np.arange(8)).ravel()
        if weights is not None and 2 * np.count_nonzero(weights[rows]) < count:
            return None
        selected = {
            id(design): Design([_gather_rows(self.thread_team, block, rows) for block in design.blocks], design.names)
            for design in dict.fromkeys(self.designs)
        }
        designs = [selected[id(design)] for design in self.designs]
        return dataclasses.replace(self, designs=designs, data=self.data.select_rows(rows))

    def compile_penalty(self, prior: FloatArray | None) -> CompiledPenalty | None:
        """Return the total penalty. `prior` is the precision of a normal prior about 0, for each coefficient."""
        if prior is None and not self.penalty_terms:
            return None
        count, terms = self.bounds[-1], self.penalty_terms
        if prior is not None:
            precision = np.where(self.find_fixed_coefficients(), 0.0, prior)
            terms = [*terms, Term(slice(0, count), Ridge(precision / self.effective_count))]
        return compile_terms(terms, count)

    def find_fixed_coefficients(self) -> BoolArray:
        return np.repeat([index in self.limits for index in range(len(self.designs))], np.diff(self.bounds))

    def apply_limits(self, coef: FloatArray) -> FloatArray:
        """Return a copy of the coefficients that has each fixed predictor at its limit."""
        result = np.where(self.find_fixed_coefficients(), 0.0, coef)
        result[self.bounds[list(self.limits)]] = [limit.predictor for limit in self.limits.values()]
        return result

    @functools.cached_property
    def has_kernel_start(self) -> bool:
        """Whether the kernel holds constant predictors. That of a GLM does not."""
        family = self.data.family
        return not isinstance(family, MeanDispersion) or family.has_dispersion or self.data.is_incomplete

    def create_kernel(self) -> Kernel:
        if not self.has_kernel_start:
            return cast(MeanDispersion, self.data.family).base.kernel()
        start = (self.null_predictors if self.kernel_start is None else self.kernel_start).copy()
        for index, limit in self.limits.items():
            start[index] = limit.predictor
        kernel = self.data.create_kernel(start=start, empirical=True)
        if self.predictor_shift is not None:
            cast(CensoredKernel, kernel).shift_predictors(self.predictor_shift)
        kernel.fix_predictors(self.limits)
        return kernel

    def compute_objective(self, fit: Solutions, prior: FloatArray | None) -> float:
        """Return the loss for each unit of weight, plus the penalty."""
        statistics, penalty = fit.get_statistics(), self.compile_penalty(prior)
        if statistics.status == BAD_INPUT:
            return math.inf
        # The solver penalizes the intercepts of the centered columns.
        coef = fit.coef[0].copy()
        coef[self.bounds[:-1]] += np.add.reduceat(coef * fit.centre[0], self.bounds[:-1])
        return (0.0 if penalty is None else penalty.compute_value(coef)) - statistics.loglik / self.weight_sum

    def solve(self, start: FloatArray | None, prior: FloatArray | None = None) -> Solutions:
        """Fit every parameter that is not fixed."""
        kernel, penalty = self.create_kernel(), self.compile_penalty(prior)
        run = functools.partial(self.run_solver, kernel, penalty, information=self.needs_expected_information)
        if start is None or not self.has_boundary_family:
            return run(start=start)
        # Newton's steps toward a boundary never shrink, so check periodically whether the shape is diverging.
        for completed in range(0, self.max_iter, ITERATIONS_PER_CHECK):
            max_iter = min(ITERATIONS_PER_CHECK, self.max_iter - completed)
            fit = run(start=start, max_iter=max_iter)
            statistics = fit.get_statistics()
            has_stopped = statistics.status != NOT_CONVERGED or statistics.n_iter < max_iter
            fit.statistics["n_iter"] += completed
            change, start = fit.coef[0] - start, fit.coef[0]
            shape_change = np.abs(self.compute_predictor_range(-1, change)).max()
            is_diverging = shape_change > ITERATIONS_PER_CHECK / (2 if completed else 1)
            if has_stopped or (is_diverging and (completed or prior is None)):
                break
        return fit

    def fit_constants(
        self, locations: FloatArray, weights: FloatArray | None, fixed_values: dict[int, float]
    ) -> FloatArray:
        """Fit constant predictors, with the locations as an offset and those in `fixed_values` fixed."""
        constant = dataclasses.replace(
            self,
            designs=[as_design(None, len(locations))] * len(self.designs),
            data=dataclasses.replace(self.data, offset=locations, sample_weight=weights),
            penalty_terms=[],
            subsample=self,
            limits={index: Limit(value, value, "") for index, value in fixed_values.items()},
        )
        start = constant.apply_limits(np.r_[0, self.null_predictors[1:]])
        fit = constant.solve(start, constant.compute_unit_prior())
        return np.where(fit.get_statistics().status == BAD_INPUT, np.nan, fit.coef[0])

    def compute_predictor(self, index: int, coef: FloatArray) -> FloatArray:
        """Return predictor `index` of every row. The first includes the offset."""
        part, offset = np.split(coef, self.bounds[1:-1])[index], self.data.offset
        shift = part[0] if index or offset is None else part[0] + offset
        return self.designs[index].product(part[1:], self.thread_team.size) + shift

    def compute_predictor_range(self, index: int, coef: FloatArray) -> FloatArray:
        """Return the minimum and maximum of predictor `index` over the rows with positive weight."""
        values, weights = self.compute_predictor(index, coef), self.data.sample_weight
        values = values if weights is None else values[weights > 0]
        return np.array([values.min(), values.max()])

    def compute_column_extents(self, index: int) -> FloatArray:
        """Return the lower and upper ends of the columns of predictor `index`, as two rows."""
        extents = [
            _compute_block_extents(self.thread_team, block, self.data.sample_weight)
            for block in self.designs[index].blocks
        ]
        return np.hstack([np.empty((2, 0)), *extents])

    def _select_designs(self, location: LocationModel | None) -> list[Design]:
        return self.designs if location is None else [self.designs[location.output]]

    def create_expanded_source(self, kernel: Kernel, location: LocationModel | None) -> PassSource:
        data, designs = self.data, self._select_designs(location)
        distinct = designs[:1] if all(design is designs[0] for design in designs) else designs
        y = data.kernel_response if location is None else location.read_response(data)
        expanded = [design.expanded for design in distinct]
        return RowSource(kernel, expanded, y, data.sample_weight, data.offset, data.exposure_or_trials)

    def create_source(self, kernel: Kernel, location: LocationModel | None = None) -> PassSource:
        """Return the passes of the model, or of `location`. `kernel` is that of `create_kernel`, or of its family."""
        source = self.create_expanded_source(kernel, location)
        return map_source(source, self._select_designs(location), kernel, self.thread_team)

    def run_solver(
        self, kernel: Kernel, penalty: CompiledPenalty | None, location: LocationModel | None = None, **options: Any
    ) -> Solutions:
        source, options = self.create_source(kernel, location), {"estimate": 0, "max_iter": self.max_iter} | options
        return solve_predictors(self.thread_team, source, kernel, tol=self.tol, penalty=penalty, **options)

    def check_finite_features(self) -> None:
        for design in self.designs:
            design.require_finite(self.data.sample_weight)

    def check_status(self, fit: Solutions) -> None:
        if fit.get_statistics().status != BAD_INPUT:
            return
        self.check_finite_features()
        raise ValueError(
            f"No starting point gives every row a finite {self.data.family.name} likelihood. Use the family's default "
            "link, or check y and offset for extreme values."
        )

    def compute_unit_prior(self) -> FloatArray:
        """Return the prior precisions under which a feature's full range changes a log scale by about 1."""
        precision = np.zeros(self.bounds[-1])
        for k in range(self.data.family.n_location, len(self.designs)):
            low, high = self.compute_column_extents(k)
            precision[self.bounds[k] + 1 : self.bounds[k + 1]] = (high - low).clip(max=1e150) ** 2
        precision[self.bounds[-2]] = _SHAPE_PRECISION * self.has_boundary_family
        has_limits = [bool(parameter.limits) for parameter in self.data.family.parameters]
        precision[self.bounds[:-1][has_limits]] = _LIMIT_PRECISION
        return precision

    def is_degenerate(self, fit: Solutions, start: FloatArray) -> bool:
        """Return True if the scale or shape of some rows diverges. In `start` those parameters are constant."""
        family, statistics = self.data.family, fit.get_statistics()
        # A level may be at a declared limit, which is a valid distribution.
        is_unbounded = [
            k >= family.n_location and not parameter.limits for k, parameter in enumerate(family.parameters)
        ]
        is_separated = fit.flags[0] & SEPARATED != 0
        if statistics.status == BAD_INPUT or (
            is_separated.any() and is_separated[np.repeat(is_unbounded, np.diff(self.bounds))].any()
        ):
            return True
        has_converged = statistics.status == CONVERGED
        if has_converged and statistics.n_iter <= _MIN_DIVERGENCE_ITERATIONS:
            return False
        for k in range(family.n_location, len(self.designs)):
            exponent = family.parameters[k].spread_exponent
            has_boundary = k == len(self.designs) - 1 and self.has_boundary_family
            if not (exponent or has_boundary):
                continue
            low, high = self.compute_predictor_range(k, fit.coef[0]) - start[self.bounds[k]]
            if has_boundary:
                # In a valid fit some outlying rows may be at the boundary, but not all rows.
                distance = max(low, -high) if has_converged else max(high, -low)
            else:
                # A valid fit may lower the scale of all rows together, by as much as its locations have improved.
                # With a shape at its limit too, that is a spike on tied values.
                low, high = sorted((low * exponent, high * exponent))
                distance = (min(high, 0) if has_converged and not self.limits else 0) - low
            if not distance < (_DIVERGENCE_DISTANCE if has_converged else _DIVERGENCE_DISTANCE / 3):
                return True
        # The rows of one level can approach a limit that the others stay away from.
        return not has_converged and any(
            parameter.limits and design.shape[1] and k not in self.limits
            for k, (parameter, design) in enumerate(zip(family.parameters, self.designs, strict=True))
        )


def compute_coefficient_bounds(designs: list[Design]) -> IndexArray:
    return np.array([0, *itertools.accumulate(design.shape[1] + 1 for design in designs)])


def merge_extents(parts: list[FloatArray]) -> FloatArray:
    """Return the minimum of the arrays' first rows, and the maximum of their second rows."""
    lows, highs = np.stack(parts, axis=1)
    return np.array([lows.min(axis=0), highs.max(axis=0)])


def _list_spans(matrix: np.ndarray) -> list[slice]:
    return list_row_spans(len(matrix), min(_SPAN_COUNT, len(matrix)) if matrix.size >= _MIN_DIVIDED_ELEMENTS else 1)


def _gather_rows(team: ThreadTeam, block: Any, rows: IndexArray) -> Any:
    if not isinstance(block, np.ndarray):
        return block[rows]
    result = np.empty((len(rows), block.shape[1]), block.dtype)
    map_tasks(team, lambda span: np.copyto(result[span], block[rows[span]]), _list_spans(result))
    return result


def _compute_dense_extents(matrix: np.ndarray) -> FloatArray:
    return np.array([matrix.min(axis=0), matrix.max(axis=0)], float).reshape(2, -1)


def _compute_block_extents(team: ThreadTeam, block: Any, weights: FloatArray | None) -> FloatArray:
    if isinstance(block, Factor):
        return np.array([np.zeros(block.shape[1]), np.ones(block.shape[1])])
    if isinstance(block, TermBlock):
        ranges = block.compute_unpenalized_ranges()
    else:
        rows = block if weights is None else block[np.flatnonzero(weights)]
        if not is_sparse(block):
            return merge_extents(map_tasks(team, lambda span: _compute_dense_extents(rows[span]), _list_spans(rows)))
        ranges = abs(rows).max(axis=0).toarray().ravel()
    return np.array([np.zeros(len(ranges)), ranges])
