"""Generalized linear models on Dask inputs."""

import dataclasses
import functools
import math
import operator
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from probreg._core.families.family import MAX_CLASS_COUNT, Kernel
from probreg._core.glm.pass_source import CallbackSource, PassSource
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._data.dask.chunks import Chunk, Chunks
from probreg._data.dask.passes import ChunkPasses
from probreg._data.dask.requests import PassRequest, add_transfer_cost, merge_pass_sums
from probreg._data.dask.sample import WeightTotals, select_spaced_rows
from probreg._data.dask.scaling import ColumnRange
from probreg._data.observations import PREDICTION_INPUT_NAMES
from probreg._runtime.threads import create_thread_team
from probreg._typing import FloatArray, IndexArray, LabelsLike
from probreg._validation import as_label_array, as_weights, find_weighted_rows, reject_dask_option, sort_as_declared
from probreg.families import Family, get_family
from probreg.families.base import replace_unchecked
from probreg.families.multinomial import factorize_labels
from probreg.linear.glm.problem import GLMProblem, has_fixed_dispersion, make_problem, read_class_sums

# The solver finds its start on a sample, which the first pass returns, so that the start takes no extra pass.
_SAMPLE_ROWS, _SAMPLE_ROWS_PER_PARAMETER = 16_384, 64
_MIN_SAMPLE_STRIDE, _DEFAULT_SAMPLE_STRIDE = 8, 64
_MAX_SAMPLE_ELEMENTS, _OBSERVATION_COLUMNS = 4_000_000, 4


def create_chunked_problem(
    X: Any, y: Any, *, groups: LabelsLike | None, n_threads: int | None, **arguments: Any
) -> GLMProblem:
    """Summarize the chunks, and return a problem whose source reads them. `arguments` are for `make_problem`."""
    if groups is not None:
        reject_dask_option("groups=", "Select each group's rows and fit them")
    family = get_family(arguments["family"], arguments["link"], **{k: arguments[k] for k in ("power", "dispersion")})
    inputs = {name: arguments.pop(name) for name in ("sample_weight", *PREDICTION_INPUT_NAMES)}
    if not family.is_categorical and not isinstance(X, Chunks):
        # One synthetic row detects an invalid option before any chunk is read.
        sizes = {name: 1.0 for name in ("exposure", "trials") if inputs[name] is not None}
        _read_chunk(arguments, {"X": None, "y": np.ones((1, *getattr(y, "shape", ())[1:])), **sizes})
    chunks = Chunks.of(n_threads, X=X, y=y, **inputs)
    if family.is_categorical and family.get_classes() is None:
        labels = chunks.drop_features().reduce(_find_labels, _merge_labels)
        classes = family.encode(np.array(labels, object))[0].get_classes() or ()
        arguments["family"] = replace_unchecked(
            family, classes=tuple(sort_as_declared(list(classes), chunks.empty()["y"]))
        )
    summary = _create_passes(chunks, arguments).run_pass(
        functools.partial(_summarize_chunk, len(chunks)), _merge_summaries
    )
    fields = {field.name: getattr(summary.template, field.name) for field in dataclasses.fields(GLMProblem)}
    is_fixed = has_fixed_dispersion(family)
    weight_type = summary.totals.resolve_weight_type(arguments["weight_type"], has_fixed_dispersion=is_fixed)
    fields["weight_type"] = arguments["weight_type"] = weight_type
    return _ChunkedProblem(**fields, passes=_create_passes(chunks, arguments), summary=summary)


def _create_passes(chunks: Chunks, arguments: dict[str, Any]) -> ChunkPasses[GLMProblem]:
    read_problem = functools.partial(_read_chunk, dict(arguments))
    return ChunkPasses(chunks=chunks, read_problem=read_problem, estimate_work=operator.attrgetter("work"))


def _read_chunk(arguments: dict[str, Any], chunk: Chunk) -> GLMProblem:
    problem = make_problem(**chunk, **arguments)
    if problem.response_count:
        reject_dask_option("A y with a column for each of several fits", "Pass one column at a time, as a vector")
    return problem


def _find_labels(chunk: Chunk) -> list[Any]:
    labels = np.atleast_1d(as_label_array(chunk["y"], "y"))
    if labels.size != len(labels):
        raise ValueError(f"y must hold one class label in each row, but it has {labels.shape[1]} columns.")
    weights = as_weights(chunk["sample_weight"], len(labels))
    rows = find_weighted_rows(weights, len(labels))
    distinct = factorize_labels(labels.ravel()[rows], rows)[0]
    if len(distinct) > MAX_CLASS_COUNT:
        raise ValueError(f"y has more than {MAX_CLASS_COUNT:,} classes. If y is continuous, choose another family.")
    return distinct


def _merge_labels(parts: list[list[Any]]) -> list[Any]:
    return list(dict.fromkeys(label for part in parts for label in part))


@dataclass(frozen=True, kw_only=True)
class _ChunkSummary:
    """The result of the first pass."""

    template: GLMProblem  # it has the options and names, and no rows
    traits: dict[str, Any]
    totals: WeightTotals
    extent: ColumnRange
    start_sums: np.ndarray
    sample: list[GLMProblem]


def _summarize_chunk(chunk_count: int, problem: GLMProblem, team: ThreadTeam) -> _ChunkSummary:
    kernel, rows, weights = problem.create_kernel(), len(problem.observations.y), problem.observations.sample_weight
    source = problem.create_source(kernel)
    intercepts = np.zeros(problem.family.n_predictors * problem.fit_intercept)
    start_sums = source.run(team, kernel, "start", intercepts, constant=True)
    count = _count_sample_rows(problem, source.size, chunk_count)
    sample = [problem.select_rows(select_spaced_rows(rows, weights, count))] if count else []
    extent, totals = ColumnRange.of(problem.design, source), WeightTotals.of(rows, weights)
    return _ChunkSummary(
        template=problem.select_rows(np.arange(0)),
        traits=source.traits,
        totals=totals,
        extent=extent,
        start_sums=start_sums,
        sample=sample,
    )


def _count_sample_rows(chunk: GLMProblem, parameters: int, chunk_count: int) -> int:
    """Return a chunk's part of the sample, which grows with the data, since a better start can save a pass."""
    rows = len(chunk.observations.y)
    target = max(_SAMPLE_ROWS, _SAMPLE_ROWS_PER_PARAMETER * parameters, rows * chunk_count / _DEFAULT_SAMPLE_STRIDE)
    limit = _MAX_SAMPLE_ELEMENTS / (chunk.design.cells / rows + _OBSERVATION_COLUMNS)
    return min(math.ceil(min(target, limit) / chunk_count), rows // _MIN_SAMPLE_STRIDE)


def _merge_summaries(parts: list[_ChunkSummary]) -> _ChunkSummary:
    largest = max(parts, key=lambda part: part.totals.rows)
    has_repeated_trials = any(part.template.has_repeated_trials for part in parts)
    return _ChunkSummary(
        template=dataclasses.replace(largest.template, has_repeated_trials=has_repeated_trials),
        traits=largest.traits,
        totals=WeightTotals.merge([part.totals for part in parts]),
        extent=ColumnRange.merge([part.extent for part in parts]),
        start_sums=merge_pass_sums("start", 0, [part.start_sums for part in parts]),
        sample=[rows for part in parts for rows in part.sample],
    )


@dataclass(slots=True, kw_only=True)
class _ChunkedProblem(GLMProblem):
    """A problem whose own arrays have no rows."""

    passes: ChunkPasses[GLMProblem]
    summary: _ChunkSummary

    def create_source(self, kernel: Kernel) -> PassSource:
        return _PassDispatcher(self, kernel).create_source()

    def raise_bad_input(self) -> NoReturn:
        self.passes.raise_invalid_row(GLMProblem.raise_bad_input)
        GLMProblem.raise_bad_input(self)

    def get_chunk_passes(self) -> ChunkPasses[GLMProblem]:
        return self.passes

    def compute_weight_sum(self) -> float:
        return self.summary.totals.total

    def compute_null_logits(self, bounds: IndexArray | None = None) -> FloatArray:
        sums, count = self.summary.start_sums, self.family.n_predictors
        return self._convert_to_logits(read_class_sums(self.family, sums)[None], sums[count + 2 : 2 * count + 2])

    def count_observations(self, weight_sum: float) -> tuple[float, float | None, FloatArray | None]:
        totals = self.summary.totals
        return totals.observations(self.weight_type), *totals.describe_relative_weights(self.weight_type)


class _PassDispatcher:
    """Answers the solver's requests, and reads the chunks only for sums that are not cached."""

    def __init__(self, problem: _ChunkedProblem, kernel: Kernel) -> None:
        self._problem, self._summary = problem, problem.summary
        self._scaling, self._kernel = problem.summary.extent.scaling(), kernel
        self._sample = [rows.create_source(self._kernel) for rows in problem.summary.sample]
        for source in self._sample:
            source.scaling = self._scaling
        self._null_model: list[PassRequest] = []
        self._cache: dict[Any, np.ndarray] = {}

    def create_source(self) -> CallbackSource:
        traits, rows, design = self._summary.traits, self._summary.totals.rows, self._problem.design
        columns = design.shape[1] if traits["dense"] else len(design.blocks)
        traits = add_transfer_cost(traits, columns, len(self._problem.passes.chunks), rows)
        sample_rows = sum(len(part.observations.y) for part in self._summary.sample)
        return CallbackSource(self._run_request, rows, self._scaling, sample_rows=max(sample_rows, 1), **traits)

    def _run_request(self, kind: str, coef: np.ndarray, *, subsample_stride: int, **options: Any) -> np.ndarray:
        request = PassRequest(kind, coef, options)
        if kind == "start":
            return self._summary.start_sums
        if subsample_stride > 1:
            if options["constant"]:
                self._null_model = [request]
            with create_thread_team(1) as team:
                parts = [request.run(source, team, self._kernel) for source in self._sample]
            return merge_pass_sums(kind, len(coef), parts)
        if request.key in self._cache:
            return self._cache[request.key]
        # The solver will also ask for the null model that it fitted on the sample, and for a summary at its last point.
        prefetched, self._null_model = self._null_model, []
        if kind != "summary" and not options["constant"] and _has_low_cost_summary(self._problem.family):
            summary_options = {"estimate": self._problem.family.estimate, "shape": options["shape"]}
            prefetched.append(PassRequest("summary", coef, summary_options))
        requests = [request, *prefetched]
        passes = self._problem.passes.drop_features() if options["constant"] else self._problem.passes
        scaling = None if options["constant"] else self._scaling
        task = functools.partial(_sum_chunk, scaling, requests)
        sums, *others = passes.run_pass(task, functools.partial(_merge_requests, requests))
        self._cache |= {extra.key: values for extra, values in zip(prefetched, others, strict=True)}
        return sums


def _has_low_cost_summary(family: Family) -> bool:
    return not (family.has_shape_dispersion or "power" in family.shape_parameters)


def _sum_chunk(
    scaling: np.ndarray | None, requests: list[PassRequest], problem: GLMProblem, team: ThreadTeam
) -> list[np.ndarray]:
    kernel = problem.create_kernel()
    source = problem.create_source(kernel)
    if scaling is not None:
        source.scaling = scaling
    return [request.run(source, team, kernel) for request in requests]


def _merge_requests(requests: list[PassRequest], parts: list[list[np.ndarray]]) -> list[np.ndarray]:
    by_request = zip(requests, zip(*parts, strict=True), strict=True)
    return [merge_pass_sums(request.kind, len(request.coef), list(sums)) for request, sums in by_request]
