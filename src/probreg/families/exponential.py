"""Exponential families that users write in Python."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from probreg._core.families.family import Kernel
from probreg._typing import FloatArray, LabelsLike, LinkName
from probreg._validation import as_numbers, as_outputs, find_weighted_rows, require_choice, require_finite
from probreg._validation.row_errors import InvalidRowError
from probreg.distributions.base import Distribution, Shape
from probreg.families.base import Family, RowValues
from probreg.families.differences import differentiate
lazy from probreg.distributions.mixture import Mixture

Function = Callable[[np.ndarray], Any]

_FUNCTIONS = ("sufficient_statistics", "log_partition", "log_base_measure", "gradient", "hessian", "make_law")
_SCAN_ROWS = 65536
_MAX_HALVINGS, _MAX_CENTERING_STEPS = 30, 12
# The accuracy of a predictive mean, in standard deviations of the statistics.
_MEAN_TOLERANCE = 1e-8


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class ExponentialFamily(Family):
    """The distribution exp(log_base_measure(y) + theta . sufficient_statistics(y) - log_partition(theta)).

    The predictors are the natural parameters theta, and `predict` gives the mean of the sufficient statistics. Each
    function takes and returns one entry for each row. y is a vector when it has one column, and theta is shaped as
    the statistics are.

    Parameters
    ----------
    sufficient_statistics : callable
        Of y. Returns a vector, or rows x statistics.
    log_partition : callable
        Of theta. Returns NaN or infinity where theta is not valid.
    log_base_measure : callable, optional
        Of y. Returns -inf where y cannot occur. Without it, log-likelihoods lack this term.
    gradient, hessian : callable, optional
        The derivatives of `log_partition`, which are the statistics' mean and covariance. Without them, extrapolated
        differences give the gradient to about 11 digits and the Hessian to about 9.
    start : float or sequence of float, optional
        A valid theta. It is needed only if none of 0, -1 and 1 is valid for every statistic at once.
    make_law : callable, optional
        Of theta. Returns the distribution at theta. Without it, `predict_dist` has only `log_score`, `mean` and
        `var`. With parameter uncertainty it gives a `Mixture` of these, if they are probreg's distributions.
    shapes : tuple, optional
        The shapes of one row of y and of its statistics. A fit learns them.

    Examples
    --------
    >>> geometric = pr.families.ExponentialFamily(lambda y: y, lambda theta: -np.log(-np.expm1(theta)))
    >>> pr.fit_glm(None, [0, 1, 5], family=geometric).predict().round(6)
    array([2.])
    """

    name = "exponential"
    accepts_exposure = False
    accepts_precision_weights = False
    is_user_defined = True
    mean_range = (-math.inf, math.inf)
    sufficient_statistics: Function = np.asarray
    log_partition: Function = np.asarray
    log_base_measure: Function | None = None
    gradient: Function | None = None
    hessian: Function | None = None
    start: tuple[float, ...] | None = None
    make_law: Function | None = None
    shapes: tuple[Shape, Shape] | None = None

    def __init__(
        self,
        sufficient_statistics: Function,
        log_partition: Function,
        log_base_measure: Function | None = None,
        *,
        gradient: Function | None = None,
        hessian: Function | None = None,
        start: ArrayLike | None = None,
        make_law: Function | None = None,
        shapes: tuple[Shape, Shape] | None = None,
        link: LinkName = "identity",
    ) -> None:
        require_choice("The link to an exponential family's natural parameters", link, ("identity",))
        functions = (sufficient_statistics, log_partition, log_base_measure, gradient, hessian, make_law)
        for index, (label, function) in enumerate(zip(_FUNCTIONS, functions, strict=True)):
            if not callable(function) and (function is not None or index < 2):
                raise ValueError(f"{label} must be a function of an array of rows, not {function!r}.")
            self.__dict__[label] = function
        start = None if start is None else tuple(np.ravel(as_numbers(start, "start")).astype(float).tolist())
        self.__dict__.update(link=link, start=start, shapes=shapes)

    def __repr__(self) -> str:
        return f"ExponentialFamily(log_partition={getattr(self.log_partition, '__name__', '...')})"

    @property
    def _shapes(self) -> tuple[Shape, Shape]:
        if self.shapes is None:
            raise ValueError("This family has shapes=None. Take it from a fit, or from family.encode(y).")
        return self.shapes

    @property
    def n_outputs(self) -> int:
        return (*self._shapes[0], 1)[0]

    @property
    def n_predictors(self) -> int:
        return (*self._shapes[1], 1)[0]

    def kernel(self) -> Kernel:
        return Kernel("python", self.link, self.n_predictors, self.n_outputs, start=self.start, callbacks=self)

    def encode(self, y: LabelsLike, weights: np.ndarray | None = None) -> tuple[Self, np.ndarray]:
        values = as_outputs(y)
        values = values[:, 0] if values.shape[1:] == (1,) else values
        sample = values[:3] if weights is None else values[np.flatnonzero(weights)[:3]]
        with np.errstate(all="ignore"):
            shape = np.shape(self.sufficient_statistics(sample.astype(float)))
            if shape[:1] != (len(sample),) or len(shape) > 2 or 0 in shape:
                raise ValueError(
                    f"sufficient_statistics gave the shape {shape} for {len(sample)} rows. It must return a vector, "
                    "or rows x statistics."
                )
            family = dataclasses.replace(self, shapes=(values.shape[1:], shape[1:]))
            return dataclasses.replace(family, start=family._find_valid_start()), values

    def _find_valid_start(self) -> tuple[float, ...]:
        for start in [(0.0,), (-1.0,), (1.0,)] if self.start is None else [self.start]:
            theta = start * self.n_predictors if len(start) == 1 else start
            if (
                len(theta) == self.n_predictors
                and np.isfinite(self._compute_log_partition(np.array([theta] * 2))).all()
            ):
                return theta
        raise ValueError(f"Pass start= with {self.n_predictors} natural parameters at which log_partition is finite.")

    def _call_function(self, label: str, rows: np.ndarray, input_shape: Shape, output_shape: Shape) -> np.ndarray:
        result = np.asarray(getattr(self, label)(rows.reshape(len(rows), *input_shape)), dtype=float)
        if result.size != len(rows) * int(np.prod(output_shape)):
            raise ValueError(f"{label} gave the shape {result.shape}, where {(len(rows), *output_shape)} was expected.")
        return result.reshape(len(rows), *output_shape)

    def _compute_log_partition(self, theta: np.ndarray) -> np.ndarray:
        return self._call_function("log_partition", theta, self._shapes[1], ())

    def _compute_statistics(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the statistics, rows x statistics, and the log of the base measure."""
        statistics = self._call_function("sufficient_statistics", y, self._shapes[0], (self.n_predictors,))
        if self.log_base_measure is None:
            return statistics, np.zeros(len(y))
        return statistics, self._call_function("log_base_measure", y, self._shapes[0], ())

    def _compute_moments(self, theta: np.ndarray, needs_covariance: bool) -> tuple[np.ndarray, Any]:
        count, mean, covariance = self.n_predictors, np.empty(0), None
        if self.gradient is None or (needs_covariance and self.hessian is None):
            mean, covariance = differentiate(
                self._compute_log_partition, theta, needs_covariance and self.hessian is None
            )
        if self.gradient is not None:
            mean = self._call_function("gradient", theta, self._shapes[1], (count,))
        if needs_covariance and self.hessian is not None:
            covariance = self._call_function("hessian", theta, self._shapes[1], (count, count))
        return mean, covariance

    def evaluate_rows(
        self, y: np.ndarray, theta: np.ndarray, order: int, diagonal: bool
    ) -> tuple[FloatArray, FloatArray | None, FloatArray | None]:
        """Evaluate a block of rows for the compiled solvers.

        Parameters
        ----------
        y : ndarray of shape (rows, n_outputs)
        theta : ndarray of shape (rows, n_predictors)
        order : {0, 1, 2}
            The highest derivative to compute.
        diagonal : bool
            Give only the information's diagonal.

        Returns
        -------
        loss, score, information : ndarray or None
            As in `derivatives`, without weights. Those beyond `order` are None.
        """
        statistics, base = self._compute_statistics(y)
        loss = self._compute_log_partition(theta) - (theta * statistics).sum(axis=1) - base
        loss[~np.isfinite(loss)] = np.nan
        if order == 0:
            return loss, None, None
        mean, covariance = self._compute_moments(theta, order > 1)
        row_indices, column_indices = (np.diag_indices if diagonal else np.tril_indices)(self.n_predictors)
        return loss, statistics - mean, covariance[:, row_indices, column_indices] if order > 1 else None

    def require_domain(
        self, y: np.ndarray, weights: np.ndarray | None = None, size: np.ndarray | None = None, first_row: int = 0
    ) -> None:
        require_finite(y, "y", weights, first_row=first_row)
        weighted_rows = find_weighted_rows(weights, len(y))
        for rows in np.array_split(weighted_rows, len(weighted_rows) // _SCAN_ROWS + 1):
            with np.errstate(all="ignore"):
                statistics, base = self._compute_statistics(y[rows].astype(float))
            if len(invalid_rows := rows[~(np.isfinite(statistics).all(axis=1) & np.isfinite(base))]):
                raise InvalidRowError(
                    f"y is {y[invalid_rows[0]]} in row ",
                    first_row + invalid_rows[0],
                    ", where the family's "
                    "sufficient statistics or log base measure are not finite. Correct or drop the row.",
                )

    def mean(self, predictors: ArrayLike, size: ArrayLike | None = None) -> FloatArray:
        theta = np.asarray(predictors, dtype=float).reshape(-1, self.n_predictors)
        with np.errstate(all="ignore"):
            return self._compute_moments(theta, False)[0].reshape(len(theta), *self._shapes[1])

    def law(self, predictors: ArrayLike, size: ArrayLike | None, dispersion: RowValues) -> Distribution:
        theta = np.array(predictors, dtype=float).reshape(-1, self.n_predictors)
        if self.make_law is not None:
            return self.make_law(theta.reshape(len(theta), *self._shapes[1]))
        return ExponentialFamilyDistribution.unchecked(theta=theta, family=self)

    def build_predictive(
        self,
        predictors: ArrayLike,
        size: ArrayLike | None,
        dispersion: RowValues,
        predictor_variance: RowValues,
        residual_df: RowValues = math.inf,
        inflation: RowValues = 1.0,
    ) -> Distribution:
        # A mixture over the sigma points of theta. `predictor_variance` holds each row's covariance matrix.
        count, distribution = self.n_predictors, self.law(predictors, size, dispersion)
        if not isinstance(distribution, Distribution) or isinstance(distribution, Mixture):
            return distribution
        theta = np.array(predictors, dtype=float).reshape(-1, count)
        covariance = np.reshape(predictor_variance, (-1, count, count))
        values, vectors = np.linalg.eigh(np.where(np.isfinite(covariance), covariance, 0))
        axes = vectors.mT * np.sqrt((count + 2) * np.maximum(values, 0))[..., None]
        offsets = np.concatenate([np.zeros_like(axes[:, :1]), axes, -axes], axis=1)
        weights = np.array([4.0] + [1.0] * 2 * count) / (2 * count + 4)
        with np.errstate(all="ignore"):
            nodes = self._center_nodes(theta, np.broadcast_to(offsets, (len(theta), *offsets.shape[1:])), weights)
        if self.make_law is None:
            return ExponentialMixture.unchecked(theta=theta, family=self, nodes=nodes, weights=weights)
        return Mixture([self.law(node, size, dispersion) for node in nodes.swapaxes(0, 1)], weights)

    def _center_nodes(self, theta: FloatArray, offsets: FloatArray, weights: FloatArray) -> FloatArray:
        """Shift each row's nodes so that the mixture has the mean at theta. Halve their offsets until that succeeds."""
        nodes, rows = np.repeat(theta[:, None], len(weights), axis=1), np.arange(len(theta))
        if not len(theta):
            return nodes
        target, hessian = self._compute_moments(theta, True)
        tolerance = _MEAN_TOLERANCE * np.sqrt(np.diagonal(hessian, axis1=1, axis2=2))
        for halving in range(_MAX_HALVINGS):
            trial, failed = theta[rows, None] + offsets[rows] / 2**halving, []
            for _ in range(_MAX_CENTERING_STEPS):
                flat = trial.reshape(-1, self.n_predictors)
                means, hessians = self._compute_moments(flat, True)
                error = weights @ means.reshape(trial.shape) - target[rows]
                jacobian = np.einsum("n,rnij->rij", weights, hessians.reshape(*trial.shape, self.n_predictors))
                is_valid = np.isfinite(
                    self._compute_log_partition(flat).reshape(len(rows), -1).sum(axis=1) + error.sum(axis=1)
                )
                is_valid &= np.linalg.det(jacobian) > 0
                is_done = is_valid & (np.abs(error) <= tolerance[rows]).all(axis=1)
                nodes[rows[is_done]], is_active = trial[is_done], is_valid & ~is_done
                failed.append(rows[~is_valid])
                step = np.linalg.solve(jacobian[is_active], error[is_active, :, None]).mT
                rows, trial = rows[is_active], trial[is_active] - step
                if not len(rows):
                    break
            if not len(rows := np.concatenate([rows, *failed])):
                break
        return nodes


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class ExponentialFamilyDistribution(Distribution):
    """An `ExponentialFamily` at some natural parameters. The moments are those of the statistics."""

    theta: np.ndarray
    family: ExponentialFamily

    _row_fields: ClassVar = {"theta": 1}

    @property
    def event_shape(self) -> Shape:
        return self.family._shapes[0]

    def log_score(self, y: LabelsLike) -> np.ndarray:
        values = np.asarray(as_numbers(y, "y"), dtype=float)
        values = values if self.event_shape else values[..., None]
        shape = np.broadcast_shapes(self.shape, values.shape[:-1])
        rows, theta = (np.broadcast_to(a, shape + a.shape[-1:]).reshape(-1, a.shape[-1]) for a in (values, self.theta))
        with np.errstate(all="ignore"):
            statistics, base = self.family._compute_statistics(rows)
            scores = base + (theta * statistics).sum(axis=1) - self.family._compute_log_partition(theta)
        return np.where(base == -np.inf, base, scores).reshape(shape)

    def mean(self) -> np.ndarray:
        return self.family.mean(self.theta).reshape(self.shape + self.family._shapes[1])

    def var(self) -> FloatArray:
        theta = self.theta.reshape(-1, self.family.n_predictors)
        with np.errstate(all="ignore"):
            covariance = self.family._compute_moments(theta, True)[1]
        return np.diagonal(covariance, axis1=1, axis2=2).reshape(self.shape + self.family._shapes[1])

    def _evaluate_function(self, function: str, x: np.ndarray) -> FloatArray:
        raise ValueError(f"A log-partition function gives no {function}. Pass make_law= to ExponentialFamily.")

    def _draw_samples(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        raise ValueError("A log-partition function gives no sampler. Pass make_law= to ExponentialFamily.")


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class ExponentialMixture(ExponentialFamilyDistribution):
    """Mixtures of an `ExponentialFamily` over the natural parameters `nodes`, which have the mean at `theta`."""

    nodes: FloatArray
    weights: FloatArray

    _row_fields: ClassVar = {"theta": 1, "nodes": 2}

    def _list_components(self) -> list[tuple[float, ExponentialFamilyDistribution]]:
        nodes = np.moveaxis(self.nodes, -2, 0)
        components = (ExponentialFamilyDistribution.unchecked(theta=node, family=self.family) for node in nodes)
        return list(zip(self.weights, components, strict=True))

    def log_score(self, y: LabelsLike) -> np.ndarray:
        terms = [np.log(weight) + component.log_score(y) for weight, component in self._list_components()]
        return np.logaddexp.reduce(terms, axis=0)

    def var(self) -> FloatArray:
        mean = self.mean()
        terms = [weight * (part.var() + np.square(part.mean() - mean)) for weight, part in self._list_components()]
        return np.sum(terms, axis=0)
