"""Tables of characteristic functions minus 1, for the inversion of sums of shocks."""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from probreg._core.volatility.integration import JUMP_SCALE
from probreg._core.volatility.inversion import NODE_RADII, NODE_STEP, PHASE_COUNT, RAY_ANGLE, TABLE_LOG_RADII
from probreg._typing import FloatArray

type ComplexArray = NDArray[np.complex128]

MIN_DF, MAX_DF = 2.5, 50.0
_DF_RATIO = 1.1  # between consecutive tabulated values of df - 2
_RAY = np.exp(-1j * RAY_ANGLE)
_MAX_MIXING_STEPS = 40
NORMAL_TRANSFORM = np.expm1(-0.5 * (NODE_RADII * _RAY) ** 2)


def _arrange_table(values: ComplexArray) -> FloatArray:
    """Return shapes x phases x (real, imaginary) x radii, in which the nodes of one exposure are contiguous."""
    by_phase = values.reshape(len(values), -1, PHASE_COUNT).mT
    return np.ascontiguousarray(np.stack([by_phase.real, by_phase.imag], axis=2))


def compute_jump_variance(jump_probability: float) -> float:
    """Return the factor by which jumps raise a specific shock's variance."""
    return 1 + jump_probability * (JUMP_SCALE**2 - 1)


@functools.lru_cache(8)
def build_t_table(jump_probability: float) -> FloatArray:
    """Return the table of unit-variance t distributions with jumps, integrated as scale mixtures of normals."""
    df = 2 + (MIN_DF - 2) * _DF_RATIO ** np.arange(math.ceil(find_df_positions(np.array(MAX_DF))) + 1)[:, None]
    cell_width, stride = NODE_STEP / PHASE_COUNT, 3
    scale_cells = np.arange(-160, 1200, stride)
    logs = cell_width * scale_cells + math.log(compute_jump_variance(jump_probability)) / 2
    logs = np.array([logs, logs - math.log(JUMP_SCALE)])[:, None]
    weights = np.exp(-df * logs - (df - 2) / 2 * np.exp(-2 * logs))
    weights = np.tensordot([1 - jump_probability, jump_probability], weights / weights.sum(axis=2, keepdims=True), 1)
    cells = np.arange(scale_cells[0], scale_cells[-1] + len(TABLE_LOG_RADII))
    normal = np.expm1(-0.5 * (np.exp(np.minimum(TABLE_LOG_RADII[0] + cell_width * cells, 4)) * _RAY) ** 2)
    kernel = np.lib.stride_tricks.sliding_window_view(normal, len(TABLE_LOG_RADII))[::stride]
    return _arrange_table((weights @ np.ascontiguousarray(kernel).view(float)).view(complex))


def find_df_positions(df: FloatArray) -> FloatArray:
    """Return the fractional index of each df in the t table."""
    return np.log((df - 2) / (MIN_DF - 2)) / math.log(_DF_RATIO)


def build_mixture_table(weights: FloatArray, means: FloatArray, scales: FloatArray) -> FloatArray:
    """Return the table of a normal mixture and of its negative."""
    nodes = np.exp(TABLE_LOG_RADII)[:, None] * _RAY
    exponents = np.array([1j, -1j])[:, None, None] * means * nodes - 0.5 * (scales * nodes) ** 2
    return _arrange_table(np.expm1(exponents) @ weights)


@functools.lru_cache(4)
def build_mixing_matrix(mixing_scale: float) -> tuple[FloatArray, float]:
    """Return the matrix that averages a transform over a logistic log-scale, and the variance that it multiplies by."""
    steps = np.arange(-_MAX_MIXING_STEPS, _MAX_MIXING_STEPS + 1)
    # The nodes are too far apart to sample a narrow density, so its width is chosen to give the right variance.
    candidates = np.cosh(steps * NODE_STEP / (2 * np.geomspace(0.01, 0.25, 2000)[:, None])) ** -2.0
    candidates /= candidates.sum(axis=1, keepdims=True)
    weights = candidates[np.abs(candidates @ (steps * NODE_STEP) ** 2 - (math.pi * mixing_scale) ** 2 / 3).argmin()]
    nodes = np.arange(len(NODE_RADII))[:, None]
    sources, matrix = nodes + steps, np.zeros((len(nodes), len(nodes)))
    # Below the first node a transform is quadratic, and above the last it is constant.
    np.add.at(matrix, (sources.clip(0, len(nodes) - 1), nodes), weights * np.exp(2 * NODE_STEP * sources.clip(max=0)))
    return matrix, float(weights @ np.exp(2 * NODE_STEP * steps))
