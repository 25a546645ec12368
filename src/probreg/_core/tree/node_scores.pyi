import numpy as np

from probreg._core.families.family_arrays import FamilyRows

def compute_node_scores(
    rows: FamilyRows,
    has_precisions: bool,
    weights: np.ndarray,
    predictors: np.ndarray,
    entries: np.ndarray,
    first: np.ndarray,
    end: np.ndarray,
    offset: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]: ...
