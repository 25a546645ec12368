from probreg._core.design.columns cimport Block, Columns
from probreg._core.families.family cimport FamilyBlock
from probreg._core.glm.pass_source cimport LossSource


# Updates the lower triangular `root` of the information by a block of rows, whose packed `information` is overwritten.
# `scratch` holds a column for each parameter. Returns a status.
cdef int update_information_root(const LossSource* source, const Columns* designs, Py_ssize_t n_designs,
                                 const Block* blocks, const FamilyBlock* rows, double* information, double* scratch,
                                 double* root) noexcept nogil
