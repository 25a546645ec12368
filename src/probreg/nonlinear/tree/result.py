"""A fitted tree: arrays with one entry for each node."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from probreg._core.tree.tree_traversal import find_leaves
from probreg._runtime.threads import create_thread_team
from probreg._typing import BoolArray, DataLike, FloatArray, IndexArray
from probreg._validation import as_count, as_new_features, list_items, require_finite
from probreg._validation.weight_types import ResolvedWeightType
from probreg.families.distributional import Distributional
from probreg.families.links import invert_link
from probreg.linear.distributional.prediction import MaximumLikelihoodFit, RowPredictors, UncertaintyFunction
from probreg.linear.distributional.uncertainty import RowUncertainty

# Split selection biases a leaf's scale down, in simulations by as much as this many fitted coefficients.
SELECTION_COST = 4.0


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TreeFit(MaximumLikelihoodFit[DataLike | None]):
    """A tree with a distribution in each node. Node 0 is the root, and a node's right child follows its left one.

    Attributes
    ----------
    family : Distributional
        The fitted family.
    predictors : ndarray of shape (nodes, parameters)
        The parameters of each node, on the scale of their links.
    weight : ndarray
        The observations in each node.
    feature : ndarray
        The feature that a node splits on, or -1 in a leaf.
    left : ndarray
        A node's left child.
    threshold : ndarray
        Values up to this go left. For a categorical feature, the number of its entries in `level_left`.
    missing_left : ndarray of bool
        Whether NaN goes to the left child.
    level_start, level_left : ndarray
        Code c goes left if ``level_left[level_start[node] + c]``. `level_start` is -1 for a numeric feature.
    gain : ndarray
        The chi-squared statistic of a node's split.
    loglik : float
        The log-likelihood of the training rows.
    weight_type : {"frequency", "relative", "precision"}
        The meaning of the sample weights.
    parameter_uncertainty : bool
        Whether `predict_dist` includes the estimation error of the leaves.
    location_variance : ndarray of shape (nodes, locations), or None
        The variance of the error in each leaf's locations, and 0 in other nodes.
    has_fractional_response : bool
        Whether y held continuous proportions, so that `predict_dist` needs `trials`.
    """

    family: Distributional
    predictors: FloatArray
    weight: FloatArray
    feature: IndexArray
    left: IndexArray
    threshold: FloatArray
    missing_left: BoolArray
    level_start: IndexArray
    level_left: BoolArray
    gain: FloatArray
    loglik: float
    n_features: int
    row_inputs: tuple[str, ...]
    feature_names: tuple[str, ...] | None
    output_names: tuple[str, ...] | None
    weight_type: ResolvedWeightType = "frequency"
    parameter_uncertainty: bool = False
    location_variance: FloatArray | None = None
    has_fractional_response: bool = False

    def __repr__(self) -> str:
        return f"TreeFit({self.family.name}, {self.n_leaves} leaves, loglik={self.loglik:.8g})"

    @property
    def n_leaves(self) -> int:
        return int(np.count_nonzero(self.feature < 0))

    @property
    def feature_importances(self) -> FloatArray:
        """Each feature's fraction of the total gain."""
        splits = self.feature >= 0
        gains = np.bincount(self.feature[splits], self.gain[splits], self.n_features)
        return gains / (gains.sum() or 1)

    def apply(self, X: DataLike | None) -> IndexArray:
        """Return the index of each row's leaf.

        Parameters
        ----------
        X : array_like of shape (rows, features)
            The features.

        Returns
        -------
        ndarray of shape (rows,)
        """
        features = as_new_features(X, self.n_features, self.feature_names)
        require_finite(features, "X", names=self.feature_names, allow_nan=True)
        flags = self.missing_left.view(np.uint8), self.level_start, self.level_left.view(np.uint8)
        with create_thread_team(work=200.0 * len(features)) as thread_team:
            return find_leaves(thread_team, features, self.feature, self.left, self.threshold, *flags)

    def _predict_locations(self, X: DataLike | None) -> RowPredictors:
        return RowPredictors(self.predictors.take(self.apply(X), axis=0))

    def _predict_with_uncertainty(self, X: DataLike | None) -> tuple[RowPredictors, UncertaintyFunction]:
        leaves = self.apply(X)

        def select_uncertainty(*_: FloatArray | None) -> RowUncertainty:
            variance, fraction, df = (values.take(leaves, axis=0) for values in self._compute_uncertainty())
            return RowUncertainty(variance, fraction, df)

        return RowPredictors(self.predictors.take(leaves, axis=0)), select_uncertainty

    def _compute_uncertainty(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the first three fields of `RowUncertainty` for each node."""
        assert self.location_variance is not None
        variance = self.location_variance
        if self.family.n_predictors == self.family.n_location:
            return variance, np.ones(len(variance)), np.full(len(variance), np.inf)
        residual_df = np.maximum(
            self.weight - self.family.n_outputs - SELECTION_COST * (self.n_leaves > 1), self.weight / 2
        )
        residual_fraction = residual_df / self.weight
        if not (self.family.location_scale or self.family.has_least_squares_start):
            # These families have no heavier-tailed form, and a third widening factor lowers their log score.
            residual_df = np.full(len(variance), np.inf)
        return variance, residual_fraction, residual_df

    def export_text(self, max_depth: int | None = None, levels: Mapping[int, Sequence[object]] | None = None) -> str:
        """Return the tree as indented rules.

        Parameters
        ----------
        max_depth : int, optional
            Deeper nodes are omitted.
        levels : dict of int to sequence, optional
            The labels of each categorical feature's codes, by feature index.

        Returns
        -------
        str
        """
        depth_limit = len(self.feature) if max_depth is None else as_count("max_depth", max_depth, 0)
        lines, stack = [], [(0, 0, "all rows")]
        while stack:
            node, depth, rule = stack.pop()
            splits = self.feature[node] >= 0
            ellipsis = " ..." if splits and depth == depth_limit else ""
            lines.append(f"{'  ' * depth}{rule}: {self._describe_distribution(node)}{ellipsis}")
            if splits and depth < depth_limit:
                stack += [
                    (self.left[node] + k, depth + 1, self._describe_rule(node, not k, levels or {})) for k in (1, 0)
                ]
        return "\n".join(lines)

    def _describe_distribution(self, node: int) -> str:
        family, predictors = self.family, self.predictors[node]
        if family.is_categorical:
            distribution: Any = family.distribution(predictors[None])
            values = {
                f"P({label})": probability
                for label, probability in zip(distribution.classes, distribution.probabilities[0], strict=True)
            }
        else:
            parameters = zip(family.parameter_names, family.parameter_links, predictors, strict=True)
            values = {name: invert_link(link, predictor) for name, link, predictor in parameters}
        return " ".join(f"{name}={value:.4g}" for name, value in values.items()) + f" (n={self.weight[node]:.7g})"

    def _describe_rule(self, node: int, left: bool, levels: Mapping[int, Sequence[object]]) -> str:
        feature, threshold, start = int(self.feature[node]), self.threshold[node], self.level_start[node]
        name = f"x{feature}" if self.feature_names is None else self.feature_names[feature]
        if start >= 0:
            codes = np.flatnonzero(self.level_left[start : start + int(threshold)] == left).tolist()
            rule = f"{name} in {{{list_items(levels[feature][code] if feature in levels else code for code in codes)}}}"
        elif threshold == np.inf:
            return f"{name} is {'present' if left else 'missing'}"
        else:
            rule = f"{name} {'<=' if left else '>'} {threshold:.15g}"
        # NaN follows the heavier child, unless the training rows said otherwise.
        heavier_left = self.weight[self.left[node]] >= self.weight[self.left[node] + 1]
        return rule + " or missing" * bool(self.missing_left[node] == left != heavier_left)
