"""The penalized likelihood.

With shrinkage `a`, a row's outer product r r' is replaced by (1 - a) r r' + a s T, where T is the target and s is the
row's scale in the initial fit. For the normal model s is 1, and the scatter is (1 - a) S + a T. For the t model the
distances are bounded away from 0, so the likelihood is bounded. An outlier's s is as large as its r r', so the fit
stays robust, which it would not under one prior for all rows.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from probreg._core.panel.shape_estimation import DfPenalty, DistanceSample, ShapeParameters
from probreg.errors import UnboundedLikelihoodError
from probreg.linear.elliptical.panel.scatter_estimator import Evaluation, ShrinkageTarget, WeightedProblem

# The data need a positive weight to determine the coefficients.
_MAX_SHRINKAGE = 1 - 1e-12
_NEGLIGIBLE_WEIGHT = 1e-7


class ShrinkagePenalty(NamedTuple):
    shrinkage: float
    target: ShrinkageTarget
    row_scales: np.ndarray


class Weighting(NamedTuple):
    objective: float
    weights: np.ndarray
    shape: ShapeParameters
    squared_distances: np.ndarray  # with the penalty


class Likelihood:
    """With `fixed_weights` it is a normal likelihood in which each row's scatter is divided by its weight."""

    def __init__(
        self,
        probabilities: np.ndarray,
        dimensions: np.ndarray,
        penalty: ShrinkagePenalty | None,
        shape: ShapeParameters,
        estimate_df: bool = False,
        fixed_weights: np.ndarray | None = None,
    ) -> None:
        self.penalty, self.shape, self.estimate_df = penalty, shape, estimate_df
        self.df_penalty: DfPenalty | None = None
        self.target = None if penalty is None else penalty.target
        self.shrinkage = 0.0 if penalty is None else min(penalty.shrinkage, _MAX_SHRINKAGE)
        is_normal = shape.df == math.inf and not estimate_df
        self.fixed_weights = np.ones(len(dimensions)) if fixed_weights is None and is_normal else fixed_weights
        self._probabilities, self._dimensions = probabilities, dimensions

    @functools.cached_property
    def sample(self) -> DistanceSample:
        dimensions = self._dimensions
        if self.penalty is not None:
            dimensions = dimensions + self.shrinkage * (len(self.penalty.target.variances) - dimensions)
        return DistanceSample(self._probabilities, dimensions)

    def build_weighted_problem(self, weights: np.ndarray) -> WeightedProblem:
        probabilities = self._probabilities / self._probabilities.sum()
        weights = probabilities * weights
        if self.penalty is None:
            return WeightedProblem(weights, probabilities)
        odds = self.shrinkage / (1 - self.shrinkage)
        return WeightedProblem(
            weights, probabilities, self.target, odds * float(weights @ self.penalty.row_scales), odds
        )

    def update_weighting(self, evaluation: Evaluation) -> Weighting:
        """Optimize the overall scale and df, store them in `shape`, and return the objective and the row weights."""
        squared_distances, log_dets, shrinkage = evaluation.squared_distances, evaluation.log_dets, self.shrinkage
        if self.penalty is not None:
            target_distances = shrinkage * evaluation.target_distance * self.penalty.row_scales
            squared_distances = (1 - shrinkage) * squared_distances + target_distances
            log_dets = (1 - shrinkage) * log_dets + shrinkage * evaluation.log_det
        if self.fixed_weights is not None:
            objective = self.sample.compute_mean_log_density(
                squared_distances * self.fixed_weights, log_dets, ShapeParameters(math.inf)
            )
            return Weighting(objective, self.fixed_weights, ShapeParameters(self.shape.df), squared_distances)
        shape = self.sample.fit_shape(squared_distances, self.shape, self.estimate_df, self.df_penalty)
        objective = self.sample.compute_mean_log_density(squared_distances, log_dets, shape)
        if self.df_penalty is not None:
            objective += self.df_penalty.evaluate(shape.df)
            if shape.df < self.shape.df == math.inf:
                # Otherwise df could oscillate at an excess kurtosis near 0.
                self.df_penalty.exclude_normal()
        self.shape = shape
        return Weighting(objective, self.sample.compute_weights(squared_distances, shape), shape, squared_distances)

    def check_boundedness(self, weighting: Weighting) -> None:
        """Raise if the fit degenerates onto some rows, and the weights of the others tend to 0."""
        discarded_fraction = self.sample.probabilities @ (weighting.weights < _NEGLIGIBLE_WEIGHT)
        df, dimensions = weighting.shape.df, self.sample.dimensions.max()
        if df < math.inf and discarded_fraction > 0.5 * dimensions / (df + dimensions):
            raise create_unbounded_error(
                f"rows with {1 - discarded_fraction:.1%} of the weight are fitted exactly", df, dimensions
            )


def create_unbounded_error(cause: str, df: float, dimensions: float) -> UnboundedLikelihoodError:
    return UnboundedLikelihoodError(
        f"The t likelihood has no maximum at df={df:.3g} with {dimensions:.0f} outputs: {cause}, and the scatter is "
        "singular. Too few rows, a short half-life, and tied or all-zero rows cause this. "
        'Pass shrinkage="auto".'
    )
