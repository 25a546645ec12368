# The status codes of all compiled routines. A solver numbers its own from FIRST_SOLVER_STATUS.
cdef enum:
    STATUS_OK = 0
    STATUS_NO_MEMORY = 1
    STATUS_STOPPED = 2  # Ctrl-C, or an exception in Python code that the routine called
    STATUS_BAD_INPUT = 3  # a NaN, an infinity or a value outside its domain, in a row with positive weight
    STATUS_NOT_CONVERGED = 4
    FIRST_SOLVER_STATUS = 16
