"""The maximum-likelihood constant predictors of each group of rows, by Newton's method."""

from libc.math cimport NAN, fabs, fmax, isfinite, sqrt
from libc.string cimport memcpy

import numpy as np

from probreg._core.families.family cimport (
    INFORMATION_EXPECTED, INFORMATION_OBSERVED, Derivatives, Family, FamilyBlock, evaluate_family, is_unit_free_link,
)
from probreg._core.families.family_arrays cimport FamilyArrayContext, FamilyRows, plan_blocks, read_block
from probreg._core.linalg.blas cimport potrf, trsm
from probreg._core.runtime.blocks cimport pad_row_count
from probreg._core.runtime.group_tasks cimport run_group_tasks
from probreg._core.runtime.reduction cimport Reduction, reduce_rows
from probreg._core.runtime.status cimport STATUS_NO_MEMORY, STATUS_OK
from probreg._core.runtime.thread_team cimport Team, get_team_size, should_stop


cdef enum:
    MAX_STEPS = 100
    MAX_HALVINGS = 60


cdef struct ConstantFitContext:
    FamilyArrayContext context
    const Py_ssize_t* bounds
    double* predictors
    const double* prior_means  # groups x predictors
    const double* prior_precisions  # one for each predictor
    unsigned char* exists
    double* scratch
    Py_ssize_t block_size, scratch_size
    Py_ssize_t locations  # the first predictors, which give the location or mean
    bint is_unit_free  # whether those are logs or logits
    bint out_of_memory


cdef struct GroupPass:
    ConstantFitContext* groups
    Py_ssize_t group
    Team* team
    const double* point
    int options


cdef FamilyBlock read_constant_block(const FamilyArrayContext* context, Py_ssize_t first, Py_ssize_t count,
                                     const double* point, double* block) noexcept nogil:
    cdef FamilyBlock rows = read_block(context, first, count, block)
    cdef double* column
    cdef double value
    cdef Py_ssize_t k, i
    for k in range(context.family.predictors):
        column, value = <double*>rows.predictor + k * context.stride, point[k]
        for i in range(pad_row_count(count)):
            column[i] = value
    return rows


cdef inline double _sum_column(const double* x, Py_ssize_t count, bint absolute) noexcept nogil:
    cdef double[8] part = [0, 0, 0, 0, 0, 0, 0, 0]
    cdef Py_ssize_t i, lane
    for i in range(0, pad_row_count(count), 8):
        for lane in range(8):
            part[lane] += fabs(x[i + lane]) if absolute else x[i + lane]
    return ((part[0] + part[1]) + (part[2] + part[3])) + ((part[4] + part[5]) + (part[6] + part[7]))


cdef int _add_block_sums(void* pointer, Py_ssize_t first, Py_ssize_t row_count, double* sums,
                         void* scratch) noexcept nogil:
    cdef const GroupPass* evaluation = <GroupPass*>pointer
    cdef const FamilyArrayContext* context = &evaluation.groups.context
    cdef Py_ssize_t count = context.family.predictors, k
    cdef double* results = <double*>scratch + context.inputs * context.stride
    cdef Derivatives out = Derivatives(results, results + context.stride, results + (1 + count) * context.stride,
                                       evaluation.options, NULL)
    cdef FamilyBlock rows = read_constant_block(context, evaluation.groups.bounds[evaluation.group] + first, row_count,
                                                evaluation.point, <double*>scratch)
    sums[1 + count + context.packed] += evaluate_family(&context.family, &rows, &out)
    sums[0] += _sum_column(results, row_count, True)
    for k in range(1, 1 + count + context.packed):
        sums[k] += _sum_column(results + k * context.stride, row_count, False)
    return STATUS_OK


cdef double _evaluate_group(GroupPass* evaluation, const double* point, int options, double* sums) noexcept nogil:
    # Returns the loss. The sums are its absolute value, the score, the packed information and the rows' loss.
    cdef ConstantFitContext* groups = evaluation.groups
    cdef Py_ssize_t count = groups.context.family.predictors, group = evaluation.group, k
    cdef Reduction reduction = Reduction(_add_block_sums, evaluation, groups.bounds[group + 1] - groups.bounds[group],
                                         groups.context.block_rows, 2 + count + groups.context.packed,
                                         groups.block_size * sizeof(double))
    evaluation.point, evaluation.options = point, options
    if reduce_rows(evaluation.team, &reduction, sums) == STATUS_NO_MEMORY:
        groups.out_of_memory = True
        return NAN
    cdef double loss = sums[reduction.sums_size - 1]
    cdef double deviation
    for k in range(count):
        if groups.prior_precisions[k] > 0:
            deviation = point[k] - groups.prior_means[group * count + k]
            loss += 0.5 * groups.prior_precisions[k] * deviation * deviation
            sums[1 + k] -= groups.prior_precisions[k] * deviation
            sums[1 + count + k * (k + 3) // 2] += groups.prior_precisions[k]
    return loss


cdef bint _solve_newton_step(Py_ssize_t count, const double* sums, double* lower, double* scale,
                             double* step) noexcept nogil:
    cdef const double* packed = sums + 1 + count
    cdef Py_ssize_t a, b
    for a in range(count):
        scale[a] = packed[a * (a + 3) // 2]
        if not (scale[a] >= 0 and isfinite(scale[a])):
            return False
        scale[a] = 1 / sqrt(scale[a]) if scale[a] > 0 else 0
        step[a] = sums[1 + a] * scale[a]
        for b in range(a):
            lower[a * count + b] = packed[a * (a + 1) // 2 + b] * scale[a] * scale[b]
        lower[a * count + a] = 1 + 1e-13
    if potrf(count, lower, count) != 0:
        return False
    trsm(False, False, count, 1, 1, <const double*>lower, count, step, 1)
    trsm(False, True, count, 1, 1, <const double*>lower, count, step, 1)
    for a in range(count):
        step[a] *= scale[a]
    return True


cdef bint _fit_group(GroupPass* evaluation, double* point, double* scratch) noexcept nogil:
    cdef const ConstantFitContext* groups = evaluation.groups
    cdef Py_ssize_t count = groups.context.family.predictors, k
    cdef double* step = scratch
    cdef double* trial = step + count
    cdef double* lower = trial + count
    cdef double* sums = lower + count * count
    cdef double loss = _evaluate_group(evaluation, point, INFORMATION_OBSERVED, sums), size = sums[0]
    cdef double decrement, length, max_location_step, trial_loss = 0
    for _ in range(MAX_STEPS):
        if not _solve_newton_step(count, sums, lower, trial, step):
            _evaluate_group(evaluation, point, INFORMATION_EXPECTED, sums)
            if not _solve_newton_step(count, sums, lower, trial, step):
                return False
        decrement, length, max_location_step = 0, 1, 0
        for k in range(count):
            decrement += step[k] * sums[1 + k]
            if k >= groups.locations or groups.is_unit_free:
                length = min(length, (2 + 0.25 * fabs(point[k])) / fabs(step[k]))
            if k < groups.locations and groups.is_unit_free:
                max_location_step = fmax(max_location_step, fabs(step[k]))
        if not isfinite(loss + decrement) or should_stop(<Team*>groups.context.team):
            return False
        # Long steps that do not lower the loss diverge toward a mean of 0 or a probability of 1.
        if decrement <= 1e-11 * size:
            for k in range(count):
                point[k] += length * step[k]
            return max_location_step < 0.01
        for _ in range(MAX_HALVINGS):
            for k in range(count):
                trial[k] = point[k] + length * step[k]
            trial_loss = _evaluate_group(evaluation, trial, INFORMATION_OBSERVED, sums)
            if trial_loss < loss:
                break
            length *= 0.5
        else:
            return decrement < 1e-6 * size and max_location_step < 0.01
        loss = trial_loss
        memcpy(point, trial, count * sizeof(double))
    return False


cdef void _run_group_task(void* pointer, Py_ssize_t group, int worker, Team* team) noexcept nogil:
    cdef ConstantFitContext* groups = <ConstantFitContext*>pointer
    cdef GroupPass evaluation = GroupPass(groups, group, team, NULL, 0)
    groups.exists[group] = _fit_group(&evaluation, groups.predictors + group * groups.context.family.predictors,
                                      groups.scratch + worker * groups.scratch_size)


def fit_constants(FamilyRows rows not None, bounds, start, precisions=0.0):
    """Return the best predictors of each group, groups x predictors, and whether each has a finite maximum.

    Group g is rows `bounds[g]` to `bounds[g + 1]`. The family's loss must be the full negative log-likelihood.
    `precisions` are those of a normal prior on each predictor, centered at the group's start.
    """
    cdef ConstantFitContext groups
    cdef const Py_ssize_t[::1] indices = np.ascontiguousarray(bounds, np.intp)
    cdef Py_ssize_t count = rows.context.family.predictors, total = indices.shape[0] - 1, group
    cdef bint is_valid = indices[0] >= 0 and indices[total] <= rows.context.y.rows
    for group in range(total):
        is_valid &= indices[group] <= indices[group + 1]
    if not is_valid:
        raise ValueError(f"bounds is {bounds}, but must be nondecreasing, from 0 to at most {rows.context.y.rows}.")
    predictors, exists = np.empty((total, count)), np.zeros(total, np.uint8)
    predictors[...] = start
    cdef const double[:, ::1] prior_means = predictors.copy()
    cdef const double[::1] prior_precisions = np.full(count, precisions, float)
    groups.prior_means, groups.prior_precisions = &prior_means[0, 0], &prior_precisions[0]
    groups.context = rows.context
    groups.context.packed = count * (count + 1) // 2
    groups.block_size = plan_blocks(&groups.context)
    groups.scratch_size, groups.out_of_memory = pad_row_count(2 * (count + 1) * (count + 1)), False
    cdef const Family* family = &rows.context.family
    groups.locations = family.locations
    groups.is_unit_free = is_unit_free_link(family.link)
    cdef double[:, ::1] out = predictors, scratch = np.empty((get_team_size(rows.context.team), groups.scratch_size))
    cdef unsigned char[::1] flags = exists
    groups.bounds, groups.predictors = &indices[0], &out[0, 0]
    groups.exists, groups.scratch = &flags[0], &scratch[0, 0]
    cdef int status
    with nogil:
        status = run_group_tasks(rows.context.team, _run_group_task, &groups, groups.bounds, groups.bounds + 1, total)
    rows._check_status(STATUS_NO_MEMORY if groups.out_of_memory else status)
    return predictors, exists.view(bool)
