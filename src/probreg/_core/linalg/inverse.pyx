"""The threaded inverse of a triangular factor, for callers in Python."""

import numpy as np

from probreg._core.linalg.factorization cimport invert_lower
from probreg._core.runtime.thread_team cimport ThreadTeam


def compute_lower_inverse(ThreadTeam team not None, const double[:, ::1] lower not None):
    """Return the inverse of a lower triangular matrix that has no zero on its diagonal."""
    if lower.shape[0] != lower.shape[1]:
        raise ValueError(f"lower has shape {np.shape(lower)}, expected a square matrix.")
    result = np.empty((lower.shape[0], lower.shape[0]))
    cdef double[:, ::1] inverse = result
    with nogil:
        invert_lower(&team.team, lower.shape[0], &lower[0, 0], &inverse[0, 0])
    team.raise_if_stopped()
    return result
