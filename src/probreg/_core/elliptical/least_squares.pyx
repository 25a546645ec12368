"""Least squares with the accuracy of QR, at the cost of one pass when the problem is well conditioned."""

from libc.math cimport INFINITY, fabs, isfinite, ldexp, log, sqrt
from libc.string cimport memcpy, memset

from probreg._core.elliptical.moment_pass cimport (
    FIRST_MOMENT, SUM_FINAL_WEIGHT, TriangularMap, choose_origin, count_pass_bytes,
)
from probreg._core.linalg.blas cimport gemm, syrk, trmm
from probreg._core.linalg.factorization cimport (
    estimate_condition_number, factor_gram_with_thresholds, invert_lower, solve_backward, solve_forward,
)
from probreg._core.linalg.triangles cimport (
    UPPER_MIRROR, UPPER_UNTOUCHED, UPPER_ZERO, TriangleScaling, scale_and_subtract, scale_lower,
)
from probreg._core.runtime.blocks cimport allocate_from_arena, free_aligned
from probreg._core.runtime.reduction cimport allocate_large
from probreg._core.runtime.status cimport STATUS_BAD_INPUT, STATUS_NO_MEMORY, STATUS_OK


cdef enum:
    MAX_REFINEMENTS = 12
    MAX_RECENTERINGS = 24
    RANGE_SHIFT = 600  # the power of two that brings any square that left float64's range back into it

# The square roots of the largest amplification of rounding errors that a solution may have.
cdef double MAX_AMPLIFICATION = 200
cdef double MAX_SCATTER_AMPLIFICATION = 1000
cdef double MAX_FLOAT32_AMPLIFICATION = 100
# Bounds on rounding, with a margin: of arithmetic on centered columns, and of stored values relative to their offset.
cdef double ARITHMETIC_ROUNDING = 4e-15
cdef double STORAGE_ROUNDING = 4e-16


cdef Py_ssize_t count_basis_elements(const Basis* basis) noexcept nogil:
    return basis.outputs * basis.width + 2 * basis.width * basis.width + 2 * basis.outputs * basis.outputs


cdef void assign_basis_buffers(Basis* basis, double* memory) noexcept nogil:
    basis.negative_coef = allocate_from_arena(&memory, basis.outputs * basis.width)
    basis.features.root = allocate_from_arena(&memory, basis.width * basis.width)
    basis.features.inverse = allocate_from_arena(&memory, basis.width * basis.width)
    basis.scatter.root = allocate_from_arena(&memory, basis.outputs * basis.outputs)
    basis.scatter.inverse = memory


cdef int open_workspace(Workspace* work, Team* team, const MomentSource* source, bint intercept, double alpha,
                        EllipticalEstimate* estimate) noexcept nogil:
    cdef Basis* basis = &work.basis
    cdef Py_ssize_t width = source.rows.features.columns + intercept, outputs = source.rows.outputs.columns
    cdef Py_ssize_t column_count = width + outputs, j
    work.team, work.source, work.alpha = team, source, alpha
    basis.intercept, basis.width, basis.outputs = intercept, width, outputs
    basis.scratch_bytes = count_pass_bytes(team, &source.rows, basis) if source.in_memory else 0
    cdef Py_ssize_t element_count = (FIRST_MOMENT + column_count * (column_count + 8 + 2 * width) + outputs * width
                                     + count_basis_elements(basis))
    work.memory = basis.scratch = allocate_large(basis.scratch_bytes + element_count * sizeof(double))
    if work.memory == NULL:
        return STATUS_NO_MEMORY
    cdef double* memory = <double*>(<char*>work.memory + basis.scratch_bytes)
    work.sums = allocate_from_arena(&memory, FIRST_MOMENT + column_count * column_count)
    basis.shift, basis.scale = allocate_from_arena(&memory, column_count), allocate_from_arena(&memory, column_count)
    work.norms = allocate_from_arena(&memory, column_count)
    work.rounding_errors = allocate_from_arena(&memory, column_count)
    work.row_factors = allocate_from_arena(&memory, column_count)
    work.thresholds = allocate_from_arena(&memory, column_count)
    work.dropped = <unsigned char*>allocate_from_arena(&memory, column_count)
    work.dependent = work.dropped + width
    work.features = TriangularFactor(width, allocate_from_arena(&memory, width * width),
                                     allocate_from_arena(&memory, width), work.dropped + column_count)
    work.scatter = TriangularFactor(outputs, estimate.root, allocate_from_arena(&memory, outputs),
                                    work.dependent + column_count)
    work.residual_moments = estimate.scatter
    work.step = allocate_from_arena(&memory, outputs * width)
    work.whitened_step = allocate_from_arena(&memory, outputs * width)
    work.scratch = allocate_from_arena(&memory, column_count * width)
    assign_basis_buffers(basis, memory)
    for j in range(column_count):
        work.norms[j] = 1
    reset_basis(work)
    return choose_origin(&source.rows, basis)


cdef void close_workspace(Workspace* work) noexcept nogil:
    free_aligned(work.memory)


cdef void reset_basis(Workspace* work) noexcept nogil:
    work.basis.has_coef = work.basis.features.is_active = work.basis.scatter.is_active = work.is_rank_final = False
    memset(work.dropped, 0, work.basis.width + work.basis.outputs)


cdef inline double* _get_moment(const Workspace* work, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    return work.sums + FIRST_MOMENT + row * (work.basis.width + work.basis.outputs) + column


cdef inline double _get_mean_square(const Workspace* work, Py_ssize_t column) noexcept nogil:
    return _get_moment(work, column, column)[0] / work.sums[SUM_FINAL_WEIGHT]


cdef TriangleScaling _describe_means(const Workspace* work, Py_ssize_t first, Py_ssize_t size, double* destination,
                                     int upper) noexcept nogil:
    """Describe a copy of a diagonal block of the moments, divided by the total weight."""
    return TriangleScaling(size, _get_moment(work, first, first), work.basis.width + work.basis.outputs,
                           1 / work.sums[SUM_FINAL_WEIGHT], NULL, NULL, destination, upper)


cdef void _copy_cross_moments(const Workspace* work, double* destination) noexcept nogil:
    """Copy the means of z u'."""
    cdef Py_ssize_t width = work.basis.width, i, j
    cdef double factor = 1 / work.sums[SUM_FINAL_WEIGHT]
    for i in range(work.basis.outputs):
        for j in range(width):
            destination[i * width + j] = _get_moment(work, width + i, j)[0] * factor


cdef void _add_ridge(Workspace* work) noexcept nogil:
    """Add the moments of rows that have one feature each, and outputs of zero."""
    cdef const Basis* basis = &work.basis
    cdef Py_ssize_t width = basis.width, outputs = basis.outputs, i, j
    cdef double* features = work.scratch
    cdef double* residuals = work.scratch + width * width
    cdef double root
    for j in range(width):
        root = 0 if j < basis.intercept else min(sqrt(work.alpha) * basis.scale[j], 1e140)
        if not basis.features.is_active:
            work.features.lower[j * width + j] += root * root
        for i in range(width if basis.features.is_active else 0):
            features[i * width + j] = basis.features.inverse[i * width + j] * root
        for i in range(outputs if basis.has_coef else 0):
            residuals[i * width + j] = basis.negative_coef[i * width + j] * root * root
    if basis.features.is_active:
        syrk(False, width, width, 1.0, <const double*>features, width, 1.0, work.features.lower, width)
    if not basis.has_coef:
        return
    if basis.scatter.is_active:
        trmm(False, False, outputs, width, 1.0, <const double*>basis.scatter.inverse, outputs, residuals, width)
    if basis.features.is_active:
        trmm(True, True, outputs, width, 1.0, <const double*>basis.features.inverse, width, residuals, width)
    for i in range(outputs * width):
        work.step[i] += residuals[i]


cdef void _subtract_ridge_fit(Workspace* work) noexcept nogil:
    """Subtract S V' + V S' from the outputs' moments, where S is the step and V = E{z u'} - S E{u u'} / 2."""
    cdef Py_ssize_t width = work.basis.width, outputs = work.basis.outputs
    cdef double* gram = work.scratch
    cdef double* half = work.scratch + width * width
    scale_lower(work.team, _describe_means(work, 0, width, gram, UPPER_MIRROR))
    _copy_cross_moments(work, half)
    gemm(False, False, outputs, width, width, -0.5, <const double*>work.step, width, <const double*>gram, width, 1.0,
         half, width)
    scale_lower(work.team, _describe_means(work, width, outputs, work.residual_moments, UPPER_MIRROR))
    gemm(False, True, outputs, outputs, width, -1.0, <const double*>work.step, width, <const double*>half, width, 1.0,
         work.residual_moments, outputs)
    gemm(False, True, outputs, outputs, width, -1.0, <const double*>half, width, <const double*>work.step, width, 1.0,
         work.residual_moments, outputs)


cdef void _set_output_rounding(Workspace* work, const Basis* basis, bint includes_storage) noexcept nogil:
    """Set the squared rounding errors of the residuals."""
    cdef Py_ssize_t width = basis.width, i, j
    cdef double terms
    for i in range(basis.outputs):
        terms = work.norms[width + i] ** 2
        for j in range(width if basis.has_coef else 0):
            terms += (basis.negative_coef[i * width + j] * work.norms[j]) ** 2
        work.rounding_errors[width + i] = terms * ARITHMETIC_ROUNDING ** 2
        if includes_storage:
            work.rounding_errors[width + i] += (STORAGE_ROUNDING * basis.shift[width + i] * basis.scale[width + i]) ** 2


cdef inline double _map_rounding_error(const TriangularMap* triangle, Py_ssize_t size, const double* rounding_errors,
                                       Py_ssize_t row) noexcept nogil:
    cdef Py_ssize_t j
    cdef double total = 0
    if not triangle.is_active:
        return rounding_errors[row]
    for j in range(row + 1):
        total += triangle.inverse[row * size + j] ** 2 * rounding_errors[j]
    return total


cdef double estimate_rounding_error(Workspace* work, const Basis* basis, bint includes_storage) noexcept nogil:
    cdef Py_ssize_t i
    cdef double largest = 0
    _set_output_rounding(work, basis, includes_storage)
    for i in range(basis.outputs):
        largest = max(largest, _map_rounding_error(&basis.scatter, basis.outputs, work.rounding_errors + basis.width,
                                                   i))
    return sqrt(largest)


cdef bint _decouple_column(Team* team, TriangularMap* triangle, Py_ssize_t size, Py_ssize_t column) noexcept nogil:
    """Make later coordinates independent of a column that is only rounding error. Return True if any changed."""
    cdef Py_ssize_t i
    cdef bint changed = False
    for i in range(column + 1, size if triangle.is_active else 0):
        changed = changed or triangle.root[i * size + column] != 0
        triangle.root[i * size + column] = 0
    if changed:
        invert_lower(team, size, triangle.root, triangle.inverse)
    return changed


cdef bint _drop_aliased_features(Workspace* work) noexcept nogil:
    """Flag the features whose residual is only rounding error. Return whether that changed the basis."""
    cdef Basis* basis = &work.basis
    cdef Py_ssize_t width = basis.width, j
    cdef bint changed = False
    for j in range(width):
        work.rounding_errors[j] = ((ARITHMETIC_ROUNDING * work.norms[j]) ** 2
                                   + (STORAGE_ROUNDING * basis.shift[j] * basis.scale[j]) ** 2)
        work.thresholds[j] = _map_rounding_error(&basis.features, width, work.rounding_errors, j)
        if not work.dropped[j] and work.features.lower[j * width + j] <= work.thresholds[j]:
            work.dropped[j] = True
            changed = _decouple_column(work.team, &basis.features, width, j) or changed or _has_nonzero_coef(basis, j)
    if changed:
        basis.has_coef = basis.scatter.is_active = False
        memset(work.dependent, 0, basis.outputs)
    return changed


cdef bint _has_nonzero_coef(const Basis* basis, Py_ssize_t feature) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(basis.outputs if basis.has_coef else 0):
        if basis.negative_coef[i * basis.width + feature] != 0:
            return True
    return False


cdef bint _drop_dependent_outputs(Workspace* work) noexcept nogil:
    """Flag the outputs whose residual is rounding error, and set `cancellation`. Return True if the basis changed."""
    cdef Basis* basis = &work.basis
    cdef Py_ssize_t outputs = basis.outputs, j
    cdef double before, after, max_ratio = 1
    cdef bint changed = False
    _set_output_rounding(work, basis, True)
    for j in range(outputs):
        before, after = _get_mean_square(work, basis.width + j), max(work.residual_moments[j * outputs + j], 0)
        work.thresholds[basis.width + j] = _map_rounding_error(&basis.scatter, outputs,
                                                               work.rounding_errors + basis.width, j)
        if work.dependent[j]:
            continue
        if after + 1e-10 * before <= work.thresholds[basis.width + j]:
            work.dependent[j] = True
            changed = _decouple_column(work.team, &basis.scatter, outputs, j) or changed
        else:
            max_ratio = max(max_ratio, before / after)
    work.cancellation = sqrt(max_ratio)
    return changed


cdef int _factor_moments(Team* team, TriangularFactor* factor, const double* gram, const double* thresholds,
                         const unsigned char* known, double* amplification) noexcept nogil:
    """Factor without the known columns. The amplification is infinite if any other column is aliased."""
    cdef Py_ssize_t j
    memcpy(factor.aliased, known, factor.size)
    cdef int status = factor_gram_with_thresholds(team, factor, gram, thresholds)
    if status != STATUS_OK:
        return status
    amplification[0] = estimate_condition_number(factor, factor.size) if factor.size > 1 else 1
    for j in range(factor.size):
        if factor.aliased[j] and not known[j]:
            amplification[0] = INFINITY
    return STATUS_OK


cdef int solve_moments(Workspace* work) noexcept nogil:
    cdef Py_ssize_t width = work.basis.width, outputs = work.basis.outputs
    scale_lower(work.team, _describe_means(work, 0, width, work.features.lower, UPPER_UNTOUCHED))
    _copy_cross_moments(work, work.step)
    if work.alpha:
        _add_ridge(work)
    if not work.is_rank_final and _drop_aliased_features(work):
        return STATUS_STALE
    cdef int status = _factor_moments(work.team, &work.features, work.features.lower, NULL if work.is_rank_final
                                      else work.thresholds, work.dropped, &work.feature_amplification)
    if status != STATUS_OK:
        return status
    solve_forward(&work.features, work.step, outputs)
    memcpy(work.whitened_step, work.step, outputs * width * sizeof(double))
    solve_backward(&work.features, work.step, outputs)
    if work.alpha:
        _subtract_ridge_fit(work)
    else:
        scale_and_subtract(work.team, _describe_means(work, width, outputs, work.residual_moments, UPPER_UNTOUCHED),
                           work.whitened_step, width)
    if _drop_dependent_outputs(work):
        return STATUS_STALE
    work.scatter.size = outputs
    return _factor_moments(work.team, &work.scatter, work.residual_moments, work.thresholds + width, work.dependent,
                           &work.scatter_amplification)


cdef void write_root(Workspace* work, const TriangularFactor* factor, const double* units, double* root) noexcept nogil:
    """Write the root of the moments that were factored, with its rows times `units` unless that is NULL."""
    cdef Py_ssize_t i
    for i in range(factor.size):
        work.row_factors[i] = (1 if units == NULL else units[i]) / factor.scale[i]
    scale_lower(work.team, TriangleScaling(factor.size, factor.lower, factor.size, 1, work.row_factors, NULL, root,
                                           UPPER_UNTOUCHED if root == factor.lower else UPPER_ZERO))


cdef void _compose_map(Workspace* work, const TriangularMap* triangle, const TriangularFactor* factor,
                       TriangularMap* out) noexcept nogil:
    """Multiply a triangle's root by the root of the moments that were found in its coordinates."""
    cdef Py_ssize_t size = factor.size
    cdef double* root = out.inverse if triangle.is_active else out.root
    write_root(work, factor, NULL, root)
    if triangle.is_active:
        trmm(False, False, size, size, 1.0, <const double*>triangle.root, size, root, size)
        memcpy(out.root, root, size * size * sizeof(double))
    invert_lower(work.team, size, out.root, out.inverse)
    out.is_active = True


cdef void add_step(const Workspace* work, double* negative_coef) noexcept nogil:
    cdef const Basis* basis = &work.basis
    cdef Py_ssize_t width = basis.width, outputs = basis.outputs, i
    memcpy(work.scratch, work.step, outputs * width * sizeof(double))
    if basis.features.is_active:
        trmm(True, False, outputs, width, 1.0, <const double*>basis.features.inverse, width, work.scratch, width)
    if basis.scatter.is_active:
        trmm(False, False, outputs, width, 1.0, <const double*>basis.scatter.root, outputs, work.scratch, width)
    for i in range(outputs * width):
        negative_coef[i] = (basis.negative_coef[i] if basis.has_coef else 0) - work.scratch[i]


cdef void update_basis(Workspace* work, Basis* out, bint features, bint scatter) noexcept nogil:
    cdef Py_ssize_t width = work.basis.width, j
    add_step(work, out.negative_coef)
    out.has_coef = work.basis.outputs > 0
    if features:
        _compose_map(work, &work.basis.features, &work.features, &out.features)
        for j in range(width if work.is_rank_final else 0):
            if work.dropped[j]:
                memset(out.features.inverse + j * width, 0, width * sizeof(double))
    if scatter:
        _compose_map(work, &work.basis.scatter, &work.scatter, &out.scatter)


cdef bint needs_feature_whitening(const Workspace* work) noexcept nogil:
    return not work.feature_amplification <= MAX_AMPLIFICATION


cdef bint _rescale_columns(Workspace* work, int attempt) noexcept nogil:
    """Change the scale of columns whose squares overflowed or may have underflowed. Return whether there were any."""
    cdef Basis* basis = &work.basis
    cdef Py_ssize_t j
    cdef double square
    cdef bint changed = False
    for j in range(basis.intercept, basis.width + basis.outputs):
        square = _get_mean_square(work, j)
        if attempt == 0 and not square < 1e250 and basis.scale[j] > 1e-120:
            basis.scale[j], changed = ldexp(basis.scale[j], -RANGE_SHIFT), True
        elif attempt == 0 and square < 1e-250 and basis.shift[j] == 0 and basis.scale[j] < 1e120:
            basis.scale[j], changed = ldexp(basis.scale[j], RANGE_SHIFT), True
        elif attempt == 1 and square == 0 and basis.shift[j] == 0:
            basis.scale[j] = 1
    return changed


cdef bint _recenter_columns(Workspace* work) noexcept nogil:
    """Move shifts that are far enough from the weighted mean to cause cancellation. Return True if any moved."""
    cdef Basis* basis = &work.basis
    cdef Py_ssize_t j
    cdef double mean, new_shift
    cdef bint changed = False
    for j in range(1, basis.width + basis.outputs if basis.intercept else 0):
        mean = _get_moment(work, j, 0)[0] / _get_moment(work, 0, 0)[0]
        new_shift = basis.shift[j] + mean / basis.scale[j]
        if mean * mean > 0.9999 * _get_mean_square(work,
                                                   j) and fabs(new_shift - basis.shift[j]) > 1e-15 * fabs(new_shift):
            basis.shift[j], changed = new_shift, True
    return changed


cdef int _run_first_pass(Workspace* work, const MomentRequest* request) noexcept nogil:
    """Compute the moments of the shifted and scaled columns, and repeat if the shifts or scales were poor."""
    cdef Py_ssize_t j
    cdef int attempt, status
    for attempt in range(MAX_RECENTERINGS):
        status = work.source.run(work.source, work.team, request, work.sums)
        if status != STATUS_OK:
            return status
        if request.use_float32 or attempt == MAX_RECENTERINGS - 1 or not (_rescale_columns(work, attempt)
                                                                          or _recenter_columns(work)):
            break
    for j in range(work.basis.width + work.basis.outputs):
        work.norms[j] = sqrt(_get_mean_square(work, j))
        if not isfinite(work.norms[j]):
            return STATUS_BAD_INPUT
    return STATUS_OK


cdef inline bint _has_few_rows(const Workspace* work) noexcept nogil:
    """Return True if the number of rows alone makes the scatter singular."""
    cdef Py_ssize_t needed = work.basis.outputs, j
    for j in range(work.basis.intercept if work.alpha else work.basis.width):
        needed += not work.dropped[j]
    return work.source.row_count < needed and work.scatter_amplification == INFINITY


cdef int _try_float32(Workspace* work, MomentRequest* request) noexcept nogil:
    cdef Py_ssize_t j
    cdef int status
    if work.is_rank_final:
        status = work.source.run(work.source, work.team, request, work.sums)
    else:
        status = _run_first_pass(work, request)
    if status == STATUS_OK:
        status = solve_moments(work)
    request.use_float32 = (status == STATUS_OK and work.feature_amplification <= MAX_FLOAT32_AMPLIFICATION
                           and work.cancellation * work.scatter_amplification <= MAX_FLOAT32_AMPLIFICATION)
    for j in range(0 if not work.is_rank_final else work.basis.width, work.basis.width + work.basis.outputs):
        request.use_float32 = request.use_float32 and not work.dropped[j]
        work.dropped[j] = False
    return STATUS_OK if status == STATUS_BAD_INPUT or status == STATUS_STALE else status


cdef int solve_with_refinement(Workspace* work, MomentRequest* request) noexcept nogil:
    cdef int attempt = -1, status
    cdef bint is_location_accurate
    request.basis = &work.basis
    request.use_float32 = request.use_float32 and not (work.basis.features.is_active or work.basis.scatter.is_active)
    if request.use_float32:
        status = _try_float32(work, request)
        if request.use_float32 or status != STATUS_OK:
            return status
    while True:
        attempt += 1
        if attempt == 0 and not work.is_rank_final:
            status = _run_first_pass(work, request)
        else:
            status = work.source.run(work.source, work.team, request, work.sums)
        if status == STATUS_OK:
            status = solve_moments(work)
        if status == STATUS_STALE:
            continue
        is_location_accurate = not needs_feature_whitening(work) and work.cancellation <= MAX_AMPLIFICATION
        if status != STATUS_OK or attempt >= MAX_REFINEMENTS or is_location_accurate and (
                work.cancellation * work.scatter_amplification <= MAX_SCATTER_AMPLIFICATION or _has_few_rows(work)):
            return status
        update_basis(work, &work.basis, needs_feature_whitening(work), is_location_accurate)


cdef double compute_basis_log_det(const Basis* basis) noexcept nogil:
    cdef Py_ssize_t j
    cdef double total = 0
    for j in range(basis.outputs):
        total += log(basis.scatter.root[j * basis.outputs + j] / basis.scale[basis.width + j])
    return 2 * total
