# One task of the row-wise pass: the sums over a span of blocks of rows.

from probreg._core.design.design_gram cimport GramPlan
from probreg._core.glm.pass_source cimport PassRequest
from probreg._core.glm.row_data cimport RowData
from probreg._core.runtime.thread_team cimport Team


cdef struct RowPassContext:
    RowData* data
    const PassRequest* request
    Team* team
    Py_ssize_t predictors, information_columns
    Py_ssize_t rows, block_rows, span_rows, spans, stride
    Py_ssize_t vectors, gram_offset, size  # the sums: vectors by slot after the totals, then the Gram tables
    bint reads_design, caches_predictor, is_zero_copy, prefetches
    # By slot.
    double* coef
    double* shift
    double* scale
    double* roots  # one for each span
    GramPlan plan


# The bytes of a thread's column buffers. The scratch memory of the information follows them.
cdef size_t count_buffer_bytes(const RowPassContext* context) noexcept nogil

# The task of a `Reduction` whose context is a RowPassContext.
cdef int sum_span(void* argument, Py_ssize_t first, Py_ssize_t rows, double* sums, void* scratch) noexcept nogil
