"""The value, gradient and Hessian of a fit's total penalty."""

from libc.math cimport fabs, sqrt
from libc.stdlib cimport calloc, free

import numpy as np

from probreg._core.linalg.blas cimport compute_dot_product, tpqrt
from probreg._core.runtime.status cimport STATUS_NO_MEMORY, STATUS_OK

# Keeps the penalty of a column with a tiny scale finite.
cdef double MAX_SCALED_RIDGE = 1e200


cdef void rescale_penalty(const Penalty* penalty, const double* scale, Penalty* scaled) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(scaled.size):
        scaled.ridge[j] = min(penalty.ridge[j] * scale[j] * scale[j], MAX_SCALED_RIDGE) if penalty else 0
        scaled.lasso[j] = penalty.lasso[j] * scale[j] if penalty and penalty.has_lasso else 0
        scaled.has_lasso |= scaled.lasso[j] > 0


cdef bint has_quadratic_part(const Penalty* penalty) noexcept nogil:
    return compute_dot_product(penalty.size, penalty.ridge, penalty.ridge) > 0


cdef double compute_quadratic_value(const Penalty* penalty, const double* coef) noexcept nogil:
    cdef Py_ssize_t j
    cdef double total = 0
    for j in range(penalty.size):
        total += 0.5 * penalty.ridge[j] * coef[j] * coef[j]
    return total


cdef double compute_lasso_value(const Penalty* penalty, const double* coef) noexcept nogil:
    cdef Py_ssize_t j
    cdef double total = 0
    for j in range(penalty.size if penalty.has_lasso else 0):
        total += penalty.lasso[j] * fabs(coef[j])
    return total


cdef void add_penalty_gradient(const Penalty* penalty, const double* coef, double* gradient) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(penalty.size):
        gradient[j] += penalty.ridge[j] * coef[j]


cdef void add_penalty_hessian(const Penalty* penalty, double weight, const Py_ssize_t* indices, Py_ssize_t order,
                              double* matrix) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(order):
        matrix[i * order + i] += weight * penalty.ridge[indices[i] if indices else i]


cdef int add_penalty_root(const Penalty* penalty, double weight, double* root) noexcept nogil:
    cdef Py_ssize_t size = penalty.size, j
    if not has_quadratic_part(penalty):
        return STATUS_OK
    cdef double* penalty_root = <double*>calloc(size * size, sizeof(double))
    if penalty_root == NULL:
        return STATUS_NO_MEMORY
    for j in range(size):
        penalty_root[j * size + j] = sqrt(weight * penalty.ridge[j])
    cdef int status = tpqrt(size, root, size, penalty_root, size, size, True)
    free(penalty_root)
    return status


cdef double compute_hat_trace(const Penalty* penalty, const Py_ssize_t* indices, Py_ssize_t order,
                              const double* inverse_root, const unsigned char* aliased, double* scale) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef double trace = 0
    for j in range(order):
        scale[j] *= scale[j] * penalty.ridge[indices[j]]
    for i in range(order):
        if not aliased[i]:
            trace += 1
            for j in range(i + 1):
                trace -= scale[j] * inverse_root[i * order + j] * inverse_root[i * order + j]
    return trace


cdef class CompiledPenalty:
    """The sum of penalties on `parameter_count` parameters, initially 0. `hessian_diagonal` excludes the lasso."""

    def __cinit__(self, Py_ssize_t parameter_count):
        cdef double[::1] values = np.zeros(2 * parameter_count + 1)
        self.hessian_diagonal = values.base[:parameter_count]
        self.lasso_strengths = values.base[parameter_count:2 * parameter_count]
        self.penalty = Penalty(size=parameter_count, ridge=&values[0], lasso=&values[parameter_count], has_lasso=False)

    @property
    def has_lasso(self):
        return self.penalty.has_lasso

    def add_ridge(self, slice columns not None, strength):
        self.hessian_diagonal[columns] += strength

    def add_lasso(self, slice columns not None, strength):
        self.lasso_strengths[columns] += strength
        self.penalty.has_lasso = True

    def compute_value(self, coef):
        return float((self.hessian_diagonal * coef * coef / 2 + self.lasso_strengths * np.abs(coef)).sum())
