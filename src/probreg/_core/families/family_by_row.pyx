"""A family's loss and derivatives in row-major arrays, on the calling thread."""

from libc.math cimport isfinite

from probreg._core.families.family cimport (
    INFORMATION_DIAGONAL, INFORMATION_EXPECTED, INFORMATION_OBSERVED, Derivatives, FamilyBlock, evaluate_family,
)
from probreg._core.families.family_arrays cimport plan_blocks, read_block
from probreg._core.runtime.blocks cimport allocate_aligned, free_aligned
from probreg._core.runtime.status cimport STATUS_BAD_INPUT, STATUS_NO_MEMORY, STATUS_OK


cdef void _copy_rows(const FamilyBlock* rows, const double* block, Py_ssize_t columns, double* output,
                     Py_ssize_t first) noexcept nogil:
    cdef Py_ssize_t i, k
    for k in range(columns if output != NULL else 0):
        for i in range(rows.count):
            output[(first + i) * columns + k] = block[k * rows.stride + i]


cdef int evaluate_by_row(FamilyArrayContext* context, RowMajorEvaluator* output) noexcept nogil:
    cdef Py_ssize_t count = context.family.predictors, first = 0
    context.inputs = 2 + context.family.outputs + count
    if output.information != NULL:
        context.packed = count if output.diagonal else count * (count + 1) // 2
    cdef double* block = <double*>allocate_aligned(plan_blocks(context) * sizeof(double))
    if block == NULL:
        return STATUS_NO_MEMORY
    cdef FamilyBlock rows
    cdef Derivatives out = Derivatives(block + context.inputs * context.stride, NULL, NULL, 0, NULL)
    if output.score != NULL or context.packed:
        out.score = out.loss + context.stride
        out.information = out.loss + (1 + count) * context.stride if context.packed else NULL
    out.options = ((INFORMATION_EXPECTED if output.expected else INFORMATION_OBSERVED)
                   | (INFORMATION_DIAGONAL if output.diagonal else 0))
    output.total_loss = 0
    while first < context.y.rows:
        rows = read_block(context, first, min(context.block_rows, context.y.rows - first), block)
        output.total_loss += evaluate_family(&context.family, &rows, &out)
        _copy_rows(&rows, out.loss, 1, output.loss, first)
        _copy_rows(&rows, out.score, count, output.score, first)
        _copy_rows(&rows, out.information, context.packed, output.information, first)
        first += rows.count
    free_aligned(block)
    return STATUS_OK if isfinite(output.total_loss) else STATUS_BAD_INPUT
