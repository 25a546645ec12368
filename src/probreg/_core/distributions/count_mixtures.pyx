"""The CRPS of a mixture of counts, summed count by count with Panjer's recursion."""

from libc.math cimport NAN, exp, expm1, fabs, isfinite, log1p, sqrt

import numpy as np

# A row that needs more terms than this is cheaper to integrate over frequencies.
cdef double MAX_TERM_COUNT = 3000
# Below this, the mass at 0 is too close to underflow to start the recursion.
cdef double MIN_LOG_MASS = -600
# The sum ends when every tail is below this fraction of the largest at 0. Above the outcome the terms are squares of
# the tails, and below it they are linear in them.
cdef double SQUARED_TAIL_TOLERANCE = 1e-7, LINEAR_TAIL_TOLERANCE = 1e-12


cdef struct Component:
    double weight, dispersion, rate, mass, tail


cdef double _sum_row(Component* components, Py_ssize_t count, double first_tail, double outcome) noexcept nogil:
    cdef double total = max(-outcome, 0.0), max_tail = first_tail, k = 0, tail, reciprocal, fraction_below
    cdef Component* component
    cdef Py_ssize_t j
    while max_tail > first_tail * (LINEAR_TAIL_TOLERANCE if k < outcome else SQUARED_TAIL_TOLERANCE):
        if k > 2 * MAX_TERM_COUNT:
            return NAN
        tail, max_tail, reciprocal = 0, 0, 1 / (k + 1)
        for j in range(count):
            component = components + j
            tail += component.weight * component.tail
            component.mass *= component.rate * max(1 + component.dispersion * k, 0) * reciprocal
            component.tail -= component.mass
            max_tail = max(max_tail, fabs(component.tail))
        fraction_below = min(max(outcome - k, 0.0), 1.0)
        total += fraction_below * (1 - tail) * (1 - tail) + (1 - fraction_below) * tail * tail
        k += 1
    return total + max(outcome - k, 0.0)


def sum_count_crps(const double[:, :, ::1] parameters not None, const double[::1] outcomes not None):
    """Return each row's CRPS, or NaN if its counts are too large or its outcome is not finite.

    `parameters` is 4 x components x rows: the weights, the means, the dispersions, and the factors on the masses of
    positive counts. A component is negative binomial, or binomial with the dispersion -1 / trials.
    """
    if parameters.shape[0] != 4 or parameters.shape[2] != outcomes.shape[0]:
        raise ValueError(f"parameters has the shape {np.shape(parameters)}, expected (4, components, {len(outcomes)}).")
    cdef const double[:, ::1] weights = parameters[0], means = parameters[1]
    cdef const double[:, ::1] dispersions = parameters[2], factors = parameters[3]
    cdef Py_ssize_t count = means.shape[0], row_count = means.shape[1], i, j
    result = np.full(row_count, np.nan)
    cdef double[::1] out = result
    cdef double[::1] scratch = np.empty((count + 1) * sizeof(Component) // sizeof(double))
    cdef Component* components = <Component*>&scratch[0]
    cdef double mean, excess, log_mass, max_tail
    with nogil:
        for i in range(row_count):
            max_tail = 0
            for j in range(count):
                mean = means[j, i]
                excess = dispersions[j, i] * mean
                log_mass = -mean * (log1p(excess) / excess if excess else 1)
                if not (
                    log_mass > MIN_LOG_MASS
                    and 0 <= factors[j, i] < 1e100
                    and mean + 6 * sqrt(mean * (1 + excess)) + 16 * excess < MAX_TERM_COUNT
                ):
                    break
                components[j] = Component(
                    weight=weights[j, i], dispersion=dispersions[j, i], rate=mean / (1 + excess),
                    mass=factors[j, i] * exp(log_mass), tail=-factors[j, i] * expm1(log_mass),
                )
                max_tail = max(max_tail, components[j].tail)
            else:
                out[i] = _sum_row(components, count, max_tail, outcomes[i]) if isfinite(outcomes[i]) else NAN
    return result
