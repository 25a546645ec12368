"""Fit a model whose designs have eliminated effects, by the REML iteration of `linear.mixed`."""

import dataclasses
import functools
import math
from dataclasses import dataclass

import numpy as np

from probreg._core.families.family import DISPERSION_FLAG
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._data.penalties import compile_terms
from probreg._data.term_blocks import RandomEffect
from probreg._typing import FloatArray
from probreg._validation import check_element_count, list_items, reject_dask_option
from probreg.families import Family
from probreg.linear.effects.absorption import AbsorbedFactor, AbsorbedSystem
from probreg.linear.effects.elimination import SparseSystem
from probreg.linear.effects.fixed_levels import (
    Separation,
    count_fixed_ranks,
    estimate_separated_effects,
    exclude_rows,
    find_opposing_rows,
    find_separation,
    has_hurdle,
)
from probreg.linear.effects.level_summary import merge_summaries, standardize_slopes, summarize_levels
from probreg.linear.effects.loss import INITIAL_VARIANCE, EffectLoss, ReducedModel
from probreg.linear.effects.missing_classes import compute_finite_shifts
from probreg.linear.effects.profile import EffectProfile
from probreg.linear.effects.result import EffectsFit
from probreg.linear.effects.rows import EffectRows, ModelLayout, Point, RowPasses, add_arrays
from probreg.linear.effects.summary import (
    add_term_edf,
    center_fixed_effects,
    summarize_fixed_term,
    summarize_random_term,
)
from probreg.linear.effects.terms import EffectTerm, count_effects, find_effect_terms
from probreg.linear.mixed.reml import RemlFit
from probreg.linear.mixed.result import AdditiveFit
from probreg.linear.mixed.solver import INFINITE_RIDGE, AdditiveProblem, Smoothing, scale_coefficients

# The elements of Z' W X, of which the fit holds several copies.
_MAX_CROSS_ELEMENTS = 200_000_000
# With an averaged loss the iteration converges linearly, and stops at this gain of log-likelihood, over `tol`.
_AVERAGED_TOLERANCE_FACTOR = 1e3
# Replaces the ratio of a level's responses to their means, if that is not positive.
_MIN_START_RATIO = 0.1


@dataclass(frozen=True, kw_only=True)
class EffectProblem:
    """`base` describes the model without the effects, and `passes` reads its rows."""

    base: AdditiveProblem
    passes: RowPasses
    family: Family
    links: tuple[str, ...]  # of each predictor
    location_count: int  # the predictors that determine the mean
    has_canonical_link: bool
    censoring_bounds: FloatArray | None = None

    def solve(self, start: FloatArray | None = None) -> EffectSolution | None:
        """Return None if the input is invalid. `start` is in the original units, and has constant predictors."""
        base, terms = self.base, find_effect_terms(self.base.designs)
        self._check_terms(terms)
        if (coef := base.find_start(base.source, start)) is None:
            return None
        separation = self._find_separation(terms)
        passes = self.passes
        if separation is not None and isinstance(passes, EffectRows):
            passes = exclude_rows(passes, separation)
        ranks = [0] * len(terms)
        if isinstance(passes, EffectRows):
            ranks = count_fixed_ranks(base.team, terms, passes.get_columns(terms, base.team.size).indices)
        if base.source.traits["intercept"]:
            for predictor in {term.predictor for term in terms if not term.is_random}:
                ranks[
                    next(i for i, term in enumerate(terms) if term.predictor == predictor and not term.is_random)
                ] -= 1
        loss = self._create_loss(terms, passes, sum(ranks))
        problem = base.build_reml_problem(loss)
        if loss.is_averaged:
            problem = dataclasses.replace(problem, tolerance=_AVERAGED_TOLERANCE_FACTOR * base.tol)
        penalty = compile_terms(base.penalty_terms, base.source.size)
        if penalty is not None and penalty.has_lasso and not (base.terms or any(term.is_random for term in terms)):
            # There is no variance to estimate, and the lasso starts best from 0.
            problem = dataclasses.replace(problem, ridge=np.where(penalty.lasso_strengths > 0, INFINITE_RIDGE, 0.0))
        if (fit := base.solve_in_stages(problem, coef, _initialize_effects(loss, coef))) is None:
            return None
        return EffectSolution(self, loss, fit, separation, ranks)

    def _check_terms(self, terms: tuple[EffectTerm, ...]) -> None:
        base, family, names = self.base, self.family, list_items(dict.fromkeys(term.name for term in terms))
        check_element_count(
            count_effects(terms) * base.source.size,
            _MAX_CROSS_ELEMENTS,
            f"{base.source.size:,} coefficients beside the {count_effects(terms):,} effects of {names}",
            "Write categorical columns as fe() or re() terms, or use fewer columns.",
        )
        if family.has_mass_at_zero and family.link not in family.unconstrained_links:
            raise ValueError(
                f"Under the {family.link} link, a level of {names} can have a mean on the boundary of the valid "
                f"{family.name} means. Pass link={family.unconstrained_links[0]!r}."
            )
        has_free_scale = base.search.has_scale_dispersion and base.estimate & DISPERSION_FLAG
        for term in terms:
            if not term.is_random and not isinstance(self.passes, EffectRows):
                reject_dask_option(f"The term {term.name}", "Write it with re(), or as a categorical column")
            has_noise = has_free_scale or (term.predictor == 0 and self.location_count < len(self.links))
            if term.is_random and self._repeats_noise(term, bool(has_noise) and not family.is_discrete):
                unit = "level" if term.width == 1 else "effect"
                raise ValueError(
                    f"The term {term.name} has one {unit} for each row, so its variance cannot be told from that of "
                    "the response. Remove it, or group by a column whose values repeat more often."
                )

    def _repeats_noise(self, term: EffectTerm, has_noise: bool) -> bool:
        """Return True if no data could separate the term's variance from the variation of a single response."""
        base, family = self.base, self.family
        if term.level_count >= base.observation_count:
            # One draw of a class has no variance beyond that which its probabilities imply.
            is_class = family.is_categorical or family.accepts_trials
            return has_noise or (is_class and not self.passes.run_pass(_has_repeated_trials, any, base.team))
        if not has_noise or term.level_count * term.width != base.observation_count:
            return False
        compute = functools.partial(_list_distinct_slopes, term=term)
        return len(np.unique(self.passes.run_pass(compute, np.concatenate, base.team), axis=0)) <= term.width

    def _find_separation(self, terms: tuple[EffectTerm, ...]) -> Separation | None:
        rows, family = self.passes, self.family
        if not isinstance(rows, EffectRows) or all(term.is_random for term in terms):
            return None
        opposing = find_opposing_rows(family, terms, rows.y, self.censoring_bounds)
        if (separation := opposing and find_separation(self.base.team, terms, rows, opposing)) is not None:
            # No pass will read these rows.
            rows.designs[0].require_finite(rows.weights)
        return separation

    def _create_loss(self, terms: tuple[EffectTerm, ...], passes: RowPasses, absorbed_count: float) -> EffectLoss:
        base, has_random_terms = self.base, any(term.is_random for term in terms)
        system: AbsorbedSystem | SparseSystem
        if isinstance(passes, EffectRows) and len(self.links) == 1 and not has_random_terms:
            system, pattern = AbsorbedSystem(base.team, terms, passes.get_columns(terms)), None
        else:
            summary = passes.run_pass(functools.partial(summarize_levels, terms=terms), merge_summaries, base.team)
            terms = standardize_slopes(terms, summary)
            system = SparseSystem(base.team, terms, summary.adjacency)
            pattern = system.pattern
        ends, (shift, scale, _) = np.cumsum(widths := base.source.traits["widths"]).tolist(), base.source.scaling
        layout = ModelLayout(
            terms=terms,
            links=self.links,
            spans=tuple(slice(end - width, end) for width, end in zip(widths, ends, strict=True)),
            has_intercept=base.source.traits["intercept"],
            has_canonical_link=self.has_canonical_link,
            shift=shift,
            scale=scale,
            pattern=pattern,
        )
        # Beside a scale, fixed effects are averaged too, or else their degrees of freedom would bias it.
        is_averaged = (has_random_terms or self.location_count < len(self.links)) and not base.search.is_quadratic
        return EffectLoss(
            team=base.team,
            passes=passes,
            layout=layout,
            system=system,
            source=base.source,
            search=base.search,
            weight_scale=base.weight_scale,
            observation_count=base.observation_count,
            absorbed_count=absorbed_count,
            is_averaged=is_averaged and self.family.link in self.family.unconstrained_links,
        )


def _has_repeated_trials(rows: EffectRows, team: ThreadTeam) -> bool:
    return rows.size is not None and bool((rows.size > 1).any())


def _list_distinct_slopes(rows: EffectRows, team: ThreadTeam, *, term: EffectTerm) -> FloatArray:
    """Return the distinct rows of the slopes' columns, but only one more than a level has effects."""
    block = term.find_block(rows.designs)
    assert isinstance(block, RandomEffect) and block.slopes is not None
    return np.unique(block.slopes if rows.weights is None else block.slopes[rows.is_active], axis=0)[: term.width + 1]


def _initialize_effects(loss: EffectLoss, coef: FloatArray) -> FloatArray:
    """Under a log link, scale the means to the responses term by term. Newton's steps would overshoot large effects."""
    layout, effects = loss.layout, np.zeros(count_effects(loss.layout.terms))
    for term in reversed(layout.terms if layout.links == ("log",) else ()):
        compute = functools.partial(
            EffectRows.sum_by_level, layout=layout, point=Point(coef, effects, loss.search.shape)
        )
        with np.errstate(all="ignore"):
            scores, information = term.select(loss.passes.run_pass(compute, add_arrays, loss.team))[:, 0].T
            ratios = 1 + scores / (information + term.is_random / (INITIAL_VARIANCE * loss.weight_scale) + 1e-300)
        term.select(effects)[:, 0] = np.log(np.where(ratios > 0, ratios, _MIN_START_RATIO))
    return effects


class EffectSolution:
    """The variances of a model. The GLM solver then fits `smoothing.source`, and `finish` takes its result."""

    def __init__(
        self, problem: EffectProblem, loss: EffectLoss, fit: RemlFit, separation: Separation | None, ranks: list[int]
    ) -> None:
        self._problem, self._fit, self._separation, self._ranks = problem, fit, separation, ranks
        base, rows, self.excluded_weight = problem.base, problem.passes, 0.0
        if separation is not None and isinstance(rows, EffectRows):
            self.excluded_weight = float(
                len(separation.rows) if rows.weights is None else rows.weights[separation.rows].sum()
            )
        assert isinstance(fit.evaluation.reduced, ReducedModel)
        self._profile = EffectProfile(
            loss,
            fit.evaluation.reduced,
            location_count=problem.location_count,
            weight_sum=base.weight_sum,
            excluded_weight=self.excluded_weight,
            tol=base.tol,
            max_iter=base.max_iter,
        )
        self.is_averaged = loss.is_averaged
        self.criterion = fit.evaluation.criterion  # minus the restricted log-likelihood
        self.smoothing: Smoothing = base.build_smoothing(fit)._replace(source=self._profile.create_source())

    @property
    def is_converged(self) -> bool:
        """Whether the effects of the last pass are at their optimum."""
        system = self._profile.loss.system
        return self._profile.is_converged and (isinstance(system, SparseSystem) or system.demeaning.has_converged)

    def finish(self, parameters: FloatArray) -> tuple[FloatArray, EffectsFit, AdditiveFit]:
        """Return what to add to each predictor's intercept, and the results. `parameters` are in the original units."""
        loss, base = self._profile.loss, self._problem.base
        layout, coef = loss.layout, scale_coefficients(base.source, parameters)
        model, effects = self._profile.get_nearest_model(coef), self._profile.find_modes(coef)
        posterior = loss.posterior if any(term.is_random for term in layout.terms) else None
        mean_shifts = None if posterior is None else self._profile.compute_mean_shifts(coef)
        sensitivities = model.convert_spherical(model.reduction.sensitivities).copy()
        effects -= sensitivities @ (coef - loss.create_point(coef, effects).coef)
        factor = model.reduction.factor
        if isinstance(factor, AbsorbedFactor):
            information = factor.diagonal.copy()
        else:
            information = factor.system.compute_diagonal(model.effect_gram)
        normalization = center_fixed_effects(layout, effects, sensitivities, information)
        for term in layout.terms:
            information[term.span] += term.is_random
        if layout.has_intercept:
            coef[[span.start for span in layout.spans]] += normalization.intercept_shifts
        random_parts = [
            model.reduction.sensitivities[term.span] / layout.scale for term in layout.terms if term.is_random
        ]
        point = Point(coef, effects, loss.shape or loss.search.shape)
        point = point._replace(effects=self._estimate_separated_effects(point))
        fit = EffectsFit(
            terms=layout.terms,
            effects=point.effects,
            finite_shifts=self._compute_finite_shifts(point),
            new_level_effects=normalization.new_level_effects,
            is_estimated=information > 0,
            limits=self._separation and self._separation.limits,
            separated_pairs=self._separation and self._separation.pairs,
            sensitivities=np.divide(sensitivities, layout.scale, out=sensitivities),
            centers=layout.shift + normalization.centers / layout.scale,
            projection=loss.identification and loss.identification.projection * layout.scale[:, None] / layout.scale,
            prior_information=sum((part.T @ part for part in random_parts), np.zeros((len(coef),) * 2)),
            covariance=factor.build_covariance(),
            mean_shifts=mean_shifts,
            posterior_dispersion=1.0 if posterior is None else float(posterior.dispersion),
        )
        return normalization.intercept_shifts, fit, self._summarize_terms(fit)

    def _compute_finite_shifts(self, point: Point) -> FloatArray | None:
        problem, count = self._problem, len(self._problem.links)
        if not isinstance(problem.passes, EffectRows) or not (
            problem.family.is_categorical or has_hurdle(problem.family)
        ):
            return None
        predictors = range(problem.location_count) if problem.family.is_categorical else range(count - 1, count)
        base, layout = problem.base, self._profile.loss.layout
        return compute_finite_shifts(base.team, layout, problem.passes, point, predictors, 1 / base.weight_scale)

    def _estimate_separated_effects(self, point: Point) -> FloatArray:
        rows, base = self._problem.passes, self._problem.base
        if self._separation is None or not isinstance(rows, EffectRows):
            return point.effects
        return estimate_separated_effects(
            base.team,
            self._profile.loss.layout,
            rows,
            self._separation,
            point,
            event_weight=self._fit.evaluation.dispersion / base.weight_scale,
            family=self._problem.family,
        )

    def _summarize_terms(self, fit: EffectsFit) -> AdditiveFit:
        base, result, terms = self._problem.base, self.smoothing.result, []
        has_residuals = base.search.has_scale_dispersion and base.estimate & DISPERSION_FLAG
        residual_df = (
            max(base.observation_count - result.edf.sum() - sum(self._ranks), 1) if has_residuals else math.inf
        )
        for index, (term, rank) in enumerate(zip(fit.terms, self._ranks, strict=True)):
            if term.is_random:
                terms.append(summarize_random_term(index, fit, self._fit.evaluation, residual_df))
            else:
                separated_count = 0 if fit.limits is None else np.count_nonzero(fit.limits[term.span])
                terms.append(summarize_fixed_term(term, fit, float(rank + separated_count)))
        return dataclasses.replace(result, terms=(*result.terms, *terms), edf=add_term_edf(result.edf, terms))
