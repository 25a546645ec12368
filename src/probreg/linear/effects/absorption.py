"""Solve for absorbed factors by iteration, which needs no matrix of their levels."""

from collections.abc import Sequence

import numpy as np

from probreg._core.effects.demeaning import Demeaning
from probreg._core.effects.effect_columns import EffectColumns
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._typing import FloatArray
from probreg.linear.effects.covariance import LowRankCovariance
from probreg.linear.effects.terms import EffectTerm, count_effects, replace_entries

# The covariance is exact up to this many levels beyond the first factor, and this many elements of its root.
_MAX_EXACT_LEVELS, _MAX_EXACT_ELEMENTS = 500, 4_000_000
# Otherwise the Schur complement is taken to be diagonal, if the iteration converged as fast as it then would and those
# levels are a small fraction of the rows. Failing that, its inverse is estimated from random draws.
_MAX_CONNECTED_ITERATIONS, _MAX_CONNECTED_FRACTION = 12, 0.05
_MANY_DRAWS, _FEW_DRAWS, _MAX_MANY_DRAWS_ROWS, _DRAW_TOLERANCE = 32, 8, 50_000, 1e-2
_MIN_EIGENVALUE = 1e-10


class AbsorbedSystem:
    """The equations Z' W Z e = b of fixed effects in one predictor."""

    def __init__(self, team: ThreadTeam, terms: Sequence[EffectTerm], columns: EffectColumns) -> None:
        self.team, self.columns, self.split = team, columns, terms[0].level_count
        self.effect_count = count_effects(terms)
        self.demeaning = Demeaning(team, columns, [term.level_count for term in terms])
        # The last solution in the factors after the first, with 0 for the gradient. It starts the next solve.
        self.previous_solution: FloatArray | None = None


class AbsorbedFactor:
    """The system at given weights. `diagonal` is that of Z' W Z."""

    def __init__(self, system: AbsorbedSystem, weights: FloatArray) -> None:
        self.system, self.weights = system, weights
        self.sorted_weights, self.diagonal, self.reciprocals = system.demeaning.sort_weights(system.team, weights)

    def solve(
        self, sums: FloatArray, start: FloatArray | None, tolerances: FloatArray, relative_tolerance: float
    ) -> tuple[FloatArray, FloatArray]:
        """Return the solution, and the residuals of the equations after those of the first factor."""
        system = self.system
        return system.demeaning.solve(
            system.team, self.sorted_weights, self.reciprocals, sums, start, tolerances, relative_tolerance
        )

    def build_covariance(self) -> LowRankCovariance:
        system = self.system
        other_count = system.effect_count - system.split
        diagonal, root = self.reciprocals.copy(), np.zeros((system.effect_count, 0))
        is_exact = other_count <= _MAX_EXACT_LEVELS and other_count * system.effect_count <= _MAX_EXACT_ELEMENTS
        is_well_connected = system.demeaning.max_iteration_count <= _MAX_CONNECTED_ITERATIONS
        if is_exact or not (is_well_connected and other_count <= _MAX_CONNECTED_FRACTION * len(self.weights)):
            diagonal[system.split :] = 0
            root = self._compute_root() if is_exact else self._draw_root().astype(np.float32)
        return LowRankCovariance(diagonal=diagonal, root=root, is_exact=is_exact)

    def _compute_root(self) -> FloatArray:
        """Return a root of the inverse Schur complement of the other factors, with the first factor's response."""
        system, split = self.system, self.system.split
        gram = np.zeros((system.effect_count, system.effect_count - split))
        if system.effect_count > split:
            cells = replace_entries(system.columns, system.effect_count, system.demeaning.build_cell_indices(), None)
            for indices in cells.indices[1:]:
                cells.add_sums(system.team, self.sorted_weights[None], [0], gram, levels=indices - split)
        means, scale = gram[:split] * self.reciprocals[:split, None], np.sqrt(self.reciprocals[split:])
        values, vectors = np.linalg.eigh((gram[split:] - gram[:split].T @ means) * scale * scale[:, None])
        is_positive = values > _MIN_EIGENVALUE
        root = scale[:, None] * vectors[:, is_positive] / np.sqrt(values[is_positive])
        result = np.empty((len(gram), root.shape[1]))
        np.matmul(means, -root, out=result[:split])
        result[split:] = root
        return result

    def _draw_root(self) -> FloatArray:
        """Return the effects that fit random signs, less the part that the first factor fits alone."""
        system, split, row_count = self.system, self.system.split, len(self.weights)
        other_count, count = (
            system.effect_count - split,
            _FEW_DRAWS if row_count > _MAX_MANY_DRAWS_ROWS else _MANY_DRAWS,
        )
        bits = np.unpackbits(np.frombuffer(np.random.default_rng(0).bytes(count * row_count // 8), np.uint8))
        sums = np.zeros((system.effect_count, count))
        system.columns.add_sums(
            system.team,
            np.sqrt(self.weights * (4 / count))[None],
            [0],
            sums,
            matrices=[bits.reshape(count, row_count).T],
            shift=np.full(count, 0.5),
        )
        root = self.solve(sums, None, np.full(count, _DRAW_TOLERANCE * other_count / count), 0.0)[0]
        root[:split] -= sums[:split] * self.reciprocals[:split, None]
        return root
