"""Poisson draws by inversion, which at a small mean is several times faster than NumPy's product of uniforms."""

import numpy as np

from libc.stdint cimport int64_t

from probreg._core.runtime.dispatch cimport get_elementary_kernels


cdef enum:
    BLOCK_ROW_COUNT = 512
    MAX_COUNT = 100

MAX_INVERTED_MEAN = 25.0
# The search ends at this mass, since rounding error can keep the sum of the masses below a uniform draw.
cdef double NEGLIGIBLE_MASS = 1e-17


def invert_poisson(const double[::1] means not None, const double[::1] uniforms not None):
    """Return the quantiles at `uniforms`, or -1 where the mean is not between 0 and MAX_INVERTED_MEAN."""
    if means.shape[0] != uniforms.shape[0]:
        raise ValueError(f"uniforms has {uniforms.shape[0]} elements, expected {means.shape[0]}.")
    result = np.empty(means.shape[0], np.int64)
    cdef int64_t[::1] out = result
    cdef double[BLOCK_ROW_COUNT] zero_masses
    cdef double[MAX_COUNT] reciprocals
    cdef double mean, mass, remainder, max_mean = MAX_INVERTED_MEAN
    cdef Py_ssize_t first = 0, row_count, i, count
    with nogil:
        for count in range(MAX_COUNT):
            reciprocals[count] = 1.0 / (count + 1)
        while first < out.shape[0]:
            row_count = min(BLOCK_ROW_COUNT, out.shape[0] - first)
            for i in range(row_count):
                zero_masses[i] = -means[first + i]
            get_elementary_kernels().exp(row_count, zero_masses, zero_masses)
            for i in range(row_count):
                mean, mass, remainder, count = means[first + i], zero_masses[i], uniforms[first + i], 0
                if not 0 <= mean <= max_mean:
                    out[first + i] = -1
                    continue
                while remainder >= mass and mass > NEGLIGIBLE_MASS:
                    remainder -= mass
                    mass *= mean * reciprocals[count]
                    count += 1
                out[first + i] = count
            first += row_count
    return result
