"""The special functions of special.pxd on NumPy arrays, which they broadcast."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer

import numpy as np

from probreg._core.runtime.dispatch cimport get_elementary_kernels


cdef double* _get_data(array) except? NULL:
    """Return the memory of a new array. A memoryview would cost more than the function of a small one."""
    cdef Py_buffer buffer
    PyObject_GetBuffer(array, &buffer, PyBUF_SIMPLE)
    cdef double* data = <double*>buffer.buf
    PyBuffer_Release(&buffer)
    return data


cdef object _apply_function(ArrayFunction function, x):
    result = np.array(x, dtype=float, order="C")
    cdef double* out = _get_data(result)
    cdef Py_ssize_t count = result.size
    with nogil:
        function(count, out, out)
    return result[()]


cdef object _apply_pair_function(PairFunction function, x, y):
    shape = np.broadcast(x, y).shape
    result, second = np.empty(shape), np.empty(shape)
    result[...], second[...] = x, y
    cdef double* out = _get_data(result)
    cdef const double* second_values = _get_data(second)
    cdef Py_ssize_t count = result.size
    with nogil:
        function(count, out, second_values, out)
    return result[()]


# Without AVX-512, NumPy evaluates these four one element at a time.
def exp(x):
    return _apply_function(get_elementary_kernels().exp, x)


def log(x):
    return _apply_function(get_elementary_kernels().log, x)


def expm1(x):
    return _apply_function(get_elementary_kernels().expm1, x)


def log1p(x):
    return _apply_function(get_elementary_kernels().log1p, x)


def log_gamma(x):
    return _apply_function(get_special_kernels().log_gamma, x)


def digamma(x):
    return _apply_function(get_special_kernels().digamma, x)


def trigamma(x):
    return _apply_function(get_special_kernels().trigamma, x)


def stirling_error(x):
    return _apply_function(get_special_kernels().stirling_error, x)


def log1pmx(x):
    return _apply_function(get_special_kernels().log1pmx, x)


def normal_log_cdf(x):
    return _apply_function(get_special_kernels().normal_log_cdf, x)


def half_deviance(x, y):
    return _apply_pair_function(get_special_kernels().half_deviance, x, y)


def log_gamma_ratio(x, y):
    return _apply_pair_function(get_special_kernels().log_gamma_ratio, x, y)
