# The weighted Gram matrix of several predictors' designs, over all of their parameters or some.
# The sums are kept in compact tables, one set for each pair of predictors, and are put in order at the end.

from libc.stdint cimport int32_t

from probreg._core.design.columns cimport Block, Columns
from probreg._core.linalg.gram cimport Strip
from probreg._core.runtime.thread_team cimport Team


# The selected columns of one design.
cdef struct Selection:
    Py_ssize_t dense, indexed
    int32_t* rank  # each slot's index among the selected dense or indexed columns, or -1
    bint is_complete


cdef struct TableOffsets:
    Py_ssize_t dense, mixed, mixed_transposed, pairs  # offsets into the sums


cdef struct TableIndex:
    int32_t predictor, rank
    bint indexed


cdef struct GramPlan:
    Py_ssize_t predictors, n_designs  # the predictors share one design, or have one each
    const Columns* designs
    Py_ssize_t order, size  # of the matrix, and of the sums
    bint use_float32
    Strip strip  # the part of the tables that `add_gram` writes: some pairs of predictors, or some dense columns
    Selection* selections
    TableOffsets* tables
    TableIndex* table_indices


# `working_set` lists `order` parameters in ascending order, or is NULL for all.
# Returns a status; always call `free_plan`.
cdef int plan_gram(GramPlan* plan, const Columns* designs, Py_ssize_t n_designs, Py_ssize_t predictors,
                   const Py_ssize_t* working_set, Py_ssize_t order, bint use_float32) noexcept nogil
cdef void free_plan(GramPlan* plan) noexcept nogil
cdef size_t count_gram_scratch_bytes(const GramPlan* plan, Py_ssize_t stride) noexcept nogil

# The largest useful number of strips. With one predictor, more than one requires weights that are not negative.
cdef int count_gram_strips(const GramPlan* plan) noexcept nogil

# `weights` has a column for each pair of predictors, as a lower triangle by rows. The blocks are overwritten.
cdef void add_gram(const GramPlan* plan, Block* blocks, const double* weights, char* scratch,
                   double* sums) noexcept nogil

# Writes the lower triangle of the matrix.
cdef void assemble_gram(Team* team, const GramPlan* plan, const double* sums, double* matrix) noexcept nogil


cdef inline bint is_nonnegative(Py_ssize_t rows, const double* weights) noexcept nogil:
    cdef Py_ssize_t i, count = 0
    for i in range(rows):
        count += weights[i] >= 0
    return count == rows
