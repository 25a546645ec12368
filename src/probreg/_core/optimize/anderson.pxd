# Anderson acceleration: extrapolates a fixed-point iteration from its last few steps.

cdef enum:
    MAX_ANDERSON_DEPTH = 12


cdef struct AndersonAccelerator:
    Py_ssize_t size, stride
    int count  # the steps seen since the last restart; set it to 0 to restart
    double* residual  # input of `extrapolate_iterate`: the map's value minus its argument, in a natural metric
    double* image  # input: the map's value
    double* history
    int depth  # the maximum number of steps that are combined
    double damping  # a ridge on their coefficients, relative to each step's squared norm
    double gram_cache[MAX_ANDERSON_DEPTH][MAX_ANDERSON_DEPTH]  # inner products of the residual differences


# Call `close_accelerator` regardless of the status.
cdef int open_accelerator(AndersonAccelerator* accelerator, Py_ssize_t size) noexcept nogil
cdef void close_accelerator(AndersonAccelerator* accelerator) noexcept nogil

# Records the step, and overwrites `image` with the extrapolation. Returns False if there is no earlier step.
cdef bint extrapolate_iterate(AndersonAccelerator* accelerator) noexcept nogil
