"""A weighted mixture of distributions of one family."""

import dataclasses
import functools
from collections.abc import Hashable, Iterable
from typing import Any, ClassVar, Self, cast, override

import numpy as np

from probreg._typing import DataLike, FloatArray, LabelsLike, Seed
from probreg._validation import Names, as_count
from probreg.distributions.base import (
    Distribution,
    FunctionName,
    OutputSelection,
    OutputValues,
    OutputWeights,
    as_generator,
)
from probreg.distributions.batch import BatchIndex
from probreg.distributions.categorical import Categorical, as_probabilities, draw_indices
from probreg.distributions.multivariate_inputs import align_outputs, get_keys, read_condition
from probreg.distributions.numerics.mixture_crps import compute_crps_reduction, compute_mixture_crps
from probreg.distributions.numerics.mixture_quantiles import compute_mixture_quantile
from probreg.distributions.numerics.special import ComplexArray, compute_complex_log_average
from probreg.distributions.parameters import Shape, broadcast_shapes
from probreg.distributions.univariate import Univariate


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class Mixture(Univariate):
    """Mixtures of distributions of one family, such as the prediction of an ensemble.

    With joint components the mixture is a joint distribution.

    Parameters
    ----------
    components : sequence of distributions
        Distributions of the same class, over the same rows.
    weights : array_like, optional
        One probability for each component, or rows x components. By default they are equal.
    """

    components: tuple[Distribution, ...]
    weights: FloatArray

    _row_fields: ClassVar = {"weights": 1}

    def __init__(self, components: Iterable[Distribution], weights: DataLike | None = None) -> None:
        components = tuple(components)
        if not components or not isinstance(components[0], Distribution) or isinstance(components[0], Mixture):
            raise ValueError("components must be a list of distributions, none of them a mixture itself.")
        signatures = [
            (type(component), component.event_shape, component.classes, component.names)
            if isinstance(component, Distribution)
            else None
            for component in components
        ]
        if mismatches := [index for index, signature in enumerate(signatures) if signature != signatures[0]]:
            raise ValueError(
                f"Component {mismatches[0]} differs from the first in its family, its outputs or its classes."
            )
        probabilities = (
            np.full(len(components), 1 / len(components)) if weights is None else as_probabilities(weights, "weights")
        )
        if probabilities.shape[-1] != len(components):
            raise ValueError(f"There are {len(components)} components but {probabilities.shape[-1]} weights.")
        shapes = [probabilities.shape[:-1], *(component.shape for component in components)]
        try:
            broadcast_shapes(shapes)
        except ValueError:
            raise ValueError(f"The weights and the components must share their rows, not {shapes}.") from None
        self.__setstate__({"components": components, "weights": probabilities})

    @functools.cached_property
    @override
    def shape(self) -> Shape:
        return broadcast_shapes([self.weights.shape[:-1], *(component.shape for component in self.components)])

    @property
    @override
    def event_shape(self) -> Shape:
        return self.components[0].event_shape

    @property
    @override
    def discrete(self) -> bool:
        return not self.event_shape and self.components[0].discrete

    @override
    def _select_rows(self, shape: Shape, index: BatchIndex) -> Self:
        weights = super()._select_rows(shape, index).weights if self.weights.ndim > 1 else self.weights
        return self._replace_components(
            [component._select_rows(shape, index) for component in self.components], weights
        )

    def _replace_components(self, components: list[Distribution], weights: np.ndarray | None = None) -> Self:
        return self.unchecked(components=tuple(components), weights=self.weights if weights is None else weights)

    def _average_components(self, values: Iterable[FloatArray], axis_count: int = 0) -> FloatArray:
        """Return the weighted mean of one array for each component, with `axis_count` axes for one row."""
        total: Any = 0.0
        with np.errstate(invalid="ignore"):
            for weight, value in zip(np.moveaxis(self.weights, -1, 0), values, strict=True):
                weight = np.reshape(weight, np.shape(weight) + (1,) * axis_count)
                total = total + weight * (value if weight.all() else np.where(weight > 0, value, 0))
        return total

    def _compute_log_terms(self, logs: Iterable[FloatArray]) -> np.ndarray:
        """Return log weight + log value, with a first axis for the components."""
        with np.errstate(divide="ignore"):
            pairs = zip(np.moveaxis(self.weights, -1, 0), logs, strict=True)
            # A component of weight 0 contributes nothing, even where its density is infinite.
            terms = [np.log(w) + (log if w.all() else np.where(w > 0, log, 0)) for w, log in pairs]
        return np.array(np.broadcast_arrays(*terms))

    def _compute_log_average(self, logs: Iterable[FloatArray]) -> FloatArray:
        terms = self._compute_log_terms(logs)
        maximum = np.nan_to_num(terms.max(axis=0), posinf=0, neginf=0)
        terms -= maximum
        with np.errstate(divide="ignore"):
            return maximum + np.log(np.exp(terms, out=terms).sum(axis=0))

    @functools.cached_property
    def _categorical(self) -> Categorical | None:
        """The equivalent distribution, if the components are categorical."""
        if not isinstance(self.components[0], Categorical):
            return None
        components = cast("tuple[Categorical, ...]", self.components)
        probabilities = self._average_components((component.probabilities for component in components), 1)
        return components[0]._replace(probabilities=probabilities)

    @property
    @override
    def classes(self) -> tuple[Hashable, ...] | None:
        return self.components[0].classes

    @property
    @override
    def names(self) -> Names:
        return self.components[0].names

    @override
    def _get_first_component(self) -> Distribution:
        return self.components[0]

    @property
    def _moment_axis_count(self) -> int:
        return int(bool(self.event_shape) or type(self.components[0]) is Categorical)

    @override
    def mean(self) -> FloatArray:
        return self._average_components((component.mean() for component in self.components), self._moment_axis_count)

    @override
    def var(self) -> FloatArray:
        """Return each row's variance: the sum of the within- and between-component terms."""
        mean = self.mean()
        # Where a mean is infinite, its component's variance decides the result.
        center = np.where(np.isinf(mean), 0, mean)
        return self._average_components(
            (component.var() + (component.mean() - center) ** 2 for component in self.components),
            self._moment_axis_count,
        )

    @override
    def log_score(self, y: LabelsLike) -> FloatArray:
        if self.event_shape:
            return self._compute_log_average([component.log_score(y) for component in self.components])
        return super().log_score(y)

    @override
    def ppf(self, q: DataLike) -> np.ndarray:
        return self._categorical.ppf(q) if self._categorical else super().ppf(q)

    @override
    def isf(self, q: DataLike) -> np.ndarray:
        return self._categorical.isf(q) if self._categorical else super().isf(q)

    @override
    def _read_outcome(self, y: object) -> FloatArray:
        if self.event_shape:
            y = self.components[0]._read_outcome(y)
        elif self.names:
            y = align_outputs(y, self.names, "y")
        return self._categorical._read_outcome(y) if self._categorical else super()._read_outcome(y)

    @override
    def _has_atoms(self) -> bool:
        return not self.event_shape and self.components[0]._has_atoms()

    @override
    def _evaluate_function(self, function: FunctionName, x: np.ndarray) -> FloatArray:
        if self.event_shape or self._categorical:
            return (self._categorical or self.marginals())._evaluate_function(function, x)
        if function in ("ppf", "isf"):
            return compute_mixture_quantile(self, x, function == "isf")
        if function == "crps":
            return compute_mixture_crps(self, x)
        values = (component._evaluate_function(function, x) for component in self.components)
        if function in ("log_score", "logbelow", "logfrom"):
            return self._compute_log_average(values)
        if function in ("logcdf", "logsf"):
            complement = self._evaluate_function("sf" if function == "logcdf" else "cdf", x)
            return np.where(
                complement < 0.5, np.log1p(-np.minimum(complement, 0.5)), self._compute_log_average(values)
            )[()]
        average = self._average_components(values)
        return average if function in ("excess", "deficit") else np.minimum(average, 1)

    @functools.cached_property
    def _crps_reduction(self) -> np.ndarray:
        return compute_crps_reduction(self)

    @override
    def _has_closed_form_pgf(self) -> bool:
        return self.components[0]._has_closed_form_pgf()

    @override
    def _compute_log_pgf(self, w: ComplexArray) -> ComplexArray:
        logs = [component._compute_log_pgf(w) for component in self.components]
        return compute_complex_log_average([self.weights[..., index] for index in range(len(logs))], logs)

    @override
    def _split_components(self) -> list[tuple[FloatArray, Distribution]]:
        return [
            (weight * share, part)
            for weight, component in zip(np.moveaxis(self.weights, -1, 0), self.components, strict=True)
            for share, part in component._split_components()
        ]

    @override
    def _draw_samples(self, rng: np.random.Generator, size: Shape) -> np.ndarray:
        component_indices = draw_indices(rng, self.weights, size).reshape(size + (1,) * len(self.event_shape))
        draws = self.components[0]._draw_samples(rng, size)
        for index, component in enumerate(self.components[1:], 1):
            draws = np.where(component_indices == index, component._draw_samples(rng, size), draws)
        return draws

    def _get_joint_components(self, method: str) -> tuple[Distribution, ...]:
        if not self.event_shape:
            raise self._create_univariate_error(method)
        return self.components

    @override
    def cov(self) -> np.ndarray:
        """Return each row's covariance matrix: the sum of the within- and between-component terms."""
        components, mean = self._get_joint_components("cov"), self.mean()
        shifts = (component.mean() - mean for component in components)
        pairs = zip(components, shifts, strict=True)
        return self._average_components(
            (component.cov() + shift[..., None] * shift[..., None, :] for component, shift in pairs), 2
        )

    @override
    def marginals(self) -> Self:
        weights = self.weights if self.weights.ndim == 1 else self.weights[..., None, :]
        return self._replace_components(
            [component.marginals() for component in self._get_joint_components("marginals")], weights
        )

    @override
    def marginal(self, columns: OutputSelection) -> Self:
        return self._replace_components(
            [component.marginal(columns) for component in self._get_joint_components("marginal")]
        )

    @override
    def project(self, weights: OutputWeights, *, by_row: bool = False) -> Self:
        return self._replace_components(
            [component.project(weights, by_row=by_row) for component in self._get_joint_components("project")]
        )

    @override
    def condition(self, values: OutputValues) -> Self:
        components = self._get_joint_components("condition")
        conditionals = [component.condition(values) for component in components]
        indices, outcome = read_condition(values, self.event_shape[0], self.names)
        if len(indices) == 0:
            return self
        terms = self._compute_log_terms(
            [component.marginal(get_keys(values)).log_score(outcome) for component in components]
        )
        odds = np.exp(terms - terms.max(axis=0))
        return self._replace_components(conditionals, np.moveaxis(odds / odds.sum(axis=0), 0, -1))

    @override
    def energy_score(self, y: DataLike, n_samples: int = 1000, rng: Seed = 0) -> FloatArray:
        """Return E|Y - y| - E|Y - Y'| / 2 for each row: the multivariate CRPS. Lower is better.

        The components' scores are exact. The between-component term, which is subtracted, is an unbiased estimate.

        Parameters
        ----------
        y : array_like of shape (..., outputs)
            Outputs that are NaN are excluded.
        n_samples : int, default 1000
            The number of pairs of draws from each component.
        rng : int or numpy.random.Generator, default 0
            The seed or generator of the random draws.

        Returns
        -------
        ndarray
        """
        components, generator = self._get_joint_components("energy_score"), as_generator(rng)
        mean_score = self._average_components(component.energy_score(y) for component in components)
        observed, total = ~np.isnan(self._read_outcome(y)), np.zeros(np.shape(mean_score))
        sample_count = as_count("n_samples", n_samples)
        step = max(2**18 // max(total.size * self.event_shape[0], 1), 1)
        for start in range(0, sample_count, step):
            size = (min(step, sample_count - start), *total.shape)
            first, second = (
                [component._draw_samples(generator, size) * observed for component in components] for _ in range(2)
            )
            between = (self._average_components(np.linalg.norm(a - b, axis=-1) for b in second) for a in first)
            within = (np.linalg.norm(a - b, axis=-1) for a, b in zip(first, second, strict=True))
            total += (self._average_components(between) - self._average_components(within)).sum(axis=0)
        return mean_score - total / (2 * sample_count)

    def __repr__(self) -> str:
        return f"Mixture({len(self.components)} x {type(self.components[0]).__name__}, shape={self.shape})"
