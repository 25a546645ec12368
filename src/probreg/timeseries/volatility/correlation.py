"""The linear map between scaled rows and shocks: a long-term root, and a filter of its leading directions.

The shocks are ordered as factors, the market, and one specific shock for each output. The specific shocks are
aligned with the outputs by a symmetric root, which ignores their component along `null_vectors`.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from probreg._core.linalg.arrays import compute_gram
from probreg._core.linalg.eigen import decompose_symmetric
from probreg._core.runtime.thread_team import ThreadTeam
from probreg._core.volatility.filters import filter_correlations
from probreg._runtime.tasks import list_row_blocks, map_tasks
from probreg._typing import BoolArray, FloatArray
from probreg.timeseries.volatility.magnitudes import convert_half_lives
from probreg.timeseries.volatility.scatter import MIN_VARIANCE, Dependence, estimate_dependences, normalize_covariance

# For each short-term filter: its half-life, and its weight in the leading directions and in the weakest ones.
_FILTERS = np.array([[8, 0.2, 0.02], [60, 0.35, 0.06]])
_FILTERED_COMPONENT_COUNT = 12
_WARM_UP_ROWS, _MIN_BLOCK_ROWS, _MIN_BLOCK_ELEMENTS = 300, 60, 20_000
_IMPUTATION_ITERATIONS = 16
_MAX_SPECIFIC_INNOVATION, _MAX_COMMON_INNOVATION, _ROW_PRIOR_COUNT = 3.0, 6.0, 5
# A scaled return is a jump beyond both a minimum and a multiple of its row's median magnitude.
_MIN_JUMP, _JUMP_MEDIAN_RATIO = 8.0, 3.0


class LongTermRows(NamedTuple):
    shocks: FloatArray
    innovations: FloatArray  # of the short-term filter: the shocks, normalized by row and clipped


class MomentUpdate(NamedTuple):
    """The effect of a block of rows on the state of the short-term filter, which is linear."""

    decay: FloatArray
    increment: FloatArray

    def apply(self, moments: FloatArray) -> FloatArray:
        return self.decay * moments + self.increment


class WhitenedRows(NamedTuple):
    shocks: FloatArray  # rows x shocks
    directions: FloatArray  # rows x outputs: the specific shocks that add 1 to every output's return
    common_units: FloatArray  # rows x common shocks: the return for each unit of shock
    excesses: FloatArray  # rows x outputs: the parts of the scaled returns that are jumps
    clipped_shocks: FloatArray  # the shocks of the rows without those parts
    moments: FloatArray


class _Spectrum(NamedTuple):
    """A correlation's descending eigenpairs, and its symmetric root and inverse root without the first of them."""

    values: FloatArray
    vectors: FloatArray
    root: FloatArray
    inverse_root: FloatArray


def _impute_missing_values(rows: FloatArray, is_missing: BoolArray, unmixing: FloatArray) -> None:
    """Replace zeros at `is_missing` by the values that minimize the shocks' sum of squares, by conjugate gradients."""
    row_indices, column_indices = np.flatnonzero(is_missing.any(axis=1)), np.flatnonzero(is_missing.any(axis=0))
    columns = unmixing[:, column_indices]
    precision, mask = columns.T @ columns, is_missing[np.ix_(row_indices, column_indices)]
    preconditioner, residuals = mask / precision.diagonal(), -(rows[row_indices] @ unmixing.T @ columns)
    solution, direction = np.zeros(mask.shape), residuals * preconditioner
    norms = np.vecdot(residuals, direction)[:, None]
    for _ in range(_IMPUTATION_ITERATIONS):
        if not (is_active := norms > 1e-20).any():
            break
        product = direction @ precision
        step = is_active * norms / (np.vecdot(direction, product)[:, None] + 1e-300)
        solution += step * direction
        residuals -= step * product
        previous, norms = norms, np.vecdot(residuals**2, preconditioner)[:, None]
        direction = residuals * preconditioner + norms / (previous + 1e-300) * direction
    rows[np.ix_(row_indices, column_indices)] += solution


def _compute_jump_excesses(outputs: FloatArray) -> FloatArray:
    """Return the part of each scaled return beyond its row's jump threshold. It is 0 for NaN."""
    magnitudes, counts = np.sort(np.abs(outputs), axis=1), (~np.isnan(outputs)).sum(axis=1, keepdims=True)
    limits = np.fmax(_JUMP_MEDIAN_RATIO * np.take_along_axis(magnitudes, (counts - 1) // 2, axis=1), _MIN_JUMP)
    return np.fmax(outputs - limits, 0) + np.fmin(outputs + limits, 0)


def _compute_spectrum(team: ThreadTeam, correlation: FloatArray) -> _Spectrum:
    values, vectors = decompose_symmetric(team, correlation)
    values, vectors = np.maximum(values[::-1], MIN_VARIANCE), vectors[:, ::-1]
    vectors[:, 0] *= np.copysign(1, vectors[:, 0].sum())
    components, roots = vectors[:, 1:].T, np.sqrt(values[1:])
    return _Spectrum(values, vectors, compute_gram(team, components, roots), compute_gram(team, components, 1 / roots))


def _build_roots(dependence: Dependence, spectrum: _Spectrum) -> tuple[FloatArray, FloatArray]:
    """Return the map from shocks to centered rows and its right inverse."""
    values, vectors = spectrum.values, spectrum.vectors
    count, deviations = len(dependence.factor_root), dependence.deviations
    mixing = np.zeros((len(dependence.means), count + 1 + (len(values) if len(values) > 1 else 0)))
    unmixing = np.zeros(mixing.shape[::-1])
    mixing[:, :count] = np.vstack([dependence.factor_root, dependence.slopes])
    mixing[count:, count] = deviations * vectors[:, 0] * np.sqrt(values[0])
    unmixing[count, count:] = vectors[:, 0] / np.sqrt(values[0]) / deviations
    if len(values) > 1:
        np.multiply(spectrum.root, deviations[:, None], out=mixing[count:, count + 1 :])
        np.divide(spectrum.inverse_root, deviations, out=unmixing[count + 1 :, count:])
    unmixing[:count, :count] = np.linalg.inv(dependence.factor_root)
    unmixing[count:, :count] = -unmixing[count:, count:] @ dependence.slopes @ unmixing[:count, :count]
    return mixing, unmixing


def _compute_gains(values: FloatArray, common_count: int, shock_count: int) -> FloatArray:
    """Return the roots of the filters' weights on a new row. They grow with a direction's eigenvalue."""
    strengths = np.concatenate([np.ones(common_count), values / values[:1], np.zeros(shock_count)])
    half_lives, leading_weights, weak_weights = _FILTERS.T[..., None]
    return np.sqrt((weak_weights + (leading_weights - weak_weights) * strengths) * convert_half_lives(half_lives))


def _compute_market_overlap(spectrum: _Spectrum) -> float:
    """Return the overlap at which one output's specific shock leaves the other outputs unchanged on average."""
    values, squares, root_diagonal = spectrum.values, spectrum.vectors[:, 0] ** 2, spectrum.root.diagonal()
    return float(squares @ root_diagonal / max(float(squares @ (1 - squares)), 0.05) / np.sqrt(values[0]))


def _compute_peer_weights(correlation: FloatArray, market_loadings: FloatArray) -> np.ndarray:
    residual = normalize_covariance(correlation - np.outer(market_loadings, market_loadings))
    weights = residual.astype(np.float32).clip(0, 1) ** 2
    np.fill_diagonal(weights, 0)
    weights /= weights.sum(axis=1, keepdims=True) + 0.05
    return weights


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Correlation:
    """The long-term map: a scaled row of factors and outputs is `means + mixing @ shocks`."""

    means: FloatArray
    mixing: FloatArray
    unmixing: FloatArray
    log_determinant: float
    null_vectors: FloatArray  # none for one output, else one
    leading: FloatArray  # the orthonormal directions of shocks that the filter follows, the common shocks first
    gains: FloatArray  # filters x (leading directions, shocks)
    common_units: FloatArray  # the scaled return for each unit of a common shock
    specific_units: FloatArray
    market_overlap: float  # the market shock for each unit of specific shocks along the null vector
    peer_weights: np.ndarray  # outputs x outputs, by residual correlation

    @classmethod
    def from_spectrum(cls, dependence: Dependence, spectrum: _Spectrum) -> Self:
        values, vectors, factor_count = spectrum.values, spectrum.vectors, len(dependence.factor_root)
        mixing, unmixing = _build_roots(dependence, spectrum)
        # The eigenvectors as directions of shocks. One output has no specific shock, and so none.
        common_count, component_count = factor_count + 1, min(_FILTERED_COMPONENT_COUNT, len(values) - 1)
        directions = np.empty((0, common_count))
        if component_count:
            directions = np.pad(vectors[:, : component_count + 1].T, [(0, 0), (common_count, 0)])
        deviations, factor_units = dependence.deviations, dependence.factor_root.diagonal()
        market_unit = np.sqrt(values[0] / len(values)) * np.exp(np.log(deviations).mean())
        return cls(
            means=dependence.means,
            mixing=mixing,
            unmixing=unmixing,
            log_determinant=float(np.log(factor_units).sum() + np.log(deviations * np.sqrt(values)).sum()),
            null_vectors=directions[:1].copy(),
            leading=np.vstack([np.eye(common_count, len(unmixing)), directions[1:]]),
            gains=_compute_gains(values[1 : component_count + 1], common_count, len(unmixing)),
            common_units=np.append(factor_units, market_unit),
            specific_units=deviations
            / np.sqrt(np.vecdot(spectrum.inverse_root, spectrum.inverse_root) + vectors[:, 0] ** 2 / values[0]),
            market_overlap=_compute_market_overlap(spectrum),
            peer_weights=_compute_peer_weights(dependence.correlation, np.sqrt(values[0]) * vectors[:, 0]),
        )

    @property
    def common_count(self) -> int:
        return len(self.common_units)

    @property
    def market_vector(self) -> FloatArray:
        return self.null_vectors[0, self.common_count :]

    @functools.cached_property
    def retained_fractions(self) -> FloatArray:
        """The fraction of each specific shock's standard deviation that the root does not ignore."""
        return np.sqrt(np.maximum(1 - self.market_vector**2, 0.05))

    def _split_coordinates(self, shocks: FloatArray) -> FloatArray:
        """Return the coordinates along the leading directions, followed by the remainder."""
        coordinates = shocks @ self.leading.T
        return np.concatenate([coordinates, shocks - coordinates @ self.leading], axis=-1)

    def whiten_rows(self, scaled: np.ndarray) -> LongTermRows:
        is_missing, count = np.isnan(scaled), self.common_count
        rows = np.where(is_missing, 0, scaled - self.means)
        if is_missing.any():
            _impute_missing_values(rows, is_missing, self.unmixing)
        shocks = rows @ self.unmixing.T
        sums, counts = 1.25 * np.abs(shocks[:, count:]).sum(axis=1), (~is_missing[:, count - 1 :]).sum(axis=1) - 1
        innovations = shocks * ((counts + _ROW_PRIOR_COUNT) / (sums + _ROW_PRIOR_COUNT))[:, None]
        innovations[:, :count] = innovations[:, :count].clip(-_MAX_COMMON_INNOVATION, _MAX_COMMON_INNOVATION)
        innovations[:, count:] = innovations[:, count:].clip(-_MAX_SPECIFIC_INNOVATION, _MAX_SPECIFIC_INNOVATION)
        innovations -= innovations @ self.null_vectors.T @ self.null_vectors
        return LongTermRows(shocks, self._split_coordinates(innovations))

    def summarize_innovations(self, innovations: FloatArray) -> MomentUpdate:
        """Return the effect of these innovations on the state of the filter."""
        weights, order = np.exp2(np.arange(-len(innovations), 1) / _FILTERS[:, :1]), len(self.leading)
        sums = innovations[:, :order].T * weights[:, None, 1:] @ innovations
        sums -= weights[:, 1:].sum(axis=1)[:, None, None] * np.eye(*sums.shape[1:])
        return MomentUpdate(weights[:, :1, None], sums * self.gains[:, :order, None] * self.gains[:, None])

    def _whiten_unit_returns(self, scales: FloatArray) -> FloatArray:
        return (1 / scales[..., self.common_count - 1 :]) @ self.unmixing[:, self.common_count - 1 :].T

    def _convert_common_units(self, scales: FloatArray, diagonals: np.ndarray) -> FloatArray:
        count = self.common_count
        market_scale = np.exp(np.log(scales[..., count - 1 :]).mean(axis=-1, keepdims=True))
        return (
            np.concatenate([scales[..., : count - 1], market_scale], axis=-1)
            * self.common_units
            * diagonals[..., :count]
        )

    def filter_rows(
        self, moments: FloatArray, long_term: LongTermRows, scaled: FloatArray, scales: FloatArray
    ) -> WhitenedRows:
        """Return each row's shocks under the filter's state before that row, and the final state."""
        shocks, innovations = long_term
        count, excesses = self.common_count, _compute_jump_excesses(scaled[:, self.common_count - 1 :])
        columns = np.flatnonzero(excesses.any(axis=0))
        clipped = shocks - excesses[:, columns] @ self.unmixing[:, count - 1 + columns].T
        vectors = np.stack(
            [self._split_coordinates(x) for x in (shocks, self._whiten_unit_returns(scales), clipped)], 1
        )
        moments, order = moments.copy(), len(self.leading)
        diagonals = filter_correlations(moments, innovations, self.gains, np.exp2(-1 / _FILTERS[:, 0]), vectors)
        shocks, directions, clipped = (vectors[:, k, order:] + vectors[:, k, :order] @ self.leading for k in range(3))
        units = self._convert_common_units(scales, diagonals)
        return WhitenedRows(shocks, directions[:, count:], units, excesses, clipped, moments)

    def compute_next_root(
        self, moments: FloatArray, scales: FloatArray, horizon: int
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return U for the root I + U @ leading of the filtered covariance, and the next direction and common units.

        The filter's state is averaged over its decay during `horizon` rows.
        """
        rates = np.log(2) / _FILTERS[:, 0]
        covariance, order = (
            np.tensordot(np.expm1(-horizon * rates) / np.expm1(-rates) / horizon, moments, 1),
            len(self.leading),
        )
        lower = np.linalg.cholesky(covariance[:, :order] + np.eye(order))
        inverse = np.linalg.inv(lower)
        update = (inverse @ covariance[:, order:]).T + self.leading.T @ (lower - np.eye(order))
        direction = self._whiten_unit_returns(scales)
        direction -= update @ (inverse @ (self.leading @ direction))
        return update, direction[self.common_count :], self._convert_common_units(scales, lower.diagonal())


def fit_correlations(
    team: ThreadTeam, histories: Sequence[np.ndarray], factor_count: int, half_life: float
) -> list[tuple[Correlation, FloatArray]]:
    """Return the correlation of each history of scaled rows, and the state of its short-term filter after them."""
    dependences, indices = estimate_dependences(team, histories, factor_count, half_life), range(len(histories))
    spectra = [_compute_spectrum(team, dependence.correlation) for dependence in dependences]
    correlations = map_tasks(team, lambda k: Correlation.from_spectrum(dependences[k], spectra[k]), indices)
    recent = [history[-_WARM_UP_ROWS:] for history in histories]
    block_length = max(_MIN_BLOCK_ROWS, _MIN_BLOCK_ELEMENTS // histories[0].shape[1])
    blocks = [(k, span) for k in indices for span in list_row_blocks(len(recent[k]), block_length)]

    def summarize_block(block: tuple[int, slice]) -> MomentUpdate:
        k, span = block
        return correlations[k].summarize_innovations(correlations[k].whiten_rows(recent[k][span]).innovations)

    moments = [np.zeros(())] * len(histories)
    for (k, _), update in zip(blocks, map_tasks(team, summarize_block, blocks), strict=True):
        moments[k] = update.apply(moments[k])
    return list(zip(correlations, moments, strict=True))
