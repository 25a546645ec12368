from probreg._core.families.family cimport FamilyBlock
from probreg._core.families.family_arrays cimport FamilyArrayContext


# As `read_block`, with the predictors `point` in every row.
cdef FamilyBlock read_constant_block(const FamilyArrayContext* context, Py_ssize_t first, Py_ssize_t count,
                                     const double* point, double* block) noexcept nogil
