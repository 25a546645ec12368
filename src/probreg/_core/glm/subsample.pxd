# The size of the subsample that replaces all rows where an approximate sum suffices.

from probreg._core.design.columns cimport MAX_BLOCK_ROWS
from probreg._core.glm.newton_state cimport Newton


cdef enum:
    # A subsample has one row in `stride`.
    MAX_STRIDE = 16
    MIN_STRIDE = 4
    SAMPLE_ROWS_PER_PARAMETER = 24
    MIN_SAMPLE_ROWS_PER_PARAMETER = 8
    MIN_SAMPLE_BLOCKS = 8


cdef inline Py_ssize_t choose_stride(const Newton* solver) noexcept nogil:
    # Returns the stride of a subsample whose passes save more time than they cost, or 1.
    cdef Py_ssize_t rows = max(SAMPLE_ROWS_PER_PARAMETER * solver.size, <Py_ssize_t>MIN_SAMPLE_BLOCKS * MAX_BLOCK_ROWS)
    cdef Py_ssize_t stride = min(solver.source.rows // rows, <Py_ssize_t>MAX_STRIDE)
    if solver.source.sample_rows:
        stride = (
            solver.source.rows // solver.source.sample_rows
            if solver.source.sample_rows >= MIN_SAMPLE_ROWS_PER_PARAMETER * solver.size
            else 1
        )
    return stride if stride >= MIN_STRIDE and not solver.traits.quadratic else 1
