# The rows that a row-wise pass reads.

from probreg._core.design.columns cimport Columns
from probreg._core.glm.pass_source cimport LossSource
from probreg._core.runtime.blocks cimport Matrix


cdef struct RowData:
    const LossSource* source
    const Columns* designs
    Py_ssize_t n_designs  # one for all predictors, or one each
    Py_ssize_t first  # the pass reads `source.rows` rows from here
    Matrix y, offset  # an offset with one column applies to the first predictor
    const double* weight  # or NULL
    const double* exposure_or_trials  # or NULL
    # The predictors of the last pass, so that a summary at the same coefficients need not read the design.
    double* cached_predictor
    double* cached_coef
    Py_ssize_t cached_stride
