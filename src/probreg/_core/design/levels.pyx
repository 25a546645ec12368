"""Convert a column's values to the codes of its levels."""

from cpython.object cimport PyObject
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint32_t, uint64_t, uintptr_t
from libc.string cimport memset

import numpy as np

ctypedef fused code_t:
    int8_t
    uint8_t
    int16_t
    int32_t
    uint32_t
    int64_t

ctypedef fused label_t:
    int8_t
    uint8_t
    int16_t
    int32_t
    int64_t
    float
    double

cdef enum:
    CACHE_BITS = 12


def factorize_objects(values):
    """Return the codes of a vector of hashable objects, and its distinct objects in the order they appear."""
    values = np.ascontiguousarray(values, dtype=object)
    # A memoryview of objects cannot be read-only, and a frame's columns often are.
    cdef PyObject** items = <PyObject**><uintptr_t>values.ctypes.data
    cdef Py_ssize_t row, slot, rows = len(values)
    result = np.empty(rows, np.int32)
    cdef int32_t[::1] codes = result
    # Equal strings are mostly one object, so a cache of addresses avoids nearly every lookup by value.
    cdef uintptr_t[::1] addresses = np.zeros(1 << CACHE_BITS, np.uintp)
    cdef int32_t[::1] cached_codes = np.empty(1 << CACHE_BITS, np.int32)
    cdef dict code_by_level = {}
    for row in range(rows):
        slot = (<uint64_t><uintptr_t>items[row] * 0x9E3779B97F4A7C15ULL) >> (64 - CACHE_BITS)
        if addresses[slot] != <uintptr_t>items[row]:
            code = code_by_level.get(<object>items[row])
            if code is None:
                code = code_by_level[<object>items[row]] = len(code_by_level)
            addresses[slot], cached_codes[slot] = <uintptr_t>items[row], code
        codes[row] = cached_codes[slot]
    return result, list(code_by_level)


def encode_small_integers(const label_t[::1] values):
    """Return the values as bytes, with -1 as 255, or None unless all are integers from -1 to 254."""
    result = np.empty(values.shape[0], np.uint8)
    cdef uint8_t[::1] codes = result
    cdef Py_ssize_t row
    cdef label_t value
    for row in range(values.shape[0]):
        value = values[row]
        if label_t is float or label_t is double:
            if not (-1 <= value <= 254 and <int>value == value):
                return None
        elif <uint64_t>value + 1 > 255:
            return None
        codes[row] = <uint8_t><int>value
    return result


def is_missing(level):
    """Return True if a value is None, NaN, or pandas' NA, which is neither equal nor unequal to itself."""
    is_equal = level == level
    return level is None or not isinstance(is_equal, (bool, np.bool_)) or not is_equal


def find_present(const code_t[::1] codes, Py_ssize_t count, const double[::1] weights=None):
    """Return whether each level occurs in a row with nonzero weight. The last entry represents all other codes."""
    result = np.zeros(count + 1, np.uint8)
    cdef uint8_t[::1] present = result
    cdef Py_ssize_t row
    cdef bint weighted = weights is not None
    with nogil:
        for row in range(codes.shape[0]):
            if not weighted or weights[row] != 0:
                present[min(<uint64_t><int64_t>codes[row], <uint64_t>count)] = True
    return result.view(bool)


def find_last_rows(const code_t[::1] codes, Py_ssize_t count):
    """Return the last row of each code below `count`, or -1 if it does not occur."""
    result = np.full(count + 1, -1, np.intp)
    cdef Py_ssize_t[::1] rows = result
    cdef Py_ssize_t row
    with nogil:
        for row in range(codes.shape[0]):
            rows[min(<uint64_t><int64_t>codes[row], <uint64_t>count)] = row
    return result[:count]


def sum_by_code(const code_t[::1] codes, Py_ssize_t count, const double[::1] weights):
    """Return the sum of the weights of each code below `count`. The other codes are ignored."""
    if weights.shape[0] != codes.shape[0]:
        raise ValueError(f"weights has {weights.shape[0]} rows, expected {codes.shape[0]}.")
    result = np.zeros(count + 1)
    cdef double[::1] sums = result
    cdef Py_ssize_t row
    with nogil:
        for row in range(codes.shape[0]):
            sums[min(<uint64_t><int64_t>codes[row], <uint64_t>count)] += weights[row]
    return result[:count]


def write_indicators(const code_t[::1] codes, Py_ssize_t base, double[::1, :] out not None):
    """Overwrite `out` with an indicator column for each code but `base`. A code out of range gives a row of zeros."""
    cdef Py_ssize_t row, column
    if out.shape[0] != codes.shape[0]:
        raise ValueError(f"out has {out.shape[0]} rows, expected {codes.shape[0]}.")
    with nogil:
        for column in range(out.shape[1]):
            memset(&out[0, column], 0, out.shape[0] * sizeof(double))
        for row in range(codes.shape[0]):
            column = <Py_ssize_t>codes[row] - (<Py_ssize_t>codes[row] > base)
            if <Py_ssize_t>codes[row] != base and 0 <= column < out.shape[1]:
                out[row, column] = 1


def map_codes(const code_t[::1] codes, const int32_t[::1] table):
    """Return table[codes], where the table's last entry serves every code that is out of range."""
    result = np.empty(codes.shape[0], np.int32)
    cdef int32_t[::1] recoded = result
    cdef Py_ssize_t row
    cdef uint64_t last = table.shape[0] - 1
    with nogil:
        for row in range(codes.shape[0]):
            recoded[row] = table[min(<uint64_t><int64_t>codes[row], last)]
    return result
