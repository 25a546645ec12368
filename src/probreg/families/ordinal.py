"""The cumulative link model for ordered classes."""

import dataclasses
import functools
import math
from collections.abc import Hashable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy import special

from probreg import distributions
from probreg._core.families.family import Kernel, invert_probability_link
from probreg._typing import FloatArray, LabelsLike, LinkName
from probreg._validation import list_items, require_choice, sort_as_declared
from probreg.distributions.base import Distribution
from probreg.families.distributional.base import Distributional, exponentiate_scale
from probreg.families.distributional.parameters import Parameter
from probreg.families.links import compute_mean_derivative
from probreg.families.multinomial import Multinomial
from probreg.families.predictive import RowUncertainty

# The information of a row has about half the square of this many entries.
MAX_ORDERED_CLASS_COUNT = 100
_LATENT_VARIANCE = {"logit": math.pi**2 / 3, "probit": 1.0, "cloglog": math.pi**2 / 6}
# A separated level has an infinite variance, which would merge all thresholds.
_MAX_RELATIVE_VARIANCE = 3.0
_MAX_NEWTON_STEPS, _MAX_SHIFT = 100, 1.0


@dataclasses.dataclass(frozen=True)
class Ordinal(Distributional):
    """Ordered classes, with P(y <= class k) = F(threshold[k] - loc).

    The first threshold is 0. Each later one adds the positive `gap` of its class, so the thresholds stay in order.

    Parameters
    ----------
    link : {"logit", "probit", "cloglog"}
        The inverse of the distribution function F.
    classes : tuple, optional
        The labels in increasing order. By default they are those in y: in their declared order, or sorted numbers.
    """

    name = "ordinal"
    domain = "one of its classes"
    accepts_exposure = False
    accepts_precision_weights = False
    is_categorical = True
    has_observed_errors = True
    unconstrained_links = ("logit", "probit", "cloglog")
    link: LinkName = "logit"
    classes: tuple[Hashable, ...] | None = None

    def __post_init__(self) -> None:
        require_choice("The ordinal link", self.link, self.unconstrained_links)
        if self.classes is None:
            return
        object.__setattr__(self, "classes", tuple(self.classes))
        if not 2 <= len(self.classes) <= MAX_ORDERED_CLASS_COUNT:
            raise ValueError(
                f"The ordinal family takes 2 to {MAX_ORDERED_CLASS_COUNT} classes, and y has {len(self.classes):,}. "
                "If y is continuous, use another family."
            )
        if len(set(self.classes)) < len(self.classes):
            raise ValueError(f"classes holds a label more than once: {self.classes!r}. List each class once.")

    @property
    def parameters(self) -> tuple[Parameter, ...]:  # type: ignore[override]
        return _list_parameters(("",) if self.classes is None else tuple(map(str, self.classes[1:-1])))

    @property
    def mean_range(self) -> tuple[float, float]:  # type: ignore[override]
        if self.classes is None:
            return -math.inf, math.inf
        values = self.distribution(np.zeros(self.n_predictors))._values
        return values[0], values[-1]

    def get_classes(self) -> tuple[Hashable, ...] | None:
        return self.classes

    def kernel(self, *, start: ArrayLike | None = None, empirical: bool = False) -> Kernel:
        if self.classes is None:
            raise ValueError("The ordinal family has classes=None. Pass Ordinal(classes=...).")
        return Kernel(
            self.name, self.link, self.n_predictors, classes=len(self.classes), distributional=True, start=start
        )

    def encode(self, y: LabelsLike, weights: np.ndarray | None = None) -> tuple[Self, np.ndarray]:
        labeled, codes = Multinomial(classes=self.classes).encode(y, weights)
        classes = labeled.classes or ()
        if self.classes is not None:
            return self, codes
        has_declared_order = sort_as_declared(classes[::-1], y) == list(classes)
        if isinstance(classes[0], (str, bytes)) and not has_declared_order:
            raise ValueError(
                f"y holds the labels {list_items(classes)}, and text has no order. Pass an ordered categorical, or "
                "family=pr.families.Ordinal(classes=[...]) with the labels in increasing order."
            )
        return dataclasses.replace(self, classes=classes), codes

    def estimate_start(self, y: FloatArray, weights: FloatArray | None, size: FloatArray | None) -> FloatArray:
        counts = np.bincount(y.astype(np.intp), weights, self.n_predictors + 1)
        counts = np.maximum(counts, counts[counts > 0].min() / 2)
        below = np.cumsum(counts)[:-1] / counts.sum()
        quantile = {"logit": special.logit, "probit": special.ndtri, "cloglog": lambda p: np.log(-np.log1p(-p))}
        thresholds = quantile[self.link](below)
        return np.append(-thresholds[0], np.log(np.diff(thresholds)))

    def compute_thresholds(self, predictors: ArrayLike) -> FloatArray:
        """Return the thresholds minus the location. At the intercepts, these are the thresholds that R's clm reports.

        Parameters
        ----------
        predictors : array_like of shape (..., n_predictors)

        Returns
        -------
        ndarray of shape (..., classes - 1)
        """
        values = np.asarray(predictors, dtype=float)
        return np.concatenate([-values[..., :1], exponentiate_scale(values[..., 1:])], axis=-1).cumsum(axis=-1)

    def mean(self, predictors: ArrayLike, size: ArrayLike | None = None) -> FloatArray:
        return self.distribution(predictors).mean()

    def distribution(self, predictors: ArrayLike, size: ArrayLike | None = None) -> distributions.Ordinal:
        return self._build_distribution(self.compute_thresholds(predictors))

    @property
    def mixes_group_effects(self) -> bool:
        return True

    def build_row_predictive(
        self,
        predictors: FloatArray,
        size: FloatArray | None,
        precisions: FloatArray | None,
        uncertainty: RowUncertainty | None,
    ) -> Distribution:
        thresholds = self.compute_thresholds(predictors)
        if uncertainty is None:
            return self._build_distribution(thresholds)
        # The error in the location adds to the variance of the latent score.
        relative_variance = np.fmin(uncertainty.location_variance / _LATENT_VARIANCE[self.link], _MAX_RELATIVE_VARIANCE)
        widened = thresholds / np.sqrt((1 + relative_variance) / uncertainty.residual_fraction[:, None])
        return self._build_distribution(self._restore_mean(widened, thresholds))

    def _restore_mean(self, thresholds: FloatArray, original: FloatArray) -> FloatArray:
        """Shift each row of `thresholds` so that it gives the mean that `original` does."""
        steps = np.diff(self._build_distribution(original[:1])._values)

        def compute_log_odds(values: FloatArray) -> tuple[FloatArray, FloatArray]:
            """Return the logit of the mean's position in its range, which is nearly linear, and minus its slope."""
            below, above = (part @ steps for part in invert_probability_link(self.link, values))
            return np.log(above / below), (compute_mean_derivative(self.link, values) @ steps) * (1 / below + 1 / above)

        with np.errstate(all="ignore"):
            target = compute_log_odds(original)[0]
            # Where the probabilities underflow, one class is certain.
            thresholds = np.where(np.isfinite(target)[:, None], thresholds, original)
            for _ in range(_MAX_NEWTON_STEPS):
                value, slope = compute_log_odds(thresholds)
                shift = np.nan_to_num((value - target) / slope, posinf=0, neginf=0).clip(-_MAX_SHIFT, _MAX_SHIFT)
                thresholds = thresholds + shift[:, None]
                if not (np.abs(shift) > 1e-8).any():
                    break
        return thresholds

    def _build_distribution(self, thresholds: FloatArray) -> distributions.Ordinal:
        below, above = invert_probability_link(self.link, thresholds)
        # Each difference is taken in the tail in which it does not cancel.
        inner = np.where(below[..., :-1] < 0.5, np.diff(below), -np.diff(above)).clip(min=0)
        probabilities = np.concatenate([below[..., :1], inner, above[..., -1:]], axis=-1)
        return distributions.Ordinal.unchecked(probabilities=probabilities, classes=self.classes)


@functools.lru_cache
def _list_parameters(inner_labels: tuple[str, ...]) -> tuple[Parameter, ...]:
    return Parameter("loc"), *(Parameter(f"gap[{label}]", "log", is_constant_by_default=True) for label in inner_labels)
