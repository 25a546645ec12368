"""Checks of parameters in one pass. On a small array, NumPy's reductions cost more than the kernels that follow."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from libc.math cimport INFINITY, nextafter
from libc.string cimport memcpy

import numpy as np


def lies_between(values, double low, double high, bint has_low, bint has_high):
    """Return True if every value is in the interval, which includes an end if `has_low` or `has_high`."""
    cdef Py_buffer buffer
    cdef Py_ssize_t i
    cdef double value
    cdef bint is_inside = True
    low, high = low if has_low else nextafter(low, INFINITY), high if has_high else nextafter(high, -INFINITY)
    PyObject_GetBuffer(np.ascontiguousarray(values, float), &buffer, PyBUF_SIMPLE)
    for i in range(buffer.len // <Py_ssize_t>sizeof(double)):
        memcpy(&value, <const char*>buffer.buf + i * sizeof(double), sizeof(double))  # the buffer may be misaligned
        if not low <= value <= high:
            is_inside = False
            break
    PyBuffer_Release(&buffer)
    return is_inside


def is_symmetric_scatter(const double[:, :, ::1] matrices not None):
    """Return True if the square matrices are exactly symmetric, and have no negative diagonal element."""
    cdef Py_ssize_t k, i, j
    if matrices.shape[1] != matrices.shape[2]:
        return False
    for k in range(matrices.shape[0]):
        for i in range(matrices.shape[1]):
            if matrices[k, i, i] < 0:
                return False
            for j in range(i):
                if matrices[k, i, j] != matrices[k, j, i]:
                    return False
    return True
