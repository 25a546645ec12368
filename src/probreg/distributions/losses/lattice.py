"""The distribution of a sum of claims on an equally spaced lattice, by the fast Fourier transform.

No single lattice resolves both the body and a heavy tail, so an outcome is read from the lattice of its level, whose
span is the next power of 2. docs/developer/losses.md derives the method.
"""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from probreg._typing import FloatArray, IndexArray
from probreg.distributions.base import Distribution
from probreg.distributions.losses.claims import Claims
from probreg.distributions.numerics.special import ComplexArray

# The transform's period is twice the span, and exponential tilting damps what wraps around by exp(-TILT).
TILT = 18
# The probability of a total below the lattice's start is at most exp(this).
_LOG_TRUNCATED_MASS = -32
# Values below this fraction of a lattice's largest are the transform's rounding error.
_NOISE_LEVEL = 5e-12
# Points beyond the span, for the rounding of the start and for interpolation.
_MARGIN = 4
_POINTS_PER_ROOT_CLAIM, _MAX_POINT_COUNT = 500, 1 << 20
MAX_CLAIM_COUNT = 1e10
_CHERNOFF_EDGES = np.append(0, np.exp(np.arange(-12, 25, 0.125)))
_CHERNOFF_RATES = np.exp(np.arange(-24, 6, 0.25))


class Part(NamedTuple):
    """A column of compound distributions."""

    frequency: Distribution
    claims: Claims


class Table(NamedTuple):
    """The lattices of some totals. Point k of a row is the outcome (start + k) * step."""

    start: FloatArray
    step: FloatArray
    survival: FloatArray  # P(S > x) at the points
    atoms: FloatArray  # P(S = x) at the points
    density: FloatArray  # of the continuous part, at the points
    mean_survival: FloatArray  # over the cell above each point
    capped_mean: FloatArray  # E S - start * step, when no claim exceeds `cap`
    cap: FloatArray


@dataclasses.dataclass(frozen=True)
class LossModel:
    """A vector of totals: one for each row of a single part, or with `is_sum` one for all rows of all parts."""

    parts: tuple[Part, ...]
    is_sum: bool
    median_claim: FloatArray
    lattice_unit: FloatArray  # NaN without atoms
    min_point_count: int
    coarsening: int = 1
    tables: dict[int, Table] = dataclasses.field(default_factory=dict)

    def _reduce[Array: np.ndarray](self, values: Array) -> Array:
        return values.sum(axis=0, keepdims=True) if self.is_sum else values

    def _select_parts(self, rows: IndexArray) -> tuple[Part, ...]:
        if self.is_sum:
            return self.parts
        return tuple(Part(frequency[rows], claims.select(rows)) for frequency, claims in self.parts)

    @functools.cached_property
    def unit(self) -> FloatArray:
        """The span of level 0."""
        return np.where(np.isnan(self.lattice_unit), self.median_claim, self.lattice_unit)

    @functools.cached_property
    def log_zero_mass(self) -> FloatArray:
        logs = [part.frequency._compute_log_pgf(0j - part.claims.get_positive_probability()) for part in self.parts]
        return np.minimum(np.sum([self._reduce(log.real) for log in logs], axis=0)[:, 0], 0)

    @functools.cached_property
    def claim_count(self) -> FloatArray:
        """The expected number of positive claims."""
        counts = [self._reduce(part.frequency.mean() * part.claims.get_positive_probability()) for part in self.parts]
        total = np.sum(counts, axis=0)[:, 0]
        if (largest := np.fmax.reduce(total)) > MAX_CLAIM_COUNT:
            raise ValueError(
                f"The expected number of claims is {largest:.3g}, and the limit for the tails and quantiles of "
                f"their sum is {MAX_CLAIM_COUNT:g}. Use mean() and std(), or split the portfolio."
            )
        return total

    @functools.cached_property
    def point_counts(self) -> IndexArray:
        """The number of steps in a span. Each claim's discretization adds variance, so more claims need more."""
        # With excess zeros, the number of claims of a positive total can far exceed its mean.
        count = np.fmax(self.claim_count / np.maximum(-np.expm1(self.log_zero_mass), 1e-300), 1)
        count = np.clip(_POINTS_PER_ROOT_CLAIM * np.sqrt(count), self.min_point_count, _MAX_POINT_COUNT)
        return 2 ** np.ceil(np.log2(count)).astype(np.intp) // self.coarsening

    @functools.cached_property
    def window(self) -> tuple[FloatArray, FloatArray]:
        """A lower bound of each total, from Chernoff's inequality, and the smallest span that is used above it."""
        lower_bound, min_span = np.zeros(len(self.unit)), np.full(len(self.unit), 1e-290)
        if len(rows := np.flatnonzero(self.log_zero_mass < _LOG_TRUNCATED_MASS)) == 0:
            return lower_bound, min_span
        # Column j takes the integrals over the cells to a lower bound of 1 - E exp(-rate_j X).
        weights = -np.diff(np.exp(-np.outer(_CHERNOFF_RATES, _CHERNOFF_EDGES))) / np.diff(_CHERNOFF_EDGES)
        scale = self.median_claim[rows, None]
        log_transform = correction = np.zeros((len(rows), len(_CHERNOFF_RATES)))
        for frequency, claims in self._select_parts(rows):
            w = np.einsum("ik,jk->ij", claims.integrate_survival(scale * _CHERNOFF_EDGES) / -scale, weights)
            w = np.maximum(w, 1e-12 - 1)
            logs = frequency._compute_log_pgf(w + 0j).real
            log_transform = log_transform + self._reduce(logs)
            # The bound must also hold without one claim, which matters only if a claim makes others less likely.
            removed = np.where(frequency.var() < 0.999 * frequency.mean(), -np.maximum(np.log1p(w), logs), 0)
            correction = np.maximum(correction, removed.max(axis=0) if self.is_sum else removed)
        bounds = (_LOG_TRUNCATED_MASS - log_transform - correction) / _CHERNOFF_RATES
        lower_bound[rows] = np.fmax(bounds.max(axis=1), 0) * scale[:, 0]
        spans = -_LOG_TRUNCATED_MASS * scale[:, 0] / _CHERNOFF_RATES[bounds.argmax(axis=1)]
        min_span[rows] = np.where(lower_bound[rows] > 0, spans, min_span[rows])
        return lower_bound, min_span

    def find_levels(self, rows: IndexArray, x: FloatArray) -> IndexArray:
        """Return the levels of the finest lattices that contain the outcomes."""
        lower_bound, min_span = self.window
        span = np.minimum(np.fmax(x - lower_bound[rows], min_span[rows]), 1e300)
        return np.ceil(np.log2(span) - np.log2(self.unit[rows]) - 1e-12).astype(np.intp)

    def get_table(self, rows: IndexArray, levels: IndexArray) -> Table:
        """Return the lattices of rows that have the same point count. A sum has one row, and caches its lattices."""
        if not self.is_sum:
            return self._build_table(rows, levels)
        if (level := int(levels[0])) not in self.tables:
            self.tables[level] = self._build_table(rows, levels)
        return self.tables[level]

    def _build_table(self, rows: IndexArray, levels: IndexArray) -> Table:
        count = int(self.point_counts[rows[0]])
        step = np.ldexp(self.unit[rows], levels)[:, None] / count
        start, edges = np.floor(self.window[0][rows, None] / step), step * np.arange(count + _MARGIN + 1)
        tilts = np.exp(-TILT / (2 * count) * np.arange(count + _MARGIN))
        log_z = -(TILT / 2 + 1j * np.pi * np.arange(count + 1)) / count
        z_minus_one = np.expm1(log_z)

        def transform(values: FloatArray) -> ComplexArray:
            return np.fft.rfft(values * tilts, 2 * count)

        def invert(values: ComplexArray) -> FloatArray:
            return np.fft.irfft(values, 2 * count)[:, : len(tilts)] / tilts

        # Without atoms above 0, the total's only atom is at 0.
        parts, has_atoms = self._select_parts(rows), not np.isnan(self.lattice_unit[rows]).all()
        log_pgf = log_atom_pgf = -start * log_z
        single_claim = np.zeros((len(rows), len(tilts)))
        for frequency, claims in parts:
            # These are the tails of a lattice variable with the same mean in every cell.
            tails = claims.integrate_survival(edges) / step
            log_pgf = log_pgf + self._reduce(frequency._compute_log_pgf(z_minus_one * transform(tails)))
            single_claim += self._reduce(frequency.mean() * tails)
            if has_atoms and (masses := claims.compute_atoms(edges[:, :-1])) is not None:
                log_atom_pgf = log_atom_pgf + self._reduce(frequency._compute_log_pgf(transform(masses) - 1))
            else:
                has_atoms = False
        mean_survival = invert(np.expm1(log_pgf) / z_minus_one)
        noise = _NOISE_LEVEL * (1 + start / count) * mean_survival.max(axis=1, keepdims=True)
        # A tail below the noise is that of the largest claim, which is the limit for heavy tails.
        mean_survival = np.where(mean_survival > noise, mean_survival, np.minimum(single_claim, noise))
        atoms = invert(np.exp(log_atom_pgf)) if has_atoms else np.zeros(mean_survival.shape)
        atoms[atoms < 10 * _NOISE_LEVEL * (1 + start / count)] = 0
        atoms[:, 0] = 0
        # What the atoms leave of a lattice point's mass is spread around the point.
        first = np.where(start > 0, 1, -np.expm1(self.log_zero_mass[rows, None]))
        spread = np.maximum(-np.diff(mean_survival, prepend=first) - atoms, 0)
        spread[spread < 1e-4 * atoms] = 0
        survival = np.minimum.accumulate(np.minimum(mean_survival + spread / 2, first), axis=1)
        survival[:, :1] = first
        capped_mean = step * (single_claim.sum(axis=1, keepdims=True) - start)
        return Table(start, step, survival, atoms, spread / step, mean_survival, capped_mean, edges[:, -1:])

    def compute_claim_excess(self, rows: IndexArray, cap: FloatArray) -> FloatArray:
        """Return the mean of the total by which the claims exceed `cap`."""
        total = np.zeros(cap.shape)
        for frequency, claims in self._select_parts(rows):
            mean = frequency.mean()
            total += self._reduce(np.where(mean > 0, mean * claims.compute_excess(cap), 0))
        return total
