from probreg._core.families.family cimport Family


# The shape of the loss under the family's link.
cdef struct LossTraits:
    bint is_canonical  # the observed information is the expected one
    bint quadratic
    bint is_unit_free  # the predictors are logarithms or the like, in which 1 is a large change
    bint deviance  # the loss is half a deviance, and not a log-likelihood in its own units
    bint can_separate
    bint has_plateau  # the loss of every row tends to a finite limit, even if its minimum is finite
    bint has_exponential_loss  # the loss is convex, and grows or decays exponentially, so extrapolated steps are safe
    bint has_boundary  # the loss can stay finite up to the boundary of the valid predictors


cdef LossTraits compute_loss_traits(const Family* family) noexcept nogil
