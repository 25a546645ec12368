"""The `Loss` of a model with eliminated effects, which the REML iteration minimizes.

With random effects and a loss that is not quadratic, the loss is averaged over the effects' normal posterior, which
is a Gaussian variational approximation (Ormerod and Wand 2012). The loss at their mode alone would give variances and
dispersions that are too small when the levels have few rows.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from probreg._core.glm.pass_source import CallbackSource, PassSource
from probreg._core.glm.shape_search import ShapeSearch
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._typing import FloatArray
from probreg.linear.effects.absorption import AbsorbedSystem
from probreg.linear.effects.elimination import SparseFactor, SparseSystem
from probreg.linear.effects.reduction import (
    COARSE,
    PRECISE,
    Identification,
    Reduction,
    find_identification,
    reduce_absorbed,
    reduce_sparse,
)
from probreg.linear.effects.rows import (
    UNIT_FREE_LINKS,
    Curvature,
    EffectRows,
    ModelLayout,
    Point,
    Posterior,
    RowPasses,
    Shape,
    Sums,
    add_arrays,
    merge_sums,
)
from probreg.linear.effects.variances import (
    BARRIER,
    MIN_EDF,
    TermMoments,
    build_symmetric_basis,
    compute_variance_update,
    unpack_covariances,
)
from probreg.linear.mixed.interfaces import Dispersion, VarianceUpdate
from probreg.linear.mixed.source_loss import NO_VALUES, fit_dispersion

# The first variance of an effect: in a predictor without units, and otherwise as a fraction of a row's noise.
INITIAL_VARIANCE, _INITIAL_NOISE_FRACTION = 0.5, 0.25
# The relative change of a variance at which REML stops, if the factorization is small and if it is not.
_SMALL_TOLERANCE, _LARGE_TOLERANCE, _MAX_SMALL_VALUES = 1e-6, 1e-4, 100_000
# The change of a log variance in one quadratic model. One that is this far below its first value may vanish at once.
_MAX_LOG_INCREASE, _MAX_LOG_DECREASE, _VANISHING_LOG_DISTANCE = 1.5, 2.0, 3.5
# The estimates depend less on the posterior variance than on a shape parameter.
_POSTERIOR_CHANGE_WEIGHT = 0.1
# Under a very skewed likelihood the posterior can alternate about its fixed point. It is then held where it is.
_MAX_REVERSALS, _MIN_REVERSAL = 10, 1e-3
_MAX_POSTERIOR_FRACTION = 0.9  # of the loss
_POSTERIOR_SHRINKAGE, _MIN_POSTERIOR_SCALE = 0.5, 1e-3
# A column that keeps a smaller fraction of its initial information separates the responses.
_MIN_REMAINING_INFORMATION = 1e-15
# A term is confounded if it keeps less than this fraction of the degrees of freedom that it would have alone.
_MIN_EDF_FRACTION = 1e-8
# Of an effect to the residuals. Beyond it, the residuals are rounding errors.
_MAX_VARIANCE_RATIO = 1e22


@dataclass(eq=False, kw_only=True)
class EffectLoss:
    """A loss in the coefficients of `source`. The sums of the passes times `weight_scale` count observations."""

    team: ThreadTeam
    passes: RowPasses
    layout: ModelLayout
    system: AbsorbedSystem | SparseSystem
    source: PassSource  # of the model without the effects
    search: ShapeSearch
    weight_scale: float
    observation_count: float
    absorbed_count: float
    is_averaged: bool
    # The state of the iteration.
    is_precise: bool = False
    shape: Shape | None = None  # replaces that of `search`
    posterior: Posterior | None = None
    posterior_edf: float = 0.0
    posterior_loss: float = 0.0  # what the average adds to the loss
    identification: Identification | None = None
    initial_squares: FloatArray | None = None  # of the coefficients' columns, in the first pass
    residual_count: float | None = None  # if REML profiles the dispersion out
    last_update: tuple[ReducedModel, float] | None = None  # with its dispersion
    _constant_curvature: _CurvatureModel | None = None
    _last_change: float = 0.0  # of the posterior
    _reversal_count: int = 0
    _has_new_posterior: bool = False
    _posterior_scale: float = 1.0  # the factor on its variance that keeps the averaged loss finite

    @property
    def is_quadratic(self) -> bool:
        return self.search.is_quadratic

    def create_point(self, coef: FloatArray, effects: FloatArray) -> Point:
        coef = coef if self.identification is None else self.identification.project(coef)
        return Point(coef, effects, self.shape or self.search.shape, self.posterior)

    def expand(self, coef: FloatArray, effects: FloatArray, is_expected: bool = False) -> QuadraticModel:
        """Run a pass. Unless `is_expected`, the effects' information is the observed one."""
        model = self._run_expansion(coef, effects, is_expected)
        # The first point after an update was valid before it. Its nodes can lie outside a family's bounded support.
        while self._has_new_posterior and model.loss == math.inf and self.posterior is not None:
            factor = _POSTERIOR_SHRINKAGE if self._posterior_scale > _MIN_POSTERIOR_SCALE else 0.0
            self._posterior_scale, self._has_new_posterior = factor * self._posterior_scale, factor > 0
            self.posterior = self.posterior._replace(dispersion=factor * self.posterior.dispersion)
            model = self._run_expansion(coef, effects, is_expected)
        self._has_new_posterior = False
        return model

    def _run_expansion(self, coef: FloatArray, effects: FloatArray, is_expected: bool) -> QuadraticModel:
        compute = functools.partial(
            _compute_finite_sums,
            layout=self.layout,
            point=self.create_point(coef, effects),
            is_expected=is_expected,
            has_curvature=self._constant_curvature is None,
            weight_scale=self.weight_scale,
        )
        sums = self.passes.run_pass(compute, merge_sums, self.team)
        curvature = self._constant_curvature or (sums.curvature and _CurvatureModel(sums.curvature))
        if not math.isfinite(loss := sums.totals[0]) or curvature is None:
            return QuadraticModel(self, coef, effects, math.inf, sums, None)
        if self.is_quadratic:
            self._constant_curvature = curvature
        if self.posterior is not None:
            # The estimate of the dispersion must not count this again.
            loss -= self.posterior_loss
        return QuadraticModel(self, coef, effects, float(loss), sums, curvature)

    def compute_effect_penalty(self, effects: FloatArray, parameters: FloatArray) -> float:
        terms = self.layout.terms
        pairs = zip(terms, unpack_covariances(terms, parameters), strict=True)
        return sum(float(np.square(c.whiten(term.select(effects))).sum()) for term, c in pairs if term.is_random) / 2

    def summarize(self, point: Point, estimate: int) -> FloatArray:
        compute = functools.partial(EffectRows.summarize, layout=self.layout, point=point, estimate=estimate)
        return self.passes.run_pass(compute, add_arrays, self.team)

    def fit_shape(self, coef: FloatArray, effects: FloatArray) -> Dispersion:
        posterior_change = self._update_posterior() if self.is_averaged else 0.0
        point = self.create_point(coef, effects)

        def run_summary(*arguments: object, shape: Shape, estimate: int, **options: Any) -> FloatArray:
            return self.summarize(point._replace(shape=shape), estimate)

        source: PassSource = CallbackSource(run_summary, self.source.rows, self.source.scaling, **self.source.traits)
        if self.is_quadratic and self.identification is None and not effects.any():
            source = self.source  # its pass is faster, and has the same sums
        dispersion = fit_dispersion(self.search, self.team, source, coef, self.weight_scale)
        self.residual_count = dispersion.deviance_ratio if self.is_quadratic else None
        if not self.is_averaged:
            return dispersion
        if self.posterior is not None:
            self.posterior_loss = self.posterior.dispersion * self.posterior_edf / 2
            if (ratio := dispersion.deviance_ratio) is not None:
                # Early on, the posterior's dispersion can be far above the present one.
                limit = dispersion.value * min(self.posterior_edf, _MAX_POSTERIOR_FRACTION * ratio / 2)
                self.posterior_loss = min(self.posterior_loss, limit)
        shape_change = max(dispersion.shape_change, _POSTERIOR_CHANGE_WEIGHT * posterior_change)
        return dispersion._replace(shape_change=shape_change, has_new_loss=self.posterior is not None)

    def _update_posterior(self) -> float:
        """Take the posterior from the last update of the variances, and return its relative change."""
        if self.last_update is None:
            return 1.0
        if self._reversal_count >= _MAX_REVERSALS or not self._posterior_scale:
            return 0.0
        model, dispersion = self.last_update
        dispersion, self._has_new_posterior = dispersion * self._posterior_scale, True
        factor = model.reduction.factor
        assert isinstance(factor, SparseFactor)
        previous = 0.0 if self.posterior is None else self.posterior.dispersion * self.posterior_edf
        self.posterior, self.posterior_edf = Posterior(factor.build_covariance(), dispersion), self.absorbed_count
        for index, term in enumerate(self.layout.terms):
            if term.is_random:
                self.posterior_edf += float(factor.compute_edf_matrix(index).trace())
        change = (self.posterior_edf - previous / dispersion) / max(self.posterior_edf, 1)
        self._reversal_count += change * self._last_change < 0 and abs(change) > _MIN_REVERSAL
        self._last_change = change
        return abs(change)


def _compute_finite_sums(rows: EffectRows, team: ThreadTeam, *, weight_scale: float, **options: Any) -> Sums:
    """Return the scaled sums of some rows. Unless all are finite, the loss is NaN and there is no curvature."""
    with np.errstate(all="ignore"):
        sums = rows.compute_sums(team, **options)
        arrays = (sums.totals, sums.gradient, sums.effect_gradient, *(sums.curvature or ()))
        for values in arrays if weight_scale != 1 else ():
            values *= weight_scale
        if not math.isfinite(sum(values.sum() for values in (sums.totals[:1], *arrays[1:5]))):
            sums.totals[0] = np.nan
            return sums._replace(curvature=None)
    return sums


@dataclass(eq=False)
class _CurvatureModel:
    """Second derivatives with their last reduction, which all expansions of a quadratic loss share."""

    values: Curvature
    parameters: bytes = b""
    reduction: Reduction | None = None


class QuadraticModel:
    """An `Expansion`."""

    def __init__(
        self,
        owner: EffectLoss,
        coef: FloatArray,
        effects: FloatArray,
        loss: float,
        sums: Sums,
        curvature: _CurvatureModel | None,
    ) -> None:
        self.owner, self.coef, self.effects, self.loss = owner, coef, effects, loss
        self.sums, self._curvature = sums, curvature
        self._reduced: ReducedModel | None = None

    def initialize_parameters(self) -> FloatArray:
        layout, parts = self.owner.layout, [NO_VALUES]
        for term in (term for term in layout.terms if term.is_random):
            variance = INITIAL_VARIANCE
            if layout.links[term.predictor] not in UNIT_FREE_LINKS:
                information = max(self.sums.totals[2 + 2 * term.predictor] / self.owner.observation_count, 1e-300)
                variance = _INITIAL_NOISE_FRACTION / information
            parts.append(math.log(variance) * np.eye(term.width).ravel())
        return np.concatenate(parts)

    def eliminate_effects(self, parameters: FloatArray) -> ReducedModel:
        if self._reduced is None or not np.array_equal(self._reduced.parameters, parameters):
            self._reduced = self._reduce(parameters)
        return self._reduced

    def _limit_variances(self, parameters: FloatArray) -> list[tuple[float, float]]:
        """Return each term's range of log variances, outside of which the quadratic model may be poor."""
        terms, ranges = self.owner.layout.terms, []
        pairs = zip(
            *(unpack_covariances(terms, values) for values in (parameters, self.initialize_parameters())), strict=True
        )
        for present, initial in pairs:
            (low, high), reference = present.log_values[[0, -1]], initial.log_values[0]
            low = low - _MAX_LOG_DECREASE if low > reference - _VANISHING_LOG_DISTANCE else -math.inf
            ranges.append(
                (-math.inf, math.inf) if self.owner.is_quadratic else (low, max(high, reference) + _MAX_LOG_INCREASE)
            )
        return ranges

    def _reduce(self, parameters: FloatArray) -> ReducedModel:
        owner, curvature, terms = self.owner, self._curvature, self.owner.layout.terms
        assert curvature is not None
        if owner.initial_squares is None:
            owner.initial_squares = curvature.values.gram.diagonal()
        min_pivots = _MIN_REMAINING_INFORMATION * owner.initial_squares
        gradient, solution, spherical = self.sums.effect_gradient, None, None
        if curvature.reduction is not None and curvature.parameters == parameters.tobytes():
            reduction = curvature.reduction
        elif isinstance(owner.system, SparseSystem):
            reduction = reduce_sparse(owner.system, curvature.values, unpack_covariances(terms, parameters), min_pivots)
        else:
            accuracy = PRECISE if owner.is_precise or owner.is_quadratic else COARSE
            reduction, *solution = reduce_absorbed(
                owner.system, owner.layout, curvature.values, gradient, self.loss, accuracy, min_pivots
            )
        curvature.parameters, curvature.reduction = parameters.tobytes(), reduction
        if isinstance(reduction.factor, SparseFactor):
            spherical = np.zeros(len(gradient))
            for term, covariance in zip(terms, reduction.covariances, strict=True):
                if term.is_random:
                    term.select(spherical)[:] = covariance.whiten(term.select(self.effects))
            gradient = reduction.factor.apply_loadings(gradient[:, None], transpose=True)[:, 0] + spherical
        step, residuals = solution or reduction.solve_step(gradient, self.loss)
        if owner.identification is None and not all(term.is_random for term in terms):
            owner.identification = find_identification(self.coef, reduction.root, curvature.values.gram.diagonal())
        rest = slice(len(step) - len(residuals), None)
        return ReducedModel(
            owner=owner,
            coef=self.coef,
            effects=self.effects,
            totals=self.sums.totals,
            gram=curvature.values.gram,
            effect_gram=curvature.values.effect_gram,
            parameters=parameters,
            log_variance_ranges=self._reduced.log_variance_ranges
            if self._reduced
            else self._limit_variances(parameters),
            reduction=reduction,
            spherical=spherical,
            effect_step=step,
            objective=self.loss + (0.0 if spherical is None else float(spherical @ spherical) / 2),
            decrement=float(gradient @ step + step[rest] @ residuals),
            raw_gradient=self.sums.gradient - step @ reduction.cross - residuals @ reduction.sensitivities[rest],
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class ReducedModel:
    """A `ReducedExpansion` at `coef` and `effects`."""

    owner: EffectLoss
    coef: FloatArray
    effects: FloatArray
    totals: FloatArray
    gram: FloatArray
    effect_gram: FloatArray
    parameters: FloatArray
    log_variance_ranges: Sequence[tuple[float, float]]  # of each term, in this model
    reduction: Reduction
    spherical: FloatArray | None  # the random effects, and 0 for fixed ones; None if the effects are absorbed
    effect_step: FloatArray  # minus Newton's step of the spherical effects at fixed coefficients
    objective: float  # the loss with the effects' penalty, before that step
    decrement: float  # twice the decrease by that step
    raw_gradient: FloatArray  # before the identification

    @property
    def loss(self) -> float:
        return self.objective - self.decrement / 2

    @functools.cached_property
    def gradient(self) -> FloatArray:
        gradient, identification = self.reduction.root.project_gradient(self.raw_gradient), self.owner.identification
        return gradient if identification is None else gradient @ identification.projection

    @functools.cached_property
    def hessian(self) -> FloatArray:
        layout, identification = self.owner.layout, self.owner.identification
        if identification is None:
            return self.reduction.root.hessian
        root = identification.projection.T @ self.reduction.root.lower
        hessian = root @ root.T
        # Fixed effects absorb the intercept. It keeps the information that it has if their weighted mean is 0.
        for predictor in {term.predictor for term in layout.terms if not term.is_random and layout.has_intercept}:
            span = layout.spans[predictor]
            totals = self.gram[span.start, span]
            hessian[span, span] += np.outer(totals, totals / max(totals[0], 1e-300))
        return hessian

    @property
    def log_determinant(self) -> float:
        if not isinstance(factor := self.reduction.factor, SparseFactor):
            return 0.0
        log_variances = sum(float(covariance.log_values.sum()) for covariance in self.reduction.covariances)
        return factor.cholesky.log_determinant - 2 * BARRIER * log_variances

    def _compute_change(self, step: FloatArray) -> FloatArray:
        identification = self.owner.identification
        step = step if identification is None else identification.projection @ step
        return -(self.effect_step + self.reduction.sensitivities @ step)

    def solve_effects(self, step: FloatArray) -> FloatArray:
        return self.effects + self.convert_spherical(self._compute_change(step)[:, None])[:, 0]

    def convert_spherical(self, values: FloatArray) -> FloatArray:
        """Return the effects, as effects x columns, from spherical ones."""
        factor = self.reduction.factor
        return factor.apply_loadings(values) if isinstance(factor, SparseFactor) else values

    def compute_level_covariances(self, index: int, covariance: FloatArray) -> FloatArray:
        """Return the posterior covariance of each level's spherical effects, as levels x effects x effects."""
        term, factor = self.owner.layout.terms[index], self.reduction.factor
        assert isinstance(factor, SparseFactor)
        sensitivities = term.select(self.reduction.sensitivities)
        products = (self.reduction.sensitivities[term.span] @ covariance).reshape(sensitivities.shape)
        return factor.select_inverse_blocks(index) + np.einsum("lap,lbp->lab", sensitivities, products)

    def compute_edf_matrix(self, index: int, covariance: FloatArray) -> FloatArray:
        """Return the sum over a term's levels of the identity minus `compute_level_covariances`."""
        term, factor = self.owner.layout.terms[index], self.reduction.factor
        assert isinstance(factor, SparseFactor)
        by_level = self.reduction.sensitivities[term.span].reshape(term.level_count, -1)
        products = (by_level.T @ by_level).reshape((term.width, len(covariance)) * 2)
        return factor.compute_edf_matrix(index) - np.einsum("apbq,pq->ab", products, covariance)

    def compute_update(self, step: FloatArray, covariance: FloatArray, dispersion: float) -> VarianceUpdate:
        owner, factor = self.owner, self.reduction.factor
        if not len(self.parameters):
            owner.last_update = (self, dispersion) if owner.is_averaged else None
            return VarianceUpdate(NO_VALUES, NO_VALUES)
        assert isinstance(factor, SparseFactor) and self.spherical is not None
        effects, moments = (self.spherical + self._compute_change(step)) / math.sqrt(dispersion), []
        for index, term in enumerate(owner.layout.terms):
            if term.is_random:
                moments.append(self._compute_moments(index, term.select(effects), covariance))
        owner.last_update = self, dispersion
        is_small = factor.system.pattern.value_count <= _MAX_SMALL_VALUES
        information = self._compute_average_information(factor, effects, covariance)
        return compute_variance_update(moments, information, _SMALL_TOLERANCE if is_small else _LARGE_TOLERANCE)

    def _compute_moments(self, index: int, effects: FloatArray, covariance: FloatArray) -> TermMoments:
        term, factor, present = self.owner.layout.terms[index], self.reduction.factor, self.reduction.covariances[index]
        assert isinstance(factor, SparseFactor)
        if present.log_values[-1] > math.log(_MAX_VARIANCE_RATIO):
            raise ValueError(
                f"The term {term.name} fits y exactly, so the residual variance is 0. If y is constant within each "
                "level, keep one row for each level and remove the term."
            )
        squares, edf = effects.T @ effects, self.compute_edf_matrix(index, covariance)
        information, log_range = factor.information_traces[index], self.log_variance_ranges[index]
        if math.log(max(information, 1e-300)) + log_range[1] - present.log_values[-1] < math.log(MIN_EDF):
            # No variance in the range matters, as when all responses are 0. This score cancels the barrier's.
            squares, edf = np.zeros_like(squares), 2 * BARRIER * np.eye(term.width)
        elif self.owner.last_update is None:
            _reject_confounded_term(term.name, edf, min(information, term.level_count))
        return TermMoments(present, squares, edf, log_range)

    def _compute_average_information(
        self, factor: SparseFactor, effects: FloatArray, covariance: FloatArray
    ) -> FloatArray:
        """`effects` are spherical, and over the root of the dispersion."""
        terms = [term for term in self.owner.layout.terms if term.is_random]
        pairs = [(term, matrix) for term in terms for matrix in build_symmetric_basis(term.width)]
        variates = np.zeros((len(effects), len(pairs)))
        for column, (term, matrix) in enumerate(pairs):
            variates[term.span, column] = (term.select(effects) @ matrix).ravel()
        projections = self.reduction.sensitivities.T @ variates
        products = variates.T @ (variates - factor.cholesky.solve(variates)) - projections.T @ covariance @ projections
        if self.owner.residual_count is not None:
            coupling = effects @ variates
            products -= np.outer(coupling, coupling / self.owner.residual_count)
        return (products + products.T) / 4


def _reject_confounded_term(name: str, edf: FloatArray, max_edf: float) -> None:
    if np.linalg.eigvalsh(edf)[0] < _MIN_EDF_FRACTION * max_edf:
        raise ValueError(
            f"The variance of {name} cannot be estimated, because the term repeats other terms of the model or its "
            "slopes are collinear. Remove one of them."
        )
