# A complete fit of a family to a source: the start, the coefficients, the shape parameters and the summary.

from probreg._core.families.family cimport Family
from probreg._core.glm.fit_arguments cimport FitOptions, FitOutput
from probreg._core.glm.pass_source cimport LossSource
from probreg._core.runtime.thread_team cimport Team


# Sets the family's dispersion and power where they are estimated. The output is complete if the status is STATUS_OK or
# STATUS_NOT_CONVERGED. STATUS_BAD_INPUT means bad data, or that no valid start was found.
cdef int fit_family(Team* team, const LossSource* source, Family* family, const FitOptions* options,
                    FitOutput* output) noexcept nogil
