"""A family's loss, score and information on a block of rows."""

from libc.math cimport INFINITY, NAN, fabs, fmax, fmin, isfinite, log, log1p, sqrt
from libc.string cimport memcpy, memset, strcmp

import numpy as np

from probreg._core.runtime.blocks cimport pad_row_count
from probreg._core.runtime.dispatch cimport get_active_variant


cdef extern from "family.h" nogil:
    enum:
        MAX_CLASSES, MAX_JOINT_OUTPUTS, VARIANT_BASELINE
    ctypedef struct FamilyKernels:
        int kind_count
        const FamilyProperties* get_properties(int) noexcept nogil
        double evaluate_family(const Family*, const FamilyBlock*, const Derivatives*) noexcept nogil
        void add_summary(const Family*, const FamilyBlock*, int, double*) noexcept nogil
        Py_ssize_t find_invalid_response(const Family*, const FamilyBlock*) noexcept nogil
        void write_dispersion_terms(const Family*, double*) noexcept nogil
        void invert_probability_link(int, Py_ssize_t, const double*, double*, double*) noexcept nogil
    const FamilyKernels* family_kernels_for(int variant)

cdef enum:
    MAX_FIXED_PREDICTORS = 64

LINKS = ("identity", "log", "logit", "probit", "cloglog", "inverse", "sqrt")
DISPERSION_FLAG, POWER_FLAG = ESTIMATE_DISPERSION, ESTIMATE_POWER
MAX_CLASS_COUNT, MAX_JOINT_OUTPUT_COUNT = MAX_CLASSES, MAX_JOINT_OUTPUTS


cdef inline const FamilyKernels* get_kernels() noexcept nogil:
    return family_kernels_for(get_active_variant())


cdef const FamilyProperties* get_family_properties(const Family* family) noexcept nogil:
    # They are the same in every variant.
    return family_kernels_for(VARIANT_BASELINE).get_properties(family.kind)


cdef int find_family_kind(const char* name) noexcept nogil:
    cdef const FamilyKernels* kernels = family_kernels_for(VARIANT_BASELINE)
    cdef int kind
    for kind in range(kernels.kind_count):
        if strcmp(kernels.get_properties(kind).name, name) == 0:
            return kind
    return -1


KINDS = tuple([get_kernels().get_properties(kind).name.decode() for kind in range(get_kernels().kind_count)])
cdef dict KIND_BY_NAME = {name: find_family_kind(name.encode()) for name in KINDS}


cdef class Kernel:
    """Holds a family for compiled code."""

    def __init__(self, str kind, str link, Py_ssize_t predictors=1, Py_ssize_t outputs=1, *, Py_ssize_t classes=0,
                 bint distributional=False, double dispersion=1, double power=1.5, double df=INFINITY,
                 bint empirical=False, start=None, callbacks=None, str base="normal", str shape_link="identity",
                 bounds=None):
        if kind not in KIND_BY_NAME or base not in KIND_BY_NAME:
            raise ValueError(f"kind is {kind!r} and base is {base!r}, but the kernels are {', '.join(KIND_BY_NAME)}.")
        self.family = Family(
            kind=KIND_BY_NAME[kind], link=LINKS.index(link), base_kind=KIND_BY_NAME[base],
            shape_link=LINKS.index(shape_link), distributional=distributional, predictors=predictors, outputs=outputs,
            locations=outputs, classes=classes, dispersion=dispersion, power=power, df=df, empirical=empirical,
            start=NULL, bounds=NULL, fixed_predictors=0, owner=<void*>self, has_precision_weights=False, evaluate=NULL)
        if get_family_properties(&self.family).is_categorical:
            self.family.locations = predictors
        if classes > MAX_CLASSES:
            raise ValueError(f"classes is {classes}, and the kernel's limit is {MAX_CLASSES}.")
        if outputs > MAX_JOINT_OUTPUTS and not get_family_properties(&self.family).is_user_defined:
            raise ValueError(f"outputs is {outputs}, and the kernel's limit is {MAX_JOINT_OUTPUTS}.")
        if start is not None:
            self.start = np.array(start, dtype=float).reshape(predictors)
            self.family.start = &self.start[0]
        if bounds is not None:
            self.bounds = np.array(bounds, dtype=float).reshape(2 * predictors)
            self.family.bounds = &self.bounds[0]
        self.callbacks = callbacks

    def fix_predictors(self, indices):
        """Make solvers leave the predictors at `indices` at their starting values."""
        cdef unsigned long long bit = 1
        cdef int index
        for index in indices:
            if not 0 <= index < min(self.family.predictors, MAX_FIXED_PREDICTORS):
                raise ValueError(f"index is {index}, but the family has {self.family.predictors} predictors.")
            self.family.fixed_predictors |= bit << index

    def enable_precision_weights(self):
        """Make the summary of a GLM family treat a row of weight w as the average of w outcomes.

        A distributional family with a scale or a dispersion counts the row once, and divides its dispersion by w.
        """
        self.family.has_precision_weights = True

    def raise_if_failed(self):
        """Raise what a family written in Python raised while compiled code was calling it."""
        error, self.error = self.error, None
        if error is not None:
            raise error


def compute_binary_probabilities(str link, predictor):
    """Return the probabilities of the outcomes 0 and 1, each to full precision, on the first axis of one array."""
    values = np.asarray(predictor, dtype=float)
    result = np.empty((2, values.size))
    cdef const double[::1] x = values.ravel() if values.flags.aligned else values.flatten()
    cdef double[:, ::1] out = result
    cdef int code = LINKS.index(link)
    with nogil:
        get_kernels().invert_probability_link(code, x.shape[0], &x[0], &out[1, 0], &out[0, 0])
    return result.reshape((2, *values.shape))


def invert_probability_link(str link, predictor):
    """Return the probability and its complement, each to full precision."""
    probabilities = compute_binary_probabilities(link, predictor)
    return probabilities[1, ...], probabilities[0, ...]


cdef object _view_columns(const double* block, Py_ssize_t columns, const FamilyBlock* rows):
    return np.asarray(<double[:columns * rows.stride]><double*>block).reshape(columns, -1)[:, :rows.count].T


cdef void _write_columns(double* block, values, is_active, weight, const FamilyBlock* rows) except *:
    cdef Py_ssize_t column
    for column in range(values.shape[1]):
        memset(block + column * rows.stride, 0, pad_row_count(rows.count) * sizeof(double))
    _view_columns(block, values.shape[1], rows)[is_active] = values * weight[:, None]


cdef double _evaluate_in_python(const Family* family, const FamilyBlock* rows,
                                const Derivatives* out) noexcept with gil:
    cdef Kernel kernel = <Kernel>family.owner
    if kernel.error is not None:
        return NAN
    try:
        weight = np.ones(rows.count) if rows.weight == NULL else _view_columns(rows.weight, 1, rows)[:, 0]
        is_active = weight != 0
        weight = weight[is_active]
        with np.errstate(all="ignore"):
            loss, score, information = kernel.callbacks.evaluate_rows(
                _view_columns(rows.y, family.outputs, rows)[is_active],
                _view_columns(rows.predictor, family.predictors, rows)[is_active],
                2 if out.information != NULL else out.score != NULL, bool(out.options & INFORMATION_DIAGONAL))
            if out.loss != NULL:
                _write_columns(out.loss, loss[:, None], is_active, weight, rows)
            if out.score != NULL:
                _write_columns(out.score, score, is_active, weight, rows)
            if out.information != NULL:
                _write_columns(out.information, information, is_active, weight, rows)
            return (loss * weight).sum()
    except BaseException as error:
        kernel.error = error
        return NAN


cdef void _fix_derivatives(const Family* family, const FamilyBlock* rows, const Derivatives* out,
                           Py_ssize_t index) noexcept nogil:
    cdef size_t column_bytes = pad_row_count(rows.count) * sizeof(double)
    cdef bint is_diagonal = out.options & INFORMATION_DIAGONAL
    cdef Py_ssize_t other, row
    if out.score != NULL:
        memset(out.score + index * rows.stride, 0, column_bytes)
    if out.information == NULL:
        return
    for other in range(0 if is_diagonal else family.predictors):
        row = max(index, other)
        memset(out.information + (row * (row + 1) // 2 + min(index, other)) * rows.stride, 0, column_bytes)
    cdef double* diagonal = out.information + (index if is_diagonal else index * (index + 3) // 2) * rows.stride
    for row in range(rows.count):
        diagonal[row] = 1 if rows.weight == NULL else rows.weight[row]


cdef double evaluate_family(const Family* family, const FamilyBlock* rows, const Derivatives* out) noexcept nogil:
    cdef double loss
    cdef Py_ssize_t index
    if family.evaluate != NULL:
        loss = family.evaluate(family, rows, out)
    elif get_family_properties(family).is_user_defined:
        loss = _evaluate_in_python(family, rows, out)
    else:
        loss = get_kernels().evaluate_family(family, rows, out)
    for index in range(min(family.predictors, MAX_FIXED_PREDICTORS) if family.fixed_predictors else 0):
        if family.fixed_predictors >> index & 1:
            _fix_derivatives(family, rows, out, index)
    return loss


cdef Py_ssize_t find_invalid_response(const Family* family, const FamilyBlock* rows) noexcept nogil:
    return get_kernels().find_invalid_response(family, rows)


cdef void add_start_sums(const Family* family, const FamilyBlock* rows, double* sums) noexcept nogil:
    cdef Py_ssize_t i
    cdef double weight, size, y, total = 0, count = 0
    cdef const FamilyProperties* properties = get_family_properties(family)
    cdef bint has_trials = properties.has_trials, is_categorical = properties.is_categorical
    for i in range(rows.count):
        weight = 1 if rows.weight == NULL else rows.weight[i]
        size = 1 if rows.size == NULL else rows.size[i]
        y = rows.y[i]
        if weight == 0 or size == 0:
            continue
        total += weight * y * (size if has_trials else 1)
        count += weight * size
        if is_categorical and 0 <= y < family.classes:
            sums[<Py_ssize_t>y] += weight
    if not is_categorical:
        sums[0] += total
        sums[1] += count


cdef double _apply_link(int link, double mean) noexcept nogil:
    if link == LINK_LOG:
        return log(mean)
    if link == LINK_LOGIT or link == LINK_PROBIT:
        # A start need only be close, and a multiple of the logit is close to the probit.
        return log(mean / (1 - mean)) / (1 if link == LINK_LOGIT else sqrt(2.5 - 0.4 * log(4 * mean * (1 - mean))))
    if link == LINK_CLOGLOG:
        return log(-log1p(-mean))
    return 1 / mean if link == LINK_INVERSE else sqrt(mean) if link == LINK_SQRT else mean


cdef void _start_multinomial(const Family* family, const double* sums, double* predictor) noexcept nogil:
    cdef Py_ssize_t k
    cdef double min_count = INFINITY, reference = 0
    for k in range(family.classes):
        if sums[k] > 0:
            min_count = fmin(min_count, sums[k])
    for k in range(family.predictors):
        predictor[k] = log(fmax(sums[k], 0.5 * min_count))
        reference += predictor[k] / family.classes
    if family.predictors < family.classes:
        reference = log(fmax(sums[family.predictors], 0.5 * min_count))
    for k in range(family.predictors):
        predictor[k] -= reference


cdef void compute_start_predictor(const Family* family, const double* sums, double* predictor) noexcept nogil:
    cdef const FamilyProperties* properties = get_family_properties(family)
    cdef double mean, margin
    if family.start != NULL:
        memcpy(predictor, family.start, family.predictors * sizeof(double))
        return
    if properties.is_categorical:
        _start_multinomial(family, sums, predictor)
        return
    mean, margin = sums[0] / sums[1], fmax(0.5 / (1 + sums[1]), 1e-12)
    if not properties.is_gaussian or (family.link != LINK_IDENTITY and family.link != LINK_INVERSE):
        mean = fabs(mean)
    if not isfinite(mean) or (mean == 0 and not is_quadratic(family)):
        mean = margin
    if mean >= 1 and (properties.has_trials or is_probability_link(family.link)):
        mean = 1 - margin
    predictor[0] = _apply_link(family.link, mean)


cdef void add_summary(const Family* family, const FamilyBlock* rows, int estimate, double* sums) noexcept nogil:
    cdef Derivatives no_output = Derivatives(NULL, NULL, NULL, 0, NULL)
    cdef Py_ssize_t i
    cdef const FamilyProperties* properties = get_family_properties(family)
    if not (family.distributional or properties.is_categorical or properties.is_user_defined):
        get_kernels().add_summary(family, rows, estimate, sums)
        return
    sums[SUM_DEVIANCE] += 2 * evaluate_family(family, rows, &no_output)
    sums[SUM_PEARSON] = NAN
    for i in range(rows.count):
        sums[SUM_WEIGHT] += 1 if rows.weight == NULL else rows.weight[i]


cdef void write_dispersion_terms(const Family* family, double* terms) noexcept nogil:
    get_kernels().write_dispersion_terms(family, terms)
