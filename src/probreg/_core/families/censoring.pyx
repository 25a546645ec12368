"""Censoring and truncation of any family that has one output.

The columns of y are a valid response, the bounds of the outcome, and under truncation the bounds of the recorded
outcomes. The outcome is exact unless its lower bound is less than its upper one.
"""

from libc.math cimport INFINITY, NAN
from libc.string cimport memset

import numpy as np

from probreg._core.families.family cimport (
    INFORMATION_DIAGONAL, INFORMATION_EXPECTED, Derivatives, Family, FamilyBlock, Kernel, evaluate_family,
)
from probreg._core.runtime.blocks cimport allocate_aligned, free_aligned, pad_row_count
from probreg._core.runtime.dispatch cimport get_active_variant


cdef extern from "intervals.h" nogil:
    ctypedef struct IntervalKernels:
        bint has_tails(int) noexcept nogil
        double evaluate_intervals(const Family*, const FamilyBlock*, const Derivatives*) noexcept nogil
    const IntervalKernels* interval_kernels_for(int variant)


cdef enum:
    # The weights, the row indices, and the bounds, response and size that the family of an interval reads.
    INPUT_COLUMNS = 6

# Keeps the odds of a certain interval finite.
cdef double MIN_LOSS = 1e-100
# Heavy truncation removes most of the information, so Newton's method keeps only enough of it for a full rank.
cdef double UNTRUNCATED_FRACTION = 0.02


cdef struct Selection:
    # Some rows of a block, in scratch columns that have the block's stride.
    Py_ssize_t count
    Py_ssize_t* indices
    double* columns


cdef inline Py_ssize_t _count_information_columns(Py_ssize_t predictors, int options) noexcept nogil:
    return predictors if options & INFORMATION_DIAGONAL else predictors * (predictors + 1) // 2


cdef inline void _gather_column(const Selection* selection, const double* source, double* target) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(selection.count):
        target[i] = source[selection.indices[i]]
    memset(target + selection.count, 0, (pad_row_count(selection.count) - selection.count) * sizeof(double))


cdef inline void _add_columns(const Selection* selection, const double* source, Py_ssize_t column_count,
                              Py_ssize_t stride, double sign, double* target) noexcept nogil:
    cdef Py_ssize_t i, k
    for k in range(column_count if target != NULL else 0):
        for i in range(selection.count):
            target[k * stride + selection.indices[i]] += sign * source[k * stride + i]


cdef void _write_score_products(const FamilyBlock* rows, Py_ssize_t predictors, int options, const double* score,
                                const double* loss, double* information) noexcept nogil:
    # Each weighted score has the weight as a factor, and their product needs it once. As the probability tends to 1,
    # the product vanishes faster than the curvature and the steps explode, so it is multiplied by the odds.
    cdef Py_ssize_t a, b, i
    cdef double weight, row_loss
    # The last column holds the divisors until it is overwritten.
    cdef double* divisors = information + (_count_information_columns(predictors, options) - 1) * rows.stride
    for i in range(rows.count):
        weight = 1 if rows.weight == NULL else rows.weight[i]
        row_loss = max(loss[i] / weight, MIN_LOSS)
        divisors[i] = weight * min(row_loss * (1 + 0.5 * row_loss), 1.0)
    for a in range(predictors):
        for b in range(a if options & INFORMATION_DIAGONAL else 0, a + 1):
            for i in range(rows.count):
                information[i] = score[a * rows.stride + i] * (score[b * rows.stride + i] / divisors[i])
            information += rows.stride


cdef double _add_intervals(const Family* interval, const FamilyBlock* rows, const double* bounds,
                           const Selection* selection, double sign, const Derivatives* out) noexcept nogil:
    """Add `sign` times the loss and derivatives of the selected rows' intervals, and return that loss."""
    if selection.count == 0:
        return 0
    cdef Py_ssize_t stride = rows.stride, predictors = interval.predictors, k
    cdef double* y = selection.columns + stride
    cdef double* predictor = y + (INPUT_COLUMNS - 2) * stride
    cdef double* loss = predictor + predictors * stride
    cdef double* score = loss + stride
    cdef double* information = score + predictors * stride
    cdef FamilyBlock selected = FamilyBlock(selection.count, stride, y, predictor, NULL, NULL)
    cdef const double* sources[3]
    sources[0], sources[1], sources[2] = bounds, bounds + stride, rows.y
    for k in range(min(interval.outputs, 3)):
        _gather_column(selection, sources[k], y + k * stride)
    if rows.size != NULL:
        _gather_column(selection, rows.size, y + 3 * stride)
        selected.size = y + 3 * stride
    for k in range(predictors):
        _gather_column(selection, rows.predictor + k * stride, predictor + k * stride)
    if rows.weight != NULL:
        _gather_column(selection, rows.weight, selection.columns)
        selected.weight = selection.columns
    # Fisher's information depends on how censoring points arise, which is unknown. Its substitute here is positive:
    # a censored row has the outer product of its score, and truncation removes nothing.
    cdef bint is_expected = out.information != NULL and out.options & INFORMATION_EXPECTED
    cdef Derivatives terms = Derivatives(loss, NULL, NULL, out.options, NULL)
    if out.score != NULL or out.information != NULL:
        terms.score = score
    if out.information != NULL and not is_expected:
        terms.information = information
    cdef double total = evaluate_family(interval, &selected, &terms)
    if is_expected and sign > 0:
        _write_score_products(&selected, predictors, out.options, score, loss, information)
    _add_columns(selection, loss, 1, stride, sign, out.loss)
    _add_columns(selection, score, predictors, stride, sign, out.score)
    if sign > 0 or not is_expected:
        _add_columns(selection, information, _count_information_columns(predictors, out.options), stride, sign,
                     out.information)
    # A recorded range of probability 0 must not lower the loss.
    return sign * total if total < INFINITY or sign > 0 else NAN


cdef void _blend_score_products(const FamilyBlock* rows, const Selection* selection, Py_ssize_t predictors,
                                const Derivatives* out) noexcept nogil:
    """Replace most of the selected rows' information by the outer product of their score, which includes truncation."""
    cdef double* information = out.information
    cdef double product
    cdef Py_ssize_t a, b, i, row
    for a in range(predictors):
        for b in range(a if out.options & INFORMATION_DIAGONAL else 0, a + 1):
            for i in range(selection.count):
                row = selection.indices[i]
                product = out.score[a * rows.stride + row] * (
                    out.score[b * rows.stride + row] / (1 if rows.weight == NULL else rows.weight[row])
                )
                information[row] = product + UNTRUNCATED_FRACTION * (information[row] - product)
            information += rows.stride


cdef double _evaluate_censored(const Family* family, const FamilyBlock* rows, const Derivatives* out) noexcept nogil:
    cdef const Family* interval = &(<CensoredKernel>family.owner).interval_family
    cdef Py_ssize_t stride = rows.stride, predictors = family.predictors, i
    cdef Py_ssize_t columns = INPUT_COLUMNS + 2 * predictors + 1 + _count_information_columns(predictors, out.options)
    cdef double* scratch = <double*>allocate_aligned(columns * stride * sizeof(double))
    if scratch == NULL:
        return NAN
    cdef Selection selection = Selection(0, <Py_ssize_t*>scratch, scratch + stride)
    cdef const double* bounds = rows.y + stride
    cdef double weight, total
    cdef bint is_selected
    for i in range(rows.count):
        weight = 1 if rows.weight == NULL else rows.weight[i]
        is_selected = (bounds[i] < bounds[stride + i]) & (weight != 0)
        selection.columns[i] = weight * (1 - is_selected)
        selection.indices[selection.count] = i
        selection.count += is_selected
    memset(selection.columns + rows.count, 0, (pad_row_count(rows.count) - rows.count) * sizeof(double))
    cdef Family base = family[0]
    cdef FamilyBlock exact_rows = rows[0]
    base.evaluate, base.fixed_predictors, exact_rows.weight = NULL, 0, selection.columns
    total = evaluate_family(&base, &exact_rows, out)
    total += _add_intervals(interval, rows, bounds, &selection, 1, out)
    if (<CensoredKernel>family.owner).is_truncated:
        bounds, selection.count = bounds + 2 * stride, 0
        for i in range(rows.count):
            selection.indices[selection.count] = i
            is_selected = (bounds[i] > -INFINITY) | (bounds[stride + i] < INFINITY)
            selection.count += is_selected & (rows.weight == NULL or rows.weight[i] != 0)
        total += _add_intervals(interval, rows, bounds, &selection, -1, out)
        if family.empirical and out.score != NULL and out.information != NULL and out.options & INFORMATION_EXPECTED:
            _blend_score_products(rows, &selection, predictors, out)
    free_aligned(scratch)
    return total


cdef double _evaluate_shifted(const Family* family, const FamilyBlock* rows, const Derivatives* out) noexcept nogil:
    cdef double* predictor = <double*>allocate_aligned(family.predictors * rows.stride * sizeof(double))
    if predictor == NULL:
        return NAN
    cdef const double* shift = &(<CensoredKernel>family.owner).shift[0]
    cdef Py_ssize_t k, i
    for k in range(family.predictors):
        for i in range(k * rows.stride, k * rows.stride + pad_row_count(rows.count)):
            predictor[i] = rows.predictor[i] + shift[k]
    cdef FamilyBlock shifted = rows[0]
    shifted.predictor = predictor
    cdef double total = _evaluate_censored(family, &shifted, out)
    free_aligned(predictor)
    return total


cdef double _evaluate_intervals(const Family* family, const FamilyBlock* rows, const Derivatives* out) noexcept nogil:
    return interval_kernels_for(get_active_variant()).evaluate_intervals(family, rows, out)


def has_compiled_tails(Kernel base not None):
    """Return True if the C file of `base` states the family's tails, which `TailKernel` needs."""
    return base.family.distributional and interval_kernels_for(get_active_variant()).has_tails(base.family.kind)


cdef class TailKernel(Kernel):
    """Minus the log probability of an interval under the family of `base`. The outputs are the two bounds."""

    cdef Kernel base

    def __init__(self, Kernel base not None):
        if base.family.outputs != 1 or not has_compiled_tails(base):
            raise ValueError("base must have one output and compiled tails.")
        self.base, self.family = base, base.family
        self.family.outputs, self.family.fixed_predictors, self.family.evaluate = 2, 0, _evaluate_intervals


cdef class CensoredKernel(Kernel):
    """The family of `base`, where an outcome may be known only to lie in an interval.

    The loss of `interval` is minus the log probability of an interval. Its outputs are the two bounds, and then
    optionally the valid response and the exposure or trials.
    """

    cdef Family interval_family
    cdef Kernel base, interval
    cdef bint is_truncated
    cdef const double[::1] shift

    def __init__(self, Kernel base not None, Kernel interval not None, bint is_truncated):
        if base.family.outputs != 1 or interval.family.predictors != base.family.predictors:
            raise ValueError("base must have one output, and as many predictors as interval.")
        self.base, self.interval, self.is_truncated = base, interval, is_truncated
        self.family, self.interval_family = base.family, interval.family
        self.family.owner, self.family.evaluate = <void*>self, _evaluate_censored

    def shift_predictors(self, shift):
        """Add one constant to each predictor before every evaluation."""
        self.shift = np.array(shift, dtype=float).reshape(self.family.predictors)
        self.family.evaluate = _evaluate_shifted
        if self.family.start != NULL:
            self.start = np.subtract(self.base.start, self.shift)
            self.family.start = &self.start[0]

    def raise_if_failed(self):
        """Raise what a callback of `interval` raised while compiled code was calling it."""
        self.interval.raise_if_failed()
