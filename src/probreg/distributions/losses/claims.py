"""The claim sizes of a compound distribution, in the form that its discretization reads."""

from typing import NamedTuple, Protocol, Self

import numpy as np

from probreg._typing import FloatArray
from probreg.distributions.base import Distribution

_GAUSS_FRACTIONS = 0.5 + np.array([-0.5, 0.5]) / np.sqrt(3)
# The two-point rule is replaced by exact partial moments in a cell that is wider than this fraction of its start, or
# around which the survival function decreases by more than this probability.
MAX_RELATIVE_WIDTH, _MAX_DECREASE = 0.14, 0.15


class Claims(Protocol):
    """A column of claim-size distributions. Arguments and results have one row for each, or one row for all."""

    def select(self, rows: np.ndarray) -> Self:
        """Return some of the rows."""

    def get_positive_probability(self) -> FloatArray:
        """Return P(X > 0)."""

    def integrate_survival(self, edges: FloatArray) -> FloatArray:
        """Return the integrals of P(X > x) between consecutive edges, which increase from 0."""

    def compute_atoms(self, points: FloatArray) -> FloatArray | None:
        """Return P(X = x) at equally spaced points from 0, or None if X has no positive atom."""

    def compute_excess(self, x: FloatArray) -> FloatArray:
        """Return E max(X - x, 0)."""


class ExactClaims(NamedTuple):
    """Claims that are evaluated through their distribution, whose shape is (rows, 1)."""

    severity: Distribution

    def select(self, rows: np.ndarray) -> ExactClaims:
        return ExactClaims(self.severity[rows])

    def get_positive_probability(self) -> FloatArray:
        return self.severity._evaluate_function("sf", np.zeros(()))

    def get_upper_bound(self) -> FloatArray:
        return self.severity._evaluate_function("ppf", np.ones(()))

    def compute_median(self) -> FloatArray:
        """Return the median of the positive claims, or 1 if there are none."""
        median = self.severity._evaluate_function("isf", self.get_positive_probability() / 2)
        return np.where((median > 0) & np.isfinite(median), median, 1)

    def find_lattice_unit(self) -> FloatArray:
        """Return a length whose multiples include the positive atoms: an integer or a limit. It is NaN if none."""
        if self.severity.discrete:
            values = np.asarray(self.severity.classes or 1)
            is_integral = (values == np.rint(values)).all() and 0 < values.max() < 2**53
            return np.full(self.severity.shape, np.gcd.reduce(values.astype(int), None) if is_integral else np.nan)
        bound = self.get_upper_bound()
        return np.where(np.isfinite(bound) & (bound > 0), bound, np.nan)

    def integrate_survival(self, edges: FloatArray) -> FloatArray:
        # Ending the cells at the upper bound keeps a limit's jump out of them.
        edges = np.minimum(edges, self.get_upper_bound())
        low, widths = edges[:, :-1], np.diff(edges)
        first, second = (self.severity._evaluate_function("sf", low + widths * node) for node in _GAUSS_FRACTIONS)
        integrals = widths * (first + second) / 2
        is_rough = widths > MAX_RELATIVE_WIDTH * low
        is_rough[:, 1:-1] |= second[:, :-2] - np.where(widths[:, 2:] > 0, first[:, 2:], second[:, 1:-1]) > _MAX_DECREASE
        if self.severity.discrete:
            is_rough[:, 1:-1] |= second[:, :-2] > first[:, 2:]
        is_end = np.pad(is_rough, ((0, 0), (0, 1))) | np.pad(is_rough, ((0, 0), (1, 0)))
        deficits, is_end = np.zeros(edges.shape), is_end & (edges > 0)
        deficits[is_end] = self.severity._select_rows(edges.shape, is_end)._evaluate_function("deficit", edges[is_end])
        exact = widths - np.diff(deficits)
        # Far above the claims, that difference is rounding error.
        return np.where(is_rough & ((exact > 1e-9 * widths) | (low == 0)), np.maximum(exact, 0), integrals)

    def compute_atoms(self, points: FloatArray) -> FloatArray | None:
        if not self.severity._has_atoms():
            return None
        inclusive, exclusive = (self.severity._evaluate_function(name, points) for name in ("logfrom", "logsf"))
        return np.exp(inclusive) - np.exp(exclusive)

    def compute_excess(self, x: FloatArray) -> FloatArray:
        return self.severity._evaluate_function("excess", x)
