"""The maximum-likelihood distribution of each node of a tree."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probreg._core.families.constant_fits import fit_constants
from probreg._core.families.family_arrays import FamilyRows
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._core.tree.node_rows import gather_node_rows
from probreg._data.responses import ResponseData, eliminate_offset, get_power
from probreg._typing import BoolArray, FloatArray, IndexArray
from probreg.families.distributional import Distributional, LocationScale
from probreg.nonlinear.tree.result import SELECTION_COST

_PRIOR_ROW_COUNT = 64
_MIN_BOUNDED_ROW_COUNT = 3
# Of the normal priors, centered at the parent's value, on a shape and on another parameter that has a limit.
_SHAPE_PRECISION, _LIMIT_PRECISION = 4.0, 0.5


def _compute_bounds(first: IndexArray, end: IndexArray) -> IndexArray:
    """Return the bounds of the ranges from each `first` to its `end` in their concatenation."""
    bounds = np.zeros(len(first) + 1, np.intp)
    np.add.accumulate(end - first, out=bounds[1:])
    return bounds


def _repeat_by_group(predictors: FloatArray, bounds: IndexArray) -> FloatArray:
    """Return the predictors of each row's group, as a column-major array."""
    return predictors.T.repeat(bounds[1:] - bounds[:-1], axis=1).T


def _is_bounded(subset: ResponseData, bounds: IndexArray) -> BoolArray | bool:
    """Return False for each group that is censored on one side, whose likelihood rises as it moves to that side."""
    if subset.bounds is None:
        return True
    finite_counts = np.add.reduceat(np.isfinite(subset.bounds[:, :2]), bounds[:-1], dtype=np.intp)
    return finite_counts.min(axis=1) >= np.minimum(np.diff(bounds), _MIN_BOUNDED_ROW_COUNT)


@dataclasses.dataclass(frozen=True, eq=False)
class NodeFitter:
    """Fits groups of the training rows, all of which have positive weight."""

    thread_team: ThreadTeam
    data: ResponseData
    root: FloatArray  # the predictors that fit all the rows

    def gather_rows(
        self, entries: NDArray[np.int32], first: IndexArray, end: IndexArray
    ) -> tuple[ResponseData, IndexArray]:
        """Return the rows in the ranges of one feature's `entries` from each `first` to its `end`, and their bounds."""
        bounds = _compute_bounds(first, end)
        arrays: dict[str, Any] = {
            name: gather_node_rows(self.thread_team, values, entries, first, bounds)
            for name, values in self.data.get_row_arrays().items()
        }
        return dataclasses.replace(self.data, **arrays), bounds

    def fit(
        self, subset: ResponseData, rows: FamilyRows, bounds: IndexArray, start: FloatArray
    ) -> tuple[FloatArray, BoolArray]:
        """Return each group's predictors, and whether they maximize its likelihood. `rows` is `create_rows(subset)`."""
        if subset.family.boundary_family is not None:
            # At the normal or the Poisson limit the gradient vanishes, so a child must not start from its parent.
            start = np.array(start)
            start[:, -1] = self.root[-1]
        predictors, has_maximum = fit_constants(rows, bounds, start, self._prior_precisions)
        has_maximum &= _is_bounded(subset, bounds)
        if not has_maximum.all():
            degenerate = np.flatnonzero(~has_maximum)
            predictors[degenerate] = self._fit_with_prior(subset, bounds[degenerate], bounds[degenerate + 1])
        return predictors, has_maximum

    @functools.cached_property
    def _prior_precisions(self) -> list[float]:
        """A leaf has too few rows to determine a shape, and a fit at a limit has tails too light for new rows."""
        family = self.data.family
        if family.boundary_family is not None:
            return [0.0] * family.n_predictors
        return [
            _SHAPE_PRECISION if parameter.is_constant_by_default else _LIMIT_PRECISION * bool(parameter.limits)
            for parameter in family.parameters
        ]

    def convert_predictors(self, predictors: FloatArray, family: Distributional) -> FloatArray:
        """Return the predictors that preserve the variance under another df or power.

        A Tweedie dispersion has the units of y ** (2 - power).
        """
        previous, converted = self.data.family, np.array(predictors)
        if "power" in family.shape_parameters:
            converted[..., -1] += (get_power(previous) - get_power(family)) * np.log(previous.mean(predictors))
        return converted

    def replace_family(self, family: Distributional) -> NodeFitter:
        """Return the fitter for another df or power."""
        return NodeFitter(
            self.thread_team, dataclasses.replace(self.data, family=family), self.convert_predictors(self.root, family)
        )

    def compute_loss(self, subset: ResponseData, bounds: IndexArray, predictors: FloatArray) -> float:
        equivalent, jacobian_loss = eliminate_offset(subset)
        return self.create_rows(equivalent).loss(_repeat_by_group(predictors, bounds)) + jacobian_loss

    def evaluate_leaves(
        self, subset: ResponseData, bounds: IndexArray, predictors: FloatArray
    ) -> tuple[float, FloatArray]:
        """Return the loss, and the variance of the error in each leaf's locations, leaves x locations."""
        family, weights, starts = subset.family, subset.sample_weight, bounds[:-1]
        assert weights is not None
        selection_factor = 1 + SELECTION_COST * (len(predictors) > 1)
        if family.n_outputs > 1:
            # Correlated outputs share information, so its diagonal would understate each one's variance.
            variance = LocationScale(outputs=family.n_outputs).distribution(predictors).std() ** 2
            leaf_weights = np.add.reduceat(weights, starts)[:, None]
            return self.compute_loss(subset, bounds, predictors), selection_factor * variance / leaf_weights
        equivalent, jacobian_loss = eliminate_offset(subset)
        by_row = _repeat_by_group(predictors, bounds)
        # Only the observed information accounts for censoring and truncation.
        losses, scores, information = self.create_rows(equivalent).derivatives(by_row, not subset.is_incomplete, True)
        totals = np.add.reduceat(information[:, 0], starts)
        # The error of a leaf that is censored on one side lies on that side, so it must not widen the other.
        variance = selection_factor / np.where((totals > 0) & _is_bounded(subset, bounds), totals, np.inf)
        # The true mean varies within a leaf. Where no dispersion absorbs that, excess squared scores measure it.
        has_dispersion = family.n_predictors > 1 and (family.has_shape_dispersion or not family.is_discrete)
        if not has_dispersion and (scale := (information[:, 0] ** 2 / weights).sum()) > 0:
            residual_fractions = np.maximum(1 - selection_factor / np.add.reduceat(weights, starts), 0.5)
            squared_scores = np.add.reduceat(scores[:, 0] ** 2 / weights, starts) / residual_fractions
            variance += max((squared_scores - totals).sum() / scale, 0)
        return float(losses.sum()) + jacobian_loss, variance[:, None]

    def create_rows(self, subset: ResponseData) -> FamilyRows:
        """Return the likelihood of `subset`, including its offset."""
        return eliminate_offset(subset)[0].create_family_rows(self.thread_team)

    @functools.cached_property
    def _prior(self) -> ResponseData:
        """Pseudo-observations at quantiles of y, with a total weight of 1."""
        data = self.data
        assert data.sample_weight is not None
        values = data.y.reshape(len(data.y), -1)
        order = np.lexsort(values.T[::-1])
        weights, values = data.sample_weight[order], values[order]
        starts = np.flatnonzero(np.append(True, (values[1:] != values[:-1]).any(axis=1)))
        starts = starts[:: math.ceil(len(starts) / max(_PRIOR_ROW_COUNT, data.family.n_predictors + 1))]
        bin_weights, cumulative_weights = np.add.reduceat(weights, starts), np.cumsum(weights)
        medians = np.searchsorted(cumulative_weights, np.cumsum(bin_weights) - bin_weights / 2).clip(max=len(order) - 1)
        return dataclasses.replace(data.select_rows(order[medians]), sample_weight=bin_weights / bin_weights.sum())

    def _fit_with_prior(self, subset: ResponseData, first: IndexArray, end: IndexArray) -> FloatArray:
        """Fit groups whose maximum-likelihood distribution is degenerate, such as those with only zeros."""
        prior, family, count = self._prior, subset.family, len(self.root)
        bounds = _compute_bounds(first, end)
        group_rows = np.arange(bounds[-1]) + (first - bounds[:-1]).repeat(end - first)
        indices, prior_rows = np.repeat(bounds[1:], len(prior.y)), np.tile(np.arange(len(prior.y)), len(first))
        joined: dict[str, Any] = {
            name: np.insert(values[group_rows], indices, getattr(prior, name)[prior_rows], axis=0)
            for name, values in subset.get_row_arrays().items()
        }
        if isinstance(family, LocationScale):
            # A t distribution would treat the pseudo-observations as outliers, and still degenerate.
            family = dataclasses.replace(family, df=math.inf)
        # The prior's rows count for fractions of an observation, which precision weights cannot express.
        rows = self.create_rows(dataclasses.replace(subset, family=family, weight_type="frequency", **joined))
        bounds = bounds + len(prior.y) * np.arange(len(bounds))
        start, precisions = self.root[: family.n_predictors], self._prior_precisions[: family.n_predictors]
        estimates, has_maximum = fit_constants(rows, bounds, start, precisions)
        predictors = np.broadcast_to(self.root, (len(first), count)).copy()
        predictors[has_maximum, : family.n_predictors] = estimates[has_maximum]
        return predictors
