from typing import NamedTuple

import numpy as np

GRID_MAX_ITER: int

class ShapeParameters(NamedTuple):
    df: float
    scale: float = 1.0

class DfPenalty:
    def __init__(
        self,
        observation_count: float,
        output_count: float,
        coefficient_count: float = 0,
        scatter_parameter_count: float = 0,
    ) -> None: ...
    def evaluate(self, df: float) -> float: ...
    def exclude_normal(self) -> None: ...

class DfGrid:
    def __init__(self, output_count: float, penalty: DfPenalty | None) -> None: ...
    @property
    def df(self) -> float: ...
    @property
    def best_df(self) -> float: ...
    def advance(self, objective: float) -> None: ...

def needs_df_grid(
    df: float,
    has_failed: bool,
    is_penalized: bool,
    row_count: float,
    output_count: float,
    coefficient_count: float,
    scatter_parameter_count: float,
) -> bool: ...

class DistanceSample:
    probabilities: np.ndarray
    dimensions: np.ndarray
    def __init__(self, probabilities: np.ndarray, dimensions: np.ndarray) -> None: ...
    def compute_mean_log_density(
        self, squared_distances: np.ndarray, log_dets: np.ndarray | float, shape: ShapeParameters
    ) -> float: ...
    def compute_weights(self, squared_distances: np.ndarray, shape: ShapeParameters) -> np.ndarray: ...
    def fit_shape(
        self, squared_distances: np.ndarray, start: ShapeParameters, estimate_df: bool, penalty: DfPenalty | None = None
    ) -> ShapeParameters: ...
