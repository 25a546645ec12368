"""Normal, Student t and Bayesian regression on Dask inputs."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from probreg._core.elliptical.chunk_pass import ChunkedRows, PassRequest, compute_chunk_sums
from probreg._core.elliptical.solver_calls import BAD_INPUT, UNBOUNDED
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._core.runtime.value_sums import sum_values
from probreg._data.dask.chunks import Chunk, Chunks
from probreg._data.dask.passes import ChunkPasses
from probreg._data.dask.sample import WeightTotals, select_spaced_rows
from probreg._runtime.threads import create_thread_team
from probreg._typing import DataLike
from probreg._validation import is_auto, reject_dask_option
from probreg.errors import UnboundedLikelihoodError
from probreg.linear.elliptical.dispatch import ScatterOptions, fit_weighted_problem
from probreg.linear.elliptical.moments import Moments, build_pseudo_observations, fit_moments
from probreg.linear.elliptical.precision import restore_fit, scale_rows
from probreg.linear.elliptical.problem import (
    PLACEHOLDER_DATA,
    EllipticalProblem,
    is_unregularized_full_fit,
    make_problem,
)
from probreg.linear.elliptical.result import EllipticalFit
from probreg.linear.elliptical.solver import estimate_work, finalize_fit, raise_invalid_input, run_solver
lazy from probreg.linear.elliptical.panel.chunked.weighted_moments import choose_sample_size, draw_sample

_MIN_SAMPLE_ROWS = 32


def fit_chunks(
    X: DataLike | None,
    y: DataLike,
    sample_weight: DataLike | None,
    weight_type: str,
    settings: EllipticalProblem,
    options: ScatterOptions,
    groups: object,
    joint: bool,
) -> EllipticalFit:
    """Return the fit. `settings` is a problem with placeholder data, which holds the other options."""
    if is_structured := not is_unregularized_full_fit(*options):
        _check_scatter_options(settings, options)
    if groups is not None:
        reject_dask_option("groups=", "Select each group's rows and fit them")
    if not joint:
        reject_dask_option("joint=False", "Fit each column of y in a call of its own")
    chunks = Chunks.of(settings.n_threads, X=X, y=y, sample_weight=sample_weight)
    if is_structured:
        return _fit_structured(chunks, settings, weight_type, options)
    if settings.df == math.inf:
        return fit_moments(*_sum_moments(chunks, settings, weight_type))
    return _fit_student_t(chunks, settings, weight_type)


def _check_scatter_options(settings: EllipticalProblem, options: ScatterOptions) -> None:
    """Raise for a fit that needs more than the moments and closed-form held-out distances."""
    if options.missing != "raise":
        reject_dask_option(f"missing={options.missing!r}", "Drop the incomplete rows")
    if settings.df != math.inf and (options.structure != "full" or options.n_factors is not None):
        reject_dask_option("A t fit with structure= or n_factors=", "Pass shrinkage= alone, use fit_normal")
    if settings.weight_type == "precision":
        reject_dask_option('weight_type="precision" with shrinkage=, structure= or n_factors=', "Leave them out")
    if is_auto(options.shrinkage) and (options.structure != "full" or options.n_factors):
        reject_dask_option('shrinkage="auto" with structure= or n_factors=', "Pass a number as shrinkage")


def _fit_structured(
    chunks: Chunks, settings: EllipticalProblem, weight_type: str, options: ScatterOptions
) -> EllipticalFit:
    """A normal fit depends only on the moments. Row weights and held-out statistics take further passes."""
    moments, problem = _sum_moments(chunks, settings, weight_type)
    if is_auto(options.shrinkage) and problem.outputs.shape[1] == 1:
        reject_dask_option('shrinkage="auto" with one output, which has no correlations to shrink,', "Leave it out")
    problem = build_pseudo_observations(moments, problem, is_centered=False)[0]
    problem = replace(problem, df=settings.df, row_passes=_create_passes(chunks))
    if problem.df != math.inf and moments.row_count <= choose_sample_size(problem):
        # The passes use the rows' leverages only at the start, which is not accurate with this few rows.
        problem = draw_sample(problem)
    return fit_weighted_problem(problem, options)


def reduce_chunks_to_moments(
    X: DataLike | None, y: DataLike, sample_weight: DataLike | None, **options: Any
) -> tuple[Moments, EllipticalProblem]:
    """Return the moments of all the chunks, and a problem without rows that has the options and names."""
    settings = make_problem(*PLACEHOLDER_DATA, **options)
    chunks = Chunks.of(settings.n_threads, X=X, y=y, sample_weight=sample_weight)
    return _sum_moments(chunks, settings, options["weight_type"])


def _read_chunk(chunk: Chunk, weight_type: str) -> EllipticalProblem:
    return make_problem(chunk["X"], chunk["y"], chunk["sample_weight"], weight_type=weight_type)


def _create_passes(chunks: Chunks, weight_type: str = "frequency") -> ChunkPasses[EllipticalProblem]:
    read_problem = functools.partial(_read_chunk, weight_type=weight_type)
    return ChunkPasses(chunks=chunks, read_problem=read_problem, estimate_work=estimate_work)


def _replace_rows(settings: EllipticalProblem, rows: EllipticalProblem) -> EllipticalProblem:
    fields = ("features", "outputs", "weights", "is_univariate", "feature_names", "output_names")
    return replace(settings, **{name: getattr(rows, name) for name in fields})


def _select_rows(problem: EllipticalProblem, rows: np.ndarray) -> EllipticalProblem:
    return replace(problem, features=problem.features[rows], outputs=problem.outputs[rows], weights=None)


def _sum_moments(chunks: Chunks, settings: EllipticalProblem, weight_type: str) -> tuple[Moments, EllipticalProblem]:
    """Return the moments of all rows, from one pass, and a problem without rows that has the options and names."""
    moments, columns = _create_passes(chunks, settings.weight_type).run_pass(_compute_chunk_moments, _merge_moments)
    return moments, replace(_replace_rows(settings, columns), weight_type=moments.resolve_weight_type(weight_type))


def _compute_chunk_moments(problem: EllipticalProblem, team: ThreadTeam) -> tuple[Moments, EllipticalProblem]:
    return Moments.from_problem(problem, team), _select_rows(problem, np.arange(0))


def _merge_moments(parts: list[tuple[Moments, EllipticalProblem]]) -> tuple[Moments, EllipticalProblem]:
    return functools.reduce(Moments.merge, [moments for moments, _ in parts]), parts[0][1]


@dataclass(frozen=True)
class _ChunkSummary:
    totals: WeightTotals
    sample: EllipticalProblem
    outcome_sums: np.ndarray


def _choose_sample_size(problem: EllipticalProblem) -> int:
    """With more rows than columns, a sample is rank deficient only if the data is."""
    return max(_MIN_SAMPLE_ROWS, problem.features.shape[1] + problem.outputs.shape[1] + 1)


def _summarize_chunk(problem: EllipticalProblem, team: ThreadTeam) -> _ChunkSummary:
    rows, weights = len(problem.outputs), problem.weights
    return _ChunkSummary(
        WeightTotals.of(rows, weights),
        _select_rows(problem, select_spaced_rows(rows, weights, _choose_sample_size(problem))),
        sum_values(team, problem.outputs, weights)[0],
    )


def _merge_summaries(parts: list[_ChunkSummary]) -> _ChunkSummary:
    features = np.concatenate([part.sample.features for part in parts])
    outputs = np.concatenate([part.sample.outputs for part in parts])
    joined = replace(parts[0].sample, features=features, outputs=outputs)
    sample_rows = select_spaced_rows(len(outputs), None, _choose_sample_size(joined))
    totals, outcome_sums = WeightTotals.merge([part.totals for part in parts]), [part.outcome_sums for part in parts]
    return _ChunkSummary(totals, _select_rows(joined, sample_rows), np.sum(outcome_sums, axis=0))


def _sum_chunk(
    request: PassRequest, precision: tuple[bool, float] | None, problem: EllipticalProblem, team: ThreadTeam
) -> np.ndarray:
    """Under precision weights, `precision` holds `fit_intercept` and the mean weight."""
    if precision is not None:
        problem = scale_rows(replace(problem, fit_intercept=precision[0]), precision[1])
    return compute_chunk_sums(team, request, problem.features, problem.outputs, problem.weights)


def _fit_student_t(chunks: Chunks, settings: EllipticalProblem, weight_type: str) -> EllipticalFit:
    summary = _create_passes(chunks).run_pass(_summarize_chunk, _merge_summaries)
    totals, problem, count = summary.totals, _replace_rows(settings, summary.sample), len(summary.sample.outputs)
    problem.weight_type = totals.resolve_weight_type(weight_type)
    problem.n_obs, problem.row_count = totals.observations(problem.weight_type), totals.positive_count
    problem.weight_histogram = totals.histogram
    if problem.weight_type != "precision":
        problem.weights = np.full(count, totals.total / count)
        fit = _run_passes(chunks, problem, totals.rows, totals.largest, None)
        return replace(fit, outcome_sums=summary.outcome_sums)
    mean_weight = totals.total / problem.n_obs
    scaled = scale_rows(replace(problem, weights=np.full(count, mean_weight)), mean_weight)
    fit = _run_passes(chunks, scaled, totals.rows, 1, (problem.fit_intercept, mean_weight))
    log_jacobian = len(fit.level) * (totals.log_sum - problem.n_obs * math.log(mean_weight)) / 2
    return replace(
        restore_fit(fit, problem, mean_weight, totals.total, log_jacobian), outcome_sums=summary.outcome_sums
    )


def _run_passes(
    chunks: Chunks, problem: EllipticalProblem, row_count: int, max_weight: float, precision: tuple[bool, float] | None
) -> EllipticalFit:
    """Return the t fit to the chunks, of which the problem's rows are a sample."""

    passes = _create_passes(chunks)

    def run(request: PassRequest) -> np.ndarray:
        return passes.run_pass(
            functools.partial(_sum_chunk, request, precision), functools.partial(functools.reduce, np.add)
        )

    # The solver scales the weights by the sample's largest, and unweighted rows cannot be scaled.
    largest = None if max_weight == 1 else np.full(len(problem.outputs), max_weight)
    rows = ChunkedRows(run, row_count, problem.features, problem.outputs, largest)
    with create_thread_team(problem.n_threads, estimate_work(problem)) as team:
        solution = run_solver(problem, team, rows)
    if solution.status == BAD_INPUT:
        passes.raise_invalid_row(raise_invalid_input)
    if solution.status == UNBOUNDED:
        raise UnboundedLikelihoodError(
            f"The Student t likelihood is unbounded at df={solution.df:.3g}, and the scatter degenerates: too much "
            "of the weight lies on rows that can be fitted exactly. Give tied rows weight 0, or fix a larger df."
        )
    return finalize_fit(problem, solution)
