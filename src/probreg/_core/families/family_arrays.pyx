"""A family's kernel applied to NumPy arrays, for callers in Python."""

from libc.string cimport memcpy

import numpy as np

from probreg._core.families.family cimport (
    INFORMATION_DIAGONAL, INFORMATION_EXPECTED, SUMMARY_SIZE, Derivatives, Family, FamilyBlock, Kernel, add_start_sums,
    add_summary, compute_start_predictor, evaluate_family, find_invalid_response,
)
from probreg._core.families.family_shape cimport FamilySummary, fit_shape
from probreg._core.runtime.blocks cimport Matrix, compute_block_stride, pack_rows, view_matrix
from probreg._core.runtime.reduction cimport BlockTask, Reduction, reduce_rows
from probreg._core.runtime.status cimport STATUS_BAD_INPUT, STATUS_NO_MEMORY, STATUS_OK, STATUS_STOPPED
from probreg._core.runtime.thread_team cimport Team, ThreadTeam, should_stop


cdef enum:
    POLL_ROWS = 1 << 16


cdef Py_ssize_t plan_blocks(FamilyArrayContext* context) noexcept nogil:
    cdef Py_ssize_t columns = context.inputs + 1 + context.family.predictors + context.packed
    context.block_rows = min(max(65536 // columns // 16 * 16, 16), 512)
    context.stride = compute_block_stride(context.block_rows)
    return columns * context.stride


cdef FamilyBlock read_block(const FamilyArrayContext* context, Py_ssize_t first, Py_ssize_t count,
                            double* block) noexcept nogil:
    cdef double* y = block + 2 * context.stride
    cdef FamilyBlock rows = FamilyBlock(count, context.stride, y, y + context.y.columns * context.stride, NULL,
                                        NULL)
    if context.weight.columns:
        rows.weight = block
    if context.size.columns:
        rows.size = block + context.stride
    cdef const Matrix* matrices[4]
    cdef const double* targets[4]
    cdef int k
    matrices[0], matrices[1] = &context.y, &context.predictor
    matrices[2], matrices[3] = &context.weight, &context.size
    targets[0], targets[1], targets[2], targets[3] = rows.y, rows.predictor, rows.weight, rows.size
    for k in range(4):
        if matrices[k].columns:
            pack_rows(matrices[k], first, count, NULL, NULL, <double*>targets[k], context.stride)
    return rows


cdef int sum_span_blocks(const FamilyArrayContext* rows, BlockTask task, void* context, Py_ssize_t first,
                         Py_ssize_t count, double* sums, void* scratch) noexcept nogil:
    cdef Py_ssize_t done = 0, i
    for i in range(rows.stride):
        (<double*>scratch)[rows.inputs * rows.stride + i] = 1
    while done < count:
        task(context, first + done, min(rows.block_rows, count - done), sums, scratch)
        done += rows.block_rows
        if done % POLL_ROWS < rows.block_rows and should_stop(<Team*>rows.team):
            return STATUS_STOPPED
    return STATUS_OK


cdef void _copy_columns(const FamilyArrayContext* context, const double* block, Py_ssize_t columns, double* output,
                        Py_ssize_t first, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(columns):
        memcpy(output + k * context.y.rows + first, block + k * context.stride, count * sizeof(double))


cdef int _evaluate_block(void* pointer, Py_ssize_t first, Py_ssize_t count, double* sums, void* scratch) noexcept nogil:
    cdef const FamilyArrayContext* context = <FamilyArrayContext*>pointer
    cdef FamilyBlock rows = read_block(context, first, count, <double*>scratch)
    cdef double* loss = <double*>scratch + context.inputs * context.stride
    cdef Derivatives out = Derivatives(NULL, NULL, NULL, context.out.options, NULL)
    if context.out.loss != NULL:
        out.loss, out.score = loss, loss + context.stride
        out.information = loss + (1 + context.family.predictors) * context.stride
    sums[0] += evaluate_family(&context.family, &rows, &out)
    if context.out.loss != NULL:
        _copy_columns(context, out.loss, 1, context.out.loss, first, count)
        _copy_columns(context, out.score, context.family.predictors, context.out.score, first, count)
        _copy_columns(context, out.information, context.packed, context.out.information, first, count)
    return STATUS_OK


cdef int _check_block_domain(void* pointer, Py_ssize_t first, Py_ssize_t count, double* sums,
                             void* scratch) noexcept nogil:
    cdef const FamilyArrayContext* context = <FamilyArrayContext*>pointer
    cdef FamilyBlock rows = read_block(context, first, count, <double*>scratch)
    cdef Py_ssize_t row = find_invalid_response(&context.family, &rows)
    if row >= 0:
        context.is_invalid[first + row] = True
    return STATUS_OK


cdef int _add_block_start_sums(void* pointer, Py_ssize_t first, Py_ssize_t count, double* sums,
                               void* scratch) noexcept nogil:
    cdef FamilyBlock rows = read_block(<FamilyArrayContext*>pointer, first, count, <double*>scratch)
    add_start_sums(&(<FamilyArrayContext*>pointer).family, &rows, sums)
    return STATUS_OK


cdef int _add_block_summary(void* pointer, Py_ssize_t first, Py_ssize_t count, double* sums,
                            void* scratch) noexcept nogil:
    cdef FamilyArrayContext* context = <FamilyArrayContext*>pointer
    cdef FamilyBlock rows = read_block(context, first, count, <double*>scratch)
    add_summary(&context.family, &rows, context.estimate, sums)
    return STATUS_OK


cdef int _reduce_blocks(FamilyArrayContext* context, BlockTask task, double* sums, Py_ssize_t size) noexcept nogil:
    cdef size_t scratch_bytes = plan_blocks(context) * sizeof(double)
    cdef Reduction reduction = Reduction(task, context, context.y.rows, context.block_rows, size, scratch_bytes)
    return reduce_rows(context.team, &reduction, sums)


cdef int _run_summary_pass(void* pointer, const Family* family, int estimate, double* sums) noexcept nogil:
    cdef FamilyArrayContext* context = <FamilyArrayContext*>pointer
    context.family, context.estimate = family[0], estimate
    return _reduce_blocks(context, _add_block_summary, sums, SUMMARY_SIZE)


cdef class FamilyRows:
    """A family with its responses, weights and exposures or trials."""

    def __init__(self, ThreadTeam team, Kernel kernel not None, y, weights=None, size=None):
        self.kernel, self.team, self.arrays = kernel, team, (y, weights, size)
        self.context.family, self.context.team = kernel.family, NULL if team is None else &team.team
        self.context.y = view_matrix(y)
        self.context.weight, self.context.size = view_matrix(weights), view_matrix(size)
        self.context.inputs = 2 + self.context.y.columns + kernel.family.predictors
        # A family that wraps another may read more columns.
        if self.context.y.columns != kernel.family.outputs and kernel.family.evaluate == NULL:
            raise ValueError(f"y has {self.context.y.columns} columns, and the family takes {kernel.family.outputs}.")
        if any(values is not None and values.shape != (len(y),) for values in (weights, size)):
            raise ValueError(f"Weights, exposures and trials must have one value for each of the {len(y)} rows.")

    cdef FamilyArrayContext _create_context(self, predictors) except *:
        cdef FamilyArrayContext context = self.context
        context.predictor = view_matrix(predictors)
        if context.predictor.rows != context.y.rows or context.predictor.columns != context.family.predictors:
            raise ValueError(f"The predictors must be {context.y.rows} rows x {context.family.predictors}, "
                             f"not {context.predictor.rows} x {context.predictor.columns}.")
        return context

    cdef int _check_status(self, int status) except -1:
        if status == STATUS_NO_MEMORY:
            raise MemoryError
        self.kernel.raise_if_failed()
        if self.team is not None:
            self.team.raise_if_stopped()
        return 0

    cdef int _run_reduction(self, FamilyArrayContext* context, BlockTask task, double* sums, Py_ssize_t size) except -1:
        cdef int status
        with nogil:
            status = _reduce_blocks(context, task, sums, size)
        return self._check_status(status)

    def loss(self, predictors):
        """Return the weighted sum of the loss."""
        cdef FamilyArrayContext context = self._create_context(predictors)
        cdef double total = 0
        self._run_reduction(&context, _evaluate_block, &total, 1)
        return total

    def derivatives(self, predictors, bint expected=False, bint diagonal=False):
        """Return each row's weighted loss, score and packed information."""
        cdef FamilyArrayContext context = self._create_context(predictors)
        cdef Py_ssize_t count = context.family.predictors
        cdef double total
        context.packed = count if diagonal else count * (count + 1) // 2
        columns = np.empty((1 + count + context.packed, context.y.rows))
        cdef double[:, ::1] out = columns
        context.out = Derivatives(&out[0, 0], &out[1, 0], &out[1 + count, 0],
                                  INFORMATION_EXPECTED * expected | INFORMATION_DIAGONAL * diagonal, NULL)
        self._run_reduction(&context, _evaluate_block, &total, 1)
        return columns[0], columns[1:1 + count].T, columns[1 + count:].T

    def find_invalid_response(self):
        """Return the first row of positive weight whose response is outside the domain, or -1."""
        cdef FamilyArrayContext context = self.context
        flags = np.zeros(context.y.rows + 1, np.uint8)
        cdef unsigned char[::1] is_invalid = flags
        context.is_invalid = &is_invalid[0]
        self._run_reduction(&context, _check_block_domain, NULL, 0)
        row = int(flags.argmax())
        return row if flags[row] else -1

    def start(self):
        """Return valid constant predictors close to the best ones."""
        cdef FamilyArrayContext context = self.context
        result = np.empty(context.family.predictors)
        cdef double[::1] sums = np.zeros(context.family.predictors + 1), out = result
        self._run_reduction(&context, _add_block_start_sums, &sums[0], sums.shape[0])
        compute_start_predictor(&context.family, &sums[0], &out[0])
        return result

    def fit_shape(self, predictors, int estimate=0, bint warm=False):
        """Return the dispersion, power, log-likelihood, deviance and Pearson statistic at fixed predictors."""
        cdef FamilyArrayContext context = self._create_context(predictors)
        cdef Family family = context.family
        cdef FamilySummary summary
        cdef int status
        with nogil:
            status = fit_shape(&family, estimate, warm, _run_summary_pass, &context, &summary)
        self._check_status(status)
        if status == STATUS_BAD_INPUT:
            raise ValueError("A predictor gives no valid mean, or a response is outside the family's domain.")
        return family.dispersion, family.power, summary.loglik, summary.deviance, summary.pearson
