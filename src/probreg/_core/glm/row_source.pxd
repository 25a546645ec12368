from probreg._core.design.columns cimport Columns
from probreg._core.glm.pass_source cimport LossSource, PassSource
from probreg._core.glm.row_data cimport RowData


# Makes `source` run passes over `data`, and chooses the column scaling. The caller has set the data's rows and
# designs, and the source's `rows`, `predictors`, `size`, `starts` and scaling buffers. Returns a status.
cdef int connect_rows(LossSource* source, RowData* data) noexcept nogil


cdef class RowSource(PassSource):
    cdef RowData data
    cdef Columns* designs
    cdef object owners
