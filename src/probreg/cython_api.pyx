"""The interface for compiled callers, which cython_api.pxd declares. It only checks and translates."""

from libc.math cimport INFINITY, NAN, rint
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from probreg._core.elliptical.least_squares cimport STATUS_SINGULAR, STATUS_UNBOUNDED, EllipticalEstimate
from probreg._core.families.family_by_row cimport RowMajorEvaluator, evaluate_by_row
from probreg._core.glm.dense_fit cimport DenseRows, fit_dense
from probreg._core.runtime.status cimport STATUS_NO_MEMORY, STATUS_NOT_CONVERGED, STATUS_OK

from probreg._core.elliptical cimport distribution_moments, moment_pass
from probreg._core.elliptical cimport solver as elliptical_solver
from probreg._core.families cimport family as kernels
from probreg._core.families cimport family_arrays
from probreg._core.glm cimport fit_arguments
from probreg._core.glm.penalty cimport Penalty
from probreg._core.runtime cimport blocks
from probreg._core.runtime.blocks cimport allocate_from_arena

from probreg._core.families.family import MAX_CLASS_COUNT, MAX_JOINT_OUTPUT_COUNT
from probreg._runtime.threads import blas_guard
from probreg._validation import MAX_MATRIX_ORDER


cdef enum:
    T_MAX_ITER = 500
    GLM_MAX_ITER = 100

cdef Py_ssize_t MAX_ORDER = MAX_MATRIX_ORDER, MAX_CLASSES = MAX_CLASS_COUNT, MAX_JOINT_OUTPUTS = MAX_JOINT_OUTPUT_COUNT

# The public numbers never change, even if the kernels' do.
cdef int[9] KERNEL_KINDS = [
    kernels.find_family_kind(name)
    for name in (b"normal", b"binomial", b"poisson", b"gamma", b"inverse_gaussian", b"tweedie", b"negative_binomial",
                 b"multinomial", b"elliptical")
]
cdef int[7] KERNEL_LINKS = [
    kernels.LINK_IDENTITY, kernels.LINK_LOG, kernels.LINK_LOGIT, kernels.LINK_PROBIT, kernels.LINK_CLOGLOG,
    kernels.LINK_INVERSE, kernels.LINK_SQRT]


def serial_blas():
    """Return a context that holds BLAS at one thread. Enter it around a parallel loop that calls this interface."""
    return blas_guard


cdef int api_version() noexcept nogil:
    return API_VERSION


cdef const char* status_message(int status) noexcept nogil:
    if status == BAD_ARGUMENT:
        return "An argument is NULL, has the wrong shape, is out of range, or does not apply to this model."
    if status == BAD_DATA:
        return "A row holds a NaN, an infinity or a value outside its domain, or no row has weight."
    if status == NO_MEMORY:
        return "Memory ran out."
    if status == TOO_LARGE:
        return "There are more coefficients, outputs or classes than the limit allows."
    if status == EXACT_FIT:
        return "No Student t fit exists: the residual covariance is singular. Add rows, or drop repeated outputs."
    if status == UNBOUNDED:
        return "No Student t fit exists: the scatter collapses. Pass a fixed, larger df."
    if not 0 <= status < 2 * NOT_CONVERGED:
        return "This is not a status."
    if status & NOT_CONVERGED:
        return "The fit did not converge. Raise max_iter, or set alpha."
    if status & SINGULAR_SCATTER:
        return "The residual covariance is singular. The coefficients are right."
    if status & SEPARATED:
        return "A coefficient is infinite, and the result is the limiting fit."
    if status & COLLINEAR:
        return "X is collinear. Later columns have the coefficient 0, and the fitted values are right."
    return "Success."


cdef Options default_options() noexcept nogil:
    return Options(True, 0, 0, 1e-8, 0)


cdef Family default_family(int kind) noexcept nogil:
    cdef kernels.Family kernel
    kernel.kind = KERNEL_KINDS[kind if NORMAL <= kind <= STUDENT_T else <int>POISSON]
    cdef int link = IDENTITY
    while KERNEL_LINKS[link] != kernels.get_family_properties(&kernel).default_link:
        link += 1
    return Family(kind, link, ESTIMATE, ESTIMATE, ESTIMATE, 0, False)


cdef bint _is_matrix(const Matrix* matrix, Py_ssize_t rows) noexcept nogil:
    cdef size_t element_bytes = sizeof(double) if matrix.cell == FLOAT64 else sizeof(float)
    return matrix.columns == 0 or (
        matrix.columns > 0 and matrix.rows == rows and matrix.data != NULL and FLOAT64 <= matrix.cell <= FLOAT32
        and (<size_t>matrix.data | <size_t>matrix.row_stride | <size_t>matrix.column_stride) % element_bytes == 0)


cdef blocks.Matrix _view_matrix(const Matrix* matrix) noexcept nogil:
    if matrix.columns == 0:
        return blocks.Matrix(NULL, 0, 0, 0, 0, blocks.ELEMENT_FLOAT64)
    return blocks.Matrix(
        <const char*>matrix.data,
        matrix.rows,
        matrix.columns,
        matrix.row_stride,
        matrix.column_stride,
        blocks.ELEMENT_FLOAT64 if matrix.cell == FLOAT64 else blocks.ELEMENT_FLOAT32,
    )


cdef blocks.Matrix _view_vector(const double* values, Py_ssize_t rows) noexcept nogil:
    cdef Matrix matrix = row_major(values, rows, values != NULL)
    return _view_matrix(&matrix)


cdef int _check_data(const Data* data, bint accepts_size, Py_ssize_t offsets, bint needs_weight) noexcept nogil:
    cdef Py_ssize_t i
    cdef bint is_valid = True, has_weight = False
    if data == NULL or data.y.rows < 1 or data.y.columns < 1 or (data.size != NULL and not accepts_size):
        return BAD_ARGUMENT
    if not (_is_matrix(&data.X, data.y.rows) and _is_matrix(&data.y, data.y.rows)):
        return BAD_ARGUMENT
    if not _is_matrix(&data.offset, data.y.rows) or data.offset.columns not in (0, offsets):
        return BAD_ARGUMENT
    if data.X.columns >= MAX_ORDER or data.y.columns > MAX_ORDER:
        return TOO_LARGE
    if data.weights == NULL:
        return OK
    for i in range(data.y.rows):
        is_valid &= (data.weights[i] >= 0) & (data.weights[i] < INFINITY)
        has_weight |= data.weights[i] > 0
    return OK if is_valid and (has_weight or not needs_weight) else BAD_DATA


cdef bint _read_options(const Options* provided, int max_iter, Options* options) noexcept nogil:
    options[0] = default_options() if provided == NULL else provided[0]
    options.fit_intercept = options.fit_intercept != 0
    options.max_iter = min(options.max_iter or max_iter, 1 << 30)
    return (
        0 <= options.alpha < INFINITY
        and 0 <= options.l1_ratio <= 1
        and 0 < options.tol < INFINITY
        and options.max_iter > 0
    )


cdef int _translate_status(int status) noexcept nogil:
    if status == STATUS_OK:
        return OK
    if status == STATUS_NOT_CONVERGED:
        return NOT_CONVERGED
    return NO_MEMORY if status == STATUS_NO_MEMORY else BAD_DATA


cdef moment_pass.EllipticalRows _create_elliptical_rows(const Data* data) noexcept nogil:
    cdef moment_pass.EllipticalRows rows = moment_pass.EllipticalRows(
        _view_matrix(&data.X), _view_matrix(&data.y), data.weights
    )
    rows.features.rows = data.y.rows
    return rows


cdef bint _has_fractional_weights(const Data* data) noexcept nogil:
    """Such weights are relative, as under weight_type="auto"."""
    cdef Py_ssize_t i
    for i in range(0 if data.weights == NULL else data.y.rows):
        if data.weights[i] != rint(data.weights[i]):
            return True
    return False


cdef int _write_elliptical(const EllipticalEstimate* estimate, Py_ssize_t features, Py_ssize_t outputs, bint intercept,
                           Fit* fit) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef double centered
    cdef int warning_flags = OK
    for i in range(outputs):
        centered = 0
        for j in range(features):
            centered += estimate.coef[i * features + j] * estimate.centre[j]
            warning_flags |= COLLINEAR if estimate.aliased[intercept + j] else OK
            if fit.flags != NULL:
                fit.flags[i * features + j] = COLLINEAR if estimate.aliased[intercept + j] else OK
        if fit.intercept != NULL:
            fit.intercept[i] = estimate.level[i] - centered
    if fit.coef != NULL:
        memcpy(fit.coef, estimate.coef, outputs * features * sizeof(double))
    if fit.scatter != NULL:
        memcpy(fit.scatter, estimate.scatter, outputs * outputs * sizeof(double))
    fit.loglik, fit.df, fit.n_iter = estimate.loglik, estimate.df, estimate.n_iter
    fit.dispersion = fit.power = fit.deviance = NAN
    return warning_flags


cdef int fit_normal(const Data* data, const Options* options, Fit* fit) noexcept nogil:
    return fit_student_t(data, INFINITY, options, fit)


cdef int fit_student_t(const Data* data, double df, const Options* options, Fit* fit) noexcept nogil:
    cdef Options checked_options
    if fit == NULL or not (df > 0 or df == ESTIMATE or df == ESTIMATE_MLE):
        return BAD_ARGUMENT
    if not _read_options(options, T_MAX_ITER, &checked_options) or checked_options.l1_ratio:
        return BAD_ARGUMENT
    cdef int status = _check_data(data, False, 0, True)
    if status != OK:
        return status
    cdef Py_ssize_t features = data.X.columns, outputs = data.y.columns
    cdef Py_ssize_t width = features + checked_options.fit_intercept
    cdef double* memory = <double*>calloc(outputs * (features + 1 + 2 * outputs) + width * (width + 3), sizeof(double))
    if memory == NULL:
        return NO_MEMORY
    cdef double* arena = memory
    cdef EllipticalEstimate estimate
    memset(&estimate, 0, sizeof(estimate))
    estimate.coef = allocate_from_arena(&arena, outputs * features)
    estimate.centre = allocate_from_arena(&arena, features)
    estimate.scatter = allocate_from_arena(&arena, outputs * outputs)
    estimate.root = allocate_from_arena(&arena, outputs * outputs)
    estimate.information = allocate_from_arena(&arena, width * width)
    estimate.information_scale = allocate_from_arena(&arena, width)
    estimate.level = allocate_from_arena(&arena, outputs)
    estimate.aliased = <unsigned char*>arena

    cdef moment_pass.MomentSource source = moment_pass.create_memory_source(_create_elliptical_rows(data))
    cdef elliptical_solver.EllipticalOptions settings = elliptical_solver.EllipticalOptions(
        checked_options.fit_intercept,
        checked_options.alpha,
        max(df, 0),
        checked_options.tol,
        checked_options.max_iter,
        df == ESTIMATE,
        0,
        0,
    )
    if settings.adjusts_df:
        elliptical_solver.count_observations(&source.rows, _has_fractional_weights(data), &settings)
    status = elliptical_solver.fit_elliptical(NULL, &source, &settings, NULL, &estimate)
    if status == STATUS_SINGULAR:
        status = SINGULAR_SCATTER if df == INFINITY else EXACT_FIT
    else:
        status = UNBOUNDED if status == STATUS_UNBOUNDED else _translate_status(status)
    if status >= 0:
        status |= _write_elliptical(&estimate, features, outputs, checked_options.fit_intercept, fit)
    free(memory)
    return status


cdef inline bint _has_dispersion(const kernels.FamilyProperties* properties) noexcept nogil:
    return properties.has_scale_dispersion or properties.has_shape_dispersion


cdef inline bint _accepts_size(const kernels.Family* kernel) noexcept nogil:
    cdef const kernels.FamilyProperties* properties = kernels.get_family_properties(kernel)
    return not (properties.is_categorical or properties.is_joint)


cdef int _read_family(const Family* family, kernels.Family* kernel) noexcept nogil:
    """Describe a GLM family. Return the flags of the shape parameters to estimate, or a negative status."""
    cdef int estimate = 0
    if family == NULL or not (NORMAL <= family.kind <= STUDENT_T and IDENTITY <= family.link <= SQRT):
        return BAD_ARGUMENT
    memset(kernel, 0, sizeof(kernels.Family))
    kernel.kind, kernel.link = KERNEL_KINDS[family.kind], KERNEL_LINKS[family.link]
    kernel.predictors, kernel.outputs, kernel.dispersion, kernel.power, kernel.df = 1, 1, 1, 1.5, INFINITY
    cdef const kernels.FamilyProperties* properties = kernels.get_family_properties(kernel)
    if properties.is_categorical:
        if family.classes < 2 or family.link != LOGIT:
            return BAD_ARGUMENT
        if family.classes > MAX_CLASSES:
            return TOO_LARGE
        kernel.classes, kernel.predictors = family.classes, family.classes - 1
    if family.dispersion == ESTIMATE:
        estimate = kernels.ESTIMATE_DISPERSION if _has_dispersion(properties) else 0
    elif _has_dispersion(properties) and (
        0 < family.dispersion < INFINITY or (family.dispersion == 0 and properties.has_shape_dispersion)
    ):
        kernel.dispersion = family.dispersion
    elif family.dispersion != 1:
        return BAD_ARGUMENT
    if family.power == ESTIMATE:
        return estimate | (kernels.ESTIMATE_POWER if properties.has_power else 0)
    kernel.power = family.power
    return estimate if properties.has_power and 1 < family.power < 2 else BAD_ARGUMENT


cdef inline int _translate_flags(unsigned char flags) noexcept nogil:
    return (COLLINEAR if flags & fit_arguments.IS_ALIASED else OK) | (SEPARATED if flags & fit_arguments.IS_SEPARATED
                                                                      else OK)


cdef int _write_glm(const fit_arguments.FitOutput* output, const kernels.Family* kernel, Py_ssize_t features,
                    bint intercept, Fit* fit) noexcept nogil:
    cdef Py_ssize_t width = features + intercept, k, j
    cdef double common = 0
    cdef int warning_flags = OK
    if intercept and kernel.predictors == kernel.classes:
        for k in range(kernel.predictors):
            common += output.coef[k * width] / kernel.predictors
    for k in range(kernel.predictors):
        for j in range(width):
            # With a predictor for every class, one intercept is always redundant.
            warning_flags |= _translate_flags(output.flags[k * width + j]) & (SEPARATED if j < intercept else -1)
        for j in range(features if fit.flags != NULL else 0):
            fit.flags[k * features + j] = _translate_flags(output.flags[k * width + intercept + j])
        if fit.coef != NULL:
            memcpy(fit.coef + k * features, output.coef + k * width + intercept, features * sizeof(double))
        if fit.intercept != NULL:
            fit.intercept[k] = output.coef[k * width] - common if intercept else 0
    fit.loglik, fit.deviance, fit.n_iter = output.summary.loglik, output.summary.deviance, output.n_iter
    fit.df, fit.dispersion = NAN, kernel.dispersion
    fit.power = kernel.power if kernels.get_family_properties(kernel).has_power else NAN
    return warning_flags


cdef int fit_glm(const Data* data, const Family* family, const Options* options, Fit* fit) noexcept nogil:
    cdef Options checked_options
    cdef kernels.Family kernel
    cdef int estimate = _read_family(family, &kernel)
    if estimate < 0:
        return estimate
    cdef const kernels.FamilyProperties* properties = kernels.get_family_properties(&kernel)
    if fit == NULL or properties.is_joint or family.distributional:
        return BAD_ARGUMENT
    if not _read_options(options, GLM_MAX_ITER, &checked_options):
        return BAD_ARGUMENT
    if properties.is_categorical and checked_options.alpha:
        kernel.predictors = kernel.classes
    cdef int status = _check_data(data, _accepts_size(&kernel), kernel.predictors, True)
    if status != OK or data.y.columns != 1:
        return status or BAD_ARGUMENT
    cdef Py_ssize_t width = data.X.columns + checked_options.fit_intercept, size = width * kernel.predictors, j
    if size > MAX_ORDER:
        return TOO_LARGE
    cdef double* memory = <double*>calloc(5 * size + 1, sizeof(double))
    if memory == NULL:
        return NO_MEMORY
    cdef fit_arguments.FitOptions settings
    cdef fit_arguments.FitOutput output
    memset(&settings, 0, sizeof(settings))
    memset(&output, 0, sizeof(output))
    settings.tol, settings.max_iter, settings.estimate = checked_options.tol, checked_options.max_iter, estimate
    output.coef, output.scale = memory + 2 * size, memory + 3 * size
    output.flags = <unsigned char*>(memory + 4 * size)
    cdef Penalty penalty = Penalty(size=size, ridge=memory, lasso=memory + size, has_lasso=checked_options.l1_ratio > 0)
    if checked_options.alpha:
        for j in range(size):
            if j % width >= checked_options.fit_intercept:
                memory[j] = checked_options.alpha * (1 - checked_options.l1_ratio)
                memory[size + j] = checked_options.alpha * checked_options.l1_ratio
        settings.penalty = &penalty
    cdef DenseRows rows = DenseRows(
        _view_matrix(&data.X), _view_matrix(&data.y), _view_matrix(&data.offset), data.weights, data.size
    )
    status = _translate_status(fit_dense(&rows, checked_options.fit_intercept, &kernel, &settings, &output))
    if status >= 0:
        status |= _write_glm(&output, &kernel, data.X.columns, checked_options.fit_intercept, fit)
    free(memory)
    return status


cdef int weighted_moments(const Data* data, const Law* law, Moments* moments) noexcept nogil:
    cdef int status = _check_data(data, False, 0, False)
    if status != OK:
        return status
    if moments == NULL or law == NULL or not law.df > 0 or law.level == NULL or law.scatter == NULL:
        return BAD_ARGUMENT
    if law.coef == NULL and data.X.columns:
        return BAD_ARGUMENT
    cdef moment_pass.EllipticalRows rows = _create_elliptical_rows(data)
    cdef distribution_moments.EllipticalDistribution distribution = distribution_moments.EllipticalDistribution(
        law.coef, law.centre, law.level, law.scatter, law.df
    )
    cdef distribution_moments.WeightedMoments result = distribution_moments.WeightedMoments(
        moments.products, moments.distances, 0, 0
    )
    status = distribution_moments.compute_weighted_moments(&rows, &distribution, &result)
    if status == STATUS_OK:
        moments.weight_sum, moments.loglik = result.weight_sum, result.loglik
    return BAD_ARGUMENT if status == STATUS_SINGULAR else _translate_status(status)


cdef int _read_evaluated_family(const Family* family, const Data* data, kernels.Family* kernel) noexcept nogil:
    cdef int estimate = _read_family(family, kernel)
    if estimate < 0 or data == NULL:
        return min(estimate, <int>BAD_ARGUMENT)
    cdef Py_ssize_t outputs = data.y.columns
    cdef const kernels.FamilyProperties* properties = kernels.get_family_properties(kernel)
    kernel.distributional = family.distributional or properties.is_joint
    if properties.is_joint or (properties.is_gaussian and family.distributional and family.link == IDENTITY):
        if outputs > MAX_JOINT_OUTPUTS:
            return TOO_LARGE
        kernel.kind, kernel.outputs = KERNEL_KINDS[<int>STUDENT_T], outputs
        kernel.predictors = outputs * (outputs + 3) // 2
        if properties.is_joint:
            kernel.df = 1 if family.df == ESTIMATE else family.df
            kernel.predictors += family.df == ESTIMATE
        if family.link != IDENTITY or not kernel.df > 0:
            return BAD_ARGUMENT
    elif family.distributional and _has_dispersion(properties):
        kernel.predictors = 2
    elif properties.is_categorical and data.X.columns == family.classes:
        kernel.predictors = family.classes
    elif properties.has_shape_dispersion and estimate:
        return BAD_ARGUMENT
    if estimate & kernels.ESTIMATE_POWER or data.X.columns != kernel.predictors or outputs != kernel.outputs:
        return BAD_ARGUMENT
    return _check_data(data, _accepts_size(kernel), 0, False)


cdef int evaluate_family(const Data* data, const Family* family, Derivatives* derivatives) noexcept nogil:
    cdef family_arrays.FamilyArrayContext context
    memset(&context, 0, sizeof(context))
    cdef int status = BAD_ARGUMENT if derivatives == NULL else _read_evaluated_family(family, data, &context.family)
    if status != OK:
        return status
    context.y, context.predictor = _view_matrix(&data.y), _view_matrix(&data.X)
    context.weight, context.size = _view_vector(data.weights, data.y.rows), _view_vector(data.size, data.y.rows)
    cdef RowMajorEvaluator out = RowMajorEvaluator(
        derivatives.loss, derivatives.score, derivatives.information, derivatives.expected, derivatives.diagonal, 0
    )
    status = evaluate_by_row(&context, &out)
    derivatives.total_loss = out.total_loss
    return _translate_status(status)
