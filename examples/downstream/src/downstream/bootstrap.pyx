# cython: boundscheck=False, wraparound=False
"""A weighted bootstrap of a regression, with one fit for each thread at a time."""

from cython.parallel cimport prange
from probreg cimport cython_api as pr

import numpy as np
from probreg.cython_api import serial_blas


cdef enum Model:
    NORMAL, STUDENT_T, POISSON


cdef int _fit(Model model, pr.Data data, const double* weights, double* parameters) noexcept nogil:
    # These are the thread's own copies.
    cdef pr.Fit fit = pr.fit_into(parameters + 1, parameters)
    cdef pr.Family family = pr.default_family(pr.POISSON)
    data.weights = weights
    if model == NORMAL:
        return pr.fit_normal(&data, NULL, &fit)
    if model == STUDENT_T:
        return pr.fit_student_t(&data, pr.ESTIMATE, NULL, &fit)
    return pr.fit_glm(&data, &family, NULL, &fit)


def bootstrap(str name, const double[:, ::1] X not None, const double[::1] y not None,
              const double[:, ::1] weights not None, int n_threads=2):
    """Return the intercept and slopes for each row of weights, with NaN where there is no fit, and the statuses."""
    cdef Model model = {"normal": NORMAL, "student_t": STUDENT_T, "poisson": POISSON}[name]
    if weights.shape[1] != y.shape[0]:
        raise ValueError("weights needs a column for each row of y.")
    cdef pr.Data data = pr.plain_data(pr.row_major(&X[0, 0], X.shape[0], X.shape[1]),
                                      pr.row_major(&y[0], y.shape[0], 1))
    cdef double[:, ::1] parameters = np.full((weights.shape[0], 1 + X.shape[1]), np.nan)
    cdef int[::1] statuses = np.empty(weights.shape[0], np.intc)
    cdef Py_ssize_t draw
    with serial_blas():
        for draw in prange(weights.shape[0], nogil=True, schedule="dynamic", num_threads=n_threads):
            statuses[draw] = _fit(model, data, &weights[draw, 0], &parameters[draw, 0])
    return np.asarray(parameters), np.asarray(statuses)
