"""The normal equations of many outputs on one design and on the rows' latent factors."""

from libc.string cimport memcpy, memset

import numpy as np

from probreg._core.linalg.blas cimport compute_dot_product, gemm, gesv, raise_on_failure
from probreg._core.linalg.factorization cimport TriangularFactor, factor_gram, solve_factored
from probreg._core.runtime.reduction cimport Reduction, reduce_rows
from probreg._core.runtime.status cimport STATUS_OK
from probreg._core.runtime.thread_team cimport ThreadTeam


cdef enum:
    SYSTEMS_PER_TASK = 8


cdef struct SystemBatch:
    Py_ssize_t order
    const char* systems
    Py_ssize_t system_stride  # in bytes
    const double* prior
    double* solution  # the right sides on entry


cdef int _solve_systems(void* argument, Py_ssize_t first, Py_ssize_t count, double* sums, void* scratch) noexcept nogil:
    cdef const SystemBatch* batch = <SystemBatch*>argument
    cdef Py_ssize_t order = batch.order, index, i
    cdef double* lower = <double*>scratch
    cdef TriangularFactor factor = TriangularFactor(order, lower, lower + order * order,
                                                    <unsigned char*>(lower + order * (order + 1)))
    cdef const double* system
    cdef int status
    for index in range(first, first + count):
        system = <const double*>(batch.systems + index * batch.system_stride)
        for i in range(order * order):
            lower[i] = system[i] + batch.prior[i]
        memset(factor.aliased, 0, order)
        status = factor_gram(NULL, &factor)
        if status != STATUS_OK:
            return status
        solve_factored(&factor, batch.solution + index * order, 1)
    return STATUS_OK


cdef void add_target_product(const double[::1] variances, const double[:, ::1] loadings, double target_weight,
                             Py_ssize_t factor_count, const double* vectors, double* scratch,
                             double* out) noexcept nogil:
    cdef Py_ssize_t output_count = variances.shape[0], rank = loadings.shape[1], i, j
    for i in range(output_count):
        for j in range(i * factor_count, (i + 1) * factor_count):
            out[j] += target_weight * variances[i] * vectors[j]
    if rank:
        gemm(True, False, rank, factor_count, output_count, 1.0, &loadings[0, 0], rank, vectors, factor_count, 0.0,
             scratch, factor_count)
        gemm(False, False, output_count, factor_count, rank, target_weight, &loadings[0, 0], rank, scratch,
             factor_count, 1.0, out, factor_count)


cdef class NormalEquations:
    """Built from `sweep_columns` of the design and the residuals. Array shapes are not checked.

    Attributes
    ----------
    squares, right, solution : a number, and two rows as long as the regressors, for each output
    system : the regressors' cross-products over all rows. The caller fills in the factors' with each other.
    prior : what penalties add to the cross-products of every output. `solve` adds it to `system`.
    """

    cdef readonly object squares, right, solution, system, prior
    cdef double[::1] squares_view
    cdef double[:, ::1] right_view, solution_view, system_view, prior_view
    cdef Py_ssize_t output_count, coef_count, order

    def __init__(self, squares, const double[:, :] products not None, Py_ssize_t coef_count):
        cdef Py_ssize_t output_count = products.shape[0] - coef_count, order = products.shape[1], i, j
        self.output_count, self.coef_count, self.order = output_count, coef_count, order
        self.squares_view = self.squares = squares[coef_count:]
        self.right_view = self.right = np.empty((output_count, order))
        self.solution_view = self.solution = np.empty((output_count, order))
        self.system_view = self.system = np.zeros((order, order))
        self.prior_view = self.prior = np.zeros((order, order))
        for i in range(coef_count):
            for j in range(i, order):
                self.system_view[i, j] = self.system_view[j, i] = products[i, j]
        for i in range(output_count):
            for j in range(order):
                self.right_view[i, j] = products[coef_count + i, j]

    def add_target(self, const double[::1] variances not None, const double[:, ::1] loadings not None,
                   double target_weight, double prior_weight, inverse):
        """Add the shrinkage's pseudo-observations, whose outer products sum to `target_weight` times the target."""
        cdef Py_ssize_t output_count = self.output_count, order = self.order, first_factor = self.coef_count
        cdef Py_ssize_t factor_count = order - first_factor
        cdef Py_ssize_t rank = loadings.shape[1], i, j
        for i in range(output_count):
            self.squares_view[i] += target_weight * (variances[i]
                                                     + compute_dot_product(rank, &loadings[i, 0], &loadings[i, 0]))
        if inverse is None:
            return
        cdef const double[:, ::1] posterior_mean_map = inverse.posterior_mean_map, covariance = inverse.covariance
        cdef double[:, ::1] work = np.zeros((output_count + rank, factor_count))
        cdef double* products = &work[0, 0]
        with nogil:
            add_target_product(variances, loadings, target_weight, factor_count, &posterior_mean_map[0, 0],
                               &work[output_count, 0], products)
            for i in range(output_count):
                for j in range(factor_count):
                    self.right_view[i, first_factor + j] += products[i * factor_count + j]
            for i in range(factor_count):
                for j in range(factor_count):
                    self.prior_view[first_factor + i, first_factor + j] = prior_weight * covariance[i, j]
            gemm(True, False, factor_count, factor_count, output_count, 1.0, &posterior_mean_map[0, 0], factor_count,
                 products, factor_count, 1.0, &self.prior_view[first_factor, first_factor], order)

    def solve(self, Py_ssize_t complete_count):
        """Fill in the solutions of the first outputs, which all rows observe."""
        cdef Py_ssize_t order = self.order, i, j
        cdef double[:, :, ::1] work = np.zeros((2, order, order))
        cdef int status
        with nogil:
            for i in range(order):
                work[1, i, i] = 1
                for j in range(order):
                    self.system_view[i, j] += self.prior_view[i, j]
            memcpy(&work[0, 0, 0], &self.system_view[0, 0], order * order * sizeof(double))
            status = gesv(order, &work[0, 0, 0], order, &work[1, 0, 0])
            if status == STATUS_OK:
                gemm(False, True, complete_count, order, order, 1.0, &self.right_view[0, 0], order, &work[1, 0, 0],
                     order, 0.0, &self.solution_view[0, 0], order)
        raise_on_failure(status)

    def solve_incomplete(self, ThreadTeam thread_team not None, const double[:, :, :] systems not None,
                         Py_ssize_t first_output):
        """Fill in the solutions of consecutive outputs. Each one's own system is contiguous, and lacks `prior`."""
        cdef Py_ssize_t order = self.order, count = systems.shape[0]
        cdef SystemBatch batch = SystemBatch(order, <const char*>&systems[0, 0, 0], systems.strides[0],
                                             &self.prior_view[0, 0], &self.solution_view[first_output, 0])
        cdef Reduction reduction = Reduction(_solve_systems, &batch, count, SYSTEMS_PER_TASK, 0,
                                             order * (order + 2) * sizeof(double))
        cdef int status
        with nogil:
            memcpy(batch.solution, &self.right_view[first_output, 0], count * order * sizeof(double))
            status = reduce_rows(&thread_team.team, &reduction, NULL)
        thread_team.raise_if_stopped()
        raise_on_failure(status)

    def compute_residual_squares(self):
        """Return each output's residual sum of squares at its solution."""
        residual_squares = np.empty(self.output_count)
        cdef double[::1] view = residual_squares
        cdef Py_ssize_t i
        for i in range(self.output_count):
            view[i] = self.squares_view[i] - compute_dot_product(self.order, &self.solution_view[i, 0],
                                                                 &self.right_view[i, 0])
        return residual_squares


def accumulate_systems(double[:, ::1] total not None, const double[:, ::1] regressors not None,
                       const double[:, ::1] weighted not None, const double[::1] counts not None,
                       const double[:, :, ::1] covariances, const Py_ssize_t[::1] ends not None):
    """Add the expected cross-products of the rows from each end to the next, and return the total at each end.

    `covariances`, unless it is None, holds those of each row's last regressors.
    """
    cdef Py_ssize_t order = total.shape[0], factor_count = 0 if covariances is None else covariances.shape[1], segment
    cdef Py_ssize_t row, i, j
    systems = np.empty((ends.shape[0] - 1, order, order))
    cdef double[:, :, ::1] view = systems
    with nogil:
        for segment in range(view.shape[0]):
            row = ends[segment]
            gemm(True, False, order, order, ends[segment + 1] - row, 1.0, &weighted[row, 0], order, &regressors[row, 0],
                 order, 1.0, &total[0, 0], order)
            for row in range(ends[segment], ends[segment + 1]):
                for i in range(factor_count):
                    for j in range(factor_count):
                        total[order - factor_count + i,
                              order - factor_count + j] += counts[row] * covariances[row, i, j]
            memcpy(&view[segment, 0, 0], &total[0, 0], order * order * sizeof(double))
    return systems
