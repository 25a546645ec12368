from typing import NamedTuple

import numpy as np

from probreg._core.runtime.thread_team import ThreadTeam

class LeftOutRows(NamedTuple):
    weight_fractions: np.ndarray  # the fraction of the weight that is left out with the row
    residual_fractions: np.ndarray  # 1 minus the row's leverage
    factor_leverages: np.ndarray  # its leverage on the target's factors
    norms: np.ndarray  # its squared norm after whitening by the target
    mean_decrease: np.ndarray  # of the specific variances without the row, relative, weighted by its squared residuals
    typical_decrease: np.ndarray  # the decrease that, in a subset of the outputs, gives the same mean and distance
    log_remaining: np.ndarray
    log_rescale: np.ndarray  # the increase of the log-determinant when the other weights are renormalized

def whiten_rows(
    thread_team: ThreadTeam,
    residuals: np.ndarray,
    scales: np.ndarray,
    directions: np.ndarray,
    scores: np.ndarray,
    whitened_scores: np.ndarray,
    fractions: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]: ...
def evaluate_left_out_rows(
    rows: LeftOutRows,
    distances: np.ndarray,
    shrinkage: float,
    target_weight: float,
    log_det: float,
    target_fraction: float,
) -> tuple[np.ndarray, np.ndarray]: ...
