"""The passes over rows of a model with eliminated effects. Their sums can be merged across chunks."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
lazy from scipy import sparse

from probreg._core.effects.effect_columns import EffectColumns
from probreg._core.effects.effect_pass import sum_effect_rows
from probreg._core.effects.sparse_pattern import SparsePattern
from probreg._core.families.family import Kernel
from probreg._core.families.family_arrays import FamilyRows
from probreg._core.glm.row_source import RowSource
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._data.design import Design, Factor, compute_affine_product, is_sparse
from probreg._runtime.tasks import list_row_blocks
from probreg._typing import BoolArray, FloatArray, IndexArray
from probreg.linear.effects.covariance import SparseCovariance
from probreg.linear.effects.terms import EffectTerm, build_columns, count_effects, replace_entries

type Shape = tuple[float, float]  # a family's dispersion and power

_CHUNK_ELEMENTS = 1 << 21
# A row's observed information is raised to this fraction of the expected one, for fixed and for random effects. REML
# would take the long step of a row without curvature for evidence of a large variance.
_MIN_FIXED_FRACTION, _MIN_RANDOM_FRACTION = 0.02, 0.3
# A larger posterior variance of a predictor without units belongs to an effect that the data hardly determine.
_MAX_UNIT_FREE_VARIANCE = 4.0
UNIT_FREE_LINKS = ("log", "logit", "probit", "cloglog")


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelLayout:
    """What all chunks share. The coefficients are those of the columns `(x - shift) * scale`."""

    terms: tuple[EffectTerm, ...]
    links: tuple[str, ...]  # of each predictor
    spans: tuple[slice, ...]  # of each predictor's coefficients
    has_intercept: bool
    has_canonical_link: bool  # the observed information is the expected one
    shift: FloatArray
    scale: FloatArray
    pattern: SparsePattern | None  # None if the effects are absorbed by iteration


class Posterior(NamedTuple):
    """The normal distribution of the effects about their values, over which the loss is averaged."""

    covariance: SparseCovariance
    dispersion: float


class Point(NamedTuple):
    coef: FloatArray
    effects: FloatArray
    shape: Shape
    posterior: Posterior | None = None


class Curvature(NamedTuple):
    """The second derivatives of the loss, with X for the coefficients' columns and Z for the effects'."""

    gram: FloatArray  # X' W X
    cross: FloatArray  # Z' W X
    effect_gram: FloatArray  # Z' W Z in the layout's pattern, or without one the diagonal of W


class Sums(NamedTuple):
    totals: FloatArray  # those of a `PassSource`, with 0 for the weight
    gradient: FloatArray
    effect_gradient: FloatArray
    curvature: Curvature | None


def merge_sums(parts: list[Sums]) -> Sums:
    totals, gradients, effect_gradients, curvatures = zip(*parts, strict=True)
    curvature = (
        None if any(part is None for part in curvatures) else Curvature(*map(add_arrays, zip(*curvatures, strict=True)))
    )
    return Sums(add_arrays(totals), add_arrays(gradients), add_arrays(effect_gradients), curvature)


def add_arrays(parts: Sequence[FloatArray]) -> FloatArray:
    return functools.reduce(np.add, parts)


def get_pair_index(first: int, second: int) -> int:
    """Return an index in a lower triangle that is packed by rows."""
    return max(first, second) * (max(first, second) + 1) // 2 + min(first, second)


@dataclass(eq=False, kw_only=True)
class EffectRows:
    """All rows of a model, or one chunk of them. `designs` has one design for each predictor."""

    designs: Sequence[Design]
    y: np.ndarray
    weights: FloatArray | None
    offset: FloatArray | None
    size: FloatArray | None  # the exposure or the trials
    create_kernel: Callable[[Shape], Kernel]
    # The last columns and quadrature nodes, each with the object that it was computed from.
    _columns: tuple[object, EffectColumns] | None = field(default=None, init=False)
    _nodes: tuple[object, list[int], FloatArray] | None = field(default=None, init=False)

    @property
    def work(self) -> float:
        return 100.0 * sum(design.cells + len(design) for design in self.designs)

    @property
    def is_active(self) -> BoolArray | None:
        return None if self.weights is None else self.weights > 0

    def select(self, rows: IndexArray) -> EffectRows:
        arrays = {name: getattr(self, name) for name in ("y", "weights", "offset", "size")}
        selected: dict[str, Any] = {name: None if values is None else values[rows] for name, values in arrays.items()}
        return replace(self, designs=[design[rows] for design in self.designs], **selected)

    def run_pass[Result](
        self, compute: Callable[[EffectRows, ThreadTeam], Result], merge: object, team: ThreadTeam
    ) -> Result:
        return compute(self, team)

    def get_columns(self, terms: tuple[EffectTerm, ...], n_threads: int = 1) -> EffectColumns:
        if self._columns is None or self._columns[0] is not terms:
            shape = len(self.y), len(self.designs)
            self._columns = terms, build_columns(terms, self.designs, *shape, self.is_active, n_threads=n_threads)
        return self._columns[1]

    def create_family_rows(self, shape: Shape, team: ThreadTeam) -> FamilyRows:
        return FamilyRows(team, self.create_kernel(shape), self.y, self.weights, self.size)

    def compute_predictors(self, team: ThreadTeam, layout: ModelLayout, point: Point) -> FloatArray:
        """Return the predictors with the offset, as predictors x rows."""
        parts, first = [], int(layout.has_intercept)
        for design, span in zip(self.designs, layout.spans, strict=True):
            coef = point.coef[span] * layout.scale[span]
            slopes, intercept = coef[None, first:], np.array([coef[:first].sum() - coef @ layout.shift[span]])
            parts.append(
                compute_affine_product(design, slopes, intercept, None, team.size)[0].T
                if slopes.any()
                else np.full((1, len(self.y)), intercept)
            )
        predictors = parts[0] if len(parts) == 1 else np.concatenate(parts)
        if self.offset is not None:
            offset = self.offset.reshape(len(self.y), -1).T
            predictors[: len(offset)] += offset
        self.get_columns(layout.terms).add_product(team, point.effects[:, None], predictors[:, :, None])
        return predictors

    def compute_sums(
        self, team: ThreadTeam, *, layout: ModelLayout, point: Point, is_expected: bool, has_curvature: bool
    ) -> Sums:
        """Return the loss with its gradient, and optionally with its second derivatives."""
        if self._has_fused_pass(point):
            return self._compute_fused_sums(team, layout, point, is_expected, has_curvature)
        loss, scores, information = self._differentiate(team, layout, point, is_expected)
        count, columns = len(self.designs), self.get_columns(layout.terms)
        diagonal = [information[get_pair_index(k, k)].sum() for k in range(count)]
        totals = np.r_[loss, 0, np.column_stack([diagonal, np.vecdot(scores, scores)]).ravel()]
        gradient, effect_scores = np.zeros(len(point.coef)), np.zeros((len(point.effects), 1))
        columns.add_sums(team, scores, range(count), effect_scores)
        for design, span, values in zip(self.designs, layout.spans, scores, strict=True):
            total = values.sum()
            products = np.r_[[total][: layout.has_intercept], design.transposed_product(values, team.size)]
            gradient[span] = (total * layout.shift[span] - products) * layout.scale[span]
        curvature = None
        if has_curvature and math.isfinite(loss):
            curvature = Curvature(
                gram=self._compute_gram(team, layout, information) * np.outer(layout.scale, layout.scale),
                cross=self._compute_cross_products(team, layout, information),
                effect_gram=information[0]
                if layout.pattern is None
                else layout.pattern.compute_gram(team, columns, information),
            )
        return Sums(totals, gradient, -effect_scores[:, 0], curvature)

    def _has_fused_pass(self, point: Point) -> bool:
        is_dense = all(isinstance(block, np.ndarray) or not block.shape[1] for block in self.designs[0].blocks)
        return is_dense and len(self.designs) == 1 and point.posterior is None

    def _run_fused_pass(
        self, team: ThreadTeam, layout: ModelLayout, point: Point, **options: Any
    ) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
        """Return what `sum_effect_rows` does. Its columns start with a constant, even without an intercept."""
        first = int(layout.has_intercept)
        return sum_effect_rows(
            self.create_family_rows(point.shape, team),
            self.get_columns(layout.terms),
            self.offset,
            [block for block in self.designs[0].blocks if block.shape[1]],
            np.array([layout.shift[first:], layout.scale[first:]]),
            np.concatenate([np.zeros(1 - first), point.coef]),
            np.ascontiguousarray(point.effects),
            **options,
        )

    def _compute_fused_sums(
        self, team: ThreadTeam, layout: ModelLayout, point: Point, is_expected: bool, has_curvature: bool
    ) -> Sums:
        skipped, information = int(not layout.has_intercept), np.empty(len(self.y)) if has_curvature else None
        totals, scores, gram, level_sums = self._run_fused_pass(
            team,
            layout,
            point,
            cross_width=has_curvature * (skipped + len(point.coef)),
            min_fraction=0 if is_expected or layout.has_canonical_link else _get_min_fraction(layout),
            information=information,
        )
        curvature = None
        if information is not None and math.isfinite(totals[0]):
            if layout.pattern is not None:
                information = layout.pattern.compute_gram(team, self.get_columns(layout.terms), information[None])
            gram = np.where(np.tri(len(gram), dtype=bool), gram, gram.T)[skipped:, skipped:]
            curvature = Curvature(gram, level_sums[:, 1 + skipped :].copy(), information)
        return Sums(np.array([totals[0], 0, *totals[1:]]), -scores[skipped:], -level_sums[:, 0], curvature)

    def sum_by_level(self, team: ThreadTeam, *, layout: ModelLayout, point: Point) -> FloatArray:
        """Return each effect's sums of the scores and of the expected information, for one predictor."""
        if self._has_fused_pass(point):
            return self._run_fused_pass(team, layout, point, cross_width=1, min_fraction=0)[3]
        predictors, sums = self.compute_predictors(team, layout, point), np.zeros((len(point.effects), 2))
        derivatives = self.create_family_rows(point.shape, team).derivatives(predictors.T, True)
        for column, values in enumerate(derivatives[1:]):
            self.get_columns(layout.terms).add_sums(team, values.T, [0], sums[:, column : column + 1])
        return sums

    def summarize(self, team: ThreadTeam, *, layout: ModelLayout, point: Point, estimate: int) -> FloatArray:
        """Return the sums of a summary pass."""
        kernel, empty_design, parts = self.create_kernel(point.shape), Design([np.empty((len(self.y), 0))]), []
        for weight, predictors in self._iterate_nodes(team, layout, point):
            source = RowSource(kernel, [empty_design], self.y, self.weights, predictors.T, self.size)
            sums = source.run(team, kernel, "summary", np.zeros(source.size), estimate=estimate, shape=point.shape)
            parts.append(weight * sums)
        return add_arrays(parts)

    def _iterate_nodes(self, team: ThreadTeam, layout: ModelLayout, point: Point) -> Iterator[tuple[float, FloatArray]]:
        """Yield the weights and predictors of the quadrature over the posterior, starting at its mean.

        For one predictor it is the Gauss-Hermite rule of three nodes, and for several that rule along each axis.
        """
        center = self.compute_predictors(team, layout, point)
        if point.posterior is None:
            yield 1.0, center
            return
        if self._nodes is None or self._nodes[0] is not point.posterior:
            self._nodes = point.posterior, *self._compute_posterior_axes(team, layout, point.posterior)
        _, varying, axes = self._nodes
        squared_radius = max(len(varying), 3)
        yield 1 - len(varying) / squared_radius, center
        for axis, sign in itertools.product(axes, (1, -1)):
            predictors = center.copy()
            predictors[varying] += sign * math.sqrt(squared_radius) * axis
            yield 1 / (2 * squared_radius), predictors

    def _compute_posterior_axes(
        self, team: ThreadTeam, layout: ModelLayout, posterior: Posterior
    ) -> tuple[list[int], FloatArray]:
        """Return the predictors that have effects, and the columns of each row's Cholesky factor in them."""
        varying = sorted({term.predictor for term in layout.terms})
        packed = posterior.covariance.compute_row_covariances(team, self.get_columns(layout.terms))
        axes = np.zeros((len(varying), len(varying), len(self.y)))
        for j, predictor in enumerate(varying):
            column = packed[[get_pair_index(predictor, other) for other in varying[j:]]] * posterior.dispersion
            column -= (axes[:j, j:] * axes[:j, j : j + 1]).sum(axis=0)
            axes[j, j:] = column / np.sqrt(np.where(column[0] > 0, column[0], np.inf))
        for j, predictor in enumerate(varying):
            if layout.links[predictor] in UNIT_FREE_LINKS:
                axes[:, j] /= np.sqrt(np.maximum(np.square(axes[:, j]).sum(axis=0) / _MAX_UNIT_FREE_VARIANCE, 1))
        return varying, axes

    def _differentiate(
        self, team: ThreadTeam, layout: ModelLayout, point: Point, is_expected: bool
    ) -> tuple[float, FloatArray, FloatArray]:
        """Return the total loss, the scores, and an information that is positive semidefinite in each row."""
        rows, is_expected = self.create_family_rows(point.shape, team), is_expected or layout.has_canonical_link
        nodes = self._iterate_nodes(team, layout, point)
        weight, center = next(nodes)
        losses, scores, information = rows.derivatives(center.T, is_expected, not is_expected)
        loss = weight * losses.sum()
        if point.posterior is not None:
            scores *= weight
            information *= weight
        for weight, predictors in nodes:
            losses, node_scores, node_information = rows.derivatives(predictors.T, is_expected, not is_expected)
            loss += weight * losses.sum()
            scores += weight * node_scores
            information += weight * node_information
        if is_expected:
            return float(loss), scores.T, information.T
        expected = rows.derivatives(center.T, True)[2].T
        return float(loss), scores.T, _insert_observed_diagonal(expected, information.T, layout)

    def _get_intercept(self, layout: ModelLayout) -> FloatArray:
        return np.broadcast_to(1.0, (len(self.y), int(layout.has_intercept)))

    def _compute_gram(self, team: ThreadTeam, layout: ModelLayout, information: FloatArray) -> FloatArray:
        gram, intercept = np.zeros((len(layout.shift), len(layout.shift))), self._get_intercept(layout)
        for pair in itertools.combinations_with_replacement(range(len(self.designs)), 2):
            weights, (first, second) = information[get_pair_index(*pair)], (layout.spans[k] for k in pair)
            if first != second and not weights.any():
                continue
            parts = pair[:1] if self.designs[pair[0]] is self.designs[pair[1]] else pair
            design = Design([block for k in parts for block in (intercept, *self.designs[k].blocks)])
            shift = np.concatenate([layout.shift[layout.spans[k]] for k in parts])
            if first == second:
                gram[first, first] = design.gram(weights, shift, team.size)
                continue
            products = design.gram(np.maximum(weights, 0), shift, team.size)
            products -= design.gram(np.maximum(-weights, 0), shift, team.size)
            gram[first, second] = products[: first.stop - first.start, len(products) - second.stop + second.start :]
            gram[second, first] = gram[first, second].T
        return gram

    def _compute_cross_products(self, team: ThreadTeam, layout: ModelLayout, information: FloatArray) -> FloatArray:
        columns, cross = self.get_columns(layout.terms), np.zeros((count_effects(layout.terms), len(layout.shift)))
        for predictor, (design, span) in enumerate(zip(self.designs, layout.spans, strict=True)):
            weight_rows = [get_pair_index(predictor, other) for other in range(len(self.designs))]
            blocks, start = (
                [block for block in (self._get_intercept(layout), *design.blocks) if block.shape[1]],
                span.start,
            )
            # Adjacent dense blocks share one pass, since finding a row's level costs more than adding to it.
            for is_dense, group in itertools.groupby(blocks, lambda block: isinstance(block, np.ndarray)):
                for parts in [list(group)] if is_dense else ([block] for block in group):
                    part_span = slice(start, start := start + sum(block.shape[1] for block in parts))
                    _add_block_sums(
                        team, columns, information, weight_rows, parts, layout.shift[part_span], cross[:, part_span]
                    )
        cross *= layout.scale
        return cross


def _get_min_fraction(layout: ModelLayout) -> float:
    has_variances = len(layout.spans) > 1 or any(term.is_random for term in layout.terms)
    return _MIN_RANDOM_FRACTION if has_variances else _MIN_FIXED_FRACTION


def _insert_observed_diagonal(expected: FloatArray, observed: FloatArray, layout: ModelLayout) -> FloatArray:
    """Give the predictors that have effects their observed information. Fisher scoring diverges in small levels."""
    count, min_fraction = len(observed), _get_min_fraction(layout)
    for predictor in {term.predictor for term in layout.terms}:
        diagonal = expected[get_pair_index(predictor, predictor)]
        values = np.maximum(observed[predictor], min_fraction * diagonal)
        for other in set(range(count)) - {predictor}:
            # A smaller diagonal needs smaller products to stay positive semidefinite.
            ratios = np.divide(values, diagonal, out=np.ones_like(values), where=values < diagonal)
            expected[get_pair_index(predictor, other)] *= np.sqrt(ratios)
        diagonal[:] = values
    return expected


def _add_block_sums(
    team: ThreadTeam,
    columns: EffectColumns,
    information: FloatArray,
    weight_rows: list[int],
    blocks: list[Any],
    shift: FloatArray,
    sums: FloatArray,
) -> None:
    """Add Z' W times dense blocks of a design, or one other block, to `sums`. Only dense blocks have a shift."""
    block = blocks[0]
    if isinstance(block, np.ndarray):
        columns.add_sums(team, information, weight_rows, sums, matrices=blocks, shift=shift)
    elif isinstance(block, Factor):
        levels = np.arange(block.n_levels, dtype=np.int32)
        if block.base is not None:
            levels[block.base + 1 :] -= 1
            levels[block.base] = -1
        columns.add_sums(team, information, weight_rows, sums, levels=levels.take(block.codes, mode="clip"))
    elif is_sparse(block):
        weights = information[np.take(weight_rows, columns.predictors)]
        sums += (convert_to_sparse(columns, len(sums), weights).T @ block).toarray()
    else:
        step, identity = _CHUNK_ELEMENTS // block.shape[1], np.eye(block.shape[1])
        for rows in list_row_blocks(block.shape[0], step):
            values = None if columns.values is None else columns.values[:, rows]
            replace_entries(columns, len(sums), columns.indices[:, rows], values).add_sums(
                team,
                np.ascontiguousarray(information[:, rows]),
                weight_rows,
                sums,
                matrices=[Design([block[rows]]).product(identity, team.size)],
                shift=shift,
            )


def convert_to_sparse(columns: EffectColumns, effect_count: int, weights: FloatArray | None) -> sparse.csr_array:
    """Return Z with each entry times its weight, or without weights its pattern."""
    is_present = (columns.indices >= 0).T
    indices = columns.indices.T[is_present]
    if weights is None:
        values = np.ones(len(indices), bool)
    else:
        values = (weights if columns.values is None else weights * columns.values).T[is_present]
    starts = np.concatenate([[0], is_present.sum(axis=1).cumsum()]).astype(
        np.min_scalar_type(-max(len(indices), 2**16))
    )
    return sparse.csr_array((values, indices, starts), shape=(len(is_present), effect_count))


class RowPasses(Protocol):
    """Rows in memory, or the chunks of a Dask input."""

    def run_pass[Result](
        self,
        compute: Callable[[EffectRows, ThreadTeam], Result],
        merge: Callable[[list[Result]], Result],
        team: ThreadTeam,
    ) -> Result:
        """Return the merged results of all chunks. The functions must be picklable."""
