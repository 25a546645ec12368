from probreg._core.families.family_arrays cimport FamilyArrayContext


# Row-major, and each array may be NULL.
cdef struct RowMajorEvaluator:
    double* loss
    double* score
    double* information  # for each row, the lower triangle by rows, or the diagonal
    bint expected, diagonal
    double total_loss


# The context holds its family and matrices, and is otherwise zero. Returns STATUS_BAD_INPUT if the loss is not finite.
cdef int evaluate_by_row(FamilyArrayContext* context, RowMajorEvaluator* output) noexcept nogil
