from probreg._core.runtime.thread_team cimport Team, ThreadTeam

# Adds rows [first, first + rows) to `sums`. `scratch` belongs to the calling thread. Returns a status.
ctypedef int (*BlockTask)(void* context, Py_ssize_t first, Py_ssize_t rows, double* sums, void* scratch) noexcept nogil


cdef struct Reduction:
    BlockTask task
    void* context
    Py_ssize_t rows
    Py_ssize_t block_rows
    Py_ssize_t sums_size  # in doubles; 0 for a pass that only writes rows
    size_t scratch_bytes


# Runs the task on every block and overwrites `sums` with the total. The result is independent of the thread count.
# Returns the first status, in row order, that is not STATUS_OK.
cdef int reduce_rows(Team* team, const Reduction* reduction, double* sums) noexcept nogil

# `reduce_rows` for a caller that holds the GIL. Raises if memory ran out or the team was stopped.
cdef int reduce_or_raise(ThreadTeam team, const Reduction* reduction, double* sums) except -1

# The largest number of threads that a pass can use, unless it is also split into strips.
cdef Py_ssize_t count_parts(const Reduction* reduction) noexcept nogil

# As `allocate_aligned`. A large block gets huge pages where the system has them, as NumPy's arrays do.
cdef void* allocate_large(size_t size) noexcept nogil

# `reduce_rows` in the caller's aligned memory, so that repeated passes cause no page faults.
cdef size_t count_reduction_bytes(const Team* team, const Reduction* reduction) noexcept nogil
# `contexts` replaces the reduction's own. Each block is run with every one, and they must add to different sums.
# Only the first one's status is returned. If `memory` is NULL, it is allocated.
cdef int reduce_rows_in(Team* team, const Reduction* reduction, double* sums, void* memory, void** contexts,
                        int strips) noexcept nogil
