from probreg._core.families.family cimport Derivatives, Family, FamilyBlock, Kernel
from probreg._core.runtime.blocks cimport Matrix
from probreg._core.runtime.reduction cimport BlockTask
from probreg._core.runtime.thread_team cimport Team, ThreadTeam


cdef struct FamilyArrayContext:
    Family family
    Matrix y, predictor, weight, size
    Team* team
    Py_ssize_t block_rows, stride
    Py_ssize_t inputs, packed  # a block's columns: weight, size, y and predictors; and those of the information
    int estimate
    Derivatives out  # columns of all rows
    unsigned char* is_invalid


# Sets the size of the blocks, and returns the doubles that one needs with its loss, score and information.
cdef Py_ssize_t plan_blocks(FamilyArrayContext* context) noexcept nogil
cdef FamilyBlock read_block(const FamilyArrayContext* context, Py_ssize_t first, Py_ssize_t count,
                            double* block) noexcept nogil
# Runs `task` on each block of a span of rows, for a reduction whose sums are too large to have many parts. The column
# of `scratch` after the inputs holds ones.
cdef int sum_span_blocks(const FamilyArrayContext* rows, BlockTask task, void* context, Py_ssize_t first,
                         Py_ssize_t count, double* sums, void* scratch) noexcept nogil


cdef class FamilyRows:
    cdef FamilyArrayContext context
    cdef Kernel kernel
    cdef ThreadTeam team
    cdef tuple arrays
    cdef FamilyArrayContext _create_context(self, predictors) except *
    cdef int _check_status(self, int status) except -1
    cdef int _run_reduction(self, FamilyArrayContext* context, BlockTask task, double* sums, Py_ssize_t size) except -1
