# The row-wise pass: a family's loss, gradient and information, summed over rows that are in memory.

from probreg._core.glm.pass_source cimport PassRequest
from probreg._core.runtime.thread_team cimport Team


# The `PassFunction` of a RowData.
cdef int run_row_pass(void* context, Team* team, const PassRequest* request, double* sums) noexcept nogil
