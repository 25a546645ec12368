"""Each function of probreg's compiled interface, called on NumPy arrays without the GIL."""

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from probreg cimport cython_api as pr

from types import SimpleNamespace

import numpy as np

KINDS = {
    "normal": pr.NORMAL, "binomial": pr.BINOMIAL, "poisson": pr.POISSON, "gamma": pr.GAMMA, "tweedie": pr.TWEEDIE,
    "inverse_gaussian": pr.INVERSE_GAUSSIAN, "negative_binomial": pr.NEGATIVE_BINOMIAL, "multinomial": pr.MULTINOMIAL,
    "student_t": pr.STUDENT_T,
}
LINKS = {
    "identity": pr.IDENTITY, "log": pr.LOG, "logit": pr.LOGIT, "probit": pr.PROBIT, "cloglog": pr.CLOGLOG,
    "inverse": pr.INVERSE, "sqrt": pr.SQRT,
}
ESTIMATE_MLE = pr.ESTIMATE_MLE
Status = SimpleNamespace(
    OK=pr.OK, COLLINEAR=pr.COLLINEAR, SEPARATED=pr.SEPARATED, SINGULAR_SCATTER=pr.SINGULAR_SCATTER,
    NOT_CONVERGED=pr.NOT_CONVERGED, BAD_ARGUMENT=pr.BAD_ARGUMENT, BAD_DATA=pr.BAD_DATA, NO_MEMORY=pr.NO_MEMORY,
    TOO_LARGE=pr.TOO_LARGE, EXACT_FIT=pr.EXACT_FIT, UNBOUNDED=pr.UNBOUNDED,
)


def get_versions():
    """Return the interface's version when this module was built, and now."""
    return pr.API_VERSION, pr.api_version()


def get_message(int status):
    return pr.status_message(status).decode()


cdef pr.Matrix _view_matrix(array) except *:
    """View a float array of one or two dimensions and any strides."""
    cdef Py_buffer buffer
    if array is None:
        return pr.row_major(NULL, 0, 0)
    cdef int dtype = {"d": pr.FLOAT64, "f": pr.FLOAT32}[array.dtype.char]
    PyObject_GetBuffer(array[:, None] if array.ndim == 1 else array, &buffer, PyBUF_STRIDES)
    cdef pr.Matrix matrix = pr.Matrix(
        buffer.buf, buffer.shape[0], buffer.shape[1], buffer.strides[0], buffer.strides[1], dtype
    )
    PyBuffer_Release(&buffer)
    return matrix


cdef double* _get_address(array, Py_ssize_t size) except? NULL:
    if array is not None and not (array.dtype == float and array.size == size and array.flags.c_contiguous):
        raise ValueError(f"Expected {size} contiguous float64 values.")
    return <double*>_view_matrix(array).data


cdef pr.Data _create_data(X, y, weights, size=None, offset=None) except *:
    return pr.Data(
        _view_matrix(X),
        _view_matrix(y),
        _get_address(weights, len(y)),
        _get_address(size, len(y)),
        _view_matrix(offset),
    )


cdef pr.Family _create_family(str name, link=None, dispersion=None, power=None, df=None, classes=0) except *:
    cdef pr.Family family = pr.default_family(KINDS[name])
    family.link, family.classes = family.link if link is None else LINKS[link], classes
    family.dispersion, family.power, family.df = [pr.ESTIMATE if x is None else x for x in (dispersion, power, df)]
    return family


def fit(X, y, *, family=None, df=None, link=None, dispersion=None, power=None, classes=0, sample_weight=None, size=None,
        offset=None, **options):
    """Fit a GLM if there is a family, and otherwise a t regression, which is normal if df is infinite."""
    cdef pr.Data data = _create_data(X, y, sample_weight, size, offset)
    cdef pr.Family family_spec = _create_family(family or "student_t", link, dispersion, power, df, classes)
    cdef pr.Options settings = {**<dict>pr.default_options(), **options}
    cdef bint is_glm = family is not None, is_normal = df == np.inf
    cdef int status
    outputs = max(classes - (settings.alpha == 0), 1) if is_glm else data.y.columns
    coef, intercept, scatter = np.zeros((outputs, data.X.columns)), np.zeros(outputs), np.zeros((outputs, outputs))
    cdef unsigned char[::1] flags = np.zeros(coef.size + 1, np.uint8)
    cdef pr.Fit result = pr.fit_into(_get_address(coef, coef.size), _get_address(intercept, outputs))
    result.scatter, result.flags = _get_address(scatter, scatter.size), &flags[0]
    with nogil:
        if is_glm:
            status = pr.fit_glm(&data, &family_spec, &settings, &result)
        elif is_normal:
            status = pr.fit_normal(&data, &settings, &result)
        else:
            status = pr.fit_student_t(&data, family_spec.df, &settings, &result)
    return SimpleNamespace(
        status=status, coef=coef, intercept=intercept, scatter=scatter, flags=np.reshape(flags[:-1], coef.shape),
        loglik=result.loglik, df=result.df, dispersion=result.dispersion, power=result.power, deviance=result.deviance,
        n_iter=result.n_iter)


def compute_moments(X, y, coef, level, scatter, double df, *, centre=None, sample_weight=None):
    """Return the weighted products of (1, x - centre, residual), the distances and the log-likelihood."""
    cdef pr.Data data = _create_data(X, y, sample_weight)
    cdef Py_ssize_t features = data.X.columns, outputs = data.y.columns, order = 1 + features + outputs
    cdef pr.Law distribution = pr.Law(
        _get_address(coef, outputs * features),
        _get_address(centre, features),
        _get_address(level, outputs),
        _get_address(scatter, outputs * outputs),
        df,
    )
    products, distances = np.zeros((order, order)), np.zeros(len(y))
    cdef pr.Moments result = pr.Moments(_get_address(products, order * order), _get_address(distances, len(y)), 0, 0)
    cdef int status
    with nogil:
        status = pr.weighted_moments(&data, &distribution, &result)
    return SimpleNamespace(
        status=status, products=products, distances=distances, weight_sum=result.weight_sum, loglik=result.loglik
    )


def compute_derivatives(y, predictors, family, *, link=None, dispersion=None, power=None, df=None, classes=0,
                        bint distributional=False, sample_weight=None, size=None, bint expected=False,
                        bint diagonal=False, int order=2):
    """Return each row's loss and its first `order` derivatives."""
    cdef pr.Data data = _create_data(predictors, y, sample_weight, size)
    cdef pr.Family family_spec = _create_family(family, link, dispersion, power, df, classes)
    cdef Py_ssize_t rows = len(y), count = data.X.columns
    cdef Py_ssize_t information_columns = count if diagonal else count * (count + 1) // 2
    loss = np.zeros(rows)
    score = np.zeros((rows, count)) if order else None
    information = np.zeros((rows, information_columns)) if order > 1 else None
    cdef pr.Derivatives result = pr.Derivatives(
        _get_address(loss, rows),
        _get_address(score, rows * count),
        _get_address(information, rows * information_columns),
        expected,
        diagonal,
        0,
    )
    cdef int status
    family_spec.distributional = distributional
    with nogil:
        status = pr.evaluate_family(&data, &family_spec, &result)
    return SimpleNamespace(status=status, loss=loss, score=score, information=information, total_loss=result.total_loss)


def call_with_nulls():
    """Return the status of each function for NULL arguments."""
    return [
        pr.fit_normal(NULL, NULL, NULL),
        pr.fit_student_t(NULL, 4, NULL, NULL),
        pr.fit_glm(NULL, NULL, NULL, NULL),
        pr.weighted_moments(NULL, NULL, NULL),
        pr.evaluate_family(NULL, NULL, NULL),
    ]
