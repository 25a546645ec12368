"""Mahalanobis distances, t-weighted moments and the log-likelihood under a given normal or t distribution."""

from libc.math cimport INFINITY, M_PI, isfinite, log
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from probreg._core.elliptical.df_search cimport compute_log_density_from_sums
from probreg._core.elliptical.least_squares cimport STATUS_SINGULAR, compute_basis_log_det
from probreg._core.elliptical.moment_pass cimport (
    FIRST_MOMENT, SUM_FIRST, SUM_LOG, SUM_OUTLIER_COUNT, SUM_WEIGHT, WEIGHTING_STUDENT, Basis, MomentRequest,
    count_sums, create_request, run_pass,
)
from probreg._core.linalg.blas cimport trmm
from probreg._core.linalg.factorization cimport TriangularFactor, count_aliased, factor_gram_from, invert_lower
from probreg._core.linalg.triangles cimport mirror_lower
from probreg._core.runtime.blocks cimport allocate_from_arena
from probreg._core.runtime.status cimport STATUS_BAD_INPUT, STATUS_NO_MEMORY, STATUS_OK


cdef int _set_whitening_basis(const EllipticalDistribution* distribution, Basis* basis,
                              unsigned char* dependent) noexcept nogil:
    """Make the basis's z the whitened residual, and leave its u as (1, x - centre)."""
    cdef Py_ssize_t width = basis.width, outputs = basis.outputs, i, j
    cdef TriangularFactor factor = TriangularFactor(outputs, basis.scatter.root, basis.scale + width, dependent)
    cdef int status = factor_gram_from(NULL, &factor, distribution.scatter)
    if status != STATUS_OK or count_aliased(&factor):
        return status if status == STATUS_NO_MEMORY else STATUS_SINGULAR
    invert_lower(NULL, outputs, basis.scatter.root, basis.scatter.inverse)
    for j in range(width):
        basis.shift[j], basis.scale[j] = distribution.centre[j - 1] if j and distribution.centre != NULL else 0, 1
    for i in range(outputs):
        basis.shift[width + i] = distribution.level[i]
        for j in range(1, width):
            basis.negative_coef[i * width + j] = -distribution.coef[i * (width - 1) + j - 1] * basis.scale[width + i]
    basis.intercept, basis.weight_scale, basis.has_coef, basis.scatter.is_active = 1, 1, True, True
    return STATUS_OK


cdef void _write_products(const Basis* basis, const double* whitened, double* products) noexcept nogil:
    cdef Py_ssize_t width = basis.width, outputs = basis.outputs, column_count = width + outputs, i, j
    cdef double* root = basis.scatter.root
    for i in range(outputs):
        for j in range(i + 1):
            root[i * outputs + j] /= basis.scale[width + i]
    memcpy(products, whitened, column_count * column_count * sizeof(double))
    mirror_lower(NULL, column_count, products)
    trmm(False, False, outputs, column_count, 1.0, <const double*>root, outputs, products + width * column_count,
         column_count)
    trmm(True, True, outputs, outputs, 1.0, <const double*>root, outputs, products + width * column_count + width,
         column_count)
    mirror_lower(NULL, column_count, products)


cdef double _compute_loglik(const Basis* basis, double df, const double* sums) noexcept nogil:
    cdef double weight = sums[SUM_WEIGHT], log_det = compute_basis_log_det(basis)
    if df == INFINITY or weight == 0:
        return -0.5 * (weight * (basis.outputs * log(2 * M_PI) + log_det) + sums[SUM_FIRST])
    return weight * compute_log_density_from_sums(df, basis.outputs, log_det, sums + SUM_LOG, weight)


cdef int compute_weighted_moments(const EllipticalRows* rows, const EllipticalDistribution* distribution,
                                  WeightedMoments* moments) noexcept nogil:
    cdef Py_ssize_t width = 1 + rows.features.columns, outputs = rows.outputs.columns, column_count = width + outputs, j
    cdef Basis basis
    memset(&basis, 0, sizeof(basis))
    basis.width, basis.outputs = width, outputs
    cdef MomentRequest request = create_request(&basis, WEIGHTING_STUDENT, distribution.df,
                                                sums_moments=moments.products != NULL)
    request.distances = moments.distances
    cdef Py_ssize_t size = count_sums(&request)
    cdef double* sums = <double*>calloc(size + 2 * column_count + outputs * (column_count + outputs + 1),
                                        sizeof(double))
    if sums == NULL:
        return STATUS_NO_MEMORY
    cdef double* remaining = sums + size
    basis.shift = allocate_from_arena(&remaining, column_count)
    basis.scale = allocate_from_arena(&remaining, column_count)
    basis.negative_coef = allocate_from_arena(&remaining, outputs * width)
    basis.scatter.root = allocate_from_arena(&remaining, outputs * outputs)
    basis.scatter.inverse = allocate_from_arena(&remaining, outputs * outputs)
    status = _set_whitening_basis(distribution, &basis, <unsigned char*>remaining)
    if status == STATUS_OK:
        status = run_pass(NULL, rows, &request, sums)
    for j in range(size if status == STATUS_OK else 0):
        if not isfinite(sums[j]) or sums[SUM_OUTLIER_COUNT]:
            status = STATUS_BAD_INPUT
    if status == STATUS_OK:
        moments.weight_sum, moments.loglik = sums[SUM_WEIGHT], _compute_loglik(&basis, distribution.df, sums)
        if moments.products != NULL:
            _write_products(&basis, sums + FIRST_MOMENT, moments.products)
    free(sums)
    return status
