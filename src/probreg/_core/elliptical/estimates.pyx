"""Turn a workspace's solution into an estimate in the data's own units."""

from libc.math cimport INFINITY, M_PI, log
from libc.string cimport memcpy

from probreg._core.elliptical.least_squares cimport STATUS_SINGULAR, add_step, solve_with_refinement, write_root
from probreg._core.elliptical.moment_pass cimport (
    SUM_WEIGHT, WEIGHTING_SAMPLE, Basis, MomentRequest, TriangularMap, create_request,
)
from probreg._core.linalg.blas cimport syrk, trmm
from probreg._core.linalg.factorization cimport TriangularFactor, count_aliased
from probreg._core.linalg.triangles cimport UPPER_MIRROR, UPPER_UNTOUCHED, TriangleScaling, scale_lower
from probreg._core.runtime.status cimport STATUS_OK


cdef void _write_final_root(Workspace* work, const TriangularFactor* factor, const TriangularMap* triangle,
                            const double* units, double* root) noexcept nogil:
    """As `write_root`, but for the shifted and scaled columns themselves, and with zeros where aliased."""
    cdef Py_ssize_t size = factor.size, i
    write_root(work, factor, NULL if triangle.is_active else units, root)
    for i in range(size):
        if factor.aliased[i]:
            root[i * size + i] = 0
    if triangle.is_active:
        trmm(False, False, size, size, 1.0, <const double*>triangle.root, size, root, size)
        scale_lower(work.team, TriangleScaling(size, root, size, 1, units, NULL, root, UPPER_UNTOUCHED))


cdef void write_information(Workspace* work, EllipticalEstimate* estimate) noexcept nogil:
    cdef Py_ssize_t width = work.basis.width, j
    _write_final_root(work, &work.features, &work.basis.features, NULL, estimate.information)
    for j in range(width):
        estimate.information_scale[j] = work.basis.scale[j]
        estimate.aliased[j] = work.dropped[j] = work.features.aliased[j]
        if work.dropped[j]:
            estimate.information[j * width + j] = 1
    estimate.weight_sum = work.sums[SUM_WEIGHT] / work.basis.weight_scale
    work.is_rank_final = True


cdef void _write_coefficients(Workspace* work, EllipticalEstimate* estimate) noexcept nogil:
    cdef const Basis* basis = &work.basis
    cdef Py_ssize_t width = basis.width, features = width - basis.intercept, i, j
    cdef double* negative_coef = work.whitened_step
    cdef double unit
    add_step(work, negative_coef)
    memcpy(estimate.centre, basis.shift + basis.intercept, features * sizeof(double))
    for i in range(basis.outputs):
        unit = 1 / basis.scale[width + i]
        estimate.level[i] = basis.shift[width + i] - negative_coef[i * width] * unit if basis.intercept else 0
        for j in range(basis.intercept, width):
            estimate.coef[i * features + j - basis.intercept] = 0 - negative_coef[i * width + j] * unit * basis.scale[j]


cdef inline double _compute_variance(const Workspace* work, Py_ssize_t output) noexcept nogil:
    """Return a scaled output's residual variance, taking the moments in a whitened basis as near the identity."""
    cdef Py_ssize_t outputs = work.basis.outputs, j
    cdef double variance = work.residual_moments[output * outputs + output]
    cdef const double* root = work.basis.scatter.root + output * outputs
    if work.basis.scatter.is_active:
        variance *= root[output] ** 2
        for j in range(output):
            variance += root[j] ** 2
    return variance


cdef void write_solution(Workspace* work, EllipticalEstimate* estimate) noexcept nogil:
    cdef const Basis* basis = &work.basis
    cdef Py_ssize_t outputs = basis.outputs, i
    cdef double* scatter = estimate.scatter
    cdef double* root = estimate.root
    cdef double* units = work.rounding_errors + basis.width
    cdef double log_det = 0
    cdef bint is_exact
    _write_coefficients(work, estimate)
    for i in range(outputs):
        # An output that the features alone determine gets a variance of exactly 0.
        is_exact = work.dependent[i] and _compute_variance(work, i) <= units[i]
        units[i] = 0 if is_exact else 1 / basis.scale[basis.width + i]
    _write_final_root(work, &work.scatter, &basis.scatter, units, root)
    if basis.scatter.is_active:
        syrk(False, outputs, outputs, 1.0, <const double*>root, outputs, 0.0, scatter, outputs)
        units = NULL
    scale_lower(work.team, TriangleScaling(outputs, scatter, outputs, 1, units, units, scatter, UPPER_MIRROR))
    for i in range(outputs):
        log_det += 2 * log(root[i * outputs + i])
    estimate.df, estimate.n_iter = INFINITY, 1
    estimate.weight_sum = work.sums[SUM_WEIGHT] / basis.weight_scale
    estimate.loglik = -0.5 * estimate.weight_sum * (outputs * (log(2 * M_PI) + 1) + log_det)


cdef int solve_normal(Workspace* work, EllipticalEstimate* estimate) noexcept nogil:
    cdef MomentRequest request = create_request(NULL, WEIGHTING_SAMPLE, INFINITY, sums_moments=True)
    cdef int status = solve_with_refinement(work, &request)
    if status != STATUS_OK:
        return status
    write_information(work, estimate)
    write_solution(work, estimate)
    return STATUS_SINGULAR if count_aliased(&work.scatter) else STATUS_OK
