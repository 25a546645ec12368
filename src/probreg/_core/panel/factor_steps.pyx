"""One parameter-expanded EM step for a factor scatter. Array shapes are not checked."""

from libc.math cimport fabs, log, sqrt
from libc.string cimport memcpy

import numpy as np

from probreg._core.linalg.blas cimport compute_dot_product, gemm, gesv, raise_on_failure, syevd, trmm
from probreg._core.panel.factor_posterior cimport InverseParts, InverseScatter
from probreg._core.panel.normal_equations cimport add_target_product
from probreg._core.panel.residuals cimport MomentOperator
from probreg._core.runtime.dispatch cimport get_elementary_kernels
from probreg._core.runtime.status cimport STATUS_OK

# The minimum specific variance, relative to the output's. The likelihood may peak at 0 (a Heywood case).
cdef double MIN_VARIANCE = 1e-6
MIN_SPECIFIC_VARIANCE = MIN_VARIANCE
# Steps below this multiple of the distances' rounding error count as 0.
cdef double ROUNDING_MULTIPLE = 200


cdef int _compute_symmetric_root(Py_ssize_t factor_count, double* matrix, bint inverse, double* root) noexcept nogil:
    """A symmetric root does not rotate the factors. Overwrites `matrix` and `factor_count` elements after it."""
    cdef double* values = matrix + factor_count * factor_count
    cdef int status = syevd(factor_count, matrix, values)
    cdef Py_ssize_t i, j
    for i in range(factor_count):
        values[i] = max(values[i], MIN_VARIANCE) ** (-0.25 if inverse else 0.25)
        for j in range(factor_count):
            matrix[i * factor_count + j] *= values[i]
    gemm(True, False, factor_count, factor_count, factor_count, 1.0, matrix, factor_count, matrix, factor_count, 0.0,
         root, factor_count)
    return status


cdef int _regress_factors(const double[:, ::1] system, Py_ssize_t coef_count, double total, double* slopes,
                          double* root, double* work) noexcept nogil:
    """Write the factors' slopes on the design, and the root of their residual covariance."""
    cdef Py_ssize_t order = system.shape[0], factor_count = order - coef_count, i, j
    for j in range(coef_count):
        memcpy(work + j * coef_count, &system[j, 0], coef_count * sizeof(double))
        for i in range(factor_count):
            slopes[i * coef_count + j] = system[j, coef_count + i]
    cdef int status = gesv(coef_count, work, factor_count, slopes)
    if status != STATUS_OK:
        return status
    for i in range(factor_count):
        memcpy(work + i * factor_count, &system[coef_count + i, coef_count], factor_count * sizeof(double))
    gemm(False, False, factor_count, factor_count, coef_count, -1 / total, slopes, coef_count, &system[0, coef_count],
         order, 1 / total, work, factor_count)
    return _compute_symmetric_root(factor_count, work, False, root)


def absorb_expansion(const double[:, ::1] system not None, const double[:, ::1] solution not None,
                     const double[:, :] coef not None, double total):
    """Estimate the factors' regression and covariance, and return the coef and loadings that absorb them."""
    cdef Py_ssize_t output_count = coef.shape[0], coef_count = coef.shape[1], order = system.shape[0]
    cdef Py_ssize_t factor_count = order - coef_count, i, j
    new_coef, loadings = np.empty((output_count, coef_count)), np.empty((output_count, factor_count))
    cdef double[:,
                ::1] coef_view = new_coef, loadings_view = loadings, work = np.empty((order + factor_count + 1, order))
    cdef double* slopes = &work[0, 0]
    cdef double* root = slopes + factor_count * coef_count
    cdef int status
    with nogil:
        status = _regress_factors(system, coef_count, total, slopes, root, &work[factor_count, 0])
        if status == STATUS_OK:
            for i in range(output_count):
                for j in range(coef_count):
                    coef_view[i, j] = coef[i, j] + solution[i, j]
            gemm(False, False, output_count, coef_count, factor_count, 1.0, &solution[0, coef_count], order, slopes,
                 coef_count, 1.0, &coef_view[0, 0], coef_count)
            gemm(False, False, output_count, factor_count, factor_count, 1.0, &solution[0, coef_count], order, root,
                 factor_count, 0.0, &loadings_view[0, 0], factor_count)
    raise_on_failure(status)
    return new_coef, loadings


cdef inline double _update_max_abs(double distance, double difference) noexcept nogil:
    """NaN propagates."""
    return fabs(difference) if fabs(difference) > distance or difference != difference else distance


cdef double _compute_max_difference(Py_ssize_t element_count, const double* before, const double* after) noexcept nogil:
    cdef double distance = 0
    cdef Py_ssize_t i
    for i in range(element_count):
        distance = _update_max_abs(distance, after[i] - before[i])
    return distance


def compute_max_difference(const double[:, ::1] before not None, const double[:, ::1] after not None):
    return _compute_max_difference(before.shape[0] * before.shape[1], &before[0, 0], &after[0, 0])


cdef void _accelerate_variances(const InverseParts* parts, const double* variances, const double* em_step,
                                double* accelerated_step) noexcept nogil:
    """EM's step in a log variance is Newton's times the squared variance ratio, which is slow near a Heywood case."""
    cdef Py_ssize_t output_count = parts.output_count, i
    cdef double newton_step
    for i in range(output_count):
        accelerated_step[i] = em_step[i] / variances[i]
    get_elementary_kernels().log(output_count, accelerated_step, accelerated_step)
    for i in range(output_count):
        newton_step = min(max(accelerated_step[i] / (2 * max(parts.variance_ratios[i], MIN_VARIANCE) ** 2), -1), 1)
        accelerated_step[i] = newton_step if fabs(newton_step) > fabs(accelerated_step[i]) else accelerated_step[i]
    get_elementary_kernels().exp(output_count, accelerated_step, accelerated_step)
    for i in range(output_count):
        accelerated_step[i] = max(variances[i] * accelerated_step[i], MIN_VARIANCE)


cdef double _compute_step_norm(InverseScatter inverse, double step_norm, const double* variances, const double* em_step,
                               const double* accelerated_step) noexcept nogil:
    """`step_norm` is the largest change of a coefficient or a loading."""
    cdef Py_ssize_t i
    for i in range(inverse.parts.output_count):
        step_norm = _update_max_abs(_update_max_abs(step_norm, em_step[i] / variances[i] - 1),
                                    accelerated_step[i] - variances[i])
    return max(step_norm - ROUNDING_MULTIPLE * inverse.rounding, 0)


cdef double _compute_trace(const double[:, ::1] loadings, const double[::1] variances) noexcept nogil:
    cdef double total = compute_dot_product(loadings.shape[0] * loadings.shape[1], &loadings[0, 0], &loadings[0, 0])
    cdef Py_ssize_t i
    for i in range(variances.shape[0]):
        total += variances[i]
    return total


def accelerate_em_step(before, after, double coef_step, InverseScatter inverse not None, bint has_free_scale):
    """Return accelerated variances and the step norm. `before` and `after` are (loadings, variances).

    `after` is the EM estimate, and is rescaled in place if `has_free_scale`.
    """
    cdef const double[:, ::1] old_loadings = before[0]
    cdef const double[::1] variances = before[1]
    cdef double[:, ::1] loadings = after[0]
    cdef Py_ssize_t output_count = variances.shape[0], i, j
    accelerated = np.empty(output_count)
    cdef double[::1] em_step = after[1], accelerated_step = accelerated
    cdef double factor
    _accelerate_variances(&inverse.parts, &variances[0], &em_step[0], &accelerated_step[0])
    # A free scale would increase without bound, to escape the minimum variance.
    if has_free_scale:
        factor = _compute_trace(old_loadings, variances) / _compute_trace(loadings, em_step)
        for i in range(output_count):
            accelerated_step[i] = max(accelerated_step[i] * factor * (accelerated_step[i] > MIN_VARIANCE), MIN_VARIANCE)
            em_step[i] = max(em_step[i] * factor * (em_step[i] > MIN_VARIANCE), MIN_VARIANCE)
            for j in range(loadings.shape[1]):
                loadings[i, j] *= sqrt(factor)
    cdef double step_norm = _update_max_abs(coef_step, compute_max_difference(old_loadings, loadings))
    return accelerated, _compute_step_norm(inverse, step_norm, &variances[0], &em_step[0], &accelerated_step[0])


cdef class MomentSteps:
    """EM at fixed weights and without missing values, where the second moments are sufficient statistics.

    `variances` is their diagonal. A point is the loadings, then the logs of the specific variances.
    """

    cdef MomentOperator moments
    cdef InverseScatter inverse
    cdef const double[::1] diagonal, target_variances
    cdef const double[:, ::1] target_loadings
    cdef double[::1] variances
    cdef double[:, ::1] products, work
    cdef double target_weight, objective, change

    def __init__(self, MomentOperator moments not None, variances, InverseScatter inverse not None, target,
                 double target_weight):
        cdef Py_ssize_t output_count = inverse.parts.output_count, factor_count = inverse.parts.factor_count
        self.moments, self.inverse, self.diagonal, self.target_weight = moments, inverse, variances, target_weight
        self.target_variances, self.target_loadings = target or (np.empty(0), np.empty((0, 0)))
        self.variances, self.products = np.empty(output_count), np.empty((output_count, factor_count))
        self.work = np.empty((max(2 * factor_count + 1, self.target_loadings.shape[1]), factor_count))

    def advance(self, const double[::1] point not None):
        """Return the objective, its rounding error, the step norm, the accelerated point and the EM point."""
        points = np.empty((2, point.shape[0]))
        cdef double[:, ::1] view = points
        cdef int status
        with nogil:
            status = self._advance(&point[0], &view[0, 0], &view[1, 0])
        self.moments.thread_team.raise_if_stopped()
        raise_on_failure(status)
        return self.objective, self.inverse.rounding, self.change, points[0], points[1]

    cdef int _advance(self, const double* point, double* accelerated_step, double* em_step) noexcept nogil:
        cdef Py_ssize_t output_count = self.products.shape[0], factor_count = self.products.shape[1]
        cdef Py_ssize_t element_count = output_count * factor_count, i
        cdef double* variances = &self.variances[0]
        for i in range(output_count):
            variances[i] = min(max(point[element_count + i], log(MIN_VARIANCE)), 100)
        get_elementary_kernels().exp(output_count, variances, variances)
        cdef int status = self.inverse.update(point, variances)
        if status == STATUS_OK:
            status = self.moments.multiply(self.inverse.parts.whitened, &self.products[0, 0])
        if status == STATUS_OK:
            status = self._update_loadings(em_step)
        if status != STATUS_OK:
            return status
        for i in range(output_count):
            em_step[element_count + i] = max(self.diagonal[i]
                                             - compute_dot_product(factor_count, em_step + i * factor_count,
                                                                   em_step + i * factor_count), MIN_VARIANCE)
        _accelerate_variances(&self.inverse.parts, variances, em_step + element_count, accelerated_step + element_count)
        self.change = _compute_step_norm(self.inverse, _compute_max_difference(element_count, point, em_step),
                                         variances, em_step + element_count, accelerated_step + element_count)
        memcpy(accelerated_step, em_step, element_count * sizeof(double))
        get_elementary_kernels().log(output_count, em_step + element_count, em_step + element_count)
        get_elementary_kernels().log(output_count, accelerated_step + element_count, accelerated_step + element_count)
        return STATUS_OK

    cdef int _update_loadings(self, double* loadings) noexcept nogil:
        """Compute the objective, and the outputs' products with the whitened factors."""
        cdef const InverseParts* parts = &self.inverse.parts
        cdef Py_ssize_t output_count = parts.output_count, factor_count = parts.factor_count, i
        cdef double* products = &self.products[0, 0]
        cdef double* root = &self.work[0, 0]
        cdef double* factor_moments = &self.work[factor_count, 0]
        add_target_product(self.target_variances, self.target_loadings, self.target_weight, factor_count,
                           parts.whitened, root, products)
        gemm(True, False, factor_count, factor_count, output_count, 1.0, parts.whitened, factor_count, products,
             factor_count, 0.0, factor_moments, factor_count)
        cdef double squared_distances = compute_dot_product(output_count, &self.diagonal[0], parts.precisions)
        for i in range(factor_count):
            squared_distances -= factor_moments[i * (factor_count + 1)]
            factor_moments[i * (factor_count + 1)] += 1
        self.objective = -(self.inverse.log_det + squared_distances) / 2
        trmm(True, False, factor_count, factor_count, 1.0, parts.root, factor_count, factor_moments, factor_count)
        trmm(False, True, factor_count, factor_count, 1.0, parts.root, factor_count, factor_moments, factor_count)
        cdef int status = _compute_symmetric_root(factor_count, factor_moments, True, root)
        trmm(False, False, factor_count, factor_count, 1.0, parts.root, factor_count, root, factor_count)
        gemm(False, False, output_count, factor_count, factor_count, 1.0, products, factor_count, root, factor_count,
             0.0, loadings, factor_count)
        return status
