"""Distributional regression on Dask inputs. Starting values come from a sample, and all else from passes."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, override

import numpy as np

from probreg._core.families.family import MAX_CLASS_COUNT, Kernel
from probreg._core.glm.pass_source import CallbackSource, PassSource
from probreg._core.glm.row_source import RowSource
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._data.dask.chunks import Chunk, Chunks
from probreg._data.dask.passes import ChunkPasses
from probreg._data.dask.requests import PassRequest, add_transfer_cost, merge_pass_sums
from probreg._data.dask.row_sample import SamplePlan, collect_sample
from probreg._data.dask.sample import WeightTotals
from probreg._data.dask.scaling import ColumnRange
from probreg._data.design import Design, as_design
from probreg._data.observations import ObservationData
from probreg._data.responses import ResponseData, SharedResponseOptions, read_row_responses
from probreg._typing import FloatArray, IndexArray
from probreg._validation import (
    as_label_array,
    as_outputs,
    as_row_values,
    as_weights,
    find_weighted_rows,
    get_column_names,
)
from probreg.families import Normal
from probreg.families.distributional import Distributional, get_family_prototype
from probreg.families.multinomial import factorize_labels
from probreg.linear.distributional.inputs import ModelOptions, ModelRows, build_designs, has_df_features
from probreg.linear.distributional.problem import DistributionalProblem, LocationModel, merge_extents

_SAMPLE_ROWS, _SAMPLE_ROWS_PER_COLUMN = 16_384, 128
_MAX_SAMPLE_ELEMENTS, _OBSERVATION_COLUMNS = 4_000_000, 4


@dataclass(frozen=True, kw_only=True)
class ChunkSummary:
    """Statistics of all rows."""

    totals: WeightTotals
    has_fractional_response: bool
    column_ranges: list[ColumnRange]  # of each predictor's expanded design
    column_extents: list[FloatArray]


@dataclass(frozen=True, kw_only=True)
class ChunkedRows:
    """The rows of a Dask input."""

    sample: ModelRows
    passes: ChunkPasses[ModelRows]
    summary: ChunkSummary
    has_df_features: bool
    output_names: tuple[str, ...] | None


def summarize_chunks(chunks: Chunks, options: ModelOptions) -> ChunkedRows:
    """Draw a sample, which determines the family, and validate all rows. This takes two passes."""
    is_categorical = get_family_prototype(options.family).is_categorical
    chunk = collect_sample(chunks, functools.partial(_plan_sample, is_categorical))
    try:
        sample = options.read_rows(chunk["X"], ObservationData.from_arguments(chunk))
    except ValueError:
        chunks.raise_invalid_row(functools.partial(_validate_chunk, options))
        raise
    reader = _ChunkReader(options, sample.data.family, SharedResponseOptions("frequency", sample.data.is_incomplete))
    summary = reader.create_passes(chunks).run_pass(_summarize_chunk, _merge_summaries)
    totals, family = summary.totals, sample.data.family
    has_fixed_dispersion = family.n_predictors == family.n_location
    shared = SharedResponseOptions(
        totals.resolve_weight_type(options.weight_type, has_fixed_dispersion=has_fixed_dispersion),
        sample.data.is_incomplete,
        totals.total / totals.positive_count,
    )
    reader = dataclasses.replace(reader, shared=shared)
    return ChunkedRows(
        sample=reader.read_rows(chunk),
        passes=reader.create_passes(chunks),
        summary=summary,
        has_df_features=has_df_features(chunk["X"]),
        output_names=get_column_names(chunk["y"]),
    )


def _plan_sample(is_categorical: bool, chunk: Chunk) -> SamplePlan:
    y = as_label_array(chunk["y"], "y") if is_categorical else as_outputs(chunk["y"])
    weights = as_weights(chunk.get("sample_weight"), len(y))
    features = chunk["X"].values() if isinstance(chunk["X"], dict) else [chunk["X"]]
    designs = [as_design(values, len(y)) for values in features]
    size = max(_SAMPLE_ROWS, _SAMPLE_ROWS_PER_COLUMN * sum(design.shape[1] for design in designs))
    row_elements = sum(design.cells for design in designs) / len(y) + _OBSERVATION_COLUMNS
    rows = find_weighted_rows(weights, len(y))
    return SamplePlan(
        size=int(min(size, _MAX_SAMPLE_ELEMENTS / row_elements)),
        row_count=len(y),
        weights=weights,
        required_rows=rows[_find_extreme_rows(chunk, y, rows, is_categorical)],
    )


def _find_extreme_rows(chunk: Chunk, y: np.ndarray, rows: IndexArray, is_categorical: bool) -> IndexArray:
    """Return the indices in `rows` of the extreme outcomes of each class and each kind of censoring.

    With them a sample has every class, the range of y, and a maximum of the likelihood if all rows have one.
    """
    inputs = {
        name: as_row_values(chunk[name], name, len(y))[rows]
        for name in ("right_censored", "left_censored", "y_upper")
        if chunk.get(name) is not None
    }
    outputs = y.reshape(len(y), -1)[rows]
    if is_categorical:
        groups, columns = factorize_labels(outputs[:, 0], rows)[1].clip(max=MAX_CLASS_COUNT), []
    else:
        groups, columns = np.isinf(outputs[:, 0]).astype(np.intp), list(outputs.T)
    flags = [values == 1 for name, values in inputs.items() if name != "y_upper"]
    if (upper := inputs.get("y_upper")) is not None and not is_categorical:
        flags += [upper > outputs[:, 0], np.isinf(upper)]
        columns.append(np.fmax(upper, outputs[:, 0]))
    for flag in flags:
        groups = 2 * groups + flag
    result = []
    for group in np.flatnonzero(np.bincount(groups)):
        members = np.flatnonzero(groups == group)
        result += [
            members[0],
            *(members[find(column[members])] for column in columns for find in (np.argmin, np.argmax)),
        ]
    return np.array(result, np.intp)


def _validate_chunk(options: ModelOptions, chunk: Chunk) -> None:
    options.read_rows(chunk["X"], ObservationData.from_arguments(chunk))


@dataclass(frozen=True)
class _ChunkReader:
    options: ModelOptions
    family: Distributional
    shared: SharedResponseOptions

    def read_rows(self, chunk: Chunk) -> ModelRows:
        observations = ObservationData.from_arguments(chunk)
        data = read_row_responses(observations, self.family, self.shared)
        return ModelRows(build_designs(chunk["X"], data, self.options.is_df_free), data)

    def create_passes(self, chunks: Chunks) -> ChunkPasses[ModelRows]:
        return ChunkPasses(chunks=chunks, read_problem=self.read_rows, estimate_work=ModelRows.estimate_work)


def _measure_columns(design: Design, data: ResponseData) -> ColumnRange:
    source = RowSource(Normal().kernel(), [design.expanded], data.y, data.sample_weight)
    return ColumnRange.of(design, source)


def _summarize_chunk(rows: ModelRows, team: ThreadTeam) -> ChunkSummary:
    designs, data = rows
    ranges = {design: _measure_columns(design, data) for design in dict.fromkeys(designs)}
    problem = DistributionalProblem(thread_team=team, designs=designs, data=data)
    problem.check_finite_features()
    return ChunkSummary(
        totals=WeightTotals.of(len(data.y), data.sample_weight),
        has_fractional_response=data.has_fractional_response,
        column_ranges=[ranges[design] for design in designs],
        column_extents=[problem.compute_column_extents(index) for index in range(len(designs))],
    )


def _merge_summaries(parts: list[ChunkSummary]) -> ChunkSummary:
    ranges, extents = [part.column_ranges for part in parts], [part.column_extents for part in parts]
    return ChunkSummary(
        totals=WeightTotals.merge([part.totals for part in parts]),
        has_fractional_response=any(part.has_fractional_response for part in parts),
        column_ranges=[ColumnRange.merge(list(values)) for values in zip(*ranges, strict=True)],
        column_extents=[merge_extents(list(values)) for values in zip(*extents, strict=True)],
    )


class _ProblemState(NamedTuple):
    """What a task needs, besides its rows, to have the likelihood of the driver's problem."""

    family: Distributional
    fields: dict[str, Any]

    def apply[Result](
        self, function: Callable[[DistributionalProblem], Result], rows: ModelRows, team: ThreadTeam
    ) -> Result:
        designs, data = rows.designs[: self.family.n_predictors], dataclasses.replace(rows.data, family=self.family)
        return function(DistributionalProblem(thread_team=team, designs=designs, data=data, **self.fields))


@dataclass(frozen=True, kw_only=True, eq=False)
class ChunkedProblem(DistributionalProblem):
    """A problem whose own `designs` and `data` are those of the sample."""

    rows: ChunkedRows
    # The solver's strategy asks for the range of several predictors at the same coefficients.
    predictor_ranges: dict[bytes, FloatArray] = dataclasses.field(default_factory=dict)

    @property
    @override
    def is_in_memory(self) -> bool:
        return False

    @property
    @override
    def row_count(self) -> int:
        return self.rows.summary.totals.rows

    @functools.cached_property
    @override
    def weight_sum(self) -> float:
        totals = self.rows.summary.totals
        return float(totals.positive_count) if self.data.weight_type == "precision" else totals.total

    @functools.cached_property
    @override
    def effective_count(self) -> float:
        return max(self.weight_sum, self.rows.summary.totals.effective_size)

    @functools.cached_property
    @override
    def observation_count(self) -> float:
        return self.rows.summary.totals.observations(self.data.weight_type)

    @override
    def describe_relative_weights(self) -> tuple[float | None, FloatArray | None]:
        return self.rows.summary.totals.describe_relative_weights(self.data.weight_type)

    @property
    @override
    def has_fractional_response(self) -> bool:
        return self.rows.summary.has_fractional_response and self.data.trials is None

    @override
    def select_subsample(self, count: int) -> DistributionalProblem:
        return self.select_rows_in_memory()

    @override
    def select_rows_in_memory(self) -> DistributionalProblem:
        fields = dataclasses.fields(DistributionalProblem)
        return DistributionalProblem(**{field.name: getattr(self, field.name) for field in fields})

    @override
    def replace_family(self, family: Distributional) -> Self:
        return dataclasses.replace(super().replace_family(family), predictor_ranges={})

    @override
    def reduce_rows[Result](
        self,
        function: Callable[[DistributionalProblem], Result],
        merge: Callable[[list[Result]], Result],
        *,
        needs_kernel: bool = False,
    ) -> Result:
        kernel_start = self.null_predictors if needs_kernel else None
        fields = {"limits": self.limits, "predictor_shift": self.predictor_shift, "kernel_start": kernel_start}
        return self.rows.passes.run_pass(
            functools.partial(_ProblemState(self.data.family, fields).apply, function), merge
        )

    @override
    def compute_predictor_range(self, index: int, coef: FloatArray) -> FloatArray:
        if (key := coef.tobytes()) not in self.predictor_ranges:
            self.predictor_ranges[key] = self.reduce_rows(functools.partial(_compute_ranges, coef), merge_extents)
        return self.predictor_ranges[key][:, index]

    @override
    def compute_column_extents(self, index: int) -> FloatArray:
        return self.rows.summary.column_extents[index]

    @override
    def check_finite_features(self) -> None:
        """The summary's pass has checked them."""

    @override
    def create_expanded_source(self, kernel: Kernel, location: LocationModel | None) -> PassSource:
        indices = range(len(self.designs)) if location is None else [location.output]
        scaling = np.hstack([self.rows.summary.column_ranges[index].scaling() for index in indices])
        sample = super().create_expanded_source(kernel, location)
        sample.scaling = scaling

        def run_pass(kind: str, coef: FloatArray, *, subsample_stride: int, **options: Any) -> FloatArray:
            request = PassRequest(kind, coef, options)
            if subsample_stride > 1:
                return request.run(sample, self.thread_team, kernel)
            return self.reduce_rows(
                functools.partial(_sum_chunk, location, scaling, request),
                functools.partial(merge_pass_sums, kind, len(coef)),
                needs_kernel=location is None and self.has_kernel_start,
            )

        column_count = sum(self.designs[index].cells for index in indices) // sample.rows
        traits = add_transfer_cost(sample.traits, column_count, len(self.rows.passes.chunks), self.row_count)
        return CallbackSource(run_pass, self.row_count, scaling, sample_rows=sample.rows, **traits)


def _compute_ranges(coef: FloatArray, problem: DistributionalProblem) -> FloatArray:
    return np.column_stack([problem.compute_predictor_range(index, coef) for index in range(len(problem.designs))])


def _sum_chunk(
    location: LocationModel | None, scaling: FloatArray, request: PassRequest, problem: DistributionalProblem
) -> FloatArray:
    kernel = problem.create_kernel() if location is None else location.family.kernel()
    source = problem.create_expanded_source(kernel, location)
    source.scaling = scaling
    return request.run(source, problem.thread_team, kernel)
