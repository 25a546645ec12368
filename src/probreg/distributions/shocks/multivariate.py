"""The joint distribution of outputs that are weighted sums of the same independent shocks."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import ClassVar, Literal, Self, override

import numpy as np

from probreg._linalg.row_scatter import check_stack_size
from probreg._runtime.threads import create_thread_team, limit_blas_threads
from probreg._typing import BoolArray, DataLike, FloatArray, IndexArray, LabelsLike, Seed
from probreg._validation import as_count, as_number, require_choice
from probreg.distributions.base import (
    Distribution,
    FunctionName,
    OutputValues,
    OutputWeights,
    as_generator,
)
from probreg.distributions.multivariate_base import JointDistribution
from probreg.distributions.multivariate_inputs import (
    as_combinations,
    get_row_labels,
    read_condition,
)
from probreg.distributions.parameters import Shape, check_result_shape
from probreg.distributions.shocks.constraints import Constraints, Unmixing
from probreg.distributions.shocks.shocks import Shocks
from probreg.distributions.shocks.smoothing import Histograms, build_mixture
from probreg.distributions.shocks.univariate import ShockSum

_DRAW_BLOCK_ELEMENTS = 1 << 21
_SIDES = {"equal": 0, "below": -1, "above": 1}


def convert_to_simple_returns(log_returns: FloatArray) -> FloatArray:
    """Return exp(x) - 1, continued linearly above x = 1, since the exponential of a t variable has no mean."""
    return np.expm1(np.minimum(log_returns, 1)) + math.e * np.maximum(log_returns - 1, 0)


def _convert_to_log_returns(returns: FloatArray) -> FloatArray:
    with np.errstate(divide="ignore"):
        return np.log1p(np.clip(returns, -1, math.e - 1)) + np.maximum(returns - (math.e - 1), 0) / math.e


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class MultivariateShockSum(JointDistribution):
    """The prediction of `fit_dynamic`: outputs `loc + loadings @ shocks`, for independent heavy-tailed shocks.

    The mean and the covariance are exact, and a portfolio is a `ShockSum`. The density of a complete row is a
    quadrature, and missing outputs are integrated out by importance sampling with a fixed seed.

    After `condition`, and for compounded returns, the moments and the portfolios are computed from at least 65,536
    weighted draws with a fixed seed, and a portfolio is a `Mixture` of normals that is fitted to them.

    Attributes
    ----------
    loc : ndarray of shape (..., outputs)
        The constant term of each output.
    loadings : ndarray of shape (outputs, shocks)
        The weight of each shock in each output.
    shocks : Shocks
        The distributions of the shocks.
    names : tuple of str, or None
        The names of the outputs.
    given_loadings : ndarray of shape (conditions, shocks)
        The loadings of the outputs that were conditioned on.
    given_values : ndarray of shape (..., conditions)
        The shocks are conditioned on `given_loadings @ shocks == given_values`.
    compounded : bool
        Whether `loc + loadings @ shocks` are log returns, and the outputs are the simple returns.
    combinations : ndarray, or None
        The portfolios of compounded returns that `project` has made the outputs.
    unmixing : Unmixing, or None
        A right inverse of `loadings`, if one is known.
    """

    loc: FloatArray
    loadings: FloatArray
    shocks: Shocks
    given_loadings: FloatArray
    given_values: FloatArray
    compounded: bool
    combinations: FloatArray | None
    unmixing: Unmixing | None
    names: tuple[str, ...] | None = None

    _row_fields: ClassVar = {"loc": 1, "given_values": 1}
    _shared_caches: ClassVar = ("_constraints",)

    @classmethod
    def _from_loadings(
        cls,
        loc: FloatArray,
        loadings: FloatArray,
        shocks: Shocks,
        *,
        names: tuple[str, ...] | None = None,
        unmixing: Unmixing | None = None,
        compounded: bool = False,
    ) -> Self:
        conditions = {"given_loadings": np.empty((0, shocks.count)), "given_values": np.empty(0)}
        options = {"names": names, "unmixing": unmixing, "compounded": compounded, "combinations": None}
        return cls.unchecked(loc=loc, loadings=loadings, shocks=shocks, **conditions, **options)

    @property
    @override
    def event_shape(self) -> Shape:
        return (len(self.loadings if self.combinations is None else self.combinations),)

    @property
    def _is_linear(self) -> bool:
        """Whether the outputs are linear in shocks that are still independent."""
        return not (self.compounded or len(self.given_loadings))

    @functools.cached_property
    def _constraints(self) -> Constraints:
        return Constraints(self.shocks, self.given_loadings)

    def _require_density(self, method: str) -> None:
        if self.combinations is not None:
            raise ValueError(
                f"{method} is not available for several portfolios of compounded returns. Project one portfolio at a "
                "time, or predict with compound=False."
            )

    # Draws

    def _convert_shocks(self, loc: FloatArray, values: FloatArray) -> FloatArray:
        """Return draws x outputs for draws x shocks."""
        outputs = values @ self.loadings.T
        outputs += loc
        if self.compounded:
            outputs = convert_to_simple_returns(outputs)
        return outputs if self.combinations is None else outputs @ self.combinations.T

    def _iterate_weighted_draws(self) -> Iterator[tuple[FloatArray, FloatArray]]:
        """Yield blocks of outputs x draws and their weights, for a single distribution."""
        for values, weights in self._constraints.iterate_weighted_draws(self.given_values):
            yield self._convert_shocks(self.loc, values.T).T, weights

    @override
    def _draw_samples(self, rng: np.random.Generator, size: Shape) -> FloatArray:
        draws = np.empty((math.prod(size), *self.event_shape))
        loc = self.loc.reshape(-1, self.loc.shape[-1])
        loc_indices = np.broadcast_to(np.arange(len(loc)).reshape(self.loc.shape[:-1]), size).ravel()
        condition_shape = self.given_values.shape[:-1]
        conditions = np.broadcast_to(np.arange(math.prod(condition_shape)).reshape(condition_shape), size).ravel()
        with create_thread_team(1):
            for condition, index in enumerate(np.ndindex(condition_shape)):
                rows = np.flatnonzero(conditions == condition)
                for values in self._iterate_draws(self.given_values[index], len(rows), rng) if len(rows) else ():
                    block, rows = rows[: len(values)], rows[len(values) :]
                    draws[block] = self._convert_shocks(loc[loc_indices[block]] if len(loc) > 1 else loc, values)
        return draws.reshape(*size, *self.event_shape)

    def _iterate_draws(self, given_values: FloatArray, count: int, rng: np.random.Generator) -> Iterator[FloatArray]:
        if len(given_values):
            return self._constraints.iterate_draws(given_values, count, rng)
        step = max(_DRAW_BLOCK_ELEMENTS // self.shocks.count, 1)
        return (self.shocks.draw_values(rng, min(step, count - start)).T for start in range(0, count, step))

    # Moments and marginals

    @functools.cached_property
    def _marginals(self) -> Distribution:
        if self._is_linear:
            return ShockSum.unchecked(loc=self.loc, exposures=self.loadings, shocks=self.shocks, names=self.names)
        components = []
        with create_thread_team(1):
            for index in np.ndindex(self.shape):
                blocks = self[index]._iterate_weighted_draws()
                histograms = Histograms(*next(blocks))
                for block in blocks:
                    histograms.add_draws(*block)
                components.append(histograms.fit_components())
        return build_mixture(np.reshape(components, self.shape + components[0].shape), self.names)

    @override
    def marginals(self) -> Distribution:
        return self._marginals

    @override
    def _evaluate_function(self, function: FunctionName, x: np.ndarray) -> FloatArray:
        return self._marginals._evaluate_function(function, x)

    @override
    def mean(self) -> FloatArray:
        return self._marginals.mean()

    @override
    def var(self) -> FloatArray:
        return self._marginals.var()

    @override
    def cov(self) -> FloatArray:
        """Return each row's covariance matrix. It is read-only, and rows that share a matrix share its memory."""
        (count,) = self.event_shape
        if self._is_linear:
            with limit_blas_threads(count * self.loadings.size):
                root = self.loadings * self.shocks.deviations
                return np.broadcast_to(root @ root.T, (*self.shape, count, count))
        check_stack_size(math.prod(self.shape), count, "Select fewer rows first.")
        matrices, means, deviations = np.zeros((*self.shape, count, count)), self.mean(), self.std()
        with create_thread_team(1):
            for index in np.ndindex(self.shape):
                for draws, weights in self[index]._iterate_weighted_draws():
                    root = (draws - means[index][:, None]) * np.sqrt(weights)
                    matrices[index] += root @ root.T
        # The variances are those of the smoothed marginals, so that `cov` agrees with `var`.
        factors = deviations / np.maximum(np.sqrt(np.diagonal(matrices, axis1=-2, axis2=-1)), 1e-300)
        return np.broadcast_to(matrices * (factors[..., None] * factors[..., None, :]), matrices.shape)

    def compute_conditional_means(
        self, weights: OutputWeights, value: float, side: Literal["equal", "below", "above"] = "equal"
    ) -> FloatArray:
        """Return the mean of every output, given the outcome of one portfolio.

        Times the weights, these are the Euler contributions to a value at risk ("equal") or an expected shortfall.

        Parameters
        ----------
        weights : array_like of shape (outputs,), dict or series
        value : float
            An outcome of the portfolio, such as a quantile of `project(weights)`.
        side : {"equal", "below", "above"}, default "equal"
            Whether the portfolio equals `value`, is at most `value`, or is at least `value`.

        Returns
        -------
        ndarray of shape (outputs,)
            The distribution must have a single row.

        References
        ----------
        Tasche (1999). Risk contributions and performance measurement. Technische Universität München.
        """
        require_choice("side", side, _SIDES)
        value, vector = as_number("value", value, -math.inf, closed="neither"), self._read_weights(weights)
        if vector.ndim != 1 or math.prod(self.shape) != 1:
            raise ValueError(
                f"Conditional means take one portfolio and one row, but weights has the shape {vector.shape} and the "
                f"batch has the shape {self.shape}. Select one of each."
            )
        single = self[(0,) * len(self.shape)]
        portfolio = single.project(vector)
        if not portfolio.var() > 0:
            return single.mean()
        with create_thread_team(1):
            if isinstance(portfolio, ShockSum):
                return single.loc + self.loadings @ portfolio._compute_shock_means(value, _SIDES[side])
            return single._simulate_conditional_means(vector, portfolio, value, _SIDES[side])

    def _simulate_conditional_means(
        self, vector: FloatArray, portfolio: Distribution, value: float, side: int
    ) -> FloatArray:
        """Regress the outputs on the portfolio over the draws beyond `value` or near it, and predict at its mean."""
        target = value
        if side > 0:
            target += float(portfolio._evaluate_function("excess", np.array(value)) / portfolio.sf(value))
        elif side < 0:
            target -= float(portfolio._evaluate_function("deficit", np.array(value)) / portfolio.cdf(value))
        bandwidth = 0.2 * math.hypot(portfolio.std(), value - portfolio.mean())
        gram, products = np.zeros((2, 2)), np.zeros((2, len(vector)))
        for draws, weights in self._iterate_weighted_draws():
            outcomes = vector @ draws
            distances = (outcomes - value) / bandwidth
            kernel = side * distances >= 0 if side else np.exp(-(distances**2) / 2)
            design = np.array([np.ones(len(outcomes)), (outcomes - target) / bandwidth])
            gram += design * (weights * kernel) @ design.T
            products += design * (weights * kernel) @ draws.T
        return np.linalg.lstsq(gram, products)[0][0]

    # Densities

    def _compute_log_density(self, loadings: FloatArray, residuals: FloatArray) -> FloatArray:
        if len(loadings) == 0:
            return np.zeros(len(residuals))
        if len(loadings) == 1:
            single = ShockSum.unchecked(loc=0.0, exposures=loadings[0], shocks=self.shocks, names=None)
            return single._evaluate_function("log_score", residuals[:, 0])
        return Constraints(self.shocks, loadings).compute_log_density(residuals)

    def _score_pattern(self, is_observed: BoolArray, residuals: FloatArray, given_values: FloatArray) -> FloatArray:
        if self.unmixing is not None and is_observed.all():
            return self.unmixing.compute_log_density(self.shocks, residuals)
        loadings = np.vstack([self.given_loadings, self.loadings[is_observed]])
        joint = self._compute_log_density(loadings, np.hstack([given_values, residuals[:, is_observed]]))
        if not len(self.given_loadings):
            return joint
        distinct, indices = np.unique(given_values, axis=0, return_inverse=True)
        return joint - self._compute_log_density(self.given_loadings, distinct)[indices]

    @override
    def log_score(self, y: LabelsLike) -> FloatArray:
        self._require_density("log_score")
        outcome = np.asarray(self._read_joint_outcome(y), dtype=float)
        shape = self._broadcast_batch_shape(outcome, "y")
        linear = _convert_to_log_returns(outcome) if self.compounded else outcome
        row_count = check_result_shape(shape)
        residuals, given_values = (
            np.broadcast_to(values, shape + values.shape[-1:]).reshape(row_count, values.shape[-1])
            for values in (linear - self.loc, self.given_values)
        )
        is_observed, scores = ~np.isnan(residuals), np.full(row_count, -math.inf)
        rows_by_pattern: dict[bytes, list[int]] = {}
        for row in np.flatnonzero(~np.isinf(residuals).any(axis=1)).tolist():
            rows_by_pattern.setdefault(is_observed[row].tobytes(), []).append(row)
        with create_thread_team(1):
            for rows in rows_by_pattern.values():
                scores[rows] = self._score_pattern(is_observed[rows[0]], residuals[rows], given_values[rows])
        scores = scores.reshape(shape)
        if self.compounded:
            scores -= np.minimum(np.nan_to_num(linear, posinf=0, neginf=0), 1).sum(axis=-1)
        return scores[()]

    @override
    def energy_score(self, y: DataLike, n_samples: int = 1000, rng: Seed = 0) -> FloatArray:
        """Return an unbiased estimate of E|Y - y| - E|Y - Y'| / 2 for each row. Lower is better.

        Parameters
        ----------
        y : array_like of shape (..., outputs)
            Outputs that are NaN are excluded.
        n_samples : int, default 1000
            The number of pairs of draws.
        rng : int or numpy.random.Generator, default 0

        Returns
        -------
        ndarray
        """
        outcome, generator, count = self._read_joint_outcome(y), as_generator(rng), as_count("n_samples", n_samples)
        total = np.zeros(self._broadcast_batch_shape(outcome, "y"))
        step, is_observed = max(_DRAW_BLOCK_ELEMENTS // max(total.size * outcome.shape[-1], 1), 1), ~np.isnan(outcome)
        for start in range(0, count, step):
            size = (2, min(step, count - start), *[1] * (total.ndim - len(self.shape)), *self.shape)
            errors = np.where(is_observed, self._draw_samples(generator, size) - outcome, 0)
            distances = np.linalg.norm(errors, axis=-1).sum(axis=0) - np.linalg.norm(errors[0] - errors[1], axis=-1)
            total += distances.sum(axis=0)
        return (total / (2 * count))[()]

    # Transformations

    @override
    def _select_outputs(self, indices: IndexArray) -> Self:
        names = self.names and tuple(self.names[index] for index in indices)
        if self.combinations is not None:
            return self._replace(combinations=self.combinations[indices], names=names)
        return self._replace(loc=self.loc[..., indices], loadings=self.loadings[indices], names=names, unmixing=None)

    @override
    def condition(self, values: OutputValues) -> Self:
        self._require_density("condition")
        indices, outcome = read_condition(values, len(self.loadings), self.names)
        if len(indices) == 0:
            return self
        shape = self._broadcast_batch_shape(outcome, "values")
        if self.compounded and outcome.min() <= -1:
            raise ValueError(f"A compounded return is above -1, but values contains {outcome.min()}.")
        residuals = (_convert_to_log_returns(outcome) if self.compounded else outcome) - self.loc[..., indices]
        parts = [np.broadcast_to(part, shape + part.shape[-1:]) for part in (self.given_values, residuals)]
        conditional = self._select_outputs(np.delete(np.arange(len(self.loadings)), indices))._replace(
            given_loadings=np.vstack([self.given_loadings, self.loadings[indices]]),
            given_values=np.concatenate(parts, axis=-1),
        )
        with create_thread_team(1):
            _ = conditional._constraints  # raises if the given outputs are linearly dependent
        return conditional

    def _read_weights(self, weights: OutputWeights) -> FloatArray:
        return as_combinations(weights, self.event_shape[0], self.names)

    def _combine_outputs(self, matrix: FloatArray, names: tuple[str, ...] | None) -> Self:
        """Return the joint distribution of combinations. The last is kept, since risk measures come in groups."""
        previous = self.__dict__.get("_last_projection")
        if previous is not None and previous[1].names == names and np.array_equal(previous[0], matrix):
            return previous[1]
        if self.compounded:
            result = self._replace(
                combinations=matrix if self.combinations is None else matrix @ self.combinations, names=names
            )
        else:
            with limit_blas_threads(2 * len(matrix) * self.loadings.size):
                result = self._replace(
                    loc=self.loc @ matrix.T, loadings=matrix @ self.loadings, names=names, unmixing=None
                )
        self.__dict__["_last_projection"] = matrix, result
        return result

    @override
    def project(self, weights: OutputWeights, *, by_row: bool = False) -> Distribution:
        matrix = self._read_weights(weights)
        if matrix.ndim == 1:
            return self._combine_outputs(matrix[None], None).marginals()[..., 0]
        if not by_row:
            return self._combine_outputs(matrix, get_row_labels(weights))
        shape = self._broadcast_batch_shape(matrix, "weights")
        if self._is_linear:
            with limit_blas_threads(2 * len(matrix) * self.loadings.size):
                loc, exposures = np.vecdot(self.loc, matrix), matrix @ self.loadings
            return ShockSum.unchecked(loc=loc, exposures=exposures, shocks=self.shocks, names=None)
        row_indices, marginals = np.indices(self.shape, sparse=True), self._combine_outputs(matrix, None).marginals()
        return marginals[*row_indices, np.broadcast_to(np.arange(len(matrix)), shape)]

    def __repr__(self) -> str:
        return f"MultivariateShockSum(shape={self.shape}, outputs={self.event_shape[0]}, shocks={self.shocks.count})"
